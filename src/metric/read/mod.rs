//! Makes one model of an application's `MetricModel` documents, and reports every mistake in them.

mod constraint;
mod declare;
mod define;
mod fields;
mod graph;
mod link;
mod sensor;
mod syntax;
mod template;
mod timing;

use self::fields::Report;
use super::names::Miss;
use super::{Metric, MetricId, MetricModel, Source, Template};
use crate::ampl::Declared;
use crate::diagnostic::{Diagnostic, Position};
use crate::fleet::{ComponentName, MetricName};
use crate::repo::Node;

const MOST_METRICS: usize = 1_000;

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

    fn finish(self) -> MetricModel {
        let Self { mut model, report, .. } = self;
        graph::finish(&mut model, report.0);
        let measured = model.constraining_slos().flat_map(|slo| model.measured_by(&slo.violation));
        model.inputs = measured.map(|id| (model[id].name.clone(), id)).collect();
        model
    }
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
