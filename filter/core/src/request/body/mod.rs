//! Fields of a request's body.
//!
//! Limits name their fields before the body arrives, and it is then decoded once for all of them.

mod charset;
mod compression;
mod error;
mod form;
mod json;
mod media_type;
mod multipart;
mod parameter_scanner;
mod reader;
#[cfg(test)]
mod tests;

use std::cell::RefMut;

use super::parameter::FieldValues;
use super::{Request, Value};
use crate::json_scan::Pointer;
pub use error::BodyError;
use media_type::{FormType, has_json_parameters};
pub use reader::BodyReader;

/// The longest value that a limit reads from a body. In a form, its name and headers count too.
pub const MAX_FIELD_BYTES: usize = 16 << 10;

/// What the limits need of a body, from least to most.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum BodyDemand {
    /// The fields that stand in for the method or the query. The body can have any size.
    #[default]
    Parameters,
    /// Its fields, while it passes on to the origin.
    Fields,
    /// Its fields, before the origin receives any of it.
    HeldFields,
}

struct Field {
    pointer: Pointer,
    values: FieldValues<'static>,
}

pub struct DecodedBody {
    fields: Vec<Field>,
    error: Option<BodyError>,
    /// Whether `fields` has all that an origin finds by reading the body as a form. It can hold despite `error`.
    is_form_complete: bool,
}

impl Request {
    /// Returns whether there is a body that limits can wait for. Holding a GET's would not hold its response.
    pub fn has_readable_body(&self) -> bool {
        self.has_body && !matches!(self.method(), b"GET" | b"HEAD" | b"CONNECT") && !self.is_grpc()
    }

    /// Returns whether there is a readable body that has yet to arrive.
    pub(super) fn is_body_pending(&self) -> bool {
        self.has_readable_body() && self.body.get().is_none()
    }

    /// Returns whether the body is a form or JSON that has yet to arrive.
    pub fn has_pending_parameters(&self) -> bool {
        self.is_body_pending() && (self.has_form_type() || has_json_parameters(&self.headers))
    }

    pub(super) fn has_form_type(&self) -> bool {
        FormType::from_headers(&self.headers).is_some()
    }

    /// Makes the reader, which [`Request::body_reader`] returns, extract the fields at `pointers`.
    pub fn expect_body<'p>(
        &self,
        demand: BodyDemand,
        max_size: usize,
        pointers: impl Iterator<Item = &'p Pointer>,
    ) {
        let mut slot = self.body_reader.borrow_mut();
        let reader = slot.get_or_insert_with(|| {
            let mut reader = Box::<BodyReader>::default();
            self.get_body_method_pointer().iter().for_each(|pointer| reader.add_field(pointer));
            reader
        });
        (reader.demand, reader.max_size) = (reader.demand.max(demand), max_size);
        reader.reads_parameters |= demand == BodyDemand::Parameters;
        pointers.for_each(|pointer| reader.add_field(pointer));
    }

    /// Returns `None` unless a limit is waiting for the body.
    pub fn body_reader(&self) -> Option<RefMut<'_, BodyReader>> {
        RefMut::filter_map(self.body_reader.borrow_mut(), Option::as_deref_mut).ok()
    }

    /// Decodes what the reader has received.
    pub fn finish_body(&self) {
        if let Some(reader) = self.body_reader.take() {
            let _ = self.body.set(Box::new(reader.finish(&self.headers)));
        }
    }

    /// Records that the rest of the body will never arrive.
    pub fn lose_body(&self) {
        self.body_reader.take();
        let error = Some(BodyError::NeverReceived);
        let _ = self.body.set(Box::new(DecodedBody {
            fields: Vec::new(),
            error,
            is_form_complete: true,
        }));
    }

    pub fn has_decoded_body(&self) -> bool {
        self.body.get().is_some()
    }

    pub fn get_body_error(&self) -> Option<BodyError> {
        let content_length = self.headers.number::<u64>("content-length");
        match self.body.get() {
            Some(body) => body.error,
            None if !self.has_body || self.has_readable_body() || content_length == Some(0) => None,
            None if self.is_grpc() => Some(BodyError::UnsupportedFormat),
            None if content_length.is_some() || self.headers.get("content-type").is_some() => {
                Some(BodyError::UnexpectedBody)
            }
            None => Some(BodyError::NeverReceived),
        }
    }

    /// Returns the values of the body's field at `pointer`. Many origins also find it in the query.
    pub(super) fn read_body_field(&self, pointer: &Pointer) -> FieldValues<'_> {
        let mut values = FieldValues::default();
        let in_query = FieldValues::from_query(self.query().unwrap_or_default(), &pointer.0);
        let in_query = in_query.equivalent.unless_empty();
        match (self.get_body_error(), self.find_field(&pointer.0)) {
            (Some(BodyError::NeverReceived), _) if in_query != Value::Missing => {}
            (Some(_), _) => {
                values.record(Value::Unreadable, true);
                return values;
            }
            (None, Some(in_body)) => values = in_body.clone(),
            (None, None) if self.has_readable_body() => values.record(Value::Ambiguous, true),
            (None, None) => {}
        }
        values.record(in_query, false);
        values
    }

    /// Returns the value of the field at `steps` in a form or in JSON. It is ambiguous while that body is pending.
    ///
    /// Only a form can be unreadable: JSON that Weir cannot read has no parameters for the origin either.
    pub(super) fn read_body_parameter(&self, steps: &[String]) -> Value<'_> {
        let Some(body) = self.body.get() else {
            return if self.has_pending_parameters() { Value::Ambiguous } else { Value::Missing };
        };
        let value =
            self.find_field(steps).map_or(Value::Missing, |values| values.equivalent.clone());
        match value {
            _ if self.has_form_type() && !body.is_form_complete => Value::Unreadable,
            _ if self.has_form_type() => value,
            Value::One(_) | Value::Ambiguous if has_json_parameters(&self.headers) => value,
            _ => Value::Missing,
        }
    }

    fn find_field(&self, steps: &[String]) -> Option<&FieldValues<'static>> {
        let field = self.body.get()?.fields.iter().find(|field| field.pointer.0 == steps);
        field.map(|field| &field.values)
    }
}
