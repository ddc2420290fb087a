//! One Kubernetes object from a file: checked as far as it can be without a cluster, and put in
//! the form that server-side apply handles well.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::{apps, autoscaling, batch, core, networking};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::{Decoder, Node, foreign};
use crate::diagnostic::{Diagnostic, Position, Severity};
use crate::fleet::{Object, is_dns_label, json, pod_template_path};

/// What the server writes. An exported object carries these, and applying them would fail.
const SERVER_METADATA: [&str; 6] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];
/// An exported Secret repeats its values in this annotation.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub object: Object,
    pub position: Position,
}

impl Manifest {
    /// `None` if the node is not recognisably an object. The caller names it and calls `tidy`.
    pub fn read(node: &Node, problems: &mut Vec<Diagnostic>) -> Option<Self> {
        let (Some(api_version), Some(kind)) =
            (node.text_at(&["apiVersion"]), node.text_at(&["kind"]))
        else {
            let missing = if node.text_at(&["kind"]).is_some() { "apiVersion" } else { "kind" };
            let problem = Diagnostic::error(format!("this object has no `{missing}`"))
                .hint("add it, or list the file in .stowageignore if it is not for Kubernetes");
            problems.push(problem.at(&node.position));
            return None;
        };
        if let Some(problem) = foreign::unsupported_document(node) {
            problems.push(problem);
            return None;
        }
        check_fields(api_version, kind, node, problems);
        Some(Self { object: Object(node.to_json()), position: node.position.clone() })
    }
}

/// Checks the kinds that people write most against their schemas. The API server checks the rest.
fn check_fields(api_version: &str, kind: &str, node: &Node, problems: &mut Vec<Diagnostic>) {
    fn check<T: serde::de::DeserializeOwned>(node: &Node, problems: &mut Vec<Diagnostic>) {
        Decoder::new("", problems).decode::<T>(node);
    }
    let check = match (api_version, kind) {
        ("apps/v1", "DaemonSet") => check::<apps::v1::DaemonSet>,
        ("apps/v1", "Deployment") => check::<apps::v1::Deployment>,
        ("apps/v1", "StatefulSet") => check::<apps::v1::StatefulSet>,
        ("autoscaling/v2", "HorizontalPodAutoscaler") => {
            check::<autoscaling::v2::HorizontalPodAutoscaler>
        }
        ("batch/v1", "CronJob") => check::<batch::v1::CronJob>,
        ("batch/v1", "Job") => check::<batch::v1::Job>,
        ("networking.k8s.io/v1", "Ingress") => check::<networking::v1::Ingress>,
        ("v1", "ConfigMap") => check::<core::v1::ConfigMap>,
        ("v1", "PersistentVolumeClaim") => check::<core::v1::PersistentVolumeClaim>,
        ("v1", "Pod") => check::<core::v1::Pod>,
        ("v1", "Secret") => check_secret,
        ("v1", "Service") => check::<core::v1::Service>,
        _ => |node: &Node, problems: &mut Vec<Diagnostic>| {
            Decoder::new("metadata", problems)
                .decode::<ObjectMeta>(&node.field_or_empty("metadata"));
        },
    };
    check(node, problems);
}

/// Stricter than for other kinds: a value under an unknown key would not be known as secret.
fn check_secret(node: &Node, problems: &mut Vec<Diagnostic>) {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    #[expect(dead_code, reason = "decoded only for the mistakes that it finds")]
    struct Secret {
        api_version: String,
        kind: String,
        metadata: Option<ObjectMeta>,
        r#type: Option<String>,
        immutable: Option<bool>,
        data: Option<BTreeMap<String, String>>,
        string_data: Option<BTreeMap<String, String>>,
    }
    let mut found = Vec::new();
    Decoder::new("", &mut found).decode::<Secret>(node);
    let as_error = |problem| Diagnostic { severity: Severity::Error, ..problem };
    problems.extend(found.into_iter().map(as_error));
}

