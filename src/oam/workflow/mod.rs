//! An Application's workflow: which objects there are, and in which order they are rolled out.
//!
//! It is laid out once for each version of the Application. What it then waits for is up to the reconciler.

mod objects;
mod order;
mod steps;

use std::time::Duration;

pub use self::steps::{TYPES, lay_out};

/// Empty for an Application that has none.
#[derive(Clone, Debug, Default)]
pub struct Workflow {
    pub steps: Vec<WorkflowStep>,
    /// The applications that it waits for.
    pub needs: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct WorkflowStep {
    pub name: String,
    /// The steps that must have ended, by their place.
    pub after: Vec<usize>,
    /// What it waits for before it begins.
    pub gate: Option<Gate>,
    /// Whether its objects must be healthy for it to end, and not only applied.
    pub awaits_health: bool,
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    /// Until `stowage resume`.
    Resume,
    /// Or until `stowage resume`, if that comes first.
    Time(Duration),
}

impl Workflow {
    /// Whether one step is the other, or comes after it.
    pub fn follows(&self, step: usize, earlier: usize) -> bool {
        let (mut open, mut seen) = (vec![step], vec![false; self.steps.len()]);
        while let Some(step) = open.pop() {
            if step == earlier {
                return true;
            }
            if seen.get_mut(step).is_some_and(|seen| !std::mem::replace(seen, true)) {
                open.extend(&self.steps[step].after);
            }
        }
        false
    }
}
