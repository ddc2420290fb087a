//! The objects that run a reconciler as a pod.

mod rights;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::cluster::Account;
use crate::fleet::{InstanceName, Object, SYSTEM_NAMESPACE, digest, json};

/// Where the pod has its files. It is also its home, in which libgit2 looks for `.ssh/known_hosts`.
const FOLDER: &str = "/run/stowage";
pub const KNOWN_HOSTS: &str = "known-hosts";
pub const AUTHORITIES: &str = "ca-file";
const CONTAINER: &str = "/spec/template/spec/containers/0";

/// All that decides which objects an installation has, and what they may do.
#[derive(Clone)]
pub struct Scope {
    pub name: InstanceName,
    pub namespace: Option<String>,
    pub account: Option<Account>,
}

pub struct Installation {
    pub scope: Scope,
    pub image: String,
    pub replicas: u16,
    /// Of `stowage run`, each as `--flag` or `--flag=value`.
    pub flags: Vec<String>,
    /// By the flag that names it.
    pub files: BTreeMap<String, File>,
}

pub enum File {
    Public(String),
    /// Without its content where the operator makes the Secret.
    Secret(Option<String>),
}

impl Scope {
    pub fn home(&self) -> &str {
        self.namespace.as_deref().unwrap_or(SYSTEM_NAMESPACE)
    }

    /// Of most of its objects.
    pub fn object_name(&self) -> String {
        format!("stowage-{}", self.name)
    }

    /// A webhook is a cluster-wide object.
    pub fn can_steer(&self) -> bool {
        self.namespace.is_none()
    }

    /// Every object that it may have, for finding them. Its rights come first.
    pub fn possible_objects(&self) -> Result<Vec<Object>> {
        let mut objects = rights::objects(self);
        objects.extend(self.can_steer().then(|| {
            Object(json!({
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": "MutatingWebhookConfiguration",
                "metadata": {"name": self.object_name()},
            }))
        }));
        objects.extend(["ConfigMap", "Secret"].map(|kind| self.holder(kind)));
        objects.extend(self.pod_objects()?);
        Ok(objects)
    }

    /// An empty ConfigMap or Secret for its files.
    pub fn holder(&self, kind: &str) -> Object {
        let metadata = json!({"name": self.object_name(), "namespace": self.home()});
        Object(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata}))
    }

    /// The Deployment is the last.
    fn pod_objects(&self) -> Result<Vec<Object>> {
        ensure!(self.object_name().len() <= 63, "as a pod, a --name has at most 55 characters");
        let text = include_str!("pod.yaml")
            .replace("$NAME", self.name.as_str())
            .replace("$HOME", self.home());
        Ok(serde_saphyr::from_multiple(&text)?)
    }
}

impl Installation {
    /// In the order in which they can be applied.
    pub fn objects(&self) -> Result<Vec<Object>> {
        let scope = &self.scope;
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": scope.home()}});
        let mut objects = Vec::from_iter(scope.namespace.is_none().then_some(Object(namespace)));
        let shared = objects.len();
        objects.extend(rights::objects(scope));
        objects.extend(self.holders());
        objects.extend(scope.pod_objects()?);
        objects.last_mut().into_iter().for_each(|deployment| self.complete(deployment));
        for object in &mut objects[shared..] {
            object.set(&["metadata", "labels", "app.kubernetes.io/name"], "stowage");
            object.set(&["metadata", "labels", "app.kubernetes.io/instance"], scope.name.as_str());
        }
        Ok(objects)
    }

    fn holders(&self) -> impl Iterator<Item = Object> {
        let (mut public, mut secret) = (None, None);
        for (key, file) in &self.files {
            match file {
                File::Public(text) => public
                    .get_or_insert_with(|| self.scope.holder("ConfigMap"))
                    .set(&["data", key], text.as_str()),
                File::Secret(Some(text)) => secret
                    .get_or_insert_with(|| self.scope.holder("Secret"))
                    .set(&["data", key], BASE64_STANDARD.encode(text)),
                File::Secret(None) => {}
            }
        }
        public.into_iter().chain(secret)
    }

    fn complete(&self, deployment: &mut Object) {
        deployment.set(&["spec", "replicas"], self.replicas);
        let mut push = |pointer: &str, value: Value| {
            let list = deployment.0.pointer_mut(pointer).and_then(Value::as_array_mut);
            list.into_iter().for_each(|list| list.push(value.clone()));
        };
        if !self.files.is_empty() {
            let projected = json!({"defaultMode": 0o440, "sources": self.sources()});
            push("/spec/template/spec/volumes", json!({"name": "files", "projected": projected}));
            push(
                &format!("{CONTAINER}/volumeMounts"),
                json!({"name": "files", "mountPath": FOLDER, "readOnly": true}),
            );
        }
        if let Some(File::Public(authorities)) = self.files.get(AUTHORITIES) {
            let variables = [
                ("SSL_CERT_FILE", format!("{FOLDER}/{AUTHORITIES}")),
                ("SSL_CERT_DIR", "/etc/ssl/certs".into()),
            ];
            for (name, value) in variables {
                push(&format!("{CONTAINER}/env"), json!({"name": name, "value": value}));
            }
            // Of all the files, only this and the signing key are read just once.
            let mark = ["spec", "template", "metadata", "annotations", "stowage.dev/authorities"];
            deployment.set(&mark, digest(authorities.as_bytes()));
        }
        if let Some(container) = deployment.0.pointer_mut(CONTAINER) {
            container["image"] = self.image.as_str().into();
            container["args"] = self.arguments().into();
        }
    }

    fn sources(&self) -> Vec<Value> {
        let source = |(kind, is_public): (&str, bool)| {
            let files =
                self.files.iter().filter(|(_, it)| matches!(it, File::Public(_)) == is_public);
            let items: Vec<Value> = files
                .map(|(key, _)| json!({"key": key, "path": if key == KNOWN_HOSTS { ".ssh/known_hosts" } else { key }}))
                .collect();
            (!items.is_empty())
                .then(|| json!({kind: {"name": self.scope.object_name(), "items": items}}))
        };
        [("configMap", true), ("secret", false)].into_iter().filter_map(source).collect()
    }

    pub fn arguments(&self) -> Vec<String> {
        // The kubelet would expand `$(NAME)`.
        let given = self.flags.iter().map(|flag| flag.replace('$', "$$"));
        let files =
            self.files.keys().filter(|key| ![KNOWN_HOSTS, AUTHORITIES].contains(&key.as_str()));
        let steering = [
            format!("--steer-url=https://{}.{}.svc", self.scope.object_name(), self.scope.home()),
            "--steer-listen=0.0.0.0:8443".to_owned(),
        ];
        let mut arguments = vec!["run".to_owned()];
        arguments.extend(given.chain(files.map(|key| format!("--{key}={FOLDER}/{key}"))));
        arguments.push("--listen=0.0.0.0:8080".to_owned());
        arguments.extend(steering.into_iter().filter(|_| self.scope.can_steer()));
        arguments
    }
}

/// The value of a flag in the Deployment of an installation.
pub fn flag_in<'a>(deployment: &'a Object, flag: &str) -> Option<&'a str> {
    let arguments = json::items(&deployment.0.pointer(CONTAINER)?["args"]).iter();
    arguments
        .filter_map(|it| it.as_str()?.strip_prefix("--")?.split_once('='))
        .find(|it| it.0 == flag)
        .map(|it| it.1)
}
