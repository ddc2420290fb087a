//! `affinity`: Kubernetes' affinities and tolerations, with shorter keys and `In` as the default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::pod_template;
use crate::fleet::{Object, Operator, json};
use crate::oam::component::Context;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Affinity {
    node_affinity: Option<Preferences<NodeSelector, PreferredNodes>>,
    pod_affinity: Option<Preferences<Vec<PodTerm>, PreferredPods>>,
    pod_anti_affinity: Option<Preferences<Vec<PodTerm>, PreferredPods>>,
    #[serde(default, skip_serializing)]
    tolerations: Vec<Toleration>,
}

#[derive(Deserialize, Serialize)]
struct Preferences<Required, Preferred> {
    #[serde(rename(serialize = "requiredDuringSchedulingIgnoredDuringExecution"))]
    required: Option<Required>,
    #[serde(rename(serialize = "preferredDuringSchedulingIgnoredDuringExecution"))]
    preferred: Option<Vec<Preferred>>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeSelector {
    node_selector_terms: Vec<NodeTerm>,
}

#[derive(Deserialize, Serialize)]
struct PreferredNodes {
    weight: u16,
    preference: NodeTerm,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeTerm {
    match_expressions: Option<Vec<Requirement>>,
    match_fields: Option<Vec<Requirement>>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct PreferredPods {
    weight: u16,
    pod_affinity_term: PodTerm,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct PodTerm {
    topology_key: String,
    label_selector: Option<LabelSelector>,
    namespaces: Option<Vec<String>>,
    namespace_selector: Option<LabelSelector>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct LabelSelector {
    match_labels: Option<BTreeMap<String, String>>,
    match_expressions: Option<Vec<Requirement>>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Requirement {
    key: String,
    #[serde(default)]
    operator: Operator,
    values: Option<Vec<String>>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Toleration {
    key: Option<String>,
    #[serde(default)]
    operator: TolerationOperator,
    value: Option<String>,
    effect: Option<Effect>,
    toleration_seconds: Option<i64>,
}

#[derive(Default, Deserialize, Serialize)]
enum TolerationOperator {
    #[default]
    Equal,
    Exists,
}

#[derive(Deserialize, Serialize)]
enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

pub fn apply(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    let affinity: Affinity = context.decode()?;
    let template = pod_template(context, workload)?;
    let mut patch = json!(affinity);
    json::drop_nulls(&mut patch);
    if patch != json!({}) {
        json_patch::merge(json::slot(template, &["spec", "affinity"]), &patch);
    }
    json::append(
        template,
        &["spec", "tolerations"],
        affinity.tolerations.iter().map(|toleration| json!(toleration)),
    );
    Some(())
}
