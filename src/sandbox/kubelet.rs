//! Stands in for every node's kubelet: says that bound pods run, and finishes deleted ones.

use std::time::SystemTime;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::cluster::CONCURRENT_REQUESTS;

/// With the value `false`, a pod runs but is never ready, as with a bad image.
const READY_ANNOTATION: &str = "sandbox.stowage.dev/ready";

pub async fn serve(client: Client) {
    let pods = watcher(
        Api::<Pod>::all(client.clone()),
        watcher::Config::default().fields("spec.nodeName!="),
    );
    let tend = async |pod: watcher::Result<Pod>| {
        // A conflict means a newer version of the pod, whose own event is still to come.
        if let Ok(pod) = pod
            && let Err(error) = tend(&client, &pod).await
        {
            tracing::debug!(%error, pod = pod.name_any(), "the stand-in kubelet could not act");
        }
    };
    pods.default_backoff().applied_objects().for_each_concurrent(CONCURRENT_REQUESTS, tend).await;
}

async fn tend(client: &Client, pod: &Pod) -> kube::Result<()> {
    let api: Api<Pod> = Api::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    if pod.metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0) {
        let this_pod = Preconditions { uid: pod.uid(), resource_version: None };
        api.delete(
            &pod.name_any(),
            &DeleteParams::default().grace_period(0).preconditions(this_pod),
        )
        .await?;
    } else if let Some(status) =
        next_status(pod).filter(|_| pod.metadata.deletion_timestamp.is_none())
    {
        let patch =
            json!({"metadata": {"resourceVersion": pod.resource_version()}, "status": status});
        api.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Strategic(patch))
            .await?;
    }
    Ok(())
}

/// `None` if the pod's status needs no change.
fn next_status(pod: &Pod) -> Option<Value> {
    let works = pod.annotations().get(READY_ANNOTATION).is_none_or(|ready| ready != "false");
    let finishes = works && pod.owner_references().iter().any(|owner| owner.kind == "Job");
    let is_ready = works && !finishes;
    let (phase, ready) =
        (if finishes { "Succeeded" } else { "Running" }, if is_ready { "True" } else { "False" });
    let status = pod.status.as_ref()?;
    let said_ready = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.type_ == "Ready")
        .map(|condition| condition.status.as_str());
    if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"))
        || status.phase.as_deref() == Some(phase) && said_ready == Some(ready)
    {
        return None;
    }
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let conditions = [("Initialized", "True"), ("ContainersReady", ready), ("Ready", ready)]
        .map(|(name, status)| json!({"type": name, "status": status, "lastTransitionTime": now}));
    let state = if finishes {
        json!({"terminated": {"exitCode": 0, "reason": "Completed"}})
    } else {
        json!({"running": {"startedAt": now}})
    };
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
        json!({"name": container.name, "image": container.image, "imageID": "", "ready": is_ready, "restartCount": 0, "state": state})
    });
    Some(
        json!({"phase": phase, "startTime": now, "conditions": conditions, "containerStatuses": containers.collect::<Value>()}),
    )
}
