//! The few writes to Node objects.

use serde_json::{Value, json};

use super::{Cluster, ClusterError};
use crate::fleet::{CLOSED_TAINT, NodeName, Object, Price, Watts, json};

impl Cluster {
    pub async fn node(&self, name: &NodeName) -> Result<Option<Object>, ClusterError> {
        self.get(&blank_node(name).key(), None).await
    }

    /// Writes only what `edit` has changed, and only if nobody else has changed the node meanwhile.
    pub async fn edit_node(
        &self,
        live: &Object,
        edit: impl FnOnce(&mut Object),
    ) -> Result<(), ClusterError> {
        let mut node = live.clone();
        edit(&mut node);
        if node != *live {
            self.put(&node).await?;
        }
        Ok(())
    }

    pub async fn set_closed(&self, name: &NodeName, is_closed: bool) -> Result<(), ClusterError> {
        match self.node(name).await? {
            Some(node) => self.edit_node(&node, |it| set_taint(it, CLOSED_TAINT, is_closed)).await,
            None => Ok(()),
        }
    }
}

pub fn blank_node(name: &NodeName) -> Object {
    Object(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}))
}

pub fn set_taint(node: &mut Object, key: &str, is_wanted: bool) {
    let old = json::items(node.at(&["spec", "taints"]));
    if old.iter().any(|it| it["key"] == key) != is_wanted {
        let own = is_wanted.then(|| json!({"key": key, "effect": "NoSchedule"}));
        let taints: Value = old.iter().filter(|it| it["key"] != key).cloned().chain(own).collect();
        node.set(&["spec", "taints"], taints);
    }
}

pub fn set_costs(node: &mut Object, price: Option<Price>, watts: Option<Watts>) {
    let figures = [
        (crate::fleet::PRICE_ANNOTATION, price.map(f64::from)),
        (crate::fleet::WATTS_ANNOTATION, watts.map(f64::from)),
    ];
    for (key, figure) in figures {
        figure
            .into_iter()
            .for_each(|it| node.set(&["metadata", "annotations", key], it.to_string()));
    }
}
