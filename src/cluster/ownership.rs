//! Who owns a live object, and which of its fields.
//!
//! The label only finds objects: controllers copy labels onto objects of their own. What proves
//! ownership is the field manager, which the API server records, or a UID in the inventory.

use serde_json::{Value, json};

use super::fields;
use crate::fleet::manner::IGNORE;
use crate::fleet::{InstanceName, Object, json};

pub const OWNER_LABEL: &str = "stowage.dev/owner";

/// How the names of their field managers begin.
const PREDECESSORS: [&str; 7] = [
    "argocd",
    "before-first-apply",
    "helm",
    "kubectl",
    "kubevela",
    "kustomize-controller",
    "stowage/",
];

pub(super) fn manager(instance: &str) -> String {
    format!("stowage/{instance}")
}

pub fn selector(instance: &InstanceName) -> String {
    format!("{OWNER_LABEL}={instance}")
}

fn entries(live: &Object) -> &[Value] {
    json::items(live.at(&["metadata", "managedFields"]))
}

fn is_applied_by(entry: &Value, instance: &str) -> bool {
    entry["operation"] == "Apply"
        && json::text(&entry["manager"]).strip_prefix("stowage/") == Some(instance)
}

pub(super) fn applied_entry<'a>(live: &'a Object, instance: &str) -> Option<&'a Value> {
    entries(live).iter().find(|entry| is_applied_by(entry, instance))
}

/// The fields that an instance has applied and still owns.
pub fn applied_fields<'a>(live: &'a Object, instance: &str) -> Option<&'a Value> {
    applied_entry(live, instance).map(|entry| &entry["fieldsV1"])
}

pub(super) fn managers(live: &Object) -> impl Iterator<Item = &str> {
    entries(live).iter().map(|entry| json::text(&entry["manager"]))
}

/// Whether the entry is of a tool that deployed the object before this instance, or of a hand edit.
fn is_predecessor(entry: &Value, instance: &InstanceName) -> bool {
    let manager = json::text(&entry["manager"]);
    PREDECESSORS.iter().any(|known| manager.starts_with(known))
        && entry["subresource"].is_null()
        && !is_applied_by(entry, instance.as_str())
}

/// What such tools own under `spec`, where an addition is drift.
pub(super) fn handed_over_fields<'a>(live: &'a Object, instance: &InstanceName) -> Vec<&'a Value> {
    let others = entries(live).iter().filter(|entry| is_predecessor(entry, instance));
    others.filter_map(|entry| entry["fieldsV1"].get("f:spec")).collect()
}

/// A patch that makes this instance the only owner of the fields that it has applied. One that a
/// predecessor still owned would stay when it leaves Git. No value changes.
pub fn claim_shared(live: &Object, instance: &InstanceName) -> Option<Value> {
    let own = applied_entry(live, instance.as_str())?;
    let mut entries = entries(live).to_vec();
    let mut has_changed = false;
    for entry in entries.iter_mut().filter(|entry| is_predecessor(entry, instance)) {
        has_changed |= fields::subtract(json::slot(entry, &["fieldsV1"]), &own["fieldsV1"]);
    }
    let metadata =
        json!({"resourceVersion": live.metadata("resourceVersion"), "managedFields": entries});
    has_changed.then(|| json!({"metadata": metadata}))
}

/// A patch after which any other reconciler may adopt the object.
pub fn release(live: &Object) -> Value {
    json!({"metadata": {"resourceVersion": live.metadata("resourceVersion"), "labels": {OWNER_LABEL: null}}})
}

/// The name of another reconciler that this object belongs to.
pub fn other_owner<'a>(live: &'a Object, instance: &InstanceName) -> Option<&'a str> {
    let owner = live.at(&["metadata", "labels", OWNER_LABEL]).as_str()?;
    (owner != instance.as_str() && applied_fields(live, owner).is_some()).then_some(owner)
}

