//! A release as it is asked for, by a `helmchart` component, a HelmRelease or a chart's own folder.

use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::diagnostic::{Diagnostic, Position};
use crate::fleet::is_dns_label;
use crate::repo::Pull;

#[derive(Clone, Debug)]
pub struct Order {
    pub name: String,
    pub namespace: String,
    /// What others call it in `needs`.
    pub known_as: Option<String>,
    pub source: Source,
    /// The namespace and name of a Secret with the login for the source.
    pub login: Option<(String, String)>,
    /// Files of the chart, which take the place of its `values.yaml`.
    pub values_files: Vec<String>,
    pub values_from: Vec<ValuesFrom>,
    pub values: Value,
    /// Each is built over the objects that are no hooks.
    pub kustomizations: Vec<Value>,
    pub includes_crds: bool,
    pub creates_namespace: bool,
    /// On an install, and on an upgrade.
    pub runs_hooks: [bool; 2],
    /// Whether the hooks after the objects wait for their health.
    pub waits: bool,
    pub is_suspended: bool,
    /// The releases that must be healthy before this one changes.
    pub needs: Vec<String>,
    pub position: Position,
}

#[derive(Clone, Debug)]
pub enum Source {
    /// A folder, from the repository's top.
    Folder(String),
    /// A folder, from the watched one.
    Watched(String),
    Remote(Pull),
}

#[derive(Clone, Debug)]
pub struct ValuesFrom {
    pub kind: ValuesKind,
    pub namespace: String,
    pub name: String,
    pub key: Option<String>,
    /// With it, the key holds one value and not a YAML file.
    pub target_path: Option<String>,
    pub is_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum ValuesKind {
    ConfigMap,
    Secret,
}

#[derive(Deserialize)]
pub struct Reference {
    pub name: String,
    pub namespace: Option<String>,
}

impl Order {
    pub fn new(name: &str, namespace: &str, source: Source, position: &Position) -> Self {
        Self {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            known_as: None,
            source,
            login: None,
            values_files: Vec::new(),
            values_from: Vec::new(),
            values: json!({}),
            kustomizations: Vec::new(),
            includes_crds: true,
            creates_namespace: false,
            runs_hooks: [true; 2],
            waits: true,
            is_suspended: false,
            needs: Vec::new(),
            position: position.clone(),
        }
    }

    pub(super) fn check(&self) -> Result<(), Diagnostic> {
        let (wrong, what, most) = match self {
            Self { name, .. } if name.len() > 53 || !name.split('.').all(is_dns_label) => {
                (name, "release", 53)
            }
            Self { namespace, .. } if !is_dns_label(namespace) => (namespace, "namespace", 63),
            _ => return Ok(()),
        };
        let problem = Diagnostic::error(format!("`{wrong}` cannot be the name of a {what}"));
        Err(problem.hint(format!("use at most {most} lower-case letters, digits and `-`")))
    }
}

impl Source {
    /// Of a chart in a registry, or of its archive.
    pub fn at(url: &str, version: Option<&str>) -> Result<Self, Diagnostic> {
        let parts = url.trim_end_matches('/').rsplit_once('/');
        match parts.filter(|_| url.starts_with("oci://") || url.ends_with("gz")) {
            Some((source, chart)) => {
                Self::remote(source, chart, version.filter(|_| !url.ends_with("gz")))
            }
            None => Err(Diagnostic::error("this says not where the chart is")
                .hint("add its repository, or write oci://…, the URL of a .tgz file, or ./folder")),
        }
    }

    pub fn remote(source: &str, chart: &str, version: Option<&str>) -> Result<Self, Diagnostic> {
        let is_sound = |url: Url| {
            ["http", "https", "oci"].contains(&url.scheme())
                && url.has_host()
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().or(url.fragment()).is_none()
                && source.starts_with(url.scheme())
        };
        if !Url::parse(source).is_ok_and(is_sound) {
            return Err(Diagnostic::error("this is no address of charts")
                .hint("write https://… or oci://…, with no query, and keep a login in a Secret"));
        }
        let is_plain = |part: &str| {
            part.starts_with(|it: char| it.is_ascii_alphanumeric())
                && part.chars().all(|it| it.is_ascii_alphanumeric() || "-_.+:@".contains(it))
        };
        if !chart.split('/').all(is_plain) {
            return Err(Diagnostic::error(format!("`{chart}` cannot be the name of a chart"))
                .hint("write its name in that repository"));
        }
        Ok(Self::Remote(Pull {
            source: source.trim_end_matches('/').to_owned(),
            chart: chart.to_owned(),
            version: version.filter(|it| !["", "*", "latest"].contains(it)).map(str::to_owned),
            is_plain_http: false,
            login: None,
        }))
    }
}
