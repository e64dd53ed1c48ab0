//! What a request's body and a definition file both come down to: a tree that keeps repeated keys,
//! and knows the line of each value.

mod fields;
pub(crate) mod hcl;

use std::fmt;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Number;
use waypost_registry::model::limits::clip;

pub(crate) use self::fields::{Fields, Source};

#[derive(Debug, Clone)]
pub(crate) struct Item {
    /// 0 in a request.
    pub line: u32,
    pub value: Value,
}

#[derive(Debug, Clone)]
pub(crate) enum Value {
    Null,
    Bool(bool),
    Number(Number),
    Text(String),
    List(Vec<Item>),
    Object(Vec<(String, Item)>),
}

impl Item {
    /// Whether it is what Go's clients send for a field that was never set.
    pub fn is_blank(&self) -> bool {
        match &self.value {
            Value::Null => true,
            Value::Bool(on) => !on,
            Value::Number(number) => number.as_u64() == Some(0),
            Value::Text(text) => text.is_empty(),
            Value::List(items) => items.is_empty(),
            Value::Object(entries) => entries.iter().all(|(_, item)| item.is_blank()),
        }
    }

    /// The items of a list, or else itself. HCL does not tell one block from a list of them.
    pub fn one_or_many(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn mistake(&self, problem: impl fmt::Display) -> Mistake {
        Mistake::at(self.line, problem)
    }
}

/// What is wrong with a document, and where.
#[derive(Debug, PartialEq)]
pub(crate) struct Mistake {
    pub line: u32,
    path: String,
    problem: String,
}

pub(crate) type Result<T> = std::result::Result<T, Mistake>;

impl Mistake {
    pub fn at(line: u32, problem: impl fmt::Display) -> Self {
        Self { line, path: String::new(), problem: problem.to_string() }
    }

    #[must_use]
    pub fn within(self, key: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { path: format!("{}{dot}{}", clip(key, 64).escape_debug(), self.path), ..self }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.path.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}", self.path, self.problem)
    }
}

impl Serialize for Item {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        match &self.value {
            Value::Null => to.serialize_unit(),
            Value::Bool(on) => on.serialize(to),
            Value::Number(number) => number.serialize(to),
            Value::Text(text) => text.serialize(to),
            Value::List(items) => items.serialize(to),
            Value::Object(entries) => to.collect_map(entries.iter().map(|(key, it)| (key, it))),
        }
    }
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        from.deserialize_any(AnyValue).map(|value| Self { line: 0, value })
    }
}

struct AnyValue;

type Visited<E> = std::result::Result<Value, E>;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Visited<E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, on: bool) -> Visited<E> {
        Ok(Value::Bool(on))
    }

    fn visit_u64<E>(self, number: u64) -> Visited<E> {
        Ok(Value::Number(number.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Visited<E> {
        Ok(Value::Number(number.into()))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Visited<E> {
        Number::from_f64(number).map(Value::Number).ok_or_else(|| E::custom("not a number"))
    }

    fn visit_str<E>(self, text: &str) -> Visited<E> {
        Ok(Value::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Visited<A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<std::result::Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Visited<A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry().transpose());
        entries.collect::<std::result::Result<_, _>>().map(Value::Object)
    }
}
