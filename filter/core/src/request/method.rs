//! The methods under which an origin may route a request.

use std::sync::LazyLock;

use super::alias::eq_cgi_name;
use super::parameter::FieldValues;
use super::{Request, Value};
use crate::json_scan::Pointer;

const OVERRIDE_HEADERS: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];
static OVERRIDE_PARAMETER: LazyLock<Pointer> = LazyLock::new(|| Pointer::parse("_method"));

/// Returns the method whose handler serves `method`.
pub fn get_handler_method(method: &[u8]) -> &[u8] {
    if method.eq_ignore_ascii_case(b"HEAD") { b"GET" } else { method }
}

impl Request {
    /// Returns the method that override headers and `_method` parameters name. It is ambiguous if they disagree.
    ///
    /// A body that has yet to arrive is left out.
    pub fn read_method_override(&self) -> Value<'_> {
        let query = self.query().unwrap_or_default();
        let in_query = FieldValues::from_query(query, &OVERRIDE_PARAMETER.0).equivalent;
        let in_body = match self.get_body_method_pointer() {
            Some(pointer) if !self.has_pending_parameters() => self.read_body_parameter(&pointer.0),
            _ => Value::Missing,
        };
        let in_headers = (self.headers.iter().filter(|(name, _)| is_override_header(name)))
            .flat_map(|(_, line)| line.split(|byte| *byte == b','))
            .map(|method| Value::One(method.into()));
        let mut method = Value::Missing;
        for value in in_headers.chain([in_query, in_body]) {
            method.repeat(match value {
                Value::One(text) => {
                    Value::One(text.trim_ascii().to_ascii_uppercase().into()).unless_empty()
                }
                other => other,
            });
        }
        method
    }

    /// Returns whether a body that has yet to arrive can override the method.
    pub fn is_method_override_pending(&self) -> bool {
        self.get_body_method_pointer().is_some() && self.has_pending_parameters()
    }

    /// Only the body of a POST can override the method.
    pub(super) fn get_body_method_pointer(&self) -> Option<&'static Pointer> {
        (self.has_body && self.method() == b"POST").then(|| &*OVERRIDE_PARAMETER)
    }

    /// Returns whether this is a CORS preflight as browsers send it: no body, credential or method override.
    pub fn is_preflight(&self) -> bool {
        let has_header = |name: &str| self.headers.get(name).is_some();
        self.method() == b"OPTIONS"
            && ["origin", "access-control-request-method"].into_iter().all(has_header)
            && !["authorization", "cookie", "x-api-key", "upgrade"].into_iter().any(has_header)
            && (!self.has_body || self.headers.number("content-length") == Some(0_u64))
            && self.read_method_override() == Value::Missing
    }
}

fn is_override_header(name: &[u8]) -> bool {
    OVERRIDE_HEADERS.iter().any(|header| eq_cgi_name(name, header))
}
