//! Spells out variables, constraints and objectives.

use super::arithmetic::{Value, not_finite};
use super::{Outcome, Stop, Translator, mistake, unless_unknown, within};
use crate::ampl::atom::{Tuples, member, subscripted};
use crate::ampl::instance::{Constraint, Family, Objective};
use crate::ampl::limits;
use crate::ampl::set::{Product, Set};
use crate::ampl::syntax::{
    Attributes, Expression, Form, Indexing, Iteration, Operator, Relation, Statement,
};
use crate::diagnostic::Position;
use crate::solver::{Goal, Linear, Row, Sense, Variable, VariableId};

/// HiGHS takes larger factors for infinite, and refuses the program.
const LARGEST_FACTOR: f64 = 1e15;

impl Translator<'_> {
    pub(super) fn add_variables(&mut self, number: usize, attributes: &Attributes) -> Outcome<()> {
        let Statement { domain, position, .. } = &self.statements[number];
        let first = VariableId(self.instance.problem.program.variables.len());
        let members = self.members(domain, position)?;
        within(limits::VARIABLES, first.0.saturating_add(members.len()), position)?;
        let variable = match attributes.binary {
            true => Variable::SWITCH,
            false => Variable { integer: attributes.integer, ..Variable::FREE },
        };
        let (family, len) = (self.instance.families.len(), members.len());
        self.instance.problem.program.variables.resize(first.0 + len, variable);
        self.instance.families.push(Family { statement: number, first, members });
        self.known[number].family = Some(family);
        if attributes.bounds.is_empty()
            && attributes.within.is_empty()
            && attributes.value.is_none()
        {
            return Ok(());
        }
        for index in 0..len {
            self.dummies.clear();
            self.dummies.extend(self.instance.families[family].members.get(index));
            self.labelled(number, |this| this.restrict(VariableId(first.0 + index), attributes))?;
        }
        Ok(())
    }

    fn members(&mut self, domain: &Indexing, position: &Position) -> Outcome<Product> {
        if let Some(product) = self.product(domain)? {
            let listed = product.factors.iter().filter(|(set, _)| matches!(set, Set::Listed(_)));
            self.store(
                listed.map(|(set, dimension)| set.len().unwrap_or(0) * dimension).sum(),
                position,
            )?;
            return Ok(product);
        }
        let mut members = Tuples::default();
        self.each(domain, &mut |this| {
            this.store(this.dummies.len(), position)?;
            members.insert(this.subscripts());
            within(limits::VARIABLES, members.len(), position)
        })?;
        Ok(Product { factors: vec![(Set::Listed(members.into()), domain.dimension())] })
    }

    /// A bound that depends on a variable becomes a constraint.
    fn restrict(&mut self, id: VariableId, attributes: &Attributes) -> Outcome<()> {
        let bounds = attributes.bounds.iter().map(|(relation, bound)| (*relation, bound));
        for (relation, bound) in
            bounds.chain(attributes.value.as_deref().map(|it| (Relation::Equal, it)))
        {
            let outcome = self.linear(bound).and_then(|value| {
                let variable = &mut self.instance.problem.program.variables[id.0];
                match (relation, value.as_constant()) {
                    (Relation::AtLeast, Some(low)) if low < f64::INFINITY => {
                        variable.lower = variable.lower.max(low)
                    }
                    (Relation::AtMost, Some(high)) if high > f64::NEG_INFINITY => {
                        variable.upper = variable.upper.min(high)
                    }
                    _ => self.add_row(Linear::from(id).minus(value), relation, &bound.position)?,
                }
                Ok(())
            });
            unless_unknown(outcome)?;
        }
        attributes.within.iter().try_for_each(|set| unless_unknown(self.confine(id, set)))
    }

    /// `var x in {1, 2, 4}`.
    fn confine(&mut self, id: VariableId, written: &Expression) -> Outcome<()> {
        let (set, position) = (self.set(written)?, &written.position);
        let (value, ends) = match set {
            Set::Interval(from, to) => (None, (from, to)),
            Set::Range { from, step, len } if len > 0 => {
                let (last, to) = ((len - 1) as f64, from + (len - 1) as f64 * step);
                let steps = Linear::from(self.instance.problem.add(Variable::count(last)));
                (Some(steps.times(step).minus(-from)), (from.min(to), from.max(to)))
            }
            _ => {
                let (mut choices, mut value) = (Vec::new(), Linear::default());
                let mut ends = (f64::INFINITY, f64::NEG_INFINITY);
                for member in self.list(set, position)?.iter().flatten() {
                    let member = Value::from(member).into_linear(position)?.constant;
                    let choice = self.instance.problem.add(Variable::SWITCH);
                    value.add(member, &choice.into());
                    choices.push(choice);
                    ends = (ends.0.min(member), ends.1.max(member));
                }
                self.add_row(Linear::sum_of(choices).minus(1.0), Relation::Equal, position)?;
                (
                    Some(self.checked(value, true, position)?),
                    if ends.0 > ends.1 { (0.0, 0.0) } else { ends },
                )
            }
        };
        let variable = &mut self.instance.problem.program.variables[id.0];
        (variable.lower, variable.upper) = (variable.lower.max(ends.0), variable.upper.min(ends.1));
        value.map_or(Ok(()), |value| self.add_row(value.minus(id), Relation::Equal, position))
    }

    pub(super) fn add_constraints(&mut self, number: usize, condition: &Expression) -> Outcome<()> {
        let Statement { domain, position, .. } = &self.statements[number];
        let least = self.product(domain)?.map_or(0, |product| product.len());
        within(
            limits::ROWS,
            least.saturating_add(self.instance.problem.program.rows.len()),
            position,
        )?;
        self.each(domain, &mut |this| this.labelled(number, |this| this.require(condition)))
    }

    /// Notes which member of which statement the rows come from that `add` adds.
    fn labelled(
        &mut self,
        statement: usize,
        add: impl FnOnce(&mut Self) -> Outcome<()>,
    ) -> Outcome<()> {
        let start = self.instance.problem.program.rows.len();
        add(self)?;
        let rows = start..self.instance.problem.program.rows.len();
        if !rows.is_empty() {
            self.store(self.dummies.len(), &self.statements[statement].position)?;
            self.instance.constraints.push(Constraint {
                statement,
                subscripts: self.subscripts(),
                rows,
            });
        }
        Ok(())
    }

    /// What must hold in any case becomes plain rows, each left out by itself if it is unknown.
    fn require(&mut self, condition: &Expression) -> Outcome<()> {
        let position = &condition.position;
        unless_unknown(match &condition.form {
            Form::Chain(first, rest) if matches!(rest[..], [(Operator::And, _), ..]) => {
                self.require(first)?;
                rest.iter().try_for_each(|(_, part)| self.require(part))
            }
            Form::Iterated(Iteration::ForAll, indexing, body) => {
                self.each(indexing, &mut |this| this.require(body))
            }
            Form::Comparison(first, rest) if condition.varies => {
                let mut left = self.side(first)?;
                for (index, (relation, right)) in rest.iter().enumerate() {
                    let right = self.side(right)?;
                    let next = right.clone().filter(|_| index + 1 < rest.len());
                    if let Some((left, right)) = left.zip(right) {
                        self.add_row(left.minus(right), *relation, position)?;
                    }
                    left = next;
                }
                Ok(())
            }
            _ => self
                .truth(condition)
                .and_then(|truth| self.add_row(truth.minus(1.0), Relation::AtLeast, position)),
        })
    }

    fn side(&mut self, expression: &Expression) -> Outcome<Option<Linear>> {
        match self.linear(expression) {
            Err(Stop::Unknown) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    fn add_row(
        &mut self,
        difference: Linear,
        relation: Relation,
        position: &Position,
    ) -> Outcome<()> {
        let difference = self.usable(difference, position)?;
        let row = match relation {
            _ if difference.constant.is_infinite() => {
                Row::at_least(f64::from(relation.holds(&difference.constant, &0.0)).into(), 1.0)
            }
            Relation::AtMost => Row::at_most(difference, 0.0),
            Relation::AtLeast => Row::at_least(difference, 0.0),
            Relation::Equal => Row::equal(difference, 0.0),
            _ => Row::at_least(self.relate(relation, difference), 1.0),
        };
        self.instance.problem.require(row);
        within(limits::ROWS, self.instance.problem.program.rows.len(), position)
    }

    fn usable(&mut self, sum: Linear, position: &Position) -> Outcome<Linear> {
        let sum = sum.merged();
        self.store(sum.terms().len(), position)?;
        match sum
            .terms()
            .iter()
            .find(|(_, factor)| factor.is_nan() || factor.abs() >= LARGEST_FACTOR)
        {
            Some((_, factor)) if factor.is_finite() => Err(mistake(
                position,
                format!(
                    "a variable is multiplied by {factor:e} here, which is too much to solve for"
                ),
                "use larger units, so that factors stay under 1e15",
            )),
            None if !sum.constant.is_nan() => Ok(sum),
            _ => Err(not_finite(position)),
        }
    }

    pub(super) fn add_objectives(
        &mut self,
        number: usize,
        sense: Sense,
        expression: &Expression,
        priority: Option<&Expression>,
    ) -> Outcome<()> {
        let Statement { name, domain, position, .. } = &self.statements[number];
        self.each(domain, &mut |this| {
            let Some(sum) = this.side(expression)? else { return Ok(()) };
            let (sum, subscripts) = (this.usable(sum, position)?, this.subscripts());
            if !sum.is_finite() {
                return Err(not_finite(&expression.position));
            }
            if let Some(priority) = priority {
                let priority = this.number(priority)?;
                this.priorities.insert(this.instance.objectives.len(), priority);
            }
            this.instance.objectives.push(Objective {
                name: subscripted(name, &subscripts),
                position: position.clone(),
                goal: Goal { sense, expression: sum.clone() },
            });
            this.known[number].values.insert(subscripts, Value::Number(sum));
            within(limits::OBJECTIVES, this.instance.objectives.len(), position)
        })
    }

    pub(super) fn set_priority(
        &mut self,
        objective: usize,
        subscripts: &[Expression],
        value: &Expression,
    ) -> Outcome<()> {
        let name = subscripted(&self.statements[objective].name, &self.atoms(subscripts)?);
        let priority = self.number(value)?;
        self.spend(self.instance.objectives.len(), &value.position)?;
        let index = self.instance.objectives.iter().position(|objective| objective.name == name);
        self.priorities.extend(index.map(|index| (index, priority)));
        Ok(())
    }

    pub(super) fn check(&mut self, statement: &Statement, condition: &Expression) -> Outcome<()> {
        if self.holds(condition)? {
            return Ok(());
        }
        let which = if self.dummies.is_empty() {
            String::new()
        } else {
            format!(" for `{}`", member(&self.dummies))
        };
        Err(mistake(
            &statement.position,
            format!("this check fails{which}"),
            "correct the data, or the check",
        ))
    }
}
