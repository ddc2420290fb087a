//! Makes one model of an application's `MetricModel` documents, and reports every mistake in them.

mod constraint;
mod fields;
mod graph;
mod link;
mod sensor;
mod syntax;
mod template;
mod timing;

use std::collections::BTreeMap;

use self::fields::{Report, one_or_many};
use self::link::{Function, Functions, Linker};
use self::template::Templates;
use super::names::Miss;
use super::{Grouping, Metric, MetricId, MetricModel, Slo, Source, Template};
use crate::ampl::Declared;
use crate::diagnostic::{Diagnostic, Position, did_you_mean};
use crate::fleet::{ComponentName, MetricName};
use crate::repo::Node;

const API_VERSION: &str = "nebulous/v1";
const MOST_METRICS: usize = 1_000;
/// NebulOuS puts this empty component into every model that it generates.
const FILLER: &str = "spec-comp";
const METRIC_KEYS: [&str; 13] = [
    "name",
    "type",
    "template",
    "sensor",
    "formula",
    "ref",
    "initial",
    "level",
    "grouping",
    "window",
    "output",
    "busy-status",
    "description",
];

/// The optimisation model's variables, which formulas may read.
#[derive(Clone, Copy)]
pub enum Variables<'a> {
    Declared(&'a [&'a str]),
    /// The document is read by itself, so whatever is named like a variable passes for one.
    Unknown,
}

/// A component or a scope.
pub struct Owner<'a> {
    name: &'a str,
    node: &'a Node,
    components: Vec<ComponentName>,
}

pub struct Builder<'a> {
    model: MetricModel,
    variables: Variables<'a>,
    report: Report<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Raw,
    Composite,
    Constant,
    Reference,
    AsIs,
}

/// Without `components`, those that the documents name are not checked.
pub fn read<'a>(
    documents: &[&'a Node],
    components: Option<&[&str]>,
    variables: Variables<'a>,
    problems: &'a mut Vec<Diagnostic>,
) -> MetricModel {
    let mut builder =
        Builder { model: MetricModel::default(), variables, report: Report(problems) };
    let owners: Vec<Owner> =
        documents.iter().flat_map(|it| builder.owners(it, components)).collect();
    let mut declared = Vec::new();
    for owner in &owners {
        declared
            .extend(builder.report.named(owner.node, "metrics").into_iter().map(|it| (owner, it)));
    }
    let mut requirements = Vec::new();
    for owner in &owners {
        requirements.extend(
            builder.report.named(owner.node, "requirements").into_iter().map(|it| (owner, it)),
        );
    }
    if let Some((_, (_, node))) = declared.get(MOST_METRICS).or(requirements.get(MOST_METRICS)) {
        let message = format!(
            "this is over the limit of {MOST_METRICS} metrics, or SLOs, in one application"
        );
        builder.report.refuse::<()>(node, message, "split the application");
        return builder.model;
    }
    let kinds: Vec<_> =
        declared.iter().map(|(owner, (name, node))| builder.declare(owner, name, node)).collect();
    builder.follow_references(&declared, &kinds);
    builder.qualify_names(declared.iter().map(|(owner, _)| owner.name));

    let sections =
        || documents.iter().flat_map(|document| [Some(*document), document.get("spec")]).flatten();
    let (templates, functions) = (builder.templates(sections()), builder.functions(sections()));
    for (index, ((owner, (_, node)), kind)) in declared.iter().zip(kinds).enumerate() {
        let name = builder.model.metrics[index].name.clone();
        let source =
            kind.and_then(|kind| builder.source(kind, owner, name.as_str(), node, &functions));
        let template = node.get("template").and_then(|it| builder.report.template(it, &templates));
        let metric = &mut builder.model.metrics[index];
        metric.output = node.get("output").and_then(|output| builder.report.output(output));
        metric.template = template.unwrap_or_default();
        source.into_iter().for_each(|source| metric.source = source);
    }
    for (owner, (name, node)) in requirements {
        builder.add_slo(owner, name, node, &functions);
    }
    builder.finish()
}

