//! `override`: changes, adds and selects components before they are rendered.

use regex::Regex;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::diagnostic::{Diagnostic, did_you_mean};
use crate::repo::{Content, Decoder, Located, Node};

#[derive(Default)]
pub struct Override {
    /// Each with the pattern of its `name`.
    patches: Vec<(Option<Regex>, Node)>,
    selector: Option<Vec<Located<String>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Properties {
    components: Vec<Patch>,
    selector: Option<Vec<Located<String>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "the fields name the keys that are known")]
struct Patch {
    name: Option<String>,
    r#type: Option<String>,
    properties: Option<IgnoredAny>,
    traits: Option<Vec<TraitPatch>>,
    external_revision: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the fields name the keys that are known")]
struct TraitPatch {
    r#type: String,
    properties: Option<IgnoredAny>,
    disable: Option<bool>,
}

pub fn schema() -> serde_json::Value {
    crate::repo::schema_of::<Properties>()
}

impl Override {
    pub fn read(path: &str, properties: &Node, problems: &mut Vec<Diagnostic>) -> Self {
        let selector = Decoder::new(path, problems)
            .decode::<Properties>(properties)
            .and_then(|it| it.selector);
        let mut patches = Vec::new();
        for node in properties.field_or_empty("components").items() {
            // As in KubeVela, it need only match a part of a name.
            let pattern = node
                .text_at(&["name"])
                .filter(|it| !it.is_empty())
                .map(|name| Regex::new(&name.replace('*', ".*")));
            match pattern.transpose() {
                Ok(pattern) => patches.push((pattern, node.clone())),
                Err(_) => problems.push(
                    Diagnostic::error("this is neither a name nor a pattern")
                        .at(node.position_of(&["name"]))
                        .hint("write a component's name, with `*` for any text"),
                ),
            }
        }
        Self { patches, selector }
    }

    pub fn apply(&self, components: &mut Vec<Node>, problems: &mut Vec<Diagnostic>) {
        for (pattern, patch) in &self.patches {
            let kind = patch.text_at(&["type"]).filter(|it| !it.is_empty());
            let mut has_matched = false;
            for component in components.iter_mut() {
                let is_of_kind = kind.is_none() || kind == component.text_at(&["type"]);
                if !pattern.as_ref().map_or(is_of_kind, |it| it.is_match(name_of(component))) {
                    continue;
                }
                has_matched = true;
                if !is_of_kind {
                    *component = patch.without(&["properties", "traits"]);
                }
                patch_component(component, patch);
            }
            if pattern.is_some() && !has_matched && !name_of(patch).contains('*') {
                let mut added = patch.without(&["properties", "traits"]);
                patch_component(&mut added, patch);
                match kind {
                    Some(_) => components.push(added),
                    None => problems.push(unknown(name_of(patch), &patch.position, components)),
                }
            }
        }
        let Some(selector) = &self.selector else { return };
        let missing =
            selector.iter().filter(|name| components.iter().all(|it| name_of(it) != name.value));
        problems.extend(missing.map(|name| unknown(name, &name.position, components)));
        components.retain(|it| selector.iter().any(|name| name.value == name_of(it)));
    }
}

fn name_of(component: &Node) -> &str {
    component.text_at(&["name"]).unwrap_or_default()
}

/// KubeVela would go on, and what was meant would be pruned.
fn unknown(name: &str, position: &crate::diagnostic::Position, components: &[Node]) -> Diagnostic {
    Diagnostic::error(format!("there is no component `{name}`"))
        .at(position)
        .hint(did_you_mean(name, components.iter().map(name_of)))
}

fn patch_component(component: &mut Node, patch: &Node) {
    patch.get("properties").into_iter().for_each(|it| merge(component.slot("properties"), it));
    let mut traits = component.field_or_empty("traits").items().to_vec();
    for patch in patch.field_or_empty("traits").items() {
        let is_meant = |it: &Node| it.text_at(&["type"]) == patch.text_at(&["type"]);
        let is_disabled =
            patch.get("disable").is_some_and(|it| matches!(it.content, Content::Bool(true)));
        match traits.iter().rposition(is_meant) {
            _ if is_disabled => traits.retain(|it| !is_meant(it)),
            Some(index) => patch
                .get("properties")
                .into_iter()
                .for_each(|it| merge(traits[index].slot("properties"), it)),
            None => traits.push(patch.without(&["disable"])),
        }
    }
    component.slot("traits").content = Content::List(traits);
}

/// Maps merge, and all else is replaced.
fn merge(base: &mut Node, patch: &Node) {
    match (&base.content, &patch.content) {
        (Content::Map(_), Content::Map(fields)) => {
            fields.iter().for_each(|(key, it)| merge(base.slot(key), it))
        }
        _ => *base = patch.clone(),
    }
}
