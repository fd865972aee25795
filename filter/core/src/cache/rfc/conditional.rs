//! Conditional requests: answering a client's, and making our own (RFC 9111, section 4.3).

use super::fields::{date_of, list, parse_date};
use crate::http::Headers;

/// The request headers that can make an origin send less than the whole response.
pub const NARROWING_HEADERS: [&[u8]; 4] =
    [b"if-none-match", b"if-modified-since", b"if-range", b"range"];

/// The headers that a 304 repeats from the response that it stands for.
pub const NOT_MODIFIED_HEADERS: [&[u8]; 9] = [
    b"cache-control",
    b"cdn-cache-control",
    b"content-location",
    b"date",
    b"etag",
    b"expires",
    b"last-modified",
    b"surrogate-control",
    b"vary",
];

/// Whether the client already has the stored response.
pub fn is_not_modified(request: &Headers, stored: &Headers) -> bool {
    if request.get("if-none-match").is_some() {
        let etag = stored.get("etag").map(opaque);
        return list(request, "if-none-match").any(|tag| tag == b"*" || Some(opaque(tag)) == etag);
    }
    date_of(request, "if-modified-since").is_some_and(|since| {
        date_of(stored, "last-modified")
            .or_else(|| date_of(stored, "date"))
            .is_some_and(|changed| changed <= since)
    })
}

/// Whether `If-Range` lets a range be cut from the stored response. Only a strong validator does.
pub fn range_applies(request: &Headers, stored: &Headers) -> bool {
    let Some(condition) = request.get("if-range") else { return true };
    match parse_date(condition) {
        Some(date) => {
            date_of(stored, "last-modified") == Some(date) && date_of(stored, "date") > Some(date)
        }
        None => !condition.starts_with(b"W/") && stored.get("etag") == Some(condition),
    }
}

/// The headers that ask the origin whether a stored response is still current.
pub fn validators(stored: &Headers) -> impl Iterator<Item = (&'static str, &[u8])> {
    [("if-none-match", "etag"), ("if-modified-since", "last-modified")]
        .into_iter()
        .filter_map(|(condition, validator)| Some((condition, stored.get(validator)?)))
}

/// Whether a 304 is about the stored response, and not about another.
pub fn confirms(not_modified: &Headers, stored: &Headers) -> bool {
    not_modified
        .get("etag")
        .zip(stored.get("etag"))
        .is_none_or(|(new, old)| opaque(new) == opaque(old))
}

/// Returns `etag` without its weakness indicator.
pub fn opaque(etag: &[u8]) -> &[u8] {
    etag.strip_prefix(b"W/").unwrap_or(etag)
}