impl<'a> Builder<'a> {
    fn owners(&mut self, document: &'a Node, known: Option<&[&str]>) -> Vec<Owner<'a>> {
        if let Some(version) =
            document.get("apiVersion").filter(|it| it.text() != Some(API_VERSION))
        {
            let message = format!("unknown version `{}`", version.text().unwrap_or_default());
            self.report.warn(version, message, "it is read as `nebulous/v1`; write that");
        }
        let Some(spec) = document.get("spec") else { return Vec::new() };
        self.report.keys(spec, &["components", "scopes", "templates", "functions"]);
        let mut owners = Vec::new();
        for section in ["components", "scopes"] {
            for (name, node) in self.report.named(spec, section) {
                self.report
                    .keys(node, &["name", "metrics", "requirements", "components", "description"]);
                let is_empty = ["metrics", "requirements"]
                    .iter()
                    .all(|key| one_or_many(node.get(key)).is_empty());
                let mentions: Vec<(String, &Node)> = match section {
                    "components" if name == FILLER && is_empty => continue,
                    "components" => vec![(name.to_owned(), node)],
                    _ => one_or_many(node.get("components"))
                        .iter()
                        .filter_map(|it| Some((self.report.text(it)?, it)))
                        .collect(),
                };
                for (name, node) in mentions.iter().filter(|(name, _)| name != "*") {
                    if let Some(known) = known.filter(|known| !known.contains(&name.as_str())) {
                        let hint = did_you_mean(name, known.iter().copied());
                        self.report.refuse::<()>(
                            node,
                            format!("the Application has no component `{name}`"),
                            hint,
                        );
                    }
                }
                let is_all = mentions.iter().any(|(name, _)| name == "*");
                let components =
                    mentions.iter().filter(|_| !is_all).map(|(name, _)| ComponentName::new(name));
                owners.push(Owner { name, node, components: components.collect() });
            }
        }
        owners
    }

    fn add(&mut self, owner: &Owner, name: &str, position: &Position, source: Source) -> MetricId {
        let id = MetricId(self.model.metrics.len());
        if let Some(first) = self.model.names.add(owner.name, name, id) {
            let problem =
                Diagnostic::error(format!("`{}` has two metrics called `{name}`", owner.name));
            self.report.0.push(
                problem
                    .at(position)
                    .hint(format!("the other is at {}", self.model[first].position)),
            );
        }
        self.model.metrics.push(Metric {
            name: MetricName::new(name),
            position: position.clone(),
            components: owner.components.clone(),
            source,
            template: Template::default(),
            output: None,
            is_decided: false,
            digest: String::new(),
        });
        id
    }

    fn declare(&mut self, owner: &Owner, name: &str, node: &Node) -> Option<Kind> {
        self.add(owner, name, &node.position, Source::Nothing("it has no definition"));
        self.report.keys(node, &METRIC_KEYS);
        let telling =
            [("sensor", Kind::Raw), ("formula", Kind::Composite), ("ref", Kind::Reference)];
        let mut implied = telling.iter().filter(|(key, _)| node.get(key).is_some());
        let others = [("constant", Kind::Constant), ("as-is", Kind::AsIs)];
        let named = [
            ("raw", Kind::Raw),
            ("composite", Kind::Composite),
            ("ref", Kind::Reference),
            others[0],
            others[1],
        ];
        match (node.text_at(&["type"]), implied.next(), implied.next()) {
            (_, Some((first, _)), Some((second, _))) => self.report.refuse(
                node,
                format!("`{name}` has both `{first}` and `{second}`"),
                "make two metrics of it",
            ),
            (Some(kind), ..) => self.report.choice(node, "type of metric", kind, &named),
            (None, Some((_, kind)), _) => Some(*kind),
            (None, None, _) => {
                let hint = "add a `sensor`, a `formula` or a `ref`, or `type: constant`";
                self.report.refuse(
                    node,
                    format!("`{name}` does not say where its value comes from"),
                    hint,
                )
            }
        }
    }

    /// A reference is only another name, and no metric of its own.
    fn follow_references(&mut self, declared: &[(&Owner, (&str, &Node))], kinds: &[Option<Kind>]) {
        let is_reference = |id: MetricId| kinds[id.0] == Some(Kind::Reference);
        let mut targets: BTreeMap<MetricId, MetricId> = BTreeMap::new();
        for (own, (owner, (_, node))) in
            (0..).map(MetricId).zip(declared).filter(|(id, _)| is_reference(*id))
        {
            // Unquoted, `[name]` is a list.
            let [written] = one_or_many(self.report.required(node, "ref")) else { continue };
            let Some(text) = self.report.text(written) else { continue };
            let names = &self.model.names;
            let found = match names.find_among(Some(owner.name), &text, |id| id != own) {
                Err(Miss::Ambiguous(_)) => {
                    names.find_among(Some(owner.name), &text, |id| !is_reference(id))
                }
                Err(Miss::Unknown) => names.find(Some(owner.name), &text),
                found => found,
            };
            let found = found
                .map_err(|miss| self.report.add::<()>(written, names.explain(&text, miss, &[])));
            targets.extend(found.map(|target| (own, target)));
        }
        let reads = |id| Vec::from_iter(targets.get(&id).copied());
        for id in graph::order(declared.len(), reads, |cycle| {
            self.report.0.push(graph::cycle(&self.model, cycle))
        }) {
            let further = targets.get(&id).and_then(|target| targets.get(target)).copied();
            targets.extend(further.map(|further| (id, further)));
        }
        self.model.names.redirect(|id| targets.get(&id).copied().unwrap_or(id));
    }

    fn qualify_names<'n>(&mut self, owners: impl Iterator<Item = &'n str>) {
        for (index, (metric, owner)) in self.model.metrics.iter_mut().zip(owners).enumerate() {
            if matches!(self.model.names.find(None, metric.name.as_str()), Err(Miss::Ambiguous(_)))
                && self.model.names.find(Some(owner), metric.name.as_str()).ok()
                    == Some(MetricId(index))
            {
                metric.name = MetricName::new(&format!("{owner}.{}", metric.name));
            }
        }
    }

