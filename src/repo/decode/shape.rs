//! The JSON Schema of a type, found by letting it ask for its parts. So it is always that of the code.
//!
//! Each walk follows one path, notes what is asked for at its end, and then gives up.

use std::cell::Cell;

use serde::de::value::{Error, StrDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor,
};
use serde_json::{Value, json};

use super::LOCATED;
use crate::diagnostic::Position;

const DEEPEST: usize = 12;

#[derive(Clone, Copy)]
enum Asked {
    Anything,
    Plain(&'static str),
    List,
    Map,
    Fields(&'static [&'static str]),
    Choice(&'static [&'static str]),
}

pub fn schema_of<T: DeserializeOwned>() -> Value {
    schema_at::<T>(&[])
}

fn schema_at<T: DeserializeOwned>(path: &[&'static str]) -> Value {
    let asked = Cell::new(Asked::Anything);
    if path.len() < DEEPEST {
        let _ = T::deserialize(Probe { path, asked: &asked });
    }
    let below = |step| schema_at::<T>(&[path, &[step]].concat());
    match asked.get() {
        Asked::Anything => json!({}),
        Asked::Plain(name) => json!({"type": [name, "null"]}),
        Asked::Choice(choices) => json!({"enum": choices}),
        Asked::List => json!({"type": ["array", "null"], "items": below("")}),
        Asked::Map => json!({"type": ["object", "null"], "additionalProperties": below("")}),
        Asked::Fields(keys) => {
            let properties: Value = keys.iter().map(|key| (*key, below(key))).collect();
            json!({"type": ["object", "null"], "properties": properties, "additionalProperties": false})
        }
    }
}

#[derive(Clone, Copy)]
struct Probe<'a> {
    path: &'a [&'static str],
    asked: &'a Cell<Asked>,
}

impl<'a> Probe<'a> {
    fn note<T>(self, asked: Asked) -> Result<T, Error> {
        self.asked.set(asked);
        Err(Error::custom("noted"))
    }

    fn enter<T>(
        self,
        asked: Asked,
        visit: impl FnOnce(Inside<'a>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let Some((key, path)) = self.path.split_first() else { return self.note(asked) };
        visit(Inside { key, probe: Self { path, ..self }, position: None })
    }
}

macro_rules! plain {
    ($($name:literal: $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            self.note(Asked::Plain($name))
        }
    )*)*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    plain! {
        "boolean": deserialize_bool;
        "integer": deserialize_u16 deserialize_u32 deserialize_u64 deserialize_i32 deserialize_i64;
        "number": deserialize_f64;
        "string": deserialize_str deserialize_string;
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        self.note(Asked::Anything)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        // It is text or a number.
        if name == "Quantity" {
            self.note(Asked::Anything)
        } else {
            visitor.visit_newtype_struct(self)
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.enter(Asked::List, |inside| visitor.visit_seq(inside))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let position = Some(json!(Position::start_of("")));
        match name {
            LOCATED => visitor.visit_seq(Inside { key: "", probe: self, position }),
            _ => self.note(Asked::Anything),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.enter(Asked::Map, |inside| visitor.visit_map(inside))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.enter(Asked::Fields(keys), |inside| visitor.visit_map(inside))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        choices: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, Error> {
        self.note(Asked::Choice(choices))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i128 u8 u128 f32 char bytes byte_buf unit unit_struct tuple identifier ignored_any
    }
}

/// A list or a map with one item, in which the walk goes on.
struct Inside<'a> {
    key: &'static str,
    probe: Probe<'a>,
    /// What a `Located` asks for first.
    position: Option<Value>,
}

impl<'de> SeqAccess<'de> for Inside<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        match self.position.take() {
            Some(position) => seed.deserialize(position).map(Some).map_err(Error::custom),
            None => seed.deserialize(self.probe).map(Some),
        }
    }
}

impl<'de> MapAccess<'de> for Inside<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        seed.deserialize(StrDeserializer::new(self.key)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.probe)
    }
}
