//! A model with the values of its params filled in: a problem for the solver, and its names.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde_json::Number;

use super::Placed;
use super::atom::{Tuple, subscripted};
use super::set::Product;
use super::syntax::{Role, Statement};
use crate::diagnostic::Position;
use crate::fleet::MetricName;
use crate::solver::{Goal, Linear, LpNames, NotLinear, Problem, Row, VariableId};

#[derive(Clone, Debug)]
pub struct Instance {
    pub problem: Problem,
    pub constraints: Vec<Constraint>,
    /// By rank.
    pub objectives: Vec<Objective>,
    /// The metrics that the model reads, and that have no value.
    pub missing: BTreeSet<MetricName>,
    /// The built-in variables that it reads.
    pub placed: BTreeMap<Placed, VariableId>,
    /// The single numbers that it reads, metrics among them.
    pub params: BTreeMap<String, f64>,
    pub(super) families: Vec<Family>,
    statements: Arc<[Statement]>,
    /// Constraints from elsewhere, which are numbered after the statements.
    added: Vec<(String, Position)>,
}

/// The variables of one declaration, which are numbered in a row.
#[derive(Clone, Debug)]
pub(super) struct Family {
    pub statement: usize,
    pub first: VariableId,
    pub members: Product,
}

/// One member of a constraint, or what a variable's declaration asks beyond plain bounds.
#[derive(Clone, Debug)]
pub struct Constraint {
    pub(super) statement: usize,
    pub(super) subscripts: Tuple,
    pub(super) rows: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Objective {
    pub name: String,
    pub position: Position,
    pub goal: Goal,
}

impl Family {
    pub fn variable(&self, subscripts: &Tuple) -> Option<VariableId> {
        self.members.index_of(subscripts).map(|index| VariableId(self.first.0 + index))
    }
}

impl Instance {
    pub(super) fn of(statements: Arc<[Statement]>) -> Self {
        let (problem, constraints, objectives, missing, placed, params, families, added) =
            Default::default();
        Self {
            problem,
            constraints,
            objectives,
            missing,
            placed,
            params,
            families,
            statements,
            added,
        }
    }

    /// One that has no subscripts.
    pub fn variable(&self, name: &str) -> Option<VariableId> {
        let family = self.families.iter().find(|it| self.statements[it.statement].name == name)?;
        family.variable(&Tuple::new())
    }

    /// Those that the model declares, with their names and places.
    pub fn variables(&self) -> impl Iterator<Item = (VariableId, String, &Position)> {
        self.families.iter().flat_map(|Family { statement, first, members }| {
            let Statement { name, position, .. } = &self.statements[*statement];
            (0..members.len()).map(move |index| {
                (VariableId(first.0 + index), subscripted(name, &members.get(index)), position)
            })
        })
    }

    pub fn variable_count(&self) -> usize {
        self.families.iter().map(|family| family.members.len()).sum()
    }

    pub fn name_of(&self, constraint: &Constraint) -> String {
        subscripted(self.origin(constraint).0, &constraint.subscripts)
    }

    pub fn position_of(&self, constraint: &Constraint) -> &Position {
        self.origin(constraint).1
    }

    fn origin(&self, Constraint { statement, .. }: &Constraint) -> (&str, &Position) {
        let (name, position) = match self.statements.get(*statement) {
            Some(Statement { name, position, .. }) => (name, position),
            None => {
                let (name, position) = &self.added[statement - self.statements.len()];
                (name, position)
            }
        };
        (name, position)
    }

    /// Adds a constraint that counts as one of the model's. No other rows may have been added.
    pub fn constrain(&mut self, name: &str, position: &Position, rows: Vec<Row>) {
        let (statement, first) =
            (self.statements.len() + self.added.len(), self.problem.program.rows.len());
        self.constraints.push(Constraint {
            statement,
            subscripts: Tuple::new(),
            rows: first..first + rows.len(),
        });
        self.added.push((name.to_owned(), position.clone()));
        self.problem.program.rows.extend(rows);
    }

