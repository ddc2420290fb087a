//! The present state of one metric: its series, or why it has none.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use super::gate::Gate;
use super::roll::Roll;
use super::window::Windows;
use crate::fleet::{MetricName, Moment};
use crate::metric::{INSTANCE, Labels, Metric, Output, Source};

/// Of one metric.
pub const MOST_SERIES: usize = 20_000;
const MOST_LABEL_BYTES: usize = 2_048;
const MOST_QUEUED: usize = 100_000;
/// A pushed series is gone after this long without a sample, or after three output periods.
const PUSH_PATIENCE: Duration = Duration::from_mins(2);
const UNSAMPLED: &str = "it has not been sampled";
const UNPUSHED: &str = "nothing has been pushed";

/// What is wrong with a metric, which may be one that the metric at hand reads.
///
/// The reason holds no time and no measured value, as each change of it is committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub metric: MetricName,
    pub reason: String,
}

/// All series that a sensor has at one time.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub samples: Vec<(Labels, f64)>,
    /// Why some are missing, if so.
    pub flaw: Option<String>,
}

/// What a metric's source yields in one step.
pub struct Yield {
    pub values: Vec<(Labels, f64)>,
    /// The series that still exist.
    pub live: BTreeSet<Labels>,
    pub flaw: Option<String>,
}

#[derive(Debug, Default)]
pub struct Stream {
    /// The latest value of each series that has gone out, and whether that was in this step.
    pub series: BTreeMap<Labels, (f64, bool)>,
    /// All that went out in this step.
    pub fresh: Vec<(Labels, f64)>,
    pub has_changed: bool,
    pub gap: Option<Gap>,
    /// Why its values may be too low.
    pub doubt: Option<Gap>,
    pub flaw: Option<String>,
    pub windows: Windows,
    /// Whether its values come from outside, whatever its definition says.
    pub is_fed: bool,
    delivered: Option<Result<Batch, String>>,
    pushed: Vec<(Labels, f64)>,
    last_pushed: BTreeMap<Labels, Moment>,
    gate: Gate,
    pub roll: Roll,
}

impl Gap {
    pub fn of(metric: &Metric, reason: impl Into<String>) -> Self {
        Self { metric: metric.name.clone(), reason: reason.into() }
    }

    /// Before the first sample.
    pub(super) fn at_first(metric: &Metric) -> Self {
        let is_pushed = matches!(&metric.source, Source::Sensor(sensor) if sensor.is_pushed());
        Self::of(metric, if is_pushed { UNPUSHED } else { UNSAMPLED })
    }

