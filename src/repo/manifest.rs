//! One Kubernetes object from a file, checked as far as it can be without a cluster.

use std::collections::BTreeMap;

use k8s_openapi::api::{apps, autoscaling, batch, core, networking};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{Decoder, Node, foreign, kinds};
use crate::diagnostic::{Diagnostic, Position, Severity};
use crate::fleet::{Object, Shared};

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub object: Shared,
    pub position: Position,
}

impl Manifest {
    /// `None` if the node is not recognisably an object. The caller names it and calls `tidy`.
    pub fn read(node: &Node, problems: &mut Vec<Diagnostic>) -> Option<Self> {
        let (Some(api_version), Some(kind)) =
            (node.text_at(&["apiVersion"]), node.text_at(&["kind"]))
        else {
            let missing = if node.text_at(&["kind"]).is_some() { "apiVersion" } else { "kind" };
            let problem = Diagnostic::error(format!("this object has no `{missing}`"))
                .hint("add it, or list the file in .stowageignore if it is not for Kubernetes");
            problems.push(problem.at(&node.position));
            return None;
        };
        if let Some(problem) = foreign::unsupported_document(node)
            .or_else(|| kinds::unknown_kind(api_version, kind, node))
        {
            problems.push(problem);
            return None;
        }
        check_fields(api_version, kind, node, problems);
        Some(Self { object: Object(node.to_json()).into(), position: node.position.clone() })
    }
}

/// Checks the kinds that people write most against their schemas. The API server checks the rest.
fn check_fields(api_version: &str, kind: &str, node: &Node, problems: &mut Vec<Diagnostic>) {
    fn check<T: serde::de::DeserializeOwned>(node: &Node, problems: &mut Vec<Diagnostic>) {
        Decoder::new("", problems).decode::<T>(node);
    }
    let check = match (api_version, kind) {
        ("apps/v1", "DaemonSet") => check::<apps::v1::DaemonSet>,
        ("apps/v1", "Deployment") => check::<apps::v1::Deployment>,
        ("apps/v1", "StatefulSet") => check::<apps::v1::StatefulSet>,
        ("autoscaling/v2", "HorizontalPodAutoscaler") => {
            check::<autoscaling::v2::HorizontalPodAutoscaler>
        }
        ("batch/v1", "CronJob") => check::<batch::v1::CronJob>,
        ("batch/v1", "Job") => check::<batch::v1::Job>,
        ("networking.k8s.io/v1", "Ingress") => check::<networking::v1::Ingress>,
        ("v1", "ConfigMap") => check::<core::v1::ConfigMap>,
        ("v1", "PersistentVolumeClaim") => check::<core::v1::PersistentVolumeClaim>,
        ("v1", "Pod") => check::<core::v1::Pod>,
        ("v1", "Secret") => check_secret,
        ("v1", "Service") => check::<core::v1::Service>,
        _ => |node: &Node, problems: &mut Vec<Diagnostic>| {
            Decoder::new("metadata", problems)
                .decode::<ObjectMeta>(&node.field_or_empty("metadata"));
        },
    };
    check(node, problems);
}

/// Stricter than for other kinds: a value under an unknown key would not be known as secret.
fn check_secret(node: &Node, problems: &mut Vec<Diagnostic>) {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    #[expect(dead_code, reason = "decoded only for the mistakes that it finds")]
    struct Secret {
        api_version: String,
        kind: String,
        metadata: Option<ObjectMeta>,
        r#type: Option<String>,
        immutable: Option<bool>,
        data: Option<Entries>,
        string_data: Option<Entries>,
        sops: Option<serde::de::IgnoredAny>,
    }
    let mut found = Vec::new();
    Decoder::new("", &mut found).decode::<Secret>(node);
    let as_error = |problem| Diagnostic { severity: Severity::Error, ..problem };
    problems.extend(found.into_iter().map(as_error));
}

/// The keys and values of a Secret or a ConfigMap.
#[derive(Deserialize, Serialize)]
#[serde(try_from = "BTreeMap<String, Option<String>>")]
pub struct Entries(pub BTreeMap<String, String>);

impl TryFrom<BTreeMap<String, Option<String>>> for Entries {
    type Error = &'static str;

    /// `{password:abc}` and `{password: a,b}` both turn a value into a key, so no key is named.
    fn try_from(entries: BTreeMap<String, Option<String>>) -> Result<Self, Self::Error> {
        let entries: Option<_> =
            entries.into_iter().map(|(key, value)| Some((key, value?))).collect();
        entries
            .map(Self)
            .ok_or("has a key without a value; put a space after each `:` and each value in quotes")
    }
}
