//! An output schedule: holds a metric's values back until their period ends.

use std::collections::BTreeMap;

use crate::fleet::Moment;
use crate::metric::{Labels, Output, Selection, Size};

/// With more, a period of `all` ends early, so that memory is bounded and nothing is lost.
const MOST_WAITING: usize = 100_000;

#[derive(Debug, Default)]
pub struct Gate {
    all: Vec<(Labels, f64)>,
    chosen: BTreeMap<Labels, f64>,
    arrivals: u64,
    ends_at: Option<Moment>,
}

impl Gate {
    /// The first value starts a period. One that comes just as a period ends is part of it.
    pub fn pass(
        &mut self,
        Output { selection, every }: Output,
        now: Moment,
        values: Vec<(Labels, f64)>,
    ) -> Vec<(Labels, f64)> {
        let mut released = Vec::new();
        if let Size::Time(period) = every
            && let Some(end) = self.ends_at.filter(|end| *end < now)
        {
            released = self.release(selection);
            self.ends_at =
                Some(Some(end + period).filter(|next| *next >= now).unwrap_or(now + period));
        }
        for (labels, value) in values {
            match selection {
                Selection::All => self.all.push((labels, value)),
                Selection::First => _ = self.chosen.entry(labels).or_insert(value),
                Selection::Last | Selection::Snapshot => _ = self.chosen.insert(labels, value),
            }
            self.arrivals += 1;
            if let Size::Time(period) = every {
                self.ends_at.get_or_insert(now + period);
            }
            if matches!(every, Size::Count(count) if self.arrivals >= u64::from(count))
                || self.all.len() >= MOST_WAITING
            {
                released.extend(self.release(selection));
            }
        }
        if let (Size::Time(period), true) = (every, self.ends_at == Some(now)) {
            released.extend(self.release(selection));
            self.ends_at = Some(now + period);
        }
        released
    }

    pub fn retain(&mut self, is_live: impl Fn(&Labels) -> bool) {
        self.chosen.retain(|labels, _| is_live(labels));
        self.all.retain(|(labels, _)| is_live(labels));
    }

    fn release(&mut self, selection: Selection) -> Vec<(Labels, f64)> {
        self.arrivals = 0;
        match selection {
            Selection::All => std::mem::take(&mut self.all),
            Selection::Snapshot => self.chosen.clone().into_iter().collect(),
            Selection::First | Selection::Last => {
                std::mem::take(&mut self.chosen).into_iter().collect()
            }
        }
    }
}
