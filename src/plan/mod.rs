//! Decides how large each workload is and where its pods go.
//!
//! Planning is a pure function of its input: no clock, no I/O, and ties broken by name.

mod changes;
mod check;
mod place;
mod size;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Number;

pub use changes::{Action, Change, changes_from_snapshot};
pub use check::{CheckedPlan, Violation, check};

use crate::ampl::MetricValues;
use crate::diagnostic::Diagnostic;
use crate::fleet::{
    Address, AppName, ClusterName, ComponentName, Fleet, NodeName, ObjectKey, Price,
};
use crate::render::{Application, Component};
use crate::repo::Manifest;

pub struct PlanInput<'a> {
    /// Valid ones only. The pods of any other application stay where they are, like anyone else's.
    pub applications: Vec<&'a Application>,
    /// Those of them that are sized as if no metric had a value.
    pub keeping_size: BTreeSet<&'a AppName>,
    pub fleet: &'a Fleet,
    pub metrics: &'a MetricValues,
    pub spread: bool,
    /// Objects that have left Git and will be pruned, with the application that had them. They go
    /// only if that application is planned, or has itself left.
    pub leaving: &'a BTreeMap<Address, AppName>,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub applications: BTreeMap<AppName, ApplicationPlan>,
    pub cost: Cost,
}

#[derive(Clone, Debug, Default)]
pub struct ApplicationPlan {
    /// Why it must not be applied, if so.
    pub refusal: Option<Refusal>,
    pub variables: BTreeMap<String, Number>,
    pub objectives: BTreeMap<String, Number>,
    pub problems: Vec<Diagnostic>,
    /// The objects to apply, with their sizes set.
    pub components: Vec<Component>,
    pub placements: Vec<Placement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Invalid,
    /// `proven` if no search could have found room.
    Unplaced {
        proven: bool,
    },
}

/// Where the pods of one workload go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Placement {
    pub component: ComponentName,
    pub cluster: ClusterName,
    #[serde(skip)]
    pub workload: ObjectKey,
    pub replicas: u32,
    pub nodes: BTreeMap<NodeName, u32>,
    /// The part of `nodes` that already runs there.
    #[serde(skip)]
    pub kept: BTreeMap<NodeName, u32>,
    /// Replicas without room, which only a change that asks for nothing more may have.
    pub pending: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// Of the nodes that host anything but DaemonSet pods.
    pub hourly: Price,
    /// No placement of the same pods costs less.
    pub bound: Price,
    /// Nodes in use whose price is unknown, and so is missing from both figures.
    pub unpriced: BTreeSet<NodeName>,
}

pub fn plan(input: &PlanInput) -> Plan {
    let autoscaled = size::autoscaled_workloads(input);
    let sized = |application: &&Application| {
        (application.name.clone(), size::size(application, input, &autoscaled))
    };
    let mut applications = input.applications.iter().map(sized).collect();
    let cost = place::place(input, &mut applications);
    Plan { applications, cost }
}

impl Plan {
    /// The applications that may be applied.
    pub fn accepted(&self) -> impl Iterator<Item = (&AppName, &ApplicationPlan)> {
        self.applications.iter().filter(|(_, application)| application.refusal.is_none())
    }
}

impl Placement {
    /// Such as "2 on a, 1 on b".
    pub fn describe_nodes(&self) -> String {
        let placed = self.nodes.iter().map(|(node, pods)| format!("{pods} on {node}"));
        placed
            .chain((self.pending > 0).then(|| format!("{} without room", self.pending)))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl ApplicationPlan {
    pub fn manifests(&self) -> impl Iterator<Item = (&Component, &Manifest)> {
        self.components.iter().flat_map(|component| {
            component.manifests.iter().map(move |manifest| (component, manifest))
        })
    }

    fn refuse(&mut self, refusal: Refusal, problem: Diagnostic) {
        self.refusal = Some(refusal);
        self.problems.push(problem);
    }
}

#[cfg(test)]
mod tests;
