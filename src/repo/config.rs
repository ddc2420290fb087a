//! `stowage.toml`: the settings that belong with the repository.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;

use super::TextFile;
use crate::diagnostic::{Diagnostic, LineIndex};
use crate::fleet::{
    ClusterName, ClusterSettings, Node, Object, ObjectKey, Price, PriceTable, Snapshot, Watts,
    manner,
};

pub type Declared = BTreeMap<ClusterName, ClusterSettings>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub prices: PriceTable,
    pub clusters: Declared,
    pub placement: PlacementSettings,
    pub provision: ProvisionSettings,
    pub scaling: ScalingSettings,
    pub apply: ApplySettings,
    pub prune: PruneOptIns,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProvisionSettings {
    /// Of all machines that are made from offers. Without it, none is.
    pub max_hourly_cost: Option<Price>,
    /// How long a machine is kept that is not needed.
    #[serde(deserialize_with = "duration")]
    pub release_after: Duration,
}

impl Default for ProvisionSettings {
    fn default() -> Self {
        Self { max_hourly_cost: None, release_after: Duration::from_mins(5) }
    }
}

/// Each has an annotation of the same name, which goes before it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApplySettings {
    correct_drift: bool,
    restart_on_config_change: bool,
    roll_back: bool,
}

impl Default for ApplySettings {
    fn default() -> Self {
        Self { correct_drift: true, restart_on_config_change: false, roll_back: false }
    }
}

impl ApplySettings {
    pub fn corrects_drift(self, object: &Object) -> bool {
        object.switch(manner::CORRECT_DRIFT).unwrap_or(self.correct_drift)
    }

    /// The ConfigMaps and Secrets whose change restarts the object's pods.
    pub fn restarting_configuration(self, object: &Object) -> BTreeSet<ObjectKey> {
        let restarts = object
            .switch(manner::RESTART_ON_CONFIG_CHANGE)
            .unwrap_or(self.restart_on_config_change);
        let rolls =
            || matches!(object.kind().pair(), ("apps", "Deployment" | "StatefulSet" | "DaemonSet"));
        if restarts && rolls() { object.configuration() } else { BTreeSet::new() }
    }

