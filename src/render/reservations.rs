//! Lets only the applications that a device's terms name onto it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Application;
use crate::fleet::{AppName, json, pod_template_path, require_nodes};
use crate::supply::{RESERVED_KEY, Supply, pass_label};

/// DaemonSets are left as they are, since a node needs those of its network.
pub fn apply(applications: &mut BTreeMap<AppName, Application>, supply: &Supply) {
    let reserved = supply
        .devices
        .values()
        .filter_map(|it| it.reservation().zip(it.spec.terms.applications.as_ref()));
    let reserved: BTreeMap<String, &BTreeSet<AppName>> = reserved.collect();
    for application in applications.values_mut().filter(|_| !reserved.is_empty()) {
        let (own, others): (Vec<&String>, Vec<&String>) =
            reserved.keys().partition(|it| reserved[*it].contains(&application.name));
        for object in application
            .components
            .iter_mut()
            .flat_map(|it| &mut it.manifests)
            .map(|it| &mut it.object)
        {
            let Some(template) =
                pod_template_path(&object.kind()).filter(|_| !object.key().is_on_every_node())
            else {
                continue;
            };
            let path = [template, &["spec"]].concat();
            let would_pass = |it: &Value| [RESERVED_KEY, ""].contains(&json::text(&it["key"]));
            if !others.is_empty()
                && json::items(&object.at(&path)["tolerations"]).iter().any(would_pass)
            {
                let rule = json!({"key": RESERVED_KEY, "operator": "NotIn", "values": others});
                require_nodes(
                    json::slot(&mut object.0, &path),
                    &[json!({"matchExpressions": [rule]})],
                );
            }
            for value in &own {
                let toleration =
                    json!({"key": RESERVED_KEY, "value": value, "effect": "NoSchedule"});
                json::append(json::slot(&mut object.0, &path), &["tolerations"], [toleration]);
                object.set(&[template, &["metadata", "labels", &pass_label(value)]].concat(), "");
            }
        }
    }
}
