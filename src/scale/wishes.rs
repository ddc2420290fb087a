//! The sizes that were called for within the stabilisation window. Each reading, and its forecast,
//! is a wish for one.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Adviser;
use super::capacity::Gauge;
use crate::ampl::MetricValues;
use crate::diagnostic::Diagnostic;
use crate::fleet::{ComponentName, Moment};
use crate::plan::{Advice, Demand, Dial, Sizes};

#[derive(Clone, Debug, Default)]
pub struct Wishes {
    /// The oldest first, and that for the present values last.
    all: Vec<Wish>,
    /// The model and the restraints that they were made under.
    terms: (String, Sizes, Sizes),
}

#[derive(Clone, Debug)]
pub struct Wish {
    pub values: MetricValues,
    /// The same, unless those are a forecast.
    pub measured: MetricValues,
    pub advice: Advice,
    /// When it was last a present one. `None` while it is.
    pub until: Option<Moment>,
    void_for: BTreeSet<ComponentName>,
}

impl Wishes {
    /// `present` has the values and the restraints. An error is about those values.
    pub fn renew(
        &mut self,
        model: String,
        present: &Demand,
        expected: Option<MetricValues>,
        advise: &mut Adviser,
    ) -> Result<(), Option<Diagnostic>> {
        let mut advise =
            |values: &MetricValues| advise(&Demand { values: values.clone(), ..present.clone() });
        let terms = (model, present.fixed.clone(), present.at_least.clone());
        if std::mem::replace(&mut self.terms, terms) != self.terms {
            self.all.retain_mut(|wish| advise(&wish.values).map(|it| wish.advice = it).is_ok());
        }
        // The present values go last, so that they are on record where a forecast adds nothing.
        for values in expected.into_iter().chain([present.values.clone()]) {
            let known =
                self.all.iter().find(|wish| wish.values == values).map(|it| it.advice.clone());
            match known.map_or_else(|| advise(&values), Ok) {
                Ok(advice) => {
                    self.all.retain(|wish| wish.advice.sizes != advice.sizes);
                    let (measured, void_for) = (present.values.clone(), BTreeSet::new());
                    self.all.push(Wish { values, measured, advice, until: None, void_for });
                }
                Err(mistake) if values == present.values => return Err(mistake),
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// Ends the present wishes. Comes before `renew`.
    pub fn close(&mut self, now: Moment) {
        self.all.iter_mut().for_each(|wish| _ = wish.until.get_or_insert(now));
    }

    pub fn forget_older(&mut self, now: Moment, window: Duration) {
        self.all.retain(|wish| wish.until.is_none_or(|until| now.since(until) < window));
    }

    /// The past no longer counts for this component.
    pub fn release(&mut self, component: &ComponentName) {
        let past = self.all.iter_mut().filter(|wish| wish.until.is_some());
        past.for_each(|wish| _ = wish.void_for.insert(component.clone()));
    }

    pub fn present(&self) -> Option<&Wish> {
        self.all.last().filter(|wish| wish.until.is_none())
    }

    pub fn for_exactly(&self, sizes: &Sizes) -> Option<&Wish> {
        self.all.iter().rfind(|wish| wish.advice.sizes == *sizes)
    }

    /// For each component, the largest. With `keeps`, that is no less than what runs.
    pub fn largest(&self, dials: &[Dial], running: &Sizes, keeps: bool) -> Sizes {
        let mut sizes = self.present().map(|wish| wish.advice.sizes.clone()).unwrap_or_default();
        let kept: Sizes = sizes.clone().into_iter().chain(running.clone()).collect();
        for gauge in Gauge::all(dials) {
            let counting = self.all.iter().filter(|wish| !wish.void_for.contains(gauge.component));
            let wished = counting.map(|wish| &wish.advice.sizes).chain(keeps.then_some(&kept));
            // Between sizes that are as large, what runs stays.
            let order = |a: &&Sizes, b: &&Sizes| {
                gauge.compare(a, b).then(gauge.is_same(a, running).cmp(&gauge.is_same(b, running)))
            };
            wished.max_by(order).into_iter().for_each(|largest| gauge.copy(largest, &mut sizes));
            let present = self.all.iter().filter(|wish| wish.until.is_none());
            present.for_each(|wish| gauge.raise_memory(&wish.advice.sizes, &mut sizes));
        }
        sizes
    }
}
