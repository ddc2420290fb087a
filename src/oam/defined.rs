//! The component and trait types that the repository defines in Nickel.

use std::sync::Arc;

use serde_json::{Value, json};

use super::component::Context;
use crate::diagnostic::Diagnostic;
use crate::fleet::{Object, json};
use crate::repo::{Job, Manifest, Node, Script};

pub fn component(context: &mut Context, script: &Arc<Script>) -> Option<Manifest> {
    let made = call(context, script, "component", None)?;
    if made.as_array().is_none_or(Vec::is_empty) {
        return misshapen(
            context,
            script,
            "`component` must give an array of objects, the workload first",
        );
    }
    let mut objects = read(context, &made).into_iter();
    let workload = objects.next()?;
    objects.zip(1..).for_each(|(it, index)| context.output(format!("objects-{index}"), it));
    Some(workload)
}

pub fn apply(context: &mut Context, script: &Arc<Script>, workload: &mut Object) -> Option<()> {
    let made = call(context, script, "trait", Some(workload))?;
    let is_known = |(key, value): (&String, &Value)| {
        key == "patch" && value.is_object() || key == "objects" && value.is_array()
    };
    if !made.as_object().is_some_and(|fields| fields.iter().all(is_known)) {
        return misshapen(
            context,
            script,
            "`trait` must give `{ patch = { … }, objects = [ … ] }`, or one of the two",
        );
    }
    made.get("patch").into_iter().for_each(|patch| merge(&mut workload.0, patch));
    for (manifest, index) in read(context, &made["objects"]).into_iter().zip(0..) {
        context.output(format!("objects-{index}"), manifest);
    }
    Some(())
}

fn call(
    context: &mut Context,
    script: &Arc<Script>,
    role: &str,
    workload: Option<&Object>,
) -> Option<Value> {
    let mut call = json!({
        "role": role,
        "given": Some(context.properties.to_json()).filter(|it| !it.is_null()).unwrap_or(json!({})),
        "context": {
            "name": context.component,
            "application": context.application,
            "namespace": context.namespace,
            "replica_key": context.destination.replica_key,
        },
    });
    workload.into_iter().for_each(|it| call["context"]["workload"] = it.0.clone());
    let kind = context.kind;
    let problem = match context.outside.answers.run(Job::Call(Arc::clone(script), vec![call])) {
        Ok(answer) if answer.get("made").is_some() => return Some(answer["made"].clone()),
        Ok(_) => Diagnostic::error(format!("`{}` is no {role} type", kind.value))
            .at(&kind.position)
            .hint(format!("{} has no function `{role}`", script.path)),
        Err(Diagnostic { position, message, hint, .. }) => {
            let mut quoted = message.split('`').skip(1).step_by(2);
            let field = quoted.find_map(|name| context.properties.get(name));
            let place = position.map_or(script.path.to_string(), |it| it.to_string());
            Diagnostic::error(format!(
                "`{}` fails for `{}`: {message}",
                kind.value, context.component
            ))
            .at(field.map_or(&kind.position, |it| &it.position))
            .hint(hint.map_or(format!("see {place}"), |hint| format!("{hint} in {place}")))
        }
    };
    context.problems.push(problem);
    None
}

fn misshapen<T>(context: &mut Context, script: &Script, why: &str) -> Option<T> {
    context.error(&context.kind.position, why.to_owned(), format!("see {}", script.path));
    None
}

fn read(context: &mut Context, objects: &Value) -> Vec<Manifest> {
    let read = |object: &Value| {
        let mut object = object.clone();
        json::drop_nulls(&mut object);
        Manifest::read(&Node::from_json(&object, &context.kind.position), context.problems)
    };
    json::items(objects).iter().filter_map(read).collect()
}

/// Maps merge and null removes. So do the items of a list that all have a `name`, as containers do.
fn merge(target: &mut Value, patch: &Value) {
    // One volume may be mounted twice.
    let key = if patch[0]["mountPath"].is_string() { "mountPath" } else { "name" };
    let are_named =
        |items: &[Value]| !items.is_empty() && items.iter().all(|it| it[key].is_string());
    match (target, patch) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (key, change) in changes {
                match change {
                    Value::Null => _ = fields.remove(key),
                    _ => merge(fields.entry(key).or_insert(Value::Null), change),
                }
            }
        }
        (Value::Array(items), Value::Array(changes)) if are_named(items) && are_named(changes) => {
            for change in changes {
                let index =
                    items.iter().position(|it| it[key] == change[key]).unwrap_or(items.len());
                items.resize(items.len().max(index + 1), Value::Null);
                merge(&mut items[index], change);
            }
        }
        (target, _) => {
            *target = patch.clone();
            json::drop_nulls(target);
        }
    }
}
