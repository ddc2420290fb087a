//! The text of formulas and constraints. One grammar reads both.

use logos::Logos;

use crate::diagnostic::Diagnostic;
use crate::metric::expression::COMPARISONS;
use crate::metric::{Comparison, Operation};

const MOST_BYTES: usize = 4_000;
pub const MOST_NESTING: usize = 50;
/// A chain such as `a + b + …` is a tree as deep as it is long.
pub const MOST_PARTS: usize = 500;
const LOOSEST: u8 = 1;

#[derive(Clone, Debug)]
pub enum Syntax {
    Number(f64),
    Name(String),
    Call(String, Vec<Syntax>),
    Apply(Operation, Vec<Syntax>),
}

#[derive(Logos, Clone, Copy, PartialEq)]
#[logos(skip r"\s+")]
enum Token {
    #[regex(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")]
    Number,
    #[regex(r"[\p{L}_][\p{L}0-9_.-]*")]
    Word,
    #[regex(r"\[[^\[\]]+\](\.\[[^\[\]]+\])?")]
    Bracketed,
    #[regex(r"[<>=!]=|<>|=<|=>|&&|\|\||[-+*/^#%(),<>=]")]
    Symbol,
}

struct Parser<'a> {
    /// The next one last.
    tokens: Vec<(Token, &'a str)>,
    depth: usize,
}

type Parsed = Result<Syntax, Diagnostic>;

/// `is_known` tells the name `a-b` from a difference. `None` for a blank text, or `()`.
pub fn parse(text: &str, is_known: impl Fn(&str) -> bool) -> Result<Option<Syntax>, Diagnostic> {
    if text.len() > MOST_BYTES {
        return Err(too_large(MOST_BYTES, "bytes"));
    }
    let (mut tokens, mut rest) = (Vec::new(), text);
    while let Some((token, span)) = Token::lexer(rest).spanned().next() {
        let mut found = rest.get(span.clone()).unwrap_or(rest);
        let token = token.map_err(|()| {
            Diagnostic::error(format!("`{found}` means nothing here"))
                .hint("use numbers, names, `+ - * / ^`, comparisons and round brackets")
        })?;
        if token == Token::Word {
            let ends = found.match_indices('-').map(|(end, _)| end).chain([found.len()]);
            let mut names = ends.take(MOST_NESTING).map(|end| &found[..end]);
            let shortest = names.next().unwrap_or(found);
            found = names.filter(|name| is_known(name)).last().unwrap_or_else(|| {
                // If not even its start is known, the whole is the likelier slip.
                if is_known(shortest) { shortest } else { found.trim_end_matches('-') }
            });
        }
        tokens.push((token, found));
        rest = &rest[span.start + found.len()..];
    }
    if tokens.len() > 2 * MOST_PARTS {
        return Err(too_large(MOST_PARTS, "operations"));
    }
    if matches!(tokens[..], [] | [(_, "("), (_, ")")]) {
        return Ok(None);
    }
    tokens.reverse();
    let mut parser = Parser { tokens, depth: 0 };
    let syntax = parser.expression(LOOSEST)?;
    if parser.tokens.is_empty() { Ok(Some(syntax)) } else { Err(parser.expected("an operator")) }
}

pub fn too_large(most: usize, what: &str) -> Diagnostic {
    Diagnostic::error(format!("this is over the limit of {most} {what}"))
        .hint("make metrics of its parts")
}

pub fn comparison(symbol: &str) -> Option<Comparison> {
    COMPARISONS.iter().find(|(known, _)| *known == symbol).map(|(_, comparison)| *comparison)
}