    fn templates<'n>(&mut self, sections: impl Iterator<Item = &'n Node>) -> Templates {
        let mut templates = Templates::new();
        for section in sections {
            for node in self.report.list(section, "templates") {
                let (id, template) =
                    (self.report.required_text(node, "id"), self.report.template(node, &templates));
                templates.extend(id.map(|id| (id, template.unwrap_or_default())));
            }
        }
        templates
    }

    fn functions<'n>(&mut self, sections: impl Iterator<Item = &'n Node>) -> Functions {
        let mut functions = Functions::new();
        for section in sections {
            for (name, node) in self.report.named(section, "functions") {
                self.report.keys(node, &["name", "expression", "arguments", "description"]);
                let parameters: Vec<String> = one_or_many(node.get("arguments"))
                    .iter()
                    .filter_map(|it| self.report.text(it))
                    .collect();
                let names = &self.model.names;
                let is_known = |name: &str| {
                    parameters.iter().any(|it| it == name) || names.find(None, name).is_ok()
                };
                let body = (self.report.required(node, "expression")).and_then(|text| {
                    self.report.not_blank(text, |report| report.formula(text, &is_known))
                });
                if functions.insert(name.to_owned(), Function { parameters, body }).is_some() {
                    self.report.refuse::<()>(
                        node,
                        format!("two functions are called `{name}`"),
                        "rename one",
                    );
                }
            }
        }
        functions
    }

    fn source(
        &mut self,
        kind: Kind,
        owner: &Owner<'a>,
        name: &str,
        node: &Node,
        functions: &Functions,
    ) -> Option<Source> {
        let level =
            node.get("level").or(node.get("grouping")).and_then(|level| self.report.level(level));
        let window = node.get("window").and_then(|window| self.report.window(window));
        if let Some(window) =
            node.get("window").filter(|_| kind != Kind::Composite && kind != Kind::AsIs)
        {
            self.report.warn(
                window,
                "only a formula has a window",
                "add a metric such as `formula: mean(…)`, and give that the window",
            );
        }
        match kind {
            Kind::Reference => None,
            Kind::Raw => self
                .report
                .required(node, "sensor")
                .and_then(|it| self.report.sensor(it))
                .map(Source::Sensor),
            Kind::AsIs => {
                self.report.warn(
                    node,
                    format!("`{name}` is a stream query, which Stowage cannot run"),
                    "write it as a `formula`",
                );
                Some(Source::Nothing("it is a stream query, which Stowage cannot run"))
            }
            Kind::Constant if self.variables.has(name) => Some(Source::Variable(
                name.to_owned(),
                node.get("initial").and_then(|it| self.report.number(it)),
            )),
            Kind::Constant => match node.get("initial") {
                Some(initial) => self.report.number(initial).map(Source::Constant),
                None => Some(Source::Nothing("it is a constant without `initial`")),
            },
            Kind::Composite => {
                let text = self.report.required(node, "formula")?;
                let is_known = is_known(&self.model, self.variables);
                let syntax =
                    self.report.not_blank(text, move |report| report.formula(text, &is_known))?;
                let (window, groups) = window.unzip();
                let grouping =
                    level.iter().chain(&groups).fold(Grouping::GLOBAL.clone(), Grouping::and);
                let position = &node.position;
                let source =
                    Linker { builder: self, functions, owner, name, position, window, grouping }
                        .source(&syntax);
                let source = source.map_or_else(|problem| self.report.add(text, problem), Some)?;
                let is_own_aggregate = |id: &MetricId| self.model[*id].position == *position;
                let is_idle = matches!(source, Source::Formula(..))
                    && !source.reads().iter().any(is_own_aggregate);
                if let Some(window) = node.get("window").filter(|_| is_idle) {
                    self.report.warn(
                        window,
                        "this window has no effect, as the formula has no aggregate",
                        "write `mean(…)`, or remove it",
                    );
                }
                Some(source)
            }
        }
    }

    fn add_slo(
        &mut self,
        owner: &Owner<'a>,
        name: &str,
        node: &Node,
        functions: &Functions,
    ) -> Option<()> {
        self.report.keys(node, &["name", "type", "constraint", "description"]);
        self.report.choice(
            node,
            "type of requirement",
            node.text_at(&["type"]).unwrap_or("slo"),
            &[("slo", ())],
        )?;
        let written = node.get("constraint")?;
        let syntax = self.report.constraint(written, &is_known(&self.model, self.variables))?;
        let (position, grouping) = (&node.position, Grouping::GLOBAL.clone());
        let linked =
            Linker { builder: self, functions, owner, name, position, window: None, grouping }
                .expression(&syntax);
        let violation = linked.map_or_else(|problem| self.report.add(written, problem), Some)?;
        if !violation.is_condition() {
            let hint = "say when the SLO is violated, such as `lag > 200`";
            return self.report.refuse(
                written,
                "each part of a constraint must compare two numbers",
                hint,
            );
        }
        let is_taken = |name: &str| self.model.slos.iter().any(|slo| slo.name == name);
        let Some(name) = [name.to_owned(), format!("{}.{name}", owner.name)]
            .into_iter()
            .find(|it| !is_taken(it))
        else {
            return self.report.refuse(
                node,
                format!("`{}` has several SLOs called `{name}`", owner.name),
                "rename this one",
            );
        };
        self.model.slos.push(Slo {
            name,
            position: position.clone(),
            components: owner.components.clone(),
            violation,
        });
        Some(())
    }

    fn finish(self) -> MetricModel {
        let Self { mut model, report, .. } = self;
        graph::finish(&mut model, report.0);
        let measured = model.constraining_slos().flat_map(|slo| model.measured_by(&slo.violation));
        model.inputs = measured.map(|id| (model[id].name.clone(), id)).collect();
        model
    }
}

