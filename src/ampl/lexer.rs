//! Tokens. Lexing never fails: what fits nothing becomes a token for the parser to report.

use logos::{Lexer, Logos};

use super::syntax::Relation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Logos)]
#[logos(skip r"\s+")]
#[logos(skip(r"#[^\r\n]*", allow_greedy = true))]
pub enum Token {
    /// Keywords too, as AMPL reserves few words. Dots are part of a name.
    #[regex(r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*")]
    #[token("s.t.")]
    Name,
    /// With its unit, if it has one.
    #[regex(r"\.?[0-9]", rest_of_number)]
    Number,
    #[regex(r#"("[^"\n]*")+|('[^'\n]*')+"#)]
    Text,
    #[token("/*", block_comment)]
    UnclosedComment,
    #[token("<", |_| Relation::Below)]
    #[token("<=", |_| Relation::AtMost)]
    #[token("=", |_| Relation::Equal)]
    #[token("==", |_| Relation::Equal)]
    #[token(">=", |_| Relation::AtLeast)]
    #[token(">", |_| Relation::Above)]
    #[token("<>", |_| Relation::Unequal)]
    #[token("!=", |_| Relation::Unequal)]
    Relation(Relation),
    #[regex(r"[-+*/^&!:;,.()\[\]{}]|\*\*|:=|\.\.|&&|\|\||==>|<==|<==>")]
    Mark,
    /// A name or a number in a data section.
    Word,
    Unknown,
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Lexeme<'a> {
    pub token: Token,
    pub text: &'a str,
    pub offset: usize,
}

/// In a data section `San-Diego` and `18REG` are single words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Model,
    Data,
}

impl<'a> Lexeme<'a> {
    /// The first one at or after `offset`.
    pub fn at(text: &'a str, offset: usize, section: Section) -> Self {
        let mut lexer = Token::lexer(text);
        lexer.bump(offset);
        let Some(token) = lexer.next() else {
            return Self { token: Token::End, text: "", offset: text.len() };
        };
        let offset = lexer.span().start;
        if section == Section::Data {
            let rest = &text[offset..];
            let word = rest.find(|c: char| !c.is_alphanumeric() && !"_+-.".contains(c));
            if word != Some(0) {
                return Self {
                    token: Token::Word,
                    text: &rest[..word.unwrap_or(rest.len())],
                    offset,
                };
            }
        }
        Self { token: token.unwrap_or(Token::Unknown), text: lexer.slice(), offset }
    }

    pub fn end(self) -> usize {
        self.offset + self.text.len()
    }

    /// What a quoted text says.
    pub fn unquoted(self) -> String {
        let (quote, inner) = (&self.text[..1], &self.text[1..self.text.len() - 1]);
        inner.replace(&quote.repeat(2), quote)
    }
}

/// `1..n` is a range, and not `1.` and a stray dot.
fn rest_of_number(lexer: &mut Lexer<Token>) {
    while let [next, rest @ ..] = lexer.remainder().as_bytes() {
        let belongs = match next {
            b'.' => rest.first() != Some(&b'.'),
            b'+' | b'-' => lexer.slice().ends_with(['e', 'E']),
            _ => next.is_ascii_alphanumeric(),
        };
        if !belongs {
            break;
        }
        lexer.bump(1);
    }
}

fn block_comment(lexer: &mut Lexer<Token>) -> logos::Filter<()> {
    let rest = lexer.remainder();
    let end = rest.find("*/");
    lexer.bump(end.map_or(rest.len(), |end| end + 2));
    if end.is_some() { logos::Filter::Skip } else { logos::Filter::Emit(()) }
}