impl Parser<'_> {
    /// Takes operators that bind at least as tightly as `least`.
    fn expression(&mut self, least: u8) -> Parsed {
        self.depth += 1;
        if self.depth > MOST_NESTING {
            return Err(too_large(MOST_NESTING, "levels of nesting"));
        }
        let (mut left, mut has_compared) = (self.operand()?, false);
        while let Some((operation, rank)) = self.operator().filter(|(_, rank)| *rank >= least) {
            let is_comparison = matches!(operation, Operation::Compare(_));
            if is_comparison && std::mem::replace(&mut has_compared, true) {
                let problem = Diagnostic::error("comparisons cannot be chained");
                return Err(problem.hint("write `a < x AND x < b`"));
            }
            self.tokens.pop();
            let right = self.expression(rank + u8::from(operation != Operation::Power))?;
            left = Syntax::Apply(operation, vec![left, right]);
        }
        self.depth -= 1;
        Ok(left)
    }

    fn operator(&self) -> Option<(Operation, u8)> {
        let (_, text) = self.tokens.last()?;
        let operation = match text.to_lowercase().as_str() {
            "or" | "||" => Operation::Or,
            "and" | "&&" => Operation::And,
            "+" => Operation::Add,
            "-" => Operation::Subtract,
            "*" => Operation::Multiply,
            "/" => Operation::Divide,
            "^" => Operation::Power,
            "#" => return Some((Operation::Call("mod"), Operation::Divide.notation().1)),
            symbol => Operation::Compare(comparison(symbol)?),
        };
        Some((operation, operation.notation().1))
    }

    fn operand(&mut self) -> Parsed {
        for (word, operation) in [("not", Operation::Not), ("-", Operation::Negate)] {
            if self.take(word) {
                return Ok(Syntax::Apply(
                    operation,
                    vec![self.expression(operation.notation().1)?],
                ));
            }
        }
        while self.take("+") {}
        if self.take("(") {
            let inner = self.expression(LOOSEST)?;
            return self.expect(")").map(|()| inner);
        }
        if !self.is_at_call_of_three() && self.take("if") {
            let condition = self.expression(LOOSEST)?;
            self.expect("THEN")?;
            let then = self.expression(LOOSEST)?;
            let otherwise =
                if self.take("else") { self.expression(LOOSEST)? } else { Syntax::Number(0.0) };
            return Ok(Syntax::Apply(Operation::If, vec![condition, then, otherwise]));
        }
        let Some((token, text)) = self.tokens.pop_if(|(token, _)| *token != Token::Symbol) else {
            return Err(self.expected("a number or a name"));
        };
        match token {
            Token::Number if self.take("%") => {
                Err(Diagnostic::error(format!("`{text}%` could mean two things"))
                    .hint("write the number alone, on the scale that the metric has"))
            }
            Token::Number => (text.parse().ok().filter(|number: &f64| number.is_finite()))
                .map(Syntax::Number)
                .ok_or_else(|| {
                    Diagnostic::error(format!("`{text}` is too large")).hint("use larger units")
                }),
            Token::Word if self.take("(") => {
                let mut arguments = vec![self.expression(LOOSEST)?];
                while self.take(",") {
                    arguments.push(self.expression(LOOSEST)?);
                }
                self.expect(")").map(|()| Syntax::Call(text.to_owned(), arguments))
            }
            _ => Ok(Syntax::Name(text.to_owned())),
        }
    }

    /// Tells `if(a, b, c)` from `IF (a) THEN b`.
    fn is_at_call_of_three(&self) -> bool {
        let mut depth = 0;
        let inside = self.tokens.iter().rev().skip(1).map_while(|(_, text)| {
            depth += i32::from(*text == "(") - i32::from(*text == ")");
            (depth > 0).then_some((depth, *text))
        });
        inside.into_iter().any(|found| found == (1, ","))
    }

    fn take(&mut self, wanted: &str) -> bool {
        self.tokens.pop_if(|(_, text)| text.eq_ignore_ascii_case(wanted)).is_some()
    }

    fn expect(&mut self, wanted: &str) -> Result<(), Diagnostic> {
        if self.take(wanted) { Ok(()) } else { Err(self.expected(&format!("`{wanted}`"))) }
    }

    fn expected(&self, what: &str) -> Diagnostic {
        let found =
            self.tokens.last().map_or("the end".to_owned(), |(_, text)| format!("`{text}`"));
        Diagnostic::error(format!("expected {what}, found {found}")).hint(
            "look for a missing operator or bracket; a number has a decimal point and no unit",
        )
    }
}
