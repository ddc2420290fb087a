//! The part of a machine provider, whose machines are objects of the kind `Server`.

use serde_json::{Value, json};

use super::{Background, Run, STOWAGE, Scenario};

pub fn define_servers(scenario: &Scenario) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "servers.example.com"},
        "spec": {
            "group": "example.com", "scope": "Namespaced", "names": {"plural": "servers", "kind": "Server"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    scenario.create(&definition.to_string());
    scenario.kubectl(&["wait", "--for=condition=Established", "crd/servers.example.com"]).ok();
}

pub fn names(scenario: &Scenario, kind: &str) -> Value {
    scenario.get(kind)["items"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| it["metadata"]["name"].clone())
        .collect()
}

/// Under another name than the machine's, as clouds do.
pub fn delivered_node(machine: &str, cpu: &str) -> Value {
    let metadata =
        json!({"name": format!("ip-{machine}"), "labels": {"stowage.dev/machine": machine}});
    let status = json!({"allocatable": {"cpu": cpu, "memory": "8Gi", "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
}

/// A cluster with this machine as its node, and its kubeconfig where Cluster API would put it.
pub fn found(scenario: &Scenario, cluster: &str, machine: &str, cpu: &str) -> Background {
    let snapshot = format!("../{cluster}.json");
    scenario.write(&snapshot, json!({"items": [delivered_node(machine, cpu)]}).to_string());
    let mut command = scenario.command(STOWAGE);
    let sandbox = Background::start(
        scenario,
        command.args(["sandbox", "--snapshot", &snapshot]).env("TMPDIR", scenario.home()),
    );
    let flat =
        kubectl(scenario, &sandbox, &["config", "view", "--flatten", "--minify"]).ok().stdout;
    let (name, value) = (format!("{cluster}-kubeconfig"), format!("--from-literal=value={flat}"));
    scenario.kubectl(&["create", "secret", "generic", &name, &value]).ok();
    sandbox
}

pub fn kubectl(scenario: &Scenario, sandbox: &Background, arguments: &[&str]) -> Run {
    Run::of(scenario.command("kubectl").env("KUBECONFIG", sandbox.kubeconfig()).args(arguments))
}
