//! A model with the values of its params filled in, as a program for the solver.

use std::collections::BTreeSet;

use serde_json::Number;

use super::MetricValues;
use super::evaluate::{Scope, Value};
use super::syntax::{Attributes, Expression, Relation, Statement, StatementKind};
use crate::diagnostic::{Diagnostic, Position};
use crate::fleet::MetricName;
use crate::solver::{Linear, Program, Row, Sense, Variable, VariableId};

#[derive(Clone, Debug)]
pub struct Named<T> {
    pub name: String,
    pub position: Position,
    pub item: T,
}

#[derive(Clone, Debug, Default)]
pub struct Instance {
    /// Indexed by `VariableId`.
    pub variables: Vec<Named<Variable>>,
    pub constraints: Vec<Named<Row>>,
    /// By rank: maximised before minimised (meet the need, then pay least), each in file order.
    pub objectives: Vec<Named<(Sense, Linear)>>,
    pub missing: BTreeSet<MetricName>,
}

impl Instance {
    pub fn program(&self) -> Program {
        Program {
            variables: self.variables.iter().map(|variable| variable.item).collect(),
            rows: self.constraints.iter().map(|constraint| constraint.item.clone()).collect(),
        }
    }

    pub fn goals(&self) -> Vec<(Sense, Linear)> {
        self.objectives.iter().map(|objective| objective.item.clone()).collect()
    }

    pub fn variable_values(&self, values: &[f64]) -> impl Iterator<Item = (String, Number)> {
        self.variables
            .iter()
            .zip(values)
            .map(|(variable, value)| (variable.name.clone(), without_noise(*value)))
    }

    pub fn objective_values(&self, values: &[f64]) -> impl Iterator<Item = (String, Number)> {
        self.objectives.iter().map(|Named { name, item: (_, goal), .. }| {
            (name.clone(), without_noise(goal.evaluate(values)))
        })
    }
}

/// Eight significant digits, which is what the solver's tolerances leave; and `3`, not `3.0`.
fn without_noise(value: f64) -> Number {
    let value = match value {
        _ if value.abs() < 1e-9 => 0.0,
        _ if value.fract() == 0.0 => value,
        _ => format!("{value:.7e}").parse().unwrap_or(value),
    };
    let is_whole = value.fract() == 0.0 && value.abs() < 1e15;
    Number::from_f64(value).filter(|_| !is_whole).unwrap_or_else(|| (value as i64).into())
}

pub fn build(
    statements: &[Statement],
    metrics: &MetricValues,
    problems: &mut Vec<Diagnostic>,
) -> Instance {
    let mut builder = Builder { instance: Instance::default(), scope: Scope::default(), metrics };
    for Statement { name, position, .. } in statements {
        if let Some(first) = builder.scope.declarations.insert(name, position) {
            let problem = Diagnostic::error(format!("`{name}` is declared twice"));
            problems.push(problem.at(position).hint(format!("the other is at {first}")));
        }
    }
    for statement in statements {
        if let Err(problem) = builder.add(statement) {
            problems.push(problem);
            builder.scope.values.entry(&statement.name).or_insert(Value::Unknown { varies: false });
        }
    }
    builder.instance.objectives.sort_by_key(|objective| objective.item.0);
    builder.instance
}

struct Builder<'a> {
    instance: Instance,
    scope: Scope<'a>,
    metrics: &'a MetricValues,
}

impl<'a> Builder<'a> {
    fn add(&mut self, statement: &'a Statement) -> Result<(), Diagnostic> {
        match &statement.kind {
            StatementKind::Variable(attributes) => self.add_variable(statement, attributes)?,
            StatementKind::Param(attributes) => {
                let value = self.param_value(statement, attributes)?;
                self.scope.values.insert(&statement.name, value);
            }
            StatementKind::Constraint(first, chain) => {
                let mut left = self.scope.evaluate(first)?;
                for (relation, right) in chain {
                    let right = self.scope.evaluate(right)?;
                    self.add_row(statement, left, *relation, &right);
                    left = right;
                }
            }
            StatementKind::Objective(sense, expression) => {
                let goal = self.scope.evaluate(expression)?.known();
                self.instance.objectives.extend(goal.map(|goal| named(statement, (*sense, goal))));
            }
            StatementKind::Broken => {
                _ = self.scope.values.insert(&statement.name, Value::Unknown { varies: false })
            }
        }
        Ok(())
    }

