//! From the bytes that Envoy passes to a JSON document.

use prost::Message;
use prost_types::value::Kind;
use serde_json::Value;

use super::ConfigError;

pub fn plugin_bytes(bytes: &[u8]) -> Result<Value, ConfigError> {
    if bytes.trim_ascii().is_empty() {
        return Err(ConfigError::whole(
            "the configuration is empty; expected `limits`, `cache` or both",
        ));
    }
    // Envoy does not say which type it unwrapped, and a Struct can begin with "\n{".
    serde_json::from_slice(bytes).or_else(|json_error| match prost_types::Struct::decode(bytes) {
        Ok(fields) if !fields.fields.is_empty() => Ok(to_json(Some(Kind::StructValue(fields)))),
        _ => Err(ConfigError::whole(format!(
            "expected JSON in a StringValue, or YAML under a Struct: {json_error}"
        ))),
    })
}

fn to_json(kind: Option<Kind>) -> Value {
    match kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::ListValue(list)) => {
            list.values.into_iter().map(|item| to_json(item.kind)).collect()
        }
        Some(Kind::StructValue(map)) => {
            map.fields.into_iter().map(|(key, field)| (key, to_json(field.kind))).collect()
        }
    }
}

/// Removes the top-level `x-` keys, which only hold YAML anchors, and turns whole floats into integers.
pub fn normalize_document(document: &mut Value) {
    if let Value::Object(fields) = document {
        fields.retain(|key, _| !key.starts_with("x-"));
    }
    restore_integers(document);
}

/// A Struct holds every number as a float.
fn restore_integers(value: &mut Value) {
    const EXACT: f64 = (1u64 << 53) as f64;
    match value {
        Value::Array(items) => items.iter_mut().for_each(restore_integers),
        Value::Object(fields) => fields.values_mut().for_each(restore_integers),
        _ => {
            if let Some(whole) =
                value.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < EXACT)
            {
                *value = (whole as i64).into();
            }
        }
    }
}
