//! Stands in for the node lifecycle controller: a node that is marked unready loses its pods.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

const NOT_READY: &str = "node.kubernetes.io/not-ready";

pub async fn serve(client: Client) {
    let nodes = watcher(Api::<Node>::all(client.clone()), watcher::Config::default());
    let tend = async |node: watcher::Result<Node>| {
        if let Ok(node) = node
            && let Err(error) = tend(&client, &node).await
        {
            tracing::debug!(%error, node = node.name_any(), "a failed node was not dealt with");
        }
    };
    nodes.default_backoff().applied_objects().for_each(tend).await;
}

async fn tend(client: &Client, node: &Node) -> kube::Result<()> {
    let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    let has_failed =
        conditions.any(|condition| condition.type_ == "Ready" && condition.status != "True");
    let taints = node.spec.iter().flat_map(|spec| &spec.taints).flatten();
    // The scheduler goes by the taint alone.
    if has_failed != taints.clone().any(|taint| taint.key == NOT_READY) {
        let others = taints.filter(|taint| taint.key != NOT_READY).map(|taint| json!(taint));
        let taints: Vec<_> = others
            .chain(has_failed.then(|| json!({"key": NOT_READY, "effect": "NoSchedule"})))
            .collect();
        let patch = json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"taints": taints}});
        Api::<Node>::all(client.clone())
            .patch(&node.name_any(), &PatchParams::default(), &Patch::Merge(patch))
            .await?;
    } else if has_failed {
        for pod in Api::<Pod>::all(client.clone())
            .list(&ListParams::default().fields(&format!("spec.nodeName={}", node.name_any())))
            .await?
        {
            Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default())
                .delete(&pod.name_any(), &DeleteParams::default())
                .await?;
        }
    }
    Ok(())
}
