//! Reads single fields of a metric model, and notes what is wrong with them.

use crate::diagnostic::{Diagnostic, closest, did_you_mean};
use crate::repo::{Content, Node};

/// Each reader gives `None` for what it has reported.
pub struct Report<'a>(pub &'a mut Vec<Diagnostic>);

impl Report<'_> {
    pub fn refuse<T>(
        &mut self,
        node: &Node,
        message: impl Into<String>,
        hint: impl Into<String>,
    ) -> Option<T> {
        self.add(node, Diagnostic::error(message).hint(hint))
    }

    pub fn add<T>(&mut self, node: &Node, problem: Diagnostic) -> Option<T> {
        self.0.push(problem.at(&node.position));
        None
    }

    pub fn warn(&mut self, node: &Node, message: impl Into<String>, hint: &str) {
        self.add::<()>(node, Diagnostic::warning(message).hint(hint));
    }

    /// A key that looks like a slip is an error, and any other unknown one a warning.
    pub fn keys(&mut self, node: &Node, known: &[&str]) {
        for (key, field) in node.fields().iter().filter(|(key, _)| !known.contains(&key.as_str())) {
            let message = format!("unknown property `{key}`");
            match closest(key, known.iter().copied()) {
                Some(meant) => {
                    _ = self.refuse::<()>(field, message, format!("did you mean `{meant}`?"))
                }
                None => self.warn(field, message, "check its name and indentation, or remove it"),
            }
        }
    }

    pub fn required<'n>(&mut self, parent: &'n Node, key: &str) -> Option<&'n Node> {
        let missing =
            || self.refuse(parent, format!("this needs `{key}`"), format!("add `{key}: …` here"));
        parent.get(key).or_else(missing)
    }

    pub fn list<'n>(&mut self, parent: &'n Node, key: &str) -> &'n [Node] {
        let Some(list) = parent.get(key) else { return &[] };
        if !matches!(list.content, Content::List(_)) {
            let message = format!("`{key}` must be a list, but is {}", list.describe());
            self.refuse::<()>(list, message, "start each item with `- `");
        }
        list.items()
    }

    /// The items of a list that have a usable name.
    pub fn named<'n>(&mut self, parent: &'n Node, key: &str) -> Vec<(&'n str, &'n Node)> {
        let items = self.list(parent, key);
        let named = |node: &'n Node| match node.text_at(&["name"]).map(str::trim) {
            None if node.get("name").is_some() => {
                self.refuse(node, "this `name` does not read as text", "put it in quotes")
            }
            None | Some("") => self.refuse(
                node,
                format!("this item of `{key}` needs a `name`"),
                "start it with `- name: …`",
            ),
            Some(name) => self.without_placeholder(node, name).map(|name| (name, node)),
        };
        items.iter().filter_map(named).collect()
    }

    /// A number counts as its digits.
    pub fn text(&mut self, node: &Node) -> Option<String> {
        match &node.content {
            Content::Text(text) => {
                self.without_placeholder(node, text).map(|text| text.trim().to_owned())
            }
            Content::Number(number) => Some(number.to_string()),
            _ => self.refuse(
                node,
                format!("this must be text, but is {}", node.describe()),
                "put it in quotes",
            ),
        }
    }

    pub fn required_text(&mut self, parent: &Node, key: &str) -> Option<String> {
        let node = self.required(parent, key)?;
        self.text(node)
    }

    pub fn number(&mut self, node: &Node) -> Option<f64> {
        let text = self.text(node)?;
        number(&text).or_else(|| {
            self.refuse(node, format!("`{text}` is not a number"), "write one such as 0.5")
        })
    }

    /// One of `choices`, in any case.
    pub fn choice<T: Copy>(
        &mut self,
        node: &Node,
        what: &str,
        word: &str,
        choices: &[(&str, T)],
    ) -> Option<T> {
        let chosen = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(word));
        chosen.map(|(_, value)| *value).or_else(|| {
            let hint = did_you_mean(word, choices.iter().map(|(known, _)| *known));
            self.refuse(node, format!("unknown {what} `{word}`"), hint)
        })
    }

    fn without_placeholder<'t>(&mut self, node: &Node, text: &'t str) -> Option<&'t str> {
        let Some((name, _)) = text.split_once("{{").and_then(|(_, rest)| rest.split_once("}}"))
        else {
            return Some(text);
        };
        self.refuse(
            node,
            format!("the placeholder `{{{{{name}}}}}` was never filled in"),
            "write its value",
        )
    }
}

/// Also `inf`, as YAML and Java spell it.
pub fn number(text: &str) -> Option<f64> {
    text.to_lowercase().replace(".inf", "inf").parse().ok().filter(|number: &f64| !number.is_nan())
}

/// A list's items, or the one value that stands in its place.
pub fn one_or_many(node: Option<&Node>) -> &[Node] {
    match node {
        Some(Node { content: Content::List(items), .. }) => items,
        Some(node) => std::slice::from_ref(node),
        None => &[],
    }
}
