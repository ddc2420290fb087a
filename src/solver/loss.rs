//! Compares the losses of points, however small they are.

use std::cmp::Ordering;

use super::bounds::Bounds;
use super::prepare::Prepared;
use super::program::GOAL_SLACK;
use super::wide::Wide;
use super::{Goal, Linear, Problem, Row};

/// What HiGHS cannot tell from zero.
pub const NOISE: f64 = 2e-9;
/// How far the answers of two searches for the same optimum may be apart.
const SEARCH_ERROR: f64 = 1e-6;

/// A loss, with a point that shows how low it must stay.
#[derive(Clone)]
pub struct Kept {
    loss: Linear,
    point: Bounds,
    /// Real decisions only come near a loss of zero, so equally good points differ by this much.
    slack: f64,
}

impl Problem {
    /// `Less` if the first of two answers is the better one for this goal.
    pub fn rank(&self, goal: &Goal, first: &[f64], second: &[f64]) -> Ordering {
        let problem = Prepared::new(self, &[goal.loss().merged()]);
        let loss = problem.simplified(&goal.loss());
        let [first, second] = [first, second].map(|values| {
            Bounds::point(&problem, |variable| values.get(variable.0).copied().unwrap_or_default())
        });
        let difference = first.of(&loss).low - second.of(&loss).low;
        if !problem.may_be_tiny(&loss) && difference.abs() <= NOISE.into() {
            return Ordering::Equal;
        }
        compare(&loss, &first, &second, SEARCH_ERROR)
    }
}

pub fn size(loss: &Linear, point: &Bounds) -> Wide {
    loss.terms().iter().map(|(variable, factor)| (point[*variable].low * *factor).abs()).sum()
}

/// How the least loss within `bounds` compares with that at `point`. It goes term by term, so that
/// terms which are the same drop out, and do not drown those that are a thousand digits smaller.
pub fn compare(loss: &Linear, bounds: &Bounds, point: &Bounds, tolerance: f64) -> Ordering {
    let (mut difference, mut size) = (Wide::ZERO, Wide::ZERO);
    for &(variable, factor) in loss.terms() {
        let (least, known) = (bounds[variable].scaled(factor).low, point[variable].low * factor);
        if (least - known).abs() > known.abs() * (tolerance / 1e3) {
            (difference, size) = (difference + (least - known), size + known.abs());
        }
    }
    match difference.abs() <= size * tolerance {
        true => Ordering::Equal,
        false => difference.partial_cmp(&Wide::ZERO).unwrap_or(Ordering::Less),
    }
}

impl Kept {
    pub fn new(problem: &Prepared, loss: Linear, point: &Bounds) -> Self {
        let is_real = loss.variables().any(|variable| problem.facts[variable.0].is_real);
        let slack = if is_real && !problem.may_be_tiny(&loss) { NOISE / 2.0 } else { 0.0 };
        Self { loss, point: point.clone(), slack }
    }

    pub fn exactly(loss: Linear, point: &Bounds) -> Self {
        Self { loss, point: point.clone(), slack: 0.0 }
    }

    pub fn may_hold_in(&self, bounds: &Bounds) -> bool {
        let excess = || bounds.of(&self.loss).low - self.point.of(&self.loss).low;
        compare(&self.loss, bounds, &self.point, GOAL_SLACK).is_le()
            || self.slack > 0.0 && excess() <= self.slack.into()
    }

    /// `None` for a loss too small or large for ordinary numbers.
    pub fn row(&self) -> Option<Row> {
        let [reached, size] = [self.point.of(&self.loss).low, size(&self.loss, &self.point)];
        let is_ordinary = size == Wide::ZERO || (1e-200..1e15).contains(&size.to_f64());
        is_ordinary.then(|| {
            Row::at_most(
                self.loss.clone(),
                (reached + size * (GOAL_SLACK / 4.0)).to_f64() + self.slack / 2.0,
            )
        })
    }
}
