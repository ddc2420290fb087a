//! Turns statements and the values of metrics into a problem for the solver.
//!
//! Variables, constraints and objectives are spelt out in order. A member of a param or a set is
//! computed when it is first read, as its definition may read other members in any order.

mod arithmetic;
mod logic;
mod members;
mod rows;
mod sets;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::members::Known;
use self::sets::Slices;
use super::atom::{Atom, Tuple};
use super::instance::Instance;
use super::limits::{self, Limit};
use super::syntax::{Role, Statement};
use super::{MetricValues, Surroundings};
use crate::diagnostic::{Diagnostic, Position};
use crate::fleet::MetricName;

/// Why an evaluation gives no value.
enum Stop {
    /// It reads a metric without a value, the fleet where there is none, or a reported mistake.
    Unknown,
    Mistake(Box<Diagnostic>),
    OverLimit(Box<Diagnostic>),
    /// This member is to be computed first, so that long recursions need no deep stack.
    Needs(usize, Box<Tuple>),
}

type Outcome<T> = Result<T, Stop>;

struct Translator<'a> {
    statements: &'a [Statement],
    metrics: &'a MetricValues,
    surroundings: Option<&'a dyn Surroundings>,
    instance: Instance,
    /// For each statement, its members so far.
    known: Vec<Known>,
    slices: Slices,
    /// The values of the dummies. Those of the statement at hand start at `frame`.
    dummies: Vec<Atom>,
    frame: usize,
    depth: usize,
    is_computing_member: bool,
    steps: usize,
    stored: usize,
    /// Of the objectives, by their places in the instance.
    priorities: BTreeMap<usize, f64>,
}

pub fn translate(
    statements: &Arc<[Statement]>,
    metrics: &MetricValues,
    surroundings: Option<&dyn Surroundings>,
    problems: &mut Vec<Diagnostic>,
) -> Instance {
    let mut translator = Translator {
        statements,
        metrics,
        surroundings,
        instance: Instance::of(Arc::clone(statements)),
        known: statements.iter().map(|_| Known::default()).collect(),
        slices: Slices::default(),
        dummies: Vec::new(),
        frame: 0,
        depth: 0,
        is_computing_member: false,
        steps: 0,
        stored: 0,
        priorities: BTreeMap::new(),
    };
    let mut found: Vec<Diagnostic> = Vec::new();
    for (number, statement) in statements.iter().enumerate() {
        translator.dummies.clear();
        let Err(stop) = translator.statement(number, statement) else { continue };
        translator.known[number].has_failed = true;
        let is_over_limit = matches!(stop, Stop::OverLimit(_));
        if let Stop::Mistake(problem) | Stop::OverLimit(problem) = stop {
            found.extend((!found.contains(&problem)).then_some(*problem));
        }
        if is_over_limit || found.len() >= limits::ERRORS {
            break;
        }
    }
    problems.extend(found);
    translator.finish()
}

impl Translator<'_> {
    fn statement(&mut self, number: usize, statement: &Statement) -> Outcome<()> {
        match &statement.role {
            _ if statement.is_broken => Err(Stop::Unknown),
            Role::Set { .. } | Role::Param { .. } => self.check_members(number),
            Role::Variable(attributes) => self.add_variables(number, attributes),
            Role::Constraint(condition) => self.add_constraints(number, condition),
            Role::Objective { sense, expression, priority } => {
                self.add_objectives(number, *sense, expression, priority.as_deref())
            }
            Role::Priority { objective, subscripts, value } => self
                .each(&statement.domain, &mut |this| {
                    this.set_priority(*objective, subscripts, value)
                }),
            Role::Check(condition) => self.each(&statement.domain, &mut |this| {
                unless_unknown(this.check(statement, condition))
            }),
            Role::None => Ok(()),
        }
    }

    fn finish(mut self) -> Instance {
        let lacks_value = |statement: &&Statement| {
            let has_default = matches!(&statement.role, Role::Param { attributes, .. } if attributes.default.is_some());
            let value = self.metrics.get(&MetricName::new(&statement.name));
            statement.is_metric()
                && statement.is_used
                && value.map_or(!has_default, |it| it.is_nan())
        };
        let wanted = self.statements.iter().filter(lacks_value).map(|it| MetricName::new(&it.name));
        self.instance.missing = wanted.collect();

        let mut objectives: Vec<_> =
            std::mem::take(&mut self.instance.objectives).into_iter().enumerate().collect();
        let priority =
            |index: &usize| self.priorities.get(index).map_or(0.0, |priority| priority + 0.0);
        objectives.sort_by(|(a, first), (b, second)| {
            priority(b).total_cmp(&priority(a)).then(first.goal.sense.cmp(&second.goal.sense))
        });
        self.instance.objectives = objectives.into_iter().map(|(_, objective)| objective).collect();
        self.instance
    }

    /// The subscripts of the member at hand.
    fn subscripts(&self) -> Tuple {
        self.dummies[self.frame..].into()
    }

    #[inline]
    fn spend(&mut self, steps: usize, position: &Position) -> Outcome<()> {
        self.steps = self.steps.saturating_add(steps);
        within(limits::STEPS, self.steps, position)
    }

    #[inline]
    fn store(&mut self, values: usize, position: &Position) -> Outcome<()> {
        self.stored += values;
        within(limits::STORED, self.stored, position)
    }
}

#[inline]
fn within(limit: Limit, amount: usize, position: &Position) -> Outcome<()> {
    if amount <= limit.most {
        return Ok(());
    }
    over(limit, amount, position)
}

#[cold]
fn over(limit: Limit, amount: usize, position: &Position) -> Outcome<()> {
    limit.check(amount).map_err(|problem| Stop::OverLimit(problem.at(position).into()))
}

fn mistake(position: &Position, message: impl Into<String>, hint: &str) -> Stop {
    Stop::Mistake(Diagnostic::error(message).at(position).hint(hint).into())
}

/// What cannot be known yet is left out.
fn unless_unknown(outcome: Outcome<()>) -> Outcome<()> {
    match outcome {
        Err(Stop::Unknown) => Ok(()),
        other => other,
    }
}
