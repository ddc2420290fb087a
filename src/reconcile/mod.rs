//! One pass from a revision to the cluster and back to Git, and the loop that repeats it.
//!
//! Up to and including `draft` nothing is written, and `plan` and `diff` stop there.

mod apply;
mod compare;
mod contest;
mod decide;
mod diff;
mod draft;
mod dry_run;
mod events;
mod expiry;
mod live;
mod markdown;
mod memory;
mod message;
mod moves;
mod news;
mod offline;
mod pass;
mod plan_report;
mod prune;
mod publish;
mod roster;
mod run;
mod scaling;
mod status;
mod steering;
mod verdicts;

pub use diff::ObjectDiff;
pub use dry_run::{DryRun, dry_run};
pub use offline::{Comparison, Outlook, WhatIf};
pub use pass::{Reconciler, Settings};
pub use plan_report::{PlanReport, PlanState, describe_nodes};
pub use publish::{Publisher, status_branch};
pub use run::Once;
pub use status::{ApplicationStatus, NodeChoice, Retained, State, StatusReport};
