//! Demands for a single plan, which has no past: from `--metric`, from one sample of each sensor,
//! and from the values that a status commit has recorded.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::governor::model_digest;
use crate::ampl::MetricValues;
use crate::diagnostic::Diagnostic;
use crate::fleet::{AppName, MetricName};
use crate::metric::{Batch, Engine, MetricId, Reading, Source};
use crate::plan::{self, Demand, Demands, PlanInput};
use crate::render::Application;
use crate::repo::{Content, SnapshotFile, TextFile, parse_yaml, to_yaml};

pub type Samples = BTreeMap<AppName, Vec<(MetricId, Result<Batch, String>)>>;

#[derive(Clone, Default)]
pub struct Standstill {
    pub given: MetricValues,
    pub samples: Samples,
    recorded: BTreeMap<AppName, Demand>,
}

/// The text of `snapshot/metrics.yaml`: a number for each `--metric`, and a map for each application.
pub fn record(demands: &Demands) -> String {
    let common = demands.common.values.iter().map(|(name, value)| (name.to_string(), json!(value)));
    let own = demands.own.iter().filter_map(|(name, demand)| {
        let Reading { present, others, expected, .. } = demand.reading.clone();
        let mut present: MetricValues = present.into_iter().chain(others).collect();
        present.retain(|name, _| !demands.common.values.contains_key(name));
        (demand.values != demands.common.values || demand.toward.is_some() || !present.is_empty())
            .then(|| {
                (name, Demand { present, expected: expected.unwrap_or_default(), ..demand.clone() })
            })
    });
    to_yaml(
        &common
            .chain(own.map(|(name, demand)| (format!("{name}/"), json!(demand))))
            .collect::<Value>(),
    )
}

impl Standstill {
    pub fn new(given: MetricValues) -> Self {
        Self { given, ..Self::default() }
    }

    /// Reads what `record` wrote. It counts only where nothing else gives a value.
    pub fn recall(&mut self, file: &SnapshotFile) -> Result<(), Diagnostic> {
        let documents = parse_yaml(&TextFile::decode(&file.path, &file.bytes)?)?;
        for (name, node) in documents.iter().flat_map(|document| document.fields()) {
            match (
                &node.content,
                name.strip_suffix('/').zip(serde_json::from_value(node.to_json()).ok()),
            ) {
                (Content::Number(number), _) => {
                    self.given
                        .entry(MetricName::new(name))
                        .or_insert(number.as_f64().unwrap_or_default());
                }
                (_, Some((application, demand))) => {
                    _ = self.recorded.insert(AppName::new(application), demand)
                }
                _ => {
                    let problem = Diagnostic::error(format!(
                        "`{name}` is neither a number nor an application's values"
                    ));
                    return Err(problem
                        .at(&node.position)
                        .hint("write `name: 120`, or copy the file from the status branch"));
                }
            }
        }
        Ok(())
    }

    /// Turns what was recorded for `old` into what `new` will come to: it is planned for the present
    /// values, of the metrics that it defines alike, and waits for nothing that `old` chose.
    pub fn follow_edit(&mut self, old: &Application, new: &Application) {
        let definition = |application: &Application, name: &MetricName| {
            let model = application.metrics.as_ref()?;
            Some(model[model.find(name.as_str())?].digest.clone())
        };
        let is_alike = |name: &MetricName| definition(old, name) == definition(new, name);
        let Some(demand) = self.recorded.get_mut(&new.name) else { return };
        let is_remodelled = model_digest(old) != model_digest(new);
        let mut inputs = new.metrics.iter().flat_map(|model| model.inputs.keys());
        if is_remodelled || !inputs.all(is_alike) {
            demand.values.extend(demand.present.clone().into_iter().chain(demand.expected.clone()));
            demand.toward = None;
            demand.fixed.retain(|_, _| !is_remodelled);
        }
        for values in [&mut demand.values, &mut demand.measured, &mut demand.present] {
            values.retain(|name, _| is_alike(name));
        }
    }

    pub fn demand(&self, input: &PlanInput, application: &Application) -> Option<Demand> {
        let model = application.metrics.as_ref()?;
        let reads_variables =
            model.metrics().any(|(_, metric)| matches!(metric.source, Source::Variable(..)));
        let dials = if reads_variables { plan::dials(input, application) } else { Vec::new() };
        let read = |values: &MetricValues| {
            let running = dials.iter().filter_map(|dial| Some((dial.variable.clone(), dial.live?)));
            let samples = self.samples.get(&application.name).into_iter().flatten().cloned();
            Engine::instant(Arc::clone(model), values, samples, running.collect()).reading()
        };
        let mut demand = self.recorded.get(&application.name).cloned().unwrap_or_default();
        let mut values: MetricValues =
            demand.measured.clone().into_iter().chain(demand.values.clone()).collect();
        let fresh = read(&self.given).present;
        // What was recorded of the pacing holds for the recorded values alone.
        if fresh.iter().any(|(name, value)| values.get(name) != Some(value)) {
            demand = Demand::default();
        }
        values.extend(fresh.into_iter().chain(self.given.clone()));
        let mut reading = read(&demand.present.clone().into_iter().chain(values.clone()).collect());
        if !demand.present.is_empty() {
            // The size may be for an earlier peak, but an SLO is judged by the present.
            reading.slos =
                read(&demand.present.clone().into_iter().chain(self.given.clone()).collect()).slos;
        }
        values.extend(reading.present.clone());
        // Without any source, the lack of a value needs no explaining.
        reading.gaps.retain(|_, gap| !gap.is_unasked());
        let Demand { values, cause, .. } = values.into();
        Some(Demand {
            values: if demand.toward.is_some() { demand.values } else { values },
            cause,
            reading,
            ..demand
        })
    }
}
