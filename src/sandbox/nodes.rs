//! Node objects that no machine backs. The scheduler binds pods to them all the same.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::cluster::{CONCURRENT_REQUESTS, ClusterError};
use crate::fleet::{Object, PriceTable, Snapshot, planning_fields};
use crate::repo::SnapshotFile;

pub fn read(path: &Path) -> Result<Vec<Node>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let file = SnapshotFile { path: path.to_string_lossy().into(), bytes };
    let mut objects =
        file.objects(&mut Vec::new()).map_err(|problem| anyhow!(problem.headline()))?;
    objects.retain(|object| object.kind().pair() == ("", "Node"));
    ensure!(!objects.is_empty(), "{} holds no nodes", path.display());
    if let Some(problem) = Snapshot::from_objects(&objects, &PriceTable::new()).1.first() {
        bail!("{}: {}", path.display(), problem.headline());
    }
    objects
        .iter()
        .map(|object| node(object).with_context(|| format!("{}: {}", path.display(), object.key())))
        .collect()
}

fn node(object: &Object) -> Result<Node> {
    // Addresses are left behind, so that nothing here ever contacts the real machine.
    let mut node = planning_fields(object);
    node.set(&["metadata", "annotations"], object.at(&["metadata", "annotations"]).clone());
    if node.at(&["status", "capacity"]).is_null() {
        node.set(&["status", "capacity"], object.at(&["status", "allocatable"]).clone());
    }
    if node.condition("Ready").is_none() {
        node.set(&["status", "conditions"], json!([{"type": "Ready", "status": "True"}]));
    }
    Ok(serde_json::from_value(node.0)?)
}

pub async fn register(client: &Client, nodes: &[Node]) -> Result<()> {
    let api: Api<Node> = Api::all(client.clone());
    let create = async |node: &Node| {
        let created = api.create(&PostParams::default(), node).await.map_err(ClusterError::from);
        created.map(|_| ()).with_context(|| format!("cannot add the node {}", node.name_any()))
    };
    stream::iter(nodes).map(create).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await
}
