//! The properties that the components with a pod share, and the pod that they describe.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{EnvVar, HostAlias, Probe, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::mounts::{self, Mounts, TypedVolume};
use super::ports::{self, Port, ServiceType};
use crate::diagnostic::Diagnostic;
use crate::fleet::{CPU, GPU, MEMORY};
use crate::oam::component::{APPLICATION_LABEL, COMPONENT_LABEL, Context};
use crate::repo::{Content, Node};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Properties {
    image: String,
    image_pull_policy: Option<PullPolicy>,
    image_pull_secrets: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    args: Option<Vec<String>>,
    env: Option<Vec<EnvVar>>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    annotations: Option<BTreeMap<String, String>>,
    #[serde(default)]
    add_revision_label: bool,
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
    #[serde(default)]
    limit: Limit,
    port: Option<u16>,
    #[serde(default)]
    pub ports: Vec<Port>,
    #[serde(default)]
    pub expose_type: ServiceType,
    volume_mounts: Option<Mounts>,
    #[serde(default)]
    volumes: Vec<TypedVolume>,
    liveness_probe: Option<Probe>,
    readiness_probe: Option<Probe>,
    host_aliases: Option<Vec<HostAlias>>,
    pub count: Option<u32>,
    #[serde(default)]
    pub restart: RestartPolicy,

    pub schedule: Option<String>,
    pub concurrency_policy: Option<Concurrency>,
    pub suspend: Option<bool>,
    pub starting_deadline_seconds: Option<u32>,
    pub successful_jobs_history_limit: Option<u32>,
    pub failed_jobs_history_limit: Option<u32>,
    pub ttl_seconds_after_finished: Option<u32>,
    pub active_deadline_seconds: Option<u32>,
    pub backoff_limit: Option<u32>,

    // KubeVela lacks these four, but NebulOuS files use them.
    hostname: Option<String>,
    #[serde(default)]
    resources: ResourceRequirements,
    #[serde(default)]
    requests: BTreeMap<String, Quantity>,
    gpu: Option<Quantity>,
}

#[derive(Default, Deserialize)]
struct Limit {
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
}

#[derive(Deserialize, Serialize)]
pub enum PullPolicy {
    Always,
    Never,
    IfNotPresent,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub enum Concurrency {
    #[default]
    Allow,
    Forbid,
    Replace,
}

#[derive(Default, Deserialize, Serialize)]
pub enum RestartPolicy {
    #[default]
    Never,
    OnFailure,
}

impl Properties {
    /// `unused` are the keys that this component type lacks. KubeVela ignores them.
    pub fn read(context: &mut Context, unused: &[&str]) -> Option<Self> {
        let Content::Map(fields) = &context.properties.content else { return context.decode() };
        let mut kept = Vec::new();
        for (key, field) in fields {
            let problem = if key == "edge" || key == "cloud" {
                Diagnostic::error(format!(
                    "`{key}` must be a map of properties, but is {}",
                    field.describe()
                ))
                .hint("indent `cpu`, `memory` or `env` below it")
            } else if unused.contains(&key.as_str()) {
                Diagnostic::warning(format!(
                    "a `{}` has no property `{key}`, so it is ignored",
                    context.kind.value
                ))
                .hint("remove it, or choose another component type")
            } else if key == "ports"
                && matches!(field.content, Content::Number(_))
                && context.properties.get("port").is_none()
            {
                kept.push(("port".to_owned(), field.clone()));
                Diagnostic::warning("`ports` is one number, and is read as `port`")
                    .hint("write a list, such as `[{port: 80}]`")
            } else {
                kept.push((key.clone(), field.clone()));
                continue;
            };
            context.problems.push(problem.at(&field.position));
        }
        context.decode_node(&Node {
            position: context.properties.position.clone(),
            content: Content::Map(kept),
        })
    }

    pub fn pod_template(&self, context: &Context) -> Value {
        let mut labels = self.labels.clone();
        if self.add_revision_label {
            labels.insert("app.oam.dev/revision".to_owned(), format!("{}-v1", context.component));
        }
        labels.insert(APPLICATION_LABEL.to_owned(), context.application.to_owned());
        labels.insert(COMPONENT_LABEL.to_owned(), context.component.to_owned());
        let volumes = self
            .volume_mounts
            .as_ref()
            .map_or_else(|| mounts::typed_volumes(&self.volumes), Mounts::volumes);
        let pull_secrets = (self.image_pull_secrets.as_ref())
            .map(|names| names.iter().map(|name| json!({"name": name})).collect::<Value>());
        let mut template = json!({
            "metadata": {"labels": labels, "annotations": self.annotations},
            "spec": {
                "containers": [{
                    "name": context.component,
                    "image": self.image,
                    "imagePullPolicy": self.image_pull_policy,
                    "command": self.cmd,
                    "args": self.args,
                    "env": self.env,
                    "ports": ports::container_ports(&self.ports, self.port),
                    "resources": self.container_resources(),
                    "livenessProbe": self.liveness_probe.clone().map(with_probe_defaults),
                    "readinessProbe": self.readiness_probe.clone().map(with_probe_defaults),
                }],
                "hostname": self.hostname,
                "hostAliases": self.host_aliases,
                "imagePullSecrets": pull_secrets,
            },
        });
        volumes.add_to(&mut template);
        template
    }

    /// Where several properties name one resource, the order is the one in which NebulOuS looks.
    fn container_resources(&self) -> Option<Value> {
        let mut requests = self.requests.clone();
        requests.extend(self.resources.requests.clone().unwrap_or_default());
        let mut limits = self.resources.limits.clone().unwrap_or_default();
        let stated = [
            (CPU, &self.cpu, &self.limit.cpu),
            (MEMORY, &self.memory, &self.limit.memory),
            (GPU, &self.gpu, &None),
        ];
        for (resource, request, limit) in stated {
            if let Some(request) = request {
                requests.insert(resource.to_owned(), request.clone());
                limits.entry(resource.to_owned()).or_insert_with(|| request.clone());
            }
            limits.extend(limit.clone().map(|limit| (resource.to_owned(), limit)));
        }
        let [requests, limits] =
            [requests, limits].map(|amounts| (!amounts.is_empty()).then_some(amounts));
        (requests.is_some() || limits.is_some())
            .then(|| json!({"requests": requests, "limits": limits}))
    }
}

/// KubeVela writes these out, although they equal the API server's defaults.
pub fn with_probe_defaults(probe: Probe) -> Probe {
    Probe {
        initial_delay_seconds: probe.initial_delay_seconds.or(Some(0)),
        period_seconds: probe.period_seconds.or(Some(10)),
        timeout_seconds: probe.timeout_seconds.or(Some(1)),
        success_threshold: probe.success_threshold.or(Some(1)),
        failure_threshold: probe.failure_threshold.or(Some(3)),
        ..probe
    }
}
