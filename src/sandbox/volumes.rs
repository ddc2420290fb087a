//! Stands in for a storage provisioner, without which a pod with a claim would never be scheduled.

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::PostParams;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

const CLASS: &str = "sandbox";
const DRIVER: &str = "sandbox.stowage.dev";

pub async fn add_storage_class(client: &Client) -> Result<()> {
    let annotations = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    let class = serde_json::from_value(
        json!({"metadata": {"name": CLASS, "annotations": annotations}, "provisioner": DRIVER}),
    )?;
    Api::<StorageClass>::all(client.clone()).create(&PostParams::default(), &class).await?;
    Ok(())
}

pub async fn serve(client: Client) {
    let claims =
        watcher(Api::<PersistentVolumeClaim>::all(client.clone()), watcher::Config::default());
    let provide = async |claim: watcher::Result<PersistentVolumeClaim>| {
        if let Ok(claim) = claim
            && let Err(error) = provide(&client, &claim).await
        {
            tracing::debug!(%error, claim = claim.name_any(), "no volume was made");
        }
    };
    claims.default_backoff().applied_objects().for_each(provide).await;
}

async fn provide(client: &Client, claim: &PersistentVolumeClaim) -> Result<()> {
    let unbound = claim.spec.as_ref().filter(|spec| {
        spec.volume_name.is_none() && spec.storage_class_name.as_deref() == Some(CLASS)
    });
    let Some((spec, uid)) = unbound.zip(claim.uid()) else { return Ok(()) };
    let volume = serde_json::from_value(json!({
        "metadata": {"name": format!("pvc-{uid}")},
        "spec": {
            "storageClassName": CLASS,
            "capacity": spec.resources.as_ref().map(|resources| &resources.requests),
            "accessModes": spec.access_modes,
            "volumeMode": spec.volume_mode,
            "claimRef": {"namespace": claim.namespace(), "name": claim.name_any(), "uid": uid},
            "csi": {"driver": DRIVER, "volumeHandle": uid},
        },
    }))?;
    Api::<PersistentVolume>::all(client.clone()).create(&PostParams::default(), &volume).await?;
    Ok(())
}
