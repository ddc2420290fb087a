//! Reads models and data. Names and kinds are checked on the way, as the grammar depends on them.
//!
//! A mistake in syntax ends its statement. Any other is noted, and reading goes on.

mod data;
mod indexing;
mod kinds;
mod operand;
mod operators;
mod statement;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::lexer::{Lexeme, Section, Token};
use super::syntax::{Attributes, Indexing, Role, Statement};
use super::{Sources, limits};
use crate::diagnostic::{Diagnostic, LineIndex, Position};
use crate::repo::TextFile;

type Parsed<T> = Result<T, Box<Diagnostic>>;

/// What all files of a model have declared so far.
#[derive(Default)]
pub struct Declarations {
    pub statements: Vec<Statement>,
    /// Where each built-in symbol is first used.
    pub built_ins: BTreeMap<String, Position>,
    numbers: HashMap<String, usize>,
    /// The first so many statements stand for markers, until the model declares those itself.
    implied: usize,
    problems: Vec<Diagnostic>,
    /// Unknown names, each with its place in `problems`.
    unknown: Vec<(String, usize)>,
    /// Expressions and data values.
    size: usize,
}

struct Parser<'a> {
    model: &'a mut Declarations,
    text: &'a str,
    lines: LineIndex<'a>,
    section: Section,
    next: Lexeme<'a>,
    /// Where the last token ended.
    behind: usize,
    /// The dummies in scope, by slot. Some have no name.
    dummies: Vec<&'a str>,
    /// The lowest slot that the set at hand has read.
    lowest_read: usize,
    depth: usize,
    /// Whether the statement at hand has a mistake, or reads one that has.
    is_broken: bool,
    /// As in `Statement`.
    reads: BTreeSet<Option<usize>>,
    is_after_solve: bool,
    /// Whether variables, constraints or objectives follow `solve`, once that has been looked up.
    goes_on: Option<bool>,
    /// The dummies of this statement that have gone out of scope, for a better hint.
    closed_dummies: Vec<&'a str>,
}

pub fn parse(
    Sources { models, data, variables }: &Sources,
    problems: &mut Vec<Diagnostic>,
) -> Declarations {
    let mut model = Declarations::default();
    for (name, position) in variables {
        if !model.numbers.contains_key(*name) {
            model.numbers.insert((*name).to_owned(), model.statements.len());
            model.statements.push(new_statement(
                name,
                position,
                Role::Variable(Attributes::default()),
            ));
        }
    }
    model.implied = model.statements.len();
    let inline = models.iter().filter_map(|file| {
        Some((*file, Parser::new(&mut model, file, 0, Section::Model).statements()?))
    });
    let inline: Vec<_> = inline.collect();
    let sections =
        if data.is_empty() { inline } else { data.iter().map(|file| (*file, 0)).collect() };
    for (file, offset) in sections {
        Parser::new(&mut model, file, offset, Section::Data).data();
    }
    for (name, problem) in &model.unknown {
        let later = model.numbers.get(name).map(|number| &model.statements[*number]);
        if let Some((later, problem)) = later.zip(model.problems.get_mut(*problem)) {
            problem.hint = Some(format!(
                "it is declared at {}; move that before its first use",
                later.position
            ));
        }
    }
    problems.append(&mut model.problems);
    model
}

fn new_statement(name: &str, position: &Position, role: Role) -> Statement {
    Statement {
        name: name.to_owned(),
        position: position.clone(),
        domain: Indexing::default(),
        role,
        is_used: false,
        reads: BTreeSet::new(),
        is_broken: false,
    }
}

impl<'a> Parser<'a> {
    fn new(
        model: &'a mut Declarations,
        file: &'a TextFile,
        offset: usize,
        section: Section,
    ) -> Self {
        Self {
            model,
            text: &file.text,
            lines: LineIndex::new(&file.path, &file.text),
            section,
            next: Lexeme::at(&file.text, offset, section),
            behind: offset,
            dummies: Vec::new(),
            lowest_read: 0,
            depth: 0,
            is_broken: false,
            reads: BTreeSet::new(),
            is_after_solve: false,
            goes_on: None,
            closed_dummies: Vec::new(),
        }
    }

