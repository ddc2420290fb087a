//! All that is known of one application's metrics: their values, their forecasts, and its SLOs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::forecast::Forecaster;
use super::slo::SloClock;
use super::window::Windows;
use super::{Engine, Gap, SloState, SloStatus};
use crate::ampl::MetricValues;
use crate::diagnostic::figure;
use crate::fleet::{MetricName, Moment};
use crate::metric::{Metric, MetricId, MetricModel, Source};

/// How long an anomaly stays in status.
const ANOMALY_SHOWN: Duration = Duration::from_mins(30);

pub struct Monitor {
    pub engine: Engine,
    /// How far ahead to forecast.
    pub lead: Duration,
    /// Of the forecast that is planned for. `None` plans for the present alone.
    pub quantile: Option<f64>,
    /// Counts the steps in which any metric changed.
    pub version: u64,
    forecasters: BTreeMap<MetricId, Forecaster>,
    anomalies: BTreeMap<MetricId, (Moment, Anomaly)>,
    slos: Vec<(SloStatus, SloClock)>,
    now: Moment,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// Those of the model's inputs that have a value.
    pub present: MetricValues,
    /// The same with forecasts in the place of lower values, if there are any.
    pub expected: Option<MetricValues>,
    /// The other measured metrics that have one value.
    pub others: MetricValues,
    pub gaps: BTreeMap<MetricName, Gap>,
    /// Why a value may be too low.
    pub doubt: Option<Gap>,
    pub slos: Vec<SloStatus>,
    pub anomalies: Vec<Anomaly>,
}

/// A value that was far from its forecast.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Anomaly {
    pub metric: MetricName,
    pub time: String,
    pub value: f64,
    pub expected: f64,
}

/// What outlasts a restart or a commit. Each part is filed under the digest of its metric, or the
/// name of its SLO.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    windows: BTreeMap<String, Windows>,
    forecasters: BTreeMap<String, Forecaster>,
    slos: BTreeMap<String, SloClock>,
}

impl Monitor {
    pub fn new(model: Arc<MetricModel>, given: &MetricValues, mut history: History) -> Self {
        let mut engine = Engine::new(Arc::clone(&model), given);
        for (id, metric) in model.metrics() {
            let windows = &mut engine.streams[id.0].windows;
            *windows = history.windows.remove(&metric.digest).unwrap_or_default();
            windows.interrupt();
        }
        let of_slos = model.slos.iter().flat_map(|slo| model.measured_by(&slo.violation));
        let watched: BTreeSet<_> = model.inputs.values().copied().chain(of_slos).collect();
        let forecasters = watched
            .into_iter()
            .map(|id| (id, history.forecasters.remove(&model[id].digest).unwrap_or_default()));
        let forecasters = forecasters.collect();
        let slos = model
            .slos
            .iter()
            .map(|slo| (engine.judge(slo), history.slos.remove(&slo.name).unwrap_or_default()));
        let (slos, (lead, quantile, version, anomalies, now)) =
            (slos.collect(), Default::default());
        Self { engine, lead, quantile, version, forecasters, anomalies, slos, now }
    }

    pub fn advance(&mut self, now: Moment) {
        // Windows rely on a clock that never goes back.
        self.now = self.now.max(now);
        let (now, engine) = (self.now, &mut self.engine);
        engine.advance(now);
        for (id, forecaster) in
            self.forecasters.iter_mut().filter(|(id, _)| !engine.output(**id).is_empty())
        {
            let Some(value) =
                engine.value(*id).ok().filter(|_| engine.streams[id.0].doubt.is_none())
            else {
                continue;
            };
            if let Some(expected) = forecaster.observe(now, value, self.lead) {
                let [value, expected] =
                    [value, expected].map(|number| figure(number).parse().unwrap_or(number));
                let anomaly = Anomaly {
                    metric: engine.model[*id].name.clone(),
                    time: now.to_string(),
                    value,
                    expected,
                };
                self.anomalies.entry(*id).or_insert((now, anomaly)).0 = now;
            }
        }
        self.anomalies.retain(|_, (last_seen, _)| now.since(*last_seen) < ANOMALY_SHOWN);
        let has_changed = engine.streams.iter().any(|stream| stream.has_changed);
        for (slo, (status, clock)) in engine.model.slos.iter().zip(&mut self.slos) {
            if has_changed {
                *status = engine.judge(slo);
            }
            clock.tick(now, status.state);
        }
        self.version += u64::from(has_changed);
    }

