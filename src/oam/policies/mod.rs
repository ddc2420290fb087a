//! An Application's `policies`. A workflow's `deploy` chooses among `topology`, `override` and `replication`; all
//! others hold for the whole application.

mod overrides;
pub mod replication;
mod rules;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

pub use self::overrides::Override;
pub use self::replication::Replication;
pub use self::rules::Rules;
use super::catalogue::Category;
use crate::diagnostic::{Diagnostic, Position};
use crate::fleet::{ClusterName, is_dns_label};
use crate::repo::{Decoder, Definitions, Located, Node, schema_of};

pub const TYPES: [&str; 9] = [
    "apply-once",
    "garbage-collect",
    "override",
    "read-only",
    "replication",
    "resource-update",
    "shared-resource",
    "take-over",
    "topology",
];

#[derive(Default)]
pub struct Policies {
    /// In the order written, with their names.
    pub named: Vec<(String, Policy)>,
    pub rules: Arc<Rules>,
}

pub enum Policy {
    Topology(Vec<Destination>),
    Override(Override),
    Replication(Replication),
    /// Naming it in a step does nothing more.
    General,
}

#[derive(Clone, Default, PartialEq)]
pub struct Destination {
    /// `None` where no policy has a say, which is `local`.
    pub cluster: Option<ClusterName>,
    /// Instead of the objects' own.
    pub namespace: Option<String>,
    /// Which copy it is, under a `replication`.
    pub replica_key: Option<String>,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the fields name the keys that are known")]
struct Declaration {
    name: Option<String>,
    r#type: Located<String>,
    properties: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Topology {
    clusters: Option<Vec<String>>,
    cluster_label_selector: Option<BTreeMap<String, String>>,
    cluster_selector: Option<BTreeMap<String, String>>,
    allow_empty: bool,
    namespace: Option<Located<String>>,
}

/// Of a policy, and of the properties of each type.
pub fn schemas() -> (Value, Vec<(&'static str, Value)>) {
    let of_type = |name| match name {
        "topology" => schema_of::<Topology>(),
        "replication" => schema_of::<Replication>(),
        "override" => overrides::schema(),
        _ => rules::schema(name),
    };
    (schema_of::<Declaration>(), TYPES.map(|name| (name, of_type(name))).into())
}

impl Policies {
    pub fn read(nodes: &[Node], problems: &mut Vec<Diagnostic>) -> Self {
        let (mut policies, mut rules) = (Self::default(), Rules::default());
        for (index, node) in nodes.iter().enumerate() {
            let path = format!("policies[{index}]");
            let Some(Declaration { name, r#type: kind, .. }) =
                Decoder::new(&path, problems).decode(node)
            else {
                continue;
            };
            let (path, properties) = (path + ".properties", node.field_or_empty("properties"));
            let policy = match kind.as_str() {
                "topology" => {
                    let topology = Decoder::new(&path, problems).decode::<Topology>(&properties);
                    Policy::Topology(
                        topology.unwrap_or_default().destinations(&kind.position, problems),
                    )
                }
                "override" => Policy::Override(Override::read(&path, &properties, problems)),
                "replication" => Policy::Replication(
                    Decoder::new(&path, problems).decode(&properties).unwrap_or_default(),
                ),
                known if TYPES.contains(&known) => {
                    rules.add(known, Decoder::new(&path, problems), &properties);
                    Policy::General
                }
                _ => {
                    problems.push(Category::Policy.refuse(
                        &kind,
                        &kind.position,
                        &Definitions::new(),
                    ));
                    Policy::General
                }
            };
            let name = name.unwrap_or_else(|| format!("{}:auto-gen:{index}", kind.value));
            if policies.named.iter().any(|(known, _)| *known == name) {
                problems.push(
                    Diagnostic::error(format!("two policies are called `{name}`"))
                        .at(&node.position)
                        .hint("rename one"),
                );
            }
            policies.named.push((name, policy));
        }
        Self { rules: Arc::new(rules), ..policies }
    }
}

impl Topology {
    fn destinations(self, position: &Position, problems: &mut Vec<Diagnostic>) -> Vec<Destination> {
        let namespace = self.namespace.filter(|it| !it.is_empty());
        if let Some(wrong) = namespace.as_ref().filter(|it| !is_dns_label(it)) {
            let problem =
                Diagnostic::error(format!("`{}` cannot be the name of a namespace", wrong.value));
            problems.push(
                problem
                    .at(&wrong.position)
                    .hint("use at most 63 lower-case letters, digits and `-`"),
            );
        }
        let clusters = match (self.clusters, self.cluster_label_selector.or(self.cluster_selector))
        {
            (Some(names), _) if names.is_empty() && !self.allow_empty => {
                problems.push(
                    Diagnostic::error("this topology names no cluster")
                        .at(position)
                        .hint("write `clusters: [local]`"),
                );
                Vec::new()
            }
            (Some(names), _) => names.iter().map(|name| ClusterName::new(name)).collect(),
            (None, Some(labels)) if !labels.is_empty() => {
                // No cluster has labels, so this stands for one that is missing.
                let labels: Vec<String> =
                    labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
                Vec::from_iter((!self.allow_empty).then(|| ClusterName::new(&labels.join(","))))
            }
            _ => vec![ClusterName::local()],
        };
        let namespace = namespace.map(|it| it.value);
        clusters
            .into_iter()
            .map(|cluster| Destination {
                cluster: Some(cluster),
                namespace: namespace.clone(),
                replica_key: None,
            })
            .collect()
    }
}
