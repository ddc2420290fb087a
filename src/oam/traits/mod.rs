//! The trait types. Each reads its properties first, so that its mistakes are reported even when
//! the component has no workload because of its own.

mod affinity;
mod containers;
mod env;
mod expose;
mod metadata;
mod placement;
mod storage;

use serde::Deserialize;
use serde_json::Value;

use super::component::Context;
use crate::fleet::{Object, json, pod_template_path};

/// `None` only cuts the work short; whatever went wrong has been reported.
type Apply = fn(&mut Context, Option<&mut Object>) -> Option<()>;

pub const TYPES: [(&str, Apply); 11] = [
    ("scaler", scaler),
    ("expose", expose::apply),
    ("env", env::apply),
    ("resource", containers::resource),
    ("labels", metadata::labels),
    ("annotations", metadata::annotations),
    ("storage", storage::apply),
    ("sidecar", containers::sidecar),
    ("affinity", affinity::apply),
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

fn inapplicable<T>(context: &mut Context, workload: &Object, why: &str) -> Option<T> {
    let (name, kind) = (context.kind, workload.kind().kind);
    context.error(
        &name.position,
        format!("the `{}` trait does not apply to this {kind}", name.value),
        format!("it {why}"),
    );
    None
}
