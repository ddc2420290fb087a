//! The windows of one aggregate: one for each group, each in bounded memory.
//!
//! Samples that arrive together share an entry. When a window has more entries than it may, neighbours
//! are merged, and then leave together, with the newer one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::fleet::Moment;
use crate::metric::expression::Summary;
use crate::metric::{Grouping, Labels, Size, Statistic, Window};

/// A group that has gone keeps its window this long, in case a sensor only missed it.
const GRACE: Duration = Duration::from_mins(5);

#[derive(Clone, Copy)]
pub struct Aggregate<'a> {
    pub statistic: Statistic,
    pub window: &'a Window,
    pub grouping: &'a Grouping,
    /// For each group.
    pub most_entries: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Windows {
    groups: BTreeMap<Labels, Contents>,
    last_arrival: Option<Moment>,
    /// Until then, the windows lack samples that they would have had.
    filled_at: Moment,
    #[serde(skip)]
    is_unbroken: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Contents {
    entries: VecDeque<(Moment, Summary)>,
    /// Instead of entries, where only the newest for each key counts. With its place in `arrivals`.
    newest: BTreeMap<Labels, (Moment, u64, f64)>,
    /// Since it was last emptied.
    arrivals: u64,
    last_arrival: Moment,
    /// Of a batch by time.
    closes_at: Option<Moment>,
}

impl Windows {
    pub fn groups(&self) -> usize {
        self.groups.len()
    }

    /// Notes that samples are being missed.
    pub fn interrupt(&mut self) {
        self.is_unbroken = false;
    }

    /// Whether the result may be too low, for want of samples. A mean is as good from fewer.
    pub fn is_filling(&self, Aggregate { statistic, window, .. }: Aggregate, now: Moment) -> bool {
        let is_short = match window.size {
            _ if window.is_batch || window.newest_per.is_some() => false,
            Size::Time(_) => now < self.filled_at,
            Size::Count(size) => self.groups.values().all(|it| it.arrivals < u64::from(size)),
        };
        is_short && statistic != Statistic::Mean
    }

    pub fn has_due_batch(&self, window: &Window, now: Moment) -> bool {
        window.is_batch && self.groups.values().any(|it| it.closes_at.is_some_and(|at| at <= now))
    }

    /// Takes in samples, and gives the results that they or the time bring about.
    pub fn advance(
        &mut self,
        aggregate: Aggregate,
        now: Moment,
        samples: &[(Labels, f64)],
    ) -> Vec<(Labels, f64)> {
        let Window { is_batch, size, .. } = *aggregate.window;
        let mut results = Vec::new();
        if let (true, Size::Time(span)) = (is_batch, size) {
            for (group, contents) in &mut self.groups {
                if let Some(closes_at) = contents.closes_at.filter(|at| *at <= now) {
                    let result = contents.close(aggregate.statistic);
                    contents.closes_at =
                        Some(closes_at + span).filter(|next| *next > now && result.is_some());
                    results.extend(result.map(|result| (group.clone(), result)));
                }
            }
        }
        if !samples.is_empty() {
            self.note_arrival(size, now);
        }
        let mut touched = BTreeSet::new();
        for (labels, value) in samples.iter().filter(|(_, value)| value.is_finite()) {
            let group = labels.group(aggregate.grouping);
            let contents = self.groups.entry(group.clone()).or_default();
            contents.add(aggregate, now, labels, *value);
            match size {
                Size::Count(size) if is_batch && contents.arrivals >= u64::from(size) => {
                    results
                        .extend(contents.close(aggregate.statistic).map(|result| (group, result)));
                }
                Size::Time(span) if is_batch => _ = contents.closes_at.get_or_insert(now + span),
                _ if is_batch => {}
                _ => _ = touched.insert(group),
            }
        }
        for group in touched {
            let result = self.groups.get_mut(&group).and_then(|it| it.slide(aggregate, now));
            results.extend(result.map(|result| (group, result)));
        }
        results
    }

    /// The newest value of a series that has gone, as with its pod, no longer counts.
    pub fn keep_newest_of<'a>(
        &mut self,
        window: &Window,
        series: impl Iterator<Item = &'a Labels>,
    ) {
        let Some(key) = &window.newest_per else { return };
        let live: BTreeSet<Labels> = series.map(|labels| labels.group(key)).collect();
        self.groups.values_mut().for_each(|it| it.newest.retain(|key, _| live.contains(key)));
    }

    /// What each batch holds so far.
    pub fn close_early(&mut self, statistic: Statistic) -> Vec<(Labels, f64)> {
        let groups = self.groups.iter_mut();
        groups.filter_map(|(group, it)| Some((group.clone(), it.close(statistic)?))).collect()
    }

    pub fn forget_all_but(&mut self, live: &BTreeSet<Labels>, size: Size, now: Moment) {
        let span = if let Size::Time(span) = size { span } else { Duration::ZERO };
        // One group is no burden, and is all that a global metric has.
        let grace = if self.groups.len() > 1 { GRACE } else { span.max(GRACE) };
        self.groups.retain(|group, it| now.since(it.last_arrival) <= grace || live.contains(group));
    }

    fn note_arrival(&mut self, size: Size, now: Moment) {
        if let (Size::Time(span), false) = (size, self.is_unbroken)
            && self.last_arrival.is_none_or(|last| now.since(last) > span / 10)
        {
            self.filled_at = now + span;
        }
        (self.last_arrival, self.is_unbroken) = (Some(now), true);
    }
}

