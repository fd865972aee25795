//! Which headers are kept with a response, and how a 304 updates them (RFC 9111, sections 3.1 and 3.2).

use super::{
    directives::Directives,
    fields::{date_of, format_date, list},
};
use crate::http::Headers;

/// Headers that describe one connection.
pub const HOP_BY_HOP: [&[u8]; 7] = [
    b"connection",
    b"keep-alive",
    b"proxy-connection",
    b"te",
    b"trailer",
    b"transfer-encoding",
    b"upgrade",
];

/// Headers that describe one exchange, or that are worked out again for each reply.
const NEVER_KEPT: [&[u8]; 10] = [
    b"age",
    b"content-length",
    b"proxy-authenticate",
    b"proxy-authentication-info",
    b"proxy-authorization",
    b"x-envoy-attempt-count",
    b"x-envoy-upstream-service-time",
    b"x-request-id",
    b"x-weir-origin",
    b"x-weir-refresh",
];

/// Headers that describe the stored bytes, which a 304 does not change.
const TIED_TO_THE_BODY: [&[u8]; 4] =
    [b"content-encoding", b"content-md5", b"content-range", b"etag"];

/// The headers to keep, with a valid `Date`. `now` is in seconds since 1970.
pub fn to_keep(response: &Headers, directives: &Directives, now: i64) -> Headers {
    let has_date = date_of(response, "date").is_some();
    let mut kept = without(response, |name| {
        name.starts_with(b":")
            || HOP_BY_HOP.contains(&name)
            || NEVER_KEPT.contains(&name)
            || is_rate_limit_header(name)
            || (name == b"date" && !has_date)
            || directives.unshared_headers.iter().any(|unshared| unshared == name)
            || list(response, "connection").any(|listed| listed.eq_ignore_ascii_case(name))
    });
    if !has_date && let Some(date) = format_date(now) {
        kept.push("date", date);
    }
    kept
}

/// Origins name them in many ways, such as `X-Rate-Limit-Remaining` and `anthropic-ratelimit-tokens-limit`.
fn is_rate_limit_header(name: &[u8]) -> bool {
    ["ratelimit", "rate-limit", "rate_limit"]
        .iter()
        .any(|word| memchr::memmem::find(name, word.as_bytes()).is_some())
}

/// The stored headers as a 304 leaves them.
pub fn updated(stored: &Headers, not_modified: &Headers) -> Headers {
    let news =
        without(not_modified, |name| name == b"content-length" || TIED_TO_THE_BODY.contains(&name));
    let is_replaced = |name: &[u8]| name == b"date" || news.iter().any(|(new, _)| new == name);
    stored.iter().filter(|(name, _)| !is_replaced(name)).chain(news.iter()).collect()
}

pub fn without(headers: &Headers, mut is_dropped: impl FnMut(&[u8]) -> bool) -> Headers {
    headers.iter().filter(|(name, _)| !is_dropped(name)).collect()
}
