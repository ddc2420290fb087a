//! What scaling reads from a cluster and leaves in it: pods, their usage, and Events.

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::api::ListParams;
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::json;

use super::{Cluster, ClusterError};
use crate::fleet::{GroupKind, Moment, Object, ObjectKey, json};

const LONGEST_EVENT: usize = 1_000;

/// Something that happened, for `kubectl describe` and `kubectl events`.
pub struct Event {
    pub reason: &'static str,
    pub is_warning: bool,
    pub message: String,
}

impl Cluster {
    /// Those beside the workload that have these labels.
    pub async fn running_pods(
        &self,
        workload: &ObjectKey,
        selector: &str,
    ) -> Result<Vec<Object>, ClusterError> {
        let params = ListParams::default().labels(selector).fields("status.phase=Running");
        let pods = self.kinds.resource(&GroupKind::new("", "Pod"), None)?;
        self.list_in(pods, workload.namespace.as_deref(), params, |pod| pod).await
    }

    /// Asked without discovery, as the API may come and go.
    pub async fn pod_usage(&self, namespace: &str) -> Result<Vec<Object>, ClusterError> {
        let kind = GroupVersionKind::gvk("metrics.k8s.io", "v1beta1", "PodMetrics");
        self.list_in(
            &ApiResource::from_gvk_with_plural(&kind, "pods"),
            Some(namespace),
            ListParams::default(),
            |it| it,
        )
        .await
    }

    pub async fn secret_value(
        &self,
        namespace: &str,
        name: &str,
        key: &str,
    ) -> Result<Option<Vec<u8>>, ClusterError> {
        let secret = ObjectKey {
            kind: GroupKind::new("", "Secret"),
            namespace: Some(namespace.into()),
            name: name.into(),
        };
        let secret = self.get(&secret, None).await?;
        Ok(secret
            .and_then(|secret| BASE64_STANDARD.decode(json::text(secret.at(&["data", key]))).ok()))
    }

    /// `about` has a UID with it. Without it, the Event is about the reconciler's inventory.
    pub async fn record_event(
        &self,
        about: Option<(&ObjectKey, &str)>,
        Event { reason, is_warning, message }: &Event,
    ) -> Result<(), ClusterError> {
        let (inventory, now) = (self.inventory_key(), Moment::now().to_string());
        let ObjectKey { kind, namespace, name } = about.map_or(&inventory, |(key, _)| key);
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": "stowage-", "namespace": namespace},
            "involvedObject": {
                "apiVersion": self.kinds.versions(kind).next(), "kind": kind.kind,
                "namespace": namespace, "name": name, "uid": about.map(|(_, uid)| uid),
            },
            "type": if *is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message.chars().take(LONGEST_EVENT).collect::<String>(),
            "source": {"component": "stowage"},
            "count": 1, "firstTimestamp": now, "lastTimestamp": now,
        });
        self.own().put(&Object(event)).await.map(|_| ())
    }
}
