//! What scaling reads from a cluster and leaves in it: pods, their usage, history and Events.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::api::ListParams;
use kube::core::{ApiResource, GroupVersionKind};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::packed::Packing;
use super::store::system_key;
use super::{Cluster, ClusterError};
use crate::fleet::{GroupKind, Moment, Object, ObjectKey, json};

const HISTORY: Packing = Packing { format: "1", content_key: "history.json.gz" };
const LONGEST_EVENT: usize = 1_000;

/// Something that happened to a workload, for `kubectl describe` and `kubectl events`.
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
            namespace: Some(namespace.to_owned()),
            ..system_key("Secret", name.to_owned())
        };
        let secret = self.get(&secret, None).await?;
        Ok(secret
            .and_then(|secret| BASE64_STANDARD.decode(json::text(secret.at(&["data", key]))).ok()))
    }

    pub async fn record_event(
        &self,
        about: &Object,
        Event { reason, is_warning, message }: &Event,
    ) -> Result<(), ClusterError> {
        let (namespace, now) = (about.metadata("namespace"), Moment::now().to_string());
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": format!("{}.", about.name()), "namespace": namespace},
            "involvedObject": {
                "apiVersion": about.api_version(), "kind": about.kind().kind,
                "namespace": namespace, "name": about.name(), "uid": about.metadata("uid"),
            },
            "type": if *is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message.chars().take(LONGEST_EVENT).collect::<String>(),
            "source": {"component": "stowage"},
            "count": 1, "firstTimestamp": now, "lastTimestamp": now,
        });
        self.put(&Object(event)).await.map(|_| ())
    }

    pub async fn load_history<T: DeserializeOwned + Default>(&self) -> Result<T> {
        let key = self.history_key();
        let stored = self.get(&key, None).await?;
        let history = stored.map(|stored| HISTORY.unpack(&stored)).transpose();
        Ok(history
            .with_context(|| format!("cannot read the history of metrics in {key}"))?
            .unwrap_or_default())
    }

    /// Says whether it was small enough.
    pub async fn save_history(&self, history: &impl Serialize) -> Result<bool> {
        let key = self.history_key();
        let Some(mut packed) = HISTORY.pack(&key, history)? else { return Ok(false) };
        if let Some(stored) = self.get(&key, None).await? {
            if stored.0["binaryData"] == packed.0["binaryData"] {
                return Ok(true);
            }
            packed.set(&["metadata", "resourceVersion"], stored.metadata("resourceVersion"));
        }
        self.store(&packed)
            .await
            .with_context(|| format!("cannot save the history of metrics in {key}"))?;
        Ok(true)
    }

    fn history_key(&self) -> ObjectKey {
        system_key("ConfigMap", format!("history-{}", self.instance))
    }
}
