//! Tokens. Lexing never fails: what fits nothing becomes a token for the parser to report.

use logos::{Lexer, Logos};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Logos)]
#[logos(skip r"\s+")]
#[logos(skip(r"#[^\r\n]*", allow_greedy = true))]
pub enum Token {
    /// Keywords too, as AMPL reserves few words. Dots are part of a name.
    #[regex(r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*")]
    Name,
    #[regex(r"([0-9]+|[0-9]*\.[0-9]+|[0-9]+\.)([eE][+-]?[0-9]+)?")]
    Number,
    #[regex(r#""[^"\n]*"|'[^'\n]*'"#)]
    Text,
    #[token("s.t.")]
    SubjectTo,
    #[token("/*", block_comment)]
    UnclosedComment,
    #[token("+")]
    Plus,
    #[token("-")]
    Minus,
    #[token("*")]
    Times,
    #[token("/")]
    Divide,
    #[token("^")]
    #[token("**")]
    Power,
    #[token("<=")]
    AtMost,
    #[token(">=")]
    AtLeast,
    #[token("=")]
    #[token("==")]
    Equal,
    #[token("<")]
    #[token(">")]
    #[token("<>")]
    #[token("!=")]
    StrictComparison,
    #[token(":=")]
    Assign,
    #[token(":")]
    Colon,
    #[token(";")]
    Semicolon,
    #[token(",")]
    Comma,
    #[token("(")]
    OpenParen,
    #[token(")")]
    CloseParen,
    #[token("[")]
    OpenBracket,
    #[token("]")]
    CloseBracket,
    #[token("{")]
    OpenBrace,
    Unknown,
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Lexeme<'a> {
    pub token: Token,
    pub text: &'a str,
    pub offset: usize,
}

/// The last lexeme is always `End`.
pub fn lex(text: &str) -> Vec<Lexeme<'_>> {
    let lexemes = Token::lexer(text).spanned().map(|(token, span)| Lexeme {
        token: token.unwrap_or(Token::Unknown),
        offset: span.start,
        text: text.get(span).unwrap_or_default(),
    });
    lexemes.chain([Lexeme { token: Token::End, text: "", offset: text.trim_end().len() }]).collect()
}

fn block_comment(lexer: &mut Lexer<Token>) -> logos::Filter<()> {
    let rest = lexer.remainder();
    let end = rest.find("*/");
    lexer.bump(end.map_or(rest.len(), |end| end + 2));
    if end.is_some() { logos::Filter::Skip } else { logos::Filter::Emit(()) }
}
