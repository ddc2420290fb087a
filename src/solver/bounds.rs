//! The range of every variable in one part of the search space, and what the constraints make of it.

use std::ops::{Index, IndexMut};

use super::interval::Interval;
use super::prepare::Prepared;
use super::problem::{Definition, Operation};
use super::wide::Wide;
use super::{Linear, Row, VariableId};

/// What rounding may put a sum off by, relative to its terms.
const ROUNDING: f64 = 1e-13;
/// The same for a sum with real decisions, which HiGHS chose. It is absolute for those under 1.
const SOLVER_ERROR: f64 = 2e-9;
const MOST_ROUNDS: usize = 8;

#[derive(Clone, Debug)]
pub struct Bounds(Vec<Interval>);

impl Index<VariableId> for Bounds {
    type Output = Interval;

    fn index(&self, variable: VariableId) -> &Interval {
        &self.0[variable.0]
    }
}

impl IndexMut<VariableId> for Bounds {
    fn index_mut(&mut self, variable: VariableId) -> &mut Interval {
        &mut self.0[variable.0]
    }
}

impl Bounds {
    /// As declared. `None` if a variable has no value to take.
    pub fn declared(problem: &Prepared) -> Option<Self> {
        let ranges = problem.variables.iter().map(|variable| {
            let range = Interval::new(variable.lower, variable.upper);
            let range = if variable.integer { range.padded(ROUNDING).whole() } else { range };
            (!range.is_empty()).then_some(range)
        });
        ranges.collect::<Option<_>>().map(Self)
    }

    /// The point with these decisions, and the results that follow from them.
    pub fn point(problem: &Prepared, decision: impl Fn(VariableId) -> f64) -> Self {
        let variables = (0..problem.variables.len()).map(VariableId);
        let mut point = Self(variables.map(|variable| decision(variable).into()).collect());
        for definition in &problem.definitions {
            point[definition.result] = point.result(problem, definition);
        }
        point
    }

    /// Of a point.
    pub fn is_feasible(&self, problem: &Prepared) -> bool {
        problem.rows.iter().all(|row| {
            let value = self.of(&row.expression);
            value.low.is_finite() && !value.meet(self.allowed(problem, row)).is_empty()
        })
    }

    /// Of a point. What is undefined, and so of no consequence, is zero.
    pub fn values(&self) -> Vec<f64> {
        let value = |range: &Interval| range.low.to_f64().clamp(f64::MIN, f64::MAX);
        self.0.iter().map(|range| if range.is_empty() { 0.0 } else { value(range) }).collect()
    }

    pub fn of(&self, expression: &Linear) -> Interval {
        let terms = expression.terms().iter().map(|(id, factor)| self[*id].scaled(*factor));
        terms.fold(expression.constant.into(), Interval::plus)
    }

    /// Narrows the ranges to what the constraints allow. `None` if that is nothing.
    pub fn tighten(&mut self, problem: &Prepared, extra: &[Row]) -> Option<()> {
        self.forwards(problem)?;
        for _ in 0..MOST_ROUNDS {
            let before = self.clone();
            for row in problem.rows.iter().chain(extra) {
                self.confine(problem, &row.expression, self.allowed(problem, row))?;
            }
            for definition in problem.definitions.iter().rev() {
                if problem.facts[definition.result.0].is_needed {
                    self.backwards(problem, definition)?;
                }
            }
            self.forwards(problem)?;
            if before.0.iter().zip(&self.0).all(|(old, new)| new.width() >= 0.9 * old.width()) {
                break;
            }
        }
        Some(())
    }

    fn forwards(&mut self, problem: &Prepared) -> Option<()> {
        for definition in &problem.definitions {
            let result = self.result(problem, definition);
            let narrowed = result.meet(self[definition.result].padded(ROUNDING));
            let narrowed = if problem.facts[definition.result.0].is_whole {
                narrowed.whole()
            } else {
                narrowed
            };
            self[definition.result] = narrowed;
            (!narrowed.is_empty() || !problem.facts[definition.result.0].is_needed).then_some(())?;
        }
        Some(())
    }

    fn result(&self, problem: &Prepared, definition: &Definition) -> Interval {
        let argument = |index| self.of(definition.argument(index));
        let all = || definition.arguments.iter().map(|argument| self.of(argument));
        // A step must not fall on the wrong side for a rounding error.
        let generous = || {
            let error = self.error(problem, definition.argument(0));
            (argument(0), error)
        };
        match definition.operation {
            Operation::Same => argument(0),
            Operation::Product => argument(0).times(argument(1)),
            Operation::Quotient => argument(0).over(argument(1)),
            Operation::Power => argument(0).pow(argument(1)),
            Operation::Exp => argument(0).rising(Wide::exp),
            Operation::Log => argument(0).ln(),
            Operation::Abs => argument(0).abs(),
            Operation::Floor => {
                let (value, error) = generous();
                value.rising(|end| (end + error.min(0.25.into())).floor())
            }
            Operation::IsAtMostZero => {
                let (value, error) = generous();
                value.negated().rising(|end| f64::from(end >= -error).into())
            }
            Operation::Max if all().any(Interval::is_empty) => Interval::empty(),
            Operation::Max => all().reduce(highest).unwrap_or(Interval::empty()),
            Operation::Any => {
                let truth = all().filter(|it| !it.is_empty()).fold(0.0.into(), highest);
                if all().any(Interval::is_empty) { truth.meet(1.0.into()) } else { truth }
            }
            Operation::Choice => {
                let branch = |index, truth: f64| match argument(0).meet(truth.into()).is_empty() {
                    true => Interval::empty(),
                    false => argument(index),
                };
                branch(1, 1.0).hull(branch(2, 0.0))
            }
        }
    }