/// `wanted` as it is sent: with the owner's label, the live values of ignored fields, and no dip in replicas.
pub fn prepare(wanted: &Object, live: Option<&Object>, instance: &InstanceName) -> Object {
    let mut prepared = wanted.clone();
    prepared.set(&["metadata", "labels", OWNER_LABEL], instance.as_str());
    for (live, pointer) in
        live.into_iter().flat_map(|live| wanted.listed(IGNORE).map(move |it| (live, it)))
    {
        fields::take_over(&mut prepared.0, &live.0, &fields::steps_of(pointer));
        prepared.set(&["metadata", "resourceVersion"], live.metadata("resourceVersion"));
    }
    // Giving up a field that nobody else owns resets it, here to one replica. So the live count is
    // sent until an autoscaler takes it. The version keeps a stale count from undoing just that.
    let owns_count = |live: &&Object| {
        applied_fields(live, instance.as_str())
            .is_some_and(|fields| !fields["f:spec"]["f:replicas"].is_null())
    };
    if let Some(live) =
        live.filter(owns_count).filter(|_| wanted.at(&["spec", "replicas"]).is_null())
    {
        prepared.set(&["spec", "replicas"], live.at(&["spec", "replicas"]).clone());
        prepared.set(&["metadata", "resourceVersion"], live.metadata("resourceVersion"));
    }
    prepared
}

/// A patch that hands this instance the fields under `spec` that have to go. An apply corrects the
/// fields that it states, but removes only its own: not those that were added by hand with kubectl,
/// nor defaults that Git has since ruled out.
pub fn claim_strays(wanted: &Object, live: &Object, instance: &InstanceName) -> Option<Value> {
    // Most of these kinds' `spec` cannot change, so removing from it would fail for ever.
    if matches!(
        live.kind().pair(),
        ("", "PersistentVolume" | "PersistentVolumeClaim" | "Pod") | ("batch", "Job")
    ) {
        return None;
    }
    let mut entries = entries(live).to_vec();
    let own = entries.iter().position(|entry| is_applied_by(entry, instance.as_str()))?;
    let own_version = entries[own]["apiVersion"].clone();
    let mut claimed = Vec::new();
    for strategy in ["strategy", "updateStrategy"] {
        let (new, old) = (wanted.at(&["spec", strategy]), live.at(&["spec", strategy]));
        if old["type"] == "RollingUpdate"
            && new["type"].is_string()
            && new["type"] != old["type"]
            && new["rollingUpdate"].is_null()
        {
            let defaults = old["rollingUpdate"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(field, _)| format!("f:{field}"));
            let fields: Value =
                defaults.chain([".".to_owned()]).map(|field| (field, json!({}))).collect();
            claimed.push(json!({format!("f:{strategy}"): {"f:rollingUpdate": fields}}));
        }
    }
    for entry in &mut entries {
        let manager = json::text(&entry["manager"]);
        // Removing the mark of `kubectl rollout restart` would restart the pods once more.
        let stays: &[&str] =
            if manager == "kubectl-rollout" { &[".", "f:template"] } else { &[".", "f:replicas"] };
        if !manager.starts_with("kubectl")
            || !entry["subresource"].is_null()
            || entry["apiVersion"] != own_version
        {
            continue;
        }
        let Some(Value::Object(spec)) = json::existing(entry, &["fieldsV1", "f:spec"]) else {
            continue;
        };
        let (left, taken): (serde_json::Map<_, _>, _) = std::mem::take(spec)
            .into_iter()
            .partition(|(field, _)| stays.contains(&field.as_str()));
        *spec = left;
        if spec.is_empty() {
            json::remove(entry, &["fieldsV1", "f:spec"]);
        }
        claimed.extend((!taken.is_empty()).then_some(Value::Object(taken)));
    }
    for fields in &claimed {
        json_patch::merge(json::slot(&mut entries[own], &["fieldsV1", "f:spec"]), fields);
    }
    let metadata =
        json!({"resourceVersion": live.metadata("resourceVersion"), "managedFields": entries});
    (!claimed.is_empty()).then(|| json!({"metadata": metadata}))
}

/// The result of an apply, once its strays have gone too. It lacks the defaults that would return.
pub fn without_strays(
    wanted: &Object,
    applied: &Object,
    instance: &InstanceName,
) -> Option<Object> {
    let claimed = Object(claim_strays(wanted, applied, instance)?);
    let [all, own] = [&claimed, applied].map(|it| applied_fields(it, instance.as_str()));
    let mut stripped = applied.clone();
    fields::strip(&mut stripped.0, all?, own?);
    Some(stripped)
}

/// An object without what the server changes by itself.
pub fn content(object: &Object) -> Value {
    let mut content = object.0.clone();
    json::remove(&mut content, &["status"]);
    for field in ["creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"] {
        json::remove(&mut content, &["metadata", field]);
    }
    content
}
