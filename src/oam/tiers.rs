//! NebulOuS's `edge` and `cloud` variants: one component that runs as a Deployment in each tier.

use std::fmt;

use serde_json::json;

use crate::fleet::{Object, QUOTA_ANNOTATION, TIER_LABEL, json, require_nodes};
use crate::repo::{Content, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Edge,
    Cloud,
}

impl Tier {
    pub const ALL: [Self; 2] = [Self::Edge, Self::Cloud];

    pub fn name(self) -> &'static str {
        match self {
            Self::Edge => "edge",
            Self::Cloud => "cloud",
        }
    }

    /// Its key in the `nodePlacement` trait.
    pub fn workers(self) -> String {
        format!("{self}Workers")
    }

    /// The tiers that a component mentions, in its properties or in a `nodePlacement` trait.
    pub(super) fn of(component: &Node) -> Vec<Self> {
        let traits = component.get("traits").map_or(&[][..], Node::items);
        let placements =
            || traits.iter().filter(|node| node.text_at(&["type"]) == Some("nodePlacement"));
        let is_mentioned = |tier: &Self| {
            component.find(&["properties", tier.name()]).is_some()
                || placements().any(|node| node.find(&["properties", &tier.workers()]).is_some())
        };
        Self::ALL.into_iter().filter(is_mentioned).collect()
    }

    /// The component's properties, overridden by this tier's. Variables are overridden by name.
    pub(super) fn properties(self, common: &Node) -> Node {
        let variant = common.field_or_empty(self.name());
        // Left in, a variant that is no map gets the decoder's own message.
        let is_variant = |key: &str, node: &Node| {
            Self::ALL.iter().any(|tier| tier.name() == key)
                && matches!(node.content, Content::Map(_) | Content::Null)
        };
        let mut fields: Vec<(String, Node)> = common
            .fields()
            .iter()
            .filter(|(key, node)| !is_variant(key, node) && variant.get(key).is_none())
            .cloned()
            .collect();
        for (key, mut node) in variant.fields().iter().cloned() {
            if let (Content::List(own), "env") = (&mut node.content, key.as_str()) {
                let inherited = common.field_or_empty("env");
                let inherited = inherited.items().iter().filter(|variable| {
                    own.iter().all(|other| other.text_at(&["name"]) != variable.text_at(&["name"]))
                });
                *own = inherited.chain(&*own).cloned().collect();
            }
            fields.push((key, node));
        }
        Node { position: common.position.clone(), content: Content::Map(fields) }
    }

    /// Gives the Deployment its name, its own pods and its nodes. The Service selects both tiers.
    pub(super) fn confine(self, deployment: &mut Object, component: &str) {
        let name = format!(
            "{}-{self}",
            if deployment.name().is_empty() { component } else { deployment.name() }
        );
        deployment.set(&["metadata", "name"], name);
        for labels in [
            &["metadata", "labels"][..],
            &["spec", "selector", "matchLabels"],
            &["spec", "template", "metadata", "labels"],
        ] {
            deployment.set(&[labels, &[TIER_LABEL]].concat(), self.name());
        }
        // Nodes that are named need not carry the label. A node without it is in the cloud.
        if deployment
            .at(&["spec", "template", "metadata", "annotations", QUOTA_ANNOTATION])
            .is_null()
        {
            let rule = json!({"key": TIER_LABEL, "operator": if self == Self::Edge { "In" } else { "NotIn" }, "values": ["edge"]});
            require_nodes(
                json::slot(&mut deployment.0, &["spec", "template", "spec"]),
                &[json!({"matchExpressions": [rule]})],
            );
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
