//! What planning knows about clusters: objects, quantities, nodes and pods.
//!
//! Everything here is data, parsed once. Whether a pod may run on a node is decided in `plan`.

mod admission;
mod fingerprint;
pub mod json;
mod machine;
pub mod manner;
mod measured;
mod membership;
mod names;
mod node;
mod object;
mod pod;
mod price;
mod quantity;
mod reduce;
mod rules;
mod shape;
mod shared;
mod snapshot;
mod spot;
mod time;
mod workload;

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

pub use admission::Admission;
pub use fingerprint::{Fingerprint, Locked, Seal, SealKey};
pub use machine::{
    ARCHITECTURE_LABEL, Build, CLOSED_TAINT, Lodging, MACHINE_LABEL, Machine, MachineState,
    Machines, OFFER_LABEL, RESERVED_TAINT, STRICT_TAINTS,
};
pub use measured::{Measured, Measurements, annotate};
pub use membership::{ByPlace, ClusterSettings, Contact, describe, stands_for};
pub use names::{
    AppName, ClusterName, ComponentName, InstanceName, MetricName, NodeName, OfferName, RevisionId,
    is_dns_label, is_label_key, is_label_value,
};
pub use node::{
    INSTANCE_TYPE_LABEL, JURISDICTION_LABEL, LATENCY_ANNOTATION, Node, PRICE_ANNOTATION,
    REGION_LABEL, TIER_LABEL, Taint, WATTS_ANNOTATION, ZONE_LABEL, architecture,
};
pub use object::{GroupKind, Object, ObjectKey};
pub use pod::{
    DO_NOT_MOVE, GUARD_LABEL, HASH_LABEL, MOVING_ANNOTATION, PIN_ANNOTATION, Pod, SYSTEM_NAMESPACE,
    UNPINNED_LABEL, UNPINNED_NAMESPACES, has_finished, is_marked_to_stay, is_system_namespace,
    is_unschedulable, ordinal, owner,
};
pub use price::{Price, PriceTable, Watts};
pub use quantity::{CPU, GPU, MEMORY, PODS, Quantity, Resources};
pub use reduce::planning_fields;
pub use rules::{
    HostPort, Labels, NodeRules, NodeTerm, Operator, PodRules, PodTerm, Preferences, REQUIRED,
    Requirement, Selector, Spread, Toleration, node_name_term, require_nodes,
};
pub use shape::PodShape;
pub use shared::Shared;
pub use snapshot::Snapshot;
pub use spot::Spot;
pub use time::Moment;
pub use workload::{
    MOST_PODS, QUOTA_ANNOTATION, Replicas, Workload, autoscaled_workload, pod_template_path,
};

/// A short name for some content, which is the same in every version of Stowage.
pub fn digest(content: &[u8]) -> String {
    Sha256::digest(content).iter().take(12).map(|byte| format!("{byte:02x}")).collect()
}

/// An object's identity across all clusters.
pub type Address = (ClusterName, ObjectKey);

/// Every cluster that may be planned onto.
pub type Fleet = BTreeMap<ClusterName, Snapshot>;
