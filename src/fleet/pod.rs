//! Pods that exist, and the marks that Stowage and users put on them.

use std::sync::Arc;

use serde_json::Value;

use super::{GroupKind, NodeName, Object, ObjectKey, PodShape, json};

pub const HASH_LABEL: &str = "pod-template-hash";
/// The node that the webhook pinned the pod to.
pub const PIN_ANNOTATION: &str = "stowage.dev/node";
/// On a pod whose replacement is starting elsewhere. It holds the label that was taken off.
pub const MOVING_ANNOTATION: &str = "stowage.dev/moving";
/// On the pod that keeps others off a device, with the name of that.
pub const GUARD_LABEL: &str = "stowage.dev/guard";
pub const DO_NOT_MOVE: [&str; 2] = ["stowage.dev/do-not-move", "karpenter.sh/do-not-disrupt"];
pub const SYSTEM_NAMESPACE: &str = "stowage-system";
/// The pods that the webhook is never asked about: the cluster's own, and Stowage's.
pub const UNPINNED_NAMESPACES: [&str; 2] = ["kube-system", SYSTEM_NAMESPACE];
pub const UNPINNED_LABEL: (&str, &str) = ("app.kubernetes.io/name", "stowage");

/// A pod that holds room on a node, or is about to.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub name: String,
    /// The workload that it belongs to; the pod itself if it has none.
    pub owner: ObjectKey,
    pub node: NodeName,
    pub shape: Arc<PodShape>,
    /// Being deleted, or being replaced by a move.
    pub is_leaving: bool,
    pub must_stay: bool,
    pub is_ready: bool,
}

impl Pod {
    /// `None` for a pod that has finished, or has no node in sight.
    pub fn from_object(pod: &Object) -> Result<Option<Self>, String> {
        let pinned = pod.annotation(PIN_ANNOTATION).filter(|_| !is_unschedulable(pod));
        let bound = pod.at(&["spec", "nodeName"]).as_str().filter(|name| !name.is_empty());
        let Some(node) = bound.or(pinned).filter(|_| !has_finished(pod)) else { return Ok(None) };
        let mut shape = PodShape::of(&pod.0, pod.metadata("namespace").unwrap_or("default"))?;
        // What names its own node is dropped, so that the pods of one workload share a shape.
        shape.node_rules.node_name = None;
        // The device's taints say the same, and are quicker to plan with.
        if shape.labels.contains_key(GUARD_LABEL) {
            shape.pod_rules = Default::default();
        }
        if pinned.is_some() {
            shape
                .node_rules
                .terms
                .iter_mut()
                .flatten()
                .for_each(|term| _ = term.match_fields.pop());
            shape
                .node_rules
                .terms
                .take_if(|terms| terms.iter().all(|term| *term == Default::default()));
        }
        Ok(Some(Self {
            name: pod.name().to_owned(),
            owner: owner(pod),
            node: NodeName::new(node),
            shape: Arc::new(shape),
            is_leaving: pod.metadata("deletionTimestamp").is_some()
                || pod.annotation(MOVING_ANNOTATION).is_some(),
            must_stay: is_marked_to_stay(&pod.0),
            is_ready: pod.condition_holds("Ready"),
        }))
    }

    pub fn is_daemon(&self) -> bool {
        self.owner.is_on_every_node()
    }

    pub fn ordinal(&self) -> Option<u32> {
        ordinal(&self.owner, &self.name)
    }
}

/// A StatefulSet's pods are numbered, and each number has volumes of its own.
pub fn ordinal(owner: &ObjectKey, pod: &str) -> Option<u32> {
    pod.rsplit_once('-').filter(|_| owner.kind.kind == "StatefulSet")?.1.parse().ok()
}

pub fn is_system_namespace(name: &str) -> bool {
    ["kube-node-lease", "kube-public", "kube-system", SYSTEM_NAMESPACE].contains(&name)
}

pub fn has_finished(pod: &Object) -> bool {
    matches!(json::text(pod.at(&["status", "phase"])), "Succeeded" | "Failed")
}

pub fn is_unschedulable(pod: &Object) -> bool {
    pod.condition("PodScheduled").is_some_and(|condition| {
        condition["reason"] == "Unschedulable" && condition["status"] == "False"
    })
}

/// As a label or an annotation, with any value but `false`.
pub fn is_marked_to_stay(holder: &Value) -> bool {
    let marks = ["annotations", "labels"]
        .into_iter()
        .flat_map(|map| DO_NOT_MOVE.map(|key| &holder["metadata"][map][key]));
    marks.into_iter().any(|mark| !mark.is_null() && *mark != "false")
}

pub fn owner(pod: &Object) -> ObjectKey {
    let mut key = pod.key();
    key.namespace.get_or_insert_with(|| "default".into());
    let references = json::items(pod.at(&["metadata", "ownerReferences"]));
    let Some(controller) = references.iter().find(|owner| owner["controller"] == true) else {
        return key;
    };
    let [api_version, kind, name] =
        ["apiVersion", "kind", "name"].map(|field| json::text(&controller[field]));
    // A Deployment's ReplicaSet is named after it, with the template's hash appended.
    let deployment =
        pod.label(HASH_LABEL).and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-'));
    match deployment.filter(|_| kind == "ReplicaSet") {
        Some(deployment) => key.sibling(GroupKind::new("apps", "Deployment"), deployment),
        None => key.sibling(GroupKind::from_api_version(api_version, kind), name),
    }
}
