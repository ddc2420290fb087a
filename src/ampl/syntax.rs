//! A model as it was read, with every name resolved.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::atom::{Atom, ByTuple, Tuples};
use crate::diagnostic::Position;
use crate::solver::{Function, Sense};

#[derive(Debug)]
pub struct Statement {
    /// Empty if it declares nothing.
    pub name: String,
    pub position: Position,
    pub domain: Indexing,
    pub role: Role,
    /// Whether a later statement reads it.
    pub is_used: bool,
    /// The statements with variables in them that it reads. `None` stands for built-in variables.
    pub reads: BTreeSet<Option<usize>>,
    /// It has a mistake, which has been reported.
    pub is_broken: bool,
}

#[derive(Debug)]
pub enum Role {
    Set {
        dimension: usize,
        attributes: Attributes,
        data: ByTuple<Given<Arc<Tuples>>>,
    },
    Param {
        attributes: Attributes,
        data: ByTuple<Given<Atom>>,
    },
    Variable(Attributes),
    Constraint(Expression),
    Objective {
        sense: Sense,
        expression: Expression,
        priority: Option<Box<Expression>>,
    },
    Check(Expression),
    /// `let objective[subscripts].objpriority := value`.
    Priority {
        objective: usize,
        subscripts: Vec<Expression>,
        value: Expression,
    },
    None,
}

/// A value from a data section.
#[derive(Debug)]
pub struct Given<T> {
    pub value: T,
    pub position: Position,
}

#[derive(Debug, Default)]
pub struct Attributes {
    pub integer: bool,
    pub binary: bool,
    pub symbolic: bool,
    pub bounds: Vec<(Relation, Expression)>,
    /// Sets that the value, or each member, must be in.
    pub within: Vec<Expression>,
    pub value: Option<Box<Expression>>,
    pub default: Option<Box<Expression>>,
}

/// `{i in I, (i,j) in E: condition}`. Each dummy takes the next slot on the stack of dummies.
#[derive(Debug, Default)]
pub struct Indexing {
    pub entries: Vec<Entry>,
    pub condition: Option<Box<Expression>>,
}

#[derive(Debug)]
pub struct Entry {
    /// For each dimension of the set: what it must equal, or `None` for a new dummy.
    pub pattern: Vec<Option<Expression>>,
    pub set: Expression,
    /// Whether the set reads no dummy from outside itself.
    pub is_independent: bool,
}

#[derive(Debug)]
pub struct Expression {
    pub position: Position,
    pub kind: Kind,
    /// Whether it depends on a variable.
    pub varies: bool,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A number or a text.
    Scalar,
    Logical,
    Tuple(usize),
    /// With its dimension, which is 0 for `{}`.
    Set(usize),
    /// After a mistake. It passes for anything, so that the mistake is reported once.
    Unknown,
}

#[derive(Debug)]
pub enum Form {
    Literal(Atom),
    Dummy(usize),
    /// A statement by its number.
    Reference(usize, Vec<Expression>),
    BuiltIn(BuiltIn, Vec<Expression>),
    Call(Callee, Vec<Expression>),
    Negative(Box<Expression>),
    Not(Box<Expression>),
    /// Operators of one rank, applied from the left. A list, so that a long sum is not a deep tree.
    Chain(Box<Expression>, Vec<(Operator, Expression)>),
    /// `a <= b <= c`: each neighbouring pair.
    Comparison(Box<Expression>, Vec<(Relation, Expression)>),
    /// The condition, the value if it holds and, if written, the value if not.
    If(Vec<Expression>),
    Iterated(Iteration, Box<Indexing>, Box<Expression>),
    Tuple(Vec<Expression>),
    /// `{a, b}`.
    Listed(Vec<Expression>),
    /// `{i in I: condition}`.
    Indexed(Box<Indexing>),
    /// `from .. to`, and the step if written.
    Range(Vec<Expression>),
    /// `interval [from, to]`.
    Interval(Box<[Expression; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Below,
    AtMost,
    Equal,
    AtLeast,
    Above,
    Unequal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Power,
    Times,
    Divide,
    Div,
    Mod,
    Plus,
    Minus,
    Less,
    Join,
    Cross,
    Inter,
    Union,
    Diff,
    SymDiff,
    In,
    Within,
    And,
    Or,
    Iff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Iteration {
    Sum,
    Product,
    Min,
    Max,
    SetOf,
    ForAll,
    Exists,
}

#[derive(Clone, Copy, Debug)]
pub enum Callee {
    Plain(Function),
    /// To a number of decimals.
    Round,
    Trunc,
    Min,
    Max,
    Card,
    Length,
    Substring,
    Sine,
    Cosine,
    Tangent,
    ArcTangent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BuiltIn {
    Nodes,
    Price,
    Watts,
    Label,
    Latency,
    Uses,
    Cost,
    /// With what stands before `.on`.
    On(Arc<str>),
}

impl Indexing {
    pub fn dimension(&self) -> usize {
        self.entries.iter().flat_map(|entry| &entry.pattern).filter(|it| it.is_none()).count()
    }
}

impl Statement {
    /// A param that the model and its data leave open takes the value of the metric of its name.
    pub fn is_metric(&self) -> bool {
        matches!(&self.role, Role::Param { attributes, data }
            if attributes.value.is_none() && !attributes.symbolic && data.is_empty())
            && self.domain.entries.is_empty()
            && !self.is_broken
    }
}

impl Relation {
    pub fn holds<T: PartialOrd>(self, left: &T, right: &T) -> bool {
        match self {
            Self::Below => left < right,
            Self::AtMost => left <= right,
            Self::Equal => left == right,
            Self::AtLeast => left >= right,
            Self::Above => left > right,
            Self::Unequal => left != right,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Below => "less than",
            Self::AtMost => "at most",
            Self::Equal => "equal to",
            Self::AtLeast => "at least",
            Self::Above => "more than",
            Self::Unequal => "other than",
        }
    }
}

impl BuiltIn {
    pub const ALL: [(&str, Self); 7] = [
        ("stowage.NODES", Self::Nodes),
        ("stowage.price", Self::Price),
        ("stowage.watts", Self::Watts),
        ("stowage.label", Self::Label),
        ("stowage.latency", Self::Latency),
        ("stowage.uses", Self::Uses),
        ("stowage.cost", Self::Cost),
    ];

    pub fn named(name: &str) -> Option<Self> {
        let fixed = Self::ALL.into_iter().find(|(known, _)| *known == name).map(|(_, it)| it);
        fixed.or_else(|| Some(Self::On(name.strip_suffix(".on")?.into())))
    }

    pub fn subscripts(&self) -> usize {
        match self {
            Self::Nodes | Self::Cost => 0,
            Self::Price | Self::Watts | Self::Uses | Self::On(_) => 1,
            Self::Label | Self::Latency => 2,
        }
    }

    pub fn is_variable(&self) -> bool {
        matches!(self, Self::Uses | Self::Cost | Self::On(_))
    }
}
