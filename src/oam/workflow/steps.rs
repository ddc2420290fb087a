//! What each step of a workflow deploys, or waits for.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::order::{self, Task};
use super::{Gate, Workflow, WorkflowStep, objects};
use crate::diagnostic::{Diagnostic, Position, did_you_mean, has_errors};
use crate::fleet::{ClusterName, ComponentName};
use crate::oam::catalogue::Category;
use crate::oam::policies::{Destination, Policies, Policy};
use crate::oam::{Component, Header, component};
use crate::repo::{Decoder, Located, Node};

pub const TYPES: [&str; 11] = [
    "apply-component",
    "apply-deployment",
    "apply-object",
    "depends-on-app",
    "deploy",
    "export-data",
    "export2config",
    "export2secret",
    "print-message-in-status",
    "step-group",
    "suspend",
];
/// Of the components, over all steps and clusters.
const MOST_COPIES: usize = 256;

#[derive(Deserialize)]
struct ApplyComponent {
    component: Located<String>,
    cluster: Option<String>,
    namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Deploy {
    policies: Vec<Located<String>>,
    auto: Option<bool>,
    parallelism: Option<IgnoredAny>,
    ignore_terraform_component: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Suspend {
    duration: Option<Located<String>>,
    message: Option<String>,
}

#[derive(Deserialize)]
struct Message {
    message: String,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "applications are known by their name")]
struct DependsOnApp {
    name: String,
    namespace: Option<String>,
}

struct Layout<'a> {
    header: &'a Header,
    written: &'a [Node],
    policies: &'a Policies,
    workflow: Workflow,
    components: Vec<Component>,
    copies: usize,
    problems: &'a mut Vec<Diagnostic>,
}

pub fn lay_out(
    header: &Header,
    spec: &Node,
    policies: &Policies,
    problems: &mut Vec<Diagnostic>,
) -> (Vec<Component>, Workflow) {
    let (written, steps) = (spec.field_or_empty("components"), spec.field_or_empty("workflow"));
    let (workflow, tasks) = order::read(&steps, problems);
    let mut layout = Layout {
        header,
        written: written.items(),
        policies,
        workflow,
        components: Vec::new(),
        copies: 0,
        problems,
    };
    if tasks.is_empty() {
        layout.deploy_by_default();
    }
    for (step, task) in tasks.iter().enumerate() {
        layout.perform(step, task);
    }
    if !layout.workflow.steps.is_empty() {
        layout.check_undeployed();
        layout.check_order();
    }
    (layout.components, layout.workflow)
}

impl<'a> Layout<'a> {
    /// Each topology in turn, with every override.
    fn deploy_by_default(&mut self) {
        let of_kind = |is_wanted: fn(&Policy) -> bool| {
            self.policies.named.iter().filter(move |(_, it)| is_wanted(it))
        };
        let overrides: Vec<&Policy> =
            of_kind(|it| matches!(it, Policy::Override(_))).map(|(_, it)| it).collect();
        let topologies: Vec<_> = of_kind(|it| matches!(it, Policy::Topology(_))).collect();
        if topologies.is_empty() {
            self.deploy(0, &overrides);
        }
        for (step, (name, topology)) in topologies.into_iter().enumerate() {
            let (name, after) =
                (format!("deploy-{name}"), step.checked_sub(1).into_iter().collect());
            self.workflow.steps.push(WorkflowStep {
                name,
                after,
                gate: None,
                awaits_health: true,
                message: None,
            });
            self.deploy(step, &[&overrides[..], &[topology]].concat());
        }
    }

    fn perform(&mut self, step: usize, Task { kind, node, .. }: &Task) -> Option<()> {
        let properties = node.field_or_empty("properties");
        match kind.as_str() {
            "apply-component" => {
                let ApplyComponent { component: name, cluster, namespace } =
                    self.decode(step, &properties)?;
                let names = self.written.iter().map(|it| it.text_at(&["name"]).unwrap_or_default());
                let Some(index) = names.clone().position(|it| it == name.value) else {
                    return self.refuse(
                        &name.position,
                        format!("there is no component `{}`", name.value),
                        did_you_mean(&name, names),
                    );
                };
                let destination = Destination {
                    cluster: cluster_named(cluster.as_deref()),
                    namespace: namespace.filter(|it| !it.is_empty()),
                };
                self.render(step, &self.written[index..=index], &destination);
            }
            "deploy" => {
                let deploy: Deploy = self.decode(step, &properties)?;
                self.workflow.steps[step].gate =
                    (deploy.auto == Some(false)).then_some(Gate::Resume);
                let chosen: Vec<Option<&Policy>> =
                    deploy.policies.iter().map(|name| self.policy(name, &name.position)).collect();
                self.deploy(step, &chosen.into_iter().collect::<Option<Vec<_>>>()?);
            }
            "suspend" => {
                let Suspend { duration, message } = self.decode(step, &properties)?;
                let gate = match duration
                    .filter(|it| !it.is_empty())
                    .map(|it| (humantime::parse_duration(&it), it.position))
                {
                    None => Gate::Resume,
                    Some((Ok(time), _)) => Gate::Time(time),
                    Some((Err(_), position)) => {
                        return self.refuse(
                            &position,
                            "this is no duration".into(),
                            "write one such as 30s or 1h30m",
                        );
                    }
                };
                (self.workflow.steps[step].gate, self.workflow.steps[step].message) =
                    (Some(gate), message);
            }
            "print-message-in-status" => {
                self.workflow.steps[step].message =
                    Some(self.decode::<Message>(step, &properties)?.message)
            }
            "depends-on-app" => {
                let needed: DependsOnApp = self.decode(step, &properties)?;
                self.workflow.needs.push(needed.name);
            }
            "step-group" => {}
            known if objects::TYPES.contains(&known) => {
                self.apply_object(step, known, &properties)?
            }
            _ => self.problems.push(Category::Step.refuse(kind, &kind.position)),
        }
        Some(())
    }

