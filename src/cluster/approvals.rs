//! The agents whose reports count: the ConfigMap `agents-NAME`, with the fingerprint of each one's key under its name.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::json;

use super::Cluster;
use crate::fleet::{NodeName, Object, SYSTEM_NAMESPACE};

pub type Approvals = BTreeMap<NodeName, String>;

impl Cluster {
    pub async fn approvals(&self) -> Result<Approvals> {
        Ok(self.stored_approvals().await?.0)
    }

    /// Without a key, it revokes. Gives the key that was approved before.
    pub async fn approve(&self, agent: &NodeName, key: Option<&str>) -> Result<Option<String>> {
        let (place, mut tries) = (self.own_key("ConfigMap", "agents"), 1..5);
        loop {
            let (mut approvals, version) = self.stored_approvals().await?;
            let before = approvals.remove(agent);
            approvals.extend(key.map(|it| (agent.clone(), it.to_owned())));
            let metadata = json!({"name": place.name, "namespace": place.namespace, "resourceVersion": version});
            match self.store(&Object(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": approvals}))).await {
                Err(error) if error.has_code(409) && tries.next().is_some() => {}
                stored => return stored.map(|_| before).with_context(|| format!("cannot save {place}")),
            }
        }
    }

    /// Those by which a command reaches this reconciler, each after a space.
    pub fn flags(&self) -> String {
        let name =
            (self.instance.as_str() != "default").then(|| format!(" --name {}", self.instance));
        let namespace =
            (self.home() != SYSTEM_NAMESPACE).then(|| format!(" --namespace {}", self.home()));
        name.into_iter().chain(namespace).collect()
    }

    async fn stored_approvals(&self) -> Result<(Approvals, Option<String>)> {
        let place = self.own_key("ConfigMap", "agents");
        let Some(stored) = self.own().get(&place, None).await? else {
            return Ok(Default::default());
        };
        let approvals: Option<Approvals> = serde_json::from_value(stored.0["data"].clone())
            .with_context(|| format!("cannot read {place}"))?;
        Ok((approvals.unwrap_or_default(), stored.metadata("resourceVersion").map(str::to_owned)))
    }
}
