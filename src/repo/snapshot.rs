//! `snapshot/<cluster>.json`, which stands in for a cluster when planning without one.

use std::fmt::Display;
use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;

use super::TextFile;
use crate::diagnostic::{Diagnostic, Position};
use crate::fleet::{Object, json, pod_template_path};

/// The metric values that go with the snapshots.
pub const METRICS_FILE: &str = "snapshot/metrics.yaml";

/// Kept unparsed: it can be large, and a reconciler never reads it.
#[derive(Debug)]
pub struct SnapshotFile {
    pub path: Arc<str>,
    pub bytes: Vec<u8>,
}

impl SnapshotFile {
    pub fn objects(&self, warnings: &mut Vec<Diagnostic>) -> Result<Vec<Object>, Diagnostic> {
        #[derive(Deserialize)]
        #[serde(expecting = "a List")]
        struct List {
            items: Vec<Object>,
        }
        let file = TextFile::decode(&self.path, &self.bytes)?;
        let list: List = serde_json::from_str(&file.text).map_err(|error| {
            let text = error.to_string();
            Diagnostic::error(format!(
                "invalid snapshot: {}",
                text.split(" at line ").next().unwrap_or_default()
            ))
            .at(&Position::new(&self.path, error.line(), error.column()))
            .hint("a snapshot is a Kubernetes List in JSON, as `kubectl get nodes -o json` prints")
        })?;
        let start = Position::start_of(&self.path);
        if let Some(index) =
            list.items.iter().position(|item| item.kind().kind.is_empty() || item.name().is_empty())
        {
            let problem =
                Diagnostic::error(format!("`items[{index}]` has no `kind` or no `metadata.name`"));
            return Err(problem.at(&start).hint("every item must be a whole Kubernetes object"));
        }
        if list.items.iter().any(holds_environment_values) {
            let warning = Diagnostic::warning("this snapshot holds the environment values of pods");
            warnings.push(
                warning
                    .at(&start)
                    .hint("they may be secret, and planning does not need them; write it with `stowage snapshot`"),
            );
        }
        Ok(list.items)
    }
}

/// One object per line, which keeps both the file and its diffs small.
pub fn snapshot_text(mut objects: impl Iterator<Item = impl Display>) -> String {
    format!(
        "{{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [\n{}\n]}}\n",
        objects.join(",\n")
    )
}

fn holds_environment_values(object: &Object) -> bool {
    let spec = &object.at(pod_template_path(&object.kind()).unwrap_or_default())["spec"];
    let containers =
        ["containers", "initContainers"].into_iter().flat_map(|list| json::items(&spec[list]));
    containers
        .flat_map(|container| json::items(&container["env"]))
        .any(|variable| variable["value"].is_string())
}