    pub fn is_unasked(&self) -> bool {
        [UNSAMPLED, UNPUSHED].contains(&self.reason.as_str())
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`: {}", self.metric, self.reason)
    }
}

impl Stream {
    pub fn deliver(&mut self, batch: Result<Batch, String>) {
        self.is_fed = true;
        self.delivered =
            Some(batch.and_then(|batch| within_limits(&batch.samples, 0).map(|()| batch)));
    }

    pub fn has_room_for(&self, samples: &[(Labels, f64)]) -> Result<(), String> {
        let new: BTreeSet<&Labels> = samples.iter().map(|(labels, _)| labels).collect();
        let others = self.last_pushed.len()
            - new.iter().filter(|it| self.last_pushed.contains_key(it)).count();
        if self.pushed.len() + samples.len() > MOST_QUEUED {
            return Err(format!("over {MOST_QUEUED} samples are waiting"));
        }
        within_limits(
            &new.into_iter().map(|labels| (labels.clone(), 0.0)).collect::<Vec<_>>(),
            others,
        )
    }

    pub fn push(&mut self, now: Moment, samples: Vec<(Labels, f64)>) {
        self.last_pushed.extend(samples.iter().map(|(labels, _)| (labels.clone(), now)));
        self.pushed.extend(samples);
    }

    /// What came from outside since the last step, if anything did or has expired.
    pub fn take_input(
        &mut self,
        metric: &Metric,
        now: Moment,
        departed: &BTreeSet<String>,
    ) -> Option<Result<Yield, Gap>> {
        if let Some(delivered) = self.delivered.take() {
            return Some(delivered.map_err(|reason| Gap::of(metric, reason)).map(
                |Batch { samples, flaw }| Yield {
                    live: samples.iter().map(|(labels, _)| labels.clone()).collect(),
                    values: samples,
                    flaw,
                },
            ));
        }
        let patience = PUSH_PATIENCE.max(3 * metric.sampling_period().unwrap_or_default());
        let known = self.last_pushed.len();
        // The load of a pod that was removed is in the others' values by now.
        let is_there =
            |labels: &Labels| labels.get(INSTANCE).is_none_or(|it| !departed.contains(it));
        self.last_pushed.retain(|labels, time| now.since(*time) <= patience && is_there(labels));
        self.pushed.retain(|(labels, _)| is_there(labels));
        if self.last_pushed.is_empty() && known > 0 {
            let reason = format!(
                "nothing was pushed in the last {} by a pod that is still there",
                humantime::format_duration(patience)
            );
            return Some(Err(Gap::of(metric, reason)));
        }
        (!self.pushed.is_empty() || self.last_pushed.len() < known).then(|| {
            let live = self.last_pushed.keys().cloned().collect();
            Ok(Yield { values: std::mem::take(&mut self.pushed), live, flaw: None })
        })
    }

    /// Ends a step. `output` is the schedule that applies.
    pub fn emit(
        &mut self,
        metric: &Metric,
        output: Option<Output>,
        now: Moment,
        news: Option<Result<Yield, Gap>>,
    ) {
        if !std::mem::take(&mut self.fresh).is_empty() {
            self.series.values_mut().for_each(|(_, is_fresh)| *is_fresh = false);
        }
        self.has_changed = news.is_some();
        let mut values = match news.map(|news| news.and_then(|news| self.admit(metric, now, news)))
        {
            Some(Ok(values)) => values,
            Some(Err(gap)) => {
                self.has_changed = self.gap.as_ref() != Some(&gap);
                (self.series, self.gate, self.flaw) = Default::default();
                self.windows.interrupt();
                self.gap = Some(gap);
                return;
            }
            None => Vec::new(),
        };
        if let Some(output) = output {
            values = self.gate.pass(output, now, values);
        }
        self.series.extend(values.iter().map(|(labels, value)| (labels.clone(), (*value, true))));
        if !self.series.is_empty() {
            self.gap = None;
        } else if self.has_changed {
            self.gap = Some(Gap::of(metric, "its first batch or output period has not ended"));
        }
        self.has_changed |= !values.is_empty();
        self.fresh = values;
    }

    /// Keeps the values that the metric can have, and forgets the series that are gone.
    fn admit(
        &mut self,
        metric: &Metric,
        now: Moment,
        Yield { values, mut live, mut flaw }: Yield,
    ) -> Result<Vec<(Labels, f64)>, Gap> {
        let admitted = values.into_iter().filter_map(|(labels, value)| {
            let admitted = metric.template.admit(value);
            if admitted.is_none() {
                live.remove(&labels);
                let reason = if value.is_nan() {
                    "a value is not a number"
                } else {
                    "a value is outside its template"
                };
                flaw.get_or_insert_with(|| reason.to_owned());
            }
            Some((labels, admitted?))
        });
        let admitted: Vec<_> = admitted.collect();
        if live.is_empty() {
            return Err(Gap::of(
                metric,
                flaw.unwrap_or_else(|| "there is no such series".to_owned()),
            ));
        }
        if self.is_fed || matches!(metric.source, Source::Sensor(_)) {
            self.roll.call(now, self.series.keys(), &live);
        }
        self.series.retain(|labels, _| live.contains(labels));
        self.gate.retain(|labels| live.contains(labels));
        self.flaw = flaw;
        Ok(admitted)
    }
}

fn within_limits(series: &[(Labels, f64)], others: usize) -> Result<(), String> {
    if others + series.len() > MOST_SERIES {
        Err(format!("it is over the limit of {MOST_SERIES} series"))
    } else if series.iter().any(|(labels, _)| labels.bytes() > MOST_LABEL_BYTES) {
        Err(format!("a series is over the limit of {MOST_LABEL_BYTES} bytes of labels"))
    } else {
        Ok(())
    }
}