    fn apply_object(&mut self, step: usize, kind: &str, properties: &Node) -> Option<()> {
        let place = if kind == "export-data" { "topology" } else { "cluster" };
        let clusters = match (place, properties.text_at(&[place])) {
            ("topology", Some(name)) => {
                match self.policy(name, properties.position_of(&[place]))? {
                    Policy::Topology(destinations) => {
                        destinations.iter().map(|it| it.cluster.clone()).collect()
                    }
                    _ => {
                        return self.refuse(
                            properties.position_of(&[place]),
                            format!("`{name}` is no topology"),
                            "name one",
                        );
                    }
                }
            }
            (_, name) => vec![cluster_named(name)],
        };
        let own = &mut self.workflow.steps[step];
        own.awaits_health = kind == "apply-deployment";
        let mut manifest = objects::make(
            kind,
            &self.header.name,
            &own.name,
            &properties.without(&[place]),
            self.problems,
        )?;
        for (key, value) in
            self.header.annotations.iter().filter(|(key, _)| key.starts_with("stowage.dev/"))
        {
            manifest.object.set(&["metadata", "annotations", key], value.as_str());
        }
        self.components.extend(clusters.into_iter().map(|cluster| Component {
            name: ComponentName::new(&own.name),
            cluster: cluster.unwrap_or_else(ClusterName::local),
            depends_on: Vec::new(),
            step,
            manifests: vec![manifest.clone()],
        }));
        Some(())
    }

    fn deploy(&mut self, step: usize, policies: &[&Policy]) {
        let (mut components, mut destinations) = (std::borrow::Cow::Borrowed(self.written), None);
        for policy in policies {
            match policy {
                Policy::Override(changes) => changes.apply(components.to_mut(), self.problems),
                Policy::Topology(more) => destinations.get_or_insert_with(Vec::new).extend(more),
                Policy::General => {}
            }
        }
        let (local, mut done) = (Destination::default(), Vec::new());
        for destination in destinations.unwrap_or_else(|| vec![&local]) {
            if !done.contains(&destination) && self.render(step, &components, destination).is_some()
            {
                done.push(destination);
            }
        }
    }

    fn render(&mut self, step: usize, nodes: &[Node], destination: &Destination) -> Option<()> {
        self.copies += 1;
        if self.copies > MOST_COPIES {
            let message = format!("its components are deployed over {MOST_COPIES} times");
            return self.refuse(&self.header.position, message, "split the Application");
        }
        for (index, node) in nodes.iter().enumerate() {
            let rendered = component::render(self.header, index, node, destination, self.problems);
            self.components.extend(rendered.map(|component| Component { step, ..component }));
        }
        Some(())
    }

    fn check_undeployed(&mut self) {
        let deployed: BTreeSet<ComponentName> =
            self.components.iter().map(|it| it.name.clone()).collect();
        let is_certain = !has_errors(self.problems);
        for (index, node) in self.written.iter().enumerate() {
            let name = node.text_at(&["name"]).unwrap_or_default();
            if !deployed.contains(&ComponentName::new(name)) {
                component::render(self.header, index, node, &Destination::default(), self.problems);
                let problem = Diagnostic::warning(format!("no step deploys `{name}`"))
                    .hint("add a step, or remove the component");
                self.problems.extend(is_certain.then(|| problem.at(&node.position)));
            }
        }
    }

    fn check_order(&mut self) {
        let mut first: BTreeMap<&ComponentName, usize> = BTreeMap::new();
        self.components.iter().for_each(|it| _ = first.entry(&it.name).or_insert(it.step));
        for component in &self.components {
            for (needed, step) in
                component.depends_on.iter().filter_map(|it| first.get_key_value(it))
            {
                if *step != component.step && self.workflow.follows(*step, component.step) {
                    let message = format!(
                        "`{}` depends on `{needed}`, which a later step deploys",
                        component.name
                    );
                    self.problems.push(
                        Diagnostic::error(message)
                            .at(&self.header.position)
                            .hint("reorder the steps"),
                    );
                }
            }
        }
    }

    fn policy(&mut self, name: &str, position: &Position) -> Option<&'a Policy> {
        let named = &self.policies.named;
        let found = named.iter().find(|(known, _)| known == name).map(|(_, policy)| policy);
        found.or_else(|| {
            self.refuse(
                position,
                format!("there is no policy `{name}`"),
                did_you_mean(name, named.iter().map(|it| it.0.as_str())),
            )
        })
    }

    fn decode<T: DeserializeOwned>(&mut self, step: usize, properties: &Node) -> Option<T> {
        Decoder::new(&format!("{}.properties", self.workflow.steps[step].name), self.problems)
            .decode(properties)
    }

    fn refuse<T>(
        &mut self,
        position: &Position,
        message: String,
        hint: impl Into<String>,
    ) -> Option<T> {
        self.problems.push(Diagnostic::error(message).at(position).hint(hint));
        None
    }
}

fn cluster_named(name: Option<&str>) -> Option<ClusterName> {
    name.filter(|it| !it.is_empty()).map(ClusterName::new)
}
