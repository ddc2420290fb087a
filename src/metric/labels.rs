//! What tells one series of a metric from another, and how series are put into groups.

use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub const INSTANCE: &str = "instance";
/// From the smallest to the largest. Each is also the label that names such a place.
pub const LEVELS: [&str; 5] = [INSTANCE, "host", "zone", "region", "cloud"];
const END: char = '\0';

/// Sorted by name. Each name and each value ends in `END`, and one piece of text holds them all,
/// as there may be a hundred thousand of these.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Labels(Arc<str>);

/// The labels that series must agree in to be of one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// Each series is a group of its own.
    Everything,
    By(Vec<String>),
}

impl Labels {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split_terminator(END).tuples()
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// The group that a series with these labels belongs to.
    pub(super) fn group(&self, grouping: &Grouping) -> Self {
        match grouping {
            Grouping::By(_) if self.iter().any(|(name, _)| !grouping.has(name)) => {
                self.iter().filter(|(name, _)| grouping.has(name)).collect()
            }
            _ => self.clone(),
        }
    }
}

/// Of two labels with one name the first counts, and one without a value is none, as in Prometheus.
impl<N: AsRef<str>, V: AsRef<str>> FromIterator<(N, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let stated = pairs.into_iter().filter(|(_, value)| !value.as_ref().is_empty());
        let sorted = stated.sorted_by(|a, b| a.0.as_ref().cmp(b.0.as_ref()));
        let mut text = String::with_capacity(128);
        for (name, value) in sorted.dedup_by(|a, b| a.0.as_ref() == b.0.as_ref()) {
            for part in [name.as_ref(), value.as_ref()] {
                text.extend(part.split(END));
                text.push(END);
            }
        }
        Self(text.into())
    }
}

impl Grouping {
    pub const GLOBAL: &Self = &Self::By(Vec::new());

    /// A group also has the places around its own, so that it can be matched with larger groups.
    pub(super) fn at_level(level: &str) -> Option<Self> {
        let level = level.trim().to_lowercase();
        let level = level.strip_prefix("per_").unwrap_or(&level);
        let first = LEVELS.iter().chain(&["global"]).position(|known| *known == level)?;
        Some(Self::By(LEVELS[first..].iter().map(ToString::to_string).collect()))
    }

    fn has(&self, label: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::By(labels) => labels.iter().any(|own| own == label),
        }
    }

    /// By what either goes by.
    pub(super) fn and(self, other: &Self) -> Self {
        match (self, other) {
            (Self::By(own), Self::By(others)) => Self::By([own, others.clone()].concat()),
            _ => Self::Everything,
        }
    }

    /// By what both go by.
    pub(super) fn shared_with(&self, other: &Self) -> Self {
        match self {
            Self::Everything => other.clone(),
            Self::By(own) => Self::By(own.iter().filter(|it| other.has(it)).cloned().collect()),
        }
    }

    pub(super) fn is_as_fine_as(&self, other: &Self) -> bool {
        match other {
            Self::Everything => self == other,
            Self::By(labels) => labels.iter().all(|label| self.has(label)),
        }
    }
}