/// Finishes an object that has its name and namespace.
pub fn tidy(manifest: &mut Manifest, problems: &mut Vec<Diagnostic>) {
    let object = &mut manifest.object;
    let mut found = Vec::from_iter(check_name(object));
    json::remove(&mut object.0, &["status"]);
    json::remove(&mut object.0, &["metadata", "annotations", LAST_APPLIED]);
    for field in SERVER_METADATA {
        json::remove(&mut object.0, &["metadata", field]);
    }
    if object.kind().is_secret() {
        encode_secret(object, &mut found);
    }
    let template =
        pod_template_path(&object.kind()).and_then(|path| json::existing(&mut object.0, path));
    if let Some(template) = template {
        for list in ["containers", "initContainers"] {
            let containers =
                json::existing(template, &["spec", list]).and_then(Value::as_array_mut);
            for container in containers.into_iter().flatten() {
                drop_shadowed_variables(container, &mut found);
            }
        }
    }
    problems.extend(found.into_iter().map(|problem| problem.at(&manifest.position)));
}

fn check_name(object: &Object) -> Option<Diagnostic> {
    let (kind, name) = (object.kind().kind, object.name());
    // Kinds differ in what they allow, but a name always becomes one part of a URL's path.
    let fits_a_url = |c: char| c.is_ascii_graphic() && !r#"/%?#\"<>^`{|}"#.contains(c);
    if !matches!(object.at(&["metadata", "name"]), Value::Null | Value::String(_)) {
        // Reported with its own line, when the object was read.
        None
    } else if name.is_empty() {
        let problem = Diagnostic::error(format!("this {kind} has no `metadata.name`"));
        Some(
            problem.hint(
                "give it a fixed name; a generated one would make a new object on every pass",
            ),
        )
    } else if name.len() > 253 || name == "." || name == ".." || !name.chars().all(fits_a_url) {
        let problem = Diagnostic::error(format!("`{name}` cannot be the name of a {kind}"));
        Some(problem.hint("use at most 253 lower-case letters, digits, `-` and `.`"))
    } else {
        let namespace = object.metadata("namespace").filter(|name| !is_dns_label(name))?;
        let problem = Diagnostic::error(format!("`{namespace}` cannot be the name of a namespace"));
        Some(problem.hint("use at most 63 lower-case letters, digits and `-`"))
    }
}

/// Moves `stringData` into `data`. The server tracks ownership of the field that was sent, so a key
/// that left `stringData` would otherwise stay in the Secret for ever.
fn encode_secret(secret: &mut Object, problems: &mut Vec<Diagnostic>) {
    let mut fields_of = |field: &str| match json::remove(&mut secret.0, &[field]) {
        Some(Value::Object(fields)) => fields,
        _ => serde_json::Map::new(),
    };
    let (mut data, plain) = (fields_of("data"), fields_of("stringData"));
    for (key, value) in &mut data {
        // `base64` on the command line wraps its output, and the server accepts that.
        let encoded = json::text(value).replace(['\r', '\n'], "");
        if BASE64_STANDARD.decode(&encoded).is_err() {
            let problem = Diagnostic::error(format!(
                "`data.{key}` of Secret `{}` is not base64",
                secret.name()
            ));
            problems.push(problem.hint("encode it, or move it to `stringData`"));
        }
        *value = encoded.into();
    }
    for (key, value) in plain {
        data.insert(key, BASE64_STANDARD.encode(json::text(&value)).into());
    }
    if !data.is_empty() {
        secret.set(&["data"], data);
    }
}

/// Server-side apply refuses a variable that is set twice, where kubectl lets the last one win.
fn drop_shadowed_variables(container: &mut Value, problems: &mut Vec<Diagnostic>) {
    let Some(Value::Array(variables)) = container.get_mut("env") else { return };
    let mut later = BTreeSet::new();
    let (kept, shadowed): (Vec<_>, Vec<_>) = variables
        .drain(..)
        .rev()
        .partition(|variable| later.insert(json::text(&variable["name"]).to_owned()));
    let referred_to: BTreeSet<&str> = kept
        .iter()
        .flat_map(|variable| json::text(&variable["value"]).split("$(").skip(1))
        .filter_map(|reference| Some(reference.split_once(')')?.0))
        .collect();
    for name in shadowed.iter().map(|variable| json::text(&variable["name"])) {
        let message = format!("the environment variable `{name}` is set twice");
        problems.push(if referred_to.contains(name) {
            Diagnostic::error(message)
                .hint("another variable refers to it, so give the first a name of its own")
        } else {
            Diagnostic::warning(message).hint("the last one counts; remove the other")
        });
    }
    variables.extend(kept.into_iter().rev());
}
