//! Machines that Stowage makes from offers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ClusterName, Labels, Node, NodeName, OfferName, Price, Resources, Taint, Watts};

/// On a node and on the objects that make it.
pub const MACHINE_LABEL: &str = "stowage.dev/machine";
pub const OFFER_LABEL: &str = "stowage.dev/offer";
/// Keeps new pods off a machine or a device. A cordon is left to people.
pub const CLOSED_TAINT: &str = "stowage.dev/closed";
/// Also a label, of the devices that only some applications may use.
pub const RESERVED_TAINT: &str = "stowage.dev/reserved";
/// A toleration of every taint covers these only for DaemonSets, as a device's guard sees to.
pub const STRICT_TAINTS: [&str; 2] = [CLOSED_TAINT, RESERVED_TAINT];
pub const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";
const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

pub type Machines = BTreeMap<NodeName, Machine>;

/// What a machine is like once it is there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    /// `ClusterName::hosts` for one that only hosts others.
    pub cluster: ClusterName,
    /// Whether that cluster comes and goes with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub founds: bool,
    pub resources: Resources,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub price: Price,
    pub watts: Option<Watts>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub offer: OfferName,
    pub build: Build,
    pub lodging: Option<Lodging>,
    pub state: MachineState,
    /// Its node, once one has registered.
    pub node: Option<NodeName>,
    /// Of a founder: whether its cluster has objects that are not Stowage's. It is searched only when it could go.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holds_strangers: Option<bool>,
}

/// The room that a machine takes on its host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lodging {
    pub cluster: ClusterName,
    /// A node, or another machine.
    pub host: NodeName,
    pub needs: Resources,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MachineState {
    /// Its objects are yet to be applied.
    Planned,
    Making,
    Ready,
    Draining,
    Releasing,
}

impl Build {
    pub fn is_node(&self) -> bool {
        self.cluster != ClusterName::hosts()
    }

    pub fn as_node(&self, name: &NodeName) -> Node {
        let own = [(HOSTNAME_LABEL, name), (MACHINE_LABEL, name)]
            .map(|(key, it)| (key.to_owned(), it.to_string()));
        let (soft_taints, taints) = self.taints.iter().cloned().partition(Taint::is_soft);
        Node {
            labels: self.labels.clone().into_iter().chain(own).collect(),
            taints,
            soft_taints,
            allocatable: self.resources.clone(),
            price: Some(self.price),
            watts: self.watts,
            ..Node::named(name)
        }
    }
}

impl Machine {
    /// Its disk outlives its Node object.
    pub fn holds_data(&self, snapshot: &super::Snapshot) -> bool {
        self.node.as_ref().is_some_and(|name| {
            let lost = self.build.as_node(name);
            snapshot.admission.has_local_volume(snapshot.nodes.get(name).unwrap_or(&lost))
        })
    }

    /// Whether it cannot be without that one: its host, or the founder of its cluster.
    pub fn rests_on(&self, name: &NodeName, other: &Self) -> bool {
        self.lodging.as_ref().is_some_and(|it| it.host == *name)
            || other.build.founds && !self.build.founds && other.build.cluster == self.build.cluster
    }

    pub fn is_awaited(&self) -> bool {
        self.state < MachineState::Ready
    }

    /// Under which it is in a plan.
    pub fn node_name<'a>(&'a self, own: &'a NodeName) -> &'a NodeName {
        self.node.as_ref().unwrap_or(own)
    }
}

impl std::fmt::Display for MachineState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
