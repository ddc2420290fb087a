//! A mixed-integer program that allows every point of a problem within given bounds.
//!
//! It is exact for `max`, `abs`, `floor`, choices, logic and products with a bounded integer, as far
//! as their arguments are bounded. Curves get tangents and a chord, which close in with the bounds.

use std::collections::BTreeMap;

use super::bounds::Bounds;
use super::prepare::Prepared;
use super::problem::{Definition, Operation};
use super::{Linear, Program, Row, Variable, VariableId};

/// By how much a real number must differ from another to count as different.
const STRICTNESS: f64 = 1e-6;
/// Beyond these, factors make HiGHS's answers unreliable, and a row is better left out.
const LARGEST_FACTOR: f64 = 1e10;
const SMALLEST_FACTOR: f64 = 1e-8;
const MOST_DIGITS: u32 = 24;

pub struct Relaxation {
    /// It starts with the problem's variables and rows.
    pub program: Program,
    /// The results that it does not tie exactly to their arguments.
    pub loose: Vec<VariableId>,
}

/// Which way a result would stray if it could. Only that way needs to be barred.
#[derive(Clone, Copy, Default)]
struct Pressure {
    down: bool,
    up: bool,
}

const BOTH: Pressure = Pressure { down: true, up: true };
const DOWN: Pressure = Pressure { down: true, up: false };

struct Builder<'a> {
    problem: &'a Prepared,
    bounds: &'a Bounds,
    program: Program,
    /// The binary digits of whole variables, counted from their lower bounds.
    digits: BTreeMap<VariableId, Vec<VariableId>>,
    /// Of the definition at hand.
    is_exact: bool,
}

/// `extra` are further rows, and `loss` is what will be minimised.
pub fn relax(problem: &Prepared, bounds: &Bounds, extra: &[Row], loss: &Linear) -> Relaxation {
    let variables = problem.variables.iter().enumerate().map(|(index, declared)| {
        let range = bounds[VariableId(index)];
        let (low, high) = if range.is_empty() { (0.0, 0.0) } else { range.ends() };
        // Narrowed ends are a rounding error too wide, which HiGHS would use. The rows say the same.
        let is_real_decision = !declared.integer && problem.facts[index].definition.is_none();
        let margin = if is_real_decision {
            (high - low).min(1e-7 * (1.0 + low.abs().min(high.abs())))
        } else {
            0.0
        };
        let usable = |end: f64, instead: f64| if end.abs() < 1e15 { end } else { instead };
        Variable {
            lower: usable(low - margin, f64::NEG_INFINITY).max(declared.lower),
            upper: usable(high + margin, f64::INFINITY).min(declared.upper),
            integer: declared.integer && low < high,
        }
    });
    let rows = problem.rows.iter().chain(extra).cloned().collect();
    let program = Program { variables: variables.collect(), rows };
    let mut pressures = vec![Pressure::default(); program.variables.len()];
    press(&mut pressures, loss, DOWN);
    for row in &program.rows {
        let pressure = Pressure { down: row.upper.is_finite(), up: row.lower.is_finite() };
        press(&mut pressures, &row.expression, pressure);
    }
    let mut builder = Builder { problem, bounds, program, digits: BTreeMap::new(), is_exact: true };
    let mut loose = Vec::new();
    for definition in problem.definitions.iter().rev() {
        let pressure = pressures[definition.result.0];
        let is_settled = definition.inputs().all(|input| bounds[input].is_point());
        if !is_settled && !bounds[definition.result].is_empty() {
            builder.is_exact = true;
            builder.tie(definition, pressure);
            loose.extend((!builder.is_exact).then_some(definition.result));
        }
        // Also if it is settled: its inputs may be so only because the rows demand it.
        for (index, argument) in definition.arguments.iter().enumerate() {
            let passed_on = match (definition.operation, index) {
                (Operation::Same | Operation::Max | Operation::Any, _)
                | (Operation::Choice, 1..) => pressure,
                _ => BOTH,
            };
            press(&mut pressures, argument, passed_on);
        }
    }
    Relaxation { program: builder.program, loose }
}

