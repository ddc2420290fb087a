//! What steps pass to each other, and on which conditions they run.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::{Expression, Progress, Workflow};
use crate::diagnostic::{Diagnostic, Position, did_you_mean};
use crate::repo::{Located, Node};

/// What a property holds while its input is not known.
const UNKNOWN: &str = "unknown";
const ALWAYS_IN_SCOPE: [&str; 3] = ["context", "inputs", "status"];
const OF_STEP: [&str; 7] =
    ["failed", "message", "phase", "reason", "skipped", "succeeded", "timeout"];
const OF_CONTEXT: [&str; 5] = ["appAnnotations", "appLabels", "appName", "name", "namespace"];
/// What each type of step finds.
const FOUND: [&str; 8] =
    ["apply", "collect", "output", "outputs", "parameter", "value", "webhook", "check"];

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    pub from: Located<String>,
    pub parameter_key: Option<Located<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    name: String,
    value_from: Located<String>,
}

/// As a step or a component has it.
#[derive(Default)]
pub struct Passing {
    pub conditions: Vec<Located<String>>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
}

/// Gives the steps their conditions and outputs. Also gives, for each, the steps whose outputs it takes.
pub fn connect(
    workflow: &mut Workflow,
    passings: &[&Passing],
    problems: &mut Vec<Diagnostic>,
) -> Vec<Vec<(usize, Position)>> {
    let mut makers = BTreeMap::new();
    for (index, passing) in passings.iter().enumerate() {
        passing
            .outputs
            .iter()
            .for_each(|it| makers.entry(it.name.as_str()).or_insert_with(Vec::new).push(index));
    }
    let names: Vec<String> = workflow.steps.iter().map(|it| it.name.clone()).collect();
    let parse = |written: &Located<String>, found: &[&str], problems: &mut Vec<Diagnostic>| {
        let first = [&ALWAYS_IN_SCOPE, found].concat();
        let (steps, inputs) = (
            Vec::from_iter(names.iter().map(String::as_str)),
            Vec::from_iter(makers.keys().copied()),
        );
        let check = |path: Vec<&str>| {
            let known: &[&[&str]] = match path.first().copied() {
                Some("status") => &[&first, &steps, &OF_STEP],
                Some("inputs") => &[&first, &inputs],
                Some("context") => &[&first, &OF_CONTEXT],
                _ => &[&first],
            };
            let wrong = path.iter().zip(known).find(|(name, known)| !known.contains(name));
            wrong.map_or(Ok(()), |(name, known)| Err(unknown(name, known)))
        };
        let parsed = Expression::parse(if written.trim() == "always" { "true" } else { written });
        let parsed =
            parsed.and_then(|it| it.paths().into_iter().try_for_each(check).map(|()| it.clone()));
        parsed.map_err(|problem| problems.push(problem.at(&written.position))).ok()
    };
    let mut sources = Vec::new();
    for (index, (step, passing)) in workflow.steps.iter_mut().zip(passings).enumerate() {
        step.conditions =
            passing.conditions.iter().filter_map(|it| parse(it, &[], problems)).collect();
        let outputs = passing.outputs.iter();
        step.outputs = outputs
            .filter_map(|it| Some((it.name.clone(), parse(&it.value_from, &FOUND, problems)?)))
            .collect();
        let mut own = Vec::new();
        for Input { from, .. } in &passing.inputs {
            // Of a component that is applied twice, or of a name that is used again, the latest counts.
            match makers
                .get(from.as_str())
                .and_then(|all| all.iter().rfind(|it| **it < index).or(all.first()))
            {
                Some(maker) => own.push((*maker, from.position.clone())),
                None => problems.push(
                    Diagnostic::error(format!("no step has the output `{}`", from.value))
                        .at(&from.position)
                        .hint(did_you_mean(from, makers.keys().copied())),
                ),
            }
        }
        sources.push(own);
    }
    sources
}

fn unknown(name: &str, known: &[&str]) -> Diagnostic {
    Diagnostic::error(format!("`{name}` is not known in this expression"))
        .hint(did_you_mean(name, known.iter().copied()))
}

/// Puts the inputs into a step or a component. Gives the places of those that are not known, where
/// a mistake is only the stand-in's.
pub fn fill(
    node: &mut Node,
    inputs: &[Input],
    progress: Option<&Progress>,
    problems: &mut Vec<Diagnostic>,
) -> Vec<Position> {
    let mut unknown = Vec::new();
    for (from, key) in inputs.iter().filter_map(|it| Some((&it.from, it.parameter_key.as_ref()?))) {
        let value = match progress.map(|it| it.outputs.get(from.as_str())) {
            Some(Some(value)) => value,
            // The step that was to give it has been skipped.
            Some(None) => continue,
            None => {
                unknown.push(from.position.clone());
                &json!(UNKNOWN)
            }
        };
        let is_whole = node.get("traits").is_some() && key.starts_with("traits[")
            || key.starts_with("properties.");
        let path = if is_whole { key.value.clone() } else { format!("properties.{}", key.value) };
        if node.put(&path, Node::from_json(value, &from.position)).is_none() {
            let problem =
                Diagnostic::error(format!("`{}` is no place in the properties", key.value));
            problems.push(problem.at(&key.position).hint("write one such as `env[0].value`"));
        }
    }
    unknown
}
