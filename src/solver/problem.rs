//! Problems that need not be linear.
//!
//! Each operation that is not linear gets a variable of its own, its *result*, and a definition.
//! Constraints and goals then stay linear in the *decisions* and the results. Truth is 1 or 0.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::parts::solve_apart;
use super::{Effort, Goal, Linear, Program, Row, Solution, Variable, VariableId, search};

#[derive(Clone, Debug, Default)]
pub struct Problem {
    pub program: Program,
    /// Each comes after those whose results it reads.
    pub(super) definitions: Vec<Definition>,
    /// Equal operations share a result, so that the search knows that they are equal.
    known: HashMap<Vec<u64>, VariableId>,
    stored_terms: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Definition {
    pub result: VariableId,
    pub operation: Operation,
    pub arguments: Vec<Linear>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    /// The argument itself.
    Same,
    Product,
    Quotient,
    Power,
    Exp,
    Log,
    Abs,
    Floor,
    Max,
    /// A condition, the value if it holds, and the value if not. Only one of the two need be defined.
    Choice,
    IsAtMostZero,
    /// One true argument is enough, even if others are undefined.
    Any,
}

/// The functions of one argument that may depend on variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Abs,
    Ceil,
    Exp,
    Floor,
    Log,
    Log10,
    Sqrt,
    Trunc,
}

impl Function {
    fn of(self, number: f64) -> f64 {
        match self {
            Self::Abs => number.abs(),
            Self::Ceil => number.ceil(),
            Self::Exp => number.exp(),
            Self::Floor => number.floor(),
            Self::Log => number.ln(),
            Self::Log10 => number.log10(),
            Self::Sqrt => number.sqrt(),
            Self::Trunc => number.trunc(),
        }
    }
}

/// An operation on constants gives a constant, which is not finite if the operation is undefined.
impl Problem {
    /// Optimises the goals in order; each chooses only among the best answers to those before it.
    pub fn solve(&self, goals: &[Goal], effort: Effort) -> Solution {
        let losses: Vec<Linear> = goals.iter().map(|goal| goal.loss().merged()).collect();
        if self.definitions.is_empty() {
            return self.program.clone().minimise_in_turn(&losses, effort.nodes);
        }
        solve_apart(self, &losses, |part, losses| search::solve(part, losses, effort))
    }

    pub fn add(&mut self, variable: Variable) -> VariableId {
        self.program.add(variable)
    }

    /// How much memory the definitions take, in terms.
    pub fn stored_terms(&self) -> usize {
        self.stored_terms
    }

    /// Every variable that these rows read, also through definitions.
    pub fn inputs_of(&self, rows: &[Row]) -> BTreeSet<VariableId> {
        let mut open: Vec<VariableId> =
            rows.iter().flat_map(|row| row.expression.variables()).collect();
        let mut read = BTreeSet::new();
        while let Some(next) = open.pop() {
            if read.insert(next) {
                open.extend(self.definition_of(next).into_iter().flat_map(Definition::inputs));
            }
        }
        read
    }

    pub(super) fn definition_of(&self, result: VariableId) -> Option<&Definition> {
        self.definitions.get(self.definitions.binary_search_by_key(&result, |it| it.result).ok()?)
    }

    pub fn require(&mut self, row: Row) {
        self.program.rows.push(row);
    }

    pub fn product(&mut self, left: Linear, right: Linear) -> Linear {
        if let Some(factor) = left.as_constant() {
            return right.times(factor);
        } else if let Some(factor) = right.as_constant() {
            return left.times(factor);
        }
        let ((left_factor, left), (right_factor, right)) = (factored(left), factored(right));
        let product = match left == right {
            true => self.power(left, 2.0.into()),
            false if left.terms() < right.terms() => self.define(Operation::Product, [left, right]),
            false => self.define(Operation::Product, [right, left]),
        };
        product.times(left_factor * right_factor)
    }

    pub fn quotient(&mut self, dividend: Linear, divisor: Linear) -> Linear {
        match divisor.as_constant() {
            Some(divisor) => dividend.map(|number| number / divisor),
            None => self.define(Operation::Quotient, [dividend, divisor]),
        }
    }

    pub fn power(&mut self, base: Linear, exponent: Linear) -> Linear {
        match (base.as_constant(), exponent.as_constant()) {
            (Some(base), Some(exponent)) => base.powf(exponent).into(),
            (Some(base), None) if base > 0.0 => self.call(Function::Exp, exponent.times(base.ln())),
            (None, Some(1.0)) => base,
            _ => self.define(Operation::Power, [base, exponent]),
        }
    }

