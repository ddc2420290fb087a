//! How large a model may be. Each limit bounds time, memory or the depth of the stack.

use crate::diagnostic::Diagnostic;

#[derive(Clone, Copy)]
pub struct Limit {
    pub most: usize,
    what: &'static str,
}

pub const NESTING: Limit = Limit { most: 100, what: "levels of nesting" };
pub const DIMENSIONS: Limit = Limit { most: 20, what: "dimensions" };
pub const TEXT: Limit = Limit { most: 1_000, what: "bytes of text in one value" };
pub const WRITTEN: Limit = Limit { most: 3_000_000, what: "values and operations written out" };
pub const MEMBERS: Limit = Limit { most: 1_000_000, what: "members in one set" };
pub const VARIABLES: Limit = Limit { most: 1_000_000, what: "variables" };
pub const ROWS: Limit = Limit { most: 1_000_000, what: "rows" };
pub const OBJECTIVES: Limit = Limit { most: 100, what: "objectives" };
pub const STORED: Limit = Limit { most: 10_000_000, what: "terms and values in all" };
pub const STEPS: Limit = Limit { most: 50_000_000, what: "steps of translation" };
/// Reading stops after so many errors, as the file is then unlikely to be a model.
pub const ERRORS: usize = 50;

impl Limit {
    pub fn check(self, amount: usize) -> Result<(), Diagnostic> {
        if amount <= self.most {
            return Ok(());
        }
        let problem = format!("this is over the limit of {} {}", self.most, self.what);
        Err(Diagnostic::error(problem).hint("make the model smaller or simpler"))
    }
}
