//! To Envoy a hit is a local reply, so `local_reply_config` formats it as if it were an error.

use std::cell::Cell;

use super::rfc::fields::content_length;
use crate::host::Side;
use crate::http::{Headers, Reply};
use crate::request::Request;

/// If Envoy has given the reply another body, puts its headers back. The caller must put back the body.
///
/// Another body can have the same length and type, so a format that was seen once is always expected.
pub fn undo_format(
    request: &Request,
    sent: &Reply,
    seen: &Headers,
    is_expected: &Cell<bool>,
) -> bool {
    let Some(length) = content_length(seen) else { return false };
    let differs = |name| sent.headers.get(name) != seen.get(name);
    let content_type = sent.headers.get("content-type");
    let is_formatted = is_expected.get()
        || length != sent.body.len() as u64
        || (content_type.is_some() && length > 0 && differs("content-type"));
    if !is_formatted || differs("content-encoding") {
        return false;
    }
    is_expected.set(true);
    let (envoy, stream) = (request.envoy(), request.stream);
    let put_back = |name: &[u8], value: Option<&[u8]>| match value {
        Some(value) => envoy.set_header(stream, Side::Response, name, value),
        None => envoy.remove_header(stream, Side::Response, name),
    };
    let length = (!matches!(sent.status, 204 | 304)).then(|| sent.body.len().to_string());
    put_back(b":status", Some(sent.status.to_string().as_bytes()));
    put_back(b"content-length", length.as_deref().map(str::as_bytes));
    put_back(b"content-type", content_type);
    true
}
