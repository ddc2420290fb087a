//! Optimisation models in AMPL: scalar, and linear in their variables.
//!
//! Text becomes tokens, tokens become statements, and statements with the values of their params
//! become a program for the solver.

mod evaluate;
mod expression;
mod instance;
mod lexer;
mod parser;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};

pub use instance::{Instance, Named};

use self::syntax::{Statement, StatementKind};
use crate::diagnostic::{Diagnostic, Position, did_you_mean};
use crate::fleet::MetricName;
use crate::repo::{TextFile, extension};

/// Values for the params that the model leaves open.
pub type MetricValues = BTreeMap<MetricName, f64>;

#[derive(Clone, Debug, Default)]
pub struct Model {
    statements: Vec<Statement>,
}

impl Model {
    /// Reads the files as one model, and reports every mistake that does not depend on a metric.
    pub fn parse<'a>(
        files: impl IntoIterator<Item = &'a TextFile>,
        problems: &mut Vec<Diagnostic>,
    ) -> Self {
        let mut model = Self::default();
        for file in files {
            if extension(&file.path) == "dat" {
                let problem = Diagnostic::error("data files are not supported yet")
                    .hint("give each param its value in the model: `param p := 5;`");
                problems.push(problem.at(&Position::start_of(&file.path)));
            } else {
                model.statements.extend(parser::parse(file, problems));
            }
        }
        model.instantiate(&MetricValues::new(), problems);
        model
    }

    /// What depends on a param without a value is left out, and that param is listed as missing.
    pub fn instantiate(&self, metrics: &MetricValues, problems: &mut Vec<Diagnostic>) -> Instance {
        instance::build(&self.statements, metrics, problems)
    }

    /// Variables in the order in which an instance numbers them.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &Position)> {
        self.named(|kind| matches!(kind, StatementKind::Variable(_)))
    }

    /// The params that take their value from a metric.
    pub fn metrics(&self) -> impl Iterator<Item = (&str, &Position)> {
        self.named(|kind| matches!(kind, StatementKind::Param(param) if param.value.is_none()))
    }

    fn named(&self, wanted: fn(&StatementKind) -> bool) -> impl Iterator<Item = (&str, &Position)> {
        let statements = self.statements.iter().filter(move |statement| wanted(&statement.kind));
        statements.map(|statement| (statement.name.as_str(), &statement.position))
    }
}

/// Warns of each value that no model reads, which is most likely misspelt.
pub fn unused_values<'a>(
    values: &MetricValues,
    models: impl IntoIterator<Item = &'a Model>,
) -> Vec<Diagnostic> {
    let read: BTreeSet<&str> =
        models.into_iter().flat_map(Model::metrics).map(|(name, _)| name).collect();
    let unused = values.keys().filter(|name| !read.contains(name.as_str()));
    unused
        .map(|name| {
            Diagnostic::warning(format!("no model reads `{name}`"))
                .hint(did_you_mean(name.as_str(), read.iter().copied()))
        })
        .collect()
}

#[cfg(test)]
mod tests;
