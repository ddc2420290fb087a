//! `storage`: volumes for the main container, and the claims, ConfigMaps and Secrets behind them.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{
    TypedLocalObjectReference, TypedObjectReference, VolumeResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{containers, pod_template};
use crate::fleet::{Object, json};
use crate::oam::component::Context;
use crate::oam::components::volumes::{Item, Medium, Projection, Source, Volumes};
use crate::repo::Entries;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Storage {
    pvc: Vec<Claim>,
    config_map: Vec<Keys>,
    secret: Vec<Keys>,
    empty_dir: Vec<EmptyDir>,
    host_path: Vec<HostPath>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claim {
    name: String,
    mount_path: String,
    sub_path: Option<String>,
    #[serde(default)]
    mount_only: bool,
    volume_mode: Option<String>,
    volume_name: Option<String>,
    access_modes: Option<Vec<String>>,
    storage_class_name: Option<String>,
    #[serde(default)]
    resources: VolumeResourceRequirements,
    data_source: Option<TypedLocalObjectReference>,
    data_source_ref: Option<TypedObjectReference>,
    selector: Option<LabelSelector>,
}

/// A ConfigMap or a Secret.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Keys {
    name: String,
    mount_path: Option<String>,
    sub_path: Option<String>,
    #[serde(default)]
    mount_only: bool,
    mount_to_env: Option<Variable>,
    #[serde(default)]
    mount_to_envs: Vec<Variable>,
    default_mode: Option<u16>,
    items: Option<Vec<Item>>,
    data: Option<Entries>,
    string_data: Option<Entries>,
    #[expect(dead_code, reason = "Kubernetes mounts these volumes read-only in any case")]
    read_only: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Variable {
    env_name: String,
    #[serde(rename = "configMapKey", alias = "secretKey")]
    key: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EmptyDir {
    name: String,
    mount_path: String,
    sub_path: Option<String>,
    #[serde(default)]
    medium: Medium,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HostPath {
    name: String,
    path: String,
    mount_path: String,
    r#type: Option<String>,
}

/// What the trait adds, gathered before the workload is touched.
#[derive(Default)]
struct Additions {
    volumes: Volumes,
    variables: Vec<Value>,
    objects: Vec<(String, Value)>,
}

pub fn apply(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    let storage: Storage = context.decode()?;
    let mut added = Additions::default();
    storage.pvc.iter().for_each(|claim| added.claim(claim));
    storage
        .config_map
        .iter()
        .for_each(|keys| added.keys(keys, "ConfigMap", "configMapKeyRef", Source::ConfigMap));
    storage
        .secret
        .iter()
        .for_each(|keys| added.keys(keys, "Secret", "secretKeyRef", Source::Secret));
    for EmptyDir { name, mount_path, sub_path, medium } in &storage.empty_dir {
        added.volumes.mount(
            &format!("emptydir-{name}"),
            Source::EmptyDir(*medium),
            mount_path,
            sub_path.as_deref(),
        );
    }
    for HostPath { name, path, mount_path, r#type } in &storage.host_path {
        let source = Source::HostPath { path, kind: r#type.as_deref().or(Some("Directory")) };
        added.volumes.mount(&format!("hostpath-{name}"), source, mount_path, None);
    }
    // A volume that is mounted at two paths is listed twice.
    let mut seen = BTreeSet::new();
    for (volume, object) in
        added.objects.into_iter().filter(|(_, object)| seen.insert(object.to_string()))
    {
        context.output(volume, context.manifest(object));
    }
    let template = pod_template(context, workload)?;
    added.volumes.add_to(template);
    json::append(containers(template)?.first_mut()?, &["env"], added.variables);
    Some(())
}

impl Additions {
    fn claim(&mut self, claim: &Claim) {
        let volume = format!("pvc-{}", claim.name);
        let mode = claim.volume_mode.as_deref().unwrap_or("Filesystem");
        let source = Source::Claim(&claim.name);
        match mode {
            "Block" => self.volumes.attach_device(&volume, source, &claim.mount_path),
            _ => self.volumes.mount(&volume, source, &claim.mount_path, claim.sub_path.as_deref()),
        }
        let mut resources = claim.resources.clone();
        resources
            .requests
            .get_or_insert_default()
            .entry("storage".into())
            .or_insert(Quantity("8Gi".into()));
        let object = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": claim.name},
            "spec": {
                "accessModes": claim.access_modes.clone().unwrap_or_else(|| vec!["ReadWriteOnce".into()]),
                "volumeMode": mode,
                "volumeName": claim.volume_name,
                "storageClassName": claim.storage_class_name,
                "resources": resources,
                "dataSource": claim.data_source,
                "dataSourceRef": claim.data_source_ref,
                "selector": claim.selector,
            },
        });
        self.objects.extend((!claim.mount_only).then_some((volume, object)));
    }

    fn keys<'a>(
        &mut self,
        keys: &'a Keys,
        kind: &str,
        reference: &str,
        source: fn(&'a str, Projection<'a>) -> Source<'a>,
    ) {
        let volume = format!("{}-{}", kind.to_lowercase(), keys.name);
        if let Some(path) = &keys.mount_path {
            let source = source(&keys.name, (keys.default_mode, &keys.items));
            self.volumes.mount(&volume, source, path, keys.sub_path.as_deref());
        }
        self.variables.extend(keys.mount_to_env.iter().chain(&keys.mount_to_envs).map(
            |variable| {
                let value_from = json!({reference: {"name": keys.name, "key": variable.key}});
                json!({"name": variable.env_name, "valueFrom": value_from})
            },
        ));
        let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": keys.name}, "data": keys.data});
        // To a ConfigMap all data is plain text.
        let plain = if kind == "Secret" { "stringData" } else { "data" };
        for (key, value) in keys.string_data.iter().flat_map(|entries| &entries.0) {
            *json::slot(&mut object, &[plain, key]) = value.as_str().into();
        }
        self.objects.extend((!keys.mount_only).then_some((volume, object)));
    }
}
