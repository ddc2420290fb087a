//! The component types. Each returns its workload, or `None` after reporting why not.

mod mounts;
mod pod;
pub(super) mod ports;
pub(super) mod volumes;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use self::pod::Properties;
pub(super) use self::pod::with_probe_defaults;
use super::component::{COMPONENT_LABEL, Context};
use crate::repo::Manifest;

type Render = fn(&mut Context) -> Option<Manifest>;

pub const TYPES: [(&str, Render); 4] =
    [("webservice", webservice), ("worker", worker), ("task", task), ("k8s-objects", k8s_objects)];

const ONLY_FOR_TASKS: &[&str] = &["count", "restart"];
const ONLY_FOR_SERVICES: &[&str] =
    &["addRevisionLabel", "args", "exposeType", "hostAliases", "limit", "port", "ports"];

fn webservice(context: &mut Context) -> Option<Manifest> {
    let properties = Properties::read(context, ONLY_FOR_TASKS)?;
    if let Some(service) =
        ports::exposing_service(context.component, &properties.ports, properties.expose_type)
    {
        context.output("webserviceExpose", context.manifest(service));
    }
    Some(context.manifest(deployment(context, &properties)))
}

fn worker(context: &mut Context) -> Option<Manifest> {
    let properties = Properties::read(
        context,
        &[ONLY_FOR_TASKS, ONLY_FOR_SERVICES, &["annotations", "labels"]].concat(),
    )?;
    Some(context.manifest(deployment(context, &properties)))
}

fn deployment(context: &Context, properties: &Properties) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "spec": {
            "selector": {"matchLabels": {COMPONENT_LABEL: context.component}},
            "template": properties.pod_template(context),
        },
    })
}

fn task(context: &mut Context) -> Option<Manifest> {
    let properties = Properties::read(context, &[ONLY_FOR_SERVICES, &["volumeMounts"]].concat())?;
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
