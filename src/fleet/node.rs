//! Nodes, as far as planning reads them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Labels, NodeName, Object, Price, PriceTable, Resources, Watts};

pub(super) const PRICE_ANNOTATION: &str = "stowage.dev/hourly-price";
pub(super) const WATTS_ANNOTATION: &str = "stowage.dev/watts";
/// Such as `zone-b=12,edge-gate=3`: milliseconds to nodes, zones or regions.
pub const LATENCY_ANNOTATION: &str = "stowage.dev/latency-ms";

/// Milliseconds from each node to other nodes, zones and regions.
pub type Latencies = BTreeMap<NodeName, BTreeMap<String, f64>>;
pub const REGION_LABEL: &str = "topology.kubernetes.io/region";
pub const TIER_LABEL: &str = "stowage.dev/tier";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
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
    /// In milliseconds, by the name of a node, a zone or a region.
    pub latencies: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl Node {
    /// Reads everything but the costs, whose mistakes need not cost the whole node.
    pub(super) fn from_object(node: &Object) -> Result<Self, String> {
        let labels = Option::deserialize(node.at(&["metadata", "labels"]));
        let taints = Option::<Vec<Taint>>::deserialize(node.at(&["spec", "taints"]));
        let taints = taints.map_err(|why| format!("taints: {why}"))?.unwrap_or_default();
        let (soft_taints, mut taints): (Vec<_>, Vec<_>) =
            taints.into_iter().partition(|taint| taint.effect == "PreferNoSchedule");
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
            name: NodeName::new(node.name()),
            labels: labels.map_err(|why| format!("labels: {why}"))?.unwrap_or_default(),
            taints,
            soft_taints,
            allocatable: Resources::from_json(room)
                .map_err(|why| format!("allocatable {why}"))?
                .in_scheduler_units(),
            ready: node.condition("Ready").is_none() || node.condition_holds("Ready"),
            price: None,
            watts: None,
            latencies: BTreeMap::new(),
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
        let latency = |entry: &str| {
            let (place, milliseconds) = entry.split_once('=')?;
            let milliseconds =
                milliseconds.trim().parse().ok().filter(|it| (0.0..1e9).contains(it))?;
            Some((place.trim().to_owned(), milliseconds))
        };
        let entries =
            node.annotation(LATENCY_ANNOTATION).into_iter().flat_map(|text| text.split(','));
        self.latencies = (entries.map(latency).collect::<Option<_>>())
            .ok_or(format!("`{LATENCY_ANNOTATION}` is not written like `zone-b=12,edge-gate=3`"))?;
        Ok(())
    }
}

impl Taint {
    pub fn is_cordon(&self) -> bool {
        self.key == CORDON_TAINT
    }
}
