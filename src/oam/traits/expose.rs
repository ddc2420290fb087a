//! `expose`: a Service for the component's pods.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::fleet::Object;
use crate::oam::component::Context;
use crate::oam::components::ports::{self, Port, Protocol, ServiceType};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Expose {
    port: Option<Vec<u16>>,
    ports: Option<Vec<ExposedPort>>,
    #[serde(default)]
    r#type: ServiceType,
    annotations: Option<BTreeMap<String, String>>,
    match_labels: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExposedPort {
    port: u16,
    name: Option<String>,
    #[serde(default)]
    protocol: Protocol,
    node_port: Option<u16>,
}

pub fn apply(context: &mut Context, _: Option<&mut Object>) -> Option<()> {
    let expose: Expose = context.decode()?;
    let described = |ExposedPort { port, name, protocol, node_port }| {
        Port { port, name, protocol, node_port, ..Port::default() }.in_service(expose.r#type)
    };
    let numbered =
        |port: u16| json!({"name": format!("port-{port}"), "port": port, "targetPort": port});
    let ports: Vec<Value> = match (expose.ports, expose.port) {
        (Some(ports), _) => ports.into_iter().map(described).collect(),
        (None, numbers) => numbers.into_iter().flatten().map(numbered).collect(),
    };
    if context.properties.fields().iter().all(|(key, _)| !key.starts_with("port")) {
        context.error(
            &context.kind.position,
            "the `expose` trait names no port".into(),
            "add `properties: {port: [8080]}`",
        );
    }
    let mut service = context.manifest(ports::service(context.component, ports, expose.r#type));
    if let Some(annotations) = expose.annotations {
        service.object.set(&["metadata", "annotations"], json!(annotations));
    }
    if let Some(selector) = expose.match_labels {
        service.object.set(&["spec", "selector"], json!(selector));
    }
    context.output("service", service);
    Some(())
}
