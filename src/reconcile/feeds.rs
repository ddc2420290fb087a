//! How the loop, the dashboard and the previews hear of each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use tokio::sync::{Notify, watch};

use super::{HistoryEntry, Record};
use crate::diagnostic::printable;
use crate::fleet::RevisionId;

#[derive(Default)]
pub struct Feeds {
    /// Prompts a fetch.
    pub refs_moved: Notify,
    /// Prompts a look at the pull requests.
    pub pulls_changed: Notify,
    /// The newest commit that was fetched.
    pub revision: watch::Sender<Option<RevisionId>>,
    pub record: watch::Sender<Option<Arc<Record>>>,
    pub history: watch::Sender<Arc<[HistoryEntry]>>,
    /// Why the last try of a task failed, so that old news is not taken for the present.
    pub troubles: watch::Sender<BTreeMap<Task, String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    Fetch,
    Pass,
    Publish,
    Preview,
}

impl Feeds {
    /// Logs a failure, and shows it until the task next succeeds.
    pub fn report<T>(&self, task: Task, outcome: &anyhow::Result<T>) {
        let Err(error) = outcome else {
            self.troubles.send_modify(|troubles| _ = troubles.remove(&task));
            return;
        };
        let what = match task {
            Task::Fetch => "",
            Task::Pass => "the pass failed: ",
            Task::Publish => "status could not be committed: ",
            Task::Preview => "pull requests could not be previewed: ",
        };
        let message = printable(&format!("{what}{error:#}"));
        tracing::error!("{message}");
        self.troubles.send_modify(|troubles| _ = troubles.insert(task, message));
    }
}
