//! The traits that change one container, or several that they list.

use k8s_openapi::api::core::v1::Probe;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{containers, named_container, overlay, pod_template};
use crate::fleet::{Object, json};
use crate::oam::component::Context;
use crate::oam::components::ports::Protocol;
use crate::oam::components::{PullPolicy, with_probe_defaults};
use crate::repo::{Content, Node};

const NAME: &str = "containerName";

/// The properties are for the main container, or each item of `list` is for the one that it names.
fn for_each<T: DeserializeOwned>(
    context: &mut Context,
    workload: Option<&mut Object>,
    list: &str,
    change: impl Fn(T, &mut Value) -> Result<(), &'static str>,
) -> Option<()> {
    let properties = context.properties;
    let nodes = match properties.get(list) {
        Some(Node { content: Content::List(items), .. }) if properties.fields().len() == 1 => items,
        Some(other) => {
            context.error(
                &other.position,
                format!("`{list}` must be a list, and the only property"),
                "put all others into its items",
            );
            return None;
        }
        None => std::slice::from_ref(properties),
    };
    let decoded: Vec<(&Node, T)> = nodes
        .iter()
        .filter_map(|node| Some((node, context.decode_node(&node.without(&[NAME]))?)))
        .collect();
    if let Some(schema) = &mut context.schema {
        schema["properties"][NAME] = json!({"type": "string"});
        schema["properties"][list] = json!({"type": "array", "items": schema});
    }
    let containers = containers(pod_template(context, workload)?)?;
    for (node, wanted) in decoded {
        let name = node.get(NAME).map(|name| (name.text().unwrap_or("?"), &name.position));
        if let Some(Err(why)) =
            named_container(context, containers, name).map(|it| change(wanted, it))
        {
            context.error(&node.position, why.to_owned(), "remove one of them");
        }
    }
    Some(())
}

pub fn command(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Command {
        command: Option<Vec<String>>,
        args: Option<Vec<String>>,
        add_args: Option<Vec<String>>,
        del_args: Option<Vec<String>>,
    }
    for_each(
        context,
        workload,
        "containers",
        |Command { command, args, add_args, del_args }, container| {
            if args.is_some() && (add_args.is_some() || del_args.is_some()) {
                return Err(
                    "`args` replaces the arguments, so `addArgs` and `delArgs` cannot go with it",
                );
            }
            let present = || {
                json::items(&container["args"]).iter().map(|it| json::text(it).to_owned()).collect()
            };
            let mut args = args.unwrap_or_else(present);
            let added: Vec<String> =
                add_args.into_iter().flatten().filter(|it| !args.contains(it)).collect();
            args.extend(added);
            args.retain(|it| !del_args.as_ref().is_some_and(|deleted| deleted.contains(it)));
            json_patch::merge(container, &json!({"args": (!args.is_empty()).then_some(args)}));
            command
                .into_iter()
                .for_each(|command| *json::slot(container, &["command"]) = command.into());
            Ok(())
        },
    )
}

pub fn image(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Image {
        image: String,
        image_pull_policy: Option<PullPolicy>,
    }
    for_each(context, workload, "containers", |it: Image, container| {
        overlay(container, json!({"image": it.image, "imagePullPolicy": it.image_pull_policy}));
        Ok(())
    })
}

pub fn ports(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    #[derive(Deserialize)]
    struct Ports {
        #[serde(default)]
        ports: Vec<Port>,
    }
    #[derive(Deserialize, serde::Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Port {
        container_port: u16,
        #[serde(default)]
        protocol: Protocol,
        host_port: Option<u16>,
        #[serde(rename = "hostIP")]
        host_ip: Option<String>,
    }
    for_each(context, workload, "containers", |Ports { ports }, container| {
        for port in ports.iter().map(|port| json!(port)) {
            let is_same = |it: &&mut Value| {
                it["containerPort"] == port["containerPort"]
                    && port["protocol"] == it["protocol"].as_str().unwrap_or("TCP")
            };
            let present = json::existing(container, &["ports"]).and_then(Value::as_array_mut);
            match present.into_iter().flatten().find(is_same) {
                Some(present) => overlay(present, port),
                None => json::append(container, &["ports"], [port]),
            }
        }
        Ok(())
    })
}

pub fn startup_probe(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    for_each(context, workload, "probes", |probe: Probe, container| {
        *json::slot(container, &["startupProbe"]) = json!(with_probe_defaults(probe));
        Ok(())
    })
}

pub fn security(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Security {
        add_capabilities: Option<Vec<String>>,
        drop_capabilities: Option<Vec<String>>,
        allow_privilege_escalation: bool,
        privileged: bool,
        read_only_root_filesystem: bool,
        run_as_non_root: Option<bool>,
        run_as_user: Option<u32>,
        run_as_group: Option<u32>,
    }
    for_each(context, workload, "containers", |it: Security, container| {
        let settings = json!({
            "capabilities": {"add": it.add_capabilities, "drop": it.drop_capabilities},
            "allowPrivilegeEscalation": it.allow_privilege_escalation,
            "privileged": it.privileged,
            "readOnlyRootFilesystem": it.read_only_root_filesystem,
            "runAsNonRoot": it.run_as_non_root.unwrap_or(true),
            "runAsUser": it.run_as_user,
            "runAsGroup": it.run_as_group,
        });
        overlay(container, json!({"securityContext": settings}));
        Ok(())
    })
}
