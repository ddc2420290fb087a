//! `context.json`: what a pass knows besides Git, the snapshot and the metrics. With it, a preview
//! decides as the pass will.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cluster::{Inventory, Kinds};
use crate::fleet::GroupKind;
use crate::plan::Mode;

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Context {
    format: u32,
    may_move: bool,
    /// The watched folder.
    pub path: Option<String>,
    pub kinds: BTreeSet<GroupKind>,
    /// The kinds without a namespace, those that the cluster was given by others among them.
    pub cluster_wide: BTreeSet<GroupKind>,
    /// Without what only the cluster can check, such as UIDs.
    pub inventory: Inventory,
}

/// What `plan` assumes of a cluster that it knows by a snapshot alone.
impl Default for Context {
    fn default() -> Self {
        Self::new(Mode::Move, None, &Kinds::default(), Inventory::default())
    }
}

impl Context {
    pub(super) fn new(
        mode: Mode,
        path: Option<String>,
        served: &Kinds,
        mut inventory: Inventory,
    ) -> Self {
        inventory.objects.values_mut().for_each(|entry| (entry.uid, entry.run) = (None, None));
        (inventory.source, inventory.moves) = Default::default();
        let (kinds, cluster_wide) =
            (served.all().cloned().collect(), served.cluster_wide().collect());
        Self { format: FORMAT, may_move: mode == Mode::Move, path, kinds, cluster_wide, inventory }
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
