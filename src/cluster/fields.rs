//! Sets of fields, as `managedFields` has them and as users name them.

use serde_json::Value;

use crate::fleet::json;

/// Gathers what `object` has in these fields. A list counts whole.
pub fn values_of<'a>(object: &'a Value, fields: &Value, values: &mut Vec<&'a Value>) {
    let all = fields.as_object().into_iter().flatten();
    let mut named =
        all.filter_map(|(key, inner)| Some((key.strip_prefix("f:")?, inner))).peekable();
    if named.peek().is_none() && !fields.is_null() {
        values.push(object);
    }
    named.for_each(|(name, inner)| values_of(&object[name], inner, values));
}

/// Takes `own` out of `other`, and says whether that changed it. An item of a list goes with all in
/// it, since a default that is left to another manager would keep the item from ever being removed.
pub fn subtract(other: &mut Value, own: &Value) -> bool {
    let mut has_changed = false;
    if let Value::Object(fields) = other {
        fields.retain(|key, inner| {
            let Some(shared) = own.get(key) else { return true };
            let is_leaf = inner.as_object().is_none_or(|it| it.is_empty());
            let is_whole = is_leaf && shared.as_object().is_none_or(|it| it.is_empty())
                || key.starts_with("k:");
            let was_thinned = !is_whole && subtract(inner, shared);
            has_changed |= is_whole || was_thinned;
            !(is_whole
                || was_thinned
                    && inner.as_object().is_some_and(|it| it.keys().all(|key| key == ".")))
        });
    }
    has_changed
}

/// Takes out of `value` what is in `fields` and not in `own`.
pub fn strip(value: &mut Value, fields: &Value, own: &Value) {
    for (key, inner) in fields.as_object().into_iter().flatten() {
        let is_whole = own[key].is_null()
            && (inner.get(".").is_some() || inner.as_object().is_none_or(|it| it.is_empty()));
        let Some((form, name)) = key.split_once(':') else { continue };
        let item: Value = serde_json::from_str(name).unwrap_or_default();
        let is_meant = |it: &Value| match item.as_object().filter(|_| form == "k") {
            Some(keys) => keys.iter().all(|(key, value)| it[key] == *value),
            None => *it == item,
        };
        match value {
            Value::Object(map) if is_whole => _ = map.remove(name),
            Value::Object(map) => {
                map.get_mut(name).into_iter().for_each(|it| strip(it, inner, &own[key]))
            }
            Value::Array(items) if is_whole => items.retain(|it| !is_meant(it)),
            Value::Array(items) => items
                .iter_mut()
                .filter(|it| is_meant(it))
                .for_each(|it| strip(it, inner, &own[key])),
            _ => {}
        }
    }
}

/// Makes `wanted` agree with `live` at a JSON Pointer, in which `*` stands for each item of a list.
pub fn take_over(wanted: &mut Value, live: &Value, path: &[String]) {
    let Some((step, rest)) = path.split_first() else { return *wanted = live.clone() };
    if let Value::Array(items) = wanted {
        for (index, item) in
            items.iter_mut().enumerate().filter(|(it, _)| step == "*" || *step == it.to_string())
        {
            // Others may have put items before it.
            let namesake = json::items(live).iter().find(|it| it["name"] == item["name"]);
            if let Some(own) = if item["name"].is_null() { live.get(index) } else { namesake } {
                take_over(item, own, rest);
            }
        }
        return;
    }
    let mut field = json::remove(wanted, &[step]).unwrap_or_default();
    if !field.is_null() || rest.is_empty() || live[step].is_object() {
        take_over(&mut field, &live[step], rest);
    }
    if !field.is_null() {
        *json::slot(wanted, &[step]) = field;
    }
}

pub fn steps_of(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_not_shared_stays_with_the_other_manager() {
        let item = r#"k:{"name":"a"}"#;
        let mut other =
            json!({"f:data": {".": {}, "f:a": {}, "f:b": {}}, "f:list": {item: {"f:default": {}}}});
        let own = json!({"f:data": {"f:a": {}}, "f:list": {item: {".": {}}}});
        assert!(subtract(&mut other, &own));
        assert_eq!(other, json!({"f:data": {".": {}, "f:b": {}}}));
        assert!(!subtract(&mut other, &own));
    }

    #[test]
    fn an_ignored_field_is_as_it_is_live_even_if_that_is_absent() {
        let mut wanted =
            json!({"a/b": 1, "gone": 1, "list": [{"name": "x", "image": 1, "port": 1}]});
        let live = json!({"a/b": 2, "map": {"new": 2, "other": 2}, "list": [{"name": "y"}, {"name": "x", "image": 2}]});
        for pointer in ["/a~1b", "/gone", "/map/new", "/list/*/image", "/no/such"] {
            take_over(&mut wanted, &live, &steps_of(pointer));
        }
        assert_eq!(
            wanted,
            json!({"a/b": 2, "map": {"new": 2}, "list": [{"name": "x", "image": 2, "port": 1}]})
        );
    }
}
