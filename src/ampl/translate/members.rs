//! The members of what is declared: looked up, or computed and checked when first read.

use std::sync::Arc;

use foldhash::HashSet;

use super::arithmetic::Value;
use super::sets::Set;
use super::{Outcome, Stop, Translator, mistake};
use crate::ampl::atom::{Atom, ByTuple, Tuple, member, subscripted};
use crate::ampl::syntax::{Attributes, Form, Given, Role, Statement};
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
            && let Some(given) = data.get(subscripts)
        {
            return Ok((&given.value).into());
        }
        let value = match (known.values.get(subscripts), &statement.role) {
            (Some(value), _) => value.clone(),
            (None, Role::Param { attributes, .. }) => {
                self.compute(number, subscripts, position)?;
                match (self.known[number].values.get(subscripts), attributes.default.as_deref()) {
                    (Some(value), _) => value.clone(),
                    (None, default) => self.value(default.ok_or(Stop::Unknown)?)?,
                }
            }
            _ => return Err(Stop::Unknown),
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
            Err(Stop::Needs(..)) => {
                self.is_catching_up = true;
                self.compute_in_turn((number, subscripts.clone()), position)
            }
            outcome => outcome,
        };
        (self.is_computing_member, self.is_catching_up, self.depth) = (false, false, depth);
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
        let (Role::Param { attributes, .. } | Role::Set { attributes, .. }) = &statement.role
        else {
            return Err(Stop::Unknown);
        };
        let measured =
            statement.is_metric().then(|| self.metrics.get(&MetricName::new(&statement.name)));
        let formula = attributes.value.as_deref().or(attributes.default.as_deref());
        self.in_frame(statement, subscripts, position, |this| {
            let value = match (measured, formula) {
                (Some(Some(measured)), _) => Value::Number((*measured).into()),
                (Some(None), None) => return Err(Stop::Unknown),
                (None, None) => {
                    let name = subscripted(&statement.name, subscripts);
                    let hint = "give it one in a data section, or a `default`";
                    return Err(mistake(position, format!("`{name}` has no value"), hint));
                }
                (_, Some(formula)) if matches!(statement.role, Role::Set { .. }) => {
                    let set = this.set(formula)?;
                    this.check_set(statement, attributes, &set, &statement.position)?;
                    if let Set::Listed(members) = &set {
                        this.store(members.iter().map(|member| 2 + member.len()).sum(), position)?;
                    }
                    this.store(2 + subscripts.len(), position)?;
                    this.known[number].sets.insert(subscripts.clone(), set);
                    return Ok(());
                }
                (_, Some(formula)) => this.value(formula)?,
            };
            let value = match value {
                _ if attributes.symbolic => value,
                value => Value::Number(value.into_linear(&statement.position)?.merged()),
            };
            if let Some(atom) = value.as_atom() {
                this.check_value(statement, attributes, &atom, &statement.position)?;
            }
            // A sparse table would fill up with copies of its default. But what was put off is awaited.
            if !has_plain_default(attributes) || subscripts.is_empty() || this.is_catching_up {
                let terms = if let Value::Number(sum) = &value { sum.terms().len() } else { 0 };
                this.store(2 + subscripts.len() + terms, position)?;
                this.known[number].values.insert(subscripts.clone(), value);
            }
            Ok(())
        })
    }

    /// Runs `body` with the statement's dummies set to these subscripts, which must be in its domain.
    fn in_frame(
        &mut self,
        statement: &Statement,
        subscripts: &[Atom],
        position: &Position,
        body: impl FnOnce(&mut Self) -> Outcome<()>,
    ) -> Outcome<()> {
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

fn has_plain_default(attributes: &Attributes) -> bool {
    attributes.value.is_none()
        && attributes.default.as_ref().is_some_and(|it| matches!(it.form, Form::Literal(_)))
}

fn outside(statement: &Statement, subscripts: &[Atom], position: &Position) -> Stop {
    let name = subscripted(&statement.name, subscripts);
    let hint =
        format!("its subscripts are outside the domain that is declared at {}", statement.position);
    mistake(position, format!("there is no `{name}`"), &hint)
}
