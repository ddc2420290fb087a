//! Conditions. Their value is 1 or 0, and may depend on variables.

use super::arithmetic::{Value, not_fixed};
use super::{Outcome, Stop, Translator};
use crate::ampl::set::Set;
use crate::ampl::syntax::{Expression, Form, Indexing, Iteration, Kind, Operator, Relation};
use crate::diagnostic::Position;
use crate::solver::Linear;

/// Collects the parts of an `or`, or those of an `and` negated, until one settles it.
struct Alternatives {
    is_negated: bool,
    open: Vec<Linear>,
    is_settled: bool,
}

impl Alternatives {
    fn new(is_negated: bool) -> Self {
        Self { is_negated, open: Vec::new(), is_settled: false }
    }

    fn add(&mut self, truth: Linear) {
        let truth = if self.is_negated { truth.negation() } else { truth };
        self.is_settled |= truth.as_constant() == Some(1.0);
        self.open.extend(truth.varies().then_some(truth));
    }
}

impl Translator<'_> {
    pub(super) fn holds(&mut self, condition: &Expression) -> Outcome<bool> {
        let truth = self.truth(condition)?.as_constant();
        truth.map(|truth| truth != 0.0).ok_or_else(|| not_fixed(&condition.position))
    }

    pub(super) fn truth(&mut self, condition: &Expression) -> Outcome<Linear> {
        let position = &condition.position;
        self.spend(1, position)?;
        self.depth += 1;
        let truth = match &condition.form {
            _ if condition.kind == Kind::Scalar => {
                self.linear(condition).map(|number| self.relate(Relation::Unequal, number))
            }
            Form::Not(operand) => self.truth(operand).map(Linear::negation),
            Form::Comparison(first, rest) => self.comparisons(first, rest),
            Form::Chain(first, rest) => self.connect(first, rest),
            Form::If(parts) => self.either(parts),
            Form::Iterated(iteration, indexing, body) => {
                self.quantified(*iteration, indexing, body)
            }
            _ => Err(Stop::Unknown),
        };
        self.depth -= 1;
        self.checked(truth?, true, position)
    }

    /// Whether `difference` stands in this relation to zero.
    pub(super) fn relate(&mut self, relation: Relation, difference: Linear) -> Linear {
        if let Some(difference) = difference.as_constant() {
            return f64::from(relation.holds(&difference, &0.0)).into();
        }
        match relation {
            Relation::AtMost => self.instance.problem.is_at_most_zero(difference),
            Relation::AtLeast => self.instance.problem.is_at_most_zero(difference.times(-1.0)),
            Relation::Above => self.relate(Relation::AtMost, difference).negation(),
            Relation::Below => self.relate(Relation::AtLeast, difference).negation(),
            Relation::Unequal => self.relate(Relation::Equal, difference).negation(),
            Relation::Equal => {
                let sides = [Relation::AtMost, Relation::AtLeast]
                    .map(|it| self.relate(it, difference.clone()));
                self.instance.problem.all(sides.into())
            }
        }
    }

    fn comparisons(
        &mut self,
        first: &Expression,
        rest: &[(Relation, Expression)],
    ) -> Outcome<Linear> {
        let (mut all, mut left) = (Alternatives::new(true), self.value(first)?);
        for (relation, operand) in rest {
            let right = self.value(operand)?;
            all.add(self.compare(left, *relation, &right, &operand.position)?);
            left = right;
        }
        Ok(self.settle(all))
    }

    fn compare(
        &mut self,
        left: Value,
        relation: Relation,
        right: &Value,
        position: &Position,
    ) -> Outcome<Linear> {
        if let Some((left, right)) = left.as_atom().zip(right.as_atom()) {
            return Ok(f64::from(relation.holds(&left, &right)).into());
        }
        let difference = left.into_linear(position)?.minus(right.clone().into_linear(position)?);
        Ok(self.relate(relation, difference))
    }

    fn connect(&mut self, first: &Expression, rest: &[(Operator, Expression)]) -> Outcome<Linear> {
        match rest {
            [(Operator::In, set)] => self.is_in(first, set),
            [(Operator::Within, outer)] => {
                let inner = self.listed(first)?;
                let outside = self.first_outside(inner.iter(), outer)?;
                Ok(f64::from(outside.is_none()).into())
            }
            [(Operator::Iff, _), ..] => {
                rest.iter().try_fold(self.truth(first)?, |left, (_, right)| {
                    let right = self.truth(right)?;
                    Ok(self.relate(Relation::Equal, left.minus(right)))
                })
            }
            _ => {
                let mut parts = Alternatives::new(matches!(rest, [(Operator::And, _), ..]));
                for part in [first].into_iter().chain(rest.iter().map(|(_, part)| part)) {
                    if !parts.is_settled {
                        parts.add(self.truth(part)?);
                    }
                }
                Ok(self.settle(parts))
            }
        }
    }

    fn is_in(&mut self, member: &Expression, set: &Expression) -> Outcome<Linear> {
        if !member.varies {
            let member = self.tuple(member)?;
            return Ok(f64::from(self.contains(set, &member)?).into());
        }
        let value = self.linear(member)?;
        self.is_among(&value, set)
    }

    /// Whether a number that depends on variables is in a set.
    pub(super) fn is_among(&mut self, value: &Linear, set: &Expression) -> Outcome<Linear> {
        if let Set::Interval(from, to) = self.set(set)? {
            let ends = [(Relation::AtLeast, from), (Relation::AtMost, to)];
            let sides = ends.map(|(relation, end)| self.relate(relation, value.clone().minus(end)));
            return Ok(self.instance.problem.all(sides.into()));
        }
        let mut any = Alternatives::new(false);
        for member in self.listed(set)?.iter().flatten() {
            let member = Value::from(member).into_linear(&set.position)?;
            let is_it = self.relate(Relation::Equal, value.clone().minus(member));
            any.add(self.checked(is_it, true, &set.position)?);
        }
        Ok(self.settle(any))
    }

    /// `a ==> b else c`.
    fn either(&mut self, parts: &[Expression]) -> Outcome<Linear> {
        let [condition, then, otherwise] = parts else { return Err(Stop::Unknown) };
        let condition = self.truth(condition)?;
        if let Some(truth) = condition.as_constant() {
            return self.truth(if truth == 0.0 { otherwise } else { then });
        }
        let (then, otherwise) = (self.truth(then)?, self.truth(otherwise)?);
        Ok(self.instance.problem.choice(condition, then, otherwise))
    }

    fn quantified(
        &mut self,
        iteration: Iteration,
        indexing: &Indexing,
        body: &Expression,
    ) -> Outcome<Linear> {
        let mut parts = Alternatives::new(iteration == Iteration::ForAll);
        self.each_while(indexing, &mut |this| {
            let truth = this.truth(body)?;
            this.store(truth.terms().len(), &body.position)?;
            parts.add(truth);
            Ok(!parts.is_settled)
        })?;
        Ok(self.settle(parts))
    }

    fn settle(&mut self, Alternatives { is_negated, open, is_settled }: Alternatives) -> Linear {
        let any = if is_settled { 1.0.into() } else { self.instance.problem.any(open) };
        if is_negated { any.negation() } else { any }
    }
}
