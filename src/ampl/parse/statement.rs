//! The statements of a model section.

use super::operators::Rank;
use super::{Parsed, Parser, new_statement};
use crate::ampl::atom::ByTuple;
use crate::ampl::lexer::{Lexeme, Token};
use crate::ampl::limits;
use crate::ampl::syntax::{
    Attributes, Expression, Form, Indexing, Kind, Relation, Role, Statement,
};
use crate::diagnostic::{Diagnostic, closest};
use crate::solver::Sense;

const KEYWORDS: [&str; 8] =
    ["set", "param", "var", "minimize", "maximize", "subject", "check", "data"];
const FILE_COMMANDS: [&str; 11] = [
    "table", "include", "commands", "model", "data", "read", "write", "shell", "load", "remove",
    "cd",
];
pub const RESERVED: [&str; 17] = [
    "and", "by", "cross", "diff", "div", "else", "if", "in", "inter", "less", "mod", "not", "or",
    "symdiff", "then", "union", "within",
];

impl<'a> Parser<'a> {
    /// Reads to the end, or to a data section; then says where that starts.
    pub(super) fn statements(&mut self) -> Option<usize> {
        while self.next.token != Token::End && !self.has_given_up() {
            let second = self.after(self.next);
            match (self.next.text, second.text) {
                ("end", ";" | "") => break,
                ("data", ";") => return Some(second.end()),
                _ => {}
            }
            let (start, known) = (self.next.offset, self.model.statements.len());
            (self.is_broken, self.depth) = (false, 0);
            self.dummies.clear();
            self.closed_dummies.clear();
            if let Err(problem) = self.statement() {
                self.report(*problem);
                self.recover(start);
            }
            let reads = std::mem::take(&mut self.reads);
            if let Some(statement) = self.model.statements.get_mut(known) {
                (statement.is_broken, statement.reads) = (self.is_broken, reads);
            }
            if self.model.size > limits::WRITTEN.most {
                break;
            }
        }
        None
    }

    fn statement(&mut self) -> Parsed<()> {
        let (word, second) = (self.next.text, self.after(self.next));
        let names_constraint = matches!(second.text, ":" | "{") || second.token == Token::Text;
        match word {
            ";" => _ = self.advance(),
            "check" => self.check()?,
            "display" | "printf" | "print" | "for" if second.text != ":" => self.skip_report(),
            "let" if second.text != ":" => self.priority()?,
            _ if self.next.token != Token::Name => return Err(self.expected("a statement")),
            _ if FILE_COMMANDS.contains(&word) && !matches!(second.text, ":" | "{" | ";") => {
                let problem =
                    Diagnostic::error(format!("a model cannot use files, as `{word}` does"));
                let hint = "put data after `data;`, or in a `.dat` file beside the model";
                return Err(problem.at(&self.position()).hint(hint).into());
            }
            "s.t." => self.keyword_then(Self::constraint)?,
            _ if names_constraint => self.constraint()?,
            "set" | "param" if self.is_after_solve && !self.model_goes_on(second) => {
                self.skip_report()
            }
            "set" => self.keyword_then(Self::set)?,
            "param" => self.keyword_then(Self::param)?,
            "var" => self.keyword_then(Self::variable)?,
            "minimize" => self.keyword_then(|parser| parser.objective(Sense::Minimize))?,
            "maximize" => self.keyword_then(|parser| parser.objective(Sense::Maximize))?,
            "subject" | "subj" => self.keyword_then(|parser| {
                parser.expect("to")?;
                parser.constraint()
            })?,
            "solve" | "model" | "option" | "suffix" => {
                self.is_after_solve |= word == "solve";
                self.advance();
                self.skip_statement();
            }
            _ => {
                let hint = closest(word, KEYWORDS).map_or(
                    "a constraint has a name, as in `subject to enough: x >= 1;`".to_owned(),
                    |known| format!("did you mean `{known}`?"),
                );
                return Err(self.expected("a statement").hint(hint).into());
            }
        }
        Ok(())
    }