fn press(pressures: &mut [Pressure], sum: &Linear, Pressure { down, up }: Pressure) {
    for (variable, factor) in sum.terms() {
        let (down, up) = if *factor < 0.0 { (up, down) } else { (down, up) };
        pressures[variable.0].down |= down;
        pressures[variable.0].up |= up;
    }
}

impl Builder<'_> {
    fn tie(&mut self, definition: &Definition, pressure: Pressure) {
        let result = Linear::from(definition.result);
        let argument = |index| definition.argument(index).clone();
        let has_gap = definition.arguments.iter().any(|it| self.bounds.of(it).is_empty());
        match definition.operation {
            _ if has_gap => self.is_exact = false,
            Operation::Same => self.zero(result.minus(argument(0))),
            Operation::Max => self.max(result, &definition.arguments, pressure),
            Operation::Abs => self.max(result, &[argument(0), argument(0).times(-1.0)], pressure),
            Operation::Floor => {
                self.program.variables[definition.result.0].integer = true;
                let (scale, step) = self.grain(&argument(0));
                let fraction = argument(0).minus(result).times(scale);
                self.not_above_zero(fraction.clone().times(-1.0));
                self.not_above_zero(fraction.minus(scale - step));
            }
            Operation::IsAtMostZero => {
                self.program.variables[definition.result.0].integer = true;
                if pressure.up {
                    self.if_then_not_above_zero(result.clone(), argument(0));
                }
                if pressure.down {
                    let (scale, step) = self.grain(&argument(0));
                    self.if_then_not_above_zero(
                        result.negation(),
                        Linear::from(step).plus(-scale, &argument(0)),
                    );
                }
            }
            Operation::Any => {
                self.program.variables[definition.result.0].integer = true;
                let truths = &definition.arguments;
                truths
                    .iter()
                    .for_each(|truth| self.not_above_zero(truth.clone().minus(result.clone())));
                self.not_above_zero(
                    truths.iter().fold(result, |rest, truth| rest.plus(-1.0, truth)),
                );
            }
            Operation::Choice => {
                for (condition, value) in
                    [(argument(0), argument(1)), (argument(0).negation(), argument(2))]
                {
                    let excess = result.clone().minus(value);
                    if pressure.down {
                        self.if_then_not_above_zero(condition.clone(), excess.clone().times(-1.0));
                    }
                    if pressure.up {
                        self.if_then_not_above_zero(condition, excess);
                    }
                }
            }
            Operation::Product => self.product(result, argument(0), argument(1)),
            Operation::Quotient => {
                let divisor = self.bounds.of(&argument(1));
                let is_defined =
                    !divisor.holds_zero() || self.problem.facts[definition.result.0].is_needed;
                // Close to a pole the planes are too steep for HiGHS.
                if is_defined && (divisor.is_point() || divisor.abs().ends().1 > 100.0 * STRICTNESS)
                {
                    self.envelope(&argument(0), &result, &argument(1));
                }
                self.is_exact &= divisor.is_point();
            }
            Operation::Power | Operation::Exp | Operation::Log => {
                self.curve(definition);
                self.is_exact = false;
            }
        }
    }

    fn max(&mut self, result: Linear, values: &[Linear], pressure: Pressure) {
        values.iter().for_each(|value| self.not_above_zero(value.clone().minus(result.clone())));
        if pressure.up {
            let switches: Vec<_> =
                values.iter().map(|_| self.program.add(Variable::SWITCH)).collect();
            for (value, is_largest) in values.iter().zip(&switches) {
                self.switched((*is_largest).into(), result.clone().minus(value.clone()));
            }
            self.zero(Linear::sum_of(switches).minus(1.0));
        }
    }

    fn product(&mut self, result: Linear, left: Linear, right: Linear) {
        self.envelope(&result, &left, &right);
        let sides = [(&left, &right), (&right, &left)];
        let discrete = sides.into_iter().filter_map(|side| Some((self.digit_count(side.0)?, side)));
        let Some((digits, (whole, other))) = discrete.min_by_key(|(digits, _)| *digits) else {
            self.is_exact = false;
            return;
        };
        // HiGHS cannot see what a choice does to a product that is next to nothing.
        let (_, size) = self.bounds.of(&result).abs().ends();
        self.is_exact &= size > STRICTNESS || self.bounds.of(&result).is_point();
        // With a side that has one or two values, the envelope is the product.
        if digits <= 1 {
            return;
        }
        let mut sum = other.clone().times(whole.constant);
        for &(variable, factor) in whole.terms() {
            sum.add(factor * self.bounds[variable].ends().0, other);
            let (low, high) = self.bounds.of(other).ends();
            for (place, digit) in self.digits_of(variable).into_iter().enumerate() {
                let part = self.program.add(Variable {
                    lower: low.min(0.0),
                    upper: high.max(0.0),
                    integer: false,
                });
                self.corners(&part.into(), (&digit.into(), (0.0, 1.0)), (other, (low, high)));
                sum.add(factor * f64::from(1u32 << place), &part.into());
            }
        }
        self.zero(sum.minus(result));
    }

    /// How many binary digits all values of the sum take; `None` unless it has few and separate ones.
    fn digit_count(&self, sum: &Linear) -> Option<u32> {
        let digits = sum.variables().map(|variable| {
            let range = self.bounds[variable];
            let is_discrete = range.is_point() || self.problem.facts[variable.0].is_whole;
            let digits = u32::BITS - (range.width() as u32).leading_zeros();
            (is_discrete && digits <= MOST_DIGITS).then_some(digits)
        });
        digits.sum()
    }

    fn digits_of(&mut self, variable: VariableId) -> Vec<VariableId> {
        if let Some(digits) = self.digits.get(&variable) {
            return digits.clone();
        }
        let count = self.digit_count(&variable.into()).unwrap_or(0);
        let digits: Vec<_> = (0..count).map(|_| self.program.add(Variable::SWITCH)).collect();
        let places =
            digits.iter().zip(0..).map(|(digit, place)| (*digit, f64::from(1u32 << place)));
        self.zero(
            Linear::from(variable)
                .minus(self.bounds[variable].ends().0)
                .minus(places.collect::<Linear>()),
        );
        self.digits.insert(variable, digits.clone());
        digits
    }

    /// McCormick's four planes around `product = left * right`.
    fn envelope(&mut self, product: &Linear, left: &Linear, right: &Linear) {
        let [left, right] = [left, right].map(|side| (side, self.bounds.of(side).ends()));
        match [(left, right), (right, left)].into_iter().find(|((_, (low, high)), _)| low == high) {
            Some(((_, (factor, _)), (other, _))) => self.zero(product.clone().plus(-factor, other)),
            None => self.corners(product, left, right),
        }
    }

    fn corners(
        &mut self,
        product: &Linear,
        left: (&Linear, (f64, f64)),
        right: (&Linear, (f64, f64)),
    ) {
        let ((left, (left_low, left_high)), (right, (right_low, right_high))) = (left, right);
        for (a, left_sign) in [(left_low, 1.0), (left_high, -1.0)] {
            for (b, right_sign) in [(right_low, 1.0), (right_high, -1.0)] {
                let plane = right.clone().times(a).plus(b, left).minus(a * b);
                self.not_above_zero(plane.minus(product.clone()).times(left_sign * right_sign));
            }
        }
    }

    /// Tangents on one side and the chord on the other, where the curve bends one way only.
    fn curve(&mut self, definition: &Definition) {
        let (result, argument) = (Linear::from(definition.result), definition.argument(0));
        let (low, high) = self.bounds.of(argument).ends();
        let exponent = definition.arguments.get(1).map(|it| self.bounds.of(it).ends());
        let (bend, power) = match (definition.operation, exponent) {
            (Operation::Exp, _) => (1.0, 0.0),
            (Operation::Log, _) if low > 0.0 => (-1.0, 0.0),
            (_, Some((power, same))) if power == same => match power % 2.0 {
                _ if low > 0.0 || low == 0.0 && power > 0.0 => (power * (power - 1.0), power),
                0.0 if power > 0.0 || high < 0.0 => (1.0, power),
                1.0 | -1.0 if high < 0.0 => (-1.0, power),
                _ => return,
            },
            _ => return,
        };
        let value_and_slope = |at: f64| match definition.operation {
            Operation::Exp => (at.exp(), at.exp()),
            Operation::Log => (at.ln(), 1.0 / at),
            _ => (at.powf(power), power * at.powf(power - 1.0)),
        };
        let mut line = |at: f64, slope: f64, side: f64| {
            let line = argument.clone().minus(at).times(slope).minus(-value_and_slope(at).0);
            self.not_above_zero(line.minus(result.clone()).times(side));
        };
        for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
            let at = if share == 0.0 { low } else { low + share * (high - low) };
            line(at, value_and_slope(at).1, bend.signum());
        }
        line(
            low,
            (value_and_slope(high).0 - value_and_slope(low).0) / (high - low),
            -bend.signum(),
        );
    }

    /// A scale for the sum, and the least by which it can exceed a whole number on that scale. For
    /// `n / 3` they are 3 and 1. If there is no least, it is 0, and the search has to decide.
    fn grain(&mut self, sum: &Linear) -> (f64, f64) {
        let (fixed, open): (Vec<_>, Vec<_>) =
            sum.terms().iter().copied().partition(|(id, _)| self.bounds[*id].is_point());
        let facts = || open.iter().map(|(variable, _)| self.problem.facts[variable.0]);
        let constant = sum.constant + self.bounds.of(&fixed.into_iter().collect()).ends().0;
        let numbers = open.iter().map(|(_, factor)| *factor).chain([constant]);
        match facts().all(|it| it.is_whole).then(|| common_denominator(numbers)) {
            Some(Some(denominator)) => (denominator, 1.0),
            None if facts().all(|it| !it.is_exponential && (it.is_real || !it.is_curved)) => {
                (1.0, STRICTNESS)
            }
            _ => {
                self.is_exact = false;
                (1.0, 0.0)
            }
        }
    }

    fn if_then_not_above_zero(&mut self, condition: Linear, sum: Linear) {
        match self.bounds.of(&condition).ends() {
            (_, 0.0) => {}
            (1.0, _) => self.not_above_zero(sum),
            _ => self.switched(condition, sum),
        }
    }

    /// While the switch is off, the row allows all that the bounds do.
    fn switched(&mut self, switch: Linear, sum: Linear) {
        let sum = sum.merged();
        let (_, most) = self.bounds.of(&sum).ends();
        self.not_above_zero(sum.plus(-most.max(0.0), &switch.negation()));
    }

    fn not_above_zero(&mut self, sum: Linear) {
        self.push(Row::at_most(sum, 0.0));
    }

    fn zero(&mut self, sum: Linear) {
        self.push(Row::equal(sum, 0.0));
    }

    fn push(&mut self, row: Row) {
        let is_usable = |(_, factor): &(VariableId, f64)| {
            *factor == 0.0 || (SMALLEST_FACTOR..=LARGEST_FACTOR).contains(&factor.abs())
        };
        if row.expression.constant.abs() < 1e15 && row.expression.terms().iter().all(is_usable) {
            self.program.rows.push(row);
        } else {
            self.is_exact = false;
        }
    }
}

/// Of numbers as people write them: small fractions, decimals, and one over a large number.
fn common_denominator(mut numbers: impl Iterator<Item = f64>) -> Option<f64> {
    numbers.try_fold(1.0, |so_far: f64, number| {
        let scaled = number * so_far;
        let others = [1e4, 1e5, 1e6, (1.0 / scaled.abs()).round()];
        let mut factors = (1..=1000)
            .map(f64::from)
            .chain(others)
            .filter(|it| (1.0..=1e9).contains(&(it * so_far)));
        let factor = factors
            .find(|by| (scaled * by - (scaled * by).round()).abs() <= 1e-13 * (scaled * by).abs());
        factor.map(|factor| factor * so_far)
    })
}
