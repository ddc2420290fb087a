//! The policies that say how some objects are treated. Each becomes one of Stowage's own annotations.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::fleet::Object;
use crate::fleet::manner::{
    CORRECT_DRIFT, IGNORE, KEEP_WITH_APPLICATION, PRUNE, READ_ONLY, RECREATE, SHARED,
};
use crate::oam::component::COMPONENT_LABEL;
use crate::repo::{Decoder, Node, schema_of};

/// Of each policy, the rules in their order. The first that matches an object counts.
#[derive(Debug, Default)]
pub struct Rules(Vec<Vec<(Option<Selector>, Option<Mark>)>>);

type Mark = (&'static str, String);

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    component_names: Vec<String>,
    component_types: Vec<String>,
    oam_types: Vec<String>,
    trait_types: Vec<String>,
    resource_types: Vec<String>,
    resource_names: Vec<String>,
}

#[derive(Deserialize)]
struct Rule<S> {
    selector: Selector,
    #[serde(default)]
    strategy: S,
    #[serde(rename = "propagation")]
    _propagation: Option<Propagation>,
}

/// Without `orphan`, which is not supported and must not be ignored.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Propagation {
    Cascading,
}

#[derive(Deserialize)]
struct Listed<S: Default> {
    #[serde(default = "Vec::new")]
    rules: Vec<Rule<S>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GarbageCollect {
    keep_legacy_resource: bool,
    rules: Vec<Rule<Collection>>,
    // There are no revisions to limit, and nothing is pruned before a rollout is through.
    application_revision_limit: Option<IgnoredAny>,
    continue_on_failure: Option<IgnoredAny>,
    order: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Collection {
    #[default]
    OnAppUpdate,
    OnAppDelete,
    Never,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApplyOnce {
    enable: bool,
    rules: Vec<Rule<Once>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Once {
    path: Vec<String>,
    affect: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Update {
    op: Option<IgnoredAny>,
    recreate_fields: Vec<String>,
}

pub fn schema(kind: &str) -> serde_json::Value {
    match kind {
        "apply-once" => schema_of::<ApplyOnce>(),
        "garbage-collect" => schema_of::<GarbageCollect>(),
        "resource-update" => schema_of::<Listed<Update>>(),
        _ => schema_of::<Listed<Option<IgnoredAny>>>(),
    }
}

impl Rules {
    pub fn add(&mut self, kind: &str, decoder: Decoder, properties: &Node) -> Option<()> {
        fn each<S>(
            rules: Vec<Rule<S>>,
            mark: impl Fn(S) -> Option<Mark>,
        ) -> Vec<(Option<Selector>, Option<Mark>)> {
            rules.into_iter().map(|rule| (Some(rule.selector), mark(rule.strategy))).collect()
        }
        let switch = |name, on: bool| Some((name, on.to_string()));
        let rules = match kind {
            "garbage-collect" => {
                let policy: GarbageCollect = decoder.decode(properties)?;
                let mut rules = each(policy.rules, |strategy| match strategy {
                    Collection::OnAppUpdate => None,
                    Collection::OnAppDelete => switch(KEEP_WITH_APPLICATION, true),
                    Collection::Never => switch(PRUNE, false),
                });
                rules.extend(
                    policy
                        .keep_legacy_resource
                        .then(|| (None, switch(KEEP_WITH_APPLICATION, true))),
                );
                rules
            }
            "apply-once" => match decoder.decode(properties)? {
                ApplyOnce { enable: false, .. } => Vec::new(),
                ApplyOnce { rules, .. } if rules.is_empty() => {
                    vec![(None, switch(CORRECT_DRIFT, false))]
                }
                ApplyOnce { rules, .. } => each(rules, |Once { path, affect }| {
                    if affect.as_deref() == Some("onStateKeep") || path.iter().any(|it| it == "*") {
                        return switch(CORRECT_DRIFT, false);
                    }
                    Some((IGNORE, path.iter().map(|it| pointer(it)).collect::<Vec<_>>().join(",")))
                }),
            },
            "resource-update" => each(decoder.decode::<Listed<Update>>(properties)?.rules, |it| {
                switch(RECREATE, true).filter(|_| !it.recreate_fields.is_empty())
            }),
            _ => {
                each(
                    decoder.decode::<Listed<Option<IgnoredAny>>>(properties)?.rules,
                    |_| match kind {
                        "read-only" => switch(READ_ONLY, true),
                        "shared-resource" => switch(SHARED, true),
                        // What has no owner is always taken over.
                        _ => None,
                    },
                )
            }
        };
        self.0.push(rules);
        Some(())
    }

    pub fn mark(&self, object: &mut Object) {
        for rules in &self.0 {
            let rule = rules
                .iter()
                .find(|(selector, _)| selector.as_ref().is_none_or(|it| it.matches(object)));
            if let Some((_, Some((key, value)))) = rule {
                let known = object.annotation(key).filter(|_| *key == IGNORE);
                let value = known.map_or(value.clone(), |known| format!("{known},{value}"));
                object.set(&["metadata", "annotations", key], value);
            }
        }
    }
}

impl Selector {
    /// All of its lists must agree, and it must have one.
    fn matches(&self, object: &Object) -> bool {
        let conditions = [
            (&self.component_names, object.label(COMPONENT_LABEL)),
            (&self.component_types, object.label("workload.oam.dev/type")),
            (&self.oam_types, object.label("app.oam.dev/resourceType")),
            (&self.trait_types, object.label("trait.oam.dev/type")),
            (&self.resource_types, object.0["kind"].as_str()),
            (&self.resource_names, Some(object.name())),
        ];
        let mut stated =
            conditions.into_iter().filter(|(allowed, _)| !allowed.is_empty()).peekable();
        stated.peek().is_some()
            && stated.all(|(allowed, own)| allowed.iter().any(|it| Some(it.as_str()) == own))
    }
}

/// From `spec.containers[0].image`, or `metadata.labels[a.b/c]`.
fn pointer(path: &str) -> String {
    let mut is_inside = false;
    let is_between = |character| {
        is_inside = character == '[' || is_inside && character != ']';
        matches!(character, '[' | ']') || character == '.' && !is_inside
    };
    let steps =
        path.split(is_between).map(|it| it.trim_matches(['"', '\''])).filter(|it| !it.is_empty());
    steps.map(|step| format!("/{}", step.replace('~', "~0").replace('/', "~1"))).collect()
}
