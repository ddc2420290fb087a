//! Turns nodes into typed values, and reports every mistake with its path, line and a hint.
//!
//! Serde stops at the first mistake. So the node at fault is set aside and decoding starts again,
//! until what is left decodes. No message quotes a value.

mod reader;
mod shape;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, SeqAccess, Visitor};

use self::reader::Reader;
pub use self::shape::schema_of;
use super::{Content, Node};
use crate::diagnostic::{Diagnostic, Position, closest};

/// Each mistake costs one more walk over the value.
const MOST_MISTAKES: usize = 50;

/// Where a key belongs that is known but not here, given the keys that are known here.
pub type Misplaced = fn(key: &str, known_here: &[&str]) -> Option<String>;

pub struct Decoder<'a> {
    problems: &'a mut Vec<Diagnostic>,
    /// What messages call the node, such as `api.properties`.
    path: &'a str,
    misplaced: Misplaced,
}

impl<'a> Decoder<'a> {
    pub fn new(path: &'a str, problems: &'a mut Vec<Diagnostic>) -> Self {
        Self { problems, path, misplaced: |_, _| None }
    }

    #[must_use]
    pub fn with_hints(self, misplaced: Misplaced) -> Self {
        Self { misplaced, ..self }
    }

    /// The value without the parts that were reported, or `None` if it cannot do without them.
    pub fn decode<T: DeserializeOwned>(mut self, node: &Node) -> Option<T> {
        let mut attempt = Attempt::default();
        let mut decoded = None;
        for _ in 0..MOST_MISTAKES {
            match T::deserialize(Reader::new(node, &attempt)) {
                Ok(value) => decoded = Some(value),
                Err(mistake) => {
                    let place =
                        mistake.place.clone().unwrap_or_else(|| Place::of(node, String::new()));
                    attempt.set_aside.insert(place.address);
                    self.report(&mistake.kind, &place);
                    if place.address != address(node) {
                        continue;
                    }
                }
            }
            break;
        }
        for unknown in attempt.unknown.into_inner().into_values() {
            self.report_unknown(&unknown);
        }
        decoded
    }

    fn report(&mut self, kind: &MistakeKind, place: &Place) {
        let path = Some(self.path_of(place))
            .filter(|path| !path.is_empty())
            .map_or("this document".to_owned(), |path| format!("`{path}`"));
        let problem = match kind {
            MistakeKind::Consequence => return,
            MistakeKind::Missing(field) => Diagnostic::error(format!("{path} needs `{field}`"))
                .hint(format!("add `{field}: …` there")),
            MistakeKind::Wrong { message, hint } => {
                Diagnostic::error(format!("{path} {message}")).hint(hint)
            }
        };
        self.problems.push(problem.at(&place.position));
    }

    /// A key that looks like a slip is an error. Any other is only a warning, since files written
    /// for other versions and tools carry such keys.
    fn report_unknown(&mut self, unknown: &UnknownKey) {
        let UnknownKey { key, place, known_here, known_outside } = unknown;
        let hint = (self.misplaced)(key, known_here)
            .or_else(|| {
                Some(format!("did you mean `{}`?", closest(key, known_here.iter().copied())?))
            })
            .or_else(|| {
                let belongs_outside = known_outside.contains(&key.as_str());
                belongs_outside
                    .then(|| format!("`{key}` belongs one level further out; indent it less"))
            });
        let message = format!("unknown property `{}`", self.path_of(place));
        let problem = match hint {
            Some(hint) => Diagnostic::error(message).hint(hint),
            None => {
                Diagnostic::warning(message).hint("check its name and indentation, or remove it")
            }
        };
        self.problems.push(problem.at(&place.position));
    }

    fn path_of(&self, place: &Place) -> String {
        format!("{}{}", self.path, place.path).trim_start_matches('.').to_owned()
    }
}

/// What carries over from one walk to the next.
#[derive(Default)]
struct Attempt {
    set_aside: BTreeSet<usize>,
    unknown: RefCell<BTreeMap<usize, UnknownKey>>,
}

struct UnknownKey {
    key: String,
    place: Place,
    known_here: &'static [&'static str],
    known_outside: &'static [&'static str],
}

#[derive(Clone, Debug)]
struct Place {
    /// Tells apart the copies of one anchor, which share a position.
    address: usize,
    position: Position,
    path: String,
}

