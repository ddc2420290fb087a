//! Finds the terms of a loss that are too small to show in it, and still have a best value.
//!
//! In `exp(-32000) + 0.6`, no precision tells the first term from a smaller one. Once the sum is at
//! its best, such terms become a loss of their own.

use super::Linear;
use super::bounds::Bounds;
use super::loss::size;
use super::prepare::Prepared;
use super::problem::{Definition, Operation};
use super::wide::Wide;

/// A term this much smaller than the whole is lost in the gap of a search.
pub const FAINT: f64 = 1e-4;

/// The powers of `e` that hardly bear on the loss at `point`, each with the sign of its bearing.
pub fn faint_terms(problem: &Prepared, loss: &Linear, point: &Bounds) -> Linear {
    let mut slopes = vec![Wide::ZERO; problem.variables.len()];
    loss.terms().iter().for_each(|(variable, factor)| slopes[variable.0] = (*factor).into());
    let (threshold, mut faint) = (size(loss, point) * FAINT, Vec::new());
    for definition in problem.definitions.iter().rev() {
        let (slope, result) = (slopes[definition.result.0], point[definition.result]);
        if slope == Wide::ZERO || !slope.is_finite() || result.is_empty() {
            continue;
        } else if definition.operation == Operation::Exp {
            let sign = if slope > Wide::ZERO { 1.0 } else { -1.0 };
            faint.extend(
                ((slope * result.low).abs() < threshold).then_some((definition.result, sign)),
            );
            continue;
        }
        for (index, argument) in definition.arguments.iter().enumerate() {
            let inner = slope * partial_slope(definition, index, point);
            argument
                .terms()
                .iter()
                .for_each(|(id, factor)| slopes[id.0] = slopes[id.0] + inner * *factor);
        }
    }
    faint.into_iter().collect::<Linear>().merged()
}

/// How fast the result grows with one argument.
fn partial_slope(definition: &Definition, index: usize, point: &Bounds) -> Wide {
    let (value, result) =
        (|index| point.of(definition.argument(index)).low, point[definition.result].low);
    let if_so = |truth: bool| Wide::from(f64::from(truth));
    match (definition.operation, index) {
        (Operation::Same, _) => Wide::ONE,
        (Operation::Product, _) => value(1 - index),
        (Operation::Quotient, 0) => Wide::ONE / value(1),
        (Operation::Quotient, _) => -result / value(1),
        (Operation::Power, 0) => value(1) * result / value(0),
        (Operation::Log, _) => Wide::ONE / value(0),
        (Operation::Abs, _) => result / value(0),
        (Operation::Max, _) => if_so(value(index) == result),
        (Operation::Choice, 1..) => if_so((value(0) == Wide::ONE) == (index == 1)),
        _ => Wide::ZERO,
    }
}
