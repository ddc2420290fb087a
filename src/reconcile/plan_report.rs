//! A plan as `plan -o json` prints it and as the status branch keeps it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::decide::Decision;
use super::roster::Hold;
use crate::diagnostic::{Diagnostic, has_errors};
use crate::fleet::{AppName, NodeName, Price, RevisionId};
use crate::plan::{Change, Placement, Refusal};
use crate::solver::Status;

#[derive(Clone, Debug, Serialize)]
pub struct PlanReport {
    pub format: u32,
    pub revision: Option<RevisionId>,
    pub status: Status,
    pub hourly_cost: Price,
    pub cost_bound: Price,
    pub unpriced_nodes: BTreeSet<NodeName>,
    pub applications: Vec<PlannedApplication>,
    pub placements: Vec<PlacementRow>,
    /// Running pods stay where they are, so there are none.
    pub moves: [(); 0],
    pub changes: Vec<Change>,
    /// What belongs to no application.
    pub problems: Vec<Diagnostic>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PlannedApplication {
    pub name: AppName,
    pub state: PlanState,
    pub variables: BTreeMap<String, serde_json::Number>,
    pub objectives: BTreeMap<String, serde_json::Number>,
    pub problems: Vec<Diagnostic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PlanState {
    Planned,
    Unplaced,
    Invalid,
}

#[derive(Clone, Debug, Serialize)]
pub struct PlacementRow {
    pub application: AppName,
    #[serde(flatten)]
    pub placement: Placement,
}

impl PlanReport {
    pub(super) fn new(
        Decision { roster, plan }: &Decision,
        problems: &[Diagnostic],
        changes: Vec<Change>,
    ) -> Self {
        let applications = roster.entries.iter().map(|(name, entry)| {
            let sized = plan.applications.get(name);
            PlannedApplication {
                name: name.clone(),
                state: match entry.hold {
                    None => PlanState::Planned,
                    Some(Hold::Refused(Refusal::Unplaced { .. })) => PlanState::Unplaced,
                    Some(_) => PlanState::Invalid,
                },
                variables: sized.map(|sized| sized.variables.clone()).unwrap_or_default(),
                objectives: sized.map(|sized| sized.objectives.clone()).unwrap_or_default(),
                problems: entry.problems.clone(),
            }
        });
        let placements = plan.accepted().flat_map(|(name, application)| {
            application.placements.iter().map(|placement| PlacementRow {
                application: name.clone(),
                placement: placement.clone(),
            })
        });
        let holds: Vec<Hold> = roster.entries.values().filter_map(|entry| entry.hold).collect();
        let is_unplaced = |proven| holds.contains(&Hold::Refused(Refusal::Unplaced { proven }));
        let is_whole = holds.is_empty() && !has_errors(problems);
        let status = if is_unplaced(true) {
            Status::Infeasible
        } else if is_unplaced(false) || !is_whole && plan.accepted().next().is_none() {
            Status::Unknown
        } else if is_whole && plan.cost.unpriced.is_empty() && plan.cost.hourly == plan.cost.bound {
            Status::Optimal
        } else {
            Status::Feasible
        };
        Self {
            format: 1,
            revision: roster.head.id.clone(),
            status,
            hourly_cost: plan.cost.hourly,
            cost_bound: plan.cost.bound,
            unpriced_nodes: plan.cost.unpriced.clone(),
            applications: applications.collect(),
            placements: placements.collect(),
            moves: [],
            changes,
            problems: problems.to_vec(),
        }
    }

    pub fn all_problems(&self) -> impl Iterator<Item = &Diagnostic> {
        self.problems
            .iter()
            .chain(self.applications.iter().flat_map(|application| &application.problems))
    }

    pub fn is_success(&self) -> bool {
        !self.all_problems().any(Diagnostic::is_error)
    }
}
