//! Optimisation models in AMPL, MathProg and the NebulOuS dialects of them.
//!
//! Text becomes statements, and statements with the values of their params become a problem for
//! the solver.

mod atom;
mod failure;
mod instance;
mod lexer;
mod limits;
mod parse;
mod set;
mod surroundings;
mod syntax;
mod translate;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use instance::{Constraint, Instance, Objective, without_noise};
pub use surroundings::{Placed, Surroundings};

use self::lexer::{Lexeme, Section, Token};
use self::syntax::{Role, Statement};
use crate::diagnostic::{Diagnostic, Position, did_you_mean};
use crate::fleet::MetricName;
use crate::repo::TextFile;

/// Values for the params that the model leaves open.
pub type MetricValues = BTreeMap<MetricName, f64>;

/// As a metric's value: it has none, and the param's default must not stand in for it.
pub const UNKNOWN: f64 = f64::NAN;

#[derive(Clone, Debug, Default)]
pub struct Model {
    statements: Arc<[Statement]>,
    built_ins: BTreeMap<String, Position>,
}

/// What a model is read from.
#[derive(Default)]
pub struct Sources<'a> {
    pub models: Vec<&'a TextFile>,
    /// If there are any, they replace the models' own data sections.
    pub data: Vec<&'a TextFile>,
    /// Variables that need no declaration, as a marker in the Application names them.
    pub variables: Vec<(&'a str, &'a Position)>,
}

/// A variable or a metric.
#[derive(Clone, Copy)]
pub struct Declared<'a> {
    pub name: &'a str,
    pub position: &'a Position,
    pub is_indexed: bool,
    /// Whether any other statement reads it.
    pub is_used: bool,
    /// Whether it has a value without the solver or a metric: by a definition, or a default.
    pub has_value: bool,
}

impl Model {
    /// Reports the mistakes in syntax, names and kinds. Those in values show in `instantiate`.
    pub fn parse(sources: &Sources, problems: &mut Vec<Diagnostic>) -> Self {
        let declarations = parse::parse(sources, problems);
        Self { statements: declarations.statements.into(), built_ins: declarations.built_ins }
    }

    /// What depends on a metric without a value, or on a fleet where there is none, is left out.
    pub fn instantiate(
        &self,
        metrics: &MetricValues,
        surroundings: Option<&dyn Surroundings>,
        problems: &mut Vec<Diagnostic>,
    ) -> Instance {
        translate::translate(&self.statements, metrics, surroundings, problems)
    }

    pub fn variables(&self) -> impl Iterator<Item = Declared<'_>> {
        self.statements.iter().filter(|it| matches!(it.role, Role::Variable(_))).map(Declared::from)
    }

    /// The variables that no chain of constraints and definitions ties to these, or to a built-in one.
    pub fn variables_apart_from<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
    ) -> impl Iterator<Item = Declared<'_>> {
        let names: BTreeSet<&str> = names.collect();
        let mut neighbours: BTreeMap<Option<usize>, Vec<Option<usize>>> = BTreeMap::new();
        let mut open = vec![None];
        for (number, statement) in self.statements.iter().enumerate() {
            open.extend(names.contains(statement.name.as_str()).then_some(Some(number)));
            for read in
                statement.reads.iter().filter(|_| !matches!(statement.role, Role::Objective { .. }))
            {
                neighbours.entry(Some(number)).or_default().push(*read);
                neighbours.entry(*read).or_default().push(Some(number));
            }
        }
        let mut tied = BTreeSet::new();
        while let Some(next) = open.pop() {
            tied.insert(next);
            open.extend(neighbours.remove(&next).unwrap_or_default());
        }
        let apart = self.statements.iter().enumerate().filter(move |(number, statement)| {
            matches!(statement.role, Role::Variable(_)) && !tied.contains(&Some(*number))
        });
        apart.map(|(_, statement)| statement.into())
    }

    /// The params that take their value from a metric.
    pub fn metrics(&self) -> impl Iterator<Item = Declared<'_>> {
        self.statements.iter().filter(|it| it.is_metric()).map(Declared::from)
    }

    /// The built-in symbols that it reads, with where it first does.
    pub fn built_ins(&self) -> impl Iterator<Item = (&str, &Position)> {
        self.built_ins.iter().map(|(name, position)| (name.as_str(), position))
    }
}

impl<'a> From<&'a Statement> for Declared<'a> {
    fn from(statement: &'a Statement) -> Self {
        Self {
            name: &statement.name,
            position: &statement.position,
            is_indexed: !statement.domain.entries.is_empty(),
            is_used: statement.is_used,
            has_value: matches!(&statement.role, Role::Variable(attributes) | Role::Param { attributes, .. }
                if attributes.value.is_some() || attributes.default.is_some()),
        }
    }
}

/// A model's text without its comments and layout.
pub fn essence(text: &str) -> Vec<&str> {
    let next =
        |offset| Some(Lexeme::at(text, offset, Section::Model)).filter(|it| it.token != Token::End);
    std::iter::successors(next(0), |last| next(last.end())).map(|lexeme| lexeme.text).collect()
}

/// Warns of each value that no model reads, which is most likely misspelt.
pub fn unused_values<'a>(
    values: &MetricValues,
    models: impl IntoIterator<Item = &'a Model>,
) -> Vec<Diagnostic> {
    let read: BTreeSet<&str> =
        models.into_iter().flat_map(Model::metrics).map(|metric| metric.name).collect();
    let unused = values.keys().filter(|name| !read.contains(name.as_str()));
    unused
        .map(|name| {
            Diagnostic::warning(format!("no model reads `{name}`"))
                .hint(did_you_mean(name.as_str(), read.iter().copied()))
        })
        .collect()
}
