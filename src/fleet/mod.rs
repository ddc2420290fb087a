//! What planning knows about clusters: objects, quantities, nodes and pods.
//!
//! Everything here is data, parsed once. Whether a pod may run on a node is decided in `plan`.

pub mod json;
mod names;
mod node;
mod object;
mod pod;
mod price;
mod quantity;
mod snapshot;
mod workload;

use std::collections::BTreeMap;

pub use names::{
    AppName, ClusterName, ComponentName, InstanceName, MetricName, NodeName, RevisionId,
    is_dns_label,
};
pub use node::{Node, Taint};
pub use object::{GroupKind, Object, ObjectKey};
pub use pod::{NodeTerm, Operator, Pod, PodShape, Requirement, Rules, Toleration};
pub use price::{Price, PriceTable};
pub use quantity::{CPU, GPU, MEMORY, PODS, Quantity, Resources};
pub use snapshot::{Snapshot, planning_fields};
pub use workload::{Replicas, Workload, autoscaled_workload, pod_template_path};

/// An object's identity across all clusters.
pub type Address = (ClusterName, ObjectKey);

/// Every cluster that may be planned onto.
pub type Fleet = BTreeMap<ClusterName, Snapshot>;