    pub fn reading(&self) -> Reading {
        let (model, mut reading) = (&self.engine.model, self.engine.inputs());
        let mut ahead = MetricValues::new();
        let mut is_rising = false;
        for (id, forecaster) in &self.forecasters {
            let Ok(present) = self.engine.value(*id) else { continue };
            let upper =
                self.quantile.and_then(|quantile| forecaster.upper(self.now, self.lead, quantile));
            let most = model[*id].template.range.map_or(f64::INFINITY, |[_, most]| most);
            let upper = upper
                .map(|upper| rounded(upper, present).min(most))
                .filter(|upper| *upper > present);
            is_rising |= upper.is_some();
            ahead.insert(model[*id].name.clone(), upper.unwrap_or(present));
        }
        let future = is_rising.then(|| {
            Engine::instant(Arc::clone(model), &ahead, [], self.engine.variables().clone())
        });
        let expected = |(name, id): (&MetricName, &MetricId)| {
            Some((name.clone(), *ahead.get(&model[*id].name)?))
        };
        reading.expected = Some(model.inputs.iter().filter_map(expected).collect())
            .filter(|it| *it != reading.present);
        for (slo, (status, clock)) in model.slos.iter().zip(&self.slos) {
            let is_expected = |future: &Engine| future.judge(slo).state == SloState::Violated;
            let expected =
                status.state == SloState::Met && future.as_ref().is_some_and(is_expected);
            reading.slos.push(clock.complete(SloStatus { expected, ..status.clone() }));
        }
        reading.anomalies = self.anomalies.values().map(|(_, anomaly)| anomaly.clone()).collect();
        reading
    }

    /// Without the windows of metrics that have more than `most_groups`.
    pub fn history(&self, most_groups: usize) -> History {
        let model = &self.engine.model;
        let windows = model
            .metrics()
            .map(|(id, metric)| (&metric.digest, &self.engine.streams[id.0].windows));
        let windows = windows.filter(|(_, windows)| (1..=most_groups).contains(&windows.groups()));
        let measured = self.forecasters.iter().filter(|(id, _)| !self.engine.is_given(**id));
        History {
            windows: windows.map(|(digest, windows)| (digest.clone(), windows.clone())).collect(),
            forecasters: measured.map(|(id, it)| (model[*id].digest.clone(), it.clone())).collect(),
            slos: self
                .slos
                .iter()
                .map(|(status, clock)| (status.name.clone(), clock.clone()))
                .collect(),
        }
    }
}

impl Engine {
    /// What the optimisation model reads, and how each SLO stands.
    pub fn reading(&self) -> Reading {
        Reading {
            slos: self.model.slos.iter().map(|slo| self.judge(slo)).collect(),
            ..self.inputs()
        }
    }

    fn inputs(&self) -> Reading {
        let mut reading = Reading::default();
        for (name, id) in &self.model.inputs {
            match self.value(*id) {
                Ok(value) => _ = reading.present.insert(name.clone(), value),
                Err(gap) => _ = reading.gaps.insert(name.clone(), gap),
            }
            reading.doubt = reading.doubt.or_else(|| self.streams[id.0].doubt.clone());
        }
        let inputs: BTreeSet<_> = self.model.inputs.values().collect();
        let others = self.model.metrics().filter(|(id, metric)| {
            !inputs.contains(id)
                && !metric.is_decided
                && !matches!(metric.source, Source::Constant(_))
        });
        let value = |(id, metric): (_, &Metric)| {
            Some((metric.name.clone(), self.value(id).ok().filter(|it| it.is_finite())?))
        };
        reading.others = others.filter_map(value).collect();
        reading
    }
}

impl fmt::Display for Anomaly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { metric, time, value, expected } = self;
        write!(f, "{metric} was {value} at {time}, where {expected} was expected")
    }
}

impl History {
    /// Gives up the windows, and all but so many days of the past.
    pub fn shorten(&mut self, days: usize) {
        self.windows.clear();
        self.forecasters.values_mut().for_each(|forecaster| forecaster.shorten(days));
    }
}

/// To three digits, which is all that a forecast knows. A count stays a whole number.
fn rounded(forecast: f64, present: f64) -> f64 {
    let rounded = format!("{forecast:.2e}").parse().unwrap_or(forecast);
    if present.fract() == 0.0 && present != 0.0 { rounded.round() } else { rounded }
}
