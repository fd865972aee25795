//! Builds request bodies in the encodings that origins accept.

use std::io::Read;

use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};

use super::*;

pub const FORM: &str = "application/x-www-form-urlencoded";
pub const MULTIPART: &str = "multipart/form-data; boundary=\"b0undary\"";

/// Names and values that need no escaping.
pub type Fields<'a> = &'a [(&'a str, &'a str)];

pub fn encode_form(fields: Fields) -> String {
    Vec::from_iter(fields.iter().map(|(name, value)| format!("{name}={value}"))).join("&")
}

pub fn encode_multipart(fields: Fields) -> String {
    let parts = fields.iter().map(|(name, value)| {
        format!("--b0undary\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
    });
    parts.chain(["--b0undary--\r\n".to_owned()]).collect()
}

fn encode_json(fields: Fields) -> String {
    Json::from_iter(fields.iter().copied()).to_string()
}

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

pub fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    read_all(GzEncoder::new(bytes, Compression::fast()))
}

pub fn set_body(call: &Call, content_type: &str, body: impl Into<Vec<u8>>) -> Call {
    call.clone().header("content-type", content_type).body(body.into())
}

/// Returns `call`, a POST to `path`, with `fields` in each encoding that Flask reads.
pub fn build_flask_encodings(call: &Call, path: &str, fields: Fields) -> Vec<Call> {
    let (json, form, multipart) =
        (encode_json(fields), encode_form(fields), encode_multipart(fields));
    let mut calls = vec![
        set_body(call, "application/json", json.as_str()),
        set_body(call, "application/json", format!("\u{feff} {json}\n")),
        set_body(call, "application/json; charset=utf-16", json.as_str()),
        set_body(call, "application/vnd.api+json", json.as_str()),
        set_body(call, "text/plain", json.as_str()),
        set_body(call, FORM, json.as_str()),
        set_body(call, MULTIPART, json.as_str()),
        call.clone().body(json.clone()),
        set_body(call, FORM, form.as_str()),
        set_body(call, FORM, form.as_str()).http2(),
        set_body(
            call,
            "Application/X-WWW-Form-Urlencoded; charset=ISO-8859-1",
            form.replace('e', "%65"),
        ),
        set_body(call, MULTIPART, multipart.as_str()),
        set_body(call, MULTIPART, multipart.replace("\r\n", "\n")),
        set_body(call, MULTIPART, format!("preamble\r\n{}epilogue", multipart.replace('"', ""))),
        call.clone().path(format!("{path}?{form}")),
        set_body(call, "application/json", "{}").path(format!("{path}?{form}")),
    ];
    for text in [json.clone(), format!("\u{feff}{json}")] {
        let bodies: [Vec<u8>; 4] = [
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.chars().map(u32::from).flat_map(u32::to_le_bytes).collect(),
            text.chars().map(u32::from).flat_map(u32::to_be_bytes).collect(),
        ];
        calls.extend(bodies.map(|body| set_body(call, "application/json", body)));
    }
    calls
}

/// Returns `call` with `fields` in each format and content coding that Express reads.
pub fn build_compressed_encodings(call: &Call, fields: Fields) -> Vec<Call> {
    let formats = [
        ("application/json", encode_json(fields)),
        (FORM, encode_form(fields)),
        (MULTIPART, encode_multipart(fields)),
    ];
    let calls = formats.iter().flat_map(|(content_type, text)| {
        let (bytes, level) = (text.as_bytes(), Compression::default());
        let codings = [
            ("GZIP", read_all(GzEncoder::new(bytes, level))),
            ("deflate", read_all(ZlibEncoder::new(bytes, level))),
            ("deflate", read_all(DeflateEncoder::new(bytes, level))),
            ("identity", bytes.to_vec()),
        ];
        codings.map(|(coding, body)| {
            set_body(call, content_type, body).header("content-encoding", coding)
        })
    });
    calls.collect()
}
