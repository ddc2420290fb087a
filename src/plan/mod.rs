//! Decides how large each workload is and where its pods go.
//!
//! Planning is a pure function of its input: no clock, no I/O, and ties broken by name.

mod changes;
pub mod check;
mod demand;
mod divide;
mod explain;
mod input;
mod map;
mod pack;
mod place;
mod provide;
mod size;

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use serde_json::Number;

pub use changes::{Action, Change, changes_from_snapshot};
pub use check::{CheckedPlan, Violation, check, check_machines};
pub use demand::{Demand, Demands, Sizes};
pub use divide::{Divided, Division, EXPORT, IntentReport, IntentState, Portion};
pub use explain::{Explanation, describe_nodes, explain};
pub use input::{Mode, Past, PlanInput, Promise};
pub use map::{Amounts, FleetMap, MappedNode, Tenant};
pub use provide::{Market, Provided, furnish, has_room_elsewhere, may_use, provide, spare, tenant};
pub use size::{
    Advice, Dial, NO_VALUE, TradeOff, TradeOffs, advise, dials, rival_scalers, trade_offs,
};

use crate::diagnostic::Diagnostic;
use crate::fleet::{Address, AppName, ComponentName, NodeName, Price, Watts, Workload};
use crate::render::{Application, Component};
use crate::repo::Manifest;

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
    /// Those of the variables that set workloads, as Kubernetes is told them.
    pub sizes: Sizes,
    /// What differs from the size that runs, with its new value.
    pub resized: Vec<(Dial, f64)>,
    /// Whether the metrics ask for more than any size can meet.
    pub is_overloaded: bool,
    /// The single numbers that its model read.
    pub params: BTreeMap<String, Number>,
    /// Why its model chose another size than the one that runs, if it did.
    pub reason: Option<String>,
    /// Whether its model would choose better with more room.
    pub is_cramped: bool,
    /// By how much, for each objective in its order.
    pub regrets: Vec<f64>,
    /// Whether a better size may exist that the search did not reach.
    pub is_unproven: bool,
    /// Of the workloads whose nodes its model decides.
    pub shares: BTreeMap<Address, Shares>,
    pub divided: Option<Divided>,
    /// Whether its model has yet to be solved, among the nodes of the clusters that are chosen.
    pub needs_nodes: bool,
    /// For that: the application as if it had named those.
    pub seated: Option<Arc<Application>>,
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

/// How many pods each node is to have.
pub type Shares = BTreeMap<NodeName, u32>;

/// Where the pods of one workload go.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub component: ComponentName,
    pub address: Address,
    pub workload: Workload,
    /// No pod goes to a node beyond these. Pods that cannot move yet may stay on others.
    pub shares: Option<Shares>,
    pub pods: Vec<PlacedPod>,
    /// Replicas without room. Only a change that asks for nothing more may have any, or one in a
    /// cluster that adds nodes for them.
    pub pending: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlacedPod {
    pub node: NodeName,
    pub origin: Origin,
    /// Its number, in a StatefulSet.
    pub ordinal: Option<u32>,
    /// An order, across the whole plan, in which the scheduler would accept the pods.
    pub turn: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    New,
    /// The pod of this name, which already runs there.
    Kept(String),
    Moved {
        pod: String,
        from: NodeName,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cost {
    /// Of the nodes that host anything but DaemonSet pods.
    pub hourly: Price,
    pub watts: Watts,
    /// No plan that leaves unmovable pods where they are has a lower price.
    pub hourly_bound: Price,
    /// What is minimised, and the same kind of bound on it. By default that is the price.
    pub objective: f64,
    pub objective_bound: f64,
    /// Nodes that lack a figure which the objective needs; if all do, only those in use.
    pub unpriced: BTreeSet<NodeName>,
    /// What the nodes would cost that an elastic cluster has yet to add.
    pub estimate: Option<Price>,
}

pub fn plan(input: &PlanInput) -> Plan {
    let mut applications = size::size(input);
    provide::refuse_homeless(input, &mut applications);
    divide::divide(input, &mut applications);
    let cost = place::place(input, &mut applications);
    Plan { applications, cost }
}

impl Plan {
    /// The applications that may be applied.
    pub fn accepted(&self) -> impl Iterator<Item = (&AppName, &ApplicationPlan)> {
        self.applications.iter().filter(|(_, application)| application.refusal.is_none())
    }

    pub fn placements(&self) -> impl Iterator<Item = (&AppName, &Placement)> {
        self.accepted().flat_map(|(name, application)| {
            application.placements.iter().map(move |placement| (name, placement))
        })
    }

    /// Without DaemonSets, which put no node to use.
    pub fn tenants(&self) -> impl Iterator<Item = (&AppName, &Placement)> {
        self.placements().filter(|(_, it)| !it.address.1.is_on_every_node())
    }

    /// In the order in which to carry them out.
    pub fn moves(&self) -> Vec<Move<'_>> {
        let mut moves = Vec::new();
        for (application, placement) in self.placements() {
            for PlacedPod { node, origin, turn, .. } in &placement.pods {
                if let Origin::Moved { pod, from } = origin {
                    moves.push((turn, Move { application, placement, pod, from, to: node }));
                }
            }
        }
        moves.sort_by_key(|(turn, _)| *turn);
        moves.into_iter().map(|(_, found)| found).collect()
    }
}

pub struct Move<'a> {
    pub application: &'a AppName,
    pub placement: &'a Placement,
    pub pod: &'a str,
    pub from: &'a NodeName,
    pub to: &'a NodeName,
}

impl Origin {
    /// The name of the running pod, if there is one.
    pub fn pod(&self) -> Option<&str> {
        match self {
            Self::New => None,
            Self::Kept(pod) | Self::Moved { pod, .. } => Some(pod),
        }
    }
}

impl Placement {
    pub fn replicas(&self) -> u32 {
        self.pods.len() as u32 + self.pending
    }

    /// Whether the Application or its model says how many pods each node takes.
    pub fn has_chosen_nodes(&self) -> bool {
        self.shares.is_some() || self.workload.quota.is_some()
    }

    pub fn nodes(&self) -> BTreeMap<NodeName, u32> {
        let mut nodes = BTreeMap::new();
        self.pods.iter().for_each(|pod| *nodes.entry(pod.node.clone()).or_default() += 1);
        nodes
    }
}

impl ApplicationPlan {
    pub fn manifests(&self) -> impl Iterator<Item = (&Component, &Manifest)> {
        self.components.iter().flat_map(|component| {
            component.manifests.iter().map(move |manifest| (component, manifest))
        })
    }

    fn is_unplaced(&self) -> bool {
        matches!(self.refusal, Some(Refusal::Unplaced { .. }))
    }

    fn refuse(&mut self, refusal: Refusal, problem: Diagnostic) {
        self.refusal = Some(refusal);
        self.problems.push(problem);
    }
}

#[cfg(test)]
mod tests;
