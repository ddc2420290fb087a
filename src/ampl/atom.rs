//! What sets are made of: numbers, texts and tuples of them.

use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub enum Atom {
    /// Never NaN.
    Number(f64),
    Text(Arc<str>),
}

pub type Tuple = SmallVec<[Atom; 2]>;
/// In the order in which they were written, which is the order of every loop.
pub type Tuples = indexmap::IndexSet<Tuple, foldhash::fast::RandomState>;
pub type ByTuple<T> = indexmap::IndexMap<Tuple, T, foldhash::fast::RandomState>;

impl Eq for Atom {}

impl Hash for Atom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            // Adding zero turns -0 into 0, which it equals.
            Self::Number(number) => (number + 0.0).to_bits().hash(state),
            Self::Text(text) => text.hash(state),
        }
    }
}

impl Atom {
    /// A word of a data section, where only what looks like a number is one.
    pub fn of_word(word: &str) -> Self {
        match word.parse::<f64>() {
            Ok(number) if number.is_finite() => Self::Number(number),
            _ => Self::Text(word.into()),
        }
    }

    /// Without quotes.
    pub fn text(&self) -> Arc<str> {
        match self {
            Self::Number(_) => self.to_string().into(),
            Self::Text(text) => Arc::clone(text),
        }
    }
}

/// As it would be written in a data section.
impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_+-.".contains(c);
        match self {
            Self::Number(whole) if whole.fract() == 0.0 && whole.abs() < 1e15 => {
                (*whole as i64).fmt(f)
            }
            Self::Number(number) => write!(f, "{number:?}"),
            Self::Text(text)
                if !text.is_empty()
                    && text.chars().all(is_plain)
                    && text.parse::<f64>().is_err() =>
            {
                f.write_str(text)
            }
            Self::Text(text) => write!(f, "'{}'", text.replace('\'', "''")),
        }
    }
}

/// `x[a,1]`, or `x` without subscripts.
pub fn subscripted(name: &str, subscripts: &[Atom]) -> String {
    let mut text = String::with_capacity(name.len() + 8 * subscripts.len());
    text.push_str(name);
    for (index, subscript) in subscripts.iter().enumerate() {
        text.push(if index == 0 { '[' } else { ',' });
        _ = write!(text, "{subscript}");
    }
    text + if subscripts.is_empty() { "" } else { "]" }
}

/// `a`, or `(a,1)`.
pub fn member(tuple: &[Atom]) -> String {
    let atoms: Vec<String> = tuple.iter().map(ToString::to_string).collect();
    if tuple.len() == 1 { atoms.concat() } else { format!("({})", atoms.join(",")) }
}
