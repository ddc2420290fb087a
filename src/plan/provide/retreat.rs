//! Whether a plan is better off without a founded cluster. The search cannot tell, since it takes
//! a founder's price for spent.

use itertools::Itertools;

use super::demand::weight;
use super::founding::tenant;
use super::furnish::hosting;
use super::outcome::{Wants, forgone};
use crate::fleet::{ClusterName, MachineState, Machines, NodeName};
use crate::oam::Aim;
use crate::plan::{Past, Plan, PlanInput};

/// As for any move between clusters, so that it is not soon undone.
const MARGIN: f64 = 1.2;

/// A plan that leaves such a cluster empty, and the past that it is made for. `input` has the machines in its fleet.
pub fn retreat(input: &PlanInput, plan: &Plan, machines: &Machines) -> Option<(Plan, Past)> {
    let founders =
        machines.iter().filter(|(_, it)| it.build.founds && it.state == MachineState::Ready);
    let mut open = founders.filter(|(_, it)| may_end(input, plan, &it.build.cluster, machines));
    open.find_map(|(name, founder)| {
        let cluster = &founder.build.cluster;
        let past = Past { ending: Some(cluster.clone()), ..input.past.clone() };
        let without = crate::plan::plan(&PlanInput { past: &past, ..input.clone() });
        let cost = |(cluster, node): (&ClusterName, &NodeName)| {
            let node = input.fleet.get(cluster).and_then(|it| it.nodes.get(node));
            node.map_or(0.0, |it| weight(it, input.settings))
        };
        let is_idle = |(cluster, node): &(&ClusterName, &NodeName)| {
            let mut pods = input.fleet.get(cluster).into_iter().flat_map(|it| &it.pods);
            pods.all(|it| it.node != **node || it.is_daemon())
        };
        let before = hosting(plan);
        let freed = before.iter().copied().filter(|(it, _)| *it == cluster);
        let saved: f64 = freed.chain([(cluster, founder.node_name(name))]).unique().map(cost).sum();
        let opened = hosting(&without).into_iter().filter(|it| !before.contains(it) && is_idle(it));
        let added = opened.map(cost).sum::<f64>() + forgone(&without) - forgone(plan);
        let is_in_use = input.past.divisions.values().any(|it| it.has(cluster));
        let is_better = added * if is_in_use { MARGIN } else { 1.0 } <= saved;
        (is_better && !is_chosen(&without, cluster) && Wants::of(&without) <= Wants::of(plan))
            .then_some((without, past))
    })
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
    let is_own = |key: &_| input.past.owners.contains_key(&(cluster.clone(), Clone::clone(key)));
    is_chosen(plan, cluster)
        && tenants.all(|it| {
            it.components.iter().all(|it| it.cluster != *cluster)
                && it.placement.iter().all(|it| it.aim == Aim::Cost)
                && input.past.divisions.get(&it.name).is_none_or(|it| it.rests_until.is_none())
        })
        && snapshot.pods.iter().all(|it| it.is_ready || !is_own(&it.owner))
        && tenant(snapshot, machines, is_own).is_none()
}
