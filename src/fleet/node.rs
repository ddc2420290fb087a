//! Nodes, as far as planning reads them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ByPlace, Labels, NodeName, Object, Price, PriceTable, Resources, Watts};

pub const PRICE_ANNOTATION: &str = "stowage.dev/hourly-price";
pub const WATTS_ANNOTATION: &str = "stowage.dev/watts";
/// Such as `zone-b=12,edge-gate=3`: milliseconds to nodes, zones or regions.
pub const LATENCY_ANNOTATION: &str = "stowage.dev/latency-ms";
pub(super) const BANDWIDTH_ANNOTATION: &str = "stowage.dev/bandwidth-mbps";
pub(super) const CARBON_ANNOTATION: &str = "stowage.dev/carbon-intensity";
pub const JURISDICTION_LABEL: &str = "stowage.dev/jurisdiction";
pub const REGION_LABEL: &str = "topology.kubernetes.io/region";
pub const TIER_LABEL: &str = "stowage.dev/tier";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: NodeName,
    pub labels: Labels,
    /// Only those that keep pods away. A cordon is one, since pods can tolerate it like any other.
    pub taints: Vec<Taint>,
    /// Those with the effect `PreferNoSchedule`.
    pub soft_taints: Vec<Taint>,
    pub allocatable: Resources,
    pub ready: bool,
    /// Unknown is not free.
    pub price: Option<Price>,
    pub watts: Option<Watts>,
    /// Grams of CO₂ for each kWh.
    pub carbon_intensity: Option<f64>,
    /// In milliseconds, and in Mbit/s.
    pub latencies: ByPlace,
    pub bandwidths: ByPlace,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl Node {
    /// A ready one of which nothing else is known.
    pub fn named(name: &NodeName) -> Self {
        Self {
            name: name.clone(),
            labels: Labels::new(),
            taints: Vec::new(),
            soft_taints: Vec::new(),
            allocatable: Resources::default(),
            ready: true,
            price: None,
            watts: None,
            carbon_intensity: None,
            latencies: ByPlace::new(),
            bandwidths: ByPlace::new(),
        }
    }

    /// Reads everything but the costs, whose mistakes need not cost the whole node.
    pub(super) fn from_object(node: &Object) -> Result<Self, String> {
        let labels = Option::deserialize(node.at(&["metadata", "labels"]));
        let taints = Option::<Vec<Taint>>::deserialize(node.at(&["spec", "taints"]));
        let taints = taints.map_err(|why| format!("taints: {why}"))?.unwrap_or_default();
        let (soft_taints, mut taints): (Vec<_>, Vec<_>) =
            taints.into_iter().partition(Taint::is_soft);
        if node.at(&["spec", "unschedulable"]) == true && !taints.iter().any(Taint::is_cordon) {
            let (key, effect) = (CORDON_TAINT.to_owned(), "NoSchedule".to_owned());
            taints.push(Taint { key, effect, ..Taint::default() });
        }
        // The API server lets allocatable default to capacity.
        let room = match node.at(&["status", "allocatable"]) {
            Value::Null => node.at(&["status", "capacity"]),
            allocatable => allocatable,
        };
        Ok(Self {
            labels: labels.map_err(|why| format!("labels: {why}"))?.unwrap_or_default(),
            taints,
            soft_taints,
            allocatable: Resources::from_json(room)
                .map_err(|why| format!("allocatable {why}"))?
                .in_scheduler_units(),
            ready: node.condition("Ready").is_none() || node.condition_holds("Ready"),
            ..Self::named(&NodeName::new(node.name()))
        })
    }

    /// A malformed figure stays unknown. It is never read as zero.
    pub(super) fn read_costs(&mut self, node: &Object, table: &PriceTable) -> Result<(), String> {
        fn amount<T: TryFrom<f64>>(
            node: &Object,
            key: &str,
            example: &str,
        ) -> Result<Option<T>, String> {
            let number = match node.at(&["metadata", "annotations", key]) {
                Value::Null => return Ok(None),
                Value::String(text) => text.trim().parse().ok(),
                other => other.as_f64(),
            };
            number
                .and_then(|number| T::try_from(number).ok())
                .map(Some)
                .ok_or(format!("`{key}` is not {example}"))
        }
        let listed = node
            .label(INSTANCE_TYPE_LABEL)
            .and_then(|instance_type| table.get(instance_type))
            .copied();
        self.price = amount(node, PRICE_ANNOTATION, "a price such as `0.35`")?.or(listed);
        self.watts = amount(node, WATTS_ANNOTATION, "a power such as `120`")?;
        let grams: Option<Watts> =
            amount(node, CARBON_ANNOTATION, "a number of grams such as `300`")?;
        self.carbon_intensity = grams.map(f64::from);
        let figure = |entry: &str| {
            let (place, figure) = entry.split_once('=')?;
            let figure = figure.trim().parse().ok().filter(|it| (0.0..1e9).contains(it))?;
            Some((place.trim().to_owned(), figure))
        };
        let by_place = |key: &str| {
            let entries = node.annotation(key).into_iter().flat_map(|text| text.split(','));
            (entries.map(figure).collect::<Option<_>>())
                .ok_or_else(|| format!("`{key}` is not written like `zone-b=12,edge-gate=3`"))
        };
        (self.latencies, self.bandwidths) =
            (by_place(LATENCY_ANNOTATION)?, by_place(BANDWIDTH_ANNOTATION)?);
        Ok(())
    }

    /// Grams of CO₂ an hour.
    pub fn emissions(&self) -> Option<f64> {
        Some(f64::from(self.watts?) / 1e3 * self.carbon_intensity?)
    }
}

/// Kubernetes's name for what `uname -m` prints.
pub fn architecture(machine: &str) -> &str {
    match machine {
        "x86_64" | "x86" | "x64" => "amd64",
        "aarch64" => "arm64",
        other if other.starts_with("armv") => "arm",
        other => other,
    }
}

impl Taint {
    pub fn is_soft(&self) -> bool {
        self.effect == "PreferNoSchedule"
    }

    pub fn is_cordon(&self) -> bool {
        self.key == CORDON_TAINT
    }
}
