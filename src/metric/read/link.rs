//! Resolves the names in a formula, writes its functions out, and gives each aggregate a metric.

use std::collections::BTreeMap;

use super::syntax::{MOST_NESTING, MOST_PARTS, Syntax, too_large};
use super::{Builder, MOST_METRICS, Owner};
use crate::diagnostic::{Diagnostic, Position, count, did_you_mean};
use crate::metric::expression::{FUNCTIONS, STATISTICS};
use crate::metric::{Expression, Grouping, MetricId, Operation, Source, Statistic, Window};

pub struct Function {
    pub parameters: Vec<String>,
    /// `None` after a mistake in it.
    pub body: Option<Syntax>,
}

pub type Functions = BTreeMap<String, Function>;

pub struct Linker<'a, 'b> {
    pub builder: &'a mut Builder<'b>,
    pub functions: &'a Functions,
    pub owner: &'a Owner<'b>,
    /// The metric or SLO that the formula belongs to.
    pub name: &'a str,
    pub position: &'a Position,
    pub window: Option<Window>,
    pub grouping: Grouping,
}

/// How far a formula has been written out.
#[derive(Default)]
struct Expansion<'a> {
    parts: usize,
    /// The functions that are being written out, each with its arguments.
    calls: Vec<(&'a str, BTreeMap<&'a str, Expression>)>,
}

type Linked = Result<Expression, Diagnostic>;

impl<'a> Linker<'a, '_> {
    pub fn expression(&mut self, syntax: &'a Syntax) -> Linked {
        self.link(syntax, &mut Expansion::default())
    }

    /// A formula that is just one aggregate needs no metric besides its own.
    pub fn source(&mut self, syntax: &'a Syntax) -> Result<Source, Diagnostic> {
        if let Syntax::Call(name, arguments) = syntax
            && let ([Syntax::Name(of)], Some(statistic)) = (&arguments[..], self.statistic(name))
            && let Expression::Metric(of) = self.named(of)?
        {
            return Ok(self.aggregate(statistic, of));
        }
        Ok(Source::Formula(self.expression(syntax)?, self.grouping.clone()))
    }

    fn link(&mut self, syntax: &'a Syntax, expansion: &mut Expansion<'a>) -> Linked {
        expansion.parts += 1;
        if expansion.parts > 2 * MOST_PARTS {
            return Err(too_large(MOST_PARTS, "operations"));
        }
        let mut all = |parts: &'a [Syntax]| -> Result<Vec<_>, _> {
            parts.iter().map(|part| self.link(part, expansion)).collect()
        };
        match syntax {
            Syntax::Number(number) => Ok(Expression::Number(*number)),
            Syntax::Apply(operation, parts) => Ok(Expression::Apply(*operation, all(parts)?)),
            Syntax::Call(name, parts) => {
                let arguments = all(parts)?;
                self.call(name, arguments, expansion)
            }
            Syntax::Name(name) => {
                match expansion.calls.last().and_then(|(_, it)| it.get(&**name)).cloned() {
                    Some(argument) => {
                        argument.walk(&mut |_| expansion.parts += 1);
                        Ok(argument)
                    }
                    None => self.named(name),
                }
            }
        }
    }

    fn named(&mut self, name: &str) -> Linked {
        let (names, variables) = (&self.builder.model.names, self.builder.variables);
        let miss = match (names.find(Some(self.owner.name), name), name) {
            (Ok(id), _) => return Ok(Expression::Metric(id)),
            _ if variables.has(name) => {
                let source = Source::Variable(name.to_owned(), None);
                return self.unwritten(name, source).map(Expression::Metric);
            }
            (_, "pi") => return Ok(Expression::Number(std::f64::consts::PI)),
            (_, "e") => return Ok(Expression::Number(std::f64::consts::E)),
            (Err(miss), _) => miss,
        };
        Err(names.explain(name, miss, variables.names()))
    }

    fn call(
        &mut self,
        name: &'a str,
        mut arguments: Vec<Expression>,
        expansion: &mut Expansion<'a>,
    ) -> Linked {
        let takes = |wanted: usize, arguments: &[Expression]| match arguments.len() == wanted {
            true => Ok(()),
            false => {
                Err(Diagnostic::error(format!("`{name}` takes {}", count(wanted, "argument")))
                    .hint(if name == "log" {
                        "write `log(base, x)`, or `ln(x)`"
                    } else {
                        "count the commas"
                    }))
            }
        };
        if let Some(Function { parameters, body }) = self.functions.get(name) {
            takes(parameters.len(), &arguments)?;
            if expansion.calls.iter().any(|(open, _)| *open == name) {
                return Err(Diagnostic::error(format!("the function `{name}` calls itself"))
                    .hint("break the cycle"));
            } else if expansion.calls.len() >= MOST_NESTING {
                return Err(too_large(MOST_NESTING, "levels of nesting"));
            }
            expansion
                .calls
                .push((name, parameters.iter().map(String::as_str).zip(arguments).collect()));
            let linked = body
                .as_ref()
                .map_or(Ok(Expression::Number(0.0)), |body| self.link(body, expansion));
            expansion.calls.pop();
            return linked;
        }
        if let Some(statistic) = self.statistic(name) {
            return match arguments[..] {
                [Expression::Metric(of)] => {
                    let mut name = format!("{}({})", statistic.name(), self.builder.model[of].name);
                    if self.window.is_some() || self.grouping != *Grouping::GLOBAL {
                        name.insert_str(0, &format!("{}:", self.name));
                    }
                    self.unwritten(&name, self.aggregate(statistic, of)).map(Expression::Metric)
                }
                [_] => {
                    Err(Diagnostic::error(format!("`{name}` takes one metric, or several values"))
                        .hint("make a metric of what stands in its brackets"))
                }
                _ => Ok(Expression::Apply(Operation::Of(statistic), arguments)),
            };
        }
        let lower = name.to_lowercase();
        if lower == "round" && arguments.len() == 1 {
            arguments.push(Expression::Number(0.0));
        }
        let (operation, wanted) = match FUNCTIONS.iter().find(|(known, ..)| *known == lower) {
            Some((known, wanted, _)) => (Operation::Call(known), *wanted),
            None if lower == "if" => (Operation::If, 3),
            None => {
                let built_in =
                    STATISTICS.iter().map(|it| it.0).chain(FUNCTIONS.iter().map(|it| it.0));
                let hint =
                    did_you_mean(name, self.functions.keys().map(String::as_str).chain(built_in));
                return Err(Diagnostic::error(format!("there is no function `{name}`")).hint(hint));
            }
        };
        takes(wanted, &arguments).map(|()| Expression::Apply(operation, arguments))
    }

    fn statistic(&self, name: &str) -> Option<Statistic> {
        let found = STATISTICS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.filter(|_| !self.functions.contains_key(name)).map(|(_, statistic)| *statistic)
    }

    fn aggregate(&self, statistic: Statistic, of: MetricId) -> Source {
        Source::Aggregate {
            of,
            statistic,
            window: self.window.clone(),
            grouping: self.grouping.clone(),
        }
    }

    /// A metric that no one declared. Its name says all that defines it.
    fn unwritten(&mut self, name: &str, source: Source) -> Result<MetricId, Diagnostic> {
        match self.builder.model.names.find(None, name).ok() {
            Some(id) => Ok(id),
            None if self.builder.model.metrics.len() >= 2 * MOST_METRICS => {
                Err(too_large(MOST_METRICS, "aggregates"))
            }
            None => Ok(self.builder.add(self.owner, name, self.position, source)),
        }
    }
}
