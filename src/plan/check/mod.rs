//! Checks a plan against its input, with none of the search's code or bookkeeping.
//!
//! Only what comes out of here can be applied, so a fault in the search cannot reach a cluster.

mod admission;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use self::admission::admits;
use super::{ApplicationPlan, Placement, Plan, PlanInput};
use crate::fleet::{
    Address, AppName, ClusterName, Node, NodeName, Pod, Price, Replicas, Resources, Workload,
};
use crate::repo::Manifest;

#[derive(Clone, Debug)]
pub struct CheckedPlan(Plan);

impl Deref for CheckedPlan {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(String);

pub fn check(input: &PlanInput, plan: Plan) -> Result<CheckedPlan, Vec<Violation>> {
    let mut audit =
        Audit { input, running: BTreeMap::new(), usage: BTreeMap::new(), violations: Vec::new() };
    for (cluster, snapshot) in input.fleet {
        for pod in &snapshot.pods {
            audit.running.entry((cluster.clone(), pod.owner.clone())).or_default().push(pod);
        }
    }
    let mut placed = Vec::new();
    for (name, application) in plan.accepted() {
        placed.extend(audit.match_workloads(name, application));
    }
    for (placement, workload) in &placed {
        audit.check_count(placement, workload);
        audit.record_pods(placement, workload);
    }
    audit.record_other_pods(&plan);
    audit.check_capacity();
    if input.spread {
        placed.iter().for_each(|(placement, workload)| audit.check_spread(placement, workload));
    }
    audit.check_cost(&plan);
    if audit.violations.is_empty() { Ok(CheckedPlan(plan)) } else { Err(audit.violations) }
}

struct Audit<'a> {
    input: &'a PlanInput<'a>,
    /// Pods that no placement has accounted for yet.
    running: BTreeMap<Address, Vec<&'a Pod>>,
    usage: BTreeMap<(ClusterName, NodeName), Usage>,
    violations: Vec<Violation>,
}

#[derive(Default)]
struct Usage {
    total: Resources,
    /// A node may be overcommitted already; the plan answers only for the resources that it adds to.
    added_to: BTreeSet<String>,
    is_billed: bool,
}

