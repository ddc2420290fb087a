//! Carries samples through a model's windows, formulas and schedules, one step at a time.
//!
//! A metric changes only when what it reads does. So a sensor that fails leaves a gap in all that
//! follows from it, and never a window that drains towards zero.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use super::formula::{self, several_series};
use super::stream::{Batch, Gap, Stream, Yield};
use super::window::{Aggregate, Windows};
use crate::ampl::MetricValues;
use crate::fleet::Moment;
use crate::metric::{Labels, Metric, MetricId, MetricModel, Size, Source};

/// Of one application, the groups of its formulas included.
const MOST_SERIES_IN_ALL: usize = 100_000;
/// The entries that all its windows share, and how many each gets at least and at most.
const ENTRIES: usize = 2_000_000;
const ENTRIES_PER_WINDOW: [usize; 2] = [16, 1_024];

pub struct Engine {
    pub model: Arc<MetricModel>,
    /// Pods that have been removed, so that their silence is no flaw.
    pub departed: BTreeSet<String>,
    pub(super) streams: Vec<Stream>,
    /// Those that have a value which no sensor changes.
    given: BTreeSet<MetricId>,
    variables: BTreeMap<String, f64>,
    is_started: bool,
    has_measured: bool,
    /// It has one sample of each sensor to go by, and does not wait for batches and schedules.
    is_instant: bool,
}

impl Engine {
    /// A metric that is `given` has that value throughout.
    pub fn new(model: Arc<MetricModel>, given: &MetricValues) -> Self {
        let streams = model.metrics.iter().map(|metric| {
            let mut stream = Stream::default();
            stream.gap = Some(Gap::at_first(metric));
            stream
        });
        let (streams, variables) = (streams.collect(), BTreeMap::new());
        let mut engine = Self {
            model,
            streams,
            departed: BTreeSet::new(),
            given: BTreeSet::new(),
            variables,
            is_started: false,
            has_measured: false,
            is_instant: false,
        };
        for (name, value) in given {
            if let Some(id) = engine.model.find(name.as_str()) {
                engine.deliver(
                    id,
                    Ok(Batch { samples: vec![(Labels::default(), *value)], flaw: None }),
                );
                engine.given.insert(id);
            }
        }
        engine
    }

    /// What follows from one sample of each sensor.
    pub fn instant(
        model: Arc<MetricModel>,
        given: &MetricValues,
        samples: impl IntoIterator<Item = (MetricId, Result<Batch, String>)>,
        variables: BTreeMap<String, f64>,
    ) -> Self {
        let mut engine = Self { is_instant: true, variables, ..Self::new(model, given) };
        samples.into_iter().for_each(|(id, batch)| engine.deliver(id, batch));
        engine.advance(Moment::default());
        engine
    }

    /// Replaces all series of the metric, at the next step.
    pub fn deliver(&mut self, id: MetricId, batch: Result<Batch, String>) {
        if !self.given.contains(&id) {
            self.streams[id.0].deliver(batch);
        }
    }

    /// Adds to the series of these metrics, at the next step. Takes all or nothing.
    pub fn push(
        &mut self,
        now: Moment,
        samples: BTreeMap<MetricId, Vec<(Labels, f64)>>,
    ) -> Result<(), Gap> {
        for (id, samples) in &samples {
            self.streams[id.0]
                .has_room_for(samples)
                .map_err(|why| Gap::of(&self.model[*id], why))?;
        }
        let open = samples.into_iter().filter(|(id, _)| !self.given.contains(id));
        open.for_each(|(id, samples)| self.streams[id.0].push(now, samples));
        Ok(())
    }

    /// The values that the optimisation model's variables have in what runs.
    pub fn set_variables(&mut self, variables: BTreeMap<String, f64>) {
        self.variables = variables;
    }

    pub fn variables(&self) -> &BTreeMap<String, f64> {
        &self.variables
    }

    pub fn is_given(&self, id: MetricId) -> bool {
        self.given.contains(&id)
    }

    /// Whether any sensor has ever given a value.
    pub fn has_measured(&self) -> bool {
        self.has_measured
    }

    /// Whether any input of the optimisation model comes from a sensor.
    pub fn steers(&self) -> bool {
        let read = self
            .model
            .reached_from(self.model.inputs.values().copied().collect(), |id| !self.is_given(id));
        read.into_iter().any(|id| {
            !self.is_given(id)
                && (self.streams[id.0].is_fed || matches!(self.model[id].source, Source::Sensor(_)))
        })
    }

