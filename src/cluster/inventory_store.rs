//! Keeps the inventory in the cluster, so that every change to it is atomic.
//!
//! One that fits is the ConfigMap `inventory-NAME` itself, in format 1. A larger one is cut into parts
//! that are named after their content. They are written first, and count once that ConfigMap, then in
//! format 2, lists them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use itertools::Itertools;
use kube::api::ListParams;
use serde::{Deserialize, Serialize};

use super::packed::Packing;
use super::{Cluster, Inventory, InventoryEntry};
use crate::fleet::{Address, Object, ObjectKey, digest};

const WHOLE: Packing = Packing { format: "1", content_key: "inventory.json.gz" };
const INDEX: Packing = Packing { format: "2", content_key: "inventory.json.gz" };
const INVENTORY_LABEL: &str = "stowage.dev/inventory";
const PART_LABEL: &str = "stowage.dev/inventory-part";
/// Even with the longest names, so many objects fit into one ConfigMap.
const OBJECTS_PER_PART: usize = 2_500;
/// Up to so many objects, it is tried in one piece.
const MOST_IN_WHOLE: usize = 15_000;

#[derive(Serialize, Deserialize)]
struct Index {
    parts: Vec<String>,
    /// Without what the parts have.
    rest: Inventory,
}

impl Cluster {
    /// One that cannot be read is an error. Starting afresh would forget what there is to prune.
    pub async fn load_inventory(&self) -> Result<Inventory> {
        let key = self.inventory_key();
        let Some(stored) = self.own().get(&key, None).await? else {
            return Ok(Inventory::default());
        };
        self.unpack(&stored).await.with_context(|| format!("cannot read the inventory in {key}"))
    }

    /// Whether the cluster still has this version of it.
    pub async fn has_inventory(&self, inventory: &Inventory) -> Result<bool> {
        Ok(self.own().version_of(&self.inventory_key()).await? == inventory.version)
    }

    /// What the other reconcilers of this cluster own.
    pub async fn neighbours_objects(&self) -> Result<BTreeMap<Address, InventoryEntry>> {
        let (own, mut objects) = (self.inventory_key(), BTreeMap::new());
        let (maps, params) =
            (self.kinds.resource(&own.kind, None)?, ListParams::default().labels(INVENTORY_LABEL));
        for stored in self.own().list_in(maps, self.confined_to.as_deref(), params, |it| it).await?
        {
            if stored.key() != own {
                let inventory = self.unpack(&stored).await;
                let inventory = inventory
                    .with_context(|| format!("cannot read the inventory in {}", stored.key()))?;
                objects.extend(inventory.objects);
            }
        }
        Ok(objects)
    }

    pub async fn save_inventory(&self, inventory: &mut Inventory) -> Result<()> {
        let key = self.inventory_key();
        let save = async {
            let whole =
                (inventory.objects.len() <= MOST_IN_WHOLE).then(|| WHOLE.pack(&key, inventory));
            let (mut stored, parts) = match whole.transpose()?.flatten() {
                Some(stored) => (stored, Vec::new()),
                None => self.store_parts(&key, inventory).await?,
            };
            stored.set(&["metadata", "labels", INVENTORY_LABEL], self.instance.as_str());
            stored.set(&["metadata", "resourceVersion"], inventory.version.clone());
            anyhow::Ok((self.store(&stored).await?, parts))
        };
        let (saved, parts) =
            save.await.with_context(|| format!("cannot save the inventory in {key}"))?;
        inventory.version = saved.metadata("resourceVersion").map(str::to_owned);
        if std::mem::replace(&mut inventory.has_parts, !parts.is_empty()) || !parts.is_empty() {
            // What is left here does no harm, and goes the next time.
            let _ = self.drop_parts_but(&parts).await;
        }
        Ok(())
    }

