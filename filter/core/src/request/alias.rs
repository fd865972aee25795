//! Names under which only some origins find the value of a key.
//!
//! An alias cannot replace the key's own value: where the origin ignores it, each new alias would be a new counter.

use super::{Request, Value, header_value};
use crate::config::{Source, SourceKind};
use crate::json_scan::Pointer;

impl Request {
    /// Returns what an alias gives `source`, if that differs from the value under its own name.
    /// It is ambiguous while a body that can hold an alias is pending.
    pub fn read_alias_value(&self, source: &Source) -> Value<'_> {
        let value = match &source.kind {
            SourceKind::Header(name) => {
                let aliases = (self.headers.iter())
                    .filter(|(other, _)| eq_cgi_name(other, name) && *other != name.as_bytes());
                Value::from_repeats(aliases.map(|(_, line)| header_value(name, line)))
            }
            SourceKind::Query(name) => self.read_query_alias(name),
            SourceKind::Body(pointer) => self.read_unwrapped_field(pointer),
            _ => return Value::Missing,
        };
        match value.unless_empty() {
            value @ Value::One(_) if value != self.value(source) => value,
            Value::Ambiguous => Value::Ambiguous,
            _ => Value::Missing,
        }
    }

    fn read_query_alias(&self, name: &String) -> Value<'_> {
        let in_query = self.read_query_parameter(name);
        let mut value = self.read_query_parameter_in_body(name);
        if in_query.equivalent != in_query.literal {
            value.repeat(in_query.equivalent);
        }
        value
    }

    fn read_unwrapped_field(&self, pointer: &Pointer) -> Value<'_> {
        match remove_wrapper(pointer) {
            Some(_) if self.is_body_pending() => Value::Ambiguous,
            Some(unwrapped) if self.read_body_field(pointer).equivalent == Value::Missing => {
                self.read_body_field(&unwrapped).equivalent
            }
            _ => Value::Missing,
        }
    }
}

/// Returns `/email` for `/user/email`. Rails wraps top-level fields, and ASP.NET binds a model without its prefix.
pub fn remove_wrapper(pointer: &Pointer) -> Option<Pointer> {
    let is_name = |step: &String| step.parse::<usize>().is_err();
    let (wrapper, steps) = pointer.0.split_first()?;
    (is_name(wrapper) && steps.first().is_some_and(is_name)).then(|| Pointer(steps.to_vec()))
}

/// Compares two header names as CGI and its descendants do, which read `-` as `_`.
pub(super) fn eq_cgi_name(name: &[u8], expected: &str) -> bool {
    let translate = |byte: &u8| if *byte == b'-' { b'_' } else { *byte };
    name.len() == expected.len()
        && name.iter().map(translate).eq(expected.as_bytes().iter().map(translate))
}