    fn after(&self, lexeme: Lexeme<'a>) -> Lexeme<'a> {
        Lexeme::at(self.text, lexeme.end(), self.section)
    }

    fn advance(&mut self) -> Lexeme<'a> {
        let taken = self.next;
        if taken.token != Token::End {
            (self.behind, self.next) = (taken.end(), self.after(taken));
        }
        taken
    }

    fn is(&self, text: &str) -> bool {
        self.next.text == text
    }

    fn take(&mut self, text: &str) -> bool {
        self.is(text) && self.advance().token != Token::End
    }

    fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.take(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    fn position(&self) -> Position {
        self.lines.position(if self.next.token == Token::End {
            self.behind
        } else {
            self.next.offset
        })
    }

    fn expected(&self, what: &str) -> Box<Diagnostic> {
        let found: String = self.next.text.chars().take(40).collect();
        let mismatch = format!("expected {what}, found `{found}`");
        let (message, hint) = match self.next.token {
            Token::UnclosedComment => ("this comment is never closed".into(), "end it with `*/`"),
            Token::End => (format!("expected {what}, but the file ends"), "finish the statement"),
            Token::Unknown if found.starts_with(['"', '\'']) => {
                ("this text is not closed on its line".into(), "end it with the same quote")
            }
            Token::Unknown if found.starts_with(char::is_alphabetic) => (
                mismatch,
                "a name has only the letters A to Z; put other text in quotes or a comment",
            ),
            Token::Unknown if !found.is_ascii() => (
                mismatch,
                "a word processor may have put it there; type `-`, `'`, `<=` and the like",
            ),
            _ => (mismatch, "look before it for a missing value, operator, bracket or `;`"),
        };
        let problem = Diagnostic::error(message).hint(hint);
        problem.at(&self.position()).into()
    }

    /// Notes a mistake in the statement at hand.
    fn report(&mut self, problem: Diagnostic) {
        self.is_broken |= problem.is_error();
        if !self.has_given_up() && self.model.problems.last() != Some(&problem) {
            self.model.problems.push(problem);
        }
    }

    fn has_given_up(&self) -> bool {
        self.model.problems.len() >= limits::ERRORS
    }

    fn within(&self, limit: limits::Limit, amount: usize) -> Parsed<()> {
        limit.check(amount).map_err(|problem| problem.at(&self.position()).into())
    }

    fn grow(&mut self) -> Parsed<()> {
        self.model.size += 1;
        self.within(limits::WRITTEN, self.model.size)
    }

    /// Whether the next token is first on its line, and a word that only statements begin with.
    fn is_at_statement(&self) -> bool {
        const OPENERS: [&str; 9] =
            ["set", "param", "var", "minimize", "maximize", "subject", "s.t.", "data", "end"];
        OPENERS.contains(&self.next.text)
            && self.text[self.behind..self.next.offset].contains(['\n', '\r'])
            && (self.is("data") || self.is("end")) == (self.after(self.next).text == ";")
    }

    fn statement_goes_on(&self) -> bool {
        !self.is(";") && self.next.token != Token::End && !self.is_at_statement()
    }

    fn missing_semicolon(&self) -> Diagnostic {
        Diagnostic::error("this statement has no `;` at its end")
            .at(&self.lines.position(self.behind))
            .hint("add one here")
    }

    fn end_statement(&mut self) -> Parsed<()> {
        if self.next.token == Token::End || self.is_at_statement() {
            self.model.problems.push(self.missing_semicolon());
            return Ok(());
        }
        self.expect(";")
    }

    /// Goes to where the next statement starts.
    fn skip_statement(&mut self) {
        while !self.is_at_statement() && self.next.token != Token::End && self.advance().text != ";"
        {
        }
    }

    /// Leaves the faulty statement that began at `start`, by at least one token.
    fn recover(&mut self, start: usize) {
        if self.next.offset == start {
            self.advance();
        }
        self.skip_statement();
    }

    /// Items with commas between them, up to and including `close`.
    fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(",") {
            items.push(item(self)?);
        }
        self.expect(close).map(|()| items)
    }
}
