//! The second pass: what each template, function, metric and SLO is.

use super::fields::one_or_many;
use super::link::{Function, Functions, Linker};
use super::template::Templates;
use super::{Builder, Kind, Owner, Variables};
use crate::metric::names::Miss;
use crate::metric::{Grouping, MetricId, MetricModel, Slo, Source};
use crate::repo::Node;

impl<'a> Builder<'a> {
    pub(super) fn templates<'n>(&mut self, sections: impl Iterator<Item = &'n Node>) -> Templates {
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

    pub(super) fn functions<'n>(&mut self, sections: impl Iterator<Item = &'n Node>) -> Functions {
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

    pub(super) fn source(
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

    pub(super) fn add_slo(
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
}

fn is_known<'a>(model: &'a MetricModel, variables: Variables<'a>) -> impl Fn(&str) -> bool {
    move |name| !matches!(model.names.find(None, name), Err(Miss::Unknown)) || variables.has(name)
}
