//! A YAML or JSON value that remembers where each of its parts was written.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Number, Value};

use crate::diagnostic::Position;

const DEEPEST_PATH: usize = 32;

/// The value of a map's field has the position of its key, which is the line that users look for.
#[derive(Clone, Debug)]
pub struct Node {
    pub position: Position,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Null,
    Bool(bool),
    Number(Number),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    /// A field that is present and not null.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let (_, field) = self.fields().iter().find(|(name, _)| name == key)?;
        (!field.is_null()).then_some(field)
    }

    pub fn find(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |node, key| node.get(key))
    }

    pub fn text_at(&self, path: &[&str]) -> Option<&str> {
        self.find(path)?.text()
    }

    /// The position of `path`, or of as much of it as exists.
    pub fn position_of(&self, path: &[&str]) -> &Position {
        match path.split_first().and_then(|(key, rest)| Some((self.get(key)?, rest))) {
            Some((field, rest)) => field.position_of(rest),
            None => &self.position,
        }
    }

    /// A map without these fields. Anything else stays as it is.
    #[must_use]
    pub fn without(&self, keys: &[&str]) -> Self {
        let Content::Map(fields) = &self.content else { return self.clone() };
        let kept =
            fields.iter().filter(|(key, _)| !keys.contains(&key.as_str())).cloned().collect();
        Self { position: self.position.clone(), content: Content::Map(kept) }
    }

    /// The field `key`, which is made if need be. What is not a map becomes one.
    pub fn slot(&mut self, key: &str) -> &mut Self {
        if !matches!(self.content, Content::Map(_)) {
            self.content = Content::Map(Vec::new());
        }
        let empty = Self { position: self.position.clone(), content: Content::Null };
        match self.content {
            Content::Map(ref mut fields) => {
                let index = fields.iter().position(|(name, _)| name == key).unwrap_or(fields.len());
                fields.extend((index == fields.len()).then(|| (key.to_owned(), empty)));
                &mut fields[index].1
            }
            _ => self,
        }
    }

    /// Sets the value at a path such as `env[0].value` or `labels["a.b"]`. A list grows by one at most.
    pub fn put(&mut self, path: &str, value: Self) -> Option<()> {
        static STEP: LazyLock<Option<Regex>> = LazyLock::new(|| {
            Regex::new(r#"^(?:\[(\d+)\]|\["([^"]*)"\]|\.?((?:[^.\[\\]|\\.)+))"#).ok()
        });
        let (mut node, mut rest) = (self, path);
        for _ in 0..DEEPEST_PATH {
            let step = STEP.as_ref()?.captures(rest)?;
            rest = &rest[step[0].len()..];
            node = match (step.get(1), step.get(2).or(step.get(3))) {
                (Some(index), _) => node.item(index.as_str().parse().ok()?)?,
                (_, key) => node.slot(&key?.as_str().replace('\\', "")),
            };
            if rest.is_empty() {
                *node = value;
                return Some(());
            }
        }
        None
    }

    fn item(&mut self, index: usize) -> Option<&mut Self> {
        let empty = Self { position: self.position.clone(), content: Content::Null };
        if self.is_null() {
            self.content = Content::List(Vec::new());
        }
        let Content::List(items) = &mut self.content else { return None };
        items.extend((index == items.len()).then_some(empty));
        items.get_mut(index)
    }

    /// With one position for all of its parts.
    pub fn from_json(value: &Value, position: &Position) -> Self {
        let inner = |it| Self::from_json(it, position);
        let content = match value {
            Value::Null => Content::Null,
            Value::Bool(truth) => Content::Bool(*truth),
            Value::Number(number) => Content::Number(number.clone()),
            Value::String(text) => Content::Text(text.clone()),
            Value::Array(items) => Content::List(items.iter().map(inner).collect()),
            Value::Object(fields) => {
                Content::Map(fields.iter().map(|(key, it)| (key.clone(), inner(it))).collect())
            }
        };
        Self { position: position.clone(), content }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Null)
    }

    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn items(&self) -> &[Self] {
        match &self.content {
            Content::List(items) => items,
            _ => &[],
        }
    }

    pub fn fields(&self) -> &[(String, Self)] {
        match &self.content {
            Content::Map(fields) => fields,
            _ => &[],
        }
    }

    /// What kind of value this is. Messages say this and never the value, which may be secret.
    pub fn describe(&self) -> &'static str {
        match self.content {
            Content::Null => "empty",
            Content::Bool(_) => "true or false",
            Content::Number(_) => "a number",
            Content::Text(_) => "text",
            Content::List(_) => "a list",
            Content::Map(_) => "a map",
        }
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            Content::Bool(truth) => Value::Bool(*truth),
            Content::Number(number) => Value::Number(number.clone()),
            Content::Text(text) => Value::String(text.clone()),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(fields) => {
                fields.iter().map(|(key, node)| (key, node.to_json())).collect()
            }
        }
    }
}
