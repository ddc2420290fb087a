//! Volumes of a pod, and where its main container mounts them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fleet::json;

/// What a component or a trait adds to a pod template.
#[derive(Default)]
pub struct Volumes {
    volumes: Vec<Value>,
    mounts: Vec<Value>,
    devices: Vec<Value>,
}

pub enum Source<'a> {
    Claim(&'a str),
    ConfigMap(&'a str, Projection<'a>),
    Secret(&'a str, Projection<'a>),
    EmptyDir(Medium),
    HostPath { path: &'a str, kind: Option<&'a str> },
}

/// How the keys of a ConfigMap or Secret become files: their default mode, and which of them.
pub type Projection<'a> = (Option<u16>, &'a Option<Vec<Item>>);

#[derive(Deserialize, Serialize)]
pub struct Item {
    key: String,
    path: String,
    #[serde(default = "Item::default_mode")]
    mode: u16,
}

impl Item {
    fn default_mode() -> u16 {
        0o777
    }
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub enum Medium {
    #[default]
    #[serde(rename = "")]
    Disk,
    Memory,
}

impl Volumes {
    pub fn mount(&mut self, name: &str, source: Source, path: &str, sub_path: Option<&str>) {
        self.declare(name, source);
        self.mounts.push(json!({"name": name, "mountPath": path, "subPath": sub_path}));
    }

    /// Adds to the last mount.
    pub fn qualify(&mut self, read_only: Option<bool>, propagation: Option<&str>) {
        if let Some(mount) = self.mounts.last_mut() {
            json_patch::merge(
                mount,
                &json!({"readOnly": read_only, "mountPropagation": propagation}),
            );
        }
    }

    pub fn attach_device(&mut self, name: &str, source: Source, path: &str) {
        self.declare(name, source);
        self.devices.push(json!({"name": name, "devicePath": path}));
    }

    fn declare(&mut self, name: &str, source: Source) {
        let projected = |name_field: &str, name: &str, (mode, items): Projection| json!({name_field: name, "defaultMode": mode.unwrap_or(0o644), "items": items});
        let (field, source) = match source {
            Source::Claim(claim) => ("persistentVolumeClaim", json!({"claimName": claim})),
            Source::ConfigMap(name, projection) => {
                ("configMap", projected("name", name, projection))
            }
            Source::Secret(name, projection) => {
                ("secret", projected("secretName", name, projection))
            }
            Source::EmptyDir(medium) => ("emptyDir", json!({"medium": medium})),
            Source::HostPath { path, kind } => ("hostPath", json!({"path": path, "type": kind})),
        };
        self.volumes.push(json!({"name": name, field: source}));
    }

    pub fn add_to(mut self, template: &mut Value) {
        // One volume can be mounted twice, but is declared once.
        let declared = json::items(&template["spec"]["volumes"]).iter();
        let mut names: BTreeSet<String> =
            declared.map(|volume| volume["name"].to_string()).collect();
        self.volumes.retain(|volume| names.insert(volume["name"].to_string()));
        json::append(template, &["spec", "volumes"], self.volumes);
        if let Some(main) =
            json::existing(template, &["spec", "containers"]).and_then(|all| all.get_mut(0))
        {
            json::append(main, &["volumeMounts"], self.mounts);
            json::append(main, &["volumeDevices"], self.devices);
        }
    }
}