    /// After `solve`, sets and params serve reports, unless the model goes on.
    fn model_goes_on(&mut self, from: Lexeme<'a>) -> bool {
        const OPENERS: [&str; 6] = ["var", "subject", "subj", "s.t.", "minimize", "maximize"];
        let lexemes = std::iter::successors(Some(from), |last| Some(self.after(*last)));
        let mut in_model =
            lexemes.take_while(|it| it.token != Token::End && !matches!(it.text, "data" | "end"));
        let goes_on = self.goes_on.unwrap_or_else(|| in_model.any(|it| OPENERS.contains(&it.text)));
        *self.goes_on.insert(goes_on)
    }

    fn keyword_then(&mut self, rest: impl FnOnce(&mut Self) -> Parsed<()>) -> Parsed<()> {
        self.advance();
        rest(self)
    }

    /// Reads a name, its alias and its domain. The name is known from here on, as it may recur.
    fn declare(&mut self, role: Role) -> Parsed<usize> {
        if self.next.token != Token::Name || RESERVED.contains(&self.next.text) {
            return Err(self.expected("a name"));
        }
        let (position, name) = (self.position(), self.advance().text);
        let (number, implied) = (self.model.statements.len(), self.model.implied);
        let earlier = self.model.numbers.get(name).copied();
        match earlier.map(|earlier| (earlier, &mut self.model.statements[earlier])) {
            _ if name.starts_with("stowage.") => {
                let problem = Diagnostic::error("names that start with `stowage.` are built in");
                self.report(problem.at(&position).hint("use it without declaring it"));
            }
            Some((earlier, marker))
                if earlier < implied && !marker.is_used && matches!(role, Role::Variable(_)) =>
            {
                marker.role = Role::None;
                self.model.numbers.insert(name.to_owned(), number);
            }
            Some((_, other)) => {
                let hint = format!("the other is at {}", other.position);
                self.report(
                    Diagnostic::error(format!("`{name}` is declared twice"))
                        .at(&position)
                        .hint(hint),
                );
            }
            None => _ = self.model.numbers.insert(name.to_owned(), number),
        }
        self.model.statements.push(new_statement(name, &position, role));
        if self.next.token == Token::Text {
            self.advance();
        }
        self.model.statements[number].domain = self.optional_indexing()?;
        Ok(number)
    }

    fn optional_indexing(&mut self) -> Parsed<Indexing> {
        if self.is("{") { self.indexing() } else { Ok(Indexing::default()) }
    }

    fn finish(&mut self, number: usize, role: Role) -> Parsed<()> {
        self.model.statements[number].role = role;
        self.end_statement()
    }

    fn has_attribute(&mut self) -> bool {
        self.take(",");
        self.statement_goes_on()
    }

    fn set(&mut self) -> Parsed<()> {
        let role =
            |dimension, attributes| Role::Set { dimension, attributes, data: ByTuple::default() };
        let number = self.declare(role(1, Attributes::default()))?;
        let (mut attributes, mut dimension) = (Attributes::default(), 0);
        while self.has_attribute() {
            let word = self.next.text;
            if !matches!(word, "dimen" | "within" | "in" | ":=" | "=" | "default") {
                return Err(self.expected("`dimen`, `within`, `default`, `:=` or `;`"));
            }
            self.advance();
            if word == "dimen" {
                let stated = self
                    .next
                    .text
                    .parse()
                    .ok()
                    .filter(|it| (1..=limits::DIMENSIONS.most).contains(it));
                dimension = stated.ok_or_else(|| self.expected("a dimension from 1 to 20"))?;
                self.advance();
            } else {
                let set = self.members()?;
                dimension = self.same_dimension(dimension, &set);
                match word {
                    ":=" | "=" => attributes.value = Some(set.into()),
                    "default" => attributes.default = Some(set.into()),
                    _ => attributes.within.push(set),
                }
            }
            self.model.statements[number].role = role(dimension.max(1), Attributes::default());
        }
        self.finish(number, role(dimension.max(1), attributes))
    }

