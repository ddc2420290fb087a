//! A fleet as it will be once its machines are there, and which of those a plan uses.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::fleet::{
    ClusterName, Fleet, GroupKind, Lodging, MACHINE_LABEL, MachineState, Machines, NodeName,
    ObjectKey, Pod, PodShape, Resources, SYSTEM_NAMESPACE, Snapshot,
};
use crate::plan::Plan;

pub fn furnish(real: &Fleet, machines: &Machines) -> Fleet {
    let mut fleet = real.clone();
    for founder in machines.values().filter(|it| it.build.founds && it.is_awaited()) {
        fleet.entry(founder.build.cluster.clone()).and_modify(|it| it.is_unfounded = false);
    }
    for (own, machine) in machines {
        let (name, build) = (machine.node_name(own), &machine.build);
        let is_imagined =
            machine.is_awaited() || machine.state == MachineState::Ready && !build.is_node();
        if is_imagined && !build.is_node() {
            fleet.entry(build.cluster.clone()).or_default();
        }
        let Some(snapshot) =
            fleet.get_mut(&build.cluster).filter(|it| it.is_reachable() && !it.is_unfounded)
        else {
            continue;
        };
        if is_imagined {
            let mut node = build.as_node(own);
            (node.name, node.carbon_intensity) =
                (name.clone(), snapshot.settings.carbon_intensity.map(f64::from));
            snapshot.nodes.insert(name.clone(), node);
        } else if let Some(node) = snapshot.nodes.get_mut(name) {
            (node.price, node.watts) =
                (node.price.or(Some(build.price)), node.watts.or(build.watts));
        }
        // It is paid for as long as its cluster is, with pods or without.
        if build.founds && snapshot.nodes.contains_key(name) {
            settle(snapshot, "control plane", name, Resources::default());
        }
    }
    for (name, machine) in machines {
        machine.lodging.iter().for_each(|it| lodge(&mut fleet, name, it, machines));
    }
    fleet
}

/// A guest that is a pod of its host, as under KubeVirt, is counted by that.
fn lodge(
    fleet: &mut Fleet,
    guest: &NodeName,
    Lodging { cluster, host, needs }: &Lodging,
    machines: &Machines,
) {
    let node = machines.get(host).map_or(host, |it| it.node_name(host));
    let Some(snapshot) = fleet.get_mut(cluster).filter(|it| it.nodes.contains_key(node)) else {
        return;
    };
    let is_guest =
        |it: &Pod| it.shape.labels.get(MACHINE_LABEL).is_some_and(|it| it == guest.as_str());
    if !snapshot.pods.iter().any(|it| it.node == *node && is_guest(it)) {
        settle(snapshot, guest.as_str(), node, needs.clone());
    }
}

/// Adds a pod that stands for what a machine needs, and never moves.
fn settle(snapshot: &mut Snapshot, name: &str, node: &NodeName, requests: Resources) {
    let owner = ObjectKey {
        kind: GroupKind::new("stowage.dev", "Machine"),
        namespace: None,
        name: name.into(),
    };
    let shape = Arc::new(PodShape {
        requests,
        namespace: SYSTEM_NAMESPACE.to_owned(),
        ..PodShape::default()
    });
    let place = snapshot.pods.partition_point(|it| it.owner < owner);
    let pod = Pod {
        name: name.to_owned(),
        owner,
        node: node.clone(),
        shape,
        is_leaving: false,
        must_stay: true,
        is_ready: true,
    };
    snapshot.pods.insert(place, pod);
}

/// The nodes that a plan has more than DaemonSet pods on.
pub fn hosting(plan: &Plan) -> BTreeSet<(&ClusterName, &NodeName)> {
    plan.tenants()
        .flat_map(|(_, it)| it.pods.iter().map(|pod| (&it.address.0, &pod.node)))
        .collect()
}

/// Those that have pods or found a cluster that gets objects, and all that they rest on.
pub fn used(machines: &Machines, plan: &Plan) -> Machines {
    let hosting = hosting(plan);
    let components = || plan.accepted().flat_map(|(_, it)| &it.components);
    let (mut used, mut others): (Machines, Machines) =
        machines.clone().into_iter().partition(|(name, it)| {
            hosting.contains(&(&it.build.cluster, it.node_name(name)))
                || it.build.founds && components().any(|part| part.cluster == it.build.cluster)
        });
    let mut added = used.clone();
    while !added.is_empty() {
        added = others
            .extract_if(.., |name, other| added.values().any(|it| it.rests_on(name, other)))
            .collect();
        used.extend(added.clone());
    }
    used
}
