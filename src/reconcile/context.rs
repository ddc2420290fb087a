//! `context.json`: what a pass knows besides Git, the snapshot and the metrics. With it, a preview
//! decides as the pass will.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Settings;
use crate::cluster::{Clusters, Inventory};
use crate::fleet::{ClusterName, Contact, Fleet, GroupKind};
use crate::plan::{Mode, Past};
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
    /// Those besides `local`, the other names of that, and those in which no pod is moved.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub clusters: BTreeMap<ClusterName, Contact>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub aliases: BTreeSet<ClusterName>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unsteered: BTreeSet<ClusterName>,
    /// Those that an offer may found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub foundable: Option<BTreeSet<ClusterName>>,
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
            clusters: BTreeMap::new(),
            aliases: BTreeSet::new(),
            unsteered: BTreeSet::new(),
            foundable: None,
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
    pub(super) fn new(
        mode: Mode,
        past: &Past,
        settings: &Settings,
        clusters: &Clusters,
        fleet: &Fleet,
    ) -> Self {
        let (cluster, others) = (&clusters.home, fleet.iter().filter(|(it, _)| !it.is_local()));
        Self {
            format: FORMAT,
            may_move: mode == Mode::Move,
            path: Some(settings.path.clone()),
            shard: settings.shard,
            namespace: cluster.confined_to.clone(),
            kinds: cluster.kinds().all().cloned().collect(),
            cluster_wide: clusters.cluster_wide().collect(),
            clusters: others.map(|(name, it)| (name.clone(), it.contact)).collect(),
            aliases: clusters.aliases(),
            unsteered: past.unsteered.clone(),
            foundable: Some(clusters.foundable()),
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
