//! What the metrics ask of each application, and how far its size may follow them just now.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ampl::MetricValues;
use crate::fleet::AppName;
use crate::metric::Reading;

/// The values of the variables that set workloads.
pub type Sizes = BTreeMap<String, f64>;

#[derive(Clone, Debug, Default)]
pub struct Demands {
    /// For the applications that have none of their own.
    pub common: Demand,
    pub own: BTreeMap<AppName, Demand>,
}

/// What is serialised is all that a plan depends on, so that the plan can be made again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Demand {
    pub values: MetricValues,
    /// What was measured when this size was called for. A forecast or a wait makes it differ.
    #[serde(skip_serializing_if = "MetricValues::is_empty")]
    pub measured: MetricValues,
    /// These two are only recorded, for previews: each metric's latest value, and any forecast.
    #[serde(skip_serializing_if = "MetricValues::is_empty")]
    pub present: MetricValues,
    #[serde(skip_serializing_if = "MetricValues::is_empty")]
    pub expected: MetricValues,
    /// These two give way where the model would not allow them whatever the metrics are.
    #[serde(skip_serializing_if = "Sizes::is_empty")]
    pub fixed: Sizes,
    #[serde(skip_serializing_if = "Sizes::is_empty")]
    pub at_least: Sizes,
    /// The objectives are set aside, and the size is the nearest to this that the model allows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toward: Option<Sizes>,
    #[serde(skip)]
    pub reading: Reading,
    /// What calls for this size, such as "queue 840, over 600".
    #[serde(skip)]
    pub cause: String,
    /// Why the size does not follow the present values.
    #[serde(skip)]
    pub delay: Option<String>,
    /// Why the model cannot use the values.
    #[serde(skip)]
    pub unusable: Option<crate::diagnostic::Diagnostic>,
}

impl Demands {
    pub fn of(&self, application: &AppName) -> &Demand {
        self.own.get(application).unwrap_or(&self.common)
    }
}

impl From<Demand> for Demands {
    fn from(common: Demand) -> Self {
        Self { common, own: BTreeMap::new() }
    }
}

impl From<MetricValues> for Demand {
    fn from(values: MetricValues) -> Self {
        let named = values
            .iter()
            .map(|(name, value)| format!("{name} {}", crate::diagnostic::figure(*value)));
        Self { cause: named.collect::<Vec<_>>().join(", "), values, ..Self::default() }
    }
}
