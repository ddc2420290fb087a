//! The pods on the nodes that a pass looks after. To find them it must parse all pods, so it does that once.

use std::collections::BTreeMap;

use super::draft::Draft;
use crate::fleet::{ClusterName, NodeName, Object, ObjectKey, has_finished, json, owner};

#[derive(Default)]
pub struct Residents {
    by_node: BTreeMap<NodeName, Vec<Object>>,
    /// Of the whole cluster: the node and the workload of each pod that is yet to be ready.
    starting: Vec<(NodeName, ObjectKey)>,
}

impl Residents {
    pub fn of(draft: &Draft, cluster: &ClusterName, is_wanted: impl Fn(&NodeName) -> bool) -> Self {
        let mut residents = Self::default();
        for pod in draft.pods(cluster) {
            let node = NodeName::new(json::text(pod.at(&["spec", "nodeName"])));
            if !has_finished(&pod) && !pod.condition_holds("Ready") {
                residents.starting.push((node.clone(), owner(&pod)));
            }
            if is_wanted(&node) {
                residents.by_node.entry(node).or_default().push(pod);
            }
        }
        residents
    }

    /// Also those that have finished.
    pub fn on(&self, node: &NodeName) -> impl Iterator<Item = &Object> + use<'_> {
        self.by_node.get(node).into_iter().flatten()
    }

    /// The workloads with a pod that is not ready, on another node or on none.
    pub fn starting_beside(&self, node: &NodeName) -> impl Iterator<Item = ObjectKey> {
        self.starting.iter().filter(move |(it, _)| it != node).map(|(_, it)| it.clone())
    }
}