    async fn unpack(&self, stored: &Object) -> Result<Inventory> {
        let version = stored.metadata("resourceVersion").map(str::to_owned);
        if stored.at(&["data", "format"]) != INDEX.format {
            return Ok(Inventory { version, ..WHOLE.unpack(stored)? });
        }
        let Index { parts, rest: mut inventory } = INDEX.unpack(stored)?;
        for name in parts {
            let key = ObjectKey { name: name.into(), ..stored.key() };
            let part = self
                .own()
                .get(&key, None)
                .await?
                .with_context(|| format!("its part {key} is gone"))?;
            let part: Inventory = WHOLE.unpack(&part)?;
            inventory.objects.extend(part.objects);
            inventory.revisions.extend(part.revisions);
        }
        Ok(Inventory { version, has_parts: true, ..inventory })
    }

    /// Gives the index, and the names that it lists.
    async fn store_parts(
        &self,
        key: &ObjectKey,
        inventory: &Inventory,
    ) -> Result<(Object, Vec<String>)> {
        let mut rest = inventory.clone();
        let (objects, revisions) =
            (std::mem::take(&mut rest.objects), std::mem::take(&mut rest.revisions));
        let mut pieces = Vec::new();
        for chunk in &objects.into_iter().chunks(OBJECTS_PER_PART) {
            pieces.push(Inventory { objects: chunk.collect(), ..Inventory::default() });
        }
        for chunk in &revisions.into_iter().chunks(OBJECTS_PER_PART) {
            pieces.push(Inventory { revisions: chunk.collect(), ..Inventory::default() });
        }
        let (stored, mut parts) = (self.parts().await?, Vec::new());
        for piece in pieces {
            // No `--name` has a dot, so this is no other reconciler's inventory.
            let name = format!("{}.{}", key.name, digest(&serde_json::to_vec(&piece)?));
            let part = ObjectKey { name: name.into(), ..key.clone() };
            if !stored.contains(&part) {
                let mut packed = WHOLE.pack(&part, &piece)?.context("a part of it is too large")?;
                packed.set(&["metadata", "labels", PART_LABEL], self.instance.as_str());
                self.store(&packed).await?;
            }
            parts.push(String::from(part.name));
        }
        let index = INDEX.pack(key, &Index { parts: parts.clone(), rest })?;
        Ok((index.context("its index is too large")?, parts))
    }

    async fn parts(&self) -> Result<BTreeSet<ObjectKey>> {
        let selector = format!("{PART_LABEL}={}", self.instance);
        Ok(self.own().names(&self.inventory_key().kind, Some(self.home()), Some(selector)).await?)
    }

    async fn drop_parts_but(&self, kept: &[String]) -> Result<()> {
        for part in self.parts().await?.iter().filter(|part| kept.iter().all(|it| *it != part.name))
        {
            self.discard(part).await?;
        }
        Ok(())
    }

    pub(super) fn inventory_key(&self) -> ObjectKey {
        self.own_key("ConfigMap", "inventory")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::{AppName, ClusterName, GroupKind};

    #[test]
    fn format_2_opens_whole() {
        let text = r#"{"parts": ["inventory-default.1a"], "rest": {"source": null, "previous_source": null,
            "revisions": {}, "objects": [], "trusted": {"id": "abc", "time": 7}, "rewind": ["def", "awaited"],
            "fallbacks": {"shop": {"healthy": "abc", "failed": null}}}}"#;
        let index: Index = serde_json::from_str(text).unwrap();
        assert_eq!(
            serde_json::json!(index),
            serde_json::from_str::<serde_json::Value>(text).unwrap()
        );
    }

    #[test]
    fn format_1_opens_whole() {
        let stored = serde_json::from_str(include_str!("../../tests/fixtures/inventory-1.json"));
        let inventory: Inventory = WHOLE.unpack(&stored.unwrap()).unwrap();
        let key = ObjectKey {
            kind: GroupKind::new("apps", "Deployment"),
            namespace: Some("default".into()),
            name: "api".into(),
        };
        let entry =
            InventoryEntry { uid: Some("42".into()), ..InventoryEntry::of(&AppName::new("shop")) };
        assert_eq!(inventory.objects, [((ClusterName::local(), key), entry)].into());
        assert_eq!(inventory.revisions[&AppName::new("shop")].as_str(), "abc");
        assert_eq!(
            inventory.source.unwrap().to_string(),
            "https://git.example.com/shop (path live)"
        );
    }
}
