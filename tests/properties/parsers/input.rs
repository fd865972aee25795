//! Ways to make and to damage input.

use fastrand::Rng;
use prost::Message;
use prost_types::value::Kind;
use serde_json::Value as Json;

use crate::seeds::Draw;

/// What parsers trip over.
const SPLINTERS: [&str; 28] = [
    "\r\n",
    "\n",
    "\r",
    "\0",
    " ",
    "\"",
    "\\",
    ",",
    ";",
    "=",
    ":",
    "-",
    "+",
    "*",
    "$",
    "%",
    "/",
    ".",
    "{",
    "[",
    "}",
    "0",
    "-1",
    "é",
    "4294967296",
    "9223372036854775807",
    "18446744073709551616",
    "1e999",
];

/// Makes a few random edits.
pub fn garble(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..=3) {
        let start = rng.usize(..=bytes.len());
        let mut end = bytes.len().min(start + rng.pick(&[0, 0, 1, 1, 2, 10]));
        let new = match rng.u8(..10) {
            0 => {
                end = bytes.len();
                Vec::new()
            }
            1 | 2 => Vec::new(),
            3 | 4 => vec![rng.u8(..)],
            5 => bytes[start..end].repeat(rng.pick(&[2, 200])),
            _ => rng.pick(&SPLINTERS).into(),
        };
        bytes.splice(start..end, new);
    }
    bytes
}

/// As `garble`, but leaves only what Envoy lets through in a header.
pub fn garble_field(rng: &mut Rng, value: &str) -> Vec<u8> {
    let mut value = garble(rng, value.as_bytes());
    value.retain(|byte| !b"\r\n\0".contains(byte));
    value.trim_ascii().to_vec()
}

pub fn awkward_text(rng: &mut Rng) -> String {
    (0..rng.usize(..6)).map(|_| rng.pick(&SPLINTERS)).collect()
}

/// Cuts at random places, and never gives an empty piece.
pub fn pieces<'a>(rng: &mut Rng, mut bytes: &'a [u8]) -> Vec<&'a [u8]> {
    let (longest, mut pieces) = (rng.pick(&[1, 5, 50, 5000]), Vec::new());
    while !bytes.is_empty() {
        pieces.extend(bytes.split_off(..rng.usize(1..=longest).min(bytes.len())));
    }
    pieces
}

/// The JSON pointer of every value in a document.
pub fn pointers(value: &Json) -> Vec<String> {
    let children: Vec<_> = match value {
        Json::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        Json::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key.replace('~', "~0").replace('/', "~1"), field))
            .collect(),
        _ => Vec::new(),
    };
    let below = children.into_iter().flat_map(|(step, child)| {
        let within = pointers(child).into_iter().map(|rest| format!("/{step}{rest}"));
        [format!("/{step}")].into_iter().chain(within).collect::<Vec<_>>()
    });
    below.collect()
}

/// As a `google.protobuf.Struct`.
pub fn protobuf(object: &Json) -> Vec<u8> {
    fn convert(value: &Json) -> prost_types::Value {
        let kind = match value {
            Json::Null => Kind::NullValue(0),
            Json::Bool(flag) => Kind::BoolValue(*flag),
            Json::Number(number) => Kind::NumberValue(number.as_f64().unwrap()),
            Json::String(text) => Kind::StringValue(text.clone()),
            Json::Array(items) => Kind::ListValue(prost_types::ListValue {
                values: items.iter().map(convert).collect(),
            }),
            Json::Object(_) => Kind::StructValue(structure(value)),
        };
        prost_types::Value { kind: Some(kind) }
    }
    fn structure(object: &Json) -> prost_types::Struct {
        let fields = object.as_object().unwrap().iter();
        prost_types::Struct {
            fields: fields.map(|(key, field)| (key.clone(), convert(field))).collect(),
        }
    }
    structure(object).encode_to_vec()
}
