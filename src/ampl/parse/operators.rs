//! Expressions with operators, by precedence climbing.

use super::{Parsed, Parser};
use crate::ampl::lexer::Token;
use crate::ampl::limits;
use crate::ampl::syntax::{Expression, Form, Kind, Operator};

/// From the loosest to the tightest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Iff,
    Implies,
    Or,
    And,
    Comparison,
    Union,
    Inter,
    Cross,
    Range,
    Join,
    Sum,
    Product,
    Power,
}

impl Rank {
    fn tighter(self) -> Self {
        match self {
            Self::Iff => Self::Implies,
            Self::Implies => Self::Or,
            Self::Or => Self::And,
            Self::And => Self::Comparison,
            Self::Comparison => Self::Union,
            Self::Union => Self::Inter,
            Self::Inter => Self::Cross,
            Self::Cross => Self::Range,
            Self::Range => Self::Join,
            Self::Join => Self::Sum,
            Self::Sum => Self::Product,
            // `2^3^2` is `2^(3^2)`.
            Self::Product | Self::Power => Self::Power,
        }
    }
}

fn operator(text: &str) -> Option<(Rank, Operator)> {
    Some(match text {
        "^" | "**" => (Rank::Power, Operator::Power),
        "*" => (Rank::Product, Operator::Times),
        "/" => (Rank::Product, Operator::Divide),
        "div" => (Rank::Product, Operator::Div),
        "mod" => (Rank::Product, Operator::Mod),
        "+" => (Rank::Sum, Operator::Plus),
        "-" => (Rank::Sum, Operator::Minus),
        "less" => (Rank::Sum, Operator::Less),
        "&" => (Rank::Join, Operator::Join),
        "cross" => (Rank::Cross, Operator::Cross),
        "inter" => (Rank::Inter, Operator::Inter),
        "union" => (Rank::Union, Operator::Union),
        "diff" => (Rank::Union, Operator::Diff),
        "symdiff" => (Rank::Union, Operator::SymDiff),
        "and" | "&&" => (Rank::And, Operator::And),
        "or" | "||" => (Rank::Or, Operator::Or),
        "<==>" => (Rank::Iff, Operator::Iff),
        _ => return None,
    })
}

