//! Puts a problem into the form that the search works on.

use super::problem::{Definition, Operation, Problem};
use super::{Linear, Row, Variable, VariableId};

/// Looking for cycles could take quadratic time, and an equation that stays one is only slower.
const MOST_STEPS: usize = 10_000_000;

#[derive(Clone)]
pub struct Prepared {
    pub variables: Vec<Variable>,
    pub rows: Vec<Row>,
    /// Only those that matter, each after those that it reads.
    pub definitions: Vec<Definition>,
    pub facts: Vec<Facts>,
    /// Terms in all, as a measure of work.
    pub size: usize,
}

/// What is known of a variable before the search.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// Its place in `definitions`, if it is a result.
    pub definition: Option<usize>,
    /// Whether a point at which it is undefined is infeasible.
    pub is_needed: bool,
    pub is_whole: bool,
    /// Whether it depends on a decision that need not be whole.
    pub is_real: bool,
    /// Whether it comes from a function that can only be relaxed.
    pub is_curved: bool,
    /// Whether it comes from `exp`, and so may be tiny and still matter.
    pub is_exponential: bool,
}

impl Prepared {
    /// Every goal must have a value.
    pub fn new(problem: &Problem, losses: &[Linear]) -> Self {
        let merged = |row: &Row| Row { expression: row.expression.clone().merged(), ..*row };
        let mut rows: Vec<Row> = problem.program.rows.iter().map(merged).collect();
        rows.extend(losses.iter().cloned().map(Row::defined));
        let mut variables = problem.program.variables.clone();
        let mut by_result: Vec<Option<Definition>> = vec![None; variables.len()];
        for definition in &problem.definitions {
            by_result[definition.result.0] = Some(definition.clone());
        }
        let mut steps = 0;
        for row in &mut rows {
            if let Some(definition) = as_definition(row, &variables, &by_result, &mut steps) {
                let result = definition.result;
                let Variable { lower, upper, .. } =
                    std::mem::replace(&mut variables[result.0], Variable::FREE);
                *row = Row { expression: result.into(), lower, upper };
                by_result[result.0] = Some(definition);
            }
        }
        let definitions = in_order(&rows, by_result);
        let expressions = (rows.iter().map(|row| &row.expression))
            .chain(definitions.iter().flat_map(|definition| &definition.arguments));
        Self {
            size: variables.len() + expressions.map(|sum| sum.terms().len() + 1).sum::<usize>(),
            facts: facts(&variables, &rows, &definitions),
            variables,
            rows,
            definitions,
        }
    }

    pub fn definition(&self, variable: VariableId) -> Option<&Definition> {
        self.facts[variable.0].definition.map(|index| &self.definitions[index])
    }

    pub fn may_be_tiny(&self, expression: &Linear) -> bool {
        expression.variables().any(|variable| self.facts[variable.0].is_exponential)
    }

    /// The decisions that these variables depend on, or are.
    pub fn support(&self, variables: impl IntoIterator<Item = VariableId>) -> Vec<VariableId> {
        let mut is_reached = vec![false; self.variables.len()];
        variables.into_iter().for_each(|variable| is_reached[variable.0] = true);
        for definition in self.definitions.iter().rev() {
            if std::mem::take(&mut is_reached[definition.result.0]) {
                definition.inputs().for_each(|input| is_reached[input.0] = true);
            }
        }
        (0..is_reached.len()).filter(|index| is_reached[*index]).map(VariableId).collect()
    }

    /// A loss with the same best points, whose terms can be told apart: defined variables are
    /// replaced by their sums, and a function that only rises or falls is taken off the outside.
    pub fn simplified(&self, loss: &Linear) -> Linear {
        let mut loss = self.expanded(loss);
        while let &[(variable, factor)] = loss.terms()
            && let Some(definition) = self.definition(variable)
        {
            let exponent_of = |divisor: &Linear| match divisor.terms() {
                [(only, 1.0)] if divisor.constant == 0.0 => {
                    self.definition(*only).filter(|inner| inner.operation == Operation::Exp)
                }
                _ => None,
            };
            let inner = match (definition.operation, definition.arguments.as_slice()) {
                (Operation::Exp, [argument]) => argument.clone(),
                // Towards zero a logarithm falls without end, which its argument would not show.
                (Operation::Log, [argument]) if factor < 0.0 || self.may_be_tiny(argument) => {
                    argument.clone()
                }
                (Operation::Power, [base, exponent]) if exponent.as_constant() == Some(0.5) => {
                    base.clone()
                }
                (Operation::Quotient, [dividend, divisor]) => {
                    match dividend.as_constant().zip(exponent_of(divisor)) {
                        Some((by, exp)) if by != 0.0 => exp.argument(0).clone().times(-by.signum()),
                        _ => break,
                    }
                }
                _ => break,
            };
            loss = self.expanded(&inner.times(factor.signum()));
        }
        loss
    }

