//! A fleet as it will be once its machines are there, and which of those a plan uses.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::fleet::{
    ClusterName, Fleet, GroupKind, Lodging, MACHINE_LABEL, MachineState, Machines, NodeName,
    ObjectKey, Pod, PodShape, SYSTEM_NAMESPACE,
};
use crate::plan::Plan;

pub fn furnish(real: &Fleet, machines: &Machines) -> Fleet {
    let mut fleet = real.clone();
    for (own, machine) in machines {
        let (name, build) = (machine.node_name(own), &machine.build);
        let is_imagined =
            machine.is_awaited() || machine.state == MachineState::Ready && !build.is_node();
        if is_imagined && !build.is_node() {
            fleet.entry(build.cluster.clone()).or_default();
        }
        let Some(snapshot) = fleet.get_mut(&build.cluster).filter(|it| it.is_reachable()) else {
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
    if snapshot.pods.iter().any(|it| {
        it.node == *node
            && it.shape.labels.get(MACHINE_LABEL).is_some_and(|it| it == guest.as_str())
    }) {
        return;
    }
    let owner = ObjectKey {
        kind: GroupKind::new("stowage.dev", "Machine"),
        namespace: None,
        name: guest.as_str().into(),
    };
    let shape = Arc::new(PodShape {
        requests: needs.clone(),
        namespace: SYSTEM_NAMESPACE.to_owned(),
        ..PodShape::default()
    });
    let place = snapshot.pods.partition_point(|it| it.owner < owner);
    let pod = Pod {
        name: guest.to_string(),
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

/// Those that have pods, and all that they run on.
pub fn used(machines: &Machines, plan: &Plan) -> Machines {
    let hosting = hosting(plan);
    let with_pods = machines
        .iter()
        .filter(|(name, it)| hosting.contains(&(&it.build.cluster, it.node_name(name))));
    let with_hosts = with_pods.flat_map(|first| {
        std::iter::successors(Some(first), |(_, it)| {
            machines.get_key_value(&it.lodging.as_ref()?.host)
        })
    });
    with_hosts.map(|(name, it)| (name.clone(), it.clone())).collect()
}
