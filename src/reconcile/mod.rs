//! One pass from a revision to the cluster and back to Git, and the loop that repeats it.
//!
//! Up to and including `draft` nothing is written, and `plan` and `diff` stop there.

mod apply;
mod compare;
mod contest;
mod context;
mod decide;
mod diff;
mod draft;
mod dry_run;
mod events;
mod expiry;
mod feeds;
mod history;
mod live;
mod markdown;
mod memory;
mod message;
mod moves;
mod news;
mod offline;
mod pass;
mod plan_report;
pub mod prune;
mod publish;
mod record;
mod roster;
mod run;
mod scaling;
mod status;
mod steering;
mod verdicts;

pub use context::Context;
pub use decide::{Decision, World, decide};
pub use diff::ObjectDiff;
pub use dry_run::{DryRun, dry_run};
pub use feeds::{Feeds, Task};
pub use history::HistoryEntry;
pub use message::NEW_ANSWER;
pub use offline::{Comparison, Outlook, WhatIf, snapshot_files};
pub use pass::{Reconciler, Settings};
pub use plan_report::{MoveRow, PlacementRow, PlanReport, PlanState, PlannedApplication};
pub use publish::{Publisher, status_branch};
pub use record::{Record, Recording, SNAPSHOT_FILE};
pub use roster::{AT_LAST_GOOD, Hold, Roster};
pub use run::Once;
pub use status::{ApplicationStatus, NodeChoice, Retained, State, StatusReport};
pub use verdicts::Verdicts;