    /// A set, or the paper's bare list: `North South`, with or without commas.
    fn members(&mut self) -> Parsed<Expression> {
        let (first, second) = (self.next, self.after(self.next));
        let is_item = |token| matches!(token, Token::Name | Token::Number | Token::Text);
        let is_listed = is_item(first.token)
            && !self.is_known(first.text)
            && !["if", "setof"].contains(&first.text)
            && !RESERVED.contains(&second.text)
            && (is_item(second.token)
                || second.text == ","
                || second.text == "-" && first.token == Token::Name
                || second.text == ";" && closest(first.text, self.names()).is_none());
        if !is_listed {
            let set = self.expression(Rank::Union)?;
            return Ok(self.fixed_set(set));
        }
        let position = self.position();
        let members = self.bare_list()?;
        self.make(position, Kind::Set(1), Form::Listed(members))
    }

    fn param(&mut self) -> Parsed<()> {
        let role = |attributes| Role::Param { attributes, data: ByTuple::default() };
        let number = self.declare(role(Attributes::default()))?;
        let mut attributes = Attributes::default();
        while self.has_attribute() {
            match self.next.text {
                ":=" | "=" => attributes.value = Some(self.attribute_value()?.into()),
                "symbolic" => attributes.symbolic = self.take("symbolic"),
                "default" => {
                    let default = self.attribute_value()?;
                    attributes.default = Some(self.fixed(default, "a default").into());
                }
                _ => {
                    self.restriction(&mut attributes, "`integer`, a bound, `default`, `:=` or `;`")?
                }
            }
        }
        let bounds = std::mem::take(&mut attributes.bounds).into_iter();
        attributes.bounds = bounds
            .map(|(relation, it)| (relation, self.fixed(it, "the bound of a param")))
            .collect();
        self.finish(number, role(attributes))
    }

    fn variable(&mut self) -> Parsed<()> {
        let number = self.declare(Role::Variable(Attributes::default()))?;
        let mut attributes = Attributes::default();
        while self.has_attribute() {
            match self.next.text {
                "=" => attributes.value = Some(self.attribute_value()?.into()),
                // Where a local solver would start. A global search needs no start.
                ":=" | "default" => _ = self.attribute_value()?,
                _ => self.restriction(&mut attributes, "`integer`, `binary`, a bound or `;`")?,
            }
        }
        self.finish(number, Role::Variable(attributes))
    }

    fn attribute_value(&mut self) -> Parsed<Expression> {
        self.advance();
        self.scalar_at(Rank::Join)
    }

    /// The attributes that params and variables share.
    fn restriction(&mut self, attributes: &mut Attributes, choices: &str) -> Parsed<()> {
        match (self.next.token, self.next.text) {
            (Token::Relation(relation), _) => {
                attributes.bounds.push((relation, self.attribute_value()?))
            }
            (_, "integer") => attributes.integer = self.take("integer"),
            (_, word @ ("binary" | "logical")) => attributes.binary = self.take(word),
            (_, "in") => {
                self.advance();
                if self.is_at_interval() {
                    attributes.integer |= self.is("integer");
                    let ends = self.interval_ends()?;
                    attributes
                        .bounds
                        .extend([Relation::AtLeast, Relation::AtMost].into_iter().zip(ends));
                } else {
                    let set = self.expression(Rank::Union)?;
                    self.same_dimension(1, &set);
                    attributes.within.push(self.fixed_set(set));
                }
            }
            _ => return Err(self.expected(choices)),
        }
        Ok(())
    }

    fn constraint(&mut self) -> Parsed<()> {
        let number = self.declare(Role::None)?;
        self.expect(":")?;
        let condition = self.expression(Rank::Iff)?;
        if self.is(";") && !matches!(condition.kind, Kind::Logical | Kind::Unknown) {
            let problem = Diagnostic::error("this constraint compares nothing");
            self.report(problem.at(&condition.position).hint("add `<=`, `>=` or `=` and a limit"));
        }
        self.finish(number, Role::Constraint(condition))
    }

