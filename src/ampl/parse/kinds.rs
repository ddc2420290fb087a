//! Checks that an expression is of the kind that its place asks for.
//!
//! Each check hands the expression back; after a mistake, in a state that no later check objects to.

use super::{Parsed, Parser};
use crate::ampl::syntax::{Expression, Form, Kind};
use crate::diagnostic::{Diagnostic, Position, count};

impl Kind {
    /// Of a set's members, or of a member; 0 if any would do.
    pub fn dimension(self) -> usize {
        match self {
            Self::Set(dimension) | Self::Tuple(dimension) => dimension,
            Self::Scalar => 1,
            Self::Logical | Self::Unknown => 0,
        }
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Scalar | Self::Unknown => "a single value",
            Self::Logical => "a condition",
            Self::Tuple(_) => "a tuple",
            Self::Set(_) => "a set",
        }
    }
}

impl Parser<'_> {
    pub(super) fn make(
        &mut self,
        position: Position,
        kind: Kind,
        form: Form,
    ) -> Parsed<Expression> {
        self.grow()?;
        let any = |parts: &[Expression]| parts.iter().any(|part| part.varies);
        let varies = match &form {
            Form::Literal(_) | Form::Dummy(_) | Form::Reference(..) | Form::Indexed(_) => false,
            Form::BuiltIn(built_in, _) => built_in.is_variable(),
            Form::Negative(only) | Form::Not(only) | Form::Iterated(_, _, only) => only.varies,
            Form::Chain(first, rest) => first.varies || rest.iter().any(|(_, it)| it.varies),
            Form::Comparison(first, rest) => first.varies || rest.iter().any(|(_, it)| it.varies),
            Form::Interval(ends) => any(&**ends),
            Form::Call(_, parts)
            | Form::If(parts)
            | Form::Tuple(parts)
            | Form::Listed(parts)
            | Form::Range(parts) => any(parts),
        };
        Ok(Expression { position, kind, varies, form })
    }

    pub(super) fn scalar(&mut self, expression: Expression) -> Expression {
        self.of_kind(expression, Kind::Scalar, |kind| kind == Kind::Scalar)
    }

    /// A number counts as true unless it is zero.
    pub(super) fn logical(&mut self, expression: Expression) -> Expression {
        self.of_kind(expression, Kind::Logical, |kind| matches!(kind, Kind::Logical | Kind::Scalar))
    }

    pub(super) fn member(&mut self, expression: Expression) -> Expression {
        self.of_kind(expression, Kind::Scalar, |kind| matches!(kind, Kind::Scalar | Kind::Tuple(_)))
    }

    pub(super) fn fixed_set(&mut self, expression: Expression) -> Expression {
        if expression.varies {
            let hint = "index over the most that it can be, and switch the rest off: \
                        `var x {i in 1..10};` with `off {i in 1..10}: i > n ==> x[i] = 0;`";
            let problem = Diagnostic::error("an index set cannot depend on a variable");
            self.report(problem.at(&expression.position).hint(hint));
            return Expression { kind: Kind::Unknown, varies: false, ..expression };
        }
        self.of_kind(expression, Kind::Set(0), |kind| matches!(kind, Kind::Set(_)))
    }

    pub(super) fn fixed_scalar(&mut self, expression: Expression, place: &str) -> Expression {
        let expression = self.scalar(expression);
        self.fixed(expression, place)
    }

    pub(super) fn fixed(&mut self, expression: Expression, place: &str) -> Expression {
        if expression.varies {
            let problem = Diagnostic::error(format!("{place} cannot depend on a variable"));
            self.report(problem.at(&expression.position));
        }
        Expression { varies: false, ..expression }
    }

    /// The dimension that both have.
    pub(super) fn same_dimension(&mut self, dimension: usize, other: &Expression) -> usize {
        let found = other.kind.dimension();
        if dimension != 0 && found != 0 && dimension != found {
            let problem = format!(
                "expected members with {}, but here they have {found}",
                count(dimension, "part")
            );
            self.report(Diagnostic::error(problem).at(&other.position));
        }
        if dimension == 0 { found } else { dimension }
    }

    fn of_kind(
        &mut self,
        expression: Expression,
        wanted: Kind,
        fits: fn(Kind) -> bool,
    ) -> Expression {
        if fits(expression.kind) || expression.kind == Kind::Unknown {
            return expression;
        }
        let message = format!("expected {}, found {}", wanted.noun(), expression.kind.noun());
        let problem = Diagnostic::error(message).hint(match (wanted, expression.kind) {
            (Kind::Scalar, Kind::Logical) => "`if … then 1` makes a number of it",
            (Kind::Scalar, Kind::Set(_)) => "`card(…)` counts its members",
            (Kind::Set(_), Kind::Scalar) => "declare a `set`, or write a range such as `1..n`",
            _ => "check the brackets, commas and operators around it",
        });
        // That a param is no set explains why it lacks its subscripts, too.
        self.model.problems.pop_if(|last| {
            last.position.as_ref() == Some(&expression.position)
                && matches!(expression.form, Form::Reference(..))
        });
        self.report(problem.at(&expression.position));
        Expression { kind: Kind::Unknown, ..expression }
    }
}