    fn expanded(&self, loss: &Linear) -> Linear {
        let mut factors = vec![0.0; self.variables.len()];
        loss.terms().iter().for_each(|(variable, factor)| factors[variable.0] += factor);
        for sum in self.definitions.iter().rev().filter(|it| it.operation == Operation::Same) {
            let outer = std::mem::take(&mut factors[sum.result.0]);
            sum.argument(0).terms().iter().for_each(|(id, inner)| factors[id.0] += outer * inner);
        }
        let terms = factors.into_iter().enumerate().filter(|(_, factor)| *factor != 0.0);
        terms.map(|(index, factor)| (VariableId(index), factor)).collect()
    }
}

/// Reads an equation such as `each = load / n` as the definition of a real variable, which then
/// needs no search.
fn as_definition(
    row: &Row,
    variables: &[Variable],
    by_result: &[Option<Definition>],
    steps: &mut usize,
) -> Option<Definition> {
    (row.lower == row.upper).then_some(())?;
    let terms = row.expression.terms();
    let has_result = terms.iter().any(|(variable, _)| by_result[variable.0].is_some());
    let is_candidate = |(variable, factor): &&(VariableId, f64)| {
        let Variable { lower, upper, integer } = variables[variable.0];
        let is_open = has_result || (upper - lower).is_infinite();
        is_open && !integer && *factor != 0.0 && by_result[variable.0].is_none()
    };
    let mut read = foldhash::HashSet::default();
    let mut open: Vec<VariableId> = row.expression.variables().collect();
    while let Some(variable) = open.pop() {
        for input in by_result[variable.0].iter().flat_map(Definition::inputs) {
            *steps += 1;
            (*steps < MOST_STEPS).then_some(())?;
            open.extend(read.insert(input).then_some(input));
        }
    }
    let candidates = terms.iter().filter(is_candidate).filter(|(id, _)| !read.contains(id));
    let &(result, factor) = candidates
        .max_by_key(|(id, _)| (variables[id.0].upper - variables[id.0].lower).is_infinite())?;
    let rest: Linear = terms.iter().copied().filter(|(other, _)| *other != result).collect();
    let value = Linear::from(row.lower - row.expression.constant).minus(rest).map(|n| n / factor);
    Some(Definition { result, operation: Operation::Same, arguments: vec![value] })
}

/// The definitions that the rows depend on, each after its inputs.
fn in_order(rows: &[Row], mut by_result: Vec<Option<Definition>>) -> Vec<Definition> {
    let mut ordered = Vec::new();
    let mut is_opened = vec![false; by_result.len()];
    let in_rows = rows.iter().flat_map(|row| row.expression.variables());
    let mut stack: Vec<(VariableId, bool)> = in_rows.map(|variable| (variable, false)).collect();
    while let Some((variable, has_inputs)) = stack.pop() {
        if has_inputs {
            ordered.extend(by_result[variable.0].take());
        } else if let Some(definition) = &by_result[variable.0]
            && !std::mem::replace(&mut is_opened[variable.0], true)
        {
            stack.push((variable, true));
            stack.extend(definition.inputs().map(|input| (input, false)));
        }
    }
    ordered
}

fn facts(variables: &[Variable], rows: &[Row], definitions: &[Definition]) -> Vec<Facts> {
    let mut facts: Vec<Facts> = variables
        .iter()
        .map(|it| Facts { is_whole: it.integer, is_real: !it.integer, ..Facts::default() })
        .collect();
    for (index, definition) in definitions.iter().enumerate() {
        use Operation::*;
        let is_whole = match definition.operation {
            Floor | IsAtMostZero | Any => true,
            Quotient | Exp | Log => false,
            Power => {
                is_whole(&facts, definition.argument(0))
                    && definition
                        .argument(1)
                        .as_constant()
                        .is_some_and(|it| it >= 0.0 && it.fract() == 0.0)
            }
            Same | Product | Abs | Max | Choice => {
                definition.arguments.iter().all(|argument| is_whole(&facts, argument))
            }
        };
        let inherits = |fact: fn(Facts) -> bool| {
            !is_whole && definition.inputs().any(|input| fact(facts[input.0]))
        };
        facts[definition.result.0] = Facts {
            definition: Some(index),
            is_needed: false,
            is_whole,
            is_real: inherits(|it| it.is_real),
            is_curved: !is_whole && matches!(definition.operation, Quotient | Power | Exp | Log)
                || inherits(|it| it.is_curved),
            is_exponential: definition.operation == Exp || inherits(|it| it.is_exponential),
        };
    }
    for variable in rows.iter().flat_map(|row| row.expression.variables()) {
        facts[variable.0].is_needed = true;
    }
    for definition in definitions.iter().rev() {
        if facts[definition.result.0].is_needed {
            let inputs = definition.needed_arguments().iter().flat_map(Linear::variables);
            inputs.for_each(|input| facts[input.0].is_needed = true);
        }
    }
    facts
}

fn is_whole(facts: &[Facts], expression: &Linear) -> bool {
    expression.constant.fract() == 0.0
        && expression.terms().iter().all(|(id, by)| facts[id.0].is_whole && by.fract() == 0.0)
}
