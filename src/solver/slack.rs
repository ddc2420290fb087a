//! Turns a row into a measure of how far it is from holding.

use super::problem::Operation;
use super::{Linear, Problem, Row, Variable};

/// What a strict comparison is short of when its sides are equal.
const HAIR: f64 = 1e-3;
/// Conditions that are nested deeper count only as met or not.
const DEEPEST: usize = 6;

impl Problem {
    /// The row no longer binds. Returns an amount that is zero where it holds, and grows from there.
    pub fn soften(&mut self, index: usize) -> Linear {
        let Row { expression, lower, upper } = self.program.rows[index].clone();
        if let [(result, factor)] = expression.terms()
            && self.logic_of(&expression).is_some()
        {
            let mut truth = Linear::from(*result);
            if !(lower..=upper).contains(&(expression.constant + factor)) {
                truth = truth.negation();
            }
            let slack = self.shortfall(truth.clone(), DEEPEST).plus(HAIR, &truth.negation());
            self.program.rows[index] = Row::defined(slack.clone());
            return slack;
        }
        let mut slack = Linear::default();
        for (_, sign) in
            [(lower, 1.0), (upper, -1.0)].into_iter().filter(|(bound, _)| bound.is_finite())
        {
            let part = Linear::from(self.add(Variable::AMOUNT));
            self.program.rows[index].expression.add(sign, &part);
            slack.add(1.0, &part);
        }
        slack
    }

    /// A truth value alone would be as false for the largest size as for the smallest.
    fn shortfall(&mut self, truth: Linear, depth: usize) -> Linear {
        let Some((operation, arguments)) = self.logic_of(&truth).filter(|_| depth > 0) else {
            return truth.negation();
        };
        let is_negated = truth.constant != 0.0;
        let parts = arguments.into_iter().map(|argument| match (operation, is_negated) {
            (Operation::Any, false) => self.shortfall(argument, depth - 1),
            (Operation::Any, true) => self.shortfall(argument.negation(), depth - 1),
            (_, false) => self.max(vec![argument, 0.0.into()]),
            (_, true) => self.max(vec![argument.times(-1.0), 0.0.into()]),
        });
        let parts: Vec<Linear> = parts.collect();
        if is_negated {
            parts.iter().fold(Linear::default(), |sum, part| sum.plus(1.0, part))
        } else {
            self.min(parts)
        }
    }

    /// The comparison or the `or` that is the expression's only term.
    fn logic_of(&self, expression: &Linear) -> Option<(Operation, Vec<Linear>)> {
        let [(result, _)] = expression.terms() else { return None };
        let definition = self.definition_of(*result)?;
        matches!(definition.operation, Operation::IsAtMostZero | Operation::Any)
            .then(|| (definition.operation, definition.arguments.clone()))
    }
}