    pub fn rolls_back(self, object: &Object) -> bool {
        object.switch(manner::ROLL_BACK).unwrap_or(self.roll_back)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScalingSettings {
    /// How often a sensor is asked, unless its metric has an `output`.
    #[serde(deserialize_with = "period")]
    pub sample_interval: Duration,
    /// A size is kept until the metrics have asked for less for this long.
    #[serde(deserialize_with = "duration", alias = "stabilization")]
    pub stabilisation: Duration,
    /// How long a new pod takes to become ready; measured if not stated.
    #[serde(deserialize_with = "some_duration")]
    pub startup: Option<Duration>,
    pub forecast: bool,
    #[serde(deserialize_with = "quantile")]
    pub forecast_quantile: f64,
    pub lower_memory_limits: bool,
}

impl ScalingSettings {
    /// `None` if nothing is forecast.
    pub fn quantile(&self) -> Option<f64> {
        self.forecast.then_some(self.forecast_quantile)
    }
}

impl Default for ScalingSettings {
    fn default() -> Self {
        Self {
            sample_interval: Duration::from_secs(10),
            stabilisation: Duration::from_mins(5),
            startup: None,
            forecast: true,
            forecast_quantile: 0.95,
            lower_memory_limits: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PlacementSettings {
    /// Keeps a workload with several replicas off a single node where two could serve.
    pub spread: bool,
    pub objective: Objective,
    /// What going against a preference of weight 100 costs, in median nodes.
    pub preference: Price,
    /// What each moved pod must save of the objective.
    pub move_gain: Price,
    #[serde(deserialize_with = "duration")]
    pub move_cooldown: Duration,
    #[serde(deserialize_with = "duration")]
    pub move_timeout: Duration,
    pub moves_in_flight: usize,
    /// Whether the cluster adds nodes for pending pods; found out if not stated.
    pub elastic: Option<bool>,
    pub steer_elastic: bool,
    /// How long a cluster is out of reach before its replicas start elsewhere.
    #[serde(deserialize_with = "duration")]
    pub failover_after: Duration,
}

impl Default for PlacementSettings {
    fn default() -> Self {
        Self {
            spread: true,
            objective: Objective::PRICE,
            preference: Price::from_millionths(100_000),
            move_gain: Price::from_millionths(5_000),
            move_cooldown: Duration::from_mins(10),
            move_timeout: Duration::from_mins(5),
            moves_in_flight: 5,
            elastic: None,
            steer_elastic: false,
            failover_after: Duration::from_mins(10),
        }
    }
}

impl PlacementSettings {
    pub fn is_elastic(&self, snapshot: &Snapshot) -> bool {
        !snapshot.is_unfounded && self.elastic.unwrap_or_else(|| snapshot.has_node_autoscaler())
    }
}

/// What a node in use costs: so much per unit of its hourly price, per watt, and per gram of CO₂ an hour.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "WrittenObjective")]
pub struct Objective {
    price: f64,
    energy: f64,
    carbon: f64,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected \"price\", \"energy\", \"carbon\", or weights such as { price = 1, energy = 0.0003 }"
)]
enum WrittenObjective {
    Named(String),
    Weighted { price: Option<f64>, energy: Option<f64>, carbon: Option<f64> },
}

impl TryFrom<WrittenObjective> for Objective {
    type Error = &'static str;

    fn try_from(written: WrittenObjective) -> Result<Self, Self::Error> {
        let [price, energy, carbon] = match written {
            WrittenObjective::Named(name) => {
                ["price", "energy", "carbon"].map(|known| f64::from(name == known))
            }
            WrittenObjective::Weighted { price, energy, carbon } => {
                [price, energy, carbon].map(Option::unwrap_or_default)
            }
        };
        let is_sound = [price, energy, carbon].iter().all(|weight| (0.0..=1000.0).contains(weight))
            && price + energy + carbon > 0.0;
        is_sound.then_some(Self { price, energy, carbon }).ok_or(
            "the objective is \"price\", \"energy\", \"carbon\", or weights of these up to 1000",
        )
    }
}

impl Objective {
    const PRICE: Self = Self { price: 1.0, energy: 0.0, carbon: 0.0 };

    #[must_use]
    pub fn with_price_for_ties(self) -> Self {
        Self { price: self.price.max(1e-3), ..self }
    }

    pub fn is_price(&self) -> bool {
        *self == Self::PRICE
    }

    /// In millionths; `None` if the node lacks a figure that counts.
    pub fn weight(&self, node: &Node) -> Option<u64> {
        let part = |weight: f64, amount: Option<u64>| {
            if weight > 0.0 { amount.map(|amount| weight * amount as f64) } else { Some(0.0) }
        };
        Some(
            (part(self.price, node.price.map(Price::millionths))?
                + part(self.energy, node.watts.map(Watts::millionths))?
                + part(self.carbon, node.emissions().map(|it| (it * 1e6) as u64))?)
            .round() as u64,
        )
    }
}

fn duration<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let parsed = humantime::parse_duration(&String::deserialize(deserializer)?)
        .ok()
        .filter(|time| *time <= Duration::from_hours(24 * 365));
    parsed.ok_or_else(|| serde::de::Error::custom("expected a time such as \"10m\""))
}

fn some_duration<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    duration(deserializer).map(Some)
}

fn period<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let period = Some(duration(deserializer)?).filter(|period| period.as_secs() >= 1);
    period.ok_or_else(|| serde::de::Error::custom("expected a time of at least \"1s\""))
}

fn quantile<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let share = Some(f64::deserialize(deserializer)?).filter(|share| (0.5..=1.0).contains(share));
    share.ok_or_else(|| serde::de::Error::custom("expected a number from 0.5 to 1"))
}

/// Deletions that lose data, and so happen only when asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PruneOptIns {
    pub namespaces: bool,
    pub crds: bool,
    /// PersistentVolumes and their claims.
    pub volumes: bool,
    /// Prunes everything when the repository renders no object at all.
    pub allow_empty: bool,
}

impl Config {
    pub(super) fn parse(file: &TextFile) -> Result<Self, Diagnostic> {
        toml::from_str(&file.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            Diagnostic::error(error.message().trim())
                .at(&LineIndex::new(&file.path, &file.text).position(offset))
                .hint("the sections are [prices], [clusters.NAME], [placement], [provision], [scaling], [apply] and [prune]; quote a key that holds a dot")
        })
    }
}
