//! A pod's rules on where it runs, as data. The search and the checker each decide what they mean.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{NodeName, json};

pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub type Labels = BTreeMap<String, String>;

/// The hard rules that depend on the node alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeRules {
    pub node_name: Option<NodeName>,
    pub selector: Labels,
    /// Required node affinity: one term must match.
    pub terms: Option<Vec<NodeTerm>>,
    pub tolerations: Vec<Toleration>,
    /// For each volume that is not available everywhere, the terms of which one must match.
    pub volumes: Vec<Vec<NodeTerm>>,
}

/// The hard rules that depend on other pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodRules {
    pub host_ports: Vec<HostPort>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub spread: Vec<Spread>,
}

/// Weights run to 100. A negative one is for pods to keep away from.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Preferences {
    pub nodes: Vec<(i32, NodeTerm)>,
    pub pods: Vec<(i32, PodTerm)>,
    pub spread: Vec<Spread>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    pub match_expressions: Vec<Requirement>,
    pub match_fields: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Operator {
    #[default]
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

/// An empty key or effect stands for all.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
}

impl Toleration {
    /// Of any value and effect.
    pub fn of(key: &str) -> Self {
        Self { key: key.to_owned(), operator: "Exists".to_owned(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPort {
    pub port: u64,
    pub protocol: String,
    /// `None` for all of the node's addresses.
    pub address: Option<String>,
}

/// All requirements must hold. `None` selects nothing, and an empty list everything.
pub type Selector = Option<Vec<Requirement>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodTerm {
    pub pods: Selector,
    /// A pod counts if its namespace is listed here or selected there.
    pub namespaces: BTreeSet<String>,
    pub namespace_selector: Selector,
    pub topology_key: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spread {
    pub pods: Selector,
    pub topology_key: String,
    pub max_skew: u32,
    pub min_domains: u32,
    /// Whether only nodes that pass the pod's selector and affinity, or its tolerations, count.
    pub honours_affinity: bool,
    pub honours_taints: bool,
}

impl Requirement {
    pub fn new(
        key: &str,
        operator: Operator,
        values: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self { key: key.to_owned(), operator, values: values.into_iter().map(Into::into).collect() }
    }
}

impl NodeRules {
    pub(super) fn from_spec(spec: &Value) -> Result<Self, String> {
        let terms = json::at(spec, &["affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"]);
        Ok(Self {
            node_name: spec["nodeName"].as_str().filter(|name| !name.is_empty()).map(NodeName::new),
            selector: read(&spec["nodeSelector"], "nodeSelector")?.unwrap_or_default(),
            terms: read(terms, "nodeAffinity")?,
            tolerations: read(&spec["tolerations"], "tolerations")?.unwrap_or_default(),
            volumes: Vec::new(),
        })
    }

    /// Whether every node that `old` admits is certainly still admitted.
    pub fn are_no_tighter_than(&self, old: &Self) -> bool {
        let keeps_terms = match (&self.terms, &old.terms) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(new), Some(old)) => is_subset(old, new),
        };
        keeps_terms
            && (self.node_name.is_none() || self.node_name == old.node_name)
            && self.selector.iter().all(|(key, new)| old.selector.get(key) == Some(new))
            && is_subset(&old.tolerations, &self.tolerations)
            && is_subset(&self.volumes, &old.volumes)
    }
}

impl PodRules {
    pub fn are_no_tighter_than(&self, old: &Self) -> bool {
        is_subset(&self.host_ports, &old.host_ports)
            && is_subset(&self.affinity, &old.affinity)
            && is_subset(&self.anti_affinity, &old.anti_affinity)
            && is_subset(&self.spread, &old.spread)
    }
}

fn is_subset<T: PartialEq>(part: &[T], whole: &[T]) -> bool {
    part.iter().all(|item| whole.contains(item))
}

/// The pod whose rules are read. Terms refer to its namespace and to its own labels.
pub(super) struct Owner<'a> {
    pub namespace: &'a str,
    pub labels: &'a Labels,
}

impl Owner<'_> {
    pub(super) fn rules(&self, spec: &Value) -> Result<(PodRules, Preferences), String> {
        let listed = |kind, strength| json::items(&spec["affinity"][kind][strength]).iter();
        let required = |kind| {
            listed(kind, REQUIRED).map(|term| self.term(term)).collect::<Result<Vec<_>, _>>()
        };
        let weight = |entry: &Value| entry["weight"].as_i64().unwrap_or(0).clamp(0, 100) as i32;
        let mut rules = PodRules {
            host_ports: host_ports(spec),
            affinity: required("podAffinity")?,
            anti_affinity: required("podAntiAffinity")?,
            spread: Vec::new(),
        };
        let mut preferences = Preferences::default();
        for entry in listed("nodeAffinity", PREFERRED) {
            preferences.nodes.push((
                weight(entry),
                read(&entry["preference"], "nodeAffinity")?.unwrap_or_default(),
            ));
        }
        for (kind, sign) in [("podAffinity", 1), ("podAntiAffinity", -1)] {
            for entry in listed(kind, PREFERRED) {
                preferences
                    .pods
                    .push((sign * weight(entry), self.term(&entry["podAffinityTerm"])?));
            }
        }
        for constraint in json::items(&spec["topologySpreadConstraints"]) {
            let number = |field| {
                constraint[field]
                    .as_u64()
                    .and_then(|number| u32::try_from(number).ok())
                    .unwrap_or(1)
            };
            let list = if constraint["whenUnsatisfiable"] == "ScheduleAnyway" {
                &mut preferences.spread
            } else {
                &mut rules.spread
            };
            list.push(Spread {
                pods: self.pods(constraint)?,
                topology_key: json::text(&constraint["topologyKey"]).to_owned(),
                max_skew: number("maxSkew"),
                min_domains: number("minDomains"),
                honours_affinity: constraint["nodeAffinityPolicy"] != "Ignore",
                honours_taints: constraint["nodeTaintsPolicy"] == "Honor",
            });
        }
        Ok((rules, preferences))
    }

    fn term(&self, term: &Value) -> Result<PodTerm, String> {
        let namespace_selector = selector(&term["namespaceSelector"])?;
        let mut namespaces: BTreeSet<String> =
            read(&term["namespaces"], "namespaces")?.unwrap_or_default();
        if namespaces.is_empty() && namespace_selector.is_none() {
            namespaces.insert(self.namespace.to_owned());
        }
        Ok(PodTerm {
            pods: self.pods(term)?,
            namespaces,
            namespace_selector,
            topology_key: json::text(&term["topologyKey"]).to_owned(),
        })
    }

    /// The label selector, narrowed by the values that this pod has for the keys that it names.
    fn pods(&self, holder: &Value) -> Result<Selector, String> {
        let Some(mut requirements) = selector(&holder["labelSelector"])? else { return Ok(None) };
        for (field, operator) in
            [("matchLabelKeys", Operator::In), ("mismatchLabelKeys", Operator::NotIn)]
        {
            let own = json::items(&holder[field])
                .iter()
                .filter_map(|key| self.labels.get_key_value(json::text(key)));
            requirements.extend(own.map(|(key, value)| Requirement::new(key, operator, [value])));
        }
        // A stored pod has them merged in already.
        requirements.sort();
        requirements.dedup();
        Ok(Some(requirements))
    }
}

fn selector(value: &Value) -> Result<Selector, String> {
    let labels: Labels = read(&value["matchLabels"], "matchLabels")?.unwrap_or_default();
    let expressions: Vec<Requirement> =
        read(&value["matchExpressions"], "matchExpressions")?.unwrap_or_default();
    let equalities = labels.iter().map(|(key, value)| Requirement::new(key, Operator::In, [value]));
    Ok((!value.is_null()).then(|| equalities.chain(expressions).collect()))
}

/// An init container that ends before the pod runs holds no port.
fn host_ports(spec: &Value) -> Vec<HostPort> {
    let sidecars = json::items(&spec["initContainers"])
        .iter()
        .filter(|container| container["restartPolicy"] == "Always");
    let ports = json::items(&spec["containers"])
        .iter()
        .chain(sidecars)
        .flat_map(|container| json::items(&container["ports"]));
    let read = |port: &Value| {
        let on_host_network =
            || port["containerPort"].as_u64().filter(|_| spec["hostNetwork"] == true);
        Some(HostPort {
            port: port["hostPort"]
                .as_u64()
                .filter(|number| *number > 0)
                .or_else(on_host_network)?,
            protocol: port["protocol"].as_str().unwrap_or("TCP").to_owned(),
            address: port["hostIP"]
                .as_str()
                .filter(|address| !["", "0.0.0.0"].contains(address))
                .map(str::to_owned),
        })
    };
    ports.filter_map(read).collect()
}

pub(super) fn read<T: DeserializeOwned>(value: &Value, field: &str) -> Result<Option<T>, String> {
    let mut value = value.clone();
    json::drop_nulls(&mut value);
    serde_json::from_value(value).map_err(|why| format!("{field}: {why}"))
}

/// Narrows a pod spec's required node affinity: a node must now also match one of `terms`.
pub fn require_nodes(spec: &mut Value, terms: &[Value]) {
    let slot = json::slot(spec, &["affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"]);
    let combine = |old: &Value, new: &Value| {
        let mut both = old.clone();
        for list in ["matchExpressions", "matchFields"] {
            json::append(&mut both, &[list], json::items(&new[list]).to_vec());
        }
        both
    };
    // An empty term selects nothing, and must not start to.
    let selects = |term: &&Value| {
        ["matchExpressions", "matchFields"].iter().any(|list| !json::items(&term[list]).is_empty())
    };
    let narrowed: Vec<Value> = json::items(slot)
        .iter()
        .filter(selects)
        .flat_map(|old| terms.iter().map(|new| combine(old, new)))
        .collect();
    if slot.is_null() {
        *slot = terms.into();
    } else if !narrowed.is_empty() {
        *slot = narrowed.into();
    }
}

/// The node-affinity term for one node.
pub fn node_name_term(node: &NodeName) -> Value {
    serde_json::json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]})
}
