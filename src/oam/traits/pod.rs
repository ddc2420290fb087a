//! The traits that add to the pod as a whole.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    AppArmorProfile, EnvVar, HostAlias, LifecycleHandler, SeccompProfile, VolumeMount,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{containers, merge_by, named_container, overlay, pod_template};
use crate::diagnostic::Diagnostic;
use crate::fleet::{Object, json};
use crate::oam::component::Context;
use crate::oam::components::PullPolicy;

pub fn host_aliases(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Aliases {
        host_aliases: Vec<HostAlias>,
    }
    let aliases = context.decode::<Aliases>()?.host_aliases;
    merge_by(
        "ip",
        pod_template(context, workload)?,
        &["spec", "hostAliases"],
        aliases.iter().map(|it| json!(it)),
    );
    Some(())
}

pub fn lifecycle(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    #[derive(Deserialize, Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Lifecycle {
        post_start: Option<LifecycleHandler>,
        pre_stop: Option<LifecycleHandler>,
    }
    let mut lifecycle: Lifecycle = context.decode()?;
    for handler in [&mut lifecycle.post_start, &mut lifecycle.pre_stop].into_iter().flatten() {
        handler.http_get.iter_mut().for_each(|it| _ = it.scheme.get_or_insert("HTTP".to_owned()));
    }
    for container in containers(pod_template(context, workload)?)? {
        overlay(container, json!({"lifecycle": lifecycle}));
    }
    Some(())
}

pub fn security(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    #[derive(Deserialize, Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Security {
        app_armor_profile: Option<AppArmorProfile>,
        fs_group: Option<u32>,
        run_as_group: Option<u32>,
        run_as_user: Option<u32>,
        run_as_non_root: Option<bool>,
        seccomp_profile: Option<SeccompProfile>,
    }
    let mut security: Security = context.decode()?;
    security.run_as_non_root.get_or_insert(true);
    overlay(pod_template(context, workload)?, json!({"spec": {"securityContext": security}}));
    Some(())
}

pub fn spread(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    #[derive(Deserialize)]
    struct Spread {
        constraints: Vec<Constraint>,
    }
    #[derive(Deserialize, Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Constraint {
        max_skew: u32,
        topology_key: String,
        #[serde(default)]
        when_unsatisfiable: Otherwise,
        #[serde(default)]
        label_selector: Selector,
        min_domains: Option<u32>,
        match_label_keys: Option<Vec<String>>,
        node_affinity_policy: Option<Inclusion>,
        node_taints_policy: Option<Inclusion>,
    }
    #[derive(Default, Deserialize, Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Selector {
        match_labels: Option<BTreeMap<String, String>>,
        match_expressions: Option<Vec<Expression>>,
    }
    #[derive(Deserialize, Serialize)]
    struct Expression {
        key: String,
        #[serde(default)]
        operator: Operator,
        values: Option<Vec<String>>,
    }
    #[derive(Default, Deserialize, Serialize)]
    enum Operator {
        #[default]
        In,
        NotIn,
        Exists,
        DoesNotExist,
    }
    #[derive(Default, Deserialize, Serialize)]
    enum Otherwise {
        #[default]
        DoNotSchedule,
        ScheduleAnyway,
    }
    #[derive(Deserialize, Serialize)]
    enum Inclusion {
        Honor,
        Ignore,
    }
    let mut constraints = context.decode::<Spread>()?.constraints;
    let soft = constraints
        .iter_mut()
        .filter(|it| matches!(it.when_unsatisfiable, Otherwise::ScheduleAnyway));
    // The API server would refuse it.
    if soft.filter_map(|it| it.min_domains.take()).count() > 0 {
        let problem = Diagnostic::warning(
            "`minDomains` has no meaning with `ScheduleAnyway`, and is left out",
        );
        context
            .problems
            .push(problem.at(&context.kind.position).hint("remove it, or write `DoNotSchedule`"));
    }
    overlay(
        pod_template(context, workload)?,
        json!({"spec": {"topologySpreadConstraints": constraints}}),
    );
    Some(())
}

pub fn init_container(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Init {
        name: String,
        image: String,
        image_pull_policy: Option<PullPolicy>,
        cmd: Option<Vec<String>>,
        args: Option<Vec<String>>,
        env: Option<Vec<EnvVar>>,
        mount_name: Option<String>,
        app_mount_path: String,
        init_mount_path: String,
        #[serde(default)]
        extra_volume_mounts: Vec<VolumeMount>,
    }
    let init: Init = context.decode()?;
    let (template, volume) =
        (pod_template(context, workload)?, init.mount_name.as_deref().unwrap_or("workdir"));
    let mount = |path: &str| json!({"name": volume, "mountPath": path});
    let main = named_container(context, containers(template)?, None)?;
    merge_by("name", main, &["volumeMounts"], [mount(&init.app_mount_path)]);
    let extra = init.extra_volume_mounts.iter().map(|it| json!(it));
    let container = json!({
        "name": init.name,
        "image": init.image,
        "imagePullPolicy": init.image_pull_policy.unwrap_or(PullPolicy::IfNotPresent),
        "command": init.cmd,
        "args": init.args,
        "env": init.env,
        "volumeMounts": std::iter::once(mount(&init.init_mount_path)).chain(extra).collect::<Value>(),
    });
    merge_by("name", template, &["spec", "initContainers"], [container]);
    if json::items(&template["spec"]["volumes"]).iter().all(|it| it["name"] != volume) {
        json::append(template, &["spec", "volumes"], [json!({"name": volume, "emptyDir": {}})]);
    }
    Some(())
}

pub fn service_binding(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Binding {
        env_mappings: BTreeMap<String, Source>,
    }
    #[derive(Deserialize)]
    struct Source {
        secret: String,
        key: Option<String>,
    }
    let mappings = context.decode::<Binding>()?.env_mappings;
    let containers = containers(pod_template(context, workload)?)?;
    let variables = mappings.iter().map(|(name, Source { secret, key })| {
        json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key.as_ref().unwrap_or(name)}}})
    });
    merge_by("name", named_container(context, containers, None)?, &["env"], variables);
    Some(())
}
