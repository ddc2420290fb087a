//! What a merge does to nodes, and so to the cost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::fleet::{ClusterName, NodeName, Price};
use crate::plan::{FleetMap, MappedNode};
use crate::reconcile::PlanReport;

/// A twelfth of a year, as clouds count.
const HOURS_A_MONTH: f64 = 730.0;
/// Of a larger fleet, the maps have only the nodes that change.
const MOST_MAPPED_WHOLE: usize = 24;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CostChange {
    pub monthly_before: f64,
    pub monthly_after: f64,
    pub monthly_change: f64,
    /// It counts nodes that an elastic cluster has yet to add.
    pub is_estimate: bool,
    pub is_priced: bool,
    /// Those that come into use or are emptied, and have no price.
    pub unpriced_nodes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NodeChange {
    pub cluster: ClusterName,
    pub zone: Option<String>,
    pub node: NodeName,
    /// These two are before and after.
    pub pods: [u32; 2],
    pub in_use: [bool; 2],
    pub monthly_price: Option<f64>,
    /// By how many pods each grows or shrinks there.
    pub workloads: Vec<(String, i64)>,
}

fn monthly(price: Price) -> f64 {
    (f64::from(price) * HOURS_A_MONTH * 100.0).round() / 100.0
}

/// A machine that only one side has is empty on the other.
fn paired(before: &FleetMap, after: &FleetMap) -> Vec<(MappedNode, MappedNode)> {
    let mut pairs = BTreeMap::new();
    for (side, map) in [before, after].into_iter().enumerate() {
        for node in &map.nodes {
            let empty = || MappedNode { in_use: false, tenants: Vec::new(), ..node.clone() };
            let pair =
                pairs.entry((&node.cluster, &node.name)).or_insert_with(|| [empty(), empty()]);
            pair[side] = node.clone();
        }
    }
    let mut pairs: Vec<(MappedNode, MappedNode)> = pairs.into_values().map(Into::into).collect();
    pairs.sort_by(|(_, a), (_, b)| (&a.cluster, &a.zone).cmp(&(&b.cluster, &b.zone)));
    pairs
}

/// Also gives the two maps as they are shown.
pub fn node_changes(before: &FleetMap, after: &FleetMap) -> (Vec<NodeChange>, [FleetMap; 2]) {
    let paired = paired(before, after);
    let pairs = || paired.iter().map(|(old, new)| (old, new));
    let change = |(old, new): (&MappedNode, &MappedNode)| {
        let mut growth: BTreeMap<_, i64> = BTreeMap::new();
        for (sign, tenant) in [(-1, old), (1, new)]
            .into_iter()
            .flat_map(|(sign, it)| it.tenants.iter().map(move |it| (sign, it)))
        {
            *growth.entry(&tenant.workload).or_default() += sign * i64::from(tenant.pods);
        }
        growth.retain(|_, pods| *pods != 0);
        (!growth.is_empty()).then(|| NodeChange {
            cluster: new.cluster.clone(),
            zone: new.zone.clone(),
            node: new.name.clone(),
            pods: [old.pods(), new.pods()],
            in_use: [old.in_use, new.in_use],
            monthly_price: new.hourly_price.map(monthly),
            workloads: growth.into_iter().map(|(name, pods)| (name.clone(), pods)).collect(),
        })
    };
    let shown = pairs().filter(|(old, new)| old != new || paired.len() <= MOST_MAPPED_WHOLE);
    let (old, new) = shown.map(|(old, new)| (old.clone(), new.clone())).unzip();
    (pairs().filter_map(change).collect(), [FleetMap { nodes: old }, FleetMap { nodes: new }])
}

impl CostChange {
    pub fn between(before: &PlanReport, after: &PlanReport, nodes: &[NodeChange]) -> Self {
        let [monthly_before, monthly_after] = [before, after].map(|plan| {
            monthly(plan.estimated_extra_cost.into_iter().chain([plan.hourly_cost]).sum())
        });
        let turned = nodes.iter().filter(|node| node.in_use[0] != node.in_use[1]);
        Self {
            monthly_before,
            monthly_after,
            monthly_change: ((monthly_after - monthly_before) * 100.0).round() / 100.0,
            is_estimate: before.estimated_extra_cost.or(after.estimated_extra_cost).is_some(),
            is_priced: after.planned_map.nodes.iter().any(|node| node.hourly_price.is_some()),
            unpriced_nodes: turned.filter(|node| node.monthly_price.is_none()).count(),
        }
    }
}