    /// The constraint no longer binds. Returns how far it is from holding.
    pub fn soften(&mut self, constraint: &Constraint) -> Linear {
        constraint
            .rows
            .clone()
            .fold(Linear::default(), |sum, row| sum.plus(1.0, &self.problem.soften(row)))
    }

    /// Whether it comes from the declaration of a variable.
    pub fn is_bound(&self, constraint: &Constraint) -> bool {
        self.statements
            .get(constraint.statement)
            .is_some_and(|it| matches!(it.role, Role::Variable(_)))
    }

    pub fn rows_of(&self, constraint: &Constraint) -> &[Row] {
        &self.problem.program.rows[constraint.rows.clone()]
    }

    pub fn goals(&self) -> Vec<Goal> {
        self.objectives.iter().map(|objective| objective.goal.clone()).collect()
    }

    /// The problem with only these of the model's constraints. Rows that others added stay.
    pub fn keeping<'c>(&self, kept: impl IntoIterator<Item = &'c Constraint>) -> Problem {
        let mut problem = self.problem.clone();
        let (own, rows) =
            (self.constraints.last().map_or(0, |last| last.rows.end), &self.problem.program.rows);
        let kept = kept.into_iter().flat_map(|constraint| &rows[constraint.rows.clone()]);
        problem.program.rows = kept.chain(&rows[own..]).cloned().collect();
        problem
    }

    pub fn variable_values(&self, values: &[f64]) -> BTreeMap<String, Number> {
        let value = |id: VariableId| values.get(id.0).map(|value| without_noise(*value, 1.0));
        self.variables().filter_map(|(id, name, _)| Some((name, value(id)?))).collect()
    }

    pub fn objective_values(&self, values: &[f64]) -> BTreeMap<String, Number> {
        self.objectives
            .iter()
            .map(|objective| (objective.name.clone(), objective.value(values)))
            .collect()
    }

    /// With the objective of the first rank, as the format has room for one.
    pub fn to_lp(&self) -> Result<String, NotLinear> {
        let program = &self.problem.program;
        let mut names = LpNames {
            goal: self.objectives.first().map_or(String::new(), |first| first.name.clone()),
            variables: vec![String::new(); program.variables.len()],
            rows: vec![String::new(); program.rows.len()],
        };
        self.variables().for_each(|(id, name, _)| names.variables[id.0] = name);
        for constraint in &self.constraints {
            let name = self.name_of(constraint);
            // A name with an odd character gets its row's number, and so stays unique.
            constraint.rows.clone().skip(1).for_each(|row| names.rows[row] = format!("{name} "));
            names.rows[constraint.rows.start] = name;
        }
        let goal = self.objectives.first().map_or(Goal::least(0.0), |first| first.goal.clone());
        self.problem.to_lp(&goal, &names)
    }
}

impl Objective {
    pub fn value(&self, values: &[f64]) -> Number {
        let sum = &self.goal.expression;
        without_noise(sum.evaluate(values), sum.magnitude(values))
    }
}

/// Ten significant digits, or fewer where the rest is the solver's noise; and `3`, not `3.0`.
/// `scale` is the size of the numbers that the value was computed from.
pub fn without_noise(value: f64, scale: f64) -> Number {
    let value = value.clamp(-1e308, 1e308);
    let rounded = |digits: usize| format!("{value:.*e}", digits - 1).parse().unwrap_or(value);
    let value = match value {
        _ if value.abs() < 1e-9 * scale.min(1.0) => 0.0,
        _ if value.fract() == 0.0 => value,
        _ if (rounded(6) - value).abs() <= 2e-8 * value.abs() => rounded(6),
        _ => rounded(10),
    };
    let is_whole = value.fract() == 0.0 && value.abs() < 1e15;
    Number::from_f64(value).filter(|_| !is_whole).unwrap_or_else(|| (value as i64).into())
}
