//! The value of a set, and the members of a domain.

use std::sync::Arc;

use super::atom::{Atom, Tuple, Tuples};

#[derive(Clone, Debug)]
pub enum Set {
    Listed(Arc<Tuples>),
    Range {
        from: f64,
        step: f64,
        len: usize,
    },
    /// All numbers between two. It can only be tested for a member.
    Interval(f64, f64),
}

/// Every way to take one member from each set, numbered as nested loops would meet them. Finding a
/// member by arithmetic is far quicker than in one large table.
#[derive(Clone, Debug)]
pub struct Product {
    /// Each with its dimension.
    pub factors: Vec<(Set, usize)>,
}

impl Set {
    /// `None` for an interval.
    pub fn len(&self) -> Option<usize> {
        match self {
            Self::Listed(members) => Some(members.len()),
            Self::Range { len, .. } => Some(*len),
            Self::Interval(..) => None,
        }
    }

    /// Shows the member with this number to `use_it`.
    #[inline]
    pub fn with_member<T>(&self, index: usize, use_it: impl FnOnce(&[Atom]) -> T) -> T {
        match self {
            Self::Listed(members) => use_it(members.get_index(index).map_or(&[], |member| member)),
            Self::Range { from, step, .. } => use_it(&[Atom::Number(from + index as f64 * step)]),
            Self::Interval(..) => use_it(&[]),
        }
    }

    pub fn contains(&self, member: &[Atom]) -> bool {
        match (self, member) {
            (Self::Interval(from, to), [Atom::Number(number)]) => (from..=to).contains(&number),
            _ => self.index_of(member).is_some(),
        }
    }

    #[inline]
    fn index_of(&self, member: &[Atom]) -> Option<usize> {
        match (self, member) {
            (Self::Listed(members), _) => members.get_index_of(member),
            (Self::Range { from, step, len }, [Atom::Number(number)]) => {
                let index = ((number - from) / step + 0.5) as usize;
                (index < *len && from + index as f64 * step == *number).then_some(index)
            }
            _ => None,
        }
    }
}

impl Product {
    pub fn len(&self) -> usize {
        self.factors.iter().fold(1, |len, (set, _)| len.saturating_mul(set.len().unwrap_or(0)))
    }

    #[inline]
    pub fn index_of(&self, mut member: &[Atom]) -> Option<usize> {
        let mut index = 0;
        for (set, dimension) in &self.factors {
            index = index * set.len()? + set.index_of(member.split_off(..*dimension)?)?;
        }
        Some(index)
    }

    pub fn get(&self, mut index: usize) -> Tuple {
        let (mut member, mut rest) = (Tuple::new(), self.len());
        for (set, _) in &self.factors {
            rest /= set.len().unwrap_or(1).max(1);
            set.with_member(index / rest.max(1), |part| {
                part.iter().for_each(|atom| member.push(atom.clone()))
            });
            index %= rest.max(1);
        }
        member
    }
}
