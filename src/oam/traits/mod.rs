//! The trait types. Each reads its properties first, so that its mistakes are reported even when
//! the component has no workload because of its own.

mod account;
mod affinity;
mod autoscaling;
mod containers;
mod env;
mod expose;
mod gateway;
mod metadata;
mod nocalhost;
mod patches;
mod placement;
mod pod;
mod storage;
mod tuning;

use serde::Deserialize;
use serde_json::Value;

use super::component::Context;
use crate::diagnostic::{Position, did_you_mean};
use crate::fleet::{Object, json, pod_template_path};

/// `None` only cuts the work short; whatever went wrong has been reported.
type Apply = fn(&mut Context, Option<&mut Object>) -> Option<()>;

pub const TYPES: [(&str, Apply); 33] = [
    ("scaler", scaler),
    ("expose", expose::apply),
    ("env", env::apply),
    ("resource", containers::resource),
    ("labels", metadata::labels),
    ("annotations", metadata::annotations),
    ("storage", storage::apply),
    ("sidecar", containers::sidecar),
    ("affinity", affinity::apply),
    ("command", tuning::command),
    ("container-image", tuning::image),
    ("container-ports", tuning::ports),
    ("securitycontext", tuning::security),
    ("startup-probe", tuning::startup_probe),
    ("cpuscaler", autoscaling::cpu_scaler),
    ("hpa", autoscaling::hpa),
    ("gateway", gateway::gateway),
    ("ingress", gateway::ingress),
    ("ingress-1-20", gateway::gateway),
    ("pure-ingress", gateway::ingress),
    ("hostalias", pod::host_aliases),
    ("init-container", pod::init_container),
    ("lifecycle", pod::lifecycle),
    ("podsecuritycontext", pod::security),
    ("service-binding", pod::service_binding),
    ("topologyspreadconstraints", pod::spread),
    ("service-account", account::apply),
    ("json-patch", patches::json_patch),
    ("json-merge-patch", patches::json_merge_patch),
    ("k8s-update-strategy", patches::update_strategy),
    ("nocalhost", nocalhost::apply),
    ("nodePlacement", placement::node_placement),
    ("geoLocation", placement::geo_location),
];

fn scaler(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    #[derive(Deserialize)]
    struct Scaler {
        replicas: Option<u32>,
    }
    let scaler: Scaler = context.decode()?;
    let workload = workload?;
    let kind = workload.kind();
    if matches!(kind.pair(), ("batch" | "", _) | ("apps", "DaemonSet"))
        && kind.kind != "ReplicationController"
    {
        return inapplicable(
            context,
            workload,
            "has no replicas; a `task` takes the property `count`",
        );
    }
    workload.set(&["spec", "replicas"], scaler.replicas.unwrap_or(1));
    Some(())
}

/// Custom workloads count too, if they keep a pod template where a Deployment does.
fn template_path(workload: &Object) -> &'static [&'static str] {
    pod_template_path(&workload.kind()).unwrap_or(&["spec", "template"])
}

fn pod_template<'a>(
    context: &mut Context,
    workload: Option<&'a mut Object>,
) -> Option<&'a mut Value> {
    let workload = workload?;
    let path = template_path(workload);
    if !workload.at(path)["spec"]["containers"][0].is_object() {
        return inapplicable(
            context,
            workload,
            "has no containers; traits change the first of a component's objects",
        );
    }
    json::existing(&mut workload.0, path)
}

/// The containers of a template that `pod_template` returned, which has at least one.
fn containers(template: &mut Value) -> Option<&mut Vec<Value>> {
    json::existing(template, &["spec", "containers"])?.as_array_mut()
}

/// Without a name, the main one.
fn named_container<'a>(
    context: &mut Context,
    containers: &'a mut [Value],
    name: Option<(&str, &Position)>,
) -> Option<&'a mut Value> {
    let names = || containers.iter().map(|container| json::text(&container["name"]));
    let index = match name.filter(|(name, _)| !name.is_empty()) {
        None => names().position(|name| name == context.component).unwrap_or(0),
        Some((wanted, position)) => names().position(|name| name == wanted).or_else(|| {
            context.error(
                position,
                format!("`{}` has no container `{wanted}`", context.component),
                did_you_mean(wanted, names()),
            );
            None
        })?,
    };
    containers.get_mut(index)
}

/// Sets the fields of `patch` that are not null.
fn overlay(target: &mut Value, mut patch: Value) {
    json::drop_nulls(&mut patch);
    json_patch::merge(target, &patch);
}

/// Adds items to a list. One takes the place of another that has the same `key`.
fn merge_by(key: &str, holder: &mut Value, path: &[&str], items: impl IntoIterator<Item = Value>) {
    for mut item in items {
        json::drop_nulls(&mut item);
        let present = json::existing(holder, path).and_then(Value::as_array_mut);
        match present.into_iter().flatten().find(|it| it[key] == item[key]) {
            Some(present) => *present = item,
            None => json::append(holder, path, [item]),
        }
    }
}

fn inapplicable<T>(context: &mut Context, workload: &Object, why: &str) -> Option<T> {
    let (name, kind) = (context.kind, workload.kind().kind);
    context.error(
        &name.position,
        format!("the `{}` trait does not apply to this {kind}", name.value),
        format!("it {why}"),
    );
    None
}