    fn add_variable(
        &mut self,
        statement: &'a Statement,
        attributes: &Attributes,
    ) -> Result<(), Diagnostic> {
        let id = VariableId(self.instance.variables.len());
        let mut variable = match attributes.binary {
            true => Variable { lower: 0.0, upper: 1.0, integer: true },
            false => Variable { integer: attributes.integer, ..Variable::FREE },
        };
        self.instance.variables.push(named(statement, variable));
        self.scope.values.insert(&statement.name, Value::Known(id.into()));
        let definition = attributes.value.iter().map(|value| (Relation::Equal, value));
        for (relation, bound) in
            attributes.bounds.iter().map(|(relation, bound)| (*relation, bound)).chain(definition)
        {
            match (relation, self.scope.evaluate(bound)?) {
                (Relation::AtLeast, Value::Known(bound)) if !bound.varies() => {
                    variable.lower = variable.lower.max(bound.constant)
                }
                (Relation::AtMost, Value::Known(bound)) if !bound.varies() => {
                    variable.upper = variable.upper.min(bound.constant)
                }
                (_, bound) => self.add_row(statement, Value::Known(id.into()), relation, &bound),
            }
        }
        self.instance.variables[id.0].item = variable;
        Ok(())
    }

    fn param_value(
        &mut self,
        statement: &Statement,
        attributes: &Attributes,
    ) -> Result<Value, Diagnostic> {
        let metric = MetricName::new(&statement.name);
        let value = match (&attributes.value, self.metrics.get(&metric), &attributes.default) {
            (Some(stated), ..) | (None, None, Some(stated)) => self.scope.evaluate(stated)?,
            (None, Some(measured), _) => Value::Known((*measured).into()),
            (None, None, None) => {
                self.instance.missing.insert(metric);
                Value::Unknown { varies: false }
            }
        };
        let constant =
            value.clone().known().filter(|value| !value.varies()).map(|value| value.constant);
        let out_of_range = |number: f64, why: &str| {
            let problem =
                Diagnostic::error(format!("`{}` is {number}, but must be {why}", statement.name));
            Err(problem
                .at(&statement.position)
                .hint("correct the value, or loosen the declaration"))
        };
        for (relation, bound) in &attributes.bounds {
            match (constant, relation, self.constant(bound)?) {
                (Some(number), Relation::AtLeast, Some(low)) if number < low => {
                    return out_of_range(number, &format!("at least {low}"));
                }
                (Some(number), Relation::AtMost, Some(high)) if number > high => {
                    return out_of_range(number, &format!("at most {high}"));
                }
                _ => {}
            }
        }
        match constant {
            Some(number) if attributes.binary && number != 0.0 && number != 1.0 => {
                out_of_range(number, "0 or 1")
            }
            Some(number) if attributes.integer && number.fract() != 0.0 => {
                out_of_range(number, "a whole number")
            }
            _ => Ok(value),
        }
    }

    fn constant(&self, expression: &Expression) -> Result<Option<f64>, Diagnostic> {
        let value = self.scope.evaluate(expression)?;
        if value.varies() {
            let problem = Diagnostic::error("the bound of a param cannot depend on a variable");
            return Err(problem.at(&expression.position).hint("write it as a constraint"));
        }
        Ok(value.known().map(|value| value.constant))
    }

    fn add_row(&mut self, statement: &Statement, left: Value, relation: Relation, right: &Value) {
        let Some(difference) = left.combine(right, |left, right| left.plus(-1.0, right)).known()
        else {
            return;
        };
        let row = match relation {
            Relation::AtMost => Row::at_most(difference, 0.0),
            Relation::AtLeast => Row::at_least(difference, 0.0),
            Relation::Equal => Row { expression: difference, lower: 0.0, upper: 0.0 },
        };
        self.instance.constraints.push(named(statement, row));
    }
}

fn named<T>(statement: &Statement, item: T) -> Named<T> {
    Named { name: statement.name.clone(), position: statement.position.clone(), item }
}
