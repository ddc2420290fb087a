//! The members of what is declared: looked up, or computed and checked when first read.

use std::sync::Arc;

use foldhash::HashSet;

use super::arithmetic::Value;
use super::{Outcome, Stop, Translator, mistake};
use crate::ampl::atom::{Atom, ByTuple, Tuple, member, subscripted};
use crate::ampl::set::Set;
use crate::ampl::syntax::{Attributes, Expression, Form, Given, Role, Statement};
use crate::diagnostic::Position;
use crate::fleet::MetricName;

/// Beyond this depth of evaluation, a member is not computed on top of those that wait for it.
const DEEPEST: usize = 60;

#[derive(Default)]
pub struct Known {
    pub values: ByTuple<Value>,
    sets: ByTuple<Set>,
    /// A variable's place in the instance's families.
    pub family: Option<usize>,
    /// Whatever reads it is left out.
    pub has_failed: bool,
    /// Its members are quicker to compute again than to keep. So a sparse table does not fill up
    /// with copies of its default.
    is_quick: bool,
    /// Where in its data the last value was, and how far that was from the one before.
    last: usize,
    stride: usize,
}

impl Known {
    /// Loops read a table along a row or a column. Guessing the next place spares most hashing.
    fn find<'d, T>(&mut self, data: &'d ByTuple<T>, subscripts: &Tuple) -> Option<&'d T> {
        let guess = self.last.wrapping_add(self.stride);
        let guessed = data.get_index(guess).filter(|(key, _)| *key == subscripts);
        let (index, value) = match guessed {
            Some((_, value)) => (guess, value),
            None => data.get_full(subscripts).map(|(index, _, value)| (index, value))?,
        };
        (self.last, self.stride) = (index, index.wrapping_sub(self.last));
        Some(value)
    }
}

