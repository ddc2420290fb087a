//! What a pod asks of a node, and the pods that already run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{GroupKind, NodeName, Object, ObjectKey, PODS, Quantity, Resources, json};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodShape {
    /// Includes one of `pods`, so that a node's pod limit is a resource like any other.
    pub requests: Resources,
    pub rules: Rules,
}

/// The hard rules on which nodes a pod may use.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rules {
    pub node_name: Option<NodeName>,
    pub node_selector: BTreeMap<String, String>,
    /// Required node affinity: one term must match.
    pub node_terms: Option<Vec<NodeTerm>>,
    pub tolerations: Vec<Toleration>,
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

impl PodShape {
    pub fn from_spec(spec: &Value) -> Result<Self, String> {
        Ok(Self { requests: pod_requests(spec)?, rules: Rules::from_spec(spec)? })
    }
}

impl Rules {
    fn from_spec(spec: &Value) -> Result<Self, String> {
        let required = "requiredDuringSchedulingIgnoredDuringExecution";
        let terms = json::at(spec, &["affinity", "nodeAffinity", required, "nodeSelectorTerms"]);
        Ok(Self {
            node_name: spec["nodeName"].as_str().filter(|name| !name.is_empty()).map(NodeName::new),
            node_selector: read(&spec["nodeSelector"], "nodeSelector")?.unwrap_or_default(),
            node_terms: read(terms, "nodeAffinity")?,
            tolerations: read(&spec["tolerations"], "tolerations")?.unwrap_or_default(),
        })
    }

    /// Whether every node that `old` admits is certainly still admitted.
    pub fn are_no_tighter_than(&self, old: &Self) -> bool {
        let keeps_terms = match (&self.node_terms, &old.node_terms) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(new), Some(old)) => old.iter().all(|term| new.contains(term)),
        };
        keeps_terms
            && (self.node_name.is_none() || self.node_name == old.node_name)
            && self.node_selector.iter().all(|(key, new)| old.node_selector.get(key) == Some(new))
            && old.tolerations.iter().all(|toleration| self.tolerations.contains(toleration))
    }
}

fn read<T: serde::de::DeserializeOwned>(value: &Value, field: &str) -> Result<Option<T>, String> {
    let mut value = value.clone();
    json::drop_nulls(&mut value);
    serde_json::from_value(value).map_err(|why| format!("{field}: {why}"))
}

/// The scheduler's sum: the larger of what runs together and the peak while init containers run.
fn pod_requests(spec: &Value) -> Result<Resources, String> {
    let mut sidecars = Resources::default();
    let mut init_peak = Resources::default();
    for container in json::items(&spec["initContainers"]) {
        let mut requests = container_requests(container)?;
        if container["restartPolicy"] == "Always" {
            sidecars.add(&requests, 1);
        } else {
            requests.add(&sidecars, 1);
            init_peak.raise_to(&requests);
        }
    }
    let mut total = sidecars;
    for container in json::items(&spec["containers"]) {
        total.add(&container_requests(container)?, 1);
    }
    total.raise_to(&init_peak);
    total.raise_to(&Resources::from_json(&spec["resources"]["requests"])?);
    total.add(&Resources::from_json(&spec["overhead"])?, 1);
    total.set(PODS, Quantity::from_units(1));
    Ok(total)
}

/// A limit stands in for a request that is not stated.
pub(super) fn container_requests(container: &Value) -> Result<Resources, String> {
    let stated = &container["resources"]["requests"];
    let mut requests = Resources::from_json(stated)?;
    for (name, limit) in Resources::from_json(&container["resources"]["limits"])?.iter() {
        if stated[name].is_null() {
            requests.set(name, limit);
        }
    }
    Ok(requests)
}

/// A pod that holds room on a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    /// The workload that it belongs to; the pod itself if it has none.
    pub owner: ObjectKey,
    pub node: NodeName,
    pub requests: Resources,
}

impl Pod {
    /// `None` for a pod that is unbound, finished or about to go.
    pub(super) fn from_object(pod: &Object) -> Result<Option<Self>, String> {
        let node = json::text(pod.at(&["spec", "nodeName"]));
        if node.is_empty() || has_finished(pod) || pod.metadata("deletionTimestamp").is_some() {
            return Ok(None);
        }
        Ok(Some(Self {
            owner: owner(pod),
            node: NodeName::new(node),
            requests: pod_requests(pod.at(&["spec"]))?,
        }))
    }

    /// Such a pod is on every node anyway, so it does not make a node count as used.
    pub fn is_daemon(&self) -> bool {
        matches!(self.owner.kind.pair(), ("apps", "DaemonSet") | ("", "Node"))
    }
}

pub(super) fn has_finished(pod: &Object) -> bool {
    matches!(json::text(pod.at(&["status", "phase"])), "Succeeded" | "Failed")
}

fn owner(pod: &Object) -> ObjectKey {
    let references = json::items(pod.at(&["metadata", "ownerReferences"]));
    let Some(controller) = references.iter().find(|owner| owner["controller"] == true) else {
        return pod.key();
    };
    let [api_version, kind, name] =
        ["apiVersion", "kind", "name"].map(|f| json::text(&controller[f]));
    // A Deployment's ReplicaSet is named after it, with the template's hash appended.
    let hash = pod.at(&["metadata", "labels", "pod-template-hash"]).as_str();
    let deployment = hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-'));
    match deployment.filter(|_| kind == "ReplicaSet") {
        Some(deployment) => pod.key().sibling(GroupKind::new("apps", "Deployment"), deployment),
        None => pod.key().sibling(GroupKind::from_api_version(api_version, kind), name),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fleet::CPU;

    fn millicores(spec: Value) -> u64 {
        pod_requests(&spec).unwrap().get(CPU).thousandths()
    }

    #[test]
    fn an_init_container_runs_beside_earlier_sidecars() {
        let cpu = |amount| json!({"requests": {"cpu": amount}});
        let spec = json!({
            "containers": [{"resources": cpu("100m")}],
            "initContainers": [
                {"resources": cpu("100m"), "restartPolicy": "Always"},
                {"resources": cpu("200m")},
            ],
        });
        assert_eq!(millicores(spec), 300);
    }

    #[test]
    fn a_limit_stands_in_only_for_an_absent_request() {
        let with = |resources| json!({"containers": [{"resources": resources}]});
        assert_eq!(millicores(with(json!({"limits": {"cpu": 2}}))), 2000);
        assert_eq!(millicores(with(json!({"limits": {"cpu": 2}, "requests": {"cpu": 0}}))), 0);
    }
}
