//! `env`: sets and removes environment variables, in the main container or in named ones.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{containers, named_container, pod_template};
use crate::fleet::{Object, json};
use crate::oam::component::Context;
use crate::repo::Located;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Env {
    container_name: Option<Located<String>>,
    env: BTreeMap<String, String>,
    unset: Vec<String>,
    replace: bool,
    containers: Vec<Env>,
}

pub fn apply(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    let env: Env = context.decode()?;
    let containers = containers(pod_template(context, workload)?)?;
    for change in std::iter::once(&env).chain(&env.containers) {
        let name = change.container_name.as_ref().map(|name| (name.as_str(), &name.position));
        named_container(context, containers, name).into_iter().for_each(|it| change.apply_to(it));
    }
    Some(())
}

impl Env {
    /// A variable that is overridden keeps its place, since later ones may refer to it.
    fn apply_to(&self, container: &mut Value) {
        let before =
            json::remove(container, &["env"]).filter(|_| !self.replace).unwrap_or_default();
        let mut added = self.env.clone();
        let mut variables = json::items(&before).to_vec();
        for variable in &mut variables {
            if let Some((name, value)) = self.env.get_key_value(json::text(&variable["name"])) {
                added.remove(name);
                *variable = json!({"name": name, "value": value});
            }
        }
        variables.extend(added.iter().map(|(name, value)| json!({"name": name, "value": value})));
        variables.retain(|variable| !self.unset.iter().any(|name| variable["name"] == *name));
        json::append(container, &["env"], variables);
    }
}
