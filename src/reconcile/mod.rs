//! One pass from a revision to the cluster and back to Git, and the loop that repeats it.
//!
//! Up to and including `draft` nothing is written, and `plan` and `diff` stop there.

mod apply;
mod compare;
mod contest;
mod decide;
mod diff;
mod draft;
mod expiry;
mod live;
mod markdown;
mod pass;
mod plan_report;
mod prune;
mod publish;
mod roster;
mod run;
mod status;
mod verdicts;
mod working_tree;

pub use diff::ObjectDiff;
pub use pass::{Reconciler, Settings};
pub use plan_report::{PlanReport, PlanState};
pub use publish::{Publisher, status_branch};
pub use run::Once;
pub use status::{ApplicationStatus, Retained, State, StatusReport};
pub use working_tree::{LiveOutlook, check, plan_live, plan_offline};
