//! The serde side of decoding: one walk over a node, which leaves out what was set aside.

use serde::de::value::StrDeserializer;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::{Attempt, LOCATED, Mistake, MistakeKind, Place, UnknownKey, address};
use crate::diagnostic::{closest, did_you_mean};
use crate::fleet::Quantity;
use crate::repo::{Content, Node};

type Keys = &'static [&'static str];

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    node: &'a Node,
    attempt: &'a Attempt,
    parent: Option<(&'a Reader<'a>, Step<'a>)>,
    /// The keys of the nearest struct around this node.
    known_outside: Keys,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl<'a> Reader<'a> {
    pub(super) fn new(node: &'a Node, attempt: &'a Attempt) -> Self {
        Self { node, attempt, parent: None, known_outside: &[] }
    }

    fn child(&'a self, step: Step<'a>, node: &'a Node, known_here: Option<Keys>) -> Self {
        let known_outside = known_here.unwrap_or(self.known_outside);
        Self { node, attempt: self.attempt, parent: Some((self, step)), known_outside }
    }

    fn path(&self) -> String {
        match self.parent {
            None => String::new(),
            Some((parent, Step::Key(key))) => format!("{}.{key}", parent.path()),
            Some((parent, Step::Index(index))) => format!("{}[{index}]", parent.path()),
        }
    }

    fn read<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Mistake> {
        seed.deserialize(self).map_err(|mut mistake| {
            mistake.place.get_or_insert_with(|| Place::of(self.node, self.path()));
            mistake
        })
    }

    fn is_set_aside(&self, node: &Node) -> bool {
        self.attempt.set_aside.contains(&address(node))
    }

    fn mismatch(&self, expected: &str) -> Mistake {
        let hint = match (expected, &self.node.content) {
            ("text", Content::Number(_) | Content::Bool(_)) => "put the value in quotes",
            ("text", _) => "write one value, in quotes if it holds `:`, `{` or `[`",
            ("a list", _) => "start each item with `- `, or put the items in `[…]`",
            ("a map", _) => "write `key: value` lines, indented below it",
            ("true or false", _) => "write `true` or `false`, without quotes",
            _ => "write digits only, without quotes",
        };
        let message = format!("must be {expected}, but is {}", self.node.describe());
        Mistake::wrong(message, hint)
    }

    fn whole_number<T: TryFrom<i64> + std::fmt::Display>(
        &self,
        [low, high]: [T; 2],
    ) -> Result<T, Mistake> {
        let Content::Number(number) = &self.node.content else {
            return Err(self.mismatch("a whole number"));
        };
        let whole = number.as_i64().ok_or_else(|| Mistake::custom("must be a whole number"))?;
        T::try_from(whole)
            .map_err(|_| Mistake::custom(format!("must lie between {low} and {high}")))
    }

    fn read_map<'de, V: Visitor<'de>>(
        self,
        known: Option<Keys>,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        if !matches!(self.node.content, Content::Map(_) | Content::Null) {
            return Err(self.mismatch("a map"));
        }
        let fields = Fields { map: &self, known, rest: self.node.fields().iter(), value: None };
        visitor.visit_map(fields).map_err(|mut mistake| {
            if let (MistakeKind::Missing(missing), None) = (&mistake.kind, &mistake.place) {
                let accounts_for_it = |(key, node): &(String, Node)| match known {
                    Some(known) if known.contains(&key.as_str()) => {
                        key == missing && self.is_set_aside(node)
                    }
                    _ => closest(key, [*missing]).is_some(),
                };
                if self.node.fields().iter().any(accounts_for_it) {
                    mistake.kind = MistakeKind::Consequence;
                }
            }
            mistake
        })
    }
}

macro_rules! whole_numbers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
            visitor.$visit(self.whole_number([<$type>::MIN, <$type>::MAX])?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match &self.node.content {
            Content::Null => visitor.visit_unit(),
            Content::Bool(truth) => visitor.visit_bool(*truth),
            Content::Number(number) => match number.as_i64() {
                Some(whole) => visitor.visit_i64(whole),
                None => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            },
            Content::Text(text) => visitor.visit_str(text),
            Content::List(_) => self.deserialize_seq(visitor),
            Content::Map(_) => self.deserialize_map(visitor),
        }
    }

    whole_numbers!(
        deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_i32 visit_i32 i32, deserialize_i64 visit_i64 i64
    );

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.node.content {
            Content::Bool(truth) => visitor.visit_bool(truth),
            _ => Err(self.mismatch("true or false")),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match &self.node.content {
            Content::Text(text) => visitor.visit_str(text),
            // The API server reads an empty value in a map of text the same way.
            Content::Null => visitor.visit_str(""),
            _ => Err(self.mismatch("text")),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        if self.node.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        // Kubernetes' own type accepts any text, and would leave the mistake without a line.
        if name == "Quantity" {
            Quantity::from_json(&self.node.to_json()).map_err(|why| {
                Mistake::wrong(why.to_string(), "write an amount such as `500m`, `2` or `256Mi`")
            })?;
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        if !matches!(self.node.content, Content::List(_) | Content::Null) {
            return Err(self.mismatch("a list"));
        }
        visitor.visit_seq(Items { list: &self, rest: self.node.items().iter().enumerate() })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        match name {
            LOCATED => visitor.visit_seq(PositionThenValue { reader: self, position_given: false }),
            _ => self.deserialize_seq(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.read_map(None, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: Keys,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        self.read_map(Some(known), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        choices: Keys,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        let text = self.node.text().unwrap_or_default();
        if !choices.contains(&text) {
            let hint = did_you_mean(text, choices.iter().copied());
            return Err(Mistake::wrong("is not one of its allowed values", hint));
        }
        visitor.visit_enum(StrDeserializer::new(text))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i128 u8 u64 u128 f32 f64 char bytes byte_buf unit unit_struct tuple identifier
    }
}

struct Items<'a> {
    list: &'a Reader<'a>,
    rest: std::iter::Enumerate<std::slice::Iter<'a, Node>>,
}

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Mistake;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Mistake> {
        let next = self.rest.find(|(_, item)| !self.list.is_set_aside(item));
        next.map(|(index, item)| self.list.child(Step::Index(index), item, None).read(seed))
            .transpose()
    }
}

struct Fields<'a> {
    map: &'a Reader<'a>,
    /// `None` for a map whose keys are free.
    known: Option<Keys>,
    rest: std::slice::Iter<'a, (String, Node)>,
    value: Option<Reader<'a>>,
}

impl<'de> MapAccess<'de> for Fields<'_> {
    type Error = Mistake;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Mistake> {
        for (key, node) in self.rest.by_ref() {
            let field = self.map.child(Step::Key(key), node, self.known);
            match self.known {
                Some(known_here) if !known_here.contains(&key.as_str()) => {
                    let unknown = || UnknownKey {
                        key: key.clone(),
                        place: Place::of(node, field.path()),
                        known_here,
                        known_outside: self.map.known_outside,
                    };
                    self.map
                        .attempt
                        .unknown
                        .borrow_mut()
                        .entry(address(node))
                        .or_insert_with(unknown);
                }
                Some(_) if node.is_null() => {}
                _ if self.map.is_set_aside(node) => {}
                _ => {
                    self.value = Some(field);
                    return seed.deserialize(StrDeserializer::new(key)).map(Some);
                }
            }
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Mistake> {
        self.value.take().ok_or_else(|| Mistake::custom("has a value without a key"))?.read(seed)
    }
}

struct PositionThenValue<'a> {
    reader: Reader<'a>,
    position_given: bool,
}

impl<'de> SeqAccess<'de> for PositionThenValue<'_> {
    type Error = Mistake;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Mistake> {
        if std::mem::replace(&mut self.position_given, true) {
            return seed.deserialize(self.reader).map(Some);
        }
        let position = serde_json::to_value(&self.reader.node.position).map_err(Mistake::custom)?;
        seed.deserialize(position).map(Some).map_err(Mistake::custom)
    }
}