fn is_known<'a>(model: &'a MetricModel, variables: Variables<'a>) -> impl Fn(&str) -> bool {
    move |name| !matches!(model.names.find(None, name), Err(Miss::Unknown)) || variables.has(name)
}

impl<'a> Variables<'a> {
    fn has(self, name: &str) -> bool {
        let is_dimension =
            |(_, last): (&str, &str)| ["replicas", "count", "cpu", "memory", "gpu"].contains(&last);
        match self {
            Self::Declared(names) => names.contains(&name),
            Self::Unknown => {
                name.starts_with("spec_components_")
                    || name.rsplit_once('.').is_some_and(is_dimension)
            }
        }
    }

    fn names(self) -> &'a [&'a str] {
        if let Self::Declared(names) = self { names } else { &[] }
    }
}

impl MetricModel {
    /// Makes an input of the metric that has the param's name, or says why none does.
    pub fn supply(&mut self, param: Declared) -> Option<Diagnostic> {
        let problem = match self.names.find(None, param.name) {
            Ok(id) => return self.inputs.insert(MetricName::new(param.name), id).and(None),
            Err(Miss::Unknown) if param.has_value => return None,
            Err(Miss::Unknown) => {
                let hint = self
                    .names
                    .explain(param.name, Miss::Unknown, &[])
                    .hint
                    .filter(|it| it.starts_with("did"));
                Diagnostic::warning(format!("the metric model does not define `{}`", param.name))
                    .hint(hint.unwrap_or("define it there, or give it a value here".to_owned()))
            }
            Err(ambiguous) => self.names.explain(param.name, ambiguous, &[]),
        };
        Some(problem.at(param.position))
    }
}
