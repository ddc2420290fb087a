//! `resource` sizes the main container, and `sidecar` adds another.

use k8s_openapi::api::core::v1::{EnvVar, Probe};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{containers, pod_template};
use crate::fleet::{CPU, MEMORY, Object, json};
use crate::oam::component::Context;
use crate::oam::components::with_probe_defaults;
use crate::repo::Located;

#[derive(Deserialize)]
struct Resource {
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
    requests: Option<Amounts>,
    limits: Option<Amounts>,
}

#[derive(Deserialize)]
#[serde(default)]
struct Amounts {
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
}

impl Default for Amounts {
    fn default() -> Self {
        Self { cpu: Some(Quantity("1".into())), memory: Some(Quantity("2048Mi".into())) }
    }
}

pub fn resource(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    let Resource { cpu, memory, requests, limits } = context.decode()?;
    let main = containers(pod_template(context, workload)?)?.first_mut()?;
    let both = (requests.is_none() && limits.is_none()).then_some(Amounts { cpu, memory });
    for (bound, amounts) in [("requests", &requests), ("limits", &limits)] {
        let Some(amounts) = amounts.as_ref().or(both.as_ref()) else { continue };
        for (resource, amount) in [(CPU, &amounts.cpu), (MEMORY, &amounts.memory)] {
            if amount.is_some() {
                *json::slot(main, &["resources", bound, resource]) = json!(amount);
            }
        }
    }
    Some(())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sidecar {
    name: Located<String>,
    image: String,
    cmd: Option<Vec<String>>,
    args: Option<Vec<String>>,
    env: Option<Vec<EnvVar>>,
    volumes: Option<Vec<SharedVolume>>,
    liveness_probe: Option<Probe>,
    readiness_probe: Option<Probe>,
}

#[derive(Deserialize)]
struct SharedVolume {
    name: String,
    path: String,
}

pub fn sidecar(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    let sidecar: Sidecar = context.decode()?;
    let template = pod_template(context, workload)?;
    if containers(template)?.iter().any(|container| container["name"] == sidecar.name.value) {
        let message =
            format!("`{}` already has a container `{}`", context.component, sidecar.name.value);
        context.error(&sidecar.name.position, message, "give the sidecar a name of its own");
    }
    let mount = |volume: &SharedVolume| json!({"name": volume.name, "mountPath": volume.path});
    let container = json!({
        "name": sidecar.name.value,
        "image": sidecar.image,
        "command": sidecar.cmd,
        "args": sidecar.args,
        "env": sidecar.env,
        "volumeMounts": sidecar.volumes.map(|volumes| volumes.iter().map(mount).collect::<Value>()),
        "livenessProbe": sidecar.liveness_probe.map(with_probe_defaults),
        "readinessProbe": sidecar.readiness_probe.map(with_probe_defaults),
    });
    json::append(template, &["spec", "containers"], [container]);
    Some(())
}
