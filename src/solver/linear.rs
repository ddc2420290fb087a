//! Linear expressions over a program's variables.

use std::collections::BTreeMap;

/// An index into `Program::variables`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VariableId(pub usize);

/// A term stays even when its factor is zero, so that whether an expression varies depends on how
/// it is written and not on today's metric values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Linear {
    terms: BTreeMap<VariableId, f64>,
    pub constant: f64,
}

impl From<f64> for Linear {
    fn from(constant: f64) -> Self {
        Self { terms: BTreeMap::new(), constant }
    }
}

impl From<VariableId> for Linear {
    fn from(variable: VariableId) -> Self {
        Self { terms: BTreeMap::from([(variable, 1.0)]), constant: 0.0 }
    }
}

impl FromIterator<(VariableId, f64)> for Linear {
    fn from_iter<I: IntoIterator<Item = (VariableId, f64)>>(terms: I) -> Self {
        let mut sum = Self::default();
        terms
            .into_iter()
            .for_each(|(variable, factor)| *sum.terms.entry(variable).or_default() += factor);
        sum
    }
}

impl Linear {
    pub fn varies(&self) -> bool {
        !self.terms.is_empty()
    }

    pub fn is_finite(&self) -> bool {
        self.constant.is_finite() && self.terms.values().all(|factor| factor.is_finite())
    }

    pub fn coefficient(&self, variable: VariableId) -> f64 {
        self.terms.get(&variable).copied().unwrap_or_default()
    }

    pub fn terms(&self) -> impl Iterator<Item = (VariableId, f64)> {
        self.terms
            .iter()
            .map(|(variable, factor)| (*variable, *factor))
            .filter(|(_, factor)| *factor != 0.0)
    }

    /// `self + factor * other`.
    #[must_use]
    pub fn plus(mut self, factor: f64, other: &Self) -> Self {
        for (variable, coefficient) in &other.terms {
            *self.terms.entry(*variable).or_default() += factor * coefficient;
        }
        self.constant += factor * other.constant;
        self
    }

    /// Applies `change` to the constant and to every factor.
    #[must_use]
    pub fn map(mut self, change: impl Fn(f64) -> f64) -> Self {
        self.terms
            .values_mut()
            .chain([&mut self.constant])
            .for_each(|number| *number = change(*number));
        self
    }

    pub fn evaluate(&self, values: &[f64]) -> f64 {
        let term = |(variable, factor): (VariableId, f64)| {
            factor * values.get(variable.0).copied().unwrap_or_default()
        };
        self.constant + self.terms().map(term).sum::<f64>()
    }
}
