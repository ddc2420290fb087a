//! Statements, by recursive descent. After a mistake the parser resumes at the next statement.

use super::lexer::{Lexeme, Token, lex};
use super::syntax::{Attributes, Relation, Statement, StatementKind};
use crate::diagnostic::{Diagnostic, LineIndex, Position, closest};
use crate::repo::TextFile;
use crate::solver::Sense;

const DECLARATIONS: [&str; 5] = ["var", "param", "minimize", "maximize", "subject"];
/// Commands that only report, which a model for another solver may well hold.
const IGNORED_COMMANDS: [&str; 4] = ["solve", "display", "printf", "option"];
const UNSUPPORTED_STATEMENTS: [&str; 6] = ["set", "check", "for", "table", "let", "suffix"];
const UNSUPPORTED_WORDS: [&str; 13] = [
    "and", "or", "not", "if", "sum", "prod", "exists", "forall", "div", "mod", "less", "symbolic",
    "card",
];

pub(super) type Parsed<T> = Result<T, Diagnostic>;

pub(super) struct Parser<'a> {
    lexemes: Vec<Lexeme<'a>>,
    next: usize,
    lines: LineIndex<'a>,
    pub(super) depth: usize,
}

pub fn parse(file: &TextFile, problems: &mut Vec<Diagnostic>) -> Vec<Statement> {
    let mut parser = Parser {
        lexemes: lex(&file.text),
        next: 0,
        lines: LineIndex::new(&file.path, &file.text),
        depth: 0,
    };
    let mut statements = Vec::new();
    loop {
        let first = parser.peek();
        match (first.token, first.text, parser.peek_at(1).token) {
            (Token::End, ..) | (_, "end", Token::Semicolon) => return statements,
            (_, "data", Token::Semicolon) => {
                problems.push(
                    parser
                        .unsupported("a data section")
                        .hint("give each param its value where it is declared"),
                );
                return statements;
            }
            (Token::Semicolon, ..) => _ = parser.advance(),
            (_, word, after) if IGNORED_COMMANDS.contains(&word) && after != Token::Colon => {
                parser.skip_statement()
            }
            _ => statements.extend(parser.statement(problems)),
        }
    }
}

impl<'a> Parser<'a> {
    fn statement(&mut self, problems: &mut Vec<Diagnostic>) -> Option<Statement> {
        let start = self.next;
        let mut declared = None;
        self.depth = 0;
        let kind = self.declaration(&mut declared).unwrap_or_else(|problem| {
            problems.push(problem);
            if self.next == start {
                self.advance();
            }
            self.skip_statement();
            StatementKind::Broken
        });
        declared.map(|(name, position)| Statement { name, position, kind })
    }

    fn declaration(&mut self, declared: &mut Option<(String, Position)>) -> Parsed<StatementKind> {
        let keyword = self.keyword()?;
        let position = self.position();
        *declared = Some((self.expect(Token::Name, "a name")?.text.to_owned(), position));
        // An alias in quotes only labels reports.
        self.eat(Token::Text);
        let kind = match keyword {
            "var" => StatementKind::Variable(self.attributes(true)?),
            "param" => StatementKind::Param(self.attributes(false)?),
            "minimize" | "maximize" => {
                self.expect(Token::Colon, "`:`")?;
                let sense = if keyword == "minimize" { Sense::Minimize } else { Sense::Maximize };
                StatementKind::Objective(sense, self.expression()?)
            }
            _ => self.constraint()?,
        };
        self.end_of_statement()?;
        Ok(kind)
    }

