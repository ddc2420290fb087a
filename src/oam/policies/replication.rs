//! `replication`: a copy of some components for each key. Only a type of the user's own tells them apart.

use serde::Deserialize;

use crate::repo::Node;

#[derive(Default, Deserialize)]
pub struct Replication {
    keys: Vec<String>,
    #[serde(default)]
    selector: Vec<String>,
}

/// The key of each copy of a component.
pub fn keys<'a>(policies: &[&'a Replication], component: &Node) -> Vec<Option<&'a String>> {
    let name = component.text_at(&["name"]).unwrap_or_default();
    let selects =
        |it: &&&Replication| it.selector.is_empty() || it.selector.iter().any(|it| it == name);
    match policies.iter().any(|it| selects(&it)) {
        true => policies.iter().filter(selects).flat_map(|it| &it.keys).map(Some).collect(),
        false => vec![None],
    }
}
