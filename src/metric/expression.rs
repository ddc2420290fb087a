//! Formulas and constraints, with their names resolved. Truth is 1 or 0.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::MetricId;

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Number(f64),
    Metric(MetricId),
    /// With as many arguments as the operation takes.
    Apply(Operation, Vec<Expression>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Power,
    Negate,
    Compare(Comparison),
    Not,
    And,
    Or,
    /// A condition, the value if it holds, and the value if not.
    If,
    /// Of its arguments, not of a window.
    Of(Statistic),
    /// One of `FUNCTIONS`.
    Call(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Below,
    AtMost,
    Equal,
    Unequal,
    AtLeast,
    Above,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    Mean,
    Sum,
    Count,
    Min,
    Max,
    /// The standard deviation of a sample.
    Deviation,
}

type Function = fn(f64, f64) -> f64;

/// Each with the number of its arguments. They mean what they do in mXparser.
pub(super) const FUNCTIONS: [(&str, usize, Function); 17] = [
    ("abs", 1, |x, _| x.abs()),
    ("acos", 1, |x, _| x.acos()),
    ("asin", 1, |x, _| x.asin()),
    ("atan", 1, |x, _| x.atan()),
    ("ceil", 1, |x, _| x.ceil()),
    ("cos", 1, |x, _| x.cos()),
    ("exp", 1, |x, _| x.exp()),
    ("floor", 1, |x, _| x.floor()),
    ("ln", 1, |x, _| x.ln()),
    ("log", 2, |base, x| x.ln() / base.ln()),
    ("log10", 1, |x, _| x.log10()),
    ("log2", 1, |x, _| x.log2()),
    ("mod", 2, |x, divisor| x % divisor),
    ("round", 2, |x, places| (x * 10f64.powf(places)).round() / 10f64.powf(places)),
    ("sin", 1, |x, _| x.sin()),
    ("sqrt", 1, |x, _| x.sqrt()),
    ("tan", 1, |x, _| x.tan()),
];

pub(super) const STATISTICS: [(&str, Statistic); 8] = [
    ("mean", Statistic::Mean),
    ("add", Statistic::Sum),
    ("count", Statistic::Count),
    ("min", Statistic::Min),
    ("max", Statistic::Max),
    ("std", Statistic::Deviation),
    ("avg", Statistic::Mean),
    ("sum", Statistic::Sum),
];

/// The usual spelling of each comes first.
pub(super) const COMPARISONS: [(&str, Comparison); 10] = [
    ("<", Comparison::Below),
    ("<=", Comparison::AtMost),
    ("=", Comparison::Equal),
    ("<>", Comparison::Unequal),
    (">=", Comparison::AtLeast),
    (">", Comparison::Above),
    ("=<", Comparison::AtMost),
    ("==", Comparison::Equal),
    ("!=", Comparison::Unequal),
    ("=>", Comparison::AtLeast),
];

fn spelling<T: PartialEq>(table: &[(&'static str, T)], wanted: &T) -> &'static str {
    table.iter().find(|(_, it)| it == wanted).map_or("", |(text, _)| text)
}

impl Expression {
    /// In the order of their first mention.
    pub fn metrics(&self) -> Vec<MetricId> {
        let mut found = Vec::new();
        self.walk(&mut |part| {
            if let Self::Metric(id) = part
                && !found.contains(id)
            {
                found.push(*id);
            }
        });
        found
    }

    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        if let Self::Apply(_, arguments) = self {
            arguments.iter().for_each(|argument| argument.walk(visit));
        }
    }

    /// NaN where it is undefined. A branch that is not taken does not count.
    pub fn evaluate(&self, value_of: &impl Fn(MetricId) -> f64) -> f64 {
        match self {
            Self::Number(number) => *number,
            Self::Metric(id) => value_of(*id),
            Self::Apply(operation, arguments) => {
                let values = arguments.iter().map(|argument| argument.evaluate(value_of));
                operation.apply(&values.collect::<smallvec::SmallVec<[f64; 3]>>())
            }
        }
    }

    pub fn is_condition(&self) -> bool {
        match self {
            Self::Apply(Operation::Compare(_), _) => true,
            Self::Apply(Operation::Not | Operation::And | Operation::Or | Operation::If, parts) => {
                parts.iter().all(|part| part.is_condition() || *part == Self::Number(0.0))
            }
            _ => false,
        }
    }

    pub(super) fn describe(&self, name_of: &impl Fn(MetricId) -> String) -> String {
        let (operation, arguments) = match self {
            Self::Number(number) => return number.to_string(),
            Self::Metric(id) => return name_of(*id),
            Self::Apply(operation, arguments) => (*operation, arguments),
        };
        let (symbol, rank) = operation.notation();
        let operand = |(index, argument): (usize, &Self)| {
            let needs_brackets = matches!(argument, Self::Apply(inner, _) if {
                let is_chain = index == 0 && !matches!(operation, Operation::Power | Operation::If | Operation::Compare(_));
                inner.notation().1 < rank + u8::from(!is_chain)
            });
            let text = argument.describe(name_of);
            if needs_brackets { format!("({text})") } else { text }
        };
        let mut operands = arguments.iter().enumerate().map(operand);
        match operation {
            Operation::If if self.is_condition() => {
                let has_else = arguments.last() != Some(&Self::Number(0.0));
                let parts =
                    ["IF", "THEN"].into_iter().chain(has_else.then_some("ELSE")).zip(operands);
                parts.map(|(word, text)| format!("{word} {text}")).join(" ")
            }
            Operation::If | Operation::Of(_) | Operation::Call(_) => {
                format!("{symbol}({})", arguments.iter().map(|it| it.describe(name_of)).join(", "))
            }
            Operation::Negate | Operation::Not => format!("{symbol}{}", operands.join("")),
            _ => operands.join(&format!(" {symbol} ")),
        }
    }
}

impl Operation {
    pub fn apply(self, values: &[f64]) -> f64 {
        let at = |index: usize| values.get(index).copied().unwrap_or_default();
        let (first, second) = (at(0), at(1));
        let is_true = |value: &f64| *value != 0.0 && !value.is_nan();
        match self {
            Self::If if !first.is_nan() => at(if first == 0.0 { 2 } else { 1 }),
            Self::And if values.contains(&0.0) => 0.0,
            Self::Or if values.iter().any(is_true) => 1.0,
            _ if values.iter().any(|value| value.is_nan()) => f64::NAN,
            Self::If | Self::And => 1.0,
            Self::Or => 0.0,
            Self::Add => first + second,
            Self::Subtract => first - second,
            Self::Multiply => first * second,
            Self::Divide => first / second,
            Self::Power => first.powf(second),
            Self::Negate => -first,
            Self::Compare(comparison) => f64::from(comparison.holds(first, second)),
            Self::Not => f64::from(first == 0.0),
            Self::Of(statistic) => statistic.of(values.iter().copied()).unwrap_or(f64::NAN),
            Self::Call(name) => (FUNCTIONS.iter().find(|(known, ..)| *known == name))
                .map_or(f64::NAN, |(.., function)| function(first, second)),
        }
    }

    /// How it is written, and how tightly it binds.
    pub(super) fn notation(self) -> (&'static str, u8) {
        match self {
            Self::If => ("if", 0),
            Self::Or => ("OR", 1),
            Self::And => ("AND", 2),
            Self::Not => ("NOT ", 3),
            Self::Compare(comparison) => (spelling(&COMPARISONS, &comparison), 4),
            Self::Add => ("+", 5),
            Self::Subtract => ("-", 5),
            Self::Multiply => ("*", 6),
            Self::Divide => ("/", 6),
            Self::Negate => ("-", 7),
            Self::Power => ("^", 8),
            Self::Of(statistic) => (statistic.name(), 9),
            Self::Call(name) => (name, 9),
        }
    }
}

impl Comparison {
    pub fn holds(self, left: f64, right: f64) -> bool {
        match self {
            Self::Below => left < right,
            Self::AtMost => left <= right,
            Self::Equal => left == right,
            Self::Unequal => left != right,
            Self::AtLeast => left >= right,
            Self::Above => left > right,
        }
    }

    #[must_use]
    pub fn negated(self) -> Self {
        match self {
            Self::Below => Self::AtLeast,
            Self::AtMost => Self::Above,
            Self::Equal => Self::Unequal,
            Self::Unequal => Self::Equal,
            Self::AtLeast => Self::Below,
            Self::Above => Self::AtMost,
        }
    }

    /// What it says of its left side, and of its right one.
    pub(super) fn words(self) -> [&'static str; 2] {
        match self {
            Self::Below => ["under", "over"],
            Self::AtMost => ["not over", "not under"],
            Self::Equal => ["equal to"; 2],
            Self::Unequal => ["other than"; 2],
            Self::AtLeast => ["not under", "not over"],
            Self::Above => ["over", "under"],
        }
    }
}

/// All that one statistic needs to know of some samples.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Summary {
    pub count: u32,
    /// Their sum, least or greatest. For a deviation, their mean.
    value: f64,
    /// For a deviation, the sum of the squared distances from the mean.
    spread: f64,
}

impl From<f64> for Summary {
    fn from(value: f64) -> Self {
        Self { count: 1, value, spread: 0.0 }
    }
}

impl Statistic {
    pub(super) fn name(self) -> &'static str {
        spelling(&STATISTICS, &self)
    }

    /// Whether one sample is no estimate of it.
    pub(super) fn needs_whole_window(self) -> bool {
        matches!(self, Self::Sum | Self::Count | Self::Deviation)
    }

    /// `None` of no values: what is missing is not zero.
    pub(super) fn of(self, parts: impl Iterator<Item = impl Into<Summary>>) -> Option<f64> {
        let Summary { count, value, spread } =
            parts.map(Into::into).reduce(|a, b| self.merge(a, b))?;
        let count = f64::from(count);
        Some(match self {
            Self::Mean => value / count,
            Self::Count => count,
            Self::Deviation => (spread / (count - 1.0).max(1.0)).sqrt(),
            Self::Sum | Self::Min | Self::Max => value,
        })
    }

    pub(super) fn merge(self, a: Summary, b: Summary) -> Summary {
        let count = a.count.saturating_add(b.count);
        let (value, spread) = match self {
            Self::Mean | Self::Sum | Self::Count => (a.value + b.value, 0.0),
            Self::Min => (a.value.min(b.value), 0.0),
            Self::Max => (a.value.max(b.value), 0.0),
            // Chan's update, since a sum of squares would lose small deviations of large values.
            Self::Deviation => {
                let (distance, share) = (b.value - a.value, f64::from(b.count) / f64::from(count));
                let between = distance * distance * f64::from(a.count) * share;
                (a.value + distance * share, a.spread + b.spread + between)
            }
        };
        Summary { count, value, spread }
    }
}