impl<'a> Audit<'a> {
    fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            self.violations.push(Violation(violation()));
        }
    }

    fn node(&self, cluster: &ClusterName, name: &NodeName) -> Option<&'a Node> {
        self.input.fleet.get(cluster)?.nodes.get(name)
    }

    fn live(&self, placement: &Placement) -> Option<&'a Workload> {
        self.input.fleet.get(&placement.cluster)?.workloads.get(&placement.workload)
    }

    /// Pairs placements with the workloads as they will be applied; each needs the other.
    fn match_workloads<'p>(
        &mut self,
        name: &AppName,
        application: &'p ApplicationPlan,
    ) -> Vec<(&'p Placement, Workload)> {
        let mut unplaced = BTreeMap::new();
        for (component, Manifest { object, .. }) in application.manifests() {
            let workload = Workload::from_object(object);
            self.require(workload.is_ok(), || format!("{} cannot be read", object.key()));
            unplaced.extend(
                workload
                    .ok()
                    .flatten()
                    .map(|workload| ((&component.cluster, object.key()), workload)),
            );
        }
        let pair = |placement: &'p Placement| {
            Some((placement, unplaced.remove(&(&placement.cluster, placement.workload.clone()))?))
        };
        let pairs: Vec<_> = application.placements.iter().filter_map(pair).collect();
        let is_one_to_one = unplaced.is_empty() && pairs.len() == application.placements.len();
        self.require(is_one_to_one, || {
            format!("the placements of `{name}` do not match its workloads")
        });
        pairs
    }

    fn check_count(&mut self, placement: &Placement, workload: &Workload) {
        let (key, live) = (&placement.workload, self.live(placement));
        let live_count = live.map(|live| match live.replicas {
            Replicas::Count(count) => count,
            Replicas::Unstated => 1,
            Replicas::Finished | Replicas::OnEveryNode => 0,
        });
        let expected = match (workload.replicas, live.map(|live| live.replicas)) {
            (Replicas::Finished, _) | (_, Some(Replicas::Finished)) => 0,
            (Replicas::Count(count), _) => count.into(),
            (Replicas::Unstated, _) => live_count.unwrap_or(1).into(),
            (Replicas::OnEveryNode, _) => {
                self.require(placement.nodes.values().all(|pods| *pods == 1), || {
                    format!("{key} is twice on one node")
                });
                self.nodes_of(&placement.cluster).filter(|node| admits(node, workload)).count()
                    as u64
            }
        };
        let counted: u64 =
            placement.nodes.values().chain([&placement.pending]).map(|pods| u64::from(*pods)).sum();
        self.require(counted == expected && u64::from(placement.replicas) == expected, || {
            format!("{key} has {counted} of {expected} pods")
        });
        let asks_for_no_more = live.is_some_and(|live| {
            workload.shape.requests.is_within(&live.shape.requests)
                && workload.shape.rules.are_no_tighter_than(&live.shape.rules)
        }) && live_count >= Some(placement.replicas);
        let may_wait = asks_for_no_more || workload.replicas == Replicas::OnEveryNode;
        self.require(placement.pending == 0 || may_wait, || {
            format!("{key} asks for more, yet has pods without a node")
        });
    }

    fn nodes_of(&self, cluster: &ClusterName) -> impl Iterator<Item = &'a Node> + use<'a> {
        self.input.fleet.get(cluster).into_iter().flat_map(|snapshot| snapshot.nodes.values())
    }

    fn record_pods(&mut self, placement: &Placement, workload: &Workload) {
        let Placement { cluster, workload: key, .. } = placement;
        let is_unchanged = self.live(placement).is_some_and(|live| {
            live.shape.requests == workload.shape.requests
                && workload.shape.rules.are_no_tighter_than(&live.shape.rules)
        });
        self.require(placement.kept.is_empty() || is_unchanged, || {
            format!("{key} keeps pods of another shape")
        });
        let mut to_keep = placement.kept.clone();
        for pod in self.running.remove(&(cluster.clone(), key.clone())).unwrap_or_default() {
            if let Some(left) = to_keep.get_mut(&pod.node).filter(|left| **left > 0) {
                *left -= 1;
                self.record_running(cluster, pod);
            }
        }
        let kept_pods_exist = to_keep.values().all(|left| *left == 0)
            && placement.kept.iter().all(|(node, kept)| placement.nodes.get(node) >= Some(kept));
        self.require(kept_pods_exist, || format!("{key} keeps pods that do not run"));

        for (name, pods) in &placement.nodes {
            let new = pods.saturating_sub(placement.kept.get(name).copied().unwrap_or(0));
            let allowed = self
                .node(cluster, name)
                .is_some_and(|node| if new > 0 { admits(node, workload) } else { node.ready });
            self.require(allowed, || format!("{key} may not run on {name}"));
            if new > 0 {
                let usage = self.usage.entry((cluster.clone(), name.clone())).or_default();
                usage.total.add(&workload.shape.requests, new);
                usage.added_to.extend(
                    workload.shape.requests.iter().map(|(resource, _)| resource.to_owned()),
                );
                usage.is_billed |= workload.replicas != Replicas::OnEveryNode;
            }
        }
    }

    fn record_other_pods(&mut self, plan: &Plan) {
        for (owner, pods) in std::mem::take(&mut self.running) {
            let is_refused = |name| {
                plan.applications.get(name).is_some_and(|application| application.refusal.is_some())
            };
            if self.input.leaving.get(&owner).is_none_or(is_refused) {
                pods.iter().for_each(|pod| self.record_running(&owner.0, pod));
            }
        }
    }

    fn record_running(&mut self, cluster: &ClusterName, pod: &Pod) {
        let usage = self.usage.entry((cluster.clone(), pod.node.clone())).or_default();
        usage.total.add(&pod.requests, 1);
        usage.is_billed |= !pod.is_daemon();
    }

    fn check_capacity(&mut self) {
        for ((cluster, name), usage) in &self.usage {
            let Some(node) = self.node(cluster, name) else { continue };
            let over = usage
                .added_to
                .iter()
                .filter(|resource| usage.total.get(resource) > node.allocatable.get(resource));
            self.violations
                .extend(over.map(|resource| Violation(format!("{name} is over its {resource}"))));
        }
    }

    fn check_spread(&mut self, placement: &Placement, workload: &Workload) {
        let pods: u32 = placement.nodes.values().fold(0, |sum, pods| sum.saturating_add(*pods));
        if placement.nodes.len() != 1 || pods < 2 || placement.kept == placement.nodes {
            return;
        }
        let has_room = |node: &&Node| {
            let usage = self.usage.get(&(placement.cluster.clone(), node.name.clone()));
            let mut total = usage.map(|usage| usage.total.clone()).unwrap_or_default();
            total.add(&workload.shape.requests, 1);
            workload
                .shape
                .requests
                .iter()
                .all(|(resource, _)| total.get(resource) <= node.allocatable.get(resource))
        };
        let mut others = self
            .nodes_of(&placement.cluster)
            .filter(|node| !placement.nodes.contains_key(&node.name));
        let could_spread = others.any(|node| admits(node, workload) && has_room(&node));
        self.require(!could_spread, || {
            format!("{} sits on one node where two could serve", placement.workload)
        });
    }

    fn check_cost(&mut self, plan: &Plan) {
        let billed = self.usage.iter().filter(|(_, usage)| usage.is_billed);
        let cost: Price =
            billed.filter_map(|((cluster, name), _)| self.node(cluster, name)?.price).sum();
        self.require(cost == plan.cost.hourly, || {
            format!("the nodes in use cost {cost}, not {}", plan.cost.hourly)
        });
    }
}
