//! The first pass: who owns which metric, and what each name stands for.

use std::collections::BTreeMap;

use super::fields::one_or_many;
use super::{Builder, Kind, Owner, graph};
use crate::diagnostic::did_you_mean;
use crate::fleet::{ComponentName, MetricName};
use crate::metric::names::Miss;
use crate::metric::{MetricId, Source};
use crate::repo::Node;

const API_VERSION: &str = "nebulous/v1";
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

impl<'a> Builder<'a> {
    pub(super) fn owners(&mut self, document: &'a Node, known: Option<&[&str]>) -> Vec<Owner<'a>> {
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

    pub(super) fn declare(&mut self, owner: &Owner, name: &str, node: &Node) -> Option<Kind> {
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
    pub(super) fn follow_references(
        &mut self,
        declared: &[(&Owner, (&str, &Node))],
        kinds: &[Option<Kind>],
    ) {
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

    pub(super) fn qualify_names<'n>(&mut self, owners: impl Iterator<Item = &'n str>) {
        for (index, (metric, owner)) in self.model.metrics.iter_mut().zip(owners).enumerate() {
            if matches!(self.model.names.find(None, metric.name.as_str()), Err(Miss::Ambiguous(_)))
                && self.model.names.find(Some(owner), metric.name.as_str()).ok()
                    == Some(MetricId(index))
            {
                metric.name = MetricName::new(&format!("{owner}.{}", metric.name));
            }
        }
    }
}
