//! Which pods each node has, and how full that makes it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Plan;
use crate::fleet::{
    Address, AppName, CPU, ClusterName, Fleet, MEMORY, NodeName, ObjectKey, Price, Resources,
    TIER_LABEL, ZONE_LABEL,
};

/// The nodes, in the order of cluster, zone and name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FleetMap {
    pub nodes: Vec<MappedNode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MappedNode {
    pub cluster: ClusterName,
    pub zone: Option<String>,
    pub name: NodeName,
    pub tier: Option<String>,
    pub ready: bool,
    pub hourly_price: Option<Price>,
    /// Whether its price counts.
    pub in_use: bool,
    pub capacity: Amounts,
    pub tenants: Vec<Tenant>,
}

/// The pods that one workload has on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenant {
    /// `None` for another owner's.
    pub application: Option<AppName>,
    pub workload: String,
    pub pods: u32,
    /// Of all these pods together.
    pub requests: Amounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amounts {
    pub cores: f64,
    pub mebibytes: f64,
    pub gpus: f64,
}

struct Seat<'a> {
    cluster: &'a ClusterName,
    node: &'a NodeName,
    owner: &'a ObjectKey,
    requests: &'a Resources,
}

impl FleetMap {
    /// The fleet as it is, and as `plan` leaves it once the `leaving` workloads are gone.
    pub fn now_and_planned(
        fleet: &Fleet,
        plan: &Plan,
        leaving: &BTreeMap<Address, AppName>,
    ) -> [Self; 2] {
        let owners: BTreeMap<_, &AppName> = (plan.placements())
            .map(|(name, placement)| (&placement.address, name))
            .chain(leaving)
            .map(|((cluster, key), name)| ((cluster, key), name))
            .collect();
        let running = || {
            fleet.iter().flat_map(|(cluster, snapshot)| {
                snapshot.pods.iter().map(move |pod| Seat {
                    cluster,
                    node: &pod.node,
                    owner: &pod.owner,
                    requests: &pod.shape.requests,
                })
            })
        };
        let planned = plan.placements().flat_map(|(_, placement)| {
            placement.pods.iter().map(|pod| Seat {
                cluster: &placement.address.0,
                node: &pod.node,
                owner: &placement.address.1,
                requests: &placement.workload.shape.requests,
            })
        });
        let staying = running().filter(|seat| !owners.contains_key(&(seat.cluster, seat.owner)));
        [Self::of(fleet, running(), &owners), Self::of(fleet, staying.chain(planned), &owners)]
    }

    fn of<'a>(
        fleet: &Fleet,
        seats: impl Iterator<Item = Seat<'a>>,
        owners: &BTreeMap<(&ClusterName, &ObjectKey), &AppName>,
    ) -> Self {
        let mut seated: BTreeMap<_, BTreeMap<&ObjectKey, (u32, Resources)>> = BTreeMap::new();
        let mut in_use = BTreeSet::new();
        for Seat { cluster, node, owner, requests } in seats {
            let (pods, total) =
                seated.entry((cluster, node)).or_default().entry(owner).or_default();
            *pods += 1;
            total.add(requests, 1);
            in_use.extend((!owner.is_on_every_node()).then_some((cluster, node)));
        }
        let mut nodes = Vec::new();
        for (cluster, snapshot) in fleet {
            for (name, node) in &snapshot.nodes {
                let tenant = |(owner, (pods, requests)): (&&ObjectKey, &(u32, Resources))| Tenant {
                    application: owners.get(&(cluster, *owner)).map(|name| (*name).clone()),
                    workload: owner.name.to_string(),
                    pods: *pods,
                    requests: Amounts::from(requests),
                };
                nodes.push(MappedNode {
                    cluster: cluster.clone(),
                    zone: node.labels.get(ZONE_LABEL).cloned(),
                    name: name.clone(),
                    tier: node.labels.get(TIER_LABEL).cloned(),
                    ready: node.ready,
                    hourly_price: node.price,
                    in_use: in_use.contains(&(cluster, name)),
                    capacity: Amounts::from(&node.allocatable),
                    tenants: seated
                        .get(&(cluster, name))
                        .into_iter()
                        .flatten()
                        .map(tenant)
                        .collect(),
                });
            }
        }
        nodes.sort_by(|a, b| (&a.cluster, &a.zone).cmp(&(&b.cluster, &b.zone)));
        Self { nodes }
    }
}

impl MappedNode {
    pub fn pods(&self) -> u32 {
        self.tenants.iter().map(|tenant| tenant.pods).sum()
    }
}

impl From<&Resources> for Amounts {
    fn from(resources: &Resources) -> Self {
        Self {
            cores: resources.get(CPU).units(),
            mebibytes: resources.get(MEMORY).mebibytes(),
            gpus: resources
                .iter()
                .fold(0.0, |sum, (name, amount)| sum + gpus_in(name) * amount.units()),
        }
    }
}

impl std::iter::Sum for Amounts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| Self {
            cores: sum.cores + it.cores,
            mebibytes: sum.mebibytes + it.mebibytes,
            gpus: sum.gpus + it.gpus,
        })
    }
}

/// How many GPUs one unit of a resource is. Each vendor has a name of its own for them.
fn gpus_in(resource: &str) -> f64 {
    match resource.rsplit('/').next() {
        Some("gpu") => 1.0,
        Some("gpu-milli") => 0.001,
        _ => 0.0,
    }
}
