//! Metric models: which metrics an application defines, and for which of its components.

use std::collections::BTreeMap;

use crate::diagnostic::{Diagnostic, Position};
use crate::fleet::MetricName;
use crate::repo::{Content, Located, Node};

#[derive(Clone, Debug, Default)]
pub struct MetricModel {
    pub metrics: BTreeMap<MetricName, Position>,
    /// Every mention of a component, to be found in the Application.
    pub components: Vec<Located<String>>,
}

impl MetricModel {
    pub fn read<'a>(
        documents: impl IntoIterator<Item = &'a Node>,
        problems: &mut Vec<Diagnostic>,
    ) -> Self {
        let mut model = Self::default();
        for spec in documents.into_iter().filter_map(|document| document.get("spec")) {
            for component in named_items(spec, "components", problems) {
                model.components.push(Located {
                    value: component.name.to_owned(),
                    position: component.node.position.clone(),
                });
                model.add_metrics(component.node, problems);
            }
            for scope in named_items(spec, "scopes", problems) {
                for member in scope.node.get("components").map_or(&[][..], Node::items) {
                    let name = member.text().filter(|name| *name != "*");
                    model.components.extend(name.map(|name| Located {
                        value: name.to_owned(),
                        position: member.position.clone(),
                    }));
                }
                model.add_metrics(scope.node, problems);
            }
        }
        model
    }

    fn add_metrics(&mut self, owner: &Node, problems: &mut Vec<Diagnostic>) {
        for metric in named_items(owner, "metrics", problems) {
            self.metrics.insert(MetricName::new(metric.name), metric.node.position.clone());
        }
    }
}

struct NamedItem<'a> {
    name: &'a str,
    node: &'a Node,
}

fn named_items<'a>(
    parent: &'a Node,
    key: &str,
    problems: &mut Vec<Diagnostic>,
) -> Vec<NamedItem<'a>> {
    let Some(list) = parent.get(key) else { return Vec::new() };
    let mut report = |node: &Node, message: String| {
        problems.push(
            Diagnostic::error(message).at(&node.position).hint("start each item with `- name: …`"),
        );
    };
    if !matches!(list.content, Content::List(_)) {
        report(list, format!("`{key}` must be a list, but is {}", list.describe()));
    }
    let named = |node: &'a Node| {
        let name = node.text_at(&["name"]);
        if name.is_none() {
            report(node, format!("this item of `{key}` needs a `name`"));
        }
        Some(NamedItem { name: name?, node })
    };
    list.items().iter().filter_map(named).collect()
}
