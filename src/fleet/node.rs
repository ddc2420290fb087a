//! Nodes, as far as planning reads them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{NodeName, Object, Price, PriceTable, Resources, json};

pub(super) const PRICE_ANNOTATION: &str = "stowage.dev/hourly-price";
const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: NodeName,
    pub labels: BTreeMap<String, String>,
    /// Only those that keep pods away. A cordon is one, since pods can tolerate it like any other.
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub ready: bool,
    /// Unknown is not free.
    pub price: Option<Price>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl Node {
    /// Reads everything but the price, whose mistakes need not cost the whole node.
    pub(super) fn from_object(node: &Object) -> Result<Self, String> {
        let labels = Option::deserialize(node.at(&["metadata", "labels"]));
        let taints = Option::<Vec<Taint>>::deserialize(node.at(&["spec", "taints"]));
        let mut taints = taints.map_err(|why| format!("taints: {why}"))?.unwrap_or_default();
        taints.retain(|taint| taint.effect != "PreferNoSchedule");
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
            allocatable: Resources::from_json(room).map_err(|why| format!("allocatable {why}"))?,
            ready: node.condition("Ready").is_none() || node.condition_holds("Ready"),
            price: None,
        })
    }

    pub(super) fn read_price(node: &Object, table: &PriceTable) -> Result<Option<Price>, String> {
        let amount = match node.at(&["metadata", "annotations", PRICE_ANNOTATION]) {
            Value::Null => {
                let instance_type = node.at(&["metadata", "labels", INSTANCE_TYPE_LABEL]);
                return Ok(table.get(json::text(instance_type)).copied());
            }
            Value::String(text) => text.trim().parse().ok(),
            other => other.as_f64(),
        };
        match amount.map(Price::try_from) {
            Some(Ok(price)) => Ok(Some(price)),
            _ => Err(format!("`{PRICE_ANNOTATION}` is not a price such as `0.35`")),
        }
    }
}

impl Taint {
    pub fn is_cordon(&self) -> bool {
        self.key == CORDON_TAINT
    }
}
