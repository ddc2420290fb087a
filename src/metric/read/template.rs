//! Templates: the type, range and unit of a metric.

use std::collections::BTreeMap;

use super::fields::{Report, number};
use crate::diagnostic::did_you_mean;
use crate::metric::Template;
use crate::repo::Node;

pub type Templates = BTreeMap<String, Template>;

/// With whether the type is whole.
const TYPES: [(&str, bool); 5] =
    [("int", true), ("integer", true), ("double", false), ("float", false), ("real", false)];

impl Report<'_> {
    /// A map, the id of one, or a short form such as `double 0 inf ms`.
    pub fn template(&mut self, node: &Node, known: &Templates) -> Option<Template> {
        let template = if node.fields().is_empty() {
            self.short_template(node, known)
        } else {
            self.full_template(node, known)
        }?;
        match template.range {
            Some([least, most]) if least > most => {
                self.refuse(node, "this range is empty", "put its lower end first")
            }
            _ => Some(template),
        }
    }

    fn short_template(&mut self, node: &Node, known: &Templates) -> Option<Template> {
        let text = self.text(node)?;
        if let Some(template) = known.get(&text) {
            return Some(template.clone());
        }
        let words: Vec<&str> = text.split_whitespace().collect();
        let Some((kind, rest)) = words.split_first() else { return Some(Template::default()) };
        if rest.is_empty() && TYPES.iter().all(|(known, _)| !known.eq_ignore_ascii_case(kind)) {
            let hint = did_you_mean(kind, known.keys().map(String::as_str));
            return self.refuse(node, format!("there is no template `{kind}`"), hint);
        }
        let is_whole = self.choice(node, "type", kind, &TYPES)?;
        let ends: Vec<f64> = rest.iter().take(2).map_while(|word| number(word)).collect();
        let range = match ends[..] {
            [least, most] => Some([least, most]),
            [] => None,
            _ => {
                return self.refuse(
                    node,
                    "this range has one end",
                    "write a template such as `double 0 inf ms`",
                );
            }
        };
        Some(Template {
            is_whole,
            range,
            values: Vec::new(),
            unit: unit(&rest[ends.len()..].join(" ")),
        })
    }

    fn full_template(&mut self, node: &Node, known: &Templates) -> Option<Template> {
        self.keys(node, &["id", "type", "range", "unit", "values"]);
        if let ([_], Some(template)) =
            (node.fields(), node.text_at(&["id"]).and_then(|id| known.get(id)))
        {
            return Some(template.clone());
        }
        let is_whole =
            self.choice(node, "type", node.text_at(&["type"]).unwrap_or("double"), &TYPES)?;
        let range = match self.list(node, "range") {
            [] => None,
            [least, most] => {
                let mut end = |end: &Node, open: f64| {
                    if end.is_null() { Some(open) } else { self.number(end) }
                };
                Some([end(least, f64::NEG_INFINITY)?, end(most, f64::INFINITY)?])
            }
            _ => {
                return self.refuse(node, "`range` needs two ends", "write one such as `[0, 100]`");
            }
        };
        let values = self
            .list(node, "values")
            .iter()
            .map(|value| self.number(value))
            .collect::<Option<_>>()?;
        Some(Template {
            is_whole,
            range,
            values,
            unit: unit(node.text_at(&["unit"]).unwrap_or_default()),
        })
    }
}

fn unit(written: &str) -> String {
    if written.eq_ignore_ascii_case("none") { String::new() } else { written.to_owned() }
}
