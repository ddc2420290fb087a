//! Gives a pass to the pods of the applications that a device's terms name.
//!
//! A pass says only whose pod it is, and each device's node says whom it takes. So a change of terms
//! changes no template that has one already.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::Application;
use crate::diagnostic::{Diagnostic, did_you_mean};
use crate::fleet::{
    AppName, ClusterName, Fleet, Object, ObjectKey, RESERVED_TAINT, json, pod_template_path,
    require_nodes,
};
use crate::supply::{PASS_LABEL, Pass, Supply};

/// What cannot be changed once it exists gets its pass from `carry_over`.
pub fn apply(applications: &mut BTreeMap<AppName, Application>, supply: &Supply) {
    for name in supply.users() {
        let components = applications.get_mut(name).into_iter().flat_map(|it| &mut it.components);
        for manifest in components.flat_map(|it| &mut it.manifests) {
            if takes_pass(&manifest.object.key()) && !is_immutable(&manifest.object.key()) {
                grant(&mut manifest.object, &Pass::of(name));
            }
        }
    }
}

/// The application with the passes that depend on what runs, if there are any. A workload keeps its
/// pass when no device names it any more, or its pods would all restart. A Job keeps what it has,
/// until it differs from that in the `earlier` revision.
pub fn carry_over(
    application: &Application,
    earlier: Option<&Application>,
    users: &BTreeSet<&AppName>,
    fleet: &Fleet,
) -> Option<Application> {
    let (own, is_named) = (Pass::of(&application.name), users.contains(&application.name));
    let pass_of = |cluster: &ClusterName, object: &Object| {
        let key = Some(object.key()).filter(|it| takes_pass(it) && !has_pass(object))?;
        let mut homes = fleet.iter().filter(|(it, _)| cluster.is_any() || *it == cluster);
        let live = homes
            .find_map(|(_, it)| it.workloads.get(&key))
            .map(|it| Pass::among(&it.shape.labels));
        let is_rewritten = || {
            earlier
                .into_iter()
                .flat_map(Application::manifests)
                .any(|it| it.object.key() == key && *it.object != *object)
        };
        match live {
            Some(pass) if is_immutable(&key) => pass.or_else(|| {
                (is_named && object.may_be_recreated() && is_rewritten()).then(|| own.clone())
            }),
            _ => (is_named || live.flatten().as_ref() == Some(&own)).then(|| own.clone()),
        }
    };
    let mut changed = None;
    for (part, component) in application.components.iter().enumerate() {
        for (place, manifest) in component.manifests.iter().enumerate() {
            if let Some(pass) = pass_of(&component.cluster, &manifest.object) {
                let changed: &mut Application = changed.get_or_insert_with(|| application.clone());
                grant(&mut changed.components[part].manifests[place].object, &pass);
            }
        }
    }
    changed
}

/// A slip there would reserve a device for nobody.
pub fn unknown_users(
    applications: &BTreeMap<AppName, Application>,
    supply: &Supply,
) -> Vec<Diagnostic> {
    let named = supply.devices.values().flat_map(|device| {
        device.spec.terms.applications.iter().flatten().map(|it| (&device.name, it))
    });
    let warning = |(device, name): (_, &AppName)| {
        Diagnostic::warning(format!(
            "the device `{device}` is for `{name}`, which is no application"
        ))
        .hint(did_you_mean(name.as_str(), applications.keys().map(AppName::as_str)))
    };
    named.filter(|(_, it)| !applications.contains_key(it)).map(warning).collect()
}

/// DaemonSets are left as they are, since a node needs those of its network.
fn takes_pass(key: &ObjectKey) -> bool {
    pod_template_path(&key.kind).is_some() && !key.is_on_every_node()
}

fn is_immutable(key: &ObjectKey) -> bool {
    matches!(key.kind.pair(), ("batch", "Job") | ("", "Pod"))
}

fn has_pass(object: &Object) -> bool {
    let template = pod_template_path(&object.kind()).unwrap_or_default();
    !object.at(template)["metadata"]["labels"][PASS_LABEL].is_null()
}

fn grant(object: &mut Object, pass: &Pass) {
    let template = pod_template_path(&object.kind()).unwrap_or_default();
    object.set(&[template, &["metadata", "labels", PASS_LABEL]].concat(), pass.as_str());
    let spec = json::slot(&mut object.0, &[template, &["spec"]].concat());
    let toleration = json!({"key": RESERVED_TAINT, "operator": "Exists", "effect": "NoSchedule"});
    json::append(spec, &["tolerations"], [toleration]);
    let term = |key: &str, operator: &str| json!({"matchExpressions": [{"key": key, "operator": operator}]});
    require_nodes(
        spec,
        &[term(RESERVED_TAINT, "DoesNotExist"), term(&pass.node_label(), "Exists")],
    );
}
