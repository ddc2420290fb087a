//! `ref-objects`: copies of objects that the cluster has, in the namespace that a topology names.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::diagnostic::Diagnostic;
use crate::fleet::{Object, json};
use crate::oam::component::Context;
use crate::repo::{Located, Manifest, Query, Question};

/// How the labels and annotations begin that say who manages the original.
const OWNERS_MARKS: [&str; 6] = [
    "app.oam.dev/",
    "argocd.argoproj.io/",
    "helm.toolkit.",
    "kustomize.toolkit.",
    "meta.helm.sh/",
    "stowage.dev/",
];

#[derive(Deserialize)]
struct References {
    #[serde(default)]
    objects: Vec<Located<Reference>>,
    urls: Option<Located<IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    resource: Option<String>,
    group: Option<String>,
    api_version: Option<String>,
    kind: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    cluster: Option<String>,
    label_selector: Option<BTreeMap<String, String>>,
}

pub fn render(context: &mut Context) -> Option<Manifest> {
    let References { objects, urls } = context.decode()?;
    if let Some(urls) = urls {
        context.error(
            &urls.position,
            "objects are not fetched from `urls`".into(),
            "commit a copy",
        );
    }
    let mut copies = Vec::new();
    for Located { value, position } in objects {
        match find(context, value) {
            Ok(found) => copies.extend(
                found
                    .into_iter()
                    .map(|it| Manifest { object: it.into(), position: position.clone() }),
            ),
            Err(problem) => context.problems.push(problem.at(&position)),
        }
    }
    let mut copies = copies.into_iter();
    let first = copies.next()?;
    copies.zip(1..).for_each(|(it, index)| context.output(format!("objects-{index}"), it));
    Some(first)
}

fn find(context: &Context, it: Reference) -> Result<Vec<Object>, Diagnostic> {
    let kind = it.resource.or(it.kind).ok_or_else(|| {
        Diagnostic::error("this reference has no `resource`")
            .hint("add one such as `resource: secret`")
    })?;
    if let Some(cluster) = it.cluster.filter(|it| !it.is_empty() && it != "local") {
        let problem = Diagnostic::error(format!("there is no cluster `{cluster}` to read from"));
        return Err(problem.hint("a reconciler has one cluster, `local`"));
    }
    let labels = it.label_selector.unwrap_or_default();
    let query = Query {
        cluster: None,
        group: it.group.or(it
            .api_version
            .as_ref()
            .map(|it| it.split_once('/').unwrap_or_default().0.to_owned())),
        api_version: it.api_version,
        namespace: it.namespace.unwrap_or_else(|| context.home.to_owned()),
        name: it.name.or_else(|| labels.is_empty().then(|| context.component.to_owned())),
        kind,
        labels,
    };
    let what = format!("{} `{}`", query.kind, query.name.as_deref().unwrap_or("*"));
    let destination = context.destination;
    if destination.cluster.as_ref().is_none_or(|it| it.as_str() == "local")
        && destination.namespace.as_ref().is_none_or(|it| *it == query.namespace)
    {
        let problem = Diagnostic::warning(format!(
            "the {what} is left as it is, as it is not copied anywhere"
        ));
        return Err(problem.hint(
            "name another namespace in a `topology`; to manage the object, write it into Git",
        ));
    }
    let is_named = query.name.is_some();
    match context.outside.answers.ask(Question::Read(query))? {
        Value::Null => Err(Diagnostic::warning(format!("the {what} is left out here"))
            .hint("the reconciler copies it from the cluster")),
        found if is_named && json::items(found).is_empty() => {
            Err(Diagnostic::error(format!("the cluster has no {what}"))
                .hint("make it, or remove this reference"))
        }
        found => Ok(json::items(found).iter().map(copy_of).collect()),
    }
}

/// Without what belongs to the original alone.
fn copy_of(original: &Value) -> Object {
    let own = |field: &str| -> Value {
        let marks = original["metadata"][field].as_object().into_iter().flatten();
        let own = marks.filter(|(key, _)| !OWNERS_MARKS.iter().any(|it| key.starts_with(it)));
        own.map(|(key, value)| (key, value.clone())).collect()
    };
    let mut copy = Object(original.clone());
    let name = &original["metadata"]["name"];
    copy.set(
        &["metadata"],
        json!({"name": name, "labels": own("labels"), "annotations": own("annotations")}),
    );
    let allotted: &[&str] = match copy.kind().pair() {
        ("", "Service") if copy.at(&["spec", "clusterIP"]) != "None" => {
            &["clusterIP", "clusterIPs", "healthCheckNodePort"]
        }
        ("", "PersistentVolumeClaim") => &["volumeName"],
        _ => &[],
    };
    allotted.iter().for_each(|field| _ = json::remove(&mut copy.0, &["spec", field]));
    let ports = json::existing(&mut copy.0, &["spec", "ports"]).and_then(Value::as_array_mut);
    ports.into_iter().flatten().for_each(|port| _ = json::remove(port, &["nodePort"]));
    copy
}