    /// Consumes the words that open a statement. A constraint may do without any.
    fn keyword(&mut self) -> Parsed<&'a str> {
        let first = self.peek();
        match (first.token, first.text) {
            (Token::Name, _)
                if self.peek_at(1).token == Token::Colon && !DECLARATIONS.contains(&first.text) =>
            {
                Ok("subject")
            }
            (Token::SubjectTo, _) | (_, "var" | "param" | "minimize" | "maximize") => {
                Ok(self.advance().text)
            }
            (_, "subject" | "subj") if self.peek_at(1).text == "to" => {
                self.next += 2;
                Ok("subject")
            }
            (_, word) if UNSUPPORTED_STATEMENTS.contains(&word) => {
                Err(self.unsupported(&format!("`{word}`")))
            }
            (_, word) => Err(self
                .unexpected("a statement")
                .hint(match closest(word, DECLARATIONS) {
                Some("subject") => "did you mean `subject to`?".to_owned(),
                Some(keyword) => format!("did you mean `{keyword}`?"),
                None => {
                    "a statement starts with `var`, `param`, `subject to`, `minimize` or `maximize`"
                        .to_owned()
                }
            })),
        }
    }

    fn attributes(&mut self, of_variable: bool) -> Parsed<Attributes> {
        let mut attributes = Attributes::default();
        loop {
            self.eat(Token::Comma);
            let next = self.peek();
            if !matches!(next.token, Token::AtMost | Token::AtLeast | Token::Equal | Token::Assign)
                && !matches!(next.text, "integer" | "binary" | "default" | "in")
            {
                return Ok(attributes);
            }
            self.advance();
            match (next.token, next.text) {
                (Token::AtMost, _) => {
                    attributes.bounds.push((Relation::AtMost, self.expression()?))
                }
                (Token::AtLeast, _) => {
                    attributes.bounds.push((Relation::AtLeast, self.expression()?))
                }
                (Token::Assign, _) if of_variable => attributes.default = Some(self.expression()?),
                (Token::Assign | Token::Equal, _) => attributes.value = Some(self.expression()?),
                (_, "default") => attributes.default = Some(self.expression()?),
                (_, "integer") => attributes.integer = true,
                (_, "binary") => attributes.binary = true,
                _ => self.range(&mut attributes)?,
            }
        }
    }

    /// What follows `in`: `interval [a, b]` or `integer [a, b]`.
    fn range(&mut self, attributes: &mut Attributes) -> Parsed<()> {
        if !matches!(self.peek().text, "interval" | "integer") {
            return Err(self
                .unsupported("`in` with a set")
                .hint("write `in interval [1, 8]` or `in integer [1, 8]`"));
        }
        attributes.integer |= self.advance().text == "integer";
        self.expect(Token::OpenBracket, "`[`")?;
        attributes.bounds.push((Relation::AtLeast, self.expression()?));
        self.expect(Token::Comma, "`,`")?;
        attributes.bounds.push((Relation::AtMost, self.expression()?));
        self.expect(Token::CloseBracket, "`]`").map(|_| ())
    }

    fn constraint(&mut self) -> Parsed<StatementKind> {
        self.expect(Token::Colon, "`:`")?;
        let first = self.expression()?;
        let mut chain = Vec::new();
        loop {
            let relation = match self.peek().token {
                Token::AtMost => Relation::AtMost,
                Token::AtLeast => Relation::AtLeast,
                Token::Equal => Relation::Equal,
                _ if chain.is_empty() => return Err(self.unexpected("`<=`, `>=` or `=`")),
                _ => return Ok(StatementKind::Constraint(first, chain)),
            };
            self.advance();
            chain.push((relation, self.expression()?));
        }
    }

    fn end_of_statement(&mut self) -> Parsed<()> {
        if self.at_declaration() || self.peek().token == Token::End {
            let last = self.lexemes[self.next.saturating_sub(1)];
            let problem =
                Diagnostic::error("this statement has no `;` at its end").hint("add one here");
            return Err(problem.at(&self.lines.position(last.offset + last.text.len())));
        }
        self.expect(Token::Semicolon, "`;`").map(|_| ())
    }

    fn at_declaration(&self) -> bool {
        self.peek().token == Token::SubjectTo || DECLARATIONS.contains(&self.peek().text)
    }

    fn skip_statement(&mut self) {
        while !self.at_declaration()
            && !matches!(self.advance().token, Token::Semicolon | Token::End)
        {}
    }

    pub(super) fn peek(&self) -> Lexeme<'a> {
        self.peek_at(0)
    }

    fn peek_at(&self, ahead: usize) -> Lexeme<'a> {
        self.lexemes[(self.next + ahead).min(self.lexemes.len() - 1)]
    }

    pub(super) fn advance(&mut self) -> Lexeme<'a> {
        let lexeme = self.peek();
        self.next = (self.next + 1).min(self.lexemes.len() - 1);
        lexeme
    }

    pub(super) fn eat(&mut self, token: Token) -> bool {
        let matches = self.peek().token == token;
        if matches {
            self.advance();
        }
        matches
    }

    pub(super) fn expect(&mut self, token: Token, expected: &str) -> Parsed<Lexeme<'a>> {
        if self.peek().token == token { Ok(self.advance()) } else { Err(self.unexpected(expected)) }
    }

    pub(super) fn position(&self) -> Position {
        self.lines.position(self.peek().offset)
    }

    /// Whether the next word is AMPL that is not handled, and so cannot be the name of a value.
    pub(super) fn at_reserved_word(&self) -> bool {
        self.at_declaration() || UNSUPPORTED_WORDS.contains(&self.peek().text)
    }

    pub(super) fn unexpected(&self, expected: &str) -> Diagnostic {
        let Lexeme { token, text, .. } = self.peek();
        let (message, hint) = match token {
            Token::OpenBrace | Token::OpenBracket => return self.unsupported("indexing"),
            _ if UNSUPPORTED_WORDS.contains(&text) => {
                return self.unsupported(&format!("`{text}`"));
            }
            Token::StrictComparison => {
                (format!("`{text}` cannot be used here"), "use `<=`, `>=` or `=`")
            }
            Token::UnclosedComment => {
                ("this comment is never closed".to_owned(), "end it with `*/`")
            }
            Token::End => {
                (format!("expected {expected}, but the file ends"), "complete the last statement")
            }
            Token::Unknown if !text.is_ascii() => (
                format!("expected {expected}, found `{text}`"),
                "use plain signs such as `-`, `*`, `<=` and `>=`",
            ),
            _ => (
                format!("expected {expected}, found `{text}`"),
                "look for a missing operator or bracket just before it",
            ),
        };
        Diagnostic::error(message).at(&self.position()).hint(hint)
    }

    fn unsupported(&self, what: &str) -> Diagnostic {
        Diagnostic::error(format!("{what} is not supported yet"))
            .at(&self.position())
            .hint("a model has scalar variables and params, linear constraints, and objectives")
    }
}
