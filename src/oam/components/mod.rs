//! The component types. Each returns its workload, or `None` after reporting why not.

mod chart;
mod mounts;
mod pod;
pub(super) mod ports;
mod references;
pub(super) mod volumes;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use self::pod::Properties;
pub(super) use self::pod::{PullPolicy, with_probe_defaults};
use super::component::{COMPONENT_LABEL, Context};
use crate::repo::Manifest;

type Render = fn(&mut Context) -> Option<Manifest>;

pub const TYPES: [(&str, Render); 10] = [
    ("webservice", |context| service(context, "Deployment", "webserviceExpose")),
    ("worker", worker),
    ("daemon", |context| service(context, "DaemonSet", "webserviceExpose")),
    ("statefulset", |context| service(context, "StatefulSet", "statefulsetsExpose")),
    ("task", task),
    ("cron-task", cron_task),
    ("k8s-objects", k8s_objects),
    ("helmchart", chart::render),
    ("ref-objects", references::render),
    ("raw", |context| Manifest::read(context.properties, context.problems)),
];

const ONLY_FOR_TASKS: &[&str] = &["count", "restart"];
const ONLY_FOR_SERVICES: &[&str] =
    &["addRevisionLabel", "args", "exposeType", "limit", "port", "ports"];
const ONLY_FOR_SCHEDULES: &[&str] = &[
    "activeDeadlineSeconds",
    "backoffLimit",
    "concurrencyPolicy",
    "failedJobsHistoryLimit",
    "schedule",
    "startingDeadlineSeconds",
    "successfulJobsHistoryLimit",
    "suspend",
    "ttlSecondsAfterFinished",
];

fn service(context: &mut Context, kind: &str, output: &str) -> Option<Manifest> {
    let not_here: &[&str] = match kind {
        "Deployment" => &[],
        "StatefulSet" => &["limit"],
        _ => &["args", "limit"],
    };
    let properties =
        Properties::read(context, &[ONLY_FOR_TASKS, ONLY_FOR_SCHEDULES, not_here].concat())?;
    if let Some(service) =
        ports::exposing_service(context.component, &properties.ports, properties.expose_type)
    {
        context.emit(output, service);
    }
    Some(context.manifest(workload(kind, context, &properties)))
}

fn worker(context: &mut Context) -> Option<Manifest> {
    let unused = [
        ONLY_FOR_TASKS,
        ONLY_FOR_SERVICES,
        ONLY_FOR_SCHEDULES,
        &["annotations", "hostAliases", "labels"],
    ];
    let properties = Properties::read(context, &unused.concat())?;
    Some(context.manifest(workload("Deployment", context, &properties)))
}

fn workload(kind: &str, context: &Context, properties: &Properties) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "spec": {
            "selector": {"matchLabels": {COMPONENT_LABEL: context.component}},
            "template": properties.pod_template(context),
        },
    })
}

fn cron_task(context: &mut Context) -> Option<Manifest> {
    let it = Properties::read(
        context,
        &[ONLY_FOR_SERVICES, &["livenessProbe", "readinessProbe"]].concat(),
    )?;
    if context.properties.get("schedule").is_none() {
        context.error(
            &context.kind.position,
            "a `cron-task` needs a `schedule`".to_owned(),
            "add one such as `schedule: \"0 3 * * *\"`",
        );
    }
    let (count, mut template) = (it.count.unwrap_or(1), it.pod_template(context));
    template["spec"]["restartPolicy"] = json!(it.restart);
    let job = json!({
        "parallelism": count,
        "completions": count,
        "ttlSecondsAfterFinished": it.ttl_seconds_after_finished,
        "activeDeadlineSeconds": it.active_deadline_seconds,
        "backoffLimit": it.backoff_limit.unwrap_or(6),
        "template": template,
    });
    Some(context.manifest(json!({
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "spec": {
            "schedule": it.schedule,
            "concurrencyPolicy": it.concurrency_policy.unwrap_or_default(),
            "suspend": it.suspend.unwrap_or(false),
            "startingDeadlineSeconds": it.starting_deadline_seconds,
            "successfulJobsHistoryLimit": it.successful_jobs_history_limit.unwrap_or(3),
            "failedJobsHistoryLimit": it.failed_jobs_history_limit.unwrap_or(1),
            "jobTemplate": {"metadata": template["metadata"], "spec": job},
        },
    })))
}

fn task(context: &mut Context) -> Option<Manifest> {
    let properties = Properties::read(
        context,
        &[ONLY_FOR_SERVICES, ONLY_FOR_SCHEDULES, &["hostAliases", "volumeMounts"]].concat(),
    )?;
    let count = properties.count.unwrap_or(1);
    let mut job = context.manifest(json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": format!("{}-{}", context.application, context.component)},
        "spec": {"parallelism": count, "completions": count, "template": properties.pod_template(context)},
    }));
    job.object.set(&["spec", "template", "spec", "restartPolicy"], json!(properties.restart));
    Some(job)
}

fn k8s_objects(context: &mut Context) -> Option<Manifest> {
    #[derive(Deserialize)]
    #[expect(dead_code, reason = "the objects are read as nodes, to keep their positions")]
    struct Objects {
        objects: Vec<IgnoredAny>,
    }
    context.decode::<Objects>()?;
    let mut objects = context.properties.get("objects")?.items().iter();
    let first = Manifest::read(objects.next()?, context.problems);
    for (node, index) in objects.zip(1..) {
        if let Some(manifest) = Manifest::read(node, context.problems) {
            context.output(format!("objects-{index}"), manifest);
        }
    }
    first
}
