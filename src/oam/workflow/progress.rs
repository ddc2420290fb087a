//! What one run of a workflow has come to, where that cannot be told from its objects.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Errand, Workflow, WorkflowStep};
use crate::fleet::Moment;

/// Of all outputs together, which the inventory keeps.
const LARGEST_OUTPUTS: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The steps that have been reached, by name.
    pub steps: BTreeMap<String, Standing>,
    pub outputs: BTreeMap<String, Value>,
    /// The texts of Secrets that are in the outputs.
    pub secrets: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub since: Moment,
    pub ending: Option<Ending>,
    /// Why it has not ended, or has failed.
    pub remark: Option<String>,
    /// For a check, whether it holds and since when. For messages, when they were last tried.
    pub streak: Option<(bool, Moment)>,
    pub attempts: u32,
    /// How many of its messages have arrived.
    pub sent: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Succeeded,
    Skipped,
    Failed,
    TimedOut,
}

impl Progress {
    pub fn ending(&self, step: &WorkflowStep) -> Option<Ending> {
        self.steps.get(&step.name)?.ending
    }

    pub fn has_failed(&self, step: &WorkflowStep) -> bool {
        matches!(self.ending(step), Some(Ending::Failed | Ending::TimedOut))
    }

    pub fn is_over(&self, workflow: &Workflow) -> bool {
        workflow.steps.iter().all(|step| self.ending(step).is_some())
    }

    pub fn has_ended_well(&self, workflow: &Workflow) -> bool {
        self.is_over(workflow) && workflow.steps.iter().all(|it| !self.has_failed(it))
    }

    /// Begins a step whose turn has come, or skips it.
    pub fn reach(&mut self, workflow: &Workflow, index: usize, now: Moment) {
        let step = &workflow.steps[index];
        if self.steps.contains_key(&step.name) {
            return;
        }
        let is_broken = |it: usize| self.has_failed(&workflow.steps[it]);
        let scope = self.scope(workflow, json!({}));
        let conditions: Option<Vec<bool>> =
            step.conditions.iter().map(|it| it.evaluate(&scope)?.as_bool()).collect();
        let (ending, remark) = match (&step.errand, conditions) {
            (Some(Errand::Group(members)), _) if members.iter().any(|it| is_broken(*it)) => {
                let broken = members.iter().find(|it| is_broken(**it));
                (
                    broken.and_then(|it| self.ending(&workflow.steps[*it])),
                    Some("so has one of its steps"),
                )
            }
            (_, None) => (Some(Ending::Failed), Some("its `if` is neither true nor false")),
            (_, Some(all)) => {
                let is_skipped = |it: &usize| {
                    *it >= step.minds_from
                        && self.ending(&workflow.steps[*it]) == Some(Ending::Skipped)
                };
                let is_cut_off = (step.minds_from..workflow.steps.len())
                    .any(|it| is_broken(it) && workflow.follows(index, it));
                let is_off =
                    all.contains(&false) || is_cut_off || step.needs.iter().any(is_skipped);
                (is_off.then_some(Ending::Skipped), None)
            }
        };
        let standing = Standing {
            since: now,
            ending,
            remark: remark.map(str::to_owned),
            streak: None,
            attempts: 0,
            sent: 0,
        };
        self.steps.insert(step.name.clone(), standing);
    }

    pub fn end(&mut self, step: &WorkflowStep, ending: Ending, remark: Option<String>) {
        if let Some(standing) = self.steps.get_mut(&step.name) {
            (standing.ending, standing.remark) = (Some(ending), remark);
        }
    }

    /// Ends a step with the outputs that it takes from what it has `found`.
    pub fn conclude(&mut self, workflow: &Workflow, step: &WorkflowStep, mut found: Value) {
        found["parameter"] = step.parameter.clone();
        let (scope, mut outputs) = (self.scope(workflow, found), self.outputs.clone());
        for (name, expression) in &step.outputs {
            let Some(value) = expression.evaluate(&scope) else {
                return self.end(
                    step,
                    Ending::Failed,
                    Some(format!("the `valueFrom` of its output `{name}` leads to no value")),
                );
            };
            outputs.insert(name.clone(), value);
        }
        let written = json!(outputs).to_string();
        if written.len() > LARGEST_OUTPUTS {
            return self.end(
                step,
                Ending::Failed,
                Some(format!("the outputs are over {} KiB", LARGEST_OUTPUTS >> 10)),
            );
        }
        let mut secrets = BTreeSet::new();
        add_secrets(&scope, &mut secrets);
        let is_passed =
            |it: &&str| !it.is_empty() && written.contains(json!(it).to_string().trim_matches('"'));
        self.secrets.extend(secrets.into_iter().filter(is_passed).map(str::to_owned));
        self.outputs = outputs;
        self.end(step, Ending::Succeeded, None);
    }

    fn scope(&self, workflow: &Workflow, mut found: Value) -> Value {
        let status = |step: &WorkflowStep| {
            let (ending, failed) = (self.ending(step), self.has_failed(step));
            json!({
                "phase": if failed { json!(Ending::Failed) } else { ending.map_or(json!("pending"), |it| json!(it)) },
                "succeeded": ending == Some(Ending::Succeeded),
                "skipped": ending == Some(Ending::Skipped),
                "timeout": ending == Some(Ending::TimedOut),
                "failed": failed,
                "reason": match ending { Some(Ending::TimedOut) => "Timeout", Some(Ending::Failed) => "Action", Some(Ending::Skipped) => "Skipped", _ => "" },
                "message": self.steps.get(&step.name).and_then(|it| it.remark.as_deref()).unwrap_or_default(),
            })
        };
        found["status"] = workflow.steps.iter().map(|it| (&it.name, status(it))).collect();
        found["inputs"] = json!(self.outputs);
        found["context"] = workflow.context.clone();
        found
    }
}

/// As they stand in the objects. An annotation may repeat them.
fn add_secrets<'a>(found: &'a Value, secrets: &mut BTreeSet<&'a str>) {
    let values = |map: &'a Value| map.as_object().into_iter().flat_map(|it| it.values());
    match found["kind"] == "Secret" {
        true => secrets.extend(
            values(&found["data"])
                .chain(values(&found["metadata"]["annotations"]))
                .filter_map(Value::as_str),
        ),
        false => values(found).for_each(|it| add_secrets(it, secrets)),
    }
}
