//! Keeps the values of Secrets out of everything that Stowage prints or commits.
//!
//! Stowage's own messages quote no values. This is for objects, and for what others say of them.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Diagnostic;

pub const HIDDEN: &str = "(hidden)";

/// Shorter values, such as `true` or `5432`, occur all over by chance. Hiding them outside their
/// Secret would garble the output and give them away by context.
const SHORTEST_SEARCHED: usize = 6;

/// Fields that say which object, image or path is meant. A Secret's `user: postgres` must not turn
/// the image `postgres:17` into `(hidden):17`.
const NAMING_FIELDS: [&str; 12] = [
    "apiVersion",
    "claimName",
    "image",
    "key",
    "kind",
    "mountPath",
    "name",
    "namespace",
    "secretName",
    "serviceAccountName",
    "serviceName",
    "type",
];
const NAMING_MAPS: [&str; 3] = ["labels", "matchLabels", "selector"];

pub struct Redactor {
    values: Result<AhoCorasick, aho_corasick::BuildError>,
}

impl Redactor {
    /// Learns the values of every Secret among `objects`.
    pub fn new<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut values = BTreeSet::new();
        let secrets = objects.into_iter().filter(|object| is_secret(object));
        for data in secrets.filter_map(|secret| secret["data"].as_object()) {
            for encoded in data.values().filter_map(Value::as_str) {
                let plain = BASE64_STANDARD.decode(encoded).unwrap_or_default();
                let plain = String::from_utf8_lossy(&plain).trim().to_owned();
                if plain.len() >= SHORTEST_SEARCHED {
                    // Servers quote values in their messages, which escapes them.
                    values.extend([encoded.to_owned(), plain.escape_debug().to_string(), plain]);
                }
            }
        }
        Self { values: AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(values) }
    }

    pub fn text(&self, text: &str) -> String {
        let Ok(values) = &self.values else { return HIDDEN.to_owned() };
        let mut shown = String::with_capacity(text.len());
        values.replace_all_with(text, &mut shown, |_, _, shown| {
            shown.push_str(HIDDEN);
            true
        });
        shown
    }

    pub fn problem(&self, problem: &Diagnostic) -> Diagnostic {
        let hint = problem.hint.as_deref().map(|hint| self.text(hint));
        Diagnostic { message: self.text(&problem.message), hint, ..problem.clone() }
    }

    /// A copy of `object` that is safe to show. A Secret keeps its keys.
    pub fn object(&self, object: &Value) -> Value {
        let mut shown = hide_secret_values(object);
        self.scrub(&mut shown, false);
        shown
    }

    /// `object`, for a document that may have Secrets anywhere in it.
    pub fn document(&self, document: &Value) -> Value {
        fn hide_all(value: &Value) -> Value {
            match hide_secret_values(value) {
                Value::Array(items) => items.iter().map(hide_all).collect(),
                Value::Object(fields) => {
                    fields.iter().map(|(key, it)| (key, hide_all(it))).collect()
                }
                plain => plain,
            }
        }
        self.object(&hide_all(document))
    }

    fn scrub(&self, value: &mut Value, is_payload: bool) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub(item, is_payload)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    let key = key.as_str();
                    let names = NAMING_MAPS.contains(&key)
                        || (field.is_string() && NAMING_FIELDS.contains(&key));
                    // Under these, users choose the keys, and `key` may well hold a key.
                    let is_payload = is_payload || matches!(key, "data" | "annotations");
                    if is_payload || !names {
                        self.scrub(field, is_payload);
                    }
                }
            }
            _ => {}
        }
    }
}

/// What a `Redactor` learns these values from.
pub fn secret_with(values: impl IntoIterator<Item = String>) -> Value {
    let data = values
        .into_iter()
        .enumerate()
        .map(|(key, it)| (key.to_string(), BASE64_STANDARD.encode(it)));
    serde_json::json!({"kind": "Secret", "data": data.collect::<Value>()})
}

/// A copy of `object` in which, if it is a Secret, every value is replaced.
pub fn hide_secret_values(object: &Value) -> Value {
    let mut shown = object.clone();
    for field in ["data", "stringData"].into_iter().filter(|_| is_secret(object)) {
        let values = shown.get_mut(field).and_then(Value::as_object_mut).into_iter().flatten();
        values.for_each(|(_, value)| *value = BASE64_STANDARD.encode(HIDDEN).into());
    }
    shown
}

/// Also with a slip in its `apiVersion`.
fn is_secret(object: &Value) -> bool {
    object["kind"] == "Secret"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secret(value: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "data": {"a": BASE64_STANDARD.encode(value)}})
    }

    #[test]
    fn hides_plain_encoded_and_quoted_values() {
        let redactor = Redactor::new([&secret("can\"ary\n")]);
        let text = r#"can"ary, "can\"ary" and Y2FuImFyeQo="#;
        assert_eq!(redactor.text(text), r#"(hidden), "(hidden)" and (hidden)"#);
    }

    #[test]
    fn hides_short_values_in_their_own_secret() {
        let pin = secret("42");
        assert_eq!(Redactor::new([&pin]).object(&pin), secret(HIDDEN));
    }

    #[test]
    fn follows_a_value_into_other_objects_but_leaves_names() {
        let redactor = Redactor::new([&secret("postgres")]);
        let object =
            json!({"image": "postgres:17", "args": ["-p=postgres"], "data": {"key": "postgres"}});
        let shown =
            json!({"image": "postgres:17", "args": ["-p=(hidden)"], "data": {"key": "(hidden)"}});
        assert_eq!(redactor.object(&object), shown);
    }
}
