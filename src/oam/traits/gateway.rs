//! `gateway`, `ingress` and `pure-ingress`: an Ingress, and but for the last a Service behind it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fleet::Object;
use crate::oam::component::{COMPONENT_LABEL, Context};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Gateway {
    /// By path.
    http: BTreeMap<String, u16>,
    domain: Option<String>,
    class: Option<String>,
    #[serde(default)]
    class_in_spec: bool,
    secret_name: Option<String>,
    gateway_host: Option<String>,
    name: Option<String>,
    #[serde(default)]
    path_type: PathType,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
    labels: Option<BTreeMap<String, String>>,
    existing_service_name: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
enum PathType {
    #[default]
    ImplementationSpecific,
    Prefix,
    Exact,
}

#[derive(Deserialize)]
struct Plain {
    domain: String,
    http: BTreeMap<String, u16>,
}

pub fn gateway(context: &mut Context, _: Option<&mut Object>) -> Option<()> {
    let mut gateway: Gateway = context.decode()?;
    gateway.class.get_or_insert("nginx".to_owned());
    gateway.emit(context);
    Some(())
}

pub fn ingress(context: &mut Context, _: Option<&mut Object>) -> Option<()> {
    let Plain { domain, http } = context.decode()?;
    let existing_service_name =
        (context.kind.value == "pure-ingress").then(|| context.component.to_owned());
    Gateway { domain: Some(domain), http, existing_service_name, ..Gateway::default() }
        .emit(context);
    Some(())
}

impl Gateway {
    fn emit(mut self, context: &mut Context) {
        let suffix = self.name.as_ref().map(|name| format!("-{name}")).unwrap_or_default();
        let name = format!("{}{suffix}", context.component);
        if self.existing_service_name.is_none() {
            let port = |port: &u16| json!({"name": format!("port-{port}"), "port": port, "targetPort": port});
            let ports: Value =
                BTreeSet::from_iter(self.http.values()).into_iter().map(port).collect();
            let spec = json!({"selector": {COMPONENT_LABEL: context.component}, "ports": ports});
            context.emit(format!("service{suffix}"), json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}));
        }
        let implied = [
            ("kubernetes.io/ingress.class", self.class.clone().filter(|_| !self.class_in_spec)),
            ("ingress.controller/host", self.gateway_host),
        ];
        for (key, value) in implied.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            self.annotations.entry(key.to_owned()).or_insert(value);
        }
        let service = self.existing_service_name.as_ref().unwrap_or(&name);
        let route = |(path, port)| json!({"path": path, "pathType": self.path_type, "backend": {"service": {"name": service, "port": {"number": port}}}});
        let hosts = self.domain.as_ref().map(|domain| [domain]);
        let ingress = json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "Ingress",
            "metadata": {"name": name, "labels": self.labels, "annotations": Some(&self.annotations).filter(|it| !it.is_empty())},
            "spec": {
                "ingressClassName": self.class.as_ref().filter(|_| self.class_in_spec),
                "tls": self.secret_name.as_ref().map(|secret| json!([{"hosts": hosts, "secretName": secret}])),
                "rules": [{"host": self.domain, "http": {"paths": self.http.iter().map(route).collect::<Value>()}}],
            },
        });
        context.emit(format!("ingress{suffix}"), ingress);
    }
}
