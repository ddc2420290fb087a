//! The traits that change the workload's own fields.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::inapplicable;
use crate::diagnostic::Diagnostic;
use crate::fleet::Object;
use crate::oam::component::Context;

/// A few dozen copies of an object into itself would fill any memory.
const MOST_OPERATIONS: usize = 200;
const MOST_BYTES: usize = 3 << 20;

pub fn json_patch(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    #[derive(Deserialize)]
    struct Patch {
        operations: Vec<IgnoredAny>,
    }
    if context.decode::<Patch>()?.operations.len() > MOST_OPERATIONS {
        context.error(
            &context.kind.position,
            format!("a patch has at most {MOST_OPERATIONS} operations"),
            "write the object out, in a `k8s-objects`",
        );
        return None;
    }
    let workload = workload?;
    for node in context.properties.get("operations")?.items() {
        let outcome = match serde_json::from_value(node.to_json()) {
            Err(_) => Err((
                "this is no operation of a JSON Patch".to_owned(),
                "give `op`, a `path` that starts with `/`, and its `value` or `from`",
            )),
            Ok(operation) => json_patch::patch(&mut workload.0, &[operation]).map_err(|why| {
                (
                    format!("this operation fails: {}", why.kind),
                    "`stowage render` without it shows what it is applied to",
                )
            }),
        };
        let text = workload.0.to_string();
        // Reading it back is refused if it nests too deep.
        let is_sound = text.len() <= MOST_BYTES && serde_json::from_str::<Value>(&text).is_ok();
        let unsound = (
            "after this operation the object is too large, or nests too deep".to_owned(),
            "remove it",
        );
        if let Err((message, hint)) = outcome.and(is_sound.then_some(()).ok_or(unsound)) {
            context.error(&node.position, message, hint);
            workload.0 = json!({});
            return None;
        }
    }
    ensure_object(context, workload)
}

pub fn json_merge_patch(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    context.decode::<std::collections::BTreeMap<String, IgnoredAny>>()?;
    let workload = workload?;
    if !context.properties.is_null() {
        json_patch::merge(&mut workload.0, &context.properties.to_json());
    }
    ensure_object(context, workload)
}

fn ensure_object(context: &mut Context, workload: &Object) -> Option<()> {
    if workload.api_version().is_empty() || workload.kind().kind.is_empty() {
        context.error(
            &context.kind.position,
            "this patch leaves no `apiVersion` and `kind`".to_owned(),
            "leave those two alone",
        );
    }
    Some(())
}

pub fn update_strategy(context: &mut Context, workload: Option<&mut Object>) -> Option<()> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Update {
        #[serde(rename = "targetAPIVersion")]
        _target_api_version: Option<String>,
        target_kind: Option<String>,
        strategy: Strategy,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Strategy {
        r#type: Type,
        rolling_strategy: Rolling,
    }
    #[derive(Default, Deserialize, Serialize)]
    enum Type {
        #[default]
        RollingUpdate,
        Recreate,
        OnDelete,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Rolling {
        max_surge: Option<IntOrString>,
        max_unavailable: Option<IntOrString>,
        partition: u32,
    }
    let Update {
        target_kind, strategy: Strategy { r#type, rolling_strategy: mut rolling }, ..
    } = context.decode()?;
    let workload = workload?;
    let kind = workload.kind().kind;
    if target_kind.is_some_and(|target| target != kind) {
        return inapplicable(context, workload, "is not of the `targetKind`");
    }
    // The API server lets a DaemonSet have only one of the two.
    if kind == "DaemonSet" {
        let is_some = |it: &Option<IntOrString>| {
            it.as_ref().is_some_and(|it| {
                !["0", "\"0\"", "\"0%\""].contains(&json!(it).to_string().as_str())
            })
        };
        if is_some(&rolling.max_surge) && is_some(&rolling.max_unavailable) {
            let problem =
                Diagnostic::warning("a DaemonSet cannot have both, so `maxSurge` is left out");
            context
                .problems
                .push(problem.at(&context.kind.position).hint("remove it, or `maxUnavailable`"));
        }
        let surges = is_some(&rolling.max_surge) && !is_some(&rolling.max_unavailable)
            || rolling.max_unavailable.is_some() && !is_some(&rolling.max_unavailable);
        *if surges { &mut rolling.max_unavailable } else { &mut rolling.max_surge } =
            Some(IntOrString::Int(0));
    }
    let [surge, unavailable] = [rolling.max_surge, rolling.max_unavailable]
        .map(|it| it.map_or(json!("25%"), |it| json!(it)));
    let strategy = match (kind.as_str(), &r#type) {
        ("Deployment" | "DaemonSet", Type::RollingUpdate) => {
            json!({"type": r#type, "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}})
        }
        ("StatefulSet", Type::RollingUpdate) => {
            json!({"type": r#type, "rollingUpdate": {"partition": rolling.partition}})
        }
        ("Deployment", Type::Recreate) | ("DaemonSet" | "StatefulSet", Type::OnDelete) => {
            json!({"type": r#type})
        }
        _ => return inapplicable(context, workload, "has no strategy of that `type`"),
    };
    workload
        .set(&["spec", if kind == "Deployment" { "strategy" } else { "updateStrategy" }], strategy);
    Some(())
}
