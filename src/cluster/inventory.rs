//! The objects that one reconciler owns. Nothing that is not listed here is ever deleted.
//!
//! Stored as gzipped JSON in one ConfigMap, so that every change to it is atomic.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Cluster;
use super::packed::Packing;
use super::store::system_key;
use crate::fleet::{Address, AppName, ClusterName, NodeName, Object, ObjectKey, RevisionId};

const PACKING: Packing = Packing { format: "1", content_key: "inventory.json.gz" };
const INVENTORY_LABEL: &str = "stowage.dev/inventory";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub source: Option<SourceId>,
    /// Set when the source changes. Until `stowage confirm` clears it, nothing is pruned.
    pub previous_source: Option<SourceId>,
    /// The last revision at which each application was applied whole.
    pub revisions: BTreeMap<AppName, RevisionId>,
    #[serde(with = "as_rows")]
    pub objects: BTreeMap<Address, InventoryEntry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<MoveRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rests: Vec<Rest>,
    /// The ConfigMap's, so that two writers cannot overwrite each other.
    #[serde(skip)]
    version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceId {
    pub url: String,
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InventoryEntry {
    pub application: AppName,
    /// `None` between the intent to create the object and the news that it exists.
    pub uid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<JobRun>,
}

/// A move that is under way. Times are seconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MoveRecord {
    pub cluster: ClusterName,
    pub workload: ObjectKey,
    pub pod: String,
    pub from: NodeName,
    pub to: NodeName,
    /// The workload's pods on `from` when it began, to tell if the replacement lands there too.
    pub pods_on_source: usize,
    pub started: u64,
}

/// Pods that are not moved for a while: on one node, or on all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rest {
    pub cluster: ClusterName,
    pub workload: ObjectKey,
    pub node: Option<NodeName>,
    pub until: u64,
    /// What went wrong, if it is not just that they have been moved.
    pub reason: Option<String>,
}

/// What is known of a Job after it has deleted itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRun {
    pub digest: String,
    pub failed: bool,
}

impl Inventory {
    /// Two repositories may have been given one name, and each would prune the other's objects.
    pub fn note_source(&mut self, source: &SourceId) {
        let replaced = self
            .source
            .replace(source.clone())
            .filter(|known| known != source && !self.objects.is_empty());
        self.previous_source = replaced.or(self.previous_source.take());
    }

    pub fn resting(&self, now: u64) -> BTreeSet<(Address, Option<NodeName>)> {
        self.rests
            .iter()
            .filter(|rest| rest.until > now)
            .map(|rest| ((rest.cluster.clone(), rest.workload.clone()), rest.node.clone()))
            .collect()
    }

    fn unpack(stored: &Object) -> Result<Self> {
        let version = stored.metadata("resourceVersion").map(str::to_owned);
        Ok(Self { version, ..PACKING.unpack(stored)? })
    }
}

impl std::fmt::Display for SourceId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (path {})", self.url, if self.path.is_empty() { "." } else { &self.path })
    }
}

impl Cluster {
    /// One that cannot be read is an error. Starting afresh would forget what there is to prune.
    pub async fn load_inventory(&self) -> Result<Inventory> {
        let key = self.inventory_key();
        let stored = self.get(&key, None).await?;
        let inventory = stored.as_ref().map(Inventory::unpack).transpose();
        Ok(inventory
            .with_context(|| format!("cannot read the inventory in {key}"))?
            .unwrap_or_default())
    }

    /// What the other reconcilers of this cluster own.
    pub async fn neighbours_objects(&self) -> Result<BTreeSet<Address>> {
        let own = self.inventory_key();
        let mut objects = BTreeSet::new();
        for stored in
            self.list(&own.kind, None, Some(INVENTORY_LABEL.to_owned()), |object| object).await?
        {
            if stored.key() != own {
                let inventory = Inventory::unpack(&stored)
                    .with_context(|| format!("cannot read the inventory in {}", stored.key()))?;
                objects.extend(inventory.objects.into_keys());
            }
        }
        Ok(objects)
    }

    pub async fn save_inventory(&self, inventory: &mut Inventory) -> Result<()> {
        let key = self.inventory_key();
        let mut stored = PACKING.pack(&key, inventory)?.with_context(|| {
            format!(
                "{} objects are too many for one --name; split them with --path",
                inventory.objects.len()
            )
        })?;
        stored.set(&["metadata", "labels", INVENTORY_LABEL], self.instance.as_str());
        stored.set(&["metadata", "resourceVersion"], inventory.version.clone());
        let saved = self
            .store(&stored)
            .await
            .with_context(|| format!("cannot save the inventory in {key}"))?;
        inventory.version = saved.metadata("resourceVersion").map(str::to_owned);
        Ok(())
    }

    fn inventory_key(&self) -> ObjectKey {
        system_key("ConfigMap", format!("inventory-{}", self.instance))
    }
}

/// JSON has no maps with compound keys.
mod as_rows {
    use serde::{Deserializer, Serializer};

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Row {
        cluster: ClusterName,
        #[serde(flatten)]
        key: ObjectKey,
        #[serde(flatten)]
        entry: InventoryEntry,
    }

    pub fn serialize<S: Serializer>(
        objects: &BTreeMap<Address, InventoryEntry>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(objects.clone().into_iter().map(|((cluster, key), entry)| Row {
            cluster,
            key,
            entry,
        }))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<BTreeMap<Address, InventoryEntry>, D::Error> {
        Ok(Vec::deserialize(deserializer)?
            .into_iter()
            .map(|Row { cluster, key, entry }| ((cluster, key), entry))
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::GroupKind;

    #[test]
    fn format_1_opens_whole() {
        let stored = Object(
            serde_json::from_str(include_str!("../../tests/fixtures/inventory-1.json")).unwrap(),
        );
        let inventory = Inventory::unpack(&stored).unwrap();
        let key = ObjectKey {
            kind: GroupKind::new("apps", "Deployment"),
            namespace: Some("default".into()),
            name: "api".into(),
        };
        let entry =
            InventoryEntry { application: AppName::new("shop"), uid: Some("42".into()), run: None };
        assert_eq!(inventory.objects, [((ClusterName::local(), key), entry)].into());
        assert_eq!(inventory.revisions[&AppName::new("shop")].as_str(), "abc");
        assert_eq!(
            inventory.source.unwrap().to_string(),
            "https://git.example.com/shop (path live)"
        );
    }
}
