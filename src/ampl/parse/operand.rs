//! Literals, names, calls and whatever else stands between operators.

use super::operators::Rank;
use super::statement::RESERVED;
use super::{Parsed, Parser};
use crate::ampl::atom::Atom;
use crate::ampl::lexer::Token;
use crate::ampl::limits;
use crate::ampl::syntax::{BuiltIn, Callee, Expression, Form, Iteration, Kind, Role};
use crate::diagnostic::{Diagnostic, Position, closest, count, did_you_mean};
use crate::solver::Function;

const SECONDS_IN: [(&str, f64); 5] =
    [("", 1.0), ("ms", 1e-3), ("s", 1.0), ("min", 60.0), ("h", 3600.0)];
const UNREPEATABLE: [&str; 7] =
    ["Uniform", "Uniform01", "Normal", "Normal01", "Irand224", "gmtime", "time"];
/// With the least and the most arguments.
const FUNCTIONS: [(&str, Callee, usize, usize); 19] = [
    ("abs", Callee::Plain(Function::Abs), 1, 1),
    ("atan", Callee::ArcTangent, 1, 2),
    ("atan2", Callee::ArcTangent, 2, 2),
    ("card", Callee::Card, 1, 1),
    ("ceil", Callee::Plain(Function::Ceil), 1, 1),
    ("cos", Callee::Cosine, 1, 1),
    ("exp", Callee::Plain(Function::Exp), 1, 1),
    ("floor", Callee::Plain(Function::Floor), 1, 1),
    ("length", Callee::Length, 1, 1),
    ("log", Callee::Plain(Function::Log), 1, 1),
    ("log10", Callee::Plain(Function::Log10), 1, 1),
    ("max", Callee::Max, 1, usize::MAX),
    ("min", Callee::Min, 1, usize::MAX),
    ("round", Callee::Round, 1, 2),
    ("sin", Callee::Sine, 1, 1),
    ("sqrt", Callee::Plain(Function::Sqrt), 1, 1),
    ("substr", Callee::Substring, 2, 3),
    ("tan", Callee::Tangent, 1, 1),
    ("trunc", Callee::Trunc, 1, 2),
];

fn differs_in_one_part(first: &str, second: &str) -> bool {
    let [first, second] = [first, second].map(|name| name.split('.').collect::<Vec<_>>());
    first.len() > 2
        && first.len() == second.len()
        && first.iter().zip(&second).filter(|(a, b)| a != b).count() == 1
}

fn iteration(word: &str) -> Option<(Iteration, Rank)> {
    Some(match word {
        "sum" => (Iteration::Sum, Rank::Product),
        "prod" => (Iteration::Product, Rank::Product),
        "min" => (Iteration::Min, Rank::Product),
        "max" => (Iteration::Max, Rank::Product),
        "setof" => (Iteration::SetOf, Rank::Join),
        "forall" => (Iteration::ForAll, Rank::And),
        "exists" => (Iteration::Exists, Rank::And),
        _ => return None,
    })
}

