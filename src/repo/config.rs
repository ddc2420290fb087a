//! `stowage.toml`: the settings that belong with the repository.

use serde::Deserialize;

use super::TextFile;
use crate::diagnostic::{Diagnostic, LineIndex};
use crate::fleet::PriceTable;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub prices: PriceTable,
    pub placement: PlacementSettings,
    pub prune: PruneOptIns,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PlacementSettings {
    /// Keeps a workload with several replicas off a single node where two could serve.
    pub spread: bool,
}

impl Default for PlacementSettings {
    fn default() -> Self {
        Self { spread: true }
    }
}

/// Deletions that lose data, and so happen only when asked for.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PruneOptIns {
    pub namespaces: bool,
    pub crds: bool,
    /// PersistentVolumes and their claims.
    pub volumes: bool,
    /// Prunes everything when the repository renders no object at all.
    pub allow_empty: bool,
}

impl Config {
    pub(super) fn parse(file: &TextFile) -> Result<Self, Diagnostic> {
        toml::from_str(&file.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            Diagnostic::error(error.message().trim())
                .at(&LineIndex::new(&file.path, &file.text).position(offset))
                .hint("the sections are [prices], [placement] and [prune]; quote a key that holds a dot")
        })
    }
}
