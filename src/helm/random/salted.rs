//! A salted hash looks random, but must follow its password when Git changes that.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// Each takes some 50 ms to try.
const MOST_TRIED: usize = 24;

/// Whether the fresh text has a bcrypt hash of one of the `given` values, and the live one does not.
pub fn is_of_other_password(fresh: &str, live: &str, given: &[&Value]) -> bool {
    /// With a cost that is safe to try.
    static HASH: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\$2[aby]\$(0\d|1[012])\$[./A-Za-z0-9]{53}").ok());
    let hash = |text| Some(HASH.as_ref()?.find(text)?.as_str());
    let Some((fresh, live)) = hash(fresh).zip(hash(live)) else { return false };
    let mut texts = Vec::new();
    given.iter().for_each(|it| add_texts("", it, &mut texts));
    texts.sort_by_key(|(key, _)| {
        !["pass", "pw", "secret", "token"].iter().any(|it| key.to_lowercase().contains(it))
    });
    let fits = |password: &str, hash| bcrypt::verify(password, hash).unwrap_or(false);
    let password = texts.iter().take(MOST_TRIED).find(|(_, it)| fits(it, fresh));
    password.is_some_and(|(_, it)| !fits(it, live))
}

/// Each with its key.
fn add_texts<'a>(key: &'a str, value: &'a Value, all: &mut Vec<(&'a str, &'a str)>) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, it)| add_texts(key, it, all)),
        Value::Array(items) => items.iter().for_each(|it| add_texts(key, it, all)),
        Value::String(text) if !text.is_empty() => all.push((key, text)),
        _ => {}
    }
}
