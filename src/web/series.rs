//! The last hour of each application's metrics, for charts.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::Serialize;

use crate::fleet::{AppName, Moment};
use crate::metric::{Expression, MetricId, MetricModel, Monitor, Operation, Source};

const SPAN: Duration = Duration::from_hours(1);
const STEP: Duration = Duration::from_secs(10);
/// Of one application.
const MOST_METRICS: usize = 12;

#[derive(Default)]
pub struct Recorder(BTreeMap<AppName, Vec<Series>>);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Series {
    pub name: String,
    pub unit: String,
    /// Of several, the highest value is charted.
    pub series: usize,
    /// The number that an SLO compares it with.
    pub threshold: Option<f64>,
    /// Null while it has no value.
    pub points: VecDeque<(Moment, Option<f64>)>,
}

impl Recorder {
    pub fn of(&self, application: &AppName) -> Vec<Series> {
        self.0.get(application).cloned().unwrap_or_default()
    }

    /// Whatever is not among `samples` is forgotten.
    pub fn add(
        &mut self,
        now: Moment,
        samples: impl Iterator<Item = (AppName, Vec<(Series, Option<f64>)>)>,
    ) {
        let mut earlier = std::mem::take(&mut self.0);
        for (application, sampled) in samples {
            let mut known = earlier.remove(&application).unwrap_or_default();
            let continued = sampled.into_iter().map(|(mut series, value)| {
                if let Some(known) = known.iter_mut().find(|known| known.name == series.name) {
                    series.points = std::mem::take(&mut known.points);
                }
                series.add(now, value);
                series
            });
            self.0.insert(application, continued.collect());
        }
    }
}

impl Series {
    /// The newest point moves along until it is a whole step from the one before.
    fn add(&mut self, now: Moment, value: Option<f64>) {
        let mut times = self.points.iter().rev().map(|(time, _)| *time);
        if times
            .next()
            .zip(times.next())
            .is_some_and(|(newest, before)| newest.since(before) < STEP)
        {
            self.points.pop_back();
        }
        self.points.push_back((now, value));
        while self.points.front().is_some_and(|(time, _)| now.since(*time) > SPAN) {
            self.points.pop_front();
        }
    }
}

/// The metrics that sizes and SLOs depend on come first.
pub fn sample(monitor: &Monitor) -> Vec<(Series, Option<f64>)> {
    let model = &monitor.engine.model;
    let judged = model.slos.iter().flat_map(|slo| slo.violation.metrics());
    let ids =
        model.inputs.values().copied().chain(judged).chain(model.metrics().rev().map(|(id, _)| id));
    let ids = itertools::Itertools::unique_by(ids, |id| &model[*id].name);
    let moving =
        ids.filter(|id| !matches!(model[*id].source, Source::Constant(_) | Source::Variable(..)));
    let sampled = moving.take(MOST_METRICS).map(|id| {
        let values = monitor.engine.series(id).map(|(_, value)| value);
        let series = Series {
            name: model[id].name.to_string(),
            unit: model[id].template.unit.clone(),
            series: values.len(),
            threshold: threshold(model, id),
            points: VecDeque::new(),
        };
        (series, values.filter(|value| value.is_finite()).reduce(f64::max))
    });
    sampled.collect()
}

fn threshold(model: &MetricModel, metric: MetricId) -> Option<f64> {
    use Expression::{Apply, Metric, Number};
    model.slos.iter().find_map(|slo| match &slo.violation {
        Apply(Operation::Compare(_), sides) => match sides[..] {
            [Metric(id), Number(number)] | [Number(number), Metric(id)] if id == metric => {
                Some(number)
            }
            _ => None,
        },
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_keeps_an_hour_in_steps_and_ends_in_the_present() {
        let mut series = Series::default();
        (0..=10_001)
            .for_each(|second| series.add(Moment::from_seconds(second), Some(second as f64)));
        assert_eq!(series.points.len(), 361);
        assert_eq!(series.points[0].1, Some(6_410.0));
        assert_eq!(series.points[360].1, Some(10_001.0));
    }
}