    pub fn advance(&mut self, now: Moment) {
        let model = Arc::clone(&self.model);
        let windows: usize = self.streams.iter().map(|stream| stream.windows.groups()).sum();
        let most_entries =
            (ENTRIES / windows.max(1)).clamp(ENTRIES_PER_WINDOW[0], ENTRIES_PER_WINDOW[1]);
        let mut series = 0;
        for (id, metric) in model.metrics() {
            let mut stream = std::mem::take(&mut self.streams[id.0]);
            let reads = if stream.is_fed { Vec::new() } else { metric.source.reads() };
            let mut news = match reads.iter().find_map(|id| self.streams[id.0].gap.clone()) {
                Some(gap) => Some(Err(gap)),
                None if stream.is_fed => stream.take_input(metric, now, &self.departed),
                None => self.compute(metric, &mut stream, now, most_entries),
            };
            if matches!(&news, Some(Ok(news)) if series + news.live.len() > MOST_SERIES_IN_ALL) {
                let reason = format!(
                    "it takes the application over the limit of {MOST_SERIES_IN_ALL} series"
                );
                (news, stream.windows) = (Some(Err(Gap::of(metric, reason))), Windows::default());
            }
            // A sensor that is asked has its period already.
            let output =
                metric.output.filter(|it| !stream.is_fed || matches!(it.every, Size::Count(_)));
            stream.emit(
                metric,
                output.filter(|_| !self.is_instant && !self.is_given(id)),
                now,
                news,
            );
            let is_filling = aggregate(metric, most_entries)
                .is_some_and(|it| !stream.is_fed && stream.windows.is_filling(it, now));
            let is_missing = stream
                .roll
                .misses_any(now, &self.departed)
                .then_some("an instance has fallen silent");
            let own = stream
                .flaw
                .as_deref()
                .or(is_filling.then_some("its window is still filling"))
                .or(is_missing);
            let inherited = || reads.iter().find_map(|id| self.streams[id.0].doubt.clone());
            stream.doubt = own.map(|reason| Gap::of(metric, reason)).or_else(inherited);
            series += stream.series.len();
            self.has_measured |= matches!(metric.source, Source::Sensor(_))
                && !stream.fresh.is_empty()
                && !self.is_given(id);
            self.streams[id.0] = stream;
        }
        self.is_started = true;
    }

    /// The metric as one number.
    pub fn value(&self, id: MetricId) -> Result<f64, Gap> {
        let (metric, stream) = (&self.model[id], &self.streams[id.0]);
        match (&stream.gap, stream.series.values().exactly_one()) {
            (Some(gap), _) => Err(gap.clone()),
            (None, Ok((value, _))) if value.is_finite() => Ok(*value),
            (None, Ok(_)) => Err(Gap::of(metric, "it is infinite, as after a division by zero")),
            (None, Err(_)) => Err(Gap::of(metric, several_series(&metric.name))),
        }
    }

    pub fn series(&self, id: MetricId) -> impl ExactSizeIterator<Item = (&Labels, f64)> {
        self.streams[id.0].series.iter().map(|(labels, (value, _))| (labels, *value))
    }

    /// All that the metric put out in the last step.
    pub fn output(&self, id: MetricId) -> &[(Labels, f64)] {
        &self.streams[id.0].fresh
    }

    /// `None` if nothing has changed for it.
    fn compute(
        &self,
        metric: &Metric,
        stream: &mut Stream,
        now: Moment,
        most_entries: usize,
    ) -> Option<Result<Yield, Gap>> {
        let single = |value: f64| {
            let values = vec![(Labels::default(), value)];
            Yield { values, live: [Labels::default()].into(), flaw: None }
        };
        let is_due = |reads: &[MetricId]| {
            !self.is_started || reads.iter().any(|id| self.streams[id.0].has_changed)
        };
        match &metric.source {
            Source::Sensor(_) => stream.take_input(metric, now, &self.departed),
            Source::Nothing(reason) => Some(Err(Gap::of(metric, *reason))),
            Source::Constant(value) => is_due(&[]).then(|| Ok(single(*value))),
            Source::Variable(name, initial) => match self.variables.get(name).copied().or(*initial)
            {
                Some(value) => stream
                    .series
                    .values()
                    .all(|(known, _)| *known != value)
                    .then(|| Ok(single(value))),
                None => Some(Err(Gap::of(metric, "nothing runs yet"))),
            },
            Source::Formula(expression, grouping) => is_due(&expression.metrics())
                .then(|| Ok(formula::evaluate(&self.model, &self.streams, expression, grouping))),
            Source::Aggregate { of, statistic, window, grouping } => {
                if !is_due(&[*of])
                    && !window.as_ref().is_some_and(|it| stream.windows.has_due_batch(it, now))
                {
                    return None;
                }
                let input = &self.streams[of.0];
                let mut groups: BTreeMap<Labels, Vec<(f64, bool)>> = BTreeMap::new();
                for (labels, sample) in &input.series {
                    groups
                        .entry(labels.group(grouping))
                        .or_default()
                        .extend(window.is_none().then_some(*sample));
                }
                let Some(aggregate) = aggregate(metric, most_entries) else {
                    let results = groups.iter().filter_map(|(group, samples)| {
                        Some((
                            group.clone(),
                            statistic.of(samples.iter().map(|(value, _)| *value))?,
                        ))
                    });
                    return Some(Ok(Yield {
                        values: results.collect(),
                        live: groups.into_keys().collect(),
                        flaw: None,
                    }));
                };
                if self.is_instant
                    && aggregate.window.newest_per.is_none()
                    && statistic.needs_whole_window()
                {
                    return Some(Err(Gap::of(metric, "one sample does not fill its window")));
                }
                stream.windows.keep_newest_of(aggregate.window, input.series.keys());
                let mut values = stream.windows.advance(aggregate, now, &input.fresh);
                if self.is_instant && aggregate.window.is_batch {
                    values.extend(stream.windows.close_early(*statistic));
                }
                let live: BTreeSet<Labels> = groups.into_keys().collect();
                values.retain(|(group, _)| live.contains(group));
                stream.windows.forget_all_but(&live, aggregate.window.size, now);
                Some(Ok(Yield { values, live, flaw: None }))
            }
        }
    }
}

fn aggregate(metric: &Metric, most_entries: usize) -> Option<Aggregate<'_>> {
    match &metric.source {
        Source::Aggregate { statistic, window: Some(window), grouping, .. } => {
            Some(Aggregate { statistic: *statistic, window, grouping, most_entries })
        }
        _ => None,
    }
}
