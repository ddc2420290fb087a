//! Which machines a plan can do without.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::furnish::hosting;
use crate::fleet::{MachineState, Machines, NodeName, Pod, Snapshot};
use crate::plan::check::{Occupancy, Scheduler, outcome};
use crate::plan::{Origin, Plan, PlanInput};

/// Those that get no pod, hold no data, and whose pods all have room on nodes that stay in use. Founders are not judged. `input` has them in its fleet.
pub fn spare(input: &PlanInput, plan: &Plan, machines: &Machines) -> BTreeSet<NodeName> {
    if machines.is_empty() {
        return BTreeSet::new();
    }
    let (mut occupancies, planned) = (outcome(input, plan), hosting(plan));
    let arrivals = plan.tenants().flat_map(|(_, it)| {
        it.pods
            .iter()
            .filter(|it| !matches!(it.origin, Origin::Kept(_)))
            .map(|pod| (&it.address.0, &pod.node))
    });
    let arrivals: BTreeSet<_> = arrivals.collect();
    let hosts: BTreeSet<&NodeName> =
        machines.values().filter_map(|it| Some(&it.lodging.as_ref()?.host)).collect();
    let (mut spare, mut going, mut receiving) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let open = machines.iter().filter(|(name, it)| {
        it.state <= MachineState::Draining && !it.build.founds && !hosts.contains(name)
    });
    for (own, machine) in
        open.sorted_by_key(|(_, it)| std::cmp::Reverse((it.state, it.build.price)))
    {
        let (cluster, name) = (&machine.build.cluster, machine.node_name(own));
        let Some(snapshot) = input.fleet.get(cluster).filter(|it| it.is_reachable()) else {
            continue;
        };
        if arrivals.contains(&(cluster, name))
            || receiving.contains(&(cluster, name))
            || machine.holds_data(snapshot)
        {
            continue;
        }
        let stays = |node: &NodeName| {
            let has_pods = || {
                planned.contains(&(cluster, node))
                    || snapshot.pods.iter().any(|it| it.node == *node && !it.is_daemon())
            };
            let is_cheaper = || {
                machines.iter().all(|(own, it)| it.node_name(own) != node)
                    && snapshot.nodes[node].price < Some(machine.build.price)
            };
            node != name && !going.contains(&(cluster, node)) && (has_pods() || is_cheaper())
        };
        let own_pods = snapshot.pods.iter().filter(|it| it.node == *name && !it.is_daemon());
        let occupancy = occupancies.entry(cluster.clone()).or_default();
        if let Some((after, targets)) = rehouse(own_pods, snapshot, occupancy.clone(), stays) {
            *occupancy = after;
            receiving.extend(targets.into_iter().map(|it| (cluster, it)));
            going.insert((cluster, name));
            spare.insert(own.clone());
        }
    }
    spare
}

/// Whether another node would take it, were it evicted now.
pub fn has_room_elsewhere(pod: &Pod, snapshot: &Snapshot) -> bool {
    let mut occupancy = Occupancy::default();
    for other in snapshot.pods.iter().filter(|it| (&it.owner, &it.name) != (&pod.owner, &pod.name))
    {
        occupancy.add(&other.node, &other.shape, &other.shape.requests);
    }
    let scheduler =
        Scheduler { nodes: &snapshot.nodes, admission: &snapshot.admission, occupancy: &occupancy };
    snapshot
        .nodes
        .values()
        .any(|it| it.name != pod.node && scheduler.refusal(&pod.shape, it).is_none())
}

/// The pods of the cluster afterwards, and the nodes that have taken some.
fn rehouse<'a>(
    pods: impl Iterator<Item = &'a Pod>,
    snapshot: &'a Snapshot,
    mut occupancy: Occupancy,
    may_take: impl Fn(&NodeName) -> bool,
) -> Option<(Occupancy, Vec<&'a NodeName>)> {
    let mut targets = Vec::new();
    for pod in pods.sorted_by(|a, b| b.shape.requests.cmp(&a.shape.requests)) {
        snapshot.workloads.get(&pod.owner).filter(|it| it.is_stateless && !pod.must_stay)?;
        let scheduler = Scheduler {
            nodes: &snapshot.nodes,
            admission: &snapshot.admission,
            occupancy: &occupancy,
        };
        let node = snapshot
            .nodes
            .values()
            .find(|it| scheduler.refusal(&pod.shape, it).is_none() && may_take(&it.name))?;
        occupancy.add(&node.name, &pod.shape, &pod.shape.requests);
        targets.push(&node.name);
    }
    Some((occupancy, targets))
}
