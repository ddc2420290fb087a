//! Puts an object into the form that server-side apply handles well.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Manifest;
use crate::diagnostic::{Diagnostic, closest};
use crate::fleet::{MEMORY, Object, Quantity, is_dns_label, json, manner, pod_template_path};

/// What the server writes. An exported object carries these, and applying them would fail.
const SERVER_METADATA: [&str; 6] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];
/// An exported Secret repeats its values in this annotation.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Finishes an object that has its name and namespace.
pub fn tidy(manifest: &mut Manifest, problems: &mut Vec<Diagnostic>) {
    let object = &mut manifest.object;
    let mut found = Vec::from_iter(check_name(object));
    found.extend(check_manners(object));
    drop_what_the_cluster_writes(object);
    if object.kind().is_secret() && !object.is_encrypted() {
        encode_secret(object, &mut found);
    }
    found.extend(stray_ciphertext(object));
    let template =
        pod_template_path(&object.kind()).and_then(|path| json::existing(&mut object.0, path));
    if let Some(template) = template {
        for list in ["containers", "initContainers"] {
            let containers =
                json::existing(template, &["spec", list]).and_then(Value::as_array_mut);
            for container in containers.into_iter().flatten() {
                drop_shadowed_variables(container, &mut found);
                found.extend(suspicious_memory(container));
            }
        }
    }
    problems.extend(found.into_iter().map(|problem| problem.at(&manifest.position)));
}

/// As from a generator's encrypted file, or from a patch that has lost its `sops`.
fn stray_ciphertext(object: &Object) -> Option<Diagnostic> {
    let is_secret = object.0["kind"] == "Secret";
    let values = object.0["data"]
        .as_object()
        .filter(|_| is_secret || object.0["kind"] == "ConfigMap")?
        .values();
    let mut texts = values.map(json::text).map(|text| match is_secret {
        true => {
            String::from_utf8_lossy(&BASE64_STANDARD.decode(text).unwrap_or_default()).into_owned()
        }
        false => text.to_owned(),
    });
    let problem = Diagnostic::error(format!(
        "{} holds SOPS ciphertext that would not be decrypted",
        object.key()
    ));
    texts
        .any(|it| it.starts_with(super::CIPHERTEXT))
        .then(|| problem.hint("write the Secret as an object, and encrypt that"))
}

/// A slip in one of these would quietly leave a safeguard off.
fn check_manners(object: &Object) -> Vec<Diagnostic> {
    let known = || manner::SWITCHES.into_iter().chain([manner::DEPENDS_ON, manner::IGNORE]);
    let annotations = object.at(&["metadata", "annotations"]).as_object().into_iter().flatten();
    let problem = |(key, _): (&String, _)| match key.as_str() {
        key if manner::SWITCHES.contains(&key) && object.switch(key).is_none() => Some(
            Diagnostic::error(format!("`{key}` is neither true nor false"))
                .hint("write \"true\" or \"false\", in quotes"),
        ),
        manner::IGNORE => {
            let is_sound = |it: &&str| {
                it.starts_with('/')
                    && ![
                        "/",
                        "/apiVersion",
                        "/kind",
                        "/metadata",
                        "/metadata/name",
                        "/metadata/namespace",
                    ]
                    .contains(it)
            };
            let pointer = object.listed(key).find(|it| !is_sound(it))?;
            Some(
                Diagnostic::error(format!("`{pointer}` is no field that can be ignored"))
                    .hint("write paths such as `/spec/replicas`, with commas between them"),
            )
        }
        key if known().any(|it| it == key) => None,
        key => {
            let (_, name) = key.split_once('/').filter(|(group, _)| *group == "stowage.dev")?;
            let meant = closest(name, known().filter_map(|it| it.strip_prefix("stowage.dev/")))?;
            Some(
                Diagnostic::error(format!("unknown annotation `{key}`"))
                    .hint(format!("did you mean `stowage.dev/{meant}`?")),
            )
        }
    };
    annotations.filter_map(problem).collect()
}

/// Applying these would fail, or start a tug of war with the controller that writes them.
fn drop_what_the_cluster_writes(object: &mut Object) {
    let is_aggregated =
        object.kind().kind == "ClusterRole" && !object.at(&["aggregationRule"]).is_null();
    let has_generated_selector =
        object.kind().pair() == ("batch", "Job") && object.at(&["spec", "manualSelector"]) != true;
    let mut drop = |path: &[&str]| _ = json::remove(&mut object.0, path);
    drop(&["status"]);
    SERVER_METADATA.iter().for_each(|field| drop(&["metadata", field]));
    for annotation in [
        LAST_APPLIED,
        "stowage.dev/configuration",
        "deployment.kubernetes.io/revision",
        "deprecated.daemonset.template.generation",
    ] {
        drop(&["metadata", "annotations", annotation]);
    }
    if is_aggregated {
        drop(&["rules"]);
    }
    if has_generated_selector {
        drop(&["spec", "selector"]);
        for label in ["controller-uid", "batch.kubernetes.io/controller-uid"] {
            drop(&["metadata", "labels", label]);
            drop(&["spec", "template", "metadata", "labels", label]);
        }
    }
}

fn suspicious_memory(container: &Value) -> Option<Diagnostic> {
    let stated = ["requests", "limits"]
        .into_iter()
        .filter_map(|bound| Quantity::from_json(&container["resources"][bound][MEMORY]).ok());
    let tiny = stated
        .filter(|amount| *amount != Quantity::ZERO)
        .min()
        .filter(|amount| *amount < Quantity::from_units(100_000))?;
    let warning = Diagnostic::warning(format!(
        "the container `{}` gets {} bytes of memory",
        json::text(&container["name"]),
        tiny.units()
    ));
    Some(
        warning
            .hint("a bare number is bytes and `m` is thousandths; mebibytes are written `512Mi`"),
    )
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
