//! Checks a plan against its input, with none of the search's code or bookkeeping.
//!
//! It replays the plan as the scheduler would meet it: pod by pod, in the plan's order. Only what
//! comes out of here can be applied, so a fault in the search cannot reach a cluster.

mod intents;
mod machines;
mod requests;
mod scheduler;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

pub use self::machines::check_machines;
pub use self::scheduler::{Occupancy, Rule, Scheduler, node_refusal};
use super::{ApplicationPlan, Mode, Origin, PlacedPod, Placement, Plan, PlanInput};
use crate::fleet::{
    Address, Admission, AppName, ClusterName, Node, NodeName, Pod, PodRules, Price, Replicas,
    Workload, pod_template_path,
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
    let violations = Audit::of(input, &plan).violations;
    if violations.is_empty() { Ok(CheckedPlan(plan)) } else { Err(violations) }
}

/// The pods of each cluster once the plan is carried out.
pub(super) fn outcome(input: &PlanInput, plan: &Plan) -> BTreeMap<ClusterName, Occupancy> {
    Audit::of(input, plan).occupancies
}

struct Audit<'a> {
    input: &'a PlanInput<'a>,
    admissions: BTreeMap<ClusterName, Admission>,
    elastic: BTreeSet<&'a ClusterName>,
    /// Pods that no placement has accounted for yet, by workload and name.
    running: BTreeMap<Address, BTreeMap<&'a str, &'a Pod>>,
    occupancies: BTreeMap<ClusterName, Occupancy>,
    billed: BTreeSet<(ClusterName, NodeName)>,
    violations: Vec<Violation>,
}

impl<'a> Audit<'a> {
    fn of(input: &'a PlanInput<'a>, plan: &'a Plan) -> Self {
        let (running, occupancies, billed, violations) = Default::default();
        let mut audit = Self {
            input,
            admissions: input.admissions(),
            elastic: input.elastic_clusters(),
            running,
            occupancies,
            billed,
            violations,
        };
        for (cluster, snapshot) in input.fleet {
            for pod in &snapshot.pods {
                audit
                    .running
                    .entry((cluster.clone(), pod.owner.clone()))
                    .or_default()
                    .insert(&pod.name, pod);
            }
        }
        plan.accepted().for_each(|(name, application)| audit.check_workloads(name, application));
        for component in plan.accepted().flat_map(|(_, it)| &it.components) {
            let is_unfounded =
                input.fleet.get(&component.cluster).is_some_and(|it| it.is_unfounded);
            audit.require(!is_unfounded, || format!("nothing founds `{}`", component.cluster));
        }
        for application in &input.applications {
            let accepted =
                plan.applications.get(&application.name).filter(|it| it.refusal.is_none());
            let found = accepted.map(|it| intents::violations(input, application, it));
            audit.violations.extend(found.into_iter().flatten().map(Violation));
        }
        let mut arrivals = Vec::new();
        for (_, placement) in plan.placements() {
            audit.check_count(placement);
            arrivals.extend(audit.seat_running_pods(placement));
        }
        audit.seat_other_pods(plan);
        arrivals.sort_by_key(|(_, pod, _)| pod.turn);
        arrivals.into_iter().for_each(|(placement, pod, old)| audit.replay(placement, pod, old));
        // Rules between pods can forbid a second node in ways that only a search would find.
        let has_pod_rules = audit.occupancies.values().flat_map(Occupancy::shapes).any(|shape| {
            shape.pod_rules != PodRules::default()
                || !shape.preferences.pods.is_empty()
                || !shape.preferences.spread.is_empty()
        });
        if input.settings.spread
            && !has_pod_rules
            && plan
                .placements()
                .all(|(_, placement)| placement.workload.shape.pod_rules == PodRules::default())
        {
            let being_emptied = plan.moves().iter().map(|found| found.from).collect();
            plan.placements()
                .for_each(|(_, placement)| audit.check_spread(placement, &being_emptied));
        }
        let cost: Price = audit
            .billed
            .iter()
            .filter_map(|(cluster, name)| audit.node(cluster, name)?.price)
            .sum();
        audit.require(cost == plan.cost.hourly, || {
            format!("the nodes in use cost {cost}, not {}", plan.cost.hourly)
        });
        audit
    }

    fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            self.violations.push(Violation(violation()));
        }
    }

    fn node(&self, cluster: &ClusterName, name: &NodeName) -> Option<&'a Node> {
        self.input.fleet.get(cluster)?.nodes.get(name)
    }

    fn nodes(&self, cluster: &ClusterName) -> impl Iterator<Item = &'a Node> + use<'a> {
        self.input.fleet.get(cluster).into_iter().flat_map(|snapshot| snapshot.nodes.values())
    }

    fn scheduler(&self, cluster: &ClusterName) -> Option<Scheduler<'_>> {
        Some(Scheduler {
            nodes: &self.input.fleet.get(cluster)?.nodes,
            admission: self.admissions.get(cluster)?,
            occupancy: self.occupancies.get(cluster)?,
        })
    }

    /// The placements must be of just the workloads that will be applied.
    fn check_workloads(&mut self, name: &AppName, application: &ApplicationPlan) {
        let mut placements = application.placements.iter();
        let all_match = application
            .manifests()
            .filter(|(it, _)| self.input.is_in_sight(&it.cluster))
            .all(|(component, manifest @ Manifest { object, .. })| {
                let Some(admission) = self.admissions.get(&component.cluster) else { return false };
                match Workload::from_object(object, admission) {
                    Ok(Some(workload)) => placements.next().is_some_and(|placement| {
                        let pod = admission.admit(
                            object.at(pod_template_path(&object.kind()).unwrap_or_default()),
                            &workload.shape.namespace,
                        );
                        placement.address == component.address_of(manifest)
                            && placement.workload == workload
                            && placement.shares.as_ref()
                                == application.shares.get(&placement.address)
                            && requests::are_covered(&pod["spec"], &workload.shape.requests)
                    }),
                    other => other.is_ok(),
                }
            });
        self.require(all_match && placements.next().is_none(), || {
            format!("the placements of `{name}` do not match its workloads")
        });
    }

    fn check_count(&mut self, placement: &Placement) {
        let Placement { address: (cluster, key), workload, .. } = placement;
        let live = self.input.running(&placement.address);
        let live_count = live.map(|live| match live.replicas {
            Replicas::Count(count) => count,
            Replicas::Unstated => 1,
            Replicas::Finished | Replicas::OnEveryNode => 0,
        });
        let expected = match (workload.replicas, live.map(|live| live.replicas)) {
            (Replicas::Finished, _) | (_, Some(Replicas::Finished)) => 0,
            (Replicas::Count(count), _) => count,
            (Replicas::Unstated, _) => live_count.unwrap_or(1),
            (Replicas::OnEveryNode, _) => self
                .nodes(cluster)
                .filter(|node| node_refusal(&workload.shape, node).is_none())
                .count() as u32,
        };
        self.require(placement.replicas() == expected, || {
            format!("{key} has {} of {expected} pods", placement.replicas())
        });
        let most_on = |node: &NodeName| match &workload.quota {
            _ if workload.replicas == Replicas::OnEveryNode => 1,
            Some(quota) => quota.get(node).copied().unwrap_or(0),
            None => u32::MAX,
        };
        self.require(placement.nodes().iter().all(|(node, pods)| *pods <= most_on(node)), || {
            format!("{key} has too many pods on one node")
        });
        if let Some(shares) = &placement.shares {
            let nodes = placement.nodes();
            let mut arrivals =
                placement.pods.iter().filter(|pod| !matches!(pod.origin, Origin::Kept(_)));
            self.require(arrivals.all(|pod| nodes.get(&pod.node) <= shares.get(&pod.node)), || {
                format!("{key} has pods on other nodes than its model chose")
            });
        }
        if let Some(first) = workload.first_ordinal {
            let ordinals: BTreeSet<u32> = placement
                .pods
                .iter()
                .filter_map(|pod| pod.ordinal?.checked_sub(first))
                .filter(|offset| *offset < expected)
                .collect();
            self.require(ordinals.len() == placement.pods.len(), || {
                format!("{key} has pods with wrong numbers")
            });
        }
        let asks_for_no_more = live.is_some_and(|live| {
            workload.shape.requests.is_within(&live.shape.requests)
                && workload.is_no_tighter_than(live)
        }) && live_count >= Some(expected);
        let may_wait = asks_for_no_more
            || workload.replicas == Replicas::OnEveryNode
            || self.elastic.contains(cluster);
        self.require(placement.pending == 0 || may_wait, || {
            format!("{key} asks for more, yet has pods without a node")
        });
    }

    /// Puts the pods that run on their present nodes, and returns those that have yet to arrive.
    fn seat_running_pods(
        &mut self,
        placement: &'a Placement,
    ) -> Vec<(&'a Placement, &'a PlacedPod, Option<&'a Pod>)> {
        let Placement { address: (cluster, key), workload, .. } = placement;
        let is_unchanged = self.input.running(&placement.address).is_some_and(|live| {
            live.shape.requests == workload.shape.requests && workload.is_no_tighter_than(live)
        });
        let mut running = self.running.remove(&placement.address).unwrap_or_default();
        let mut arrivals = Vec::new();
        for pod in &placement.pods {
            if workload.replicas != Replicas::OnEveryNode {
                self.billed.insert((cluster.clone(), pod.node.clone()));
            }
            let (name, at) = match &pod.origin {
                Origin::New => {
                    arrivals.push((placement, pod, None));
                    continue;
                }
                Origin::Kept(name) => (name, &pod.node),
                Origin::Moved { pod: name, from } => (name, from),
            };
            let old = running.remove(name.as_str()).filter(|old| {
                old.node == *at
                    && is_unchanged
                    && self.node(cluster, at).is_some_and(|node| node.ready)
            });
            self.require(old.is_some(), || format!("{key} keeps pods that do not run"));
            let Some(old) = old else { continue };
            self.occupancies.entry(cluster.clone()).or_default().add(
                at,
                &workload.shape,
                &old.shape.requests,
            );
            if *at != pod.node {
                let is_resting = self.input.past.is_resting(&placement.address, at);
                self.require(
                    self.input.mode == Mode::Move
                        && workload.may_move
                        && !old.must_stay
                        && !is_resting,
                    || format!("{name} may not be moved"),
                );
                arrivals.push((placement, pod, Some(old)));
            }
        }
        arrivals
    }

    fn seat_other_pods(&mut self, plan: &Plan) {
        for (owner, pods) in std::mem::take(&mut self.running) {
            let is_refused = |name| {
                plan.applications.get(name).is_some_and(|application| application.refusal.is_some())
            };
            for pod in
                pods.into_values().filter(|_| self.input.leaving.get(&owner).is_none_or(is_refused))
            {
                self.occupancies.entry(owner.0.clone()).or_default().add(
                    &pod.node,
                    &pod.shape,
                    &pod.shape.requests,
                );
                self.billed.extend((!pod.is_daemon()).then(|| (owner.0.clone(), pod.node.clone())));
            }
        }
    }

    /// A moving pod's replacement starts while the old one runs. Only the spread is judged without it.
    fn replay(&mut self, placement: &Placement, pod: &PlacedPod, old: Option<&Pod>) {
        let Placement { address: (cluster, key), workload, .. } = placement;
        let shape = workload.shape_of(pod.ordinal);
        self.occupancies.entry(cluster.clone()).or_default();
        let node = self.node(cluster, &pod.node);
        let mut refusal = self
            .scheduler(cluster)
            .zip(node)
            .map_or(Some(Rule::NotReady), |(scheduler, node)| scheduler.refusal(shape, node));
        if let Some(old) = old {
            self.occupancies.entry(cluster.clone()).or_default().remove(
                &old.node,
                &workload.shape,
                &old.shape.requests,
            );
            let is_even = self
                .scheduler(cluster)
                .zip(node)
                .zip(self.node(cluster, &old.node))
                .is_some_and(|((scheduler, to), from)| {
                    let stays_in_domain = |key| from.labels.get(key) == to.labels.get(key);
                    shape.pod_rules.spread.iter().all(|spread| {
                        stays_in_domain(&spread.topology_key) || scheduler.keeps(spread, shape, to)
                    })
                });
            refusal.take_if(|rule| matches!(rule, Rule::Spread(_)) && is_even);
        }
        self.violations.extend(
            refusal.map(|rule| Violation(format!("{key} may not run on {}: {rule}", pod.node))),
        );
        self.occupancies.entry(cluster.clone()).or_default().add(
            &pod.node,
            &workload.shape,
            &shape.requests,
        );
    }

    fn check_spread(&mut self, placement: &Placement, being_emptied: &BTreeSet<&NodeName>) {
        let (cluster, nodes) = (&placement.address.0, placement.nodes());
        let mut new = placement.pods.iter().filter(|pod| {
            pod.origin == Origin::New && nodes.len() == 1 && placement.pods.len() > 1
        });
        let could_spread = !placement.has_chosen_nodes()
            && self.scheduler(cluster).is_some_and(|scheduler| {
                let others = || {
                    scheduler.nodes.values().filter(|node| {
                        !nodes.contains_key(&node.name) && !being_emptied.contains(&node.name)
                    })
                };
                new.any(|pod| {
                    others().any(|node| {
                        scheduler.refusal(placement.workload.shape_of(pod.ordinal), node).is_none()
                    })
                })
            });
        self.require(!could_spread, || {
            format!("{} sits on one node where two could serve", placement.address.1)
        });
    }
}
