//! Validates JSON and extracts all requested fields in one pass.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::{BodyError, Field, MAX_FIELD_BYTES};
use crate::request::Value;
use crate::request::parameter::eq_ignore_case;

pub fn scan_json(text: &str, fields: &mut [Field]) -> Result<(), BodyError> {
    let cursors = Vec::from_iter((0..fields.len()).map(|index| Cursor { index, is_literal: true }));
    let mut deserializer = serde_json::Deserializer::from_slice(text.as_bytes());
    let root = Node { fields, cursors: &cursors, depth: 0 };
    let result = root.deserialize(&mut deserializer).and_then(|()| deserializer.end());
    result.map_err(|_| BodyError::Malformed("JSON"))
}

/// A field whose pointer leads to the current value, or through it.
#[derive(Clone, Copy)]
struct Cursor {
    index: usize,
    /// Whether every key so far had the pointer's own case.
    is_literal: bool,
}

struct Node<'a> {
    fields: &'a mut [Field],
    cursors: &'a [Cursor],
    depth: usize,
}

impl Node<'_> {
    fn record(&mut self, value: &Value<'static>) {
        for cursor in self.cursors {
            if let Some(field) = self.fields.get_mut(cursor.index)
                && field.pointer.0.len() == self.depth
            {
                field.values.record(value.clone(), cursor.is_literal);
            }
        }
    }

    fn record_scalar<E>(mut self, scalar: &dyn fmt::Display) -> Result<(), E> {
        let text = scalar.to_string();
        let is_too_long = text.len() > MAX_FIELD_BYTES;
        self.record(&if is_too_long {
            Value::Oversized
        } else {
            Value::One(text.into_bytes().into())
        });
        Ok(())
    }

    fn select_cursors(&self, key: &str) -> Vec<Cursor> {
        let advance = |cursor: &Cursor| {
            let step = self.fields.get(cursor.index)?.pointer.0.get(self.depth)?;
            eq_ignore_case(step, key)
                .then(|| Cursor { is_literal: cursor.is_literal && step == key, ..*cursor })
        };
        self.cursors.iter().filter_map(advance).collect()
    }

    fn enter<'c>(&'c mut self, cursors: &'c [Cursor]) -> Node<'c> {
        Node { fields: self.fields, cursors, depth: self.depth + 1 }
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.cursors.is_empty() {
            deserializer.deserialize_ignored_any(IgnoredAny).map(drop)
        } else {
            deserializer.deserialize_any(self)
        }
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<(), E> {
        self.record_scalar(&flag)
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.record_scalar(&number)
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.record_scalar(&number)
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.record_scalar(&number)
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.record_scalar(&text)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        self.record(&Value::Unreadable);
        for index in 0_usize.. {
            let cursors = self.select_cursors(itoa::Buffer::new().format(index));
            if items.next_element_seed(self.enter(&cursors))?.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        self.record(&Value::Unreadable);
        while let Some(key) = members.next_key::<String>()? {
            let cursors = self.select_cursors(&key);
            members.next_value_seed(self.enter(&cursors))?;
        }
        Ok(())
    }
}