    /// Narrows the arguments to what can give the result.
    fn backwards(&mut self, problem: &Prepared, definition: &Definition) -> Option<()> {
        let result = self[definition.result].padded(ROUNDING);
        let argument = |index| self.of(definition.argument(index));
        let factor =
            |product: Interval, other: Interval| match product.holds_zero() && other.holds_zero() {
                true => Interval::everything(),
                false => product.over(other),
            };
        let ranges = match definition.operation {
            Operation::Same => vec![result],
            Operation::Product => vec![factor(result, argument(1)), factor(result, argument(0))],
            Operation::Quotient => vec![result.times(argument(1)), factor(argument(0), result)],
            Operation::Power => match definition.argument(1).as_constant() {
                Some(exponent) if exponent != 0.0 => vec![argument(0).root_of(result, exponent)],
                _ => Vec::new(),
            },
            Operation::Exp => vec![result.ln()],
            Operation::Log => vec![result.rising(Wide::exp)],
            Operation::Abs => {
                vec![argument(0).meet(result).hull(argument(0).meet(result.negated()))]
            }
            Operation::Floor => vec![result.plus(Interval::new(0.0, 1.0))],
            Operation::Max => {
                vec![Interval::new(-Wide::INFINITY, result.high); definition.arguments.len()]
            }
            Operation::IsAtMostZero => match self[definition.result].ends() {
                (1.0, _) => vec![Interval::from_zero_up().negated()],
                (_, 0.0) => vec![Interval::from_zero_up()],
                _ => Vec::new(),
            },
            Operation::Choice | Operation::Any => Vec::new(),
        };
        definition.arguments.iter().zip(ranges).try_for_each(|(argument, range)| {
            let error = self.error(problem, argument);
            self.confine(problem, argument, range.plus(Interval::new(-error, error)))
        })
    }

    /// Narrows each term to what lets the sum lie in `range`.
    fn confine(&mut self, problem: &Prepared, sum: &Linear, range: Interval) -> Option<()> {
        let value = self.of(sum);
        (!value.meet(range).is_empty()).then_some(())?;
        if value.meet(range) == value {
            return Some(());
        }
        // Taking a term back out of the whole sum would cancel digits, and fail at infinity.
        let mut after = vec![Interval::from(sum.constant)];
        for (variable, factor) in sum.terms().iter().rev() {
            after.push(after.last()?.plus(self[*variable].scaled(*factor)));
        }
        let mut before = Interval::from(0.0);
        for (&(variable, factor), after) in sum.terms().iter().zip(after.iter().rev().skip(1)) {
            if factor != 0.0 && !self[variable].is_point() {
                let others = before.padded(ROUNDING).plus(after.padded(ROUNDING));
                let allowed = range.plus(others.negated()).scaled(1.0 / factor).padded(ROUNDING);
                let is_whole = problem.facts[variable.0].is_whole;
                self[variable] =
                    self[variable].meet(if is_whole { allowed.whole() } else { allowed });
                (!self[variable].is_empty()).then_some(())?;
            }
            before = before.plus(self[variable].scaled(factor));
        }
        Some(())
    }

    fn allowed(&self, problem: &Prepared, row: &Row) -> Interval {
        let error = self.error(problem, &row.expression);
        Interval::new(row.lower, row.upper).plus(Interval::new(-error, error))
    }

    /// How far off a sum may be computed, anywhere within the bounds.
    fn error(&self, problem: &Prepared, sum: &Linear) -> Wide {
        let errors = sum.terms().iter().map(|&(variable, factor)| {
            let size = self[variable].abs().low;
            let facts = problem.facts[variable.0];
            let error = match size {
                _ if !size.is_finite() => Wide::ZERO,
                _ if !facts.is_real => size * ROUNDING,
                _ if facts.is_exponential => size * SOLVER_ERROR,
                _ => size.max(Wide::ONE) * SOLVER_ERROR,
            };
            error * factor.abs()
        });
        errors.sum::<Wide>() + Wide::from(sum.constant.abs() * ROUNDING)
    }
}

fn highest(a: Interval, b: Interval) -> Interval {
    Interval::new(a.low.max(b.low), a.high.max(b.high))
}