impl Translator<'_> {
    pub(super) fn read(
        &mut self,
        number: usize,
        subscripts: &Tuple,
        position: &Position,
    ) -> Outcome<Value> {
        let (statement, known) = (&self.statements[number], &self.known[number]);
        if known.has_failed {
            return Err(Stop::Unknown);
        } else if let Some(family) = known.family {
            let variable = self.instance.families[family].variable(subscripts);
            return variable
                .map(|it| Value::Number(it.into()))
                .ok_or_else(|| outside(statement, subscripts, position));
        } else if let Role::Param { data, .. } = &statement.role
            && let Some(given) = self.known[number].find(data, subscripts)
        {
            return Ok((&given.value).into());
        }
        let known = &self.known[number];
        let value = match known.values.get(subscripts) {
            Some(value) => value.clone(),
            None if known.is_quick && self.depth <= DEEPEST => {
                self.param_value(number, subscripts, position)?
            }
            None => {
                self.compute(number, subscripts, position)?;
                self.known[number].values.get(subscripts).cloned().ok_or(Stop::Unknown)?
            }
        };
        if let Value::Number(sum) = &value {
            self.spend(sum.terms().len(), position)?;
        }
        Ok(value)
    }

    pub(super) fn read_set(
        &mut self,
        number: usize,
        subscripts: &Tuple,
        position: &Position,
    ) -> Outcome<Set> {
        if self.known[number].has_failed {
            return Err(Stop::Unknown);
        } else if let Role::Set { data, .. } = &self.statements[number].role
            && let Some(given) = data.get(subscripts)
        {
            return Ok(Set::Listed(Arc::clone(&given.value)));
        } else if !self.known[number].sets.contains_key(subscripts) {
            self.compute(number, subscripts, position)?;
        }
        self.known[number].sets.get(subscripts).cloned().ok_or(Stop::Unknown)
    }

    /// Checks the data of a set or param against its declaration, and computes it if it is a single one.
    pub(super) fn check_members(&mut self, number: usize) -> Outcome<()> {
        let statement = &self.statements[number];
        let (is_single, position) = (statement.domain.entries.is_empty(), &statement.position);
        match &statement.role {
            Role::Param { attributes, data } => {
                let formula = attributes.value.as_deref().or(attributes.default.as_deref());
                let is_plain = attributes.within.is_empty()
                    && statement.domain.condition.is_none()
                    && attributes.bounds.iter().all(|(_, bound)| is_quick(bound, 0));
                self.known[number].is_quick =
                    !is_single && is_plain && formula.is_some_and(|it| is_quick(it, 4));
                for (subscripts, Given { value, position }) in data {
                    self.in_frame(statement, subscripts, position, |this| {
                        this.check_value(statement, attributes, value, position)
                    })?;
                }
                if is_single && (statement.is_used || !attributes.symbolic) {
                    let value = self.read(number, &Tuple::new(), position)?;
                    if let (Some(Atom::Number(value)), true) = (value.as_atom(), statement.is_used)
                    {
                        self.instance.params.insert(statement.name.clone(), value);
                    }
                }
            }
            Role::Set { attributes, data, .. } => {
                for (subscripts, Given { value, position }) in data {
                    self.in_frame(statement, subscripts, position, |this| {
                        this.check_set(
                            statement,
                            attributes,
                            &Set::Listed(Arc::clone(value)),
                            position,
                        )
                    })?;
                }
                if is_single && statement.is_used {
                    self.read_set(number, &Tuple::new(), position)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The outermost call keeps a stack of the members that deeper ones have put off.
    fn compute(&mut self, number: usize, subscripts: &Tuple, position: &Position) -> Outcome<()> {
        if self.is_computing_member {
            return match self.depth > DEEPEST {
                true => Err(Stop::Needs(number, subscripts.clone().into())),
                false => self.compute_now(number, subscripts, position),
            };
        }
        let depth = std::mem::take(&mut self.depth);
        self.is_computing_member = true;
        let outcome = match self.compute_now(number, subscripts, position) {
            Err(Stop::Needs(..)) => self.compute_in_turn((number, subscripts.clone()), position),
            outcome => outcome,
        };
        (self.is_computing_member, self.depth) = (false, depth);
        outcome
    }

    fn compute_in_turn(&mut self, first: (usize, Tuple), position: &Position) -> Outcome<()> {
        let (mut waiting, mut is_waiting) = (vec![first], HashSet::default());
        while let Some((number, subscripts)) = waiting.last().cloned() {
            match self.compute_now(number, &subscripts, position) {
                Err(Stop::Needs(number, subscripts)) => {
                    let statement = &self.statements[number];
                    self.store(8 + subscripts.len(), &statement.position)?;
                    if !is_waiting.insert((number, subscripts.clone())) {
                        let name = subscripted(&statement.name, &subscripts);
                        let hint = "give the recursion an end, with `if … then … else`";
                        return Err(mistake(
                            &statement.position,
                            format!("`{name}` is defined by itself"),
                            hint,
                        ));
                    }
                    waiting.push((number, *subscripts));
                }
                outcome => _ = outcome.map(|()| waiting.pop())?,
            }
        }
        Ok(())
    }

    fn compute_now(
        &mut self,
        number: usize,
        subscripts: &Tuple,
        position: &Position,
    ) -> Outcome<()> {
        let statement = &self.statements[number];
        let size = if let Role::Set { attributes, .. } = &statement.role {
            let set = self.in_frame(statement, subscripts, position, |this| {
                let set = this.set(formula(statement, attributes, subscripts, position)?)?;
                this.check_set(statement, attributes, &set, &statement.position).map(|()| set)
            })?;
            let size = if let Set::Listed(members) = &set {
                members.iter().map(|it| 2 + it.len()).sum()
            } else {
                0
            };
            self.known[number].sets.insert(subscripts.clone(), set);
            size
        } else {
            let value = self.param_value(number, subscripts, position)?;
            let size = if let Value::Number(sum) = &value { sum.terms().len() } else { 0 };
            self.known[number].values.insert(subscripts.clone(), value);
            size
        };
        self.store(2 + subscripts.len() + size, position)
    }

    fn param_value(
        &mut self,
        number: usize,
        subscripts: &Tuple,
        position: &Position,
    ) -> Outcome<Value> {
        let statement = &self.statements[number];
        let Role::Param { attributes, .. } = &statement.role else { return Err(Stop::Unknown) };
        let measured =
            statement.is_metric().then(|| self.metrics.get(&MetricName::new(&statement.name)));
        self.in_frame(statement, subscripts, position, |this| {
            let value = match measured {
                Some(Some(measured)) if measured.is_nan() => return Err(Stop::Unknown),
                Some(Some(measured)) => Value::Number((*measured).into()),
                Some(None) if attributes.default.is_none() => return Err(Stop::Unknown),
                _ => this.value(formula(statement, attributes, subscripts, position)?)?,
            };
            let value = match value {
                _ if attributes.symbolic => value,
                value => Value::Number(value.into_linear(&statement.position)?.merged()),
            };
            if let Some(atom) = value.as_atom() {
                this.check_value(statement, attributes, &atom, &statement.position)?;
            }
            Ok(value)
        })
    }

    /// Runs `body` with the statement's dummies set to these subscripts, which must be in its domain.
    fn in_frame<T>(
        &mut self,
        statement: &Statement,
        subscripts: &[Atom],
        position: &Position,
        body: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let outer = std::mem::replace(&mut self.frame, self.dummies.len());
        self.depth += 2;
        let outcome = self.bind(&statement.domain, subscripts).and_then(|is_inside| {
            if is_inside { body(self) } else { Err(outside(statement, subscripts, position)) }
        });
        self.depth -= 2;
        self.dummies.truncate(self.frame);
        self.frame = outer;
        outcome
    }

    fn check_value(
        &mut self,
        statement: &Statement,
        attributes: &Attributes,
        value: &Atom,
        position: &Position,
    ) -> Outcome<()> {
        let mut demand = match value {
            Atom::Text(_) if !attributes.symbolic => Some("a number".to_owned()),
            Atom::Number(number) if attributes.binary && *number != 0.0 && *number != 1.0 => {
                Some("0 or 1".to_owned())
            }
            Atom::Number(number) if attributes.integer && number.floor() != *number => {
                Some("a whole number".to_owned())
            }
            _ => None,
        };
        for (relation, bound) in &attributes.bounds {
            match self.atom(bound) {
                Ok(bound) if !relation.holds(value, &bound) => {
                    _ = demand.get_or_insert(format!("{} {bound}", relation.words()))
                }
                Ok(_) | Err(Stop::Unknown) => {}
                Err(stop) => return Err(stop),
            }
        }
        for set in &attributes.within {
            if !self.contains(set, std::slice::from_ref(value))? {
                demand.get_or_insert(format!("in the set at {}", set.position));
            }
        }
        demand.map_or(Ok(()), |demand| {
            let name = subscripted(&statement.name, &self.subscripts());
            let hint = "correct the value, or loosen the declaration";
            Err(mistake(position, format!("`{name}` is {value}, but must be {demand}"), hint))
        })
    }

    fn check_set(
        &mut self,
        statement: &Statement,
        attributes: &Attributes,
        set: &Set,
        position: &Position,
    ) -> Outcome<()> {
        for outer in &attributes.within {
            let members = self.list(set.clone(), position)?;
            if let Some(stray) = self.first_outside(members.iter(), outer)? {
                let name = subscripted(&statement.name, &self.subscripts());
                let message = format!(
                    "`{name}` has the member `{}`, which is not in the set at {}",
                    member(stray),
                    outer.position
                );
                return Err(mistake(
                    position,
                    message,
                    "correct the member, or loosen the declaration",
                ));
            }
        }
        Ok(())
    }
}

fn formula<'a>(
    statement: &Statement,
    attributes: &'a Attributes,
    subscripts: &[Atom],
    position: &Position,
) -> Outcome<&'a Expression> {
    attributes.value.as_deref().or(attributes.default.as_deref()).ok_or_else(|| {
        let name = subscripted(&statement.name, subscripts);
        mistake(
            position,
            format!("`{name}` has no value"),
            "give it one in a data section, or a `default`",
        )
    })
}

/// Arithmetic on a few numbers and dummies.
fn is_quick(formula: &Expression, depth: usize) -> bool {
    match &formula.form {
        Form::Literal(_) | Form::Dummy(_) => true,
        Form::Chain(first, rest) if depth > 0 && rest.len() < 4 => {
            is_quick(first, depth - 1)
                && rest.iter().all(|(_, operand)| is_quick(operand, depth - 1))
        }
        _ => false,
    }
}

fn outside(statement: &Statement, subscripts: &[Atom], position: &Position) -> Stop {
    let name = subscripted(&statement.name, subscripts);
    let hint =
        format!("its subscripts are outside the domain that is declared at {}", statement.position);
    mistake(position, format!("there is no `{name}`"), &hint)
}
