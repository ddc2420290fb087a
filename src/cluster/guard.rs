//! Keeps pods off a device whatever they tolerate, and also while Stowage is down.
//!
//! A guard is an idle pod whose anti-affinity the scheduler honours, with an admission policy for the
//! pods that name the node themselves. Its node owns all three objects.

use serde_json::{Value, json};

use super::{Cluster, ClusterError, Write};
use crate::fleet::{GUARD_LABEL, NodeName, Object, digest};
use crate::supply::{DEVICE_LABEL, PASS_LABEL, Pass};

/// The DaemonSet controller puts it on its pods, and a node needs those of its network.
const DAEMON_LABEL: &str = "pod-template-generation";
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
const ADMISSION: &str = "admissionregistration.k8s.io/v1";

pub struct Guard<'a> {
    pub node: &'a NodeName,
    /// None while the device is closed.
    pub passes: Vec<Pass>,
    pub image: &'a str,
}

/// Such as the pod with which K3s makes or removes a local volume.
pub fn is_system_helper(pod: &Object) -> bool {
    pod.metadata("namespace") == Some("kube-system")
        && pod.at(&["metadata", "ownerReferences"]).is_null()
}

impl Guard<'_> {
    /// A pod's affinity cannot change, so other terms get another pod.
    pub fn name(&self) -> String {
        let gist = digest(json!([self.passes, self.image]).to_string().as_bytes());
        format!("guard-{}-{}", self.node, &gist[..8])
    }

    fn pod(&self, namespace: &str, owners: &Value) -> Object {
        let mut lacking = Vec::from(
            [DAEMON_LABEL, GUARD_LABEL].map(|key| json!({"key": key, "operator": "DoesNotExist"})),
        );
        if !self.passes.is_empty() {
            lacking.push(json!({"key": PASS_LABEL, "operator": "NotIn", "values": self.passes}));
        }
        let strangers = json!({"labelSelector": {"matchExpressions": lacking}, "namespaceSelector": {}, "topologyKey": DEVICE_LABEL});
        let container = json!({
            "name": "guard",
            "image": self.image,
            // A quota asks for all four, and the share is the users'.
            "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "100m", "memory": "32Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": true,
                "runAsNonRoot": true,
                "runAsUser": 65535,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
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
                "terminationGracePeriodSeconds": 0,
                "containers": [container],
            },
        }))
    }

    /// The specs of the policy and of its binding.
    fn policy(&self) -> [Value; 2] {
        let has =
            |map: &str, key: &str| format!("object.metadata.?{map}[?{}].hasValue()", json!(key));
        let allowed = [
            has("labels", DAEMON_LABEL),
            has("labels", GUARD_LABEL),
            has("annotations", MIRROR_ANNOTATION),
            format!(
                "object.metadata.?labels[?{}].orValue('') in {}",
                json!(PASS_LABEL),
                json!(self.passes)
            ),
            "request.namespace == 'kube-system' && !has(object.metadata.ownerReferences)"
                .to_owned(),
        ];
        let pods = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
        let policy = json!({
            "matchConstraints": {"resourceRules": [pods]},
            "matchConditions": [{"name": "device", "expression": format!("object.spec.?nodeName.orValue('') == {}", json!(self.node))}],
            "validations": [{
                "expression": allowed.join(" || "),
                "message": format!("the terms of the device {} do not allow this pod", self.node),
                "reason": "Forbidden",
            }],
        });
        [policy, json!({"policyName": policy_name(self.node), "validationActions": ["Deny"]})]
    }
}

fn policy_name(node: &NodeName) -> String {
    format!("stowage-guard-{node}")
}

fn policy_objects(node: &NodeName) -> [Object; 2] {
    ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"].map(|kind| {
        Object(
            json!({"apiVersion": ADMISSION, "kind": kind, "metadata": {"name": policy_name(node)}}),
        )
    })
}

impl Cluster {
    pub async fn post_guard(&self, guard: &Guard<'_>) -> Result<(), ClusterError> {
        let Some(owners) = self.as_owner(guard.node).await? else { return Ok(()) };
        match self.store(&guard.pod(self.home(), &owners)).await {
            Err(error) if !error.has_code(409) => Err(error),
            _ => Ok(()),
        }
    }

    /// Writes only what is missing, or was made for other terms.
    pub async fn post_guard_policy(&self, guard: &Guard<'_>) -> Result<(), ClusterError> {
        let Some(owners) = self.as_owner(guard.node).await? else { return Ok(()) };
        for (mut object, spec) in policy_objects(guard.node).into_iter().zip(guard.policy()) {
            let live = self.own().get(&object.key(), None).await?;
            if live.is_none_or(|it| {
                it.annotation(GUARD_LABEL) != Some(&guard.name())
                    || *it.at(&["metadata", "ownerReferences"]) != owners
            }) {
                object.set(&["metadata", "annotations", GUARD_LABEL], guard.name());
                object.set(&["metadata", "ownerReferences"], owners.clone());
                object.set(&["spec"], spec);
                self.own().apply(&object, Write::Real).await?;
            }
        }
        Ok(())
    }

    pub async fn lift_guard_policy(&self, node: &NodeName) -> Result<(), ClusterError> {
        for object in policy_objects(node).iter().rev() {
            match self.own().get(&object.key(), None).await {
                // Without that right it has made none.
                Err(error) if error.has_code(403) => {}
                live => {
                    if let Some(live) = live? {
                        self.own().delete(&live).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn as_owner(&self, name: &NodeName) -> Result<Option<Value>, ClusterError> {
        let owners = |node: Object| json!([{"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.metadata("uid"), "controller": true}]);
        Ok(self.node(name).await?.map(owners))
    }
}
