//! KubeVela Applications, rendered to the objects, names and labels that KubeVela gives them.

mod catalogue;
mod component;
mod components;
mod dependencies;
mod hints;
mod tiers;
mod traits;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;

use self::catalogue::Category;
pub use self::component::Component;
pub use self::tiers::Tier;
use crate::diagnostic::{Diagnostic, Position};
use crate::fleet::is_dns_label;
use crate::repo::{Decoder, Node};

const API_VERSION: &str = "core.oam.dev/v1beta1";
pub const MODEL_ANNOTATION: &str = "stowage.dev/model";
pub const METRICS_ANNOTATION: &str = "stowage.dev/metrics";

/// What an Application says of itself.
#[derive(Clone, Debug)]
pub struct Header {
    pub name: String,
    pub namespace: String,
    pub position: Position,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "the fields name the keys that are known")]
struct Document {
    api_version: String,
    kind: String,
    metadata: ObjectMeta,
    spec: Spec,
    status: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the fields name the keys that are known")]
struct Spec {
    components: Vec<IgnoredAny>,
    policies: Option<Vec<IgnoredAny>>,
    workflow: Option<BTreeMap<String, IgnoredAny>>,
}

/// Renders as much as it can, so that one run finds every mistake. Objects that state no
/// namespace are left without one, since only the caller knows which kinds have any.
pub fn render(
    document: &Node,
    default_namespace: &str,
    problems: &mut Vec<Diagnostic>,
) -> (Header, Vec<Component>) {
    Decoder::new("", problems).with_hints(hints::in_application).decode::<Document>(document);
    let header = read_header(document, default_namespace, problems);
    let spec = document.field_or_empty("spec");
    refuse_policies_and_steps(&spec, problems);
    let nodes = spec.field_or_empty("components");
    let components: Vec<Component> = (nodes.items().iter().enumerate())
        .filter_map(|(index, node)| component::render(&header, index, node, problems))
        .collect();
    dependencies::check(nodes.items(), problems);
    (header, components)
}

fn read_header(document: &Node, default_namespace: &str, problems: &mut Vec<Diagnostic>) -> Header {
    for (key, expected) in [("apiVersion", API_VERSION), ("kind", "Application")] {
        if document.text_at(&[key]) != Some(expected) {
            let problem = Diagnostic::error(format!("this is not the `{key}` of an Application"));
            problems.push(
                problem.at(document.position_of(&[key])).hint(format!("write `{key}: {expected}`")),
            );
        }
    }
    let name = document.text_at(&["metadata", "name"]).unwrap_or_default();
    // It becomes the value of a label on every object.
    if name.len() > 63 || !name.split('.').all(is_dns_label) {
        let problem = Diagnostic::error("an Application needs a valid `metadata.name`")
            .hint("use at most 63 lower-case letters, digits, `-` and `.`");
        problems.push(problem.at(document.position_of(&["metadata", "name"])));
    }
    let text_map = |field| {
        let fields = document.find(&["metadata", field]).map_or(&[][..], Node::fields).iter();
        fields
            .filter(|(key, _)| ![MODEL_ANNOTATION, METRICS_ANNOTATION].contains(&key.as_str()))
            .filter_map(|(key, value)| Some((key.clone(), value.text()?.to_owned())))
            .collect()
    };
    let namespace = document.text_at(&["metadata", "namespace"]).filter(|name| !name.is_empty());
    Header {
        name: name.to_owned(),
        namespace: namespace.unwrap_or(default_namespace).to_owned(),
        position: document.position.clone(),
        labels: text_map("labels"),
        annotations: text_map("annotations"),
    }
}

/// Deploying without them would put the application somewhere, or at some time, it should not be.
fn refuse_policies_and_steps(spec: &Node, problems: &mut Vec<Diagnostic>) {
    let items = |path| spec.find(path).map_or(&[][..], Node::items);
    let steps = items(&["workflow", "steps"]);
    let inner_steps = steps.iter().filter_map(|step| step.get("subSteps")).flat_map(Node::items);
    let policies = items(&["policies"]).iter().map(|policy| (Category::Policy, policy));
    for (category, node) in
        policies.chain(steps.iter().chain(inner_steps).map(|step| (Category::Step, step)))
    {
        problems.push(
            category
                .refuse(node.text_at(&["type"]).unwrap_or_default(), node.position_of(&["type"])),
        );
    }
    let workflow = spec.field_or_empty("workflow");
    for (key, field) in workflow.fields().iter().filter(|(key, _)| key != "steps" && key != "mode")
    {
        let problem = Diagnostic::error(format!("`workflow.{key}` is not supported yet"));
        problems
            .push(problem.at(&field.position).hint("order components with `dependsOn` instead"));
    }
}
