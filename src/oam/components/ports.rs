//! Ports of a container, and the Service in front of them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::oam::component::COMPONENT_LABEL;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    pub port: u16,
    pub container_port: Option<u16>,
    pub name: Option<String>,
    #[serde(default)]
    pub protocol: Protocol,
    #[serde(default)]
    pub expose: bool,
    pub node_port: Option<u16>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum ServiceType {
    #[default]
    #[serde(rename = "ClusterIP")]
    ClusterIp,
    NodePort,
    LoadBalancer,
}

impl Port {
    fn target(&self) -> u16 {
        self.container_port.unwrap_or(self.port)
    }

    fn name(&self) -> String {
        let suffix = match self.protocol {
            Protocol::Tcp => "",
            Protocol::Udp => "-udp",
            Protocol::Sctp => "-sctp",
        };
        self.name.clone().unwrap_or_else(|| format!("port-{}{suffix}", self.target()))
    }

    pub fn in_service(&self, service_type: ServiceType) -> Value {
        json!({
            "name": self.name(),
            "port": self.port,
            "targetPort": self.target(),
            "protocol": self.protocol,
            "nodePort": self.node_port.filter(|_| service_type == ServiceType::NodePort),
        })
    }
}

/// `single` is the older `port` property, which counts only without `ports`.
pub fn container_ports(ports: &[Port], single: Option<u16>) -> Option<Value> {
    if ports.is_empty() {
        return single.map(|port| json!([{"containerPort": port}]));
    }
    // Two service ports may share a target, but server-side apply refuses it twice in a container.
    let mut seen = BTreeSet::new();
    let distinct = ports.iter().filter(|port| seen.insert((port.target(), port.protocol)));
    Some(distinct.map(|port| json!({"name": port.name(), "containerPort": port.target(), "protocol": port.protocol})).collect())
}

pub fn exposing_service(
    component: &str,
    ports: &[Port],
    service_type: ServiceType,
) -> Option<Value> {
    let exposed: Vec<Value> =
        ports.iter().filter(|port| port.expose).map(|port| port.in_service(service_type)).collect();
    (!exposed.is_empty()).then(|| service(component, exposed, service_type))
}

pub fn service(component: &str, ports: Vec<Value>, service_type: ServiceType) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "spec": {"type": service_type, "selector": {COMPONENT_LABEL: component}, "ports": ports},
    })
}
