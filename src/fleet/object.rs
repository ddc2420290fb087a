//! Kubernetes objects of any kind, and the keys that identify them.

use std::fmt;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupKind {
    /// Empty for the core group.
    pub group: CompactString,
    pub kind: CompactString,
}

impl GroupKind {
    pub fn new(group: &str, kind: &str) -> Self {
        Self { group: group.into(), kind: kind.into() }
    }

    pub fn from_api_version(api_version: &str, kind: &str) -> Self {
        Self::new(api_version.split_once('/').map_or("", |(group, _)| group), kind)
    }

    /// For matching: `("apps", "Deployment")`.
    pub fn pair(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    pub fn is_namespace(&self) -> bool {
        self.pair() == ("", "Namespace")
    }

    pub fn is_crd(&self) -> bool {
        self.pair() == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_secret(&self) -> bool {
        self.pair() == ("", "Secret")
    }
}

/// An object's identity in one cluster. It has no version, as all versions show the same object.
/// A pass holds many copies of each, so short names take no allocation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectKey {
    #[serde(flatten)]
    pub kind: GroupKind,
    pub namespace: Option<CompactString>,
    pub name: CompactString,
}

/// Group, kind, namespace and name, to compare many objects without copying these.
pub type Identity<'a> = [&'a str; 4];

impl ObjectKey {
    pub fn identity(&self) -> Identity<'_> {
        [
            &self.kind.group,
            &self.kind.kind,
            self.namespace.as_deref().unwrap_or_default(),
            &self.name,
        ]
    }

    /// The pods of such an owner do not make a node count as used.
    pub fn is_on_every_node(&self) -> bool {
        matches!(self.kind.pair(), ("apps", "DaemonSet") | ("", "Node"))
    }

    /// That of the Namespace which it is in.
    pub fn namespace_key(&self) -> Option<Self> {
        Some(Self {
            kind: GroupKind::new("", "Namespace"),
            namespace: None,
            name: self.namespace.clone()?,
        })
    }

    /// Another object in the same namespace.
    #[must_use]
    pub fn sibling(&self, kind: GroupKind, name: &str) -> Self {
        Self { kind, namespace: self.namespace.clone(), name: name.into() }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind.kind, self.name),
            None => write!(f, "{} {}", self.kind.kind, self.name),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object(pub Value);

impl Object {
    pub fn api_version(&self) -> &str {
        json::text(&self.0["apiVersion"])
    }

    pub fn kind(&self) -> GroupKind {
        GroupKind::from_api_version(self.api_version(), json::text(&self.0["kind"]))
    }

    pub fn name(&self) -> &str {
        self.metadata("name").unwrap_or_default()
    }

    pub fn key(&self) -> ObjectKey {
        let namespace = self.metadata("namespace").map(Into::into);
        ObjectKey { kind: self.kind(), namespace, name: self.name().into() }
    }

    pub fn identity(&self) -> Identity<'_> {
        let (group, _) = self.api_version().split_once('/').unwrap_or_default();
        [
            group,
            json::text(&self.0["kind"]),
            self.metadata("namespace").unwrap_or_default(),
            self.name(),
        ]
    }

    /// A text field of `metadata`, unless it is absent or empty.
    pub fn metadata(&self, field: &str) -> Option<&str> {
        self.0["metadata"][field].as_str().filter(|text| !text.is_empty())
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][key].as_str()
    }

    pub fn at(&self, path: &[&str]) -> &Value {
        json::at(&self.0, path)
    }

    pub fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        *json::slot(&mut self.0, path) = value.into();
    }

    /// The entry of `status.conditions` with this type.
    pub fn condition(&self, name: &str) -> Option<&Value> {
        json::items(self.at(&["status", "conditions"])).iter().find(|entry| entry["type"] == name)
    }

    pub fn condition_holds(&self, name: &str) -> bool {
        self.condition(name).is_some_and(|condition| condition["status"] == "True")
    }

    /// Whether it is a Secret whose values SOPS has encrypted. No API server takes it so.
    pub fn is_encrypted(&self) -> bool {
        self.0["kind"] == "Secret" && !self.0["sops"].is_null()
    }

    /// The kind that this object defines, if it is a CustomResourceDefinition.
    pub fn defined_kind(&self) -> Option<GroupKind> {
        let (group, kind) = (self.at(&["spec", "group"]), self.at(&["spec", "names", "kind"]));
        self.kind().is_crd().then(|| GroupKind::new(json::text(group), json::text(kind)))
    }

    /// The kind that it defines, if that has no namespace.
    pub fn defined_cluster_wide(&self) -> Option<GroupKind> {
        self.defined_kind().filter(|_| self.at(&["spec", "scope"]) == "Cluster")
    }
}
