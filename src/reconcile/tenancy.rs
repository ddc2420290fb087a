//! Whether a cluster that Stowage has founded may go. All that is in it goes along, so in doubt it stays.

use std::collections::BTreeMap;

use super::decide::World;
use super::prune;
use super::roster::Roster;
use crate::fleet::{
    ClusterName, MACHINE_LABEL, Machines, Node, Replicas, Snapshot, UNPINNED_NAMESPACES,
};
use crate::plan::{Plan, may_use};

#[derive(Clone, PartialEq)]
pub enum Tenancy {
    /// By the plan, or for all that can be told.
    Needed,
    /// For this, though the plan has nothing there.
    Kept(String),
    Vacant,
}

/// Of each cluster that one of the machines founds.
pub fn judge(
    roster: &Roster,
    plan: &Plan,
    machines: &Machines,
    world: &World,
) -> BTreeMap<ClusterName, Tenancy> {
    let tenancy = |cluster: &ClusterName| {
        let mut components = plan.accepted().flat_map(|(_, it)| &it.components);
        match world.fleet.get(cluster) {
            _ if components.any(|it| it.cluster == *cluster) => Tenancy::Needed,
            Some(snapshot) if !snapshot.is_reachable() => Tenancy::Needed,
            Some(snapshot) => claim(cluster, snapshot, roster, world)
                .or_else(|| tenant(snapshot, machines))
                .map_or(Tenancy::Vacant, Tenancy::Kept),
            None => Tenancy::Vacant,
        }
    };
    let founded = machines.values().filter(|it| it.build.founds).map(|it| &it.build.cluster);
    founded.map(|it| (it.clone(), tenancy(it))).collect()
}

/// What Stowage itself still has there, or will have.
fn claim(
    cluster: &ClusterName,
    snapshot: &Snapshot,
    roster: &Roster,
    World { inventory, past, .. }: &World,
) -> Option<String> {
    // Without the cluster its fault would not show, and the cluster would be founded again.
    let held = roster.head.applications.values().find(|it| {
        roster.is_held(&it.name) && may_use(it, cluster, snapshot)
            || past.barred.get(&it.name).is_some_and(|it| it.contains(cluster))
    });
    let leftovers = prune::leftovers(roster.head, inventory);
    // A namespace that is still in Git is left behind wherever its application has been.
    let object = inventory.objects.keys().find(|address @ (at, key)| {
        at == cluster && (!key.kind.is_namespace() || leftovers.contains(address))
    });
    let guest = inventory.machines.iter().find(|(_, it)| {
        it.made_in == *cluster || it.machine.lodging.iter().any(|it| it.cluster == *cluster)
    });
    (object.map(|(_, key)| key.to_string()))
        .or(guest.map(|(name, _)| format!("the machine {name}")))
        .or(held.map(|it| format!("`{}`, which cannot be applied yet", it.name)))
}

/// What is in a cluster besides its own parts and these machines.
pub fn tenant(snapshot: &Snapshot, machines: &Machines) -> Option<String> {
    let is_made = |node: &Node| {
        let label = node.labels.get(MACHINE_LABEL).map(String::as_str);
        machines
            .iter()
            .any(|(own, it)| *it.node_name(own) == node.name || label == Some(own.as_str()))
    };
    let workload = snapshot.workloads.iter().find(|(key, it)| {
        !matches!(it.replicas, Replicas::OnEveryNode | Replicas::Finished)
            && !UNPINNED_NAMESPACES.contains(&key.namespace.as_deref().unwrap_or_default())
    });
    (snapshot.admission.volumes().next().map(|it| it.key().to_string()))
        .or(workload.map(|(key, _)| key.to_string()))
        .or(snapshot
            .nodes
            .values()
            .find(|it| !is_made(it))
            .map(|it| format!("the node {}", it.name)))
}
