//! Makes constraints of the SLOs that depend on variables. An SLO states its violation, so the
//! constraint is its opposite.

use std::collections::BTreeMap;

use crate::ampl::{Instance, MetricValues};
use crate::diagnostic::Diagnostic;
use crate::metric::{
    Comparison, Expression, MetricId, MetricModel, Operation, Slo, Source, Statistic,
};
use crate::solver::{Function, Linear, Problem, Row};

struct Translator<'a> {
    model: &'a MetricModel,
    problem: &'a mut Problem,
    known: BTreeMap<MetricId, Linear>,
}

/// The name of a function that the solver lacks.
type Translated<T> = Result<T, &'static str>;

/// An SLO that lacks a value adds that to the instance's missing metrics instead.
pub fn constrain(
    instance: &mut Instance,
    model: &MetricModel,
    values: &MetricValues,
    problems: &mut Vec<Diagnostic>,
) {
    for slo in model.constraining_slos() {
        let measured = model.measured_by(&slo.violation).into_iter().map(|id| &model[id].name);
        let (given, missing): (Vec<_>, Vec<_>) =
            measured.partition(|name| values.contains_key(name));
        instance.params.extend(given.into_iter().map(|name| (name.to_string(), values[name])));
        if !missing.is_empty() {
            instance.missing.extend(missing.into_iter().cloned());
            continue;
        }
        let problem = match rows(instance, model, slo, values) {
            Ok(rows) if rows.iter().all(|row| row.expression.is_finite()) => {
                instance.constrain(&slo.name, &slo.position, rows);
                continue;
            }
            Ok(_) => Diagnostic::error(format!("`{}` is undefined for these values", slo.name))
                .hint("look for a division by zero, or a logarithm or root of a negative number"),
            Err(function) => Diagnostic::error(format!(
                "`{}` takes `{function}` of a variable, which cannot be planned for",
                slo.name
            ))
            .hint("use `+ - * / ^`, `min`, `max`, `abs`, rounding, `exp`, logarithms and `sqrt`"),
        };
        problems.push(problem.at(&slo.position));
    }
}

fn rows(
    instance: &mut Instance,
    model: &MetricModel,
    slo: &Slo,
    values: &MetricValues,
) -> Translated<Vec<Row>> {
    let needed = model.reached_from(slo.violation.metrics(), |id| model[id].is_decided);
    let variable = |id: &MetricId| match &model[*id].source {
        Source::Variable(name, _) => Some((*id, instance.variable(name)?.into())),
        _ => None,
    };
    let known = needed.iter().filter_map(variable).collect();
    let mut translator = Translator { model, problem: &mut instance.problem, known };
    for (id, metric) in model.metrics().filter(|(id, _)| needed.contains(id)) {
        let value = match &metric.source {
            Source::Formula(expression, _) if metric.is_decided => translator.linear(expression)?,
            Source::Aggregate { of, .. } if metric.is_decided => {
                translator.linear(&Expression::Metric(*of))?
            }
            _ => values.get(&metric.name).copied().unwrap_or(f64::NAN).into(),
        };
        translator.known.entry(id).or_insert(value);
    }
    let mut rows = Vec::new();
    translator.require(&slo.violation, false, &mut rows).map(|()| rows)
}

