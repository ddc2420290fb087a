//! How an application is divided among clusters, as the next plan needs to know it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fleet::{
    ClusterName, JURISDICTION_LABEL, Labels, Moment, NodeName, REGION_LABEL, TIER_LABEL,
    ZONE_LABEL, node_name_term,
};

/// All that an intent can tell nodes apart by, distances aside.
pub const AREA_LABELS: [&str; 4] = [JURISDICTION_LABEL, REGION_LABEL, TIER_LABEL, ZONE_LABEL];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Division {
    /// The digest of the policy that it was made for.
    pub policy: String,
    /// By each workload's key.
    pub workloads: BTreeMap<String, BTreeMap<ClusterName, Portion>>,
    /// The soft intents that it keeps, by their place.
    pub kept: BTreeSet<usize>,
    /// After a move, nothing moves again for gain alone until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rests_until: Option<Moment>,
}

/// What one cluster has of one workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Portion {
    pub pods: u32,
    /// Where a distance confines them to. None stands for all of the cluster.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub areas: BTreeSet<Area>,
}

/// Nodes of one cluster that are alike for every intent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Area {
    /// With just these of the `AREA_LABELS`.
    Labels(Labels),
    Node(NodeName),
}

/// What became of an application's `placement` policy.
#[derive(Clone, Debug, Default)]
pub struct Divided {
    pub division: Division,
    pub has_moved: bool,
    /// The clusters in which what it no longer needs stays, until the rest is ready.
    pub lingers_in: BTreeSet<ClusterName>,
    /// Whether more pods run than it asks for, on the way to another division.
    pub has_surplus: bool,
    pub intents: Vec<IntentReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct IntentReport {
    pub intent: String,
    pub state: IntentState,
    pub weight: Option<f64>,
    /// Of one that is given up: what keeping it would add to the objective, if it can be kept at all.
    pub price: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum IntentState {
    Kept,
    GivenUp,
    /// It is hard, has held before, and no placement meets it now.
    Broken,
}

impl Division {
    pub fn has(&self, cluster: &ClusterName) -> bool {
        self.workloads.values().any(|it| it.contains_key(cluster))
    }
}

impl Area {
    /// The node-affinity term that selects it.
    pub(super) fn term(&self) -> Value {
        let rule = |labels: &Labels, key| match labels.get(key) {
            Some(value) => json!({"key": key, "operator": "In", "values": [value]}),
            None => json!({"key": key, "operator": "DoesNotExist"}),
        };
        match self {
            Self::Labels(labels) => {
                json!({"matchExpressions": AREA_LABELS.map(|key| rule(labels, key))})
            }
            Self::Node(name) => node_name_term(name),
        }
    }
}