impl Parser<'_> {
    /// One whose operators are all at least as tight as `loosest`.
    pub(super) fn expression(&mut self, loosest: Rank) -> Parsed<Expression> {
        let outer = self.depth;
        self.depth += 1;
        self.within(limits::NESTING, self.depth)?;
        let mut left = self.operand()?;
        let mut last = None;
        while let Some(rank) = self.next_rank().filter(|rank| *rank >= loosest) {
            // `a in S in T in …` would grow a deep tree without any recursion here.
            self.depth += usize::from(last.is_some_and(|last| rank >= last));
            last = Some(rank);
            left = match rank {
                Rank::Comparison => self.comparison(left),
                Rank::Implies => self.implication(left),
                Rank::Range => self.range(left),
                _ => self.chain(left, rank),
            }?;
        }
        self.depth = outer;
        Ok(left)
    }

    pub(super) fn scalar_at(&mut self, loosest: Rank) -> Parsed<Expression> {
        self.expression(loosest).map(|expression| self.scalar(expression))
    }

    pub(super) fn condition_at(&mut self, loosest: Rank) -> Parsed<Expression> {
        self.expression(loosest).map(|expression| self.logical(expression))
    }

    fn next_rank(&self) -> Option<Rank> {
        let second = || self.after(self.next);
        match (self.next.token, self.next.text) {
            (Token::Relation(_), _) | (_, "in" | "within") => Some(Rank::Comparison),
            (_, "not" | "!") => {
                matches!(second().text, "in" | "within").then_some(Rank::Comparison)
            }
            // MathProg allows `x, <= 5`.
            (_, ",") => matches!(second().token, Token::Relation(_)).then_some(Rank::Comparison),
            (_, "==>" | "<==") => Some(Rank::Implies),
            (_, "..") => Some(Rank::Range),
            (_, text) => operator(text).map(|(rank, _)| rank),
        }
    }

    fn chain(&mut self, first: Expression, rank: Rank) -> Parsed<Expression> {
        let checked = |parser: &mut Self, operand| match rank {
            Rank::Iff | Rank::Or | Rank::And => parser.logical(operand),
            Rank::Union | Rank::Inter | Rank::Cross => parser.fixed_set(operand),
            Rank::Join => parser.fixed_scalar(operand, "a text"),
            _ => parser.scalar(operand),
        };
        let (first, mut rest) = (checked(self, first), Vec::new());
        let (mut dimension, position) = (first.kind.dimension(), first.position.clone());
        while let Some((_, operator)) = operator(self.next.text).filter(|(own, _)| *own == rank) {
            self.advance();
            let operand = self.expression(rank.tighter())?;
            let operand = checked(self, operand);
            dimension = match rank {
                Rank::Cross => dimension.max(1) + operand.kind.dimension().max(1),
                Rank::Union | Rank::Inter => self.same_dimension(dimension, &operand),
                _ => 0,
            };
            self.within(limits::DIMENSIONS, dimension)?;
            rest.push((operator, operand));
        }
        let kind = match rank {
            Rank::Iff | Rank::Or | Rank::And => Kind::Logical,
            Rank::Union | Rank::Inter | Rank::Cross => Kind::Set(dimension),
            _ => Kind::Scalar,
        };
        self.make(position, kind, Form::Chain(first.into(), rest))
    }

    fn comparison(&mut self, left: Expression) -> Parsed<Expression> {
        if self.next.token == Token::Name || self.is("!") {
            return self.membership(left);
        }
        let (left, mut rest) = (self.scalar(left), Vec::new());
        while self.next_rank() == Some(Rank::Comparison) {
            self.take(",");
            let Token::Relation(relation) = self.next.token else { break };
            self.advance();
            rest.push((relation, self.scalar_at(Rank::Union)?));
        }
        self.make(left.position.clone(), Kind::Logical, Form::Comparison(left.into(), rest))
    }

    fn membership(&mut self, left: Expression) -> Parsed<Expression> {
        let is_negated = self.take("not") || self.take("!");
        let (operator, left) = match self.advance().text {
            "in" => (Operator::In, self.member(left)),
            _ => (Operator::Within, self.fixed_set(left)),
        };
        let set = self.expression(Rank::Union)?;
        let set = self.fixed_set(set);
        self.same_dimension(left.kind.dimension(), &set);
        let test = self.logic(left, operator, set)?;
        if is_negated { self.negation(test) } else { Ok(test) }
    }

    /// `a ==> b else c` is read as `if a then b else c`.
    fn implication(&mut self, left: Expression) -> Parsed<Expression> {
        let (left, is_forwards) = (self.logical(left), self.advance().text == "==>");
        let right = self.condition_at(Rank::Implies)?;
        let (condition, consequence) = if is_forwards { (left, right) } else { (right, left) };
        if is_forwards && self.take("else") {
            let (position, otherwise) =
                (condition.position.clone(), self.condition_at(Rank::Implies)?);
            return self.make(
                position,
                Kind::Logical,
                Form::If(vec![condition, consequence, otherwise]),
            );
        }
        let unless = self.negation(condition)?;
        self.logic(unless, Operator::Or, consequence)
    }

    fn range(&mut self, from: Expression) -> Parsed<Expression> {
        self.advance();
        let mut parts = vec![self.scalar(from), self.scalar_at(Rank::Join)?];
        if self.take("by") {
            parts.push(self.scalar_at(Rank::Join)?);
        }
        self.make(parts[0].position.clone(), Kind::Set(1), Form::Range(parts))
    }

    fn logic(
        &mut self,
        left: Expression,
        operator: Operator,
        right: Expression,
    ) -> Parsed<Expression> {
        self.make(
            left.position.clone(),
            Kind::Logical,
            Form::Chain(left.into(), vec![(operator, right)]),
        )
    }

    pub(super) fn negation(&mut self, condition: Expression) -> Parsed<Expression> {
        self.make(condition.position.clone(), Kind::Logical, Form::Not(condition.into()))
    }
}
