//! Expressions that give a number or a text.

use std::sync::Arc;

use super::{Outcome, Stop, Translator, mistake, within};
use crate::ampl::atom::{Atom, Tuple};
use crate::ampl::syntax::{BuiltIn, Callee, Expression, Form, Indexing, Iteration, Operator};
use crate::ampl::{Placed, limits};
use crate::diagnostic::{Position, did_you_mean};
use crate::fleet::NodeName;
use crate::solver::{Function, Linear, Variable};

#[derive(Clone)]
pub enum Value {
    /// It may depend on variables.
    Number(Linear),
    Text(Arc<str>),
}

impl From<&Atom> for Value {
    fn from(atom: &Atom) -> Self {
        match atom {
            Atom::Number(number) => Self::Number((*number).into()),
            Atom::Text(text) => Self::Text(Arc::clone(text)),
        }
    }
}

impl Value {
    pub fn as_atom(&self) -> Option<Atom> {
        match self {
            Self::Number(number) => number.as_constant().map(Atom::Number),
            Self::Text(text) => Some(Atom::Text(Arc::clone(text))),
        }
    }

    /// A text that spells a number counts as one.
    #[inline]
    pub(super) fn into_linear(self, position: &Position) -> Outcome<Linear> {
        match self {
            Self::Number(number) => Ok(number),
            Self::Text(text) => match Atom::of_word(&text) {
                Atom::Number(number) => Ok(number.into()),
                _ => Err(mistake(
                    position,
                    format!("expected a number, found the text `{text}`"),
                    "only a `symbolic` param holds text",
                )),
            },
        }
    }
}