impl Contents {
    fn add(
        &mut self,
        Aggregate { statistic, window, most_entries, .. }: Aggregate,
        now: Moment,
        labels: &Labels,
        value: f64,
    ) {
        (self.arrivals, self.last_arrival) = (self.arrivals + 1, now);
        if let Some(key) = &window.newest_per {
            self.newest.insert(labels.group(key), (now, self.arrivals, value));
            return;
        }
        let is_by_time = matches!(window.size, Size::Time(_));
        match self.entries.back_mut() {
            Some((time, summary)) if window.is_batch || is_by_time && *time == now => {
                *summary = statistic.merge(*summary, value.into());
            }
            _ => {
                self.evict(window.size, now, 1);
                if self.entries.len() >= most_entries {
                    self.coarsen(statistic, most_entries);
                }
                self.entries.push_back((now, value.into()));
            }
        }
    }

    /// Leaves room for `coming` more samples.
    fn evict(&mut self, size: Size, now: Moment, coming: u64) {
        let mut held = coming;
        if let Size::Count(_) = size {
            held += self.entries.iter().map(|(_, summary)| u64::from(summary.count)).sum::<u64>();
        }
        while let Some((time, oldest)) = self.entries.front() {
            held = held.saturating_sub(oldest.count.into());
            match size {
                Size::Time(span) if *time > now - span => break,
                Size::Count(size) if held < u64::from(size) => break,
                _ => _ = self.entries.pop_front(),
            }
        }
    }

    /// Merges neighbours into entries of about equal weight, and so frees a third of them or more.
    fn coarsen(&mut self, statistic: Statistic, most_entries: usize) {
        let held: u64 = self.entries.iter().map(|(_, summary)| u64::from(summary.count)).sum();
        let heaviest = 3 * held / most_entries as u64;
        let mut entries = Vec::from(std::mem::take(&mut self.entries));
        entries.dedup_by(|(time, later), kept| {
            let fits = u64::from(kept.1.count) + u64::from(later.count) <= heaviest;
            if fits {
                *kept = (*time, statistic.merge(kept.1, *later));
            }
            fits
        });
        self.entries = entries.into();
    }

    fn slide(
        &mut self,
        Aggregate { statistic, window, .. }: Aggregate,
        now: Moment,
    ) -> Option<f64> {
        match window.size {
            Size::Time(span) => self.newest.retain(|_, (time, ..)| *time > now - span),
            Size::Count(size) if self.newest.len() > size as usize => {
                let mut places: Vec<u64> =
                    self.newest.values().map(|(_, place, _)| *place).collect();
                let oldest_kept = *places.select_nth_unstable(self.newest.len() - size as usize).1;
                self.newest.retain(|_, (_, place, _)| *place >= oldest_kept);
            }
            Size::Count(_) => {}
        }
        self.evict(window.size, now, 0);
        self.result(statistic)
    }

    fn close(&mut self, statistic: Statistic) -> Option<f64> {
        let result = self.result(statistic);
        *self = Self { last_arrival: self.last_arrival, ..Self::default() };
        result
    }

    fn result(&self, statistic: Statistic) -> Option<f64> {
        let newest = self.newest.values().map(|(.., value)| Summary::from(*value));
        statistic.of(self.entries.iter().map(|(_, summary)| *summary).chain(newest))
    }
}
