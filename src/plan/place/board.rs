//! Free room per node. Nodes and resources are numbered, so that a fit is a few comparisons.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::fleet::{ClusterName, Fleet, Node, NodeName, Resources};

/// Thousandths, one per resource of the board. Signed, since a node can be overcommitted.
pub type Amounts = Vec<i128>;

#[derive(Clone)]
pub struct Board<'a> {
    layout: Rc<Layout<'a>>,
    free: Vec<i128>,
    /// Pods per node, without those of DaemonSets.
    hosted: Vec<u32>,
}

struct Layout<'a> {
    /// In order of cluster and name, which is how ties are broken.
    nodes: Vec<(&'a ClusterName, &'a Node)>,
    numbers: BTreeMap<(&'a ClusterName, &'a NodeName), usize>,
    resources: Vec<String>,
    capacity: Vec<i128>,
    highest_price: u64,
}

/// Room that one pod takes on one node.
#[derive(Clone, Debug)]
pub struct Load {
    pub amounts: Amounts,
    pub is_daemon: bool,
}

impl<'a> Board<'a> {
    /// An empty board that tracks `resources`, and no others.
    pub fn new(fleet: &'a Fleet, resources: Vec<String>) -> Self {
        let nodes: Vec<_> = fleet
            .iter()
            .flat_map(|(cluster, snapshot)| {
                snapshot.nodes.values().map(move |node| (cluster, node))
            })
            .collect();
        let capacity: Vec<i128> =
            nodes.iter().flat_map(|(_, node)| amounts(&resources, &node.allocatable)).collect();
        let layout = Layout {
            numbers: nodes
                .iter()
                .enumerate()
                .map(|(number, (cluster, node))| ((*cluster, &node.name), number))
                .collect(),
            highest_price: nodes
                .iter()
                .filter_map(|(_, node)| node.price)
                .max()
                .map_or(1, |price| price.millionths()),
            nodes,
            resources,
            capacity,
        };
        Self {
            free: layout.capacity.clone(),
            hosted: vec![0; layout.nodes.len()],
            layout: Rc::new(layout),
        }
    }

    pub fn resources(&self) -> &[String] {
        &self.layout.resources
    }

    pub fn load(&self, requests: &Resources, is_daemon: bool) -> Load {
        Load { amounts: amounts(self.resources(), requests), is_daemon }
    }

    pub fn nodes(&self) -> impl Iterator<Item = (usize, &'a ClusterName, &'a Node)> {
        self.layout
            .nodes
            .iter()
            .enumerate()
            .map(|(number, (cluster, node))| (number, *cluster, *node))
    }

    pub fn node(&self, node: usize) -> &'a Node {
        self.layout.nodes[node].1
    }

    pub fn number_of(&self, cluster: &ClusterName, name: &NodeName) -> Option<usize> {
        self.layout.numbers.get(&(cluster, name)).copied()
    }

    pub fn capacity(&self, node: usize) -> &[i128] {
        &self.layout.capacity[self.range(node)]
    }

    pub fn free(&self, node: usize) -> &[i128] {
        &self.free[self.range(node)]
    }

    pub fn hosted(&self, node: usize) -> u32 {
        self.hosted[node]
    }

    /// What using the node adds to the bill. A node without a price is taken to be as dear as any.
    pub fn opening_price(&self, node: usize) -> u64 {
        match self.node(node).price {
            _ if self.hosted[node] > 0 => 0,
            Some(price) => price.millionths(),
            None => self.layout.highest_price,
        }
    }

    pub fn add(&mut self, node: usize, load: &Load, pods: u32) {
        self.shift(node, load, pods.into());
    }

    pub fn remove(&mut self, node: usize, load: &Load) {
        self.shift(node, load, -1);
    }

    fn shift(&mut self, node: usize, load: &Load, pods: i64) {
        let range = self.range(node);
        self.free[range]
            .iter_mut()
            .zip(&load.amounts)
            .for_each(|(free, amount)| *free -= amount * i128::from(pods));
        if !load.is_daemon {
            self.hosted[node] =
                u32::try_from(i64::from(self.hosted[node]) + pods).unwrap_or(u32::MAX);
        }
    }

    fn range(&self, node: usize) -> std::ops::Range<usize> {
        let width = self.layout.resources.len();
        node * width..(node + 1) * width
    }
}

impl Load {
    /// How many such pods fit into `room`.
    pub fn times_within(&self, room: &[i128]) -> u32 {
        let asked = || self.amounts.iter().zip(room).filter(|(amount, _)| **amount > 0);
        if asked().any(|(amount, room)| amount > room) {
            return 0;
        }
        asked()
            .map(|(amount, room)| u32::try_from(room / amount).unwrap_or(u32::MAX))
            .min()
            .unwrap_or(u32::MAX)
    }
}

fn amounts(resources: &[String], of: &Resources) -> Amounts {
    resources.iter().map(|name| of.get(name).thousandths().into()).collect()
}
