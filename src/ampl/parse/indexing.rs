//! What stands in braces: an indexing such as `{i in I, (i,j) in E: i < j}`, or a list of members.

use super::operators::Rank;
use super::{Parsed, Parser};
use crate::ampl::lexer::Token;
use crate::ampl::limits;
use crate::ampl::syntax::{Entry, Expression, Form, Indexing, Kind};
use crate::diagnostic::{Diagnostic, Position, count};

enum Braced {
    Indexing(Indexing),
    Members(Vec<Expression>),
}

/// One place of a tuple before `in`.
enum Place<'a> {
    Dummy(&'a str),
    Filter(Expression),
}

impl<'a> Parser<'a> {
    /// Its dummies stay in scope.
    pub(super) fn indexing(&mut self) -> Parsed<Indexing> {
        let position = self.position();
        Ok(match self.in_braces()? {
            Braced::Indexing(indexing) => indexing,
            Braced::Members(members) => {
                let set = self.listed(position, members)?;
                Indexing { entries: vec![self.entry(Vec::new(), set)], condition: None }
            }
        })
    }

    /// As a set.
    pub(super) fn braced(&mut self) -> Parsed<Expression> {
        let (position, outer) = (self.position(), self.dummies.len());
        let braced = self.in_braces()?;
        self.close_scope(outer);
        match braced {
            Braced::Members(members) => self.listed(position, members),
            Braced::Indexing(indexing) => {
                self.make(position, Kind::Set(indexing.dimension()), Form::Indexed(indexing.into()))
            }
        }
    }

    pub(super) fn close_scope(&mut self, outer: usize) {
        self.closed_dummies.extend(self.dummies.drain(outer..));
    }

    fn in_braces(&mut self) -> Parsed<Braced> {
        self.advance();
        if self.take("}") {
            return Ok(Braced::Members(Vec::new()));
        }
        let mut indexing = Indexing::default();
        loop {
            let places = self.places()?;
            let lowest_before = std::mem::replace(&mut self.lowest_read, usize::MAX);
            let set = self.expression(Rank::Union)?;
            let is_independent = self.lowest_read >= self.dummies.len();
            self.lowest_read = self.lowest_read.min(lowest_before);
            if places.is_empty() && indexing.entries.is_empty() && !matches!(set.kind, Kind::Set(_))
            {
                let rest = match self.take(",") {
                    true => self.list("}", |parser| parser.expression(Rank::Union))?,
                    false => self.expect("}").map(|()| Vec::new())?,
                };
                return Ok(Braced::Members([set].into_iter().chain(rest).collect()));
            }
            let set = self.fixed_set(set);
            indexing.entries.push(Entry { is_independent, ..self.entry(places, set) });
            // Each entry is a loop inside the one before it.
            self.depth += 1;
            self.within(limits::DIMENSIONS, indexing.dimension().max(indexing.entries.len()))?;
            if !self.take(",") {
                break;
            }
        }
        if self.take(":") {
            let condition = self.condition_at(Rank::Iff)?;
            if condition.varies {
                let problem =
                    Diagnostic::error("the condition of an index set cannot depend on a variable");
                let hint = "move it into the term: `sum {i in I} (if x[i] > 0 then price[i])`";
                self.report(problem.at(&condition.position).hint(hint));
            }
            indexing.condition = Some(condition.into());
        }
        self.expect("}").map(|()| Braced::Indexing(indexing))
    }

    /// `i in` or `(i, j) in`; none before a bare set.
    fn places(&mut self) -> Parsed<Vec<Place<'a>>> {
        let places = if self.next.token == Token::Name && self.after(self.next).text == "in" {
            vec![Place::Dummy(self.advance().text)]
        } else if self.is_at_pattern() {
            self.advance();
            self.list(")", |parser| {
                let is_new = parser.next.token == Token::Name
                    && !parser.is_known(parser.next.text)
                    && matches!(parser.after(parser.next).text, "," | ")");
                Ok(if is_new {
                    Place::Dummy(parser.advance().text)
                } else {
                    Place::Filter(parser.subscript()?)
                })
            })?
        } else {
            return Ok(Vec::new());
        };
        self.within(limits::DIMENSIONS, places.len())?;
        self.expect("in").map(|()| places)
    }

    fn is_at_pattern(&self) -> bool {
        // No pattern is longer, and looking further would take quadratic time.
        const FARTHEST: usize = 500;
        let (mut lexeme, mut depth) = (self.next, 0);
        for _ in 0..FARTHEST {
            depth += i32::from(lexeme.text == "(") - i32::from(lexeme.text == ")");
            lexeme = self.after(lexeme);
            if depth <= 0 {
                break;
            }
        }
        self.is("(") && lexeme.text == "in"
    }

    fn entry(&mut self, mut places: Vec<Place<'a>>, set: Expression) -> Entry {
        let dimension = set.kind.dimension();
        if places.is_empty() {
            places.resize_with(dimension.max(1), || Place::Dummy(""));
        } else if dimension != 0 && dimension != places.len() {
            let problem = format!(
                "each member of this set has {}, not {}",
                count(dimension, "part"),
                places.len()
            );
            self.report(Diagnostic::error(problem).at(&set.position));
        }
        let outer = self.dummies.len();
        let pattern = places.into_iter().map(|place| match place {
            Place::Filter(value) => Some(value),
            Place::Dummy(name) => {
                if !name.is_empty() && self.dummies[outer..].contains(&name) {
                    let problem =
                        Diagnostic::error(format!("`{name}` stands twice before this set"));
                    self.report(
                        problem
                            .at(&set.position)
                            .hint("use two names, and a condition that they are equal"),
                    );
                }
                self.dummies.push(name);
                None
            }
        });
        Entry { pattern: pattern.collect(), set, is_independent: false }
    }

    fn listed(&mut self, position: Position, members: Vec<Expression>) -> Parsed<Expression> {
        let mut dimension = 0;
        let members = members.into_iter().map(|member| {
            let member = self.member(member);
            dimension = self.same_dimension(dimension, &member);
            member
        });
        let members = members.collect();
        let set = self.make(position, Kind::Set(dimension), Form::Listed(members))?;
        Ok(self.fixed_set(set))
    }
}
