//! Keeps pods off a device whatever they tolerate, and also while Stowage is down.
//!
//! A guard is an idle pod whose anti-affinity the scheduler honours, with an admission policy for the
//! pods that name the node themselves. Its node owns all three objects.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Cluster, ClusterError, Write};
use crate::fleet::{GUARD_LABEL, NodeName, Object, digest};
use crate::supply::DEVICE_LABEL;

/// The DaemonSet controller puts it on its pods, and a node needs those of its network.
const DAEMON_LABEL: &str = "pod-template-generation";
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
const ADMISSION: &str = "admissionregistration.k8s.io/v1";

pub struct Guard<'a> {
    pub node: &'a NodeName,
    /// The label of the pods that may come. `None` while the device is closed.
    pub pass: Option<String>,
    pub image: &'a str,
}

impl Guard<'_> {
    /// A pod's affinity cannot change, so other terms get another pod.
    pub fn name(&self) -> String {
        let gist = digest(json!([self.pass, self.image]).to_string().as_bytes());
        format!("guard-{}-{}", self.node, &gist[..8])
    }

    fn passes(&self) -> impl Iterator<Item = &str> {
        [DAEMON_LABEL, GUARD_LABEL].into_iter().chain(self.pass.as_deref())
    }

    fn pod(&self, namespace: &str, owners: &Value) -> Object {
        let lacking = self.passes().map(|key| json!({"key": key, "operator": "DoesNotExist"}));
        let strangers = json!({
            "labelSelector": {"matchExpressions": lacking.collect_vec()},
            "namespaceSelector": {},
            "topologyKey": DEVICE_LABEL,
        });
        let restricted = json!({
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
            "runAsNonRoot": true,
            "runAsUser": 65535,
            "seccompProfile": {"type": "RuntimeDefault"},
        });
        Object(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": self.name(), "namespace": namespace, "labels": {GUARD_LABEL: self.node}, "ownerReferences": owners},
            "spec": {
                "nodeName": self.node,
                // No pod can preempt it.
                "priorityClassName": "system-node-critical",
                "tolerations": [{"operator": "Exists"}],
                "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [strangers]}},
                "automountServiceAccountToken": false,
                "terminationGracePeriodSeconds": 1,
                "containers": [{"name": "guard", "image": self.image, "securityContext": restricted}],
            },
        }))
    }

    fn policy(&self, owners: &Value) -> [Object; 2] {
        let [mut policy, mut binding] = policy_objects(self.node);
        let has = |map: &str, key: &str| {
            format!("{} in object.metadata.?{map}.orValue({{}})", json!(key))
        };
        let passes = self
            .passes()
            .map(|it| has("labels", it))
            .chain([has("annotations", MIRROR_ANNOTATION)]);
        let pods = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
        policy.0["spec"] = json!({
            "matchConstraints": {"resourceRules": [pods]},
            "matchConditions": [{"name": "device", "expression": format!("object.spec.?nodeName.orValue('') == {}", json!(self.node))}],
            "validations": [{
                "expression": passes.collect_vec().join(" || "),
                "message": format!("the terms of the device {} do not allow this pod", self.node),
                "reason": "Forbidden",
            }],
        });
        binding.0["spec"] = json!({"policyName": policy.name(), "validationActions": ["Deny"]});
        [policy, binding].map(|mut it| {
            it.set(&["metadata", "ownerReferences"], owners.clone());
            it
        })
    }
}

fn policy_objects(node: &NodeName) -> [Object; 2] {
    let metadata = json!({"name": format!("stowage-guard-{node}")});
    ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"]
        .map(|kind| Object(json!({"apiVersion": ADMISSION, "kind": kind, "metadata": metadata})))
}

impl Cluster {
    /// The pod comes last, so that it stands for the whole.
    pub async fn post_guard(&self, guard: &Guard<'_>) -> Result<(), ClusterError> {
        let Some(node) = self.node(guard.node).await? else { return Ok(()) };
        let owners = json!([{"apiVersion": "v1", "kind": "Node", "name": guard.node, "uid": node.metadata("uid"), "controller": true}]);
        for object in guard.policy(&owners) {
            self.own().apply(&object, Write::Real).await?;
        }
        match self.store(&guard.pod(self.home(), &owners)).await {
            Err(error) if !error.has_code(409) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn lift_guard_policy(&self, node: &NodeName) -> Result<(), ClusterError> {
        for object in policy_objects(node).iter().rev() {
            self.own().delete(object).await?;
        }
        Ok(())
    }
}