    pub fn call(&mut self, function: Function, argument: Linear) -> Linear {
        if let Some(number) = argument.as_constant() {
            return function.of(number).into();
        }
        match function {
            Function::Abs => self.define(Operation::Abs, [argument]),
            Function::Exp => self.define(Operation::Exp, [argument]),
            Function::Floor => self.define(Operation::Floor, [argument]),
            Function::Log => self.define(Operation::Log, [argument]),
            Function::Ceil => self.call(Function::Floor, argument.times(-1.0)).times(-1.0),
            Function::Log10 => self.call(Function::Log, argument).times(std::f64::consts::LOG10_E),
            Function::Sqrt => self.power(argument, 0.5.into()),
            Function::Trunc => {
                let [up, down] = [Function::Ceil, Function::Floor]
                    .map(|rounding| self.call(rounding, argument.clone()));
                let is_negative = self.is_at_most_zero(argument);
                self.choice(is_negative, up, down)
            }
        }
    }

    /// Of no values, minus infinity.
    pub fn max(&mut self, mut values: Vec<Linear>) -> Linear {
        let constants = values.iter().filter_map(Linear::as_constant);
        let constant = constants.fold(f64::NEG_INFINITY, f64::max);
        values.retain(Linear::varies);
        if values.is_empty() || constant == f64::INFINITY {
            return constant.into();
        }
        values.extend(constant.is_finite().then(|| constant.into()));
        if values.len() == 1 { values.remove(0) } else { self.define(Operation::Max, values) }
    }

    pub fn min(&mut self, values: Vec<Linear>) -> Linear {
        self.max(values.into_iter().map(|value| value.times(-1.0)).collect()).times(-1.0)
    }

    pub fn choice(&mut self, condition: Linear, then: Linear, otherwise: Linear) -> Linear {
        match (condition.as_constant(), then.as_constant(), otherwise.as_constant()) {
            (Some(0.0), ..) => otherwise,
            (Some(_), ..) => then,
            (None, Some(high), Some(low)) => condition.times(high - low).plus(low, &1.0.into()),
            _ => self.define(Operation::Choice, [condition, then, otherwise]),
        }
    }

    pub fn is_at_most_zero(&mut self, value: Linear) -> Linear {
        match value.constant {
            number if !value.varies() || number.is_infinite() => f64::from(number <= 0.0).into(),
            _ => self.define(Operation::IsAtMostZero, [value]),
        }
    }

    pub fn any(&mut self, mut truths: Vec<Linear>) -> Linear {
        if truths.iter().any(|truth| truth.as_constant() == Some(1.0)) {
            return 1.0.into();
        }
        truths.retain(Linear::varies);
        if truths.len() > 1 {
            self.define(Operation::Any, truths)
        } else {
            truths.pop().unwrap_or_default()
        }
    }

    pub fn all(&mut self, truths: Vec<Linear>) -> Linear {
        self.any(truths.into_iter().map(Linear::negation).collect()).negation()
    }

    fn define(&mut self, operation: Operation, arguments: impl Into<Vec<Linear>>) -> Linear {
        let arguments: Vec<Linear> = arguments.into().into_iter().map(Linear::merged).collect();
        let mut key = vec![operation as u64];
        for argument in &arguments {
            key.extend([argument.terms().len() as u64, argument.constant.to_bits()]);
            key.extend(argument.terms().iter().flat_map(|(id, by)| [id.0 as u64, by.to_bits()]));
        }
        let result = self.known.entry(key).or_insert_with(|| {
            self.stored_terms += arguments.iter().map(|it| 2 * it.terms().len() + 4).sum::<usize>();
            let result = self.program.add(Variable::FREE);
            self.definitions.push(Definition { result, operation, arguments });
            result
        });
        (*result).into()
    }
}

/// Takes the factor out of a single term, so that `2*x*y` and `3*x*y` share their product.
fn factored(expression: Linear) -> (f64, Linear) {
    let expression = expression.merged();
    match expression.terms() {
        [(variable, factor)] if expression.constant == 0.0 => (*factor, (*variable).into()),
        _ => (1.0, expression),
    }
}

impl Definition {
    pub fn argument(&self, index: usize) -> &Linear {
        &self.arguments[index]
    }

    pub fn inputs(&self) -> impl Iterator<Item = VariableId> {
        self.arguments.iter().flat_map(Linear::variables)
    }

    /// The arguments without which it has no value.
    pub fn needed_arguments(&self) -> &[Linear] {
        match self.operation {
            Operation::Any => &[],
            Operation::Choice => &self.arguments[..1],
            _ => &self.arguments,
        }
    }
}
