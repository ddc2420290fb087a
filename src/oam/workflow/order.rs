//! Reads the steps of a workflow, and which comes after which.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::passing::{self, Input, Output, Passing};
use super::{Errand, Span, Workflow, WorkflowStep};
use crate::diagnostic::{Diagnostic, Position, did_you_mean};
use crate::repo::{Content, Decoder, Located, Node, schema_of};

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
    r#if: Option<Located<String>>,
    timeout: Option<Span>,
    #[serde(default)]
    inputs: Vec<Input>,
    #[serde(default)]
    outputs: Vec<Output>,
}

/// What a step does.
pub struct Task<'a> {
    pub kind: Located<String>,
    pub node: &'a Node,
    pub passing: Passing,
    depends_on: Vec<Located<String>>,
}

/// What the steps of a group have from it.
struct Group<'g> {
    after: &'g [usize],
    /// The place of its first step.
    start: usize,
    declared: &'g Declaration,
}

/// Of a workflow, and of a step.
pub fn schemas() -> (Value, Value) {
    (schema_of::<Written>(), schema_of::<Declaration>())
}

pub fn passes_values(component: &Node) -> bool {
    ["inputs", "outputs"].iter().any(|key| !component.field_or_empty(key).items().is_empty())
}

/// The workflow of components that pass values and have none: a step for each, side by side.
pub fn implied(components: &[Node], position: &Position) -> Node {
    let step = |it: &Node| {
        let [name, needs] = ["name", "dependsOn"].map(|key| it.field_or_empty(key).to_json());
        let step = json!({"name": name, "type": "apply-component", "properties": {"component": name}, "dependsOn": needs});
        Node::from_json(&step, &it.position)
    };
    let mut workflow = Node::from_json(&json!({"mode": {"steps": "DAG"}}), position);
    workflow.slot("steps").content = Content::List(components.iter().map(step).collect());
    workflow
}

/// A group comes after its members. The tasks are in the same order as the steps.
pub fn read<'a>(
    node: &'a Node,
    components: &[Node],
    problems: &mut Vec<Diagnostic>,
) -> (Workflow, Vec<Task<'a>>) {
    let written: Written = Decoder::new("workflow", problems).decode(node).unwrap_or_default();
    if let Some(reference) = written.r#ref {
        let problem = Diagnostic::error("`workflow.ref` is not supported").at(&reference.position);
        problems.push(problem.hint("write its steps here"));
    }
    let inner_mode = written.mode.sub_steps;
    let mut reader =
        Reader { steps: Vec::new(), tasks: Vec::new(), components, inner_mode, problems };
    let steps = node.get("steps").map_or(&[][..], Node::items);
    reader.sequence(steps, written.mode.steps.unwrap_or(Mode::StepByStep), None);
    let Reader { steps, tasks, .. } = reader;
    let mut workflow = Workflow { steps, ..Workflow::default() };
    let sources = passing::connect(
        &mut workflow,
        &Vec::from_iter(tasks.iter().map(|it| &it.passing)),
        problems,
    );
    for (index, (task, mut needs)) in tasks.iter().zip(sources).enumerate() {
        for needed in &task.depends_on {
            let names = || workflow.steps.iter().map(|step| step.name.as_str());
            let of_component = || {
                tasks
                    .iter()
                    .position(|it| it.node.text_at(&["properties", "component"]) == Some(needed))
            };
            match names().position(|name| name == needed.value).or_else(of_component) {
                Some(other) => needs.push((other, needed.position.clone())),
                None => problems.push(
                    Diagnostic::error(format!("there is no step `{}`", needed.value))
                        .at(&needed.position)
                        .hint(did_you_mean(needed, names())),
                ),
            }
        }
        for (other, position) in needs {
            if workflow.follows(other, index) {
                let message = format!(
                    "`{}` comes after this step, so neither would start",
                    workflow.steps[other].name
                );
                problems.push(Diagnostic::error(message).at(&position).hint("reorder the steps"));
            } else {
                workflow.steps[index].after.push(other);
                workflow.steps[index].needs.push(other);
            }
        }
    }
    (workflow, tasks)
}

