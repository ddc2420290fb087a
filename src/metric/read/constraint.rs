//! An SLO's constraint, as text or as nested maps.

use super::fields::Report;
use super::syntax::{self, Syntax};
use crate::metric::Operation;
use crate::metric::expression::COMPARISONS;
use crate::repo::Node;

impl Report<'_> {
    /// Also `None` if it is blank.
    pub fn formula(&mut self, node: &Node, is_known: &dyn Fn(&str) -> bool) -> Option<Syntax> {
        let text = self.text(node)?;
        syntax::parse(&text, is_known).unwrap_or_else(|problem| self.add(node, problem))
    }

    /// Also `None` if it is blank.
    pub fn constraint(&mut self, node: &Node, is_known: &dyn Fn(&str) -> bool) -> Option<Syntax> {
        if node.fields().is_empty() {
            return self.formula(node, is_known);
        }
        let kinds = [("metric", "threshold"), ("logical", "constraints"), ("conditional", "if")];
        let telling_key = match node.text_at(&["type"]) {
            Some(kind) => self.choice(node, "kind of constraint", kind, &kinds)?,
            None => kinds
                .iter()
                .map(|(_, key)| *key)
                .find(|key| node.get(key).is_some())
                .unwrap_or("threshold"),
        };
        match telling_key {
            "threshold" => {
                self.keys(node, &["type", "name", "metric", "operator", "threshold"]);
                let operator = self.required_text(node, "operator")?;
                let comparison = self.choice(node, "operator", &operator, &COMPARISONS)?;
                let sides = ["metric", "threshold"].map(|key| {
                    let side = self.required(node, key)?;
                    self.not_blank(side, |this| this.formula(side, is_known))
                });
                Some(Syntax::Apply(
                    Operation::Compare(comparison),
                    sides.into_iter().collect::<Option<_>>()?,
                ))
            }
            "constraints" => {
                self.keys(node, &["type", "name", "operator", "constraints"]);
                let operator = self.required_text(node, "operator")?;
                let operators =
                    [("and", Operation::And), ("or", Operation::Or), ("not", Operation::Not)];
                let operation = self.choice(node, "operator", &operator, &operators)?;
                self.required(node, "constraints")?;
                let parts = self
                    .list(node, "constraints")
                    .iter()
                    .filter_map(|part| self.constraint(part, is_known));
                match (operation, parts.collect::<Vec<_>>()) {
                    (_, parts) if parts.is_empty() => None,
                    (Operation::Not, parts) if parts.len() > 1 => self.refuse(
                        node,
                        "`not` takes one constraint",
                        "join these with `and` or `or` first",
                    ),
                    (_, parts) => Some(Syntax::Apply(operation, parts)),
                }
            }
            _ => {
                self.keys(node, &["type", "name", "if", "then", "else"]);
                let [condition, then] = ["if", "then"].map(|key| {
                    let part = self.required(node, key)?;
                    self.not_blank(part, |this| this.constraint(part, is_known))
                });
                let otherwise = node.get("else").and_then(|part| self.constraint(part, is_known));
                Some(Syntax::Apply(
                    Operation::If,
                    vec![condition?, then?, otherwise.unwrap_or(Syntax::Number(0.0))],
                ))
            }
        }
    }

    pub fn not_blank(
        &mut self,
        node: &Node,
        read: impl FnOnce(&mut Self) -> Option<Syntax>,
    ) -> Option<Syntax> {
        let reported = self.0.len();
        read(self).or_else(|| {
            (self.0.len() == reported).then(|| self.refuse(node, "this is blank", "fill it in"))?
        })
    }
}
