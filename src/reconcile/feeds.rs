//! How the loop, the dashboard and the previews hear of each other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::sync::{Notify, watch};

use super::{HistoryEntry, Record};
use crate::diagnostic::printable;
use crate::fleet::{Moment, RevisionId};

#[derive(Default)]
pub struct Feeds {
    /// Prompts a fetch.
    pub refs_moved: Notify,
    /// Prompts a look at the pull requests.
    pub pulls_changed: Notify,
    pub role: watch::Sender<Role>,
    pub passes: watch::Sender<Passes>,
    /// The newest commit that was fetched.
    pub revision: watch::Sender<Option<RevisionId>>,
    pub record: watch::Sender<Option<Arc<Record>>>,
    pub history: watch::Sender<Arc<[HistoryEntry]>>,
    /// Why the last try of a task failed, so that old news is not taken for the present.
    pub troubles: watch::Sender<BTreeMap<Task, String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It has not been able to read the Lease.
    #[default]
    Unknown,
    Standby,
    Leader,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Passes {
    pub ended: u64,
    pub failed: u64,
    pub took: Duration,
    pub last_success: Option<Moment>,
    /// Of the one that is under way.
    pub begun: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    Elect,
    Fetch,
    Pass,
    Publish,
    Preview,
}

impl Feeds {
    pub(super) fn note_pass<T>(&self, outcome: &anyhow::Result<T>, took: Duration) {
        self.report(Task::Pass, outcome);
        self.passes.send_modify(|passes| {
            (passes.ended, passes.took, passes.begun) =
                (passes.ended + 1, passes.took + took, None);
            passes.failed += u64::from(outcome.is_err());
            passes.last_success = outcome.is_ok().then(Moment::now).or(passes.last_success);
        });
    }

    /// A replica that no longer leads knows nothing of the present.
    pub fn stand_by(&self) {
        self.role.send_replace(Role::Standby);
        self.revision.send_replace(None);
        self.record.send_replace(None);
        self.troubles.send_replace(BTreeMap::new());
        self.passes.send_modify(|passes| passes.begun = None);
    }

    /// Logs a failure, and shows it until the task next succeeds.
    pub fn report<T>(&self, task: Task, outcome: &anyhow::Result<T>) {
        let Err(error) = outcome else {
            self.troubles.send_modify(|troubles| _ = troubles.remove(&task));
            return;
        };
        let what = match task {
            Task::Elect => "the Lease cannot be read or taken: ",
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
