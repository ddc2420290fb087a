//! An application's components, and which of them needs which.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::Component;
use crate::fleet::{ComponentName, Object, json, pod_template_path};

/// Looking for calls compares each Service with each component.
const MOST_SEARCHED: usize = 200;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Outline(pub Vec<OutlinedComponent>);

#[derive(Clone, Debug, Serialize)]
pub struct OutlinedComponent {
    pub name: ComponentName,
    /// Such as "Deployment shop/api".
    pub objects: Vec<String>,
    pub depends_on: Vec<ComponentName>,
    /// Those whose Service it names in its environment or arguments.
    pub calls: BTreeSet<ComponentName>,
}

impl Outline {
    pub fn of(components: &[Component]) -> Self {
        let searched = if components.len() > MOST_SEARCHED { &[] } else { components };
        let services =
            searched.iter().flat_map(objects).filter(|it| it.kind().pair() == ("", "Service"));
        let behind: BTreeMap<&str, &ComponentName> = services
            .filter_map(|service| {
                let selected =
                    searched.iter().find(|it| templates(it).any(|it| selects(service, it)))?;
                Some((service.name(), &selected.name))
            })
            .collect();
        let outlined = components.iter().map(|component| {
            let called = templates(component).flat_map(words).filter_map(|word| behind.get(word));
            OutlinedComponent {
                name: component.name.clone(),
                objects: objects(component).map(|object| object.key().to_string()).collect(),
                depends_on: component.depends_on.clone(),
                calls: called.copied().filter(|name| **name != component.name).cloned().collect(),
            }
        });
        Self(outlined.collect())
    }
}

fn objects(component: &Component) -> impl Iterator<Item = &Object> {
    component.manifests.iter().map(|manifest| &*manifest.object)
}

fn templates(component: &Component) -> impl Iterator<Item = &Value> {
    objects(component).filter_map(|object| Some(object.at(pod_template_path(&object.kind())?)))
}

fn selects(service: &Object, template: &Value) -> bool {
    let labels = &template["metadata"]["labels"];
    let selector = service.at(&["spec", "selector"]).as_object().filter(|it| !it.is_empty());
    selector.is_some_and(|selector| selector.iter().all(|(key, value)| labels[key] == *value))
}

/// The parts of a pod's environment and arguments that could be the name of a Service.
fn words(template: &Value) -> impl Iterator<Item = &str> {
    let texts = json::items(&template["spec"]["containers"]).iter().flat_map(|container| {
        let values = json::items(&container["env"]).iter().map(|variable| &variable["value"]);
        values.chain(json::items(&container["args"])).map(json::text)
    });
    let parts =
        texts.flat_map(|text| text.split(|it: char| !it.is_alphanumeric() && !"-._".contains(it)));
    parts.filter_map(|host| host.split('.').next())
}
