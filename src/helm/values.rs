//! Merges a release's values: the chart's files, then ConfigMaps and Secrets, then what is written, then single values.

use serde_json::{Value, json};

use super::shelf::Lookup;
use super::{Source, ValuesFrom, ValuesKind, Work, chart};
use crate::diagnostic::Diagnostic;
use crate::repo::{ChartFiles, Node, TextFile, parse_yaml, resolve};

impl Work<'_, '_> {
    /// As they are, and with other texts in place of those from Secrets.
    pub(super) fn values(&mut self, files: &ChartFiles) -> Result<[Value; 2], Diagnostic> {
        let real = self.merged(files, |it| it)?;
        Ok([
            real.clone(),
            if self.secrets.is_empty() { real } else { self.merged(files, disguise)? },
        ])
    }

    fn merged(
        &mut self,
        files: &ChartFiles,
        of_secret: fn(Value) -> Value,
    ) -> Result<Value, Diagnostic> {
        let (order, mut values, mut singles) = (self.order, json!({}), Vec::new());
        for written in &order.values_files {
            let path = resolve("", written).unwrap_or_default();
            // Flux counts from the repository's top.
            let inside = match &order.source {
                Source::Folder(folder) => {
                    resolve("", folder).and_then(|it| path.strip_prefix(&format!("{it}/")))
                }
                _ => None,
            };
            let path = Some(inside.unwrap_or(&path))
                .filter(|it| files.contains_key(*it))
                .ok_or_else(|| {
                    Diagnostic::error(format!("the chart has no file `{written}`"))
                        .hint("keep `valuesFiles` in its folder")
                })?;
            merge(&mut values, chart::document(files, path)?);
        }
        for source in &order.values_from {
            let Some(text) = self.text_of(source)? else { continue };
            let mut found = match &source.target_path {
                Some(_) => single(&text),
                None => whole(source, text)?,
            };
            if source.kind == ValuesKind::Secret {
                add_leaves(&found, &mut self.secrets);
                found = of_secret(found);
            }
            match &source.target_path {
                Some(path) => singles.push((path, found)),
                None => merge(&mut values, found),
            }
        }
        merge(&mut values, order.values.clone());
        let mut values = Node::from_json(&values, &order.position);
        for (path, value) in singles {
            values.put(path, Node::from_json(&value, &order.position)).ok_or_else(|| {
                Diagnostic::error(format!("`{path}` is no path in the values"))
                    .hint("write one such as `db.users[0].password`")
            })?;
        }
        Ok(values.to_json())
    }

    fn text_of(&mut self, source: &ValuesFrom) -> Result<Option<String>, Diagnostic> {
        let ValuesFrom { kind, namespace, name, key, is_optional, .. } = source;
        let (kind, key) = (format!("{kind:?}"), key.as_deref().unwrap_or("values.yaml"));
        let missing = match self.shelf.entries(&kind, namespace, name)? {
            Lookup::Found(entries) if entries.contains_key(key) => {
                return Ok(entries.get(key).cloned());
            }
            Lookup::Found(_) => format!("the {kind} `{name}` has no key `{key}`"),
            Lookup::Absent if *is_optional => return Ok(None),
            Lookup::Absent => format!(
                "there is no {kind} `{name}` in {namespace}, neither in Git nor in the cluster"
            ),
            Lookup::Unknown => {
                self.note_gap(&kind, name);
                return Ok(None);
            }
        };
        Err(Diagnostic::error(missing).hint("add it, or correct `valuesFrom`"))
    }

    pub(super) fn note_gap(&mut self, kind: &str, name: &str) {
        let problem =
            Diagnostic::warning(format!("the chart is rendered here without the {kind} `{name}`"));
        self.gaps.push(problem.hint("the reconciler decrypts it, or reads it from the cluster"));
    }
}

fn whole(source: &ValuesFrom, text: String) -> Result<Value, Diagnostic> {
    let documents = parse_yaml(&TextFile { path: "".into(), text }).ok();
    let values = documents.map(|it| it.first().map(Node::to_json).unwrap_or_default());
    values.filter(|it| it.is_object() || it.is_null()).ok_or_else(|| {
        Diagnostic::error(format!(
            "the values in the {:?} `{}` are no YAML map",
            source.kind, source.name
        ))
        .hint("correct them; for a single value, give a `targetPath`")
    })
}

/// As `helm --set` reads it, unless it is in quotes.
fn single(text: &str) -> Value {
    let unquoted =
        ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    let typed = serde_json::from_str(text).ok().filter(|it: &Value| it.is_boolean() || it.is_i64());
    unquoted.map(Value::from).or(typed).unwrap_or_else(|| text.into())
}

/// A null stays, since it removes the chart's default.
fn merge(values: &mut Value, more: Value) {
    let (Value::Object(fields), Value::Object(more)) = (values, more) else { return };
    for (key, value) in more {
        match fields.get_mut(&key).filter(|it| it.is_object() && value.is_object()) {
            Some(inner) => merge(inner, value),
            None => _ = fields.insert(key, value),
        }
    }
}

/// Each letter and digit becomes another of its kind. A small number is a count or a port, and stays.
fn disguise(value: Value) -> Value {
    let other = |it: char| match it {
        '9' => '1',
        'f' | 'z' => 'a',
        'F' | 'Z' => 'A',
        _ if it.is_ascii_alphanumeric() => char::from(it as u8 + 1),
        _ => it,
    };
    match value {
        Value::Object(fields) => fields.into_iter().map(|(key, it)| (key, disguise(it))).collect(),
        Value::Array(items) => items.into_iter().map(disguise).collect(),
        Value::String(text) => text.chars().map(other).collect::<String>().into(),
        other => other
            .as_u64()
            .filter(|it| *it > u64::from(u16::MAX))
            .map_or(other, |it| (it / 3 * 2).into()),
    }
}

/// Those of an object that a chart can fill with anything.
pub(super) fn add_free_texts(value: &Value, all: &mut Vec<String>) {
    for (key, field) in value.as_object().into_iter().flatten() {
        match key.as_str() {
            "annotations" | "args" | "command" | "data" | "value" => add_leaves(field, all),
            _ => add_free_texts(field, all),
        }
    }
    value.as_array().into_iter().flatten().for_each(|it| add_free_texts(it, all));
}

fn add_leaves(value: &Value, all: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields.values().for_each(|it| add_leaves(it, all)),
        Value::Array(items) => items.iter().for_each(|it| add_leaves(it, all)),
        Value::String(text) if !text.is_empty() => all.push(text.clone()),
        Value::Number(number) => all.push(number.to_string()),
        _ => {}
    }
}
