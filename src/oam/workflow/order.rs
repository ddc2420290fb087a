//! Reads the steps of a workflow, and which comes after which.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Workflow, WorkflowStep};
use crate::diagnostic::{Diagnostic, did_you_mean};
use crate::repo::{Decoder, Located, Node};

const MOST_STEPS: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Written {
    steps: Vec<IgnoredAny>,
    mode: Modes,
    r#ref: Option<Located<IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Modes {
    steps: Option<Mode>,
    sub_steps: Option<Mode>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum Mode {
    StepByStep,
    #[serde(rename = "DAG")]
    Parallel,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "the fields name the keys that are known")]
struct Declaration {
    name: Option<String>,
    r#type: Located<String>,
    #[serde(default)]
    depends_on: Vec<Located<String>>,
    mode: Option<Mode>,
    properties: Option<IgnoredAny>,
    sub_steps: Option<Vec<IgnoredAny>>,
    meta: Option<IgnoredAny>,
    r#if: Option<IgnoredAny>,
    timeout: Option<IgnoredAny>,
    inputs: Option<IgnoredAny>,
    outputs: Option<IgnoredAny>,
}

/// What a step does.
pub struct Task<'a> {
    pub kind: Located<String>,
    pub node: &'a Node,
    depends_on: Vec<Located<String>>,
}

/// A group comes after its members. The tasks are in the same order as the steps.
pub fn read<'a>(node: &'a Node, problems: &mut Vec<Diagnostic>) -> (Workflow, Vec<Task<'a>>) {
    let written: Written = Decoder::new("workflow", problems).decode(node).unwrap_or_default();
    if let Some(reference) = written.r#ref {
        problems.push(
            Diagnostic::error("`workflow.ref` is not supported yet")
                .at(&reference.position)
                .hint("write its steps here"),
        );
    }
    let mut reader = Reader {
        steps: Vec::new(),
        tasks: Vec::new(),
        inner_mode: written.mode.sub_steps,
        problems,
    };
    reader.sequence(
        node.get("steps").map_or(&[], Node::items),
        written.mode.steps.unwrap_or(Mode::StepByStep),
        None,
    );
    let Reader { steps, tasks, .. } = reader;
    let mut workflow = Workflow { steps, needs: Vec::new() };
    for (index, task) in tasks.iter().enumerate() {
        for needed in &task.depends_on {
            let names = || workflow.steps.iter().map(|step| step.name.as_str());
            let of_component = || {
                tasks
                    .iter()
                    .position(|it| it.node.text_at(&["properties", "component"]) == Some(needed))
            };
            let problem = match names().position(|name| name == needed.value).or_else(of_component)
            {
                None => Diagnostic::error(format!("there is no step `{}`", needed.value))
                    .hint(did_you_mean(needed, names())),
                Some(other) if workflow.follows(other, index) => Diagnostic::error(format!(
                    "`{}` comes after this step, so neither would start",
                    needed.value
                ))
                .hint("reorder the steps"),
                Some(other) => {
                    workflow.steps[index].after.push(other);
                    continue;
                }
            };
            problems.push(problem.at(&needed.position));
        }
    }
    (workflow, tasks)
}

struct Reader<'a, 'p> {
    steps: Vec<WorkflowStep>,
    tasks: Vec<Task<'a>>,
    inner_mode: Option<Mode>,
    problems: &'p mut Vec<Diagnostic>,
}

impl<'a> Reader<'a, '_> {
    /// Inside a group, `outer` is what that waits for. Gives the places of the steps.
    fn sequence(
        &mut self,
        nodes: &'a [Node],
        mode: Mode,
        outer: Option<(&[usize], &[Located<String>])>,
    ) -> Vec<usize> {
        let mut places: Vec<usize> = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            if self.steps.len() >= MOST_STEPS {
                self.refuse(
                    node,
                    format!("a workflow has at most {MOST_STEPS} steps"),
                    "deploy many components in one step",
                );
                break;
            }
            let path =
                node.text_at(&["name"]).map_or_else(|| format!("steps[{index}]"), str::to_owned);
            let Some(mut declared) = Decoder::new(&path, self.problems).decode::<Declaration>(node)
            else {
                continue;
            };
            for (key, field) in ["if", "timeout", "inputs", "outputs"]
                .into_iter()
                .filter_map(|key| Some((key, node.get(key)?)))
            {
                self.refuse(
                    field,
                    format!("a step's `{key}` is not supported yet"),
                    "remove it, if the workflow is right without",
                );
            }
            let (before, needed) = outer.unwrap_or_default();
            let mut after: Vec<usize> = before
                .iter()
                .chain(places.last().filter(|_| mode == Mode::StepByStep))
                .copied()
                .collect();
            declared.depends_on.extend_from_slice(needed);
            match node.get("subSteps") {
                Some(members) if outer.is_some() || declared.r#type.value != "step-group" => {
                    self.refuse(
                        members,
                        "only a `step-group` that is in no other has `subSteps`".to_owned(),
                        "move them out",
                    );
                }
                Some(members) => {
                    let mode = declared.mode.or(self.inner_mode).unwrap_or(Mode::Parallel);
                    let members =
                        self.sequence(members.items(), mode, Some((&after, &declared.depends_on)));
                    after.extend(members);
                }
                None => {}
            }
            let name = declared.name.unwrap_or_else(|| format!("step-{}", self.steps.len()));
            if self.steps.iter().any(|step| step.name == name) {
                self.refuse(node, format!("two steps are called `{name}`"), "rename one");
            }
            places.push(self.steps.len());
            self.steps.push(WorkflowStep {
                name,
                after,
                gate: None,
                awaits_health: true,
                message: None,
            });
            self.tasks.push(Task { kind: declared.r#type, node, depends_on: declared.depends_on });
        }
        places
    }

    fn refuse(&mut self, node: &Node, message: String, hint: &str) {
        self.problems.push(Diagnostic::error(message).at(&node.position).hint(hint));
    }
}
