//! The kinds that Kubernetes itself has, to catch a mistyped one without asking a cluster.

use super::Node;
use crate::diagnostic::{Diagnostic, closest};

/// Complete for the groups without a dot in their name, which nobody else can add to.
const BUILT_IN: [(&str, &str); 8] = [
    (
        "v1",
        "ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume \
         PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret Service \
         ServiceAccount",
    ),
    ("apps/v1", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("autoscaling/v1", "HorizontalPodAutoscaler"),
    ("batch/v1", "CronJob Job"),
    ("policy/v1", "PodDisruptionBudget"),
    ("networking.k8s.io/v1", "Ingress IngressClass NetworkPolicy"),
    ("rbac.authorization.k8s.io/v1", "ClusterRole ClusterRoleBinding Role RoleBinding"),
];

pub fn unknown_kind(api_version: &str, kind: &str, object: &Node) -> Option<Diagnostic> {
    let known = || {
        BUILT_IN
            .into_iter()
            .flat_map(|(version, kinds)| kinds.split_whitespace().map(move |kind| (version, kind)))
    };
    let may_be_custom = api_version.split_once('/').is_some_and(|(group, _)| group.contains('.'));
    if may_be_custom || known().any(|pair| pair == (api_version, kind)) {
        return None;
    }
    let guess = closest(kind, known().map(|(_, kind)| kind));
    let hint = match known().find(|(_, kind)| Some(*kind) == guess) {
        Some((version, kind)) => format!("did you mean `{kind}` in `{version}`?"),
        None if kind == "List" => "write its items in its place".to_owned(),
        None => "a custom kind has an `apiVersion` such as `example.com/v1`".to_owned(),
    };
    Some(
        Diagnostic::error(format!("Kubernetes has no `{kind}` in `{api_version}`"))
            .at(&object.position)
            .hint(hint),
    )
}