impl Parser<'_> {
    pub(super) fn operand(&mut self) -> Parsed<Expression> {
        match (self.next.token, self.next.text) {
            (Token::Number | Token::Text, _) => self.literal(),
            (_, "(") => self.parenthesised(),
            (_, "{") => self.braced(),
            (_, "if") => self.branches(),
            (_, "+" | "-" | "not" | "!") => self.prefixed(),
            (Token::Name, word) if !RESERVED.contains(&word) && !self.is_at_statement() => {
                match (self.after(self.next).text, iteration(word)) {
                    ("{", Some((iteration, rank))) => self.iterated(iteration, rank),
                    ("(", _) if !self.is_known(word) || FUNCTIONS.iter().any(|it| it.0 == word) => {
                        self.call()
                    }
                    _ if self.is_at_interval() => self.interval(),
                    _ => self.reference(),
                }
            }
            _ => Err(self.expected("a value")),
        }
    }

    fn literal(&mut self) -> Parsed<Expression> {
        let (position, lexeme) = (self.position(), self.next);
        self.within(limits::TEXT, lexeme.text.len())?;
        let atom = if lexeme.token == Token::Text {
            Atom::Text(lexeme.unquoted().into())
        } else {
            let in_seconds = |(unit, seconds): &(&str, f64)| {
                Some(lexeme.text.strip_suffix(unit)?.parse::<f64>().ok()? * seconds)
            };
            let number = SECONDS_IN.iter().find_map(in_seconds).filter(|it| it.is_finite());
            let hint = "the only units are `ms`, `s`, `min` and `h`: cpu is in cores and memory in Mi. A product needs `*`";
            Atom::Number(number.ok_or_else(|| self.expected("a number").hint(hint))?)
        };
        self.advance();
        self.make(position, Kind::Scalar, Form::Literal(atom))
    }

    fn prefixed(&mut self) -> Parsed<Expression> {
        let (position, sign) = (self.position(), self.advance().text);
        match sign {
            "+" => self.scalar_at(Rank::Power),
            "-" => {
                let operand = self.scalar_at(Rank::Power)?;
                self.make(position, Kind::Scalar, Form::Negative(operand.into()))
            }
            _ => self.condition_at(Rank::Comparison).and_then(|it| self.negation(it)),
        }
    }

    fn parenthesised(&mut self) -> Parsed<Expression> {
        let position = self.position();
        self.advance();
        let mut parts = self.list(")", |parser| parser.expression(Rank::Iff))?;
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        self.within(limits::DIMENSIONS, parts.len())?;
        let parts: Vec<_> =
            parts.into_iter().map(|part| self.fixed_scalar(part, "a tuple")).collect();
        self.make(position, Kind::Tuple(parts.len()), Form::Tuple(parts))
    }

    fn branches(&mut self) -> Parsed<Expression> {
        let position = self.position();
        self.advance();
        let condition = self.condition_at(Rank::Iff)?;
        self.expect("then")?;
        let then = self.expression(Rank::Union)?;
        let otherwise = self.take("else").then(|| self.expression(Rank::Union)).transpose()?;
        let (kind, branches) = match then.kind {
            Kind::Set(dimension) => {
                let otherwise = self.fixed_set(otherwise.ok_or_else(|| self.expected("`else`"))?);
                (Kind::Set(self.same_dimension(dimension, &otherwise)), vec![then, otherwise])
            }
            Kind::Unknown => (Kind::Unknown, Vec::new()),
            _ => (
                Kind::Scalar,
                [then].into_iter().chain(otherwise).map(|it| self.scalar(it)).collect(),
            ),
        };
        self.make(position, kind, Form::If([condition].into_iter().chain(branches).collect()))
    }

    fn iterated(&mut self, iteration: Iteration, rank: Rank) -> Parsed<Expression> {
        let (position, outer) = (self.position(), self.dummies.len());
        self.advance();
        let indexing = self.indexing()?;
        let body = self.expression(rank)?;
        self.close_scope(outer);
        let (kind, body) = match iteration {
            Iteration::ForAll | Iteration::Exists => (Kind::Logical, self.logical(body)),
            Iteration::SetOf => (Kind::Set(body.kind.dimension()), self.member(body)),
            _ => (Kind::Scalar, self.scalar(body)),
        };
        self.make(position, kind, Form::Iterated(iteration, indexing.into(), body.into()))
    }

    pub(super) fn is_at_interval(&self) -> bool {
        (self.is("interval") || self.is("integer"))
            && !self.is_known(self.next.text)
            && self.after(self.next).text == "["
    }

    pub(super) fn interval_ends(&mut self) -> Parsed<[Expression; 2]> {
        self.advance();
        self.expect("[")?;
        let from = self.scalar_at(Rank::Join)?;
        self.expect(",")?;
        let to = self.scalar_at(Rank::Join)?;
        // Where the next bracket closes instead, what follows can still be read.
        if self.is("}") {
            self.report(*self.expected("`]` to close the interval"));
            return Ok([from, to]);
        }
        self.expect("]").map(|()| [from, to])
    }

    fn interval(&mut self) -> Parsed<Expression> {
        let (position, is_whole) = (self.position(), self.is("integer"));
        let ends = self.interval_ends()?;
        let form = if is_whole { Form::Range(ends.into()) } else { Form::Interval(ends.into()) };
        self.make(position, Kind::Set(1), form)
    }

    fn call(&mut self) -> Parsed<Expression> {
        let (position, name) = (self.position(), self.advance().text);
        let Some(&(_, callee, least, most)) = FUNCTIONS.iter().find(|(known, ..)| *known == name)
        else {
            let hint = match UNREPEATABLE.contains(&name) {
                true => "a model must give the same answer every time; use a param".to_owned(),
                false => did_you_mean(name, FUNCTIONS.map(|(known, ..)| known)),
            };
            return Err(Diagnostic::error(format!("unknown function `{name}`"))
                .at(&position)
                .hint(hint)
                .into());
        };
        self.advance();
        let mut index = 0;
        let arguments = self.list(")", |parser| {
            let argument = parser.expression(Rank::Union)?;
            index += 1;
            Ok(match callee {
                Callee::Card => parser.fixed_set(argument),
                Callee::Plain(_) | Callee::Min | Callee::Max => parser.scalar(argument),
                Callee::Round | Callee::Trunc if index == 1 => parser.scalar(argument),
                _ => parser.fixed_scalar(argument, &format!("this argument of `{name}`")),
            })
        })?;
        if !(least..=most).contains(&arguments.len()) {
            let wanted = if least == most {
                count(most, "argument")
            } else {
                format!("{least} or {most} arguments")
            };
            self.report(Diagnostic::error(format!("`{name}` takes {wanted}")).at(&position));
        }
        self.make(position, Kind::Scalar, Form::Call(callee, arguments))
    }

    pub(super) fn subscript(&mut self) -> Parsed<Expression> {
        let subscript = self.scalar_at(Rank::Union)?;
        if subscript.varies {
            let hint = "let a binary variable pick the member: `sum {i in I} price[i] * picked[i]`";
            let problem = Diagnostic::error("a subscript cannot depend on a variable");
            self.report(problem.at(&subscript.position).hint(hint));
        }
        Ok(Expression { varies: false, ..subscript })
    }

    fn reference(&mut self) -> Parsed<Expression> {
        let (position, name) = (self.position(), self.advance().text);
        let subscripts = if self.take("[") { self.list("]", Self::subscript)? } else { Vec::new() };
        if let Some(slot) = self.dummies.iter().rposition(|dummy| *dummy == name) {
            self.count_subscripts(name, 0, &subscripts, &position);
            self.lowest_read = self.lowest_read.min(slot);
            return self.make(position, Kind::Scalar, Form::Dummy(slot));
        } else if let Some(&number) = self.model.numbers.get(name) {
            return self.declared(number, subscripts, position);
        } else if let Some(built_in) = BuiltIn::named(name) {
            self.count_subscripts(name, built_in.subscripts(), &subscripts, &position);
            self.model.built_ins.entry(name.to_owned()).or_insert_with(|| position.clone());
            self.reads.extend(built_in.is_variable().then_some(None));
            let kind = if built_in == BuiltIn::Nodes { Kind::Set(1) } else { Kind::Scalar };
            return self.make(position, kind, Form::BuiltIn(built_in, subscripts));
        } else if name == "Infinity" {
            return self.make(position, Kind::Scalar, Form::Literal(Atom::Number(f64::INFINITY)));
        }
        self.report_unknown(name, &position);
        self.make(position, Kind::Unknown, Form::Listed(Vec::new()))
    }

    fn declared(
        &mut self,
        number: usize,
        subscripts: Vec<Expression>,
        position: Position,
    ) -> Parsed<Expression> {
        let statement = &mut self.model.statements[number];
        statement.is_used = true;
        self.is_broken |= statement.is_broken;
        let (name, dimension) = (statement.name.clone(), statement.domain.dimension());
        let is_readable = !statement.is_broken || dimension > 0;
        let (kind, varies) = match &statement.role {
            Role::Set { dimension, .. } if is_readable => (Kind::Set(*dimension), false),
            Role::Param { attributes, .. } => {
                (Kind::Scalar, attributes.value.as_ref().is_some_and(|it| it.varies))
            }
            Role::Variable(_) | Role::Objective { .. } => (Kind::Scalar, true),
            _ if statement.is_broken => (Kind::Unknown, false),
            _ => {
                let problem =
                    Diagnostic::error(format!("`{name}` has no value that can be used here"));
                self.report(
                    problem.at(&position).hint("it names a constraint, or this very statement"),
                );
                (Kind::Unknown, false)
            }
        };
        self.reads.extend(varies.then_some(Some(number)));
        if is_readable && kind != Kind::Unknown {
            self.count_subscripts(&name, dimension, &subscripts, &position);
        }
        Ok(Expression { varies, ..self.make(position, kind, Form::Reference(number, subscripts))? })
    }

    pub(super) fn count_subscripts(
        &mut self,
        name: &str,
        wanted: usize,
        given: &[Expression],
        position: &Position,
    ) {
        if wanted != given.len() {
            let wanted =
                if wanted == 0 { "no subscript".to_owned() } else { count(wanted, "subscript") };
            let problem =
                Diagnostic::error(format!("`{name}` takes {wanted}, and has {}", given.len()));
            self.report(problem.at(position));
        }
    }

    fn report_unknown(&mut self, name: &str, position: &Position) {
        self.is_broken = true;
        if self.has_given_up() {
            return;
        }
        let hint = match closest(name, self.names()) {
            _ if self.closed_dummies.contains(&name) => format!(
                "`{name}` is known only within its `sum` or the like; to state this for each \
                 `{name}`, index the statement: `name {{{name} in …}}:`"
            ),
            _ if name.rsplit_once('.').is_some_and(|(stem, _)| self.is_known(stem)) => {
                "suffixes such as `.lb` and `.ub` cannot be read; give that number a param"
                    .to_owned()
            }
            Some(known) => format!("did you mean `{known}`?"),
            None => self.names().find(|known| differs_in_one_part(name, known)).map_or(
                "declare it first with `param`, `var` or `set`; a text needs quotes".to_owned(),
                |known| format!("did you mean `{known}`?"),
            ),
        };
        self.model.unknown.push((name.to_owned(), self.model.problems.len()));
        self.model
            .problems
            .push(Diagnostic::error(format!("unknown name `{name}`")).at(position).hint(hint));
    }

    pub(super) fn is_known(&self, name: &str) -> bool {
        self.dummies.contains(&name)
            || self.model.numbers.contains_key(name)
            || BuiltIn::named(name).is_some()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        let declared = self.model.statements.iter().map(|statement| statement.name.as_str());
        let built_in = BuiltIn::ALL.map(|(name, _)| name);
        declared.chain(built_in).chain(self.dummies.iter().copied()).filter(|it| !it.is_empty())
    }
}
