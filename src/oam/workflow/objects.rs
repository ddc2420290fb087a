//! The steps that apply one object of their own.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::diagnostic::Diagnostic;
use crate::fleet::{Object, json};
use crate::repo::{Decoder, Entries, Manifest, Node, schema_of};

pub const TYPES: [&str; 5] =
    ["apply-deployment", "apply-object", "export-data", "export2config", "export2secret"];

#[derive(Deserialize)]
#[expect(dead_code, reason = "the object is read as a node, to keep its positions")]
struct Verbatim {
    value: IgnoredAny,
}

#[derive(Deserialize)]
struct Deployment {
    image: String,
    replicas: Option<u32>,
    cmd: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    config_name: String,
    namespace: Option<String>,
    data: Option<Entries>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Secret {
    secret_name: String,
    namespace: Option<String>,
    r#type: Option<String>,
    data: Option<Entries>,
    kind: Option<SecretKind>,
    docker_registry: Option<Registry>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum SecretKind {
    Generic,
    DockerRegistry,
}

#[derive(Deserialize)]
struct Registry {
    username: String,
    password: String,
    server: String,
}

#[derive(Deserialize)]
struct Data {
    name: Option<String>,
    namespace: Option<String>,
    kind: Option<DataKind>,
    data: Option<Entries>,
}

#[derive(Deserialize)]
enum DataKind {
    ConfigMap,
    Secret,
}

/// In the order of `TYPES`.
pub fn schemas() -> [Value; 5] {
    let mut all = [
        schema_of::<Deployment>(),
        schema_of::<Verbatim>(),
        schema_of::<Data>(),
        schema_of::<Config>(),
        schema_of::<Secret>(),
    ];
    for (schema, kind) in all.iter_mut().zip(TYPES) {
        schema["properties"][place_key(kind)] = schema_of::<String>();
    }
    all
}

/// The property that says where the object goes.
pub fn place_key(kind: &str) -> &'static str {
    if kind == "export-data" { "topology" } else { "cluster" }
}

/// `properties` are without those that say where it goes.
pub fn make(
    kind: &str,
    application: &str,
    step: &str,
    properties: &Node,
    problems: &mut Vec<Diagnostic>,
) -> Option<Manifest> {
    let path = format!("{step}.properties");
    let decoder = Decoder::new(&path, problems);
    let holder = |kind: &str, name: &str, namespace: Option<String>, data: Option<Entries>| {
        let field = if kind == "Secret" { "stringData" } else { "data" };
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, field: data})
    };
    let mut object: Value = match kind {
        "apply-object" => {
            decoder.decode::<Verbatim>(properties)?;
            return Manifest::read(properties.get("value")?, problems);
        }
        "apply-deployment" => {
            let Deployment { image, replicas, cmd } = decoder.decode(properties)?;
            let labels = json!({"workflow.oam.dev/step-name": format!("{application}-{step}")});
            let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": step, "image": image, "command": cmd}]}});
            let spec = json!({"replicas": replicas.unwrap_or(1), "selector": {"matchLabels": labels}, "template": pod});
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": step}, "spec": spec})
        }
        "export2config" => {
            let Config { config_name, namespace, data } = decoder.decode(properties)?;
            holder("ConfigMap", &config_name, namespace, data)
        }
        "export2secret" => {
            let secret: Secret = decoder.decode(properties)?;
            let is_registry = secret.kind == Some(SecretKind::DockerRegistry);
            let mut object = holder("Secret", &secret.secret_name, secret.namespace, secret.data);
            object["type"] = secret
                .r#type
                .or(is_registry.then(|| "kubernetes.io/dockerconfigjson".into()))
                .into();
            if let Some(Registry { username, password, server }) =
                secret.docker_registry.filter(|_| is_registry)
            {
                let auth = BASE64_STANDARD.encode(format!("{username}:{password}"));
                let logins = json!({"auths": {server: {"username": username, "password": password, "auth": auth}}});
                *json::slot(&mut object, &["stringData", ".dockerconfigjson"]) =
                    logins.to_string().into();
            }
            object
        }
        _ => {
            let Data { name, namespace, kind, data } = decoder.decode(properties)?;
            let kind = if matches!(kind, Some(DataKind::Secret)) { "Secret" } else { "ConfigMap" };
            holder(kind, name.as_deref().unwrap_or(application), namespace, data)
        }
    };
    json::drop_nulls(&mut object);
    Some(Manifest { object: Object(object).into(), position: properties.position.clone() })
}
