//! Expressions, reduced to linear ones over the variables.

use std::collections::BTreeMap;

use super::syntax::{Expression, ExpressionKind, Factor, Sign};
use crate::diagnostic::{Diagnostic, Position, closest, did_you_mean};
use crate::solver::Linear;

const FUNCTIONS: [&str; 11] =
    ["abs", "ceil", "exp", "floor", "log", "log10", "max", "min", "round", "sqrt", "trunc"];

#[derive(Clone, Debug)]
pub enum Value {
    Known(Linear),
    /// Depends on a metric that has no value. Linearity can be checked all the same.
    Unknown {
        varies: bool,
    },
}

impl Value {
    pub fn varies(&self) -> bool {
        match self {
            Self::Known(linear) => linear.varies(),
            Self::Unknown { varies } => *varies,
        }
    }

    pub fn known(self) -> Option<Linear> {
        match self {
            Self::Known(linear) => Some(linear),
            Self::Unknown { .. } => None,
        }
    }

    pub fn combine(self, other: &Self, operation: impl FnOnce(Linear, &Linear) -> Linear) -> Self {
        let varies = self.varies() || other.varies();
        match (self, other) {
            (Self::Known(left), Self::Known(right)) => Self::Known(operation(left, right)),
            _ => Self::Unknown { varies },
        }
    }
}

/// The names declared so far. As in AMPL, a name is declared before it is used.
#[derive(Default)]
pub struct Scope<'a> {
    pub values: BTreeMap<&'a str, Value>,
    /// Every declaration of the model, for hints.
    pub declarations: BTreeMap<&'a str, &'a Position>,
}

impl Scope<'_> {
    pub fn evaluate(&self, expression: &Expression) -> Result<Value, Diagnostic> {
        let position = &expression.position;
        let value = match &expression.kind {
            ExpressionKind::Number(number) => Value::Known((*number).into()),
            ExpressionKind::Name(name) => {
                self.look_up(name).map_err(|problem| problem.at(position))?
            }
            ExpressionKind::Sum(terms) => {
                terms.iter().try_fold(Value::Known(0.0.into()), |sum, (sign, term)| {
                    let factor = if *sign == Sign::Plus { 1.0 } else { -1.0 };
                    Ok(sum.combine(&self.evaluate(term)?, |sum, term| sum.plus(factor, term)))
                })?
            }
            ExpressionKind::Product(first, factors) => {
                factors.iter().try_fold(self.evaluate(first)?, |product, (by, factor)| {
                    self.multiply(product, *by, factor)
                })?
            }
            ExpressionKind::Call(name, arguments) => self.call(name, arguments, position)?,
        };
        match &value {
            Value::Known(linear) if !linear.is_finite() => {
                Err(Diagnostic::error("this has no finite value").at(position).hint(
                    "look for a division by zero, or the root or logarithm of a negative number",
                ))
            }
            _ => Ok(value),
        }
    }

    fn look_up(&self, name: &str) -> Result<Value, Diagnostic> {
        if let Some(value) = self.values.get(name) {
            return Ok(value.clone());
        }
        Err(match self.declarations.get(name) {
            Some(position) => Diagnostic::error(format!("`{name}` has no value here"))
                .hint(format!("it is declared on line {}; only variables and params declared above can be used", position.line)),
            None if name.starts_with("stowage.") => Diagnostic::error(format!("the built-in `{name}` is not supported yet"))
                .hint("state prices and limits as params"),
            None => Diagnostic::error(format!("unknown name `{name}`")).hint(match closest(name, self.values.keys().copied()) {
                Some(known) => format!("did you mean `{known}`?"),
                None => format!("declare it; `param {name};` reads the metric of that name"),
            }),
        })
    }

    fn multiply(
        &self,
        product: Value,
        by: Factor,
        factor: &Expression,
    ) -> Result<Value, Diagnostic> {
        let value = self.evaluate(factor)?;
        match (by, product.varies(), value.varies()) {
            (Factor::Over, _, true) => Err(nonlinear("division by a variable", &factor.position)),
            (Factor::Times, true, true) => {
                Err(nonlinear("a product of variables", &factor.position))
            }
            (Factor::Over, ..) => {
                Ok(product.combine(&value, |left, right| left.map(|n| n / right.constant)))
            }
            (Factor::Times, _, false) => {
                Ok(product.combine(&value, |left, right| left.map(|n| n * right.constant)))
            }
            (Factor::Times, false, true) => {
                Ok(value.combine(&product, |left, right| left.map(|n| n * right.constant)))
            }
        }
    }

    fn call(
        &self,
        name: &str,
        arguments: &[Expression],
        position: &Position,
    ) -> Result<Value, Diagnostic> {
        let values = arguments
            .iter()
            .map(|argument| self.evaluate(argument))
            .collect::<Result<Vec<_>, _>>()?;
        let varies = values.iter().any(Value::varies);
        let numbers: Option<Vec<f64>> =
            values.into_iter().map(|value| Some(value.known()?.constant)).collect();
        // Stand-in arguments let the name and their count be checked without metric values.
        let stand_ins = vec![1.0; arguments.len()];
        let Some(result) = apply(name, numbers.as_ref().unwrap_or(&stand_ins)) else {
            return Err(if FUNCTIONS.contains(&name) {
                Diagnostic::error(format!("`{name}` takes one argument"))
                    .at(position)
                    .hint("remove the others")
            } else {
                Diagnostic::error(format!("unknown function `{name}`"))
                    .at(position)
                    .hint(did_you_mean(name, FUNCTIONS))
            });
        };
        match numbers {
            _ if varies => Err(nonlinear(&format!("`{name}` of a variable"), position)),
            Some(_) => Ok(Value::Known(result.into())),
            None => Ok(Value::Unknown { varies: false }),
        }
    }
}

fn apply(function: &str, arguments: &[f64]) -> Option<f64> {
    Some(match (function, arguments) {
        ("^", [base, exponent]) => base.powf(*exponent),
        ("abs", [x]) => x.abs(),
        ("ceil", [x]) => x.ceil(),
        ("exp", [x]) => x.exp(),
        ("floor", [x]) => x.floor(),
        ("log", [x]) => x.ln(),
        ("log10", [x]) => x.log10(),
        ("max", _) => arguments.iter().copied().reduce(f64::max)?,
        ("min", _) => arguments.iter().copied().reduce(f64::min)?,
        ("round", [x]) => (x + 0.5).floor(),
        ("sqrt", [x]) => x.sqrt(),
        ("trunc", [x]) => x.trunc(),
        _ => return None,
    })
}

fn nonlinear(what: &str, position: &Position) -> Diagnostic {
    Diagnostic::error(format!("{what} is not supported yet"))
        .at(position)
        .hint("models must be linear in their variables; `load / n <= 70` can be written `load <= 70 * n`")
}
