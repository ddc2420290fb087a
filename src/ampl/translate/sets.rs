//! Sets, and loops over them.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Outcome, Stop, Translator, mistake, within};
use crate::ampl::atom::{Atom, ByTuple, Tuple, Tuples};
use crate::ampl::limits;
use crate::ampl::set::{Product, Set};
use crate::ampl::syntax::{Entry, Expression, Form, Indexing, Iteration, Operator};
use crate::diagnostic::Position;

/// For a declared set and the places that a pattern fixes: the members by their values there.
/// Without it, `sum {(i,j) in E}` for each `i` would take quadratic time.
pub type Slices = HashMap<(*const Tuples, Vec<usize>), ByTuple<Vec<usize>>>;

/// Says whether to go on.
type Body<'b, T> = dyn FnMut(&mut T) -> Outcome<bool> + 'b;

impl Set {
    /// The number of members, if a loop can go through them.
    pub(super) fn size(&self, position: &Position) -> Outcome<usize> {
        let endless =
            || mistake(position, "an interval has endless members", "write a range such as `1..n`");
        let len = self.len().ok_or_else(endless)?;
        within(limits::MEMBERS, len, position).map(|()| len)
    }
}

impl Translator<'_> {
    pub(super) fn set(&mut self, expression: &Expression) -> Outcome<Set> {
        let position = &expression.position;
        self.spend(1, position)?;
        self.depth += 1;
        let set = match &expression.form {
            Form::Reference(number, subscripts) => self
                .atoms(subscripts)
                .and_then(|subscripts| self.read_set(*number, &subscripts, position)),
            Form::Range(parts) => self.range(parts),
            Form::Interval(ends) => self
                .number(&ends[0])
                .and_then(|from| Ok(Set::Interval(from, self.number(&ends[1])?))),
            Form::If(parts) => self.chosen(parts).and_then(|set| self.set(set)),
            _ => self.built(expression).map(|members| Set::Listed(members.into())),
        };
        self.depth -= 1;
        set
    }

    pub(super) fn listed(&mut self, expression: &Expression) -> Outcome<Arc<Tuples>> {
        let set = self.set(expression)?;
        self.list(set, &expression.position)
    }

    pub(super) fn list(&mut self, set: Set, position: &Position) -> Outcome<Arc<Tuples>> {
        let len = set.size(position)?;
        self.spend(len, position)?;
        Ok(match set {
            Set::Listed(members) => members,
            _ => Arc::new(
                (0..len)
                    .map(|index| set.with_member(index, |member| Tuple::from(member)))
                    .collect(),
            ),
        })
    }

    fn chosen<'e>(&mut self, parts: &'e [Expression]) -> Outcome<&'e Expression> {
        let [condition, then, otherwise] = parts else { return Err(Stop::Unknown) };
        Ok(if self.holds(condition)? { then } else { otherwise })
    }

    fn range(&mut self, parts: &[Expression]) -> Outcome<Set> {
        let [from, to, step @ ..] = parts else { return Err(Stop::Unknown) };
        let position = &from.position;
        let (from, to) = (self.number(from)?, self.number(to)?);
        let step = step.first().map(|step| self.number(step)).transpose()?.unwrap_or(1.0);
        if step == 0.0 || !from.is_finite() || !step.is_finite() {
            return Err(mistake(
                position,
                "this range never gets anywhere",
                "give it a finite start, and a step other than 0",
            ));
        }
        Ok(Set::Range { from, step, len: (((to - from) / step).floor() + 1.0) as usize })
    }

    /// The members of a set that has to be put together.
    fn built(&mut self, expression: &Expression) -> Outcome<Tuples> {
        let (position, mut members) = (&expression.position, Tuples::default());
        let mut add = |this: &mut Self, member: Tuple| {
            this.hold(member.len(), members.len() + 1, position)?;
            members.insert(member);
            Ok(())
        };
        match &expression.form {
            Form::Listed(listed) => listed.iter().try_for_each(|member| {
                let member = self.tuple(member)?;
                add(self, member)
            })?,
            Form::Iterated(Iteration::SetOf, indexing, member) => {
                self.each(indexing, &mut |this| {
                    let member = this.tuple(member)?;
                    add(this, member)
                })?
            }
            Form::Indexed(indexing) => {
                let outer = self.dummies.len();
                self.each(indexing, &mut |this| add(this, this.dummies[outer..].into()))?;
            }
            Form::BuiltIn(..) => {
                for node in self.surroundings.ok_or(Stop::Unknown)?.nodes() {
                    add(self, Tuple::from_iter([Atom::Text(node.as_str().into())]))?;
                }
            }
            Form::Chain(first, rest) => {
                let first = Arc::unwrap_or_clone(self.listed(first)?);
                return rest.iter().try_fold(first, |left, (operator, right)| {
                    self.combine(left, *operator, right)
                });
            }
            _ => return Err(Stop::Unknown),
        }
        Ok(members)
    }

    /// Accounts for one more member of a set in the making. That is dearer than a step of arithmetic,
    /// and the price also bounds the memory of all sets that are in the making at once.
    fn hold(&mut self, dimension: usize, members: usize, position: &Position) -> Outcome<()> {
        self.spend(4 + 2 * dimension, position)?;
        within(limits::MEMBERS, members, position)
    }

    fn combine(
        &mut self,
        mut left: Tuples,
        operator: Operator,
        right: &Expression,
    ) -> Outcome<Tuples> {
        let position = &right.position;
        let set = self.set(right)?;
        if let Operator::Inter | Operator::Diff = operator {
            self.spend(left.len(), position)?;
            left.retain(|member| set.contains(member) == (operator == Operator::Inter));
            return Ok(left);
        }
        let right = self.list(set, position)?;
        match operator {
            Operator::Cross => {
                let len = left.len().saturating_mul(right.len());
                let dimension: usize =
                    [&left, &right].iter().filter_map(|it| it.first()).map(|it| it.len()).sum();
                within(limits::MEMBERS, len, position)?;
                self.spend(len * (4 + 2 * dimension), position)?;
                let pairs = left
                    .iter()
                    .flat_map(|a| right.iter().map(move |b| a.iter().chain(b).cloned().collect()));
                return Ok(pairs.collect());
            }
            Operator::SymDiff => {
                self.spend(left.len(), position)?;
                left = left.symmetric_difference(&right).cloned().collect();
            }
            _ => left.extend(right.iter().cloned()),
        }
        self.spend(right.len() * 4, position)?;
        within(limits::MEMBERS, left.len(), position).map(|()| left)
    }

    /// Tests without listing the members, so that `within A cross B` costs nothing for large sets.
    pub(super) fn contains(&mut self, set: &Expression, member: &[Atom]) -> Outcome<bool> {
        self.spend(1, &set.position)?;
        self.depth += 1;
        let is_in = match &set.form {
            Form::Chain(first, rest) => self.chain_contains(first, rest, member),
            Form::Indexed(indexing) => {
                let outer = self.dummies.len();
                let is_in = self.bind(indexing, member);
                self.dummies.truncate(outer);
                is_in
            }
            _ => self.set(set).map(|set| set.contains(member)),
        };
        self.depth -= 1;
        is_in
    }

    fn chain_contains(
        &mut self,
        first: &Expression,
        rest: &[(Operator, Expression)],
        member: &[Atom],
    ) -> Outcome<bool> {
        let mut remainder = member;
        let mut has_its_part = |this: &mut Self, set: &Expression| {
            let mut part = member;
            if let [(Operator::Cross, _), ..] = rest {
                (part, remainder) = remainder.split_at(set.kind.dimension().min(remainder.len()));
            }
            this.contains(set, part)
        };
        rest.iter().try_fold(has_its_part(self, first)?, |is_in, (operator, set)| {
            let is_there = has_its_part(self, set)?;
            Ok(match operator {
                Operator::Union => is_in || is_there,
                Operator::Diff => is_in && !is_there,
                Operator::SymDiff => is_in != is_there,
                _ => is_in && is_there,
            })
        })
    }

    pub(super) fn first_outside<'m>(
        &mut self,
        members: impl Iterator<Item = &'m Tuple>,
        outer: &Expression,
    ) -> Outcome<Option<&'m Tuple>> {
        let is_structured = matches!(outer.form, Form::Chain(..) | Form::Indexed(_));
        let whole = (!is_structured).then(|| self.set(outer)).transpose()?;
        for member in members {
            if !whole
                .as_ref()
                .map_or_else(|| self.contains(outer, member), |set| Ok(set.contains(member)))?
            {
                return Ok(Some(member));
            }
        }
        Ok(None)
    }

    /// Gives the indexing's dummies these values, and says whether a loop would ever do so.
    pub(super) fn bind(&mut self, indexing: &Indexing, values: &[Atom]) -> Outcome<bool> {
        let mut values = values.iter();
        for Entry { pattern, set, .. } in &indexing.entries {
            let mut member = Tuple::new();
            for place in pattern {
                member.push(match place {
                    Some(filter) => self.atom(filter)?,
                    None => values.next().cloned().ok_or(Stop::Unknown)?,
                });
            }
            if !self.contains(set, &member)? {
                return Ok(false);
            }
            self.push_dummies(pattern, &member);
        }
        indexing.condition.as_ref().map_or(Ok(true), |condition| self.holds(condition))
    }

    fn push_dummies(&mut self, pattern: &[Option<Expression>], member: &[Atom]) {
        for (_, atom) in pattern.iter().zip(member).filter(|(place, _)| place.is_none()) {
            self.dummies.push(atom.clone());
        }
    }

    /// A statement's domain as a product of sets, if it is one. Its size is then known before any loop.
    pub(super) fn product(&mut self, domain: &Indexing) -> Outcome<Option<Product>> {
        let is_plain =
            |entry: &Entry| entry.is_independent && entry.pattern.iter().all(Option::is_none);
        if domain.condition.is_some() || !domain.entries.iter().all(is_plain) {
            return Ok(None);
        }
        let mut factors = Vec::new();
        for Entry { pattern, set, .. } in &domain.entries {
            let factor = self.set(set)?;
            let is_empty = factor.size(&set.position)? == 0;
            factors.push((factor, pattern.len()));
            if is_empty {
                break;
            }
            // Nothing reads these, but dummies within the next set count their slots from here.
            self.dummies.extend(pattern.iter().map(|_| Atom::Number(0.0)));
        }
        self.dummies.clear();
        Ok(Some(Product { factors }))
    }

    pub(super) fn each(
        &mut self,
        indexing: &Indexing,
        body: &mut dyn FnMut(&mut Self) -> Outcome<()>,
    ) -> Outcome<()> {
        self.each_while(indexing, &mut |this| body(this).map(|()| true))
    }

    pub(super) fn each_while(&mut self, indexing: &Indexing, body: &mut Body<Self>) -> Outcome<()> {
        let (outer, depth) = (self.dummies.len(), self.depth);
        self.depth += indexing.entries.len();
        let outcome = self.nest(&indexing.entries, indexing.condition.as_deref(), body);
        self.dummies.truncate(outer);
        self.depth = depth;
        outcome.map(drop)
    }

    fn nest(
        &mut self,
        entries: &[Entry],
        condition: Option<&Expression>,
        body: &mut Body<Self>,
    ) -> Outcome<bool> {
        let [entry, inner @ ..] = entries else {
            let is_wanted = condition.map_or(Ok(true), |condition| self.holds(condition))?;
            return if is_wanted { body(self) } else { Ok(true) };
        };
        let (set, position) = (self.set(&entry.set)?, &entry.set.position);
        let matching = self.matching(entry, &set)?;
        let (outer, len) =
            (self.dummies.len(), matching.as_ref().map_or(set.size(position)?, Vec::len));
        for turn in 0..len {
            self.spend(1, position)?;
            let index = matching.as_ref().map_or(turn, |matching| matching[turn]);
            self.dummies.truncate(outer);
            set.with_member(index, |member| self.push_dummies(&entry.pattern, member));
            if !self.nest(inner, condition, body)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The members that fit the pattern; `None` if all do.
    fn matching(
        &mut self,
        Entry { pattern, set: written, .. }: &Entry,
        set: &Set,
    ) -> Outcome<Option<Vec<usize>>> {
        if pattern.iter().all(Option::is_none) {
            return Ok(None);
        }
        let places: Vec<usize> =
            (0..pattern.len()).filter(|place| pattern[*place].is_some()).collect();
        let wanted: Tuple =
            pattern.iter().flatten().map(|it| self.atom(it)).collect::<Outcome<_>>()?;
        let key = |member: &[Atom]| -> Tuple {
            places.iter().filter_map(|place| member.get(*place).cloned()).collect()
        };
        let (Set::Listed(members), Form::Reference(..)) = (set, &written.form) else {
            let len = set.size(&written.position)?;
            self.spend(len, &written.position)?;
            return Ok(Some(
                (0..len).filter(|index| set.with_member(*index, key) == wanted).collect(),
            ));
        };
        // Declared sets live as long as the translation, so their addresses tell them apart.
        let identity = (Arc::as_ptr(members), places.clone());
        if !self.slices.contains_key(&identity) {
            self.store(members.len() * (1 + places.len()), &written.position)?;
            let mut slices = ByTuple::<Vec<usize>>::default();
            members
                .iter()
                .enumerate()
                .for_each(|(index, member)| slices.entry(key(member)).or_default().push(index));
            self.slices.insert(identity.clone(), slices);
        }
        Ok(Some(
            self.slices.get(&identity).and_then(|it| it.get(&wanted)).cloned().unwrap_or_default(),
        ))
    }
}
