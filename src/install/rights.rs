//! What the reconciler's own ServiceAccount may do.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Scope;
use crate::fleet::Object;

const RBAC: &str = "rbac.authorization.k8s.io";

/// Each role, and then its binding.
pub fn objects(scope: &Scope) -> Vec<Object> {
    // Two namespaces may each have a reconciler of one name.
    let name = format!("stowage:{}:{}", scope.home(), scope.name);
    let subject =
        json!({"kind": "ServiceAccount", "name": scope.object_name(), "namespace": scope.home()});
    let pair = |(namespace, rules): (Option<&str>, Vec<Value>)| {
        let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
        let mut metadata = json!({"name": name});
        namespace.into_iter().for_each(|namespace| metadata["namespace"] = namespace.into());
        let version = format!("{RBAC}/v1");
        [
            json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}),
            json!({
                "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata,
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name}, "subjects": [subject],
            }),
        ]
    };
    rules(scope).into_iter().flat_map(pair).map(Object).collect()
}

/// By the namespace in which they hold, or `None` for all.
fn rules(scope: &Scope) -> BTreeMap<Option<&str>, Vec<Value>> {
    let everything = rule("*", "*", "*");
    let mut rules: BTreeMap<Option<&str>, Vec<Value>> = BTreeMap::new();
    let mut allow = |namespace, rule| rules.entry(namespace).or_default().push(rule);
    let home = Some(scope.home());
    match (&scope.account, &scope.namespace) {
        (None, None) => {
            // Without this it could not make a role that has it.
            let paths = json!({"nonResourceURLs": ["*"], "verbs": ["*"]});
            return [(None, vec![everything, paths])].into();
        }
        (None, Some(_)) => allow(home, everything),
        (Some(account), _) => {
            allow(
                Some(&account.namespace),
                only(&account.name, rule("", "serviceaccounts", "impersonate")),
            );
            allow(home, rule("", "configmaps", "get list watch create update delete"));
            allow(home, rule("", "secrets", "create"));
            for key in ["signing-key", "seal-key"] {
                allow(home, only(&format!("{key}-{}", scope.name), rule("", "secrets", "get")));
            }
            allow(home, rule("coordination.k8s.io", "leases", "get create update"));
            allow(home, rule("", "pods", "patch"));
            allow(scope.namespace.as_deref(), rule("", "events", "create"));
        }
    }
    if scope.can_steer() {
        let webhooks = rule(
            "admissionregistration.k8s.io",
            "mutatingwebhookconfigurations",
            "get create patch",
        );
        allow(None, only(&scope.object_name(), webhooks));
        // The dry run that tries the webhook.
        allow(Some("default"), rule("", "pods", "create patch"));
        // The inventories of other reconcilers, before a namespace or a definition is pruned.
        allow(None, rule("", "configmaps", "get list"));
    }
    let planning = [
        ("", "limitranges namespaces nodes persistentvolumeclaims persistentvolumes pods"),
        ("apps", "daemonsets deployments statefulsets"),
        ("autoscaling", "horizontalpodautoscalers"),
        ("batch", "jobs"),
        ("node.k8s.io", "runtimeclasses"),
        ("scheduling.k8s.io", "priorityclasses"),
        ("storage.k8s.io", "storageclasses"),
    ];
    planning
        .into_iter()
        .for_each(|(group, kinds)| allow(None, rule(group, kinds, "get list watch")));
    let rivals = [
        ("argoproj.io core.oam.dev", "applications"),
        ("helm.toolkit.fluxcd.io", "helmreleases"),
        ("kustomize.toolkit.fluxcd.io", "kustomizations"),
    ];
    rivals.into_iter().for_each(|(groups, kinds)| allow(None, rule(groups, kinds, "list")));
    rules
}

fn rule(groups: &str, resources: &str, verbs: &str) -> Value {
    let [groups, resources, verbs] =
        [groups, resources, verbs].map(|it| Vec::from_iter(it.split(' ')));
    json!({"apiGroups": groups, "resources": resources, "verbs": verbs})
}

fn only(name: &str, mut rule: Value) -> Value {
    rule["resourceNames"] = json!([name]);
    rule
}
