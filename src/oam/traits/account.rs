//! `service-account`: the pod's account, and the roles that it is given.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::pod_template;
use crate::fleet::{Object, json};
use crate::oam::component::Context;

const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Deserialize)]
struct Account {
    name: String,
    #[serde(default)]
    create: bool,
    #[serde(default)]
    privileges: Vec<Privilege>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Privilege {
    verbs: Vec<String>,
    api_groups: Option<Vec<String>>,
    resources: Option<Vec<String>>,
    resource_names: Option<Vec<String>>,
    #[serde(rename = "nonResourceURLs")]
    non_resource_urls: Option<Vec<String>>,
    #[serde(default, skip_serializing)]
    scope: Scope,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Scope {
    #[default]
    Namespace,
    Cluster,
}

pub fn apply(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    let Account { name, create, privileges } = context.decode()?;
    *json::slot(pod_template(context, workload)?, &["spec", "serviceAccountName"]) =
        name.as_str().into();
    if create {
        context.emit(
            "service-account",
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}),
        );
    }
    let namespace = context.namespace;
    let roles = [
        (
            Scope::Cluster,
            "ClusterRole",
            "cluster-role",
            format!("{namespace}:{name}"),
            Some(namespace),
        ),
        (Scope::Namespace, "Role", "role", name.clone(), None),
    ];
    for (scope, kind, output, role, namespace) in roles {
        let rules: Vec<&Privilege> = privileges.iter().filter(|it| it.scope == scope).collect();
        if rules.is_empty() {
            continue;
        }
        let (version, metadata) = (format!("{RBAC}/v1"), json!({"name": role}));
        context.emit(
            output,
            json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}),
        );
        let binding = json!({
            "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        });
        context.emit(format!("{output}-binding"), binding);
    }
    Some(())
}
