//! Reads the value that a key or a condition names.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::parameter::FieldValues;
use super::{Request, get_handler_method};
use crate::config::{Source, SourceKind};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Value<'a> {
    /// Absent or empty.
    #[default]
    Missing,
    One(Cow<'a, [u8]>),
    /// A list in a claim or in metadata.
    List(Vec<Vec<u8>>),
    /// The origin may well find a value here, but Weir cannot.
    Unreadable,
    /// A field of the body that is too long to keep.
    Oversized,
    /// Given more than once with different values, or in a body that has yet to arrive.
    Ambiguous,
}

impl<'a> Value<'a> {
    /// Origins differ in which repeat they use, so all must agree.
    pub(super) fn from_repeats(repeats: impl IntoIterator<Item = Cow<'a, [u8]>>) -> Self {
        let mut value = Self::Missing;
        repeats.into_iter().for_each(|repeat| value.repeat(Self::One(repeat)));
        value
    }

    pub(super) fn repeat(&mut self, again: Self) {
        if *self == Self::Missing {
            *self = again;
        } else if again != Self::Missing && *self != again {
            *self = Self::Ambiguous;
        }
    }

    pub(super) fn unless_empty(self) -> Self {
        match self {
            Self::One(text) if text.is_empty() => Self::Missing,
            other => other,
        }
    }

    /// The value, or each member of a list.
    pub fn members(&self) -> impl Iterator<Item = &[u8]> {
        let (one, list) = match self {
            Self::One(text) => (Some(&**text), &[][..]),
            Self::List(members) => (None, members.as_slice()),
            _ => (None, &[][..]),
        };
        one.into_iter().chain(list.iter().map(Vec::as_slice))
    }
}

impl Request {
    /// A path parameter is missing here: only the template that matched can name it.
    pub fn value(&self, source: &Source) -> Value<'_> {
        let one = |text| Value::One(Cow::Borrowed(text));
        let owned = |text: Option<Vec<u8>>| Value::from_repeats(text.map(Cow::Owned));
        let value = match &source.kind {
            SourceKind::ClientIp => {
                owned(self.client_network().map(|address| address.to_string().into_bytes()))
            }
            SourceKind::ClientCert => owned(self.client_certificate()),
            SourceKind::Host => one(self.host().as_bytes()),
            SourceKind::Method => one(self.method()),
            SourceKind::Path => one(self.path().as_bytes()),
            SourceKind::Route => one(self.route()),
            SourceKind::Header(name) => {
                Value::from_repeats(self.headers.all(name).map(|line| header_value(name, line)))
            }
            SourceKind::Query(name) => self.read_query_parameter(name).literal,
            SourceKind::Cookie(name) => {
                let named = self.cookies().filter(|(cookie, _)| *cookie == name.as_bytes());
                Value::from_repeats(named.map(|(_, value)| decode_cookie_value(value)))
            }
            SourceKind::PathParameter(_) => Value::Missing,
            SourceKind::Body(pointer) => self.read_body_field(pointer).literal,
            SourceKind::Jwt(pointer) => self.find_jwt_claim(pointer).unwrap_or(Value::Missing),
            SourceKind::Metadata(namespace, pointer) => {
                self.find_metadata(namespace, pointer).unwrap_or(Value::Missing)
            }
        };
        value.unless_empty()
    }

    /// Returns the value under every name and in every form that common origins accept.
    /// [`Request::value`] returns only what all of them read.
    pub fn read_equivalent_value(&self, source: &Source) -> Value<'_> {
        let value = match &source.kind {
            SourceKind::Method => match self.read_method_override() {
                Value::Missing => Value::One(get_handler_method(self.method()).into()),
                method => method,
            },
            SourceKind::Query(name) => {
                let mut value = self.read_query_parameter(name).equivalent;
                // JSON often has an unrelated field of the same name, and Rails prefers the query.
                if value == Value::Missing || self.has_form_type() {
                    value.repeat(self.read_query_parameter_in_body(name));
                }
                value
            }
            SourceKind::Body(pointer) => self.read_body_field(pointer).equivalent,
            _ => return self.value(source),
        };
        value.unless_empty()
    }

    /// The limit did not ask for the body, so a body that Weir cannot read is not an error.
    pub(super) fn read_query_parameter_in_body(&self, name: &String) -> Value<'_> {
        match self.read_body_parameter(std::slice::from_ref(name)) {
            Value::Unreadable | Value::Oversized => Value::Missing,
            value => value.unless_empty(),
        }
    }

    pub(super) fn read_query_parameter(&self, name: &String) -> FieldValues<'_> {
        FieldValues::from_query(self.query().unwrap_or_default(), std::slice::from_ref(name))
    }

    /// Returns whether `source` names anything but null. `None` if the body is pending or unreadable, or if only some
    /// origins find the field.
    pub fn contains_field(&self, source: &Source) -> Option<bool> {
        match &source.kind {
            SourceKind::Body(pointer) => {
                let values = self.read_body_field(pointer);
                let is_pending = self.is_body_pending();
                let is_present = values.literal != Value::Missing;
                let is_agreed = is_present || values.equivalent == Value::Missing;
                (is_agreed && !is_pending && self.get_body_error().is_none()).then_some(is_present)
            }
            SourceKind::Jwt(pointer) => Some(self.find_jwt_claim(pointer).is_some()),
            SourceKind::Metadata(namespace, pointer) => {
                Some(self.find_metadata(namespace, pointer).is_some())
            }
            _ => Some(self.value(source) != Value::Missing),
        }
    }
}

pub fn decode_cookie_value(value: &[u8]) -> Cow<'_, [u8]> {
    percent_decode(unquote(value)).into()
}

fn unquote(value: &[u8]) -> &[u8] {
    value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value)
}

/// The one spelling of a header's value that keys and conditions see.
pub fn header_value<'a>(name: &str, line: &'a [u8]) -> Cow<'a, [u8]> {
    // Envoy joins repeats of some headers with commas before Weir sees them.
    let mut members = line.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
    let first = members.next().unwrap_or_default();
    let value = if members.all(|member| member == first) { first } else { line.trim_ascii() };
    if name != "authorization" {
        return Cow::Borrowed(value);
    }
    // A scheme has no case and any spacing, and a credential ends at a comma unless it has parameters.
    let mut words = value.splitn(2, u8::is_ascii_whitespace);
    let (scheme, credential) =
        (words.next().unwrap_or_default(), words.next().map(<[u8]>::trim_ascii));
    let Some(credential) = credential else { return Cow::Borrowed(value) };
    let scheme = scheme.to_ascii_lowercase();
    let is_one_token = matches!(scheme.as_slice(), b"bearer" | b"basic");
    let end = |byte: &u8| is_one_token && matches!(byte, b',' | b' ' | b'=');
    Cow::Owned([&scheme, credential.split(end).next().unwrap_or_default()].join(&b' '))
}
