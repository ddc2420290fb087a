//! The nodes of all clusters, numbered, with what does not change while planning.

use std::collections::BTreeMap;

use crate::fleet::{ClusterName, Fleet, Node, NodeName, Resources};
use crate::repo::PlacementSettings;

/// Thousandths, one per resource of the site. Signed, since a node can be overcommitted.
pub type Amounts = Vec<i128>;

pub struct Site<'a> {
    /// In order of cluster and name, which is how ties are broken.
    nodes: Vec<(&'a ClusterName, &'a Node)>,
    numbers: BTreeMap<(&'a ClusterName, &'a NodeName), usize>,
    pub resources: Vec<String>,
    pub capacities: Vec<i128>,
    weights: Vec<u64>,
    /// Whether any node is known to cost anything. If not, there is nothing to minimise.
    pub has_weights: bool,
    /// What it costs to go against one point of a preference's weight.
    pub point: f64,
}

impl<'a> Site<'a> {
    /// Only `resources` are tracked.
    pub fn new(fleet: &'a Fleet, resources: Vec<String>, settings: &PlacementSettings) -> Self {
        let nodes: Vec<_> = fleet
            .iter()
            .flat_map(|(cluster, snapshot)| {
                snapshot.nodes.values().map(move |node| (cluster, node))
            })
            .collect();
        let mut known: Vec<u64> =
            nodes.iter().filter_map(|(_, node)| settings.objective.weight(node)).collect();
        known.sort_unstable();
        // A node whose cost is unknown is not free, but taken to be dearer than any.
        let (median, highest) = (
            known.get(known.len() / 2).map_or(1, |median| *median.max(&1)),
            known.last().map_or(1, |highest| *highest.max(&1)),
        );
        Self {
            numbers: nodes
                .iter()
                .enumerate()
                .map(|(number, (cluster, node))| ((*cluster, &node.name), number))
                .collect(),
            capacities: nodes
                .iter()
                .flat_map(|(_, node)| amounts(&resources, &node.allocatable))
                .collect(),
            weights: nodes
                .iter()
                .map(|(_, node)| {
                    settings
                        .objective
                        .weight(node)
                        .unwrap_or(highest.saturating_add(highest / 100 + 1))
                })
                .collect(),
            has_weights: known.last().is_some_and(|highest| *highest > 0),
            point: f64::from(settings.preference) * median as f64 / 100.0,
            nodes,
            resources,
        }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn nodes(&self) -> impl Iterator<Item = (usize, &'a ClusterName, &'a Node)> {
        self.nodes.iter().enumerate().map(|(number, (cluster, node))| (number, *cluster, *node))
    }

    pub fn node(&self, node: usize) -> &'a Node {
        self.nodes[node].1
    }

    pub fn number_of(&self, cluster: &ClusterName, name: &NodeName) -> Option<usize> {
        self.numbers.get(&(cluster, name)).copied()
    }

    /// What using the node adds to the objective, in millionths.
    pub fn weight(&self, node: usize) -> u64 {
        self.weights[node]
    }

    pub fn amounts(&self, requests: &Resources) -> Amounts {
        amounts(&self.resources, requests)
    }

    pub fn capacity(&self, node: usize) -> &[i128] {
        &self.capacities[self.range(node)]
    }

    /// Where the node's amounts lie in a list of those of all nodes.
    pub fn range(&self, node: usize) -> std::ops::Range<usize> {
        node * self.resources.len()..(node + 1) * self.resources.len()
    }
}

fn amounts(resources: &[String], of: &Resources) -> Amounts {
    resources.iter().map(|name| of.get(name).thousandths().into()).collect()
}

pub fn fits(amounts: &[i128], room: &[i128]) -> bool {
    amounts.iter().zip(room).all(|(amount, room)| amount <= room || *amount == 0)
}

/// How many pods of this size fit into `room`.
pub fn times_within(amounts: &[i128], room: &[i128]) -> u32 {
    if !fits(amounts, room) {
        return 0;
    }
    // Both came from 64 bits, where dividing is far quicker.
    let times = amounts
        .iter()
        .zip(room)
        .filter(|(amount, _)| **amount > 0)
        .map(|(amount, room)| *room as u64 / *amount as u64);
    times.min().and_then(|times| times.try_into().ok()).unwrap_or(u32::MAX)
}