    fn objective(&mut self, sense: Sense) -> Parsed<()> {
        let number = self.declare(Role::None)?;
        self.expect(":")?;
        let (expression, mut priority) = (self.scalar_at(Rank::Join)?, None);
        while self.has_attribute() && self.take("suffix") {
            let is_priority = self.is_priority(self.next.text);
            let value = self.attribute_value()?;
            priority =
                Some(self.fixed(value, "a priority").into()).filter(|_| is_priority).or(priority);
        }
        self.finish(number, Role::Objective { sense, expression, priority })
    }

    fn is_priority(&mut self, suffix: &str) -> bool {
        if suffix != "objpriority" {
            let warning = Diagnostic::warning(format!("the suffix `{suffix}` is ignored"));
            let hint = "objectives rank by `objpriority`; to blend them, write one weighted sum";
            self.report(warning.at(&self.position()).hint(hint));
        }
        suffix == "objpriority"
    }

    /// `let cost.objpriority := 2;`, the only use of `let`.
    fn priority(&mut self) -> Parsed<()> {
        let position = self.position();
        self.advance();
        let domain = self.optional_indexing()?;
        let written = self.advance().text;
        let subscripts = if self.take("[") { self.list("]", Self::subscript)? } else { Vec::new() };
        let (name, suffix) = match self.take(".") {
            true => (written, self.advance().text),
            false => written.rsplit_once('.').unwrap_or((written, "")),
        };
        let is_objective = |number: &usize| {
            let statement = &self.model.statements[*number];
            statement.is_broken || matches!(statement.role, Role::Objective { .. })
        };
        let Some(objective) = self.model.numbers.get(name).copied().filter(is_objective) else {
            let problem = Diagnostic::error("`let` can set only the `objpriority` of an objective");
            return Err(problem
                .at(&position)
                .hint("give a param its value with `param p := 5;`")
                .into());
        };
        self.count_subscripts(
            name,
            self.model.statements[objective].domain.dimension(),
            &subscripts,
            &position,
        );
        let is_priority = self.is_priority(suffix);
        self.expect(":=")?;
        let value = self.scalar_at(Rank::Join)?;
        let value = self.fixed(value, "a priority");
        if is_priority {
            let statement =
                new_statement("", &position, Role::Priority { objective, subscripts, value });
            self.model.statements.push(Statement { domain, ..statement });
        }
        self.end_statement()
    }

    fn check(&mut self) -> Parsed<()> {
        if self.is_after_solve {
            self.skip_report();
            return Ok(());
        }
        let mut statement = new_statement("", &self.position(), Role::None);
        self.advance();
        statement.domain = self.optional_indexing()?;
        self.take(":");
        let condition = self.condition_at(Rank::Iff)?;
        statement.role = Role::Check(self.fixed(condition, "a `check`"));
        self.model.statements.push(statement);
        self.end_statement()
    }

    /// Statements that only print are not carried out, and so write no file either.
    fn skip_report(&mut self) {
        let (is_loop, mut depth, mut blocks) = (self.advance().text == "for", 0usize, 0);
        while !matches!(self.next.token, Token::End | Token::UnclosedComment) {
            let lexeme = self.advance();
            match lexeme.text {
                "{" => depth += 1,
                "}" => depth = depth.saturating_sub(1),
                ";" => blocks += 1,
                _ => {}
            }
            // A loop's body in braces is the only `{…}` with a `;` in it, unless it is empty.
            let ends_body = is_loop && lexeme.text == "}" && (blocks > 0 || self.is_at_statement());
            if depth == 0 && (lexeme.text == ";" || ends_body) {
                return;
            } else if self.is_at_statement() {
                break;
            }
        }
        self.report(self.missing_semicolon());
    }
}