impl Place {
    fn of(node: &Node, path: String) -> Self {
        Self { address: address(node), position: node.position.clone(), path }
    }
}

fn address(node: &Node) -> usize {
    std::ptr::from_ref(node).addr()
}

#[derive(Debug, thiserror::Error)]
#[error("{kind:?}")]
struct Mistake {
    kind: MistakeKind,
    /// Filled in by the innermost reader that the mistake passes on its way out.
    place: Option<Place>,
}

#[derive(Debug)]
enum MistakeKind {
    Wrong {
        message: String,
        hint: String,
    },
    Missing(&'static str),
    /// A field is missing only because it was misspelt or set aside, which is reported already.
    Consequence,
}

impl Mistake {
    fn wrong(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            kind: MistakeKind::Wrong { message: message.into(), hint: hint.into() },
            place: None,
        }
    }
}

impl serde::de::Error for Mistake {
    /// What follows a semicolon is the hint.
    fn custom<T: fmt::Display>(message: T) -> Self {
        let message = message.to_string();
        let (message, hint) = message.split_once("; ").unwrap_or((&message, "correct the value"));
        Self::wrong(message, hint)
    }

    fn invalid_type(_: serde::de::Unexpected<'_>, expected: &dyn serde::de::Expected) -> Self {
        Self::custom(format_args!("must be {expected}"))
    }

    fn invalid_value(_: serde::de::Unexpected<'_>, expected: &dyn serde::de::Expected) -> Self {
        Self::custom(format_args!("must be {expected}"))
    }

    fn missing_field(field: &'static str) -> Self {
        Self { kind: MistakeKind::Missing(field), place: None }
    }
}

/// A decoded value with the place where it was written.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub position: Position,
}

/// The struct name by which `Located` asks a reader for its position.
const LOCATED: &str = "$located";

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Pair<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Pair<T> {
            type Value = Located<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a position and a value")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut pair: A) -> Result<Located<T>, A::Error> {
                let parts = pair.next_element()?.zip(pair.next_element()?);
                let (position, value) =
                    parts.ok_or_else(|| serde::de::Error::invalid_length(0, &self))?;
                Ok(Located { value, position })
            }
        }

        deserializer.deserialize_tuple_struct(LOCATED, 2, Pair(PhantomData))
    }
}

impl Node {
    /// The field `key`, or else an empty value at this node's place, which decodes to defaults.
    pub fn field_or_empty(&self, key: &str) -> std::borrow::Cow<'_, Self> {
        let empty = || Self { position: self.position.clone(), content: Content::Null };
        self.get(key).map_or_else(|| std::borrow::Cow::Owned(empty()), std::borrow::Cow::Borrowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::repo::{TextFile, parse_yaml};

    #[derive(Debug, Deserialize)]
    struct Server {
        image: Located<String>,
        #[serde(default)]
        ports: Vec<Port>,
    }

    #[derive(Debug, Deserialize, PartialEq)]
    struct Port {
        port: u16,
    }

    fn decode(text: &str) -> (Option<Server>, Vec<String>) {
        let node = &parse_yaml(&TextFile { path: "a".into(), text: text.to_owned() }).unwrap()[0];
        let mut problems = Vec::new();
        let server = Decoder::new("api", &mut problems).decode(node);
        problems.sort();
        (server, problems.iter().map(Diagnostic::headline).collect())
    }

    #[test]
    fn reports_every_mistake_once_and_keeps_the_rest() {
        let (server, problems) =
            decode("image: a\nports:\n- port: x\n- port: 80\n- {}\n- port: 70000\n");
        assert_eq!(
            problems,
            [
                "a:3:3: `api.ports[0].port` must be a whole number, but is text",
                "a:5:3: `api.ports[2]` needs `port`",
                "a:6:3: `api.ports[3].port` must lie between 0 and 65535",
            ]
        );
        let server = server.unwrap();
        assert_eq!((server.image.position.line, server.ports), (1, vec![Port { port: 80 }]));
    }

    #[test]
    fn a_misspelt_field_is_not_also_missing() {
        let (server, problems) = decode("imagee: a");
        assert!(server.is_none());
        assert_eq!(problems, ["a:1:1: unknown property `api.imagee`"]);
    }
}
