//! Finds the response headers that a route may have computed from the request, for a response without a snapshot.
//!
//! A hit shows the route's headers for its own request, so those are replaced. It does not show a header whose value
//! is empty for that request, or one that is only overwritten if it exists. Such a value repeats part of the request.

use memchr::memmem;

use super::origin_response::is_representation_header;
use super::provenance::Field;
use super::reason::Reason;
use super::request_headers::{HeaderClass, classify_header};
use super::rfc::fields::members;
use super::rfc::vary::Vary;
use super::survey::is_key_header;
use crate::config::cache::HeaderName;
use crate::http::Headers;
use crate::request::Request;

/// A shorter value of a per-request header is a flag or a count, and not an ID or an address.
const MIN_IDENTIFIER_LENGTH: usize = 7;
/// A shorter value occurs inside other values by coincidence.
const MIN_EMBEDDED_LENGTH: usize = 3;

const CERTIFICATE_PROPERTIES: [&str; 4] = [
    "connection\0uri_san_peer_certificate",
    "connection\0dns_san_peer_certificate",
    "connection\0subject_peer_certificate",
    "connection\0sha256_peer_certificate_digest",
];

/// The parts of a request that are not in its cache key, and that a route can copy into a response header.
#[derive(Default)]
pub struct RequestValues {
    /// Values that recur among the requests of one caller.
    caller_values: Vec<Vec<u8>>,
    cookie_values: Vec<Vec<u8>>,
    /// Request IDs and addresses.
    identifiers: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct EchoSplit {
    pub shared_headers: Headers,
    pub echoed_headers: Vec<Field>,
    /// A shared header contains part of the request, so only equal requests may get the response.
    pub needs_equal_request: bool,
}

impl RequestValues {
    /// `metadata_values` are the strings and numbers in the request's dynamic metadata.
    pub fn collect(
        request: &Request,
        metadata_values: Vec<Vec<u8>>,
        vary: &Vary,
        neutral_headers: &[HeaderName],
    ) -> Self {
        let mut values = Self { caller_values: metadata_values, ..Self::default() };
        for (name, value) in request.headers.iter() {
            if is_key_header(name) || vary.names().any(|varied| varied.as_bytes() == name) {
                continue;
            }
            match classify_header(name, neutral_headers) {
                HeaderClass::Trace | HeaderClass::Proxy => {
                    values.identifiers.extend(members(value).map(<[u8]>::to_vec));
                }
                HeaderClass::Browser if !matches!(name, b"origin" | b"referer" | b"user-agent") => {
                }
                HeaderClass::Browser | HeaderClass::Unknown => {
                    values.caller_values.push(value.into())
                }
                HeaderClass::Control => {}
            }
        }
        values.cookie_values.extend(request.cookies().map(|(_, value)| value.to_vec()));
        values
            .caller_values
            .extend(CERTIFICATE_PROPERTIES.iter().filter_map(|path| request.property(path)));
        values.identifiers.extend(request.client_ip().map(|address| address.to_string().into()));
        values.identifiers.retain(|identifier| {
            identifier.len() >= MIN_IDENTIFIER_LENGTH
                && memmem::find(request.authority(), identifier).is_none()
        });
        values
    }

    /// Whether `value` is one of the request's values, or a long part of one.
    pub fn has_value(&self, value: &[u8]) -> bool {
        let is_source = |source: &Vec<u8>| {
            source == value
                || value.len() >= MIN_IDENTIFIER_LENGTH && memmem::find(source, value).is_some()
        };
        !value.is_empty() && self.caller_values.iter().chain(&self.cookie_values).any(is_source)
    }

    pub fn split_echoes(&self, headers: &Headers) -> Result<EchoSplit, Reason> {
        let mut split = EchoSplit::default();
        for (name, value) in headers.iter() {
            let is_required = is_representation_header(name);
            if self.identifiers.iter().any(|identifier| contains_token(value, identifier)) {
                if is_required {
                    return Err(Reason::PerRequestHeader);
                }
            } else if !is_required && self.has_value(value) {
                split.echoed_headers.push((name.into(), value.into()));
            } else {
                split.needs_equal_request |= self.is_embedded_in(value);
                split.shared_headers.push(name, value);
            }
        }
        Ok(split)
    }

    fn is_embedded_in(&self, value: &[u8]) -> bool {
        // Envoy appends to some headers in place, after a comma.
        let last_member = value.rsplit(|byte| *byte == b',').next().unwrap_or_default();
        self.caller_values.iter().any(|source| {
            source == last_member && !source.is_empty()
                || source.len() >= MIN_EMBEDDED_LENGTH && contains_token(value, source)
        })
    }
}

/// Whether `token` occurs in `text` with no letter or digit next to it.
fn contains_token(text: &[u8], token: &[u8]) -> bool {
    let is_alphanumeric = |index: Option<usize>| {
        index.and_then(|index| text.get(index)).is_some_and(u8::is_ascii_alphanumeric)
    };
    token.len() <= text.len()
        && memmem::find_iter(text, token).any(|start| {
            !is_alphanumeric(start.checked_sub(1)) && !is_alphanumeric(Some(start + token.len()))
        })
}
