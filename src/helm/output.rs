//! Reads what a chart prints, as leniently as Helm does.

use serde_json::Value;

use super::HOOK;
use crate::diagnostic::Diagnostic;
use crate::fleet::manner::{RECREATE, SHARED};
use crate::fleet::{Object, json, pod_template_path};
use crate::repo::{Node, TextFile, parse_generated};

pub fn parse(yaml: &str) -> Result<Vec<Object>, Diagnostic> {
    let file = TextFile { path: "its output".into(), text: yaml.to_owned() };
    let documents = parse_generated(&file).map_err(|it| {
        Diagnostic::error(format!("the chart cannot be read in {}", it.headline()))
            .hint("`helm template` prints that")
    })?;
    let items = documents.iter().flat_map(|it| match it.text_at(&["kind"]) {
        Some(kind)
            if kind.ends_with("List") && it.fields().iter().any(|(key, _)| key == "items") =>
        {
            it.get("items").map_or(&[][..], Node::items)
        }
        _ => std::slice::from_ref(it),
    });
    Ok(items.filter(|it| !it.fields().is_empty()).map(|it| tidy(Object(it.to_json()))).collect())
}

/// Templates leave many keys without a value, which to an apply would mean something.
fn tidy(mut object: Object) -> Object {
    let kind = object.kind();
    if pod_template_path(&kind).is_some() {
        json::drop_nulls(&mut object.0);
    }
    if let Value::Object(fields) = json::slot(&mut object.0, &["metadata"]) {
        fields.retain(|_, it| {
            !it.is_null() && it != "" && it.as_object().is_none_or(|it| !it.is_empty())
        });
    }
    for field in ["data", "stringData"].into_iter().filter(|_| kind.is_secret()) {
        let entries = json::existing(&mut object.0, &[field]).and_then(Value::as_object_mut);
        entries
            .into_iter()
            .flatten()
            .filter(|(_, it)| it.is_null())
            .for_each(|(_, it)| *it = "".into());
    }
    match kind.pair() {
        // Charts bring the definitions that they need, and so do their neighbours.
        _ if kind.is_crd() => object.set(&["metadata", "annotations", SHARED], "true"),
        // Under Helm, its name would have changed with the release's revision.
        ("batch", "Job") if object.annotation(HOOK).is_none() => {
            object.set(&["metadata", "annotations", RECREATE], "true")
        }
        _ => {}
    }
    object
}
