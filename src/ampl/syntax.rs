//! The syntax tree. Sums and products are flat lists, so that a long one is not a deep one.

use crate::diagnostic::Position;
use crate::solver::Sense;

#[derive(Clone, Debug)]
pub struct Statement {
    pub name: String,
    pub position: Position,
    pub kind: StatementKind,
}

#[derive(Clone, Debug)]
pub enum StatementKind {
    Variable(Attributes),
    Param(Attributes),
    /// `a <= b`, or a chain such as `a <= b <= c`.
    Constraint(Expression, Vec<(Relation, Expression)>),
    Objective(Sense, Expression),
    /// Could not be parsed. Its name stays known, so that each use is not one more error.
    Broken,
}

#[derive(Clone, Debug, Default)]
pub struct Attributes {
    pub integer: bool,
    pub binary: bool,
    pub bounds: Vec<(Relation, Expression)>,
    /// A param's value, or a variable's definition.
    pub value: Option<Expression>,
    /// A param's value while it has no other, or a variable's first guess.
    pub default: Option<Expression>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    AtMost,
    AtLeast,
    Equal,
}

#[derive(Clone, Debug)]
pub struct Expression {
    pub position: Position,
    pub kind: ExpressionKind,
}

#[derive(Clone, Debug)]
pub enum ExpressionKind {
    Number(f64),
    Name(String),
    Sum(Vec<(Sign, Expression)>),
    Product(Box<Expression>, Vec<(Factor, Expression)>),
    /// A function, or `^` as a function of two arguments.
    Call(String, Vec<Expression>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Plus,
    Minus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    Times,
    Over,
}
