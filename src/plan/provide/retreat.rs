//! Whether a plan is better off without a founded cluster. The search cannot tell, since it takes
//! a founder's price for spent.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::demand::weight;
use super::founding::tenant;
use super::furnish::hosting;
use super::outcome::{Wants, forgone};
use crate::fleet::{Address, ClusterName, Machine, MachineState, Machines, NodeName, ObjectKey};
use crate::oam::Aim;
use crate::plan::{Past, Plan, PlanInput};
use crate::render::pieces;

/// As for any move between clusters, so that it is not soon undone.
const MARGIN: f64 = 1.2;

/// A plan that leaves such a cluster empty.
pub struct Retreat {
    pub cluster: ClusterName,
    pub plan: Plan,
    pub past: Past,
    /// Nothing leaves until the cluster is known to hold nothing else, or both homes would be paid for.
    pub is_due: bool,
}

/// `input` has the machines in its fleet.
pub fn retreat(input: &PlanInput, plan: &Plan, machines: &Machines) -> Option<Retreat> {
    let founders = || machines.iter().filter(|(_, it)| it.build.founds);
    let consider = |(name, founder): (&NodeName, &Machine)| {
        let cluster = &founder.build.cluster;
        let past = Past { ending: Some(cluster.clone()), ..input.past.clone() };
        let without = crate::plan::plan(&PlanInput { past: &past, ..input.clone() });
        // Another founded cluster that is empty only looks free.
        let opens_none = founders()
            .map(|(_, it)| &it.build.cluster)
            .all(|it| !is_chosen(&without, it) || it != cluster && is_chosen(plan, it));
        let freed = hosting(plan).into_iter().filter(|(it, _)| *it == cluster);
        let saved = cost(input, freed.chain([(cluster, founder.node_name(name))]).unique());
        let added = cost(input, opened(input, plan, &without).into_iter()) + forgone(&without)
            - forgone(plan);
        let (is_better, is_due) = match input.past.divisions.values().any(|it| it.has(cluster)) {
            true => {
                (saved > 0.0 && added * MARGIN <= saved, founder.holds_strangers == Some(false))
            }
            false => (added <= saved, founder.holds_strangers != Some(true)),
        };
        (is_better && opens_none && Wants::of(&without) <= Wants::of(plan)).then(|| {
            (saved - added, Retreat { cluster: cluster.clone(), plan: without, past, is_due })
        })
    };
    let open = founders().filter(|(_, it)| {
        it.state == MachineState::Ready && may_end(input, plan, &it.build.cluster, machines)
    });
    let best = open
        .filter_map(consider)
        .max_by(|a, b| a.1.is_due.cmp(&b.1.is_due).then(a.0.total_cmp(&b.0)));
    best.map(|(_, it)| it)
}

fn cost<'a>(
    input: &PlanInput,
    nodes: impl Iterator<Item = (&'a ClusterName, &'a NodeName)>,
) -> f64 {
    let nodes = nodes.filter_map(|(cluster, node)| input.fleet.get(cluster)?.nodes.get(node));
    nodes.map(|it| weight(it, input.settings)).sum()
}

/// The nodes that `other` has pods on, and that would have none after `plan`.
fn opened<'a>(
    input: &PlanInput,
    plan: &Plan,
    other: &'a Plan,
) -> Vec<(&'a ClusterName, &'a NodeName)> {
    let used = hosting(plan);
    let planned: BTreeSet<&Address> =
        plan.placements().map(|(_, it)| &it.address).chain(input.leaving.keys()).collect();
    let is_opened = |place @ (cluster, node): &(&ClusterName, &NodeName)| {
        let mut pods = input
            .fleet
            .get(cluster)
            .into_iter()
            .flat_map(|it| &it.pods)
            .filter(|it| it.node == **node);
        !used.contains(place)
            && pods.all(|it| {
                it.is_daemon() || planned.contains(&((*cluster).clone(), it.owner.clone()))
            })
    };
    hosting(other).into_iter().filter(is_opened).collect()
}

fn is_chosen(plan: &Plan, cluster: &ClusterName) -> bool {
    plan.accepted().flat_map(|(_, it)| &it.divided).any(|it| it.division.has(cluster))
}

/// Whether all that is there was put there for its cost, is at rest, and would leave nothing behind.
fn may_end(input: &PlanInput, plan: &Plan, cluster: &ClusterName, machines: &Machines) -> bool {
    let Some(snapshot) = input.fleet.get(cluster).filter(|it| it.is_reachable()) else {
        return false;
    };
    let mut tenants = input.applications.iter().filter(|it| {
        let planned = plan.applications.get(&it.name).into_iter().flat_map(|it| &it.components);
        planned.chain(&it.components).any(|it| it.cluster == *cluster)
    });
    let is_own = |key: &ObjectKey| input.past.owners.contains_key(&(cluster.clone(), key.clone()));
    is_chosen(plan, cluster)
        && tenants.all(|it| {
            it.components.iter().all(|it| it.cluster != *cluster)
                && it.placement.iter().all(|it| it.aim == Aim::Cost)
                && input.past.divisions.get(&it.name).is_none_or(|it| it.rests_until.is_none())
                // `failOver` gives up data for an outage, and not for a saving.
                && pieces(&it.components).iter().all(|it| !it.is_rooted || !is_own(&it.key))
        })
        && snapshot.pods.iter().all(|it| it.is_ready || !is_own(&it.owner))
        && tenant(snapshot, machines, is_own).is_none()
}
