//! Whether a cluster that Stowage has founded may go. All that is in it goes along, so in doubt it stays.

use std::collections::BTreeMap;

use crate::fleet::{ClusterName, Machines, Snapshot};
use crate::plan::{Plan, may_use, tenant};
use crate::reconcile::decide::World;
use crate::reconcile::prune;
use crate::reconcile::roster::Roster;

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
                .or_else(|| tenant(snapshot, machines, |_| false))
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
        roster.is_held(&it.name) && !roster.lacks_room(&it.name) && may_use(it, cluster, snapshot)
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
