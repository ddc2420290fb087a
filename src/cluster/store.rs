//! Stowage's own namespace, and what it keeps there besides the inventory.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Cluster, ClusterError};
use crate::fleet::{GroupKind, Object, ObjectKey, SYSTEM_NAMESPACE, json};

pub(super) fn system_key(kind: &str, name: String) -> ObjectKey {
    ObjectKey { kind: GroupKind::new("", kind), namespace: Some(SYSTEM_NAMESPACE.to_owned()), name }
}

impl Cluster {
    /// Tells clusters apart for as long as they live.
    pub async fn id(&self) -> Result<String> {
        let key = ObjectKey {
            kind: GroupKind::new("", "Namespace"),
            namespace: None,
            name: "kube-system".into(),
        };
        let namespace = self.get(&key, None).await?;
        namespace
            .and_then(|found| found.metadata("uid").map(str::to_owned))
            .context("the cluster has no kube-system namespace")
    }

    /// The private key in this instance's Secret. If there is none yet, `make` gives the Secret's
    /// entries, with the key as `identity`.
    pub async fn signing_key(&self, make: impl FnOnce() -> Result<Value>) -> Result<Vec<u8>> {
        let key = system_key("Secret", format!("signing-key-{}", self.instance));
        let secret = match self.get(&key, None).await? {
            Some(secret) => secret,
            None => {
                let metadata = json!({"name": key.name, "namespace": key.namespace});
                self.store(&Object(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": make()?}))).await?
            }
        };
        Ok(BASE64_STANDARD.decode(json::text(secret.at(&["data", "identity"])))?)
    }

    /// Writes into Stowage's namespace, which is made when it is first needed.
    pub(super) async fn store(&self, object: &Object) -> Result<Object, ClusterError> {
        match self.put(object).await {
            Err(error) if error.has_code(404) && object.metadata("resourceVersion").is_none() => {
                let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM_NAMESPACE}});
                match self.put(&Object(namespace)).await {
                    Err(error) if !error.has_code(409) => Err(error),
                    _ => self.put(object).await,
                }
            }
            result => result,
        }
    }
}
