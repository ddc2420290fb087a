//! What a pull request would do: the plan of the merge result against the plan of its base.
//!
//! A pull request is untrusted. Its files are merged, read and planned only in a worker, which has
//! no environment and limits on time and memory, and which asks no sensor and no cluster.

mod effect;
mod findings;
mod follow;
mod ground;
mod job;
pub mod layout;
mod markdown;
mod nodes;
mod objects;
mod post;
mod server;
mod stage;
mod verdict;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::effect::Effect;
pub use self::follow::{Follower, OpenPreview, OpenPreviews};
pub use self::job::{EXPLAINING, PREVIEWING, Setting, serve_explanation, serve_preview};
pub use self::markdown::markdown;
pub use self::post::{post, preview_pull};
pub use self::verdict::Verdict;
use crate::fleet::{Moment, RevisionId};

#[derive(Debug, Serialize, Deserialize)]
pub struct Preview {
    pub verdict: Verdict,
    /// The verdict in one line, which holds no text of the pull request.
    pub summary: String,
    pub base: RevisionId,
    pub head: RevisionId,
    pub snapshot: Option<SnapshotAge>,
    pub conflicts: Vec<String>,
    #[serde(flatten)]
    pub effect: Effect,
    /// That of the merge result.
    plan: Value,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SnapshotAge {
    pub source: SnapshotSource,
    pub time: String,
    pub age_seconds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SnapshotSource {
    StatusBranch,
    /// Its last pass.
    Reconciler,
    Base,
    /// The base has none.
    PullRequest,
}

impl Preview {
    /// One that has no plan.
    fn without_plan(
        verdict: Verdict,
        summary: String,
        base: &RevisionId,
        head: &RevisionId,
    ) -> Self {
        let plan = json!({
            "format": 1, "revision": head, "status": "unknown", "hourly_cost": null, "cost_bound": null,
            "applications": [], "placements": [], "moves": [], "changes": [], "problems": [],
        });
        let (base, head, effect) = (base.clone(), head.clone(), Effect::default());
        Self { verdict, summary, base, head, snapshot: None, conflicts: Vec::new(), effect, plan }
    }

    /// The plan of the merge result, with all else under `preview`.
    pub fn to_json(&self) -> Value {
        let mut own = json!(self);
        let mut plan = crate::fleet::json::remove(&mut own, &["plan"]).unwrap_or_default();
        *crate::fleet::json::slot(&mut plan, &["preview"]) = own;
        plan
    }
}

impl SnapshotAge {
    fn new(source: SnapshotSource, time: Moment) -> Self {
        Self { source, time: time.to_string(), age_seconds: Moment::now().since(time).as_secs() }
    }
}