impl Translator<'_> {
    pub(super) fn value(&mut self, expression: &Expression) -> Outcome<Value> {
        let Expression { position, form, .. } = expression;
        self.spend(1, position)?;
        self.depth += 1;
        let value = match form {
            Form::Literal(atom) => Ok(atom.into()),
            Form::Dummy(slot) => {
                self.dummies.get(self.frame + slot).map(Value::from).ok_or(Stop::Unknown)
            }
            Form::Reference(number, subscripts) => self
                .atoms(subscripts)
                .and_then(|subscripts| self.read(*number, &subscripts, position)),
            Form::BuiltIn(built_in, subscripts) => self.built_in(built_in, subscripts, position),
            Form::Call(callee, arguments) => self.call(*callee, arguments, position),
            Form::Negative(operand) => self.linear(operand).map(|it| Value::Number(it.times(-1.0))),
            Form::Chain(first, rest) => self.chain(first, rest),
            Form::If(parts) => self.branch(parts),
            Form::Iterated(iteration, indexing, body) => self.iterated(*iteration, indexing, body),
            _ => Err(Stop::Unknown),
        };
        self.depth -= 1;
        value
    }

    /// Most operands are a literal or a dummy, and are worth a short cut.
    #[inline]
    fn at_hand<'e>(&'e self, expression: &'e Expression) -> Option<&'e Atom> {
        match &expression.form {
            Form::Literal(atom) => Some(atom),
            Form::Dummy(slot) => self.dummies.get(self.frame + slot),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn linear(&mut self, expression: &Expression) -> Outcome<Linear> {
        if let Some(&Atom::Number(number)) = self.at_hand(expression) {
            self.steps += 1;
            return Ok(number.into());
        }
        self.value(expression)?.into_linear(&expression.position)
    }

    #[inline]
    pub(super) fn atom(&mut self, expression: &Expression) -> Outcome<Atom> {
        if let Some(atom) = self.at_hand(expression).cloned() {
            self.steps += 1;
            return Ok(atom);
        }
        self.value(expression)?.as_atom().ok_or_else(|| not_fixed(&expression.position))
    }

    pub(super) fn number(&mut self, expression: &Expression) -> Outcome<f64> {
        self.linear(expression)?.as_constant().ok_or_else(|| not_fixed(&expression.position))
    }

    pub(super) fn atoms(&mut self, expressions: &[Expression]) -> Outcome<Tuple> {
        let mut atoms = Tuple::new();
        for expression in expressions {
            atoms.push(self.atom(expression)?);
        }
        Ok(atoms)
    }

    /// A tuple, or a single value as a tuple of one.
    pub(super) fn tuple(&mut self, member: &Expression) -> Outcome<Tuple> {
        match &member.form {
            Form::Tuple(parts) => self.atoms(parts),
            _ => self.atoms(std::slice::from_ref(member)),
        }
    }

    fn chain(&mut self, first: &Expression, rest: &[(Operator, Expression)]) -> Outcome<Value> {
        if let [(Operator::Join, _), ..] = rest {
            let mut text = self.atom(first)?.text().to_string();
            for (_, part) in rest {
                text += &self.atom(part)?.text();
                within(limits::TEXT, text.len(), &first.position)?;
            }
            self.store(text.len() / 16, &first.position)?;
            return Ok(Value::Text(text.into()));
        }
        let mut left = self.linear(first)?;
        for (operator, operand) in rest {
            let right = self.linear(operand)?;
            match left
                .as_constant()
                .zip(right.as_constant())
                .and_then(|(a, b)| plainly(*operator, a, b))
            {
                Some(number) => left.constant = number,
                None => left = self.apply(*operator, left, right, &operand.position)?,
            }
        }
        Ok(Value::Number(left))
    }

    fn apply(
        &mut self,
        operator: Operator,
        left: Linear,
        right: Linear,
        position: &Position,
    ) -> Outcome<Linear> {
        let is_sum = matches!(operator, Operator::Plus | Operator::Minus);
        self.spend(right.terms().len() + if is_sum { 0 } else { left.terms().len() }, position)?;
        within(limits::STORED, left.terms().len() + right.terms().len(), position)?;
        let was_finite = left.constant.is_finite() && right.constant.is_finite();
        let is_division = matches!(operator, Operator::Divide | Operator::Div);
        if is_division && right.as_constant() == Some(0.0) {
            return Err(mistake(
                position,
                "this divides by zero",
                "guard it: `if d = 0 then 0 else n / d`",
            ));
        }
        let problem = &mut self.instance.problem;
        let result = match operator {
            Operator::Plus => left.plus(1.0, &right),
            Operator::Minus => left.plus(-1.0, &right),
            Operator::Less => problem.max(vec![left.minus(right), 0.0.into()]),
            Operator::Times => problem.product(left, right),
            Operator::Power => problem.power(left, right),
            Operator::Div => {
                let quotient = problem.quotient(left, right);
                problem.call(Function::Trunc, quotient)
            }
            Operator::Mod if right.as_constant() == Some(0.0) => left,
            Operator::Mod => {
                let quotient = problem.quotient(left.clone(), right.clone());
                let times = problem.call(Function::Floor, quotient);
                left.minus(problem.product(times, right))
            }
            _ => problem.quotient(left, right),
        };
        self.checked(result, was_finite, position)
    }

    /// Infinity may be passed on, as a bound that is none; it must not arise.
    pub(super) fn checked(
        &mut self,
        result: Linear,
        was_finite: bool,
        position: &Position,
    ) -> Outcome<Linear> {
        let problem = &self.instance.problem;
        within(limits::VARIABLES, problem.program.variables.len(), position)?;
        within(limits::STORED, self.stored + problem.stored_terms(), position)?;
        if result.constant.is_nan() || was_finite && result.constant.is_infinite() {
            return Err(not_finite(position));
        }
        Ok(result)
    }

    fn branch(&mut self, parts: &[Expression]) -> Outcome<Value> {
        let [condition, branches @ ..] = parts else { return Err(Stop::Unknown) };
        let truth = self.truth(condition)?;
        let mut branch = |index: usize| match branches.get(index) {
            Some(branch) => self.value(branch),
            None => Ok(Value::Number(Linear::default())),
        };
        if let Some(truth) = truth.as_constant() {
            return branch(usize::from(truth == 0.0));
        }
        let position = &condition.position;
        let (then, otherwise) =
            (branch(0)?.into_linear(position)?, branch(1)?.into_linear(position)?);
        if !then.is_finite() || !otherwise.is_finite() {
            return Err(not_finite(position));
        }
        let chosen = self.instance.problem.choice(truth, then, otherwise);
        self.checked(chosen, true, position).map(Value::Number)
    }

    fn iterated(
        &mut self,
        iteration: Iteration,
        indexing: &Indexing,
        body: &Expression,
    ) -> Outcome<Value> {
        let mut total = match iteration {
            Iteration::Sum => Linear::default(),
            Iteration::Product => 1.0.into(),
            _ => return self.extreme(iteration, indexing, body),
        };
        self.each(indexing, &mut |this| {
            let term = this.linear(body)?;
            if iteration == Iteration::Product {
                total =
                    this.apply(Operator::Times, std::mem::take(&mut total), term, &body.position)?;
                return Ok(());
            }
            total.add(1.0, &term);
            this.spend(term.terms().len(), &body.position)?;
            within(limits::STORED, total.terms().len(), &body.position)
        })?;
        self.checked(total, false, &body.position).map(Value::Number)
    }

    fn extreme(
        &mut self,
        iteration: Iteration,
        indexing: &Indexing,
        body: &Expression,
    ) -> Outcome<Value> {
        let sign = if iteration == Iteration::Max { 1.0 } else { -1.0 };
        let (mut varying, mut highest) = (Vec::new(), f64::NEG_INFINITY);
        self.each(indexing, &mut |this| {
            let value = this.linear(body)?.times(sign);
            match value.as_constant() {
                Some(constant) => highest = highest.max(constant),
                None => {
                    this.store(value.terms().len() + 2, &body.position)?;
                    varying.push(value);
                }
            }
            Ok(())
        })?;
        varying.push(highest.into());
        let extreme = self.instance.problem.max(varying).times(sign);
        self.checked(extreme, false, &body.position).map(Value::Number)
    }

    fn call(
        &mut self,
        callee: Callee,
        arguments: &[Expression],
        position: &Position,
    ) -> Outcome<Value> {
        let first = arguments.first().ok_or(Stop::Unknown)?;
        let second = |this: &mut Self| arguments.get(1).map(|it| this.number(it)).transpose();
        let result = match callee {
            Callee::Card => (self.set(first)?.size(position)? as f64).into(),
            Callee::Length => (self.atom(first)?.text().chars().count() as f64).into(),
            Callee::Substring => return self.substring(arguments),
            Callee::Sine => self.number(first)?.sin().into(),
            Callee::Cosine => self.number(first)?.cos().into(),
            Callee::Tangent => self.number(first)?.tan().into(),
            Callee::ArcTangent => self.number(first)?.atan2(second(self)?.unwrap_or(1.0)).into(),
            Callee::Plain(function) => {
                let argument = self.linear(first)?;
                self.instance.problem.call(function, argument)
            }
            Callee::Round | Callee::Trunc => {
                let scale = 10f64.powf(second(self)?.unwrap_or(0.0).round());
                let (scaled, problem) =
                    (self.linear(first)?.times(scale), &mut self.instance.problem);
                let whole = match callee {
                    Callee::Round => problem.call(Function::Floor, scaled.minus(-0.5)),
                    _ => problem.call(Function::Trunc, scaled),
                };
                whole.map(|number| number / scale)
            }
            Callee::Min | Callee::Max => {
                let values = arguments.iter().map(|it| self.linear(it)).collect::<Outcome<_>>()?;
                let problem = &mut self.instance.problem;
                let extreme = if matches!(callee, Callee::Min) {
                    problem.min(values)
                } else {
                    problem.max(values)
                };
                return self.checked(extreme, false, position).map(Value::Number);
            }
        };
        self.checked(result, true, position).map(Value::Number)
    }

    fn substring(&mut self, arguments: &[Expression]) -> Outcome<Value> {
        let [text, from, length @ ..] = arguments else { return Err(Stop::Unknown) };
        let (whole, skipped) = (self.atom(text)?.text(), self.number(from)? - 1.0);
        let length = length.first().map(|it| self.number(it)).transpose()?.unwrap_or(f64::INFINITY);
        let part: String = whole.chars().skip(skipped as usize).take(length as usize).collect();
        self.store(part.len() / 16, &text.position)?;
        Ok(Value::Text(part.into()))
    }

    fn built_in(
        &mut self,
        built_in: &BuiltIn,
        subscripts: &[Expression],
        position: &Position,
    ) -> Outcome<Value> {
        let (subscripts, fleet) =
            (self.atoms(subscripts)?, self.surroundings.ok_or(Stop::Unknown)?);
        let text = |index: usize| subscripts.get(index).map(Atom::text).ok_or(Stop::Unknown);
        let node = |index: usize| match NodeName::new(&text(index)?) {
            name if fleet.has(&name) => Ok(name),
            name => {
                let hint =
                    did_you_mean(name.as_str(), fleet.nodes().into_iter().map(NodeName::as_str));
                Err(mistake(position, format!("there is no node `{name}`"), &hint))
            }
        };
        let (placed, variable) = match built_in {
            BuiltIn::Price => return Ok(Value::Number(fleet.price(&node(0)?).into())),
            BuiltIn::Watts => return Ok(Value::Number(fleet.watts(&node(0)?).into())),
            BuiltIn::Latency => {
                return Ok(Value::Number(fleet.latency(&node(0)?, &node(1)?).into()));
            }
            BuiltIn::Label => {
                return Ok(Value::Text(fleet.label(&node(0)?, &text(1)?).unwrap_or("").into()));
            }
            BuiltIn::On(owner) => {
                (Placed::On(Arc::clone(owner), node(0)?), Variable::count(f64::INFINITY))
            }
            BuiltIn::Uses => (Placed::Uses(node(0)?), Variable::SWITCH),
            BuiltIn::Cost => (Placed::Cost, Variable::AMOUNT),
            BuiltIn::Nodes => return Err(Stop::Unknown),
        };
        let problem = &mut self.instance.problem;
        let variable = self.instance.placed.entry(placed).or_insert_with(|| problem.add(variable));
        Ok(Value::Number((*variable).into()))
    }
}

/// Everyday arithmetic on two numbers; `None` for whatever needs more care.
#[inline]
fn plainly(operator: Operator, a: f64, b: f64) -> Option<f64> {
    let result = match operator {
        Operator::Plus => a + b,
        Operator::Minus => a - b,
        Operator::Times => a * b,
        Operator::Divide => a / b,
        Operator::Mod => a - b * (a / b).floor(),
        _ => return None,
    };
    result.is_finite().then_some(result)
}

pub(super) fn not_finite(position: &Position) -> Stop {
    mistake(position, "this has no finite value", "look at the values that go into it")
}

pub(super) fn not_fixed(position: &Position) -> Stop {
    mistake(position, "this cannot depend on a variable", "only a constraint or an objective can")
}
