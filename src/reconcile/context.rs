//! `context.json`: what a pass knows besides Git, the snapshot and the metrics. With it, a preview
//! decides as the pass will.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Settings;
use crate::cluster::{Cluster, Inventory};
use crate::fleet::GroupKind;
use crate::plan::Mode;
use crate::render::{Scopes, Shard};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Context {
    format: u32,
    may_move: bool,
    /// The watched folder.
    pub path: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    pub kinds: BTreeSet<GroupKind>,
    /// The kinds without a namespace, those that the cluster was given by others among them.
    pub cluster_wide: BTreeSet<GroupKind>,
    /// Without what only the cluster can check, such as UIDs.
    pub inventory: Inventory,
}

/// What `plan` assumes of a cluster that it knows by a snapshot alone.
impl Default for Context {
    fn default() -> Self {
        let (path, shard, namespace, kinds, cluster_wide, inventory) = Default::default();
        Self {
            format: FORMAT,
            may_move: true,
            path,
            shard,
            namespace,
            kinds,
            cluster_wide,
            inventory,
        }
    }
}

impl Context {
    pub(super) fn new(mode: Mode, settings: &Settings, cluster: &Cluster) -> Self {
        Self {
            format: FORMAT,
            may_move: mode == Mode::Move,
            path: Some(settings.path.clone()),
            shard: settings.shard,
            namespace: cluster.confined_to.clone(),
            kinds: cluster.kinds().all().cloned().collect(),
            cluster_wide: cluster.kinds().cluster_wide().collect(),
            inventory: Inventory::default(),
        }
    }

    pub(super) fn with(&self, inventory: &Inventory) -> Self {
        Self { inventory: inventory.for_planning(), ..self.clone() }
    }

    pub fn scopes(&self) -> Scopes {
        Scopes::built_in().with(self.cluster_wide.iter().cloned()).within(self.namespace.as_deref())
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        let value: Value = serde_json::from_slice(json)?;
        ensure!(
            value["format"] == FORMAT,
            "it has format {}, and this version of Stowage reads format {FORMAT}",
            value["format"]
        );
        Ok(serde_json::from_value(value)?)
    }

    pub fn mode(&self) -> Mode {
        if self.may_move { Mode::Move } else { Mode::Place }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn format_1_opens_whole() {
        let stored = include_bytes!("../../tests/fixtures/context-1.json");
        let context = Context::parse(stored).unwrap();
        assert_eq!(json!(context), serde_json::from_slice::<Value>(stored).unwrap());
        assert_eq!(context.mode(), Mode::Place);
    }
}
