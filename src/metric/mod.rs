//! Metric models: what an application measures, what follows from that, and when it is in trouble.
//!
//! `read` makes a model of documents. `run` feeds it samples, at times that the caller gives.

mod expression;
mod labels;
mod names;
mod read;
mod run;
mod sensor;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::time::Duration;

pub use expression::{Comparison, Expression, Operation, Statistic};
pub use labels::{Grouping, INSTANCE, LEVELS, Labels};
pub use read::{Variables, read};
pub use run::{
    Anomaly, Batch, Engine, Gap, History, MOST_SERIES, Monitor, Reading, SloState, SloStatus,
};
pub use sensor::{Endpoint, Resource, Sensor};

use self::names::Names;
use crate::diagnostic::Position;
use crate::fleet::{ComponentName, MetricName};

/// Only one that was read without an error may be run.
#[derive(Debug, Default)]
pub struct MetricModel {
    metrics: Vec<Metric>,
    /// Each comes after those that it reads.
    order: Vec<MetricId>,
    names: Names,
    pub slos: Vec<Slo>,
    /// What the optimisation model reads: its params, and what the SLOs that constrain it measure.
    pub inputs: BTreeMap<MetricName, MetricId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MetricId(usize);

#[derive(Debug)]
pub struct Metric {
    /// With its owner before it, where the name alone would not do.
    pub name: MetricName,
    pub position: Position,
    /// Those of its owner. None stands for all.
    pub components: Vec<ComponentName>,
    pub source: Source,
    pub template: Template,
    pub output: Option<Output>,
    /// Whether a plan changes it at once, as it is computed from a variable.
    pub is_decided: bool,
    /// Of its definition and all that it reads. What was recorded under one holds for any other.
    pub digest: String,
}

#[derive(Debug)]
pub enum Source {
    Sensor(Sensor),
    Constant(f64),
    /// A variable of the optimisation model, and its value until anything runs.
    Variable(String, Option<f64>),
    Aggregate {
        of: MetricId,
        statistic: Statistic,
        window: Option<Window>,
        grouping: Grouping,
    },
    Formula(Expression, Grouping),
    /// It never has a value, for this reason.
    Nothing(&'static str),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub is_batch: bool,
    pub size: Size,
    /// Of the samples that agree in this, only the newest counts.
    pub newest_per: Option<Grouping>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Time(Duration),
    Count(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Output {
    pub selection: Selection,
    pub every: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selection {
    All,
    First,
    Last,
    Snapshot,
}

/// What values a metric can have.
#[derive(Clone, Debug, Default)]
pub struct Template {
    pub is_whole: bool,
    pub range: Option<[f64; 2]>,
    /// Any, if there are none.
    pub values: Vec<f64>,
    pub unit: String,
}

#[derive(Debug)]
pub struct Slo {
    pub name: String,
    pub position: Position,
    pub components: Vec<ComponentName>,
    /// It holds when the SLO is violated.
    pub violation: Expression,
}

impl MetricModel {
    /// By its name, or as `owner.name`. `_` may stand for `-`, as AMPL has none in its names.
    pub fn find(&self, name: &str) -> Option<MetricId> {
        self.names.find(None, name).ok()
    }

    /// Each comes after those that it reads.
    pub fn metrics(&self) -> impl DoubleEndedIterator<Item = (MetricId, &Metric)> {
        self.order.iter().map(|id| (*id, &self[*id]))
    }

    pub fn sensors(&self) -> impl Iterator<Item = (MetricId, &Metric, &Sensor)> {
        self.metrics().filter_map(|(id, metric)| match &metric.source {
            Source::Sensor(sensor) => Some((id, metric, sensor)),
            _ => None,
        })
    }

    /// Whether the expression depends on a variable.
    pub fn is_decided(&self, expression: &Expression) -> bool {
        expression.metrics().iter().any(|id| self[*id].is_decided)
    }

    /// The SLOs that a plan can meet or break by its choice.
    pub fn constraining_slos(&self) -> impl Iterator<Item = &Slo> {
        self.slos.iter().filter(|slo| self.is_decided(&slo.violation))
    }

    /// What the expression takes as given, seen through the formulas that depend on variables.
    pub fn measured_by(&self, expression: &Expression) -> BTreeSet<MetricId> {
        let mut reached = self.reached_from(expression.metrics(), |id| self[id].is_decided);
        reached.retain(|id| !self[*id].is_decided);
        reached
    }

    /// These, and whatever is read by those of them that `goes_on` accepts.
    pub fn reached_from(
        &self,
        mut open: Vec<MetricId>,
        goes_on: impl Fn(MetricId) -> bool,
    ) -> BTreeSet<MetricId> {
        let mut reached = BTreeSet::new();
        while let Some(id) = open.pop() {
            if reached.insert(id) && goes_on(id) {
                open.extend(self[id].source.reads());
            }
        }
        reached
    }

    /// Models with the same digest run the same.
    pub fn digest(&self) -> String {
        let metrics = self.metrics.iter().map(|metric| metric.digest.as_str());
        let slos = self.slos.iter().map(|slo| (&slo.name, &slo.components, &slo.violation));
        crate::fleet::digest(
            format!("{:?}{:?}{:?}", Vec::from_iter(metrics), Vec::from_iter(slos), self.inputs)
                .as_bytes(),
        )
    }

    /// Two SLOs with the same definition have the same verdict, in any model.
    pub fn definition(&self, slo: &Slo) -> String {
        slo.violation.describe(&|id| self[id].digest.clone())
    }

    pub fn describe(&self, expression: &Expression) -> String {
        expression.describe(&|id| self[id].name.to_string())
    }
}

impl Index<MetricId> for MetricModel {
    type Output = Metric;

    fn index(&self, id: MetricId) -> &Metric {
        &self.metrics[id.0]
    }
}

impl Metric {
    /// How often its sensor is asked, if the metric says so.
    pub fn sampling_period(&self) -> Option<Duration> {
        match self.output?.every {
            Size::Time(period) => Some(period.max(Duration::from_secs(1))),
            Size::Count(_) => None,
        }
    }
}

impl Source {
    pub fn reads(&self) -> Vec<MetricId> {
        match self {
            Self::Aggregate { of, .. } => vec![*of],
            Self::Formula(expression, _) => expression.metrics(),
            _ => Vec::new(),
        }
    }

    /// What tells its series apart.
    fn grouping(&self) -> &Grouping {
        match self {
            Self::Aggregate { grouping, .. } | Self::Formula(_, grouping) => grouping,
            Self::Sensor(_) => &Grouping::Everything,
            _ => Grouping::GLOBAL,
        }
    }
}

impl Template {
    /// The value as the metric has it, or `None` if it cannot have it.
    fn admit(&self, value: f64) -> Option<f64> {
        let value = if self.is_whole { value.round() } else { value };
        let is_in_range = self.range.is_none_or(|[least, most]| (least..=most).contains(&value));
        (!value.is_nan() && is_in_range && (self.values.is_empty() || self.values.contains(&value)))
            .then_some(value)
    }
}
