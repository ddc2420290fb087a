//! Objects that keep pods running, read the same way from Git and from the cluster.

use serde_json::Value;

use super::pod::{container_requests, has_finished};
use super::{GroupKind, Object, ObjectKey, PodShape, Resources, json};

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub replicas: Replicas,
    pub shape: PodShape,
    /// The requests of the first container, which is the one that models size.
    pub main_requests: Resources,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replicas {
    Count(u32),
    /// The object leaves its count to whoever scales it; a new one starts with one pod.
    Unstated,
    /// A Job or a bare pod that has run to its end, and needs no room again.
    Finished,
    OnEveryNode,
}

impl Workload {
    /// `None` for an object that keeps no pods running.
    pub fn from_object(object: &Object) -> Result<Option<Self>, String> {
        let count = |field: &str| match object.at(&["spec", field]) {
            Value::Null => Ok(None),
            stated => match stated.as_u64().and_then(|count| u32::try_from(count).ok()) {
                None => Err(format!("`{field}` must be a whole number, 0 or more")),
                count => Ok(count),
            },
        };
        let replicas = match object.kind().pair() {
            ("apps", "Deployment" | "StatefulSet" | "ReplicaSet")
            | ("", "ReplicationController") => {
                count("replicas")?.map_or(Replicas::Unstated, Replicas::Count)
            }
            ("apps", "DaemonSet") => Replicas::OnEveryNode,
            ("batch", "Job") if object.condition_holds("Complete") => Replicas::Finished,
            ("batch", "Job") if object.condition_holds("Failed") => Replicas::Finished,
            ("batch", "Job") if object.at(&["spec", "suspend"]) == true => Replicas::Count(0),
            ("batch", "Job") => {
                let parallelism = count("parallelism")?.unwrap_or(1);
                Replicas::Count(parallelism.min(count("completions")?.unwrap_or(parallelism)))
            }
            ("", "Pod") if has_finished(object) => Replicas::Finished,
            ("", "Pod") => Replicas::Count(1),
            _ => return Ok(None),
        };
        let spec = &object.at(pod_template_path(&object.kind()).unwrap_or_default())["spec"];
        Self::from_pod_spec(spec, replicas).map(Some)
    }

    pub(super) fn from_pod_spec(spec: &Value, replicas: Replicas) -> Result<Self, String> {
        let main_requests = container_requests(&spec["containers"][0])?;
        Ok(Self { replicas, shape: PodShape::from_spec(spec)?, main_requests })
    }
}

/// Where objects of a built-in kind keep their pod template. A pod is its own template.
pub fn pod_template_path(kind: &GroupKind) -> Option<&'static [&'static str]> {
    match kind.pair() {
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet" | "DaemonSet")
        | ("batch", "Job")
        | ("", "ReplicationController") => Some(&["spec", "template"]),
        ("batch", "CronJob") => Some(&["spec", "jobTemplate", "spec", "template"]),
        ("", "Pod") => Some(&[]),
        _ => None,
    }
}

/// The workload whose count `object` controls, if it is an autoscaler.
pub fn autoscaled_workload(object: &Object) -> Option<ObjectKey> {
    let kind = object.kind();
    if !matches!(
        kind.pair(),
        ("autoscaling", "HorizontalPodAutoscaler") | ("keda.sh", "ScaledObject")
    ) {
        return None;
    }
    let target = object.at(&["spec", "scaleTargetRef"]);
    let kind = GroupKind::from_api_version(
        target["apiVersion"].as_str().unwrap_or("apps/v1"),
        target["kind"].as_str().unwrap_or("Deployment"),
    );
    Some(object.key().sibling(kind, json::text(&target["name"])))
}
