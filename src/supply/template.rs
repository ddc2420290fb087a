//! The objects that make one machine, with placeholders in their text.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserialize;
use serde_json::Value;

use crate::diagnostic::{Diagnostic, did_you_mean};
use crate::fleet::{Object, json};
use crate::repo::{Located, Node};

/// It is filled in last, when the host has a node.
pub const HOST_PLACEHOLDER: &str = "${stowage.host}";

static PLACEHOLDER: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\$\{((?:stowage|parameters)\.[^}]*)\}").ok());

#[derive(Debug, PartialEq, Deserialize)]
pub struct Template {
    objects: Vec<Value>,
    /// Defaults.
    #[serde(default)]
    pub parameters: BTreeMap<String, Parameter>,
}

/// It may land inside a script, so it has nothing that a shell or YAML would read as more than a word.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Parameter(pub String);

/// By placeholder.
pub type Values = BTreeMap<String, String>;

pub fn read(document: &Node, problems: &mut Vec<Diagnostic>) -> Option<Template> {
    let (_, Located { value, position }) = super::decode::<Located<Template>>(document, problems)?;
    value.checked().map_err(|it| problems.push(it.at(&position))).ok()
}

impl Template {
    pub fn of(objects: Vec<Value>) -> Result<Self, Diagnostic> {
        Self { objects, parameters: BTreeMap::new() }.checked()
    }

    fn checked(self) -> Result<Self, Diagnostic> {
        let is_own = |it: &Value| {
            is_named_after(it, "${stowage.name}") || is_named_after(it, "${stowage.cluster}")
        };
        let is_typed = |it: &Value| it["apiVersion"].is_string() && it["kind"].is_string();
        let (message, hint) = match &self.objects {
            all if all.is_empty() => {
                ("this template has no object", "list those that make one machine")
            }
            all if !all.iter().all(is_typed) => {
                ("an object of this template lacks `apiVersion` or `kind`", "add both")
            }
            all if all.iter().any(|it| it["kind"] == "Secret") => (
                "a template cannot have a Secret",
                "add it to the repository, and refer to it by name",
            ),
            all if !all.iter().all(is_own) => return Err(sameness()),
            _ => return Ok(self),
        };
        Err(Diagnostic::error(message).hint(hint))
    }

    /// Only a founder, of which a cluster has one, may name objects after the cluster.
    pub fn check_for_many(&self) -> Result<(), Diagnostic> {
        self.objects
            .iter()
            .all(|it| is_named_after(it, "${stowage.name}"))
            .then_some(())
            .ok_or_else(sameness)
    }

    /// The error is about the first placeholder that has no value.
    pub fn fill(&self, values: &Values) -> Result<Vec<Object>, Diagnostic> {
        let (mut objects, mut unknown) = (self.objects.clone(), None);
        let mut value_of = |found: &Captures| {
            let value = values.get(&found[1]).cloned();
            value.unwrap_or_else(|| unknown.get_or_insert(found[1].to_owned()).clone())
        };
        for object in &mut objects {
            json::edit_texts(object, &mut |text| {
                PLACEHOLDER
                    .iter()
                    .for_each(|it| *text = it.replace_all(text, &mut value_of).into_owned());
            });
        }
        let Some(name) = unknown else { return Ok(objects.into_iter().map(Object).collect()) };
        let hint = match name.strip_prefix("parameters.") {
            Some(name) => format!("give `{name}` under `parameters`"),
            None => did_you_mean(&name, values.keys().map(String::as_str)),
        };
        Err(Diagnostic::error(format!("its template has `${{{name}}}`, which has no value"))
            .hint(hint))
    }
}

fn is_named_after(object: &Value, placeholder: &str) -> bool {
    json::text(&object["metadata"]["name"]).contains(placeholder)
}

fn sameness() -> Diagnostic {
    Diagnostic::error("an object of this template would be the same for each machine")
        .hint("put `${stowage.name}` into its name")
}

impl TryFrom<Value> for Parameter {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let is_word = text.chars().all(|it| it.is_ascii_alphanumeric() || "._-:/=@+".contains(it));
        is_word.then_some(Self(text)).ok_or("may have only letters, digits and `._-:/=@+`")
    }
}
