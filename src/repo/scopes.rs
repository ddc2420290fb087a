//! Which kinds have no namespace. An object's identity depends on it.

use std::collections::BTreeSet;

use crate::fleet::{GroupKind, Object, json};

const BUILT_IN: [(&str, &str); 13] = [
    ("", "Namespace Node PersistentVolume"),
    (
        "admissionregistration.k8s.io",
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration \
         ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "APIService"),
    ("certificates.k8s.io", "CertificateSigningRequest ClusterTrustBundle"),
    ("flowcontrol.apiserver.k8s.io", "FlowSchema PriorityLevelConfiguration"),
    ("networking.k8s.io", "IPAddress IngressClass ServiceCIDR"),
    ("node.k8s.io", "RuntimeClass"),
    ("rbac.authorization.k8s.io", "ClusterRole ClusterRoleBinding"),
    ("resource.k8s.io", "DeviceClass ResourceSlice"),
    ("scheduling.k8s.io", "PriorityClass"),
    ("storage.k8s.io", "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass"),
    ("storagemigration.k8s.io", "StorageVersionMigration"),
];

/// A kind that is not known to be cluster-wide counts as namespaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scopes {
    cluster_wide: BTreeSet<GroupKind>,
    /// For what states none.
    pub namespace: String,
}

impl Scopes {
    pub fn built_in() -> Self {
        let kinds = |(group, kinds): (&'static str, &'static str)| {
            kinds.split_whitespace().map(move |kind| GroupKind::new(group, kind))
        };
        Self {
            cluster_wide: BUILT_IN.into_iter().flat_map(kinds).collect(),
            namespace: "default".to_owned(),
        }
    }

    #[must_use]
    pub fn with(&self, cluster_wide: impl IntoIterator<Item = GroupKind>) -> Self {
        Self {
            cluster_wide: self.cluster_wide.iter().cloned().chain(cluster_wide).collect(),
            namespace: self.namespace.clone(),
        }
    }

    #[must_use]
    pub fn within(self, namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map_or(self.namespace, str::to_owned), ..self }
    }

    pub fn is_cluster_wide(&self, kind: &GroupKind) -> bool {
        self.cluster_wide.contains(kind)
    }

    pub fn set_namespace(&self, object: &mut Object, default: &str) {
        if self.cluster_wide.contains(&object.kind()) {
            json::remove(&mut object.0, &["metadata", "namespace"]);
        } else if object.metadata("namespace").is_none() {
            object.set(&["metadata", "namespace"], default);
        }
    }
}
