//! Linear expressions over a program's variables.

use smallvec::{SmallVec, smallvec};

/// An index into `Program::variables`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VariableId(pub usize);

/// Terms are only appended, so that a long sum takes linear time; `merged` joins those of one
/// variable. A term stays even when its factor is zero: `0 * log(x)` is still undefined at zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Linear {
    terms: SmallVec<[(VariableId, f64); 1]>,
    pub constant: f64,
}

impl From<f64> for Linear {
    fn from(constant: f64) -> Self {
        Self { terms: SmallVec::new(), constant }
    }
}

impl From<VariableId> for Linear {
    fn from(variable: VariableId) -> Self {
        Self { terms: smallvec![(variable, 1.0)], constant: 0.0 }
    }
}

impl FromIterator<(VariableId, f64)> for Linear {
    fn from_iter<I: IntoIterator<Item = (VariableId, f64)>>(terms: I) -> Self {
        Self { terms: terms.into_iter().collect(), constant: 0.0 }
    }
}

impl Linear {
    pub fn sum_of(variables: impl IntoIterator<Item = VariableId>) -> Self {
        variables.into_iter().map(|variable| (variable, 1.0)).collect()
    }

    #[inline]
    pub fn varies(&self) -> bool {
        !self.terms.is_empty()
    }

    #[inline]
    pub fn as_constant(&self) -> Option<f64> {
        (!self.varies()).then_some(self.constant)
    }

    pub fn is_finite(&self) -> bool {
        self.constant.is_finite() && self.terms.iter().all(|(_, factor)| factor.is_finite())
    }

    pub fn terms(&self) -> &[(VariableId, f64)] {
        &self.terms
    }

    pub fn variables(&self) -> impl Iterator<Item = VariableId> {
        self.terms.iter().map(|(variable, _)| *variable)
    }

    /// With one term for each variable, in their order.
    #[must_use]
    pub fn merged(mut self) -> Self {
        if !self.terms.is_sorted_by(|a, b| a.0 < b.0) {
            self.terms.sort_by_key(|(variable, _)| *variable);
            self.terms.dedup_by(|later, kept| {
                let is_same = later.0 == kept.0;
                kept.1 += if is_same { later.1 } else { 0.0 };
                is_same
            });
        }
        self
    }

    /// Adds `factor * other`.
    #[inline]
    pub fn add(&mut self, factor: f64, other: &Self) {
        for (variable, own) in &other.terms {
            self.terms.push((*variable, factor * own));
        }
        self.constant += factor * other.constant;
    }

    #[must_use]
    pub fn plus(mut self, factor: f64, other: &Self) -> Self {
        self.add(factor, other);
        self
    }

    #[must_use]
    pub fn minus(self, other: impl Into<Self>) -> Self {
        self.plus(-1.0, &other.into())
    }

    #[must_use]
    pub fn times(self, factor: f64) -> Self {
        self.map(|number| number * factor)
    }

    /// The opposite of a truth value, which is 0 or 1.
    #[must_use]
    pub fn negation(self) -> Self {
        Self::from(1.0).minus(self)
    }

    /// Applies `change` to the constant and to every factor.
    #[must_use]
    pub fn map(mut self, change: impl Fn(f64) -> f64) -> Self {
        self.terms.iter_mut().for_each(|(_, factor)| *factor = change(*factor));
        self.constant = change(self.constant);
        self
    }

    pub fn evaluate(&self, values: &[f64]) -> f64 {
        self.constant + self.term_values(values).sum::<f64>()
    }

    /// The size of what is added up, against which rounding errors are measured.
    pub fn magnitude(&self, values: &[f64]) -> f64 {
        self.constant.abs() + self.term_values(values).map(f64::abs).sum::<f64>()
    }

    fn term_values(&self, values: &[f64]) -> impl Iterator<Item = f64> {
        let value = |variable: &VariableId| values.get(variable.0).copied().unwrap_or_default();
        self.terms.iter().map(move |(variable, factor)| factor * value(variable))
    }
}
