//! Runs the planner over recorded metrics, on a simulated clock and a simulated cluster.

mod cells;
mod chart;
mod cluster;
mod columns;
mod dates;
mod simulation;
mod subject;
mod table;

use std::collections::BTreeSet;

use serde::Serialize;

pub use cells::Decimal;
pub use chart::{Chart, MARK};
pub use columns::{Feed, feeds};
pub use dates::DateOrder;
pub use simulation::simulate;
pub use table::{Dialect, Table};

use crate::diagnostic::Diagnostic;
use crate::fleet::AppName;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub from: String,
    pub to: String,
    pub seconds: u64,
    pub startup_seconds: u64,
    /// Of the nodes in use, over the whole time.
    pub cost: f64,
    pub mean_hourly_cost: f64,
    /// In which any SLO was violated.
    pub violation_seconds: u64,
    pub changes: usize,
    pub applications: Vec<ApplicationReport>,
    pub problems: BTreeSet<Diagnostic>,
}

#[derive(Debug, Serialize)]
pub struct ApplicationReport {
    pub name: AppName,
    /// Of the workloads whose count its model sets.
    pub pod_hours: f64,
    /// In which less was ready than its model asked for, or it was overloaded.
    pub short_seconds: u64,
    /// In which its size was held for want of a usable value.
    pub held_seconds: u64,
    pub slos: Vec<SloReport>,
    pub decisions: Vec<Decision>,
}

#[derive(Debug, Serialize)]
pub struct SloReport {
    pub name: String,
    pub violated_when: String,
    pub violation_seconds: u64,
    /// Whether its verdict depends on the size. Otherwise the recording alone decides it.
    pub depends_on_size: bool,
}

#[derive(Debug, Serialize)]
pub struct Decision {
    pub time: String,
    pub text: String,
}
