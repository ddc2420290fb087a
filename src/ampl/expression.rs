//! The grammar of expressions. From loose to tight: `+ -`, `* /`, a sign, `^`.

use super::lexer::Token;
use super::parser::{Parsed, Parser};
use super::syntax::{Expression, ExpressionKind, Factor, Sign};
use crate::diagnostic::Diagnostic;

/// Keeps the recursion here, and in evaluation, well inside a thread's stack.
const DEEPEST_NESTING: usize = 100;

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Parsed<Expression> {
        let first = self.product()?;
        if self.peek_sign().is_none() {
            return Ok(first);
        }
        let position = first.position.clone();
        let mut terms = vec![(Sign::Plus, first)];
        while let Some(sign) = self.peek_sign() {
            self.advance();
            terms.push((sign, self.product()?));
        }
        Ok(Expression { position, kind: ExpressionKind::Sum(terms) })
    }

    fn peek_sign(&self) -> Option<Sign> {
        match self.peek().token {
            Token::Plus => Some(Sign::Plus),
            Token::Minus => Some(Sign::Minus),
            _ => None,
        }
    }

    fn product(&mut self) -> Parsed<Expression> {
        let first = self.signed()?;
        let mut factors = Vec::new();
        while let token @ (Token::Times | Token::Divide) = self.peek().token {
            self.advance();
            factors.push((
                if token == Token::Times { Factor::Times } else { Factor::Over },
                self.signed()?,
            ));
        }
        if factors.is_empty() {
            return Ok(first);
        }
        Ok(Expression {
            position: first.position.clone(),
            kind: ExpressionKind::Product(first.into(), factors),
        })
    }

    /// Every cycle of the grammar passes through here, so this is where depth is counted.
    fn signed(&mut self) -> Parsed<Expression> {
        let position = self.position();
        self.depth += 1;
        if self.depth > DEEPEST_NESTING {
            let problem =
                Diagnostic::error(format!("this expression nests over {DEEPEST_NESTING} deep"));
            return Err(problem.at(&position).hint("give a part of it a name of its own"));
        }
        let expression = match self.peek_sign() {
            Some(sign) => {
                self.advance();
                Expression { position, kind: ExpressionKind::Sum(vec![(sign, self.signed()?)]) }
            }
            None => match (self.atom()?, self.eat(Token::Power)) {
                (base, true) => Expression {
                    position,
                    kind: ExpressionKind::Call("^".into(), vec![base, self.signed()?]),
                },
                (atom, false) => atom,
            },
        };
        self.depth -= 1;
        Ok(expression)
    }

    fn atom(&mut self) -> Parsed<Expression> {
        let position = self.position();
        let kind = match self.peek().token {
            Token::Number => {
                ExpressionKind::Number(self.advance().text.parse().unwrap_or(f64::NAN))
            }
            Token::Name if !self.at_reserved_word() => {
                let name = self.advance().text.to_owned();
                if self.eat(Token::OpenParen) {
                    ExpressionKind::Call(name, self.arguments()?)
                } else {
                    ExpressionKind::Name(name)
                }
            }
            Token::OpenParen => {
                self.advance();
                let inner = self.expression()?;
                self.expect(Token::CloseParen, "`)`")?;
                inner.kind
            }
            _ => return Err(self.unexpected("a number or a name")),
        };
        Ok(Expression { position, kind })
    }

    fn arguments(&mut self) -> Parsed<Vec<Expression>> {
        let mut arguments = vec![self.expression()?];
        while self.eat(Token::Comma) {
            arguments.push(self.expression()?);
        }
        self.expect(Token::CloseParen, "`)`")?;
        Ok(arguments)
    }
}