impl Translator<'_> {
    /// A part that no plan can change is left out, so that it does not stand in the way of the rest.
    fn require(
        &mut self,
        condition: &Expression,
        holds: bool,
        rows: &mut Vec<Row>,
    ) -> Translated<()> {
        let Expression::Apply(operation, parts) = condition else { return Ok(()) };
        match (*operation, holds, &parts[..]) {
            _ if !self.model.is_decided(condition) => {}
            (Operation::Not, ..) => {
                parts.iter().try_for_each(|part| self.require(part, !holds, rows))?
            }
            (Operation::Or, false, _) | (Operation::And, true, _) => {
                parts.iter().try_for_each(|part| self.require(part, holds, rows))?;
            }
            (Operation::Compare(comparison), _, [left, right]) => {
                let difference = self.linear(left)?.minus(self.linear(right)?).merged();
                rows.push(match if holds { comparison } else { comparison.negated() } {
                    Comparison::AtMost => Row::at_most(difference, 0.0),
                    Comparison::AtLeast => Row::at_least(difference, 0.0),
                    Comparison::Equal => Row::equal(difference, 0.0),
                    strict => Row::at_least(self.compare(strict, difference), 1.0),
                });
            }
            _ => {
                let truth = self.linear(condition)?;
                rows.push(Row::at_least(if holds { truth } else { truth.negation() }, 1.0));
            }
        }
        Ok(())
    }

    fn linear(&mut self, expression: &Expression) -> Translated<Linear> {
        let (operation, parts) = match expression {
            Expression::Number(number) => return Ok((*number).into()),
            Expression::Metric(id) => {
                return Ok(self.known.get(id).cloned().unwrap_or(f64::NAN.into()));
            }
            Expression::Apply(operation, parts) => (*operation, parts),
        };
        let all: Vec<Linear> =
            parts.iter().map(|part| self.linear(part)).collect::<Translated<_>>()?;
        if let Some(numbers) = all.iter().map(Linear::as_constant).collect::<Option<Vec<f64>>>() {
            return Ok(operation.apply(&numbers).into());
        }
        let [first, second, third] =
            [0, 1, 2].map(|index| all.get(index).cloned().unwrap_or_default());
        let sum = || all.iter().fold(Linear::default(), |sum, part| sum.plus(1.0, part));
        let value = match operation {
            Operation::Add | Operation::Of(Statistic::Sum) => sum(),
            Operation::Subtract => first.minus(second),
            Operation::Negate => first.times(-1.0),
            Operation::Multiply => self.problem.product(first, second),
            Operation::Divide => self.problem.quotient(first, second),
            Operation::Power => self.problem.power(first, second),
            Operation::Compare(comparison) => self.compare(comparison, first.minus(second)),
            Operation::Not => self.truth(&parts[0], first).negation(),
            Operation::And | Operation::Or => {
                let truths =
                    parts.iter().zip(all).map(|(part, value)| self.truth(part, value)).collect();
                if operation == Operation::And {
                    self.problem.all(truths)
                } else {
                    self.problem.any(truths)
                }
            }
            Operation::If => {
                let condition = self.truth(&parts[0], first);
                self.problem.choice(condition, second, third)
            }
            Operation::Of(Statistic::Mean) => sum().times(1.0 / all.len() as f64),
            Operation::Of(Statistic::Count) => (all.len() as f64).into(),
            Operation::Of(Statistic::Min) => self.problem.min(all),
            Operation::Of(Statistic::Max) => self.problem.max(all),
            Operation::Of(Statistic::Deviation) => return Err("std"),
            Operation::Call(name) => self.call(name, first, second)?,
        };
        Ok(value.merged())
    }

    fn call(&mut self, name: &'static str, first: Linear, second: Linear) -> Translated<Linear> {
        let problem = &mut *self.problem;
        let function = match (name, first.as_constant(), second.as_constant()) {
            ("abs", ..) => Function::Abs,
            ("ceil", ..) => Function::Ceil,
            ("exp", ..) => Function::Exp,
            ("floor", ..) => Function::Floor,
            ("ln", ..) => Function::Log,
            ("log10", ..) => Function::Log10,
            ("sqrt", ..) => Function::Sqrt,
            ("log2", ..) => return self.call("log", 2.0.into(), first),
            ("log", Some(base), _) => {
                return Ok(problem.call(Function::Log, second).times(1.0 / base.ln()));
            }
            ("round", _, Some(places)) => {
                let scale = 10f64.powf(places);
                return Ok(problem
                    .call(Function::Floor, first.times(scale).minus(-0.5))
                    .times(1.0 / scale));
            }
            _ => return Err(name),
        };
        Ok(problem.call(function, first))
    }

    fn truth(&mut self, expression: &Expression, value: Linear) -> Linear {
        if expression.is_condition() { value } else { self.compare(Comparison::Unequal, value) }
    }

    fn compare(&mut self, comparison: Comparison, difference: Linear) -> Linear {
        match comparison {
            Comparison::AtMost => self.problem.is_at_most_zero(difference),
            Comparison::AtLeast => self.problem.is_at_most_zero(difference.times(-1.0)),
            Comparison::Equal => {
                let sides = [Comparison::AtMost, Comparison::AtLeast]
                    .map(|it| self.compare(it, difference.clone()));
                self.problem.all(sides.into())
            }
            strict => self.compare(strict.negated(), difference).negation(),
        }
    }
}
