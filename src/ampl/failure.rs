//! Says why an instance has no answer.

use super::instance::{Constraint, Instance};
use crate::diagnostic::Diagnostic;
use crate::solver::{Effort, Goal, Linear, Status, Variable, smallest_conflict};

/// Each try copies the problem, and a conflict takes a few tries for each of its members.
const MOST_ROWS_SOLVED: usize = 5_000_000;
const MOST_SMALLER_SETS: usize = 150;
const MOST_NAMED: usize = 12;

impl Instance {
    /// The fewest of the model's constraints that cannot hold together.
    pub fn conflict(&self) -> Vec<&Constraint> {
        let spent = std::cell::Cell::new(0);
        let (program, needs) = (&self.problem.program, self.needs());
        let conflicts = |kept: &[&Constraint]| {
            spent.set(spent.get() + 1000 + program.rows.len() + program.variables.len());
            spent.get() < MOST_ROWS_SOLVED
                && self.keeping(kept.iter().copied()).solve(&needs, Effort::BRISK).status
                    == Status::Infeasible
        };
        smallest_conflict(&self.constraints, MOST_SMALLER_SETS, conflicts)
    }

    /// Goals that change nothing, but rule out the points at which an objective is undefined.
    fn needs(&self) -> Vec<Goal> {
        let sum = self
            .objectives
            .iter()
            .fold(Linear::default(), |sum, it| sum.plus(0.0, &it.goal.expression));
        vec![Goal::least(sum)]
    }

    /// "`a` (line 3), `b` (line 7)".
    pub fn list(&self, constraints: &[&Constraint]) -> String {
        let is_one_file = constraints
            .windows(2)
            .all(|it| self.position_of(it[0]).file == self.position_of(it[1]).file);
        let named = constraints.iter().take(MOST_NAMED).map(|constraint| {
            let (name, position) = (self.name_of(constraint), self.position_of(constraint));
            let file = if is_one_file { String::new() } else { format!("{}, ", position.file) };
            let what = if self.is_bound(constraint) { "the bounds of " } else { "" };
            format!("{what}`{name}` ({file}line {})", position.line)
        });
        let more =
            constraints.len().checked_sub(MOST_NAMED + 1).map(|more| format!("{} more", more + 1));
        named.chain(more).collect::<Vec<_>>().join(", ")
    }

    /// `status` is one without an answer. `subject` is what has none, such as "no size".
    pub fn failure(&self, status: Status, conflict: &[&Constraint], subject: &str) -> Diagnostic {
        let is_empty = |Variable { lower, upper, integer }: Variable| {
            if integer { lower.ceil() > upper.floor() } else { lower > upper }
        };
        let variables = &self.problem.program.variables;
        let empty = self.variables().find(|(id, ..)| is_empty(variables[id.0]));
        let objective = self.objectives.first().map(|objective| &objective.position);
        let anywhere = objective.or_else(|| self.variables().next().map(|(.., position)| position));
        let (position, message, hint) = match (status, conflict, empty) {
            (Status::Infeasible, _, Some((_, name, position))) => (
                Some(position),
                format!("no value lies within the bounds of `{name}`"),
                "widen them; a marker's range counts too",
            ),
            (Status::Infeasible, [], None) => (
                anywhere,
                format!("{subject} gives every objective a value"),
                "look for a division by zero, or a logarithm or root of a negative number",
            ),
            (Status::Infeasible, [first, others @ ..], None) => (
                Some(self.position_of(first)),
                format!(
                    "{subject} satisfies {}{}",
                    self.list(conflict),
                    if others.is_empty() { "" } else { " together" }
                ),
                "widen a bound or loosen a constraint",
            ),
            (Status::Unbounded, ..) => (
                anywhere,
                "an objective can improve without end".into(),
                "give its variables bounds",
            ),
            _ => (
                anywhere,
                "the search ended without an answer, or a proof that there is none".into(),
                "give every variable tight bounds, and look for very large or very small numbers",
            ),
        };
        Diagnostic { position: position.cloned(), ..Diagnostic::error(message).hint(hint) }
    }
}