struct Reader<'a, 'p> {
    steps: Vec<WorkflowStep>,
    tasks: Vec<Task<'a>>,
    components: &'p [Node],
    inner_mode: Option<Mode>,
    problems: &'p mut Vec<Diagnostic>,
}

impl<'a> Reader<'a, '_> {
    /// Gives the places of the steps.
    fn sequence(&mut self, nodes: &'a [Node], mode: Mode, group: Option<&Group>) -> Vec<usize> {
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
            let Some(declared) = Decoder::new(&path, self.problems).decode::<Declaration>(node)
            else {
                continue;
            };
            let before = group.into_iter().flat_map(|it| it.after);
            let mut after: Vec<usize> =
                before.chain(places.last().filter(|_| mode == Mode::StepByStep)).copied().collect();
            let members = match node.get("subSteps") {
                Some(members) if group.is_some() || declared.r#type.value != "step-group" => {
                    self.refuse(
                        members,
                        "only a `step-group` that is in no other has `subSteps`".to_owned(),
                        "move them out",
                    );
                    None
                }
                Some(members) => {
                    let mode = declared.mode.or(self.inner_mode).unwrap_or(Mode::Parallel);
                    Some(self.sequence(
                        members.items(),
                        mode,
                        Some(&Group {
                            after: &after,
                            start: self.steps.len(),
                            declared: &declared,
                        }),
                    ))
                }
                None => None,
            };
            after.extend(members.iter().flatten());
            places.push(self.steps.len());
            let has_if =
                |it: &Declaration| it.r#if.as_ref().is_some_and(|it| !it.trim().is_empty());
            let minds_from = if has_if(&declared) {
                usize::MAX
            } else {
                group.filter(|it| has_if(it.declared)).map_or(0, |it| it.start)
            };
            let step = WorkflowStep {
                after,
                minds_from,
                errand: members.map(Errand::Group),
                ..WorkflowStep::default()
            };
            self.add(node, declared, step, group.map(|it| it.declared));
        }
        places
    }

    fn add(
        &mut self,
        node: &'a Node,
        declared: Declaration,
        step: WorkflowStep,
        group: Option<&Declaration>,
    ) {
        let Declaration {
            name, r#type: kind, mut depends_on, r#if, timeout, inputs, outputs, ..
        } = declared;
        let name = name.unwrap_or_else(|| format!("step-{}", self.steps.len()));
        if self.steps.iter().any(|step| step.name == name) {
            self.refuse(node, format!("two steps are called `{name}`"), "rename one");
        }
        let mut passing = Passing { conditions: Vec::from_iter(r#if), inputs, outputs };
        if let Some(group) = group {
            depends_on.extend_from_slice(&group.depends_on);
            passing.conditions.extend(group.r#if.clone());
            passing
                .inputs
                .extend(group.inputs.iter().map(|it| Input { parameter_key: None, ..it.clone() }));
        }
        passing.conditions.retain(|it| !it.trim().is_empty());
        let applied =
            node.text_at(&["properties", "component"]).filter(|_| kind.value == "apply-component");
        if let Some(component) =
            self.components.iter().find(|it| applied.is_some() && it.text_at(&["name"]) == applied)
        {
            // Their mistakes are reported with the component.
            let ignored = &mut Vec::new();
            passing.inputs.extend(
                Decoder::new("", ignored)
                    .decode::<Vec<_>>(&component.field_or_empty("inputs"))
                    .unwrap_or_default(),
            );
            passing.outputs.extend(
                Decoder::new("", ignored)
                    .decode::<Vec<_>>(&component.field_or_empty("outputs"))
                    .unwrap_or_default(),
            );
        }
        let timeout = timeout.or(group.and_then(|it| it.timeout)).map(|it| it.0);
        self.steps.push(WorkflowStep {
            name,
            position: Some(node.position.clone()),
            timeout,
            ..step
        });
        self.tasks.push(Task { kind, node, passing, depends_on });
    }

    fn refuse(&mut self, node: &Node, message: String, hint: &str) {
        self.problems.push(Diagnostic::error(message).at(&node.position).hint(hint));
    }
}
