//! Turns a stored response into the answer to one request.

use std::fmt::Write;

use bytes::Bytes;

use super::entry::Entry;
use super::reason::Reason;
use super::rfc::conditional::{NOT_MODIFIED_HEADERS, is_not_modified, range_applies};
use super::rfc::range::{self, Selection};
use super::rfc::stored_headers::without;
use super::rfc::vary::Vary;
use super::subject::Subject;
use crate::http::{Headers, Reply};
use crate::time::Instant;

const DETAILS: &str = "weir_cache";

/// Why a request went to the origin, in the words of RFC 9211.
#[derive(Clone, Copy)]
pub enum Forward {
    Bypass,
    Method,
    UriMiss,
    VaryMiss,
    Request,
    Stale,
}

impl Forward {
    /// The value of `Cache-Status`. `status` is the origin's, where the client gets another.
    pub fn cache_status(self, status: Option<u16>, stored: Result<(), &str>) -> String {
        let mut text = self.format_without_storage(status);
        text.extend(stored.map_or_else(|detail| ["; detail=", detail], |()| ["; stored", ""]));
        text
    }

    /// The value of `Cache-Status` while it is not known whether the response will be stored.
    pub fn format_without_storage(self, status: Option<u16>) -> String {
        let word = match self {
            Self::Bypass => "bypass",
            Self::Method => "method",
            Self::UriMiss => "uri-miss",
            Self::VaryMiss => "vary-miss",
            Self::Request => "request",
            Self::Stale => "stale",
        };
        let mut text = format!("weir; fwd={word}");
        _ = status.map(|status| write!(text, "; fwd-status={status}"));
        text
    }
}

pub fn stored_unless(reason: Option<Reason>) -> Result<(), &'static str> {
    reason.map_or(Ok(()), |reason| Err(reason.name()))
}

/// The `Cache-Status` of a hit. A stale one has a negative `ttl`.
pub fn hit_status(entry: &Entry, now: Instant) -> String {
    let ttl = entry.lifetime().as_secs() as i64 - entry.age(now).as_secs() as i64;
    format!("weir; hit; ttl={}", if entry.is_fresh(now) { ttl } else { ttl.min(-1) })
}

pub fn whole(entry: &Entry, headers: Headers) -> Reply {
    Reply { status: entry.facts.status, headers, body: entry.body.clone(), details: DETAILS }
}

/// What the request's conditions and range leave of the response.
pub fn narrowed(entry: &Entry, subject: &Subject) -> Reply {
    let (request, stored) = (subject.headers(), &entry.headers);
    let empty = |status, headers| Reply { status, headers, body: Bytes::new(), details: DETAILS };
    if (200..300).contains(&entry.facts.status) && is_not_modified(request, stored) {
        return empty(304, without(stored, |name| !NOT_MODIFIED_HEADERS.contains(&name)));
    }
    let has_ranges = entry.facts.status == 200 && !subject.survey.is_head;
    let wanted = request.get("range").filter(|_| has_ranges && range_applies(request, stored));
    let length = entry.body.len();
    match wanted.map_or(Selection::Whole, |wanted| range::select(wanted, length)) {
        Selection::Whole => whole(entry, stored.clone()),
        Selection::Unsatisfiable => {
            empty(416, Headers::from_iter([("content-range", format!("bytes */{length}"))]))
        }
        Selection::Part(part) => {
            let mut headers = without(stored, |name| name == b"content-range");
            headers
                .push("content-range", format!("bytes {}-{}/{length}", part.start, part.end - 1));
            Reply { status: 206, headers, body: entry.body.slice(part), details: DETAILS }
        }
    }
}

/// Whether `entry` has the same headers for `subject` as for any other request for the whole of it.
pub fn has_common_headers(entry: &Entry, subject: &Subject) -> bool {
    !subject.survey.narrows
        && !subject.needs_own_location(entry.facts.status)
        && entry.provenance.echoed_headers.is_empty()
}

/// Adds to a reply from `entry` the headers that depend on the request.
pub fn personalize(reply: Reply, entry: &Entry, subject: &Subject) -> Reply {
    let mut reply = with_own_location(reply, subject);
    let echoed_headers = &entry.provenance.echoed_headers;
    if !echoed_headers.is_empty() && !matches!(reply.status, 304 | 416) {
        let request_values = subject.collect_request_values(&Vary::default());
        let own_headers =
            echoed_headers.iter().filter(|(_, value)| request_values.has_value(value));
        reply.headers.extend(own_headers.map(|(name, value)| (name, value)));
    }
    reply
}

pub fn with_own_location(mut reply: Reply, subject: &Subject) -> Reply {
    if let Some(location) = subject.restore_location(reply.status, &reply.headers) {
        reply.headers = without(&reply.headers, |name| name == b"location");
        reply.headers.push("location", location);
    }
    reply
}

pub fn with_age(mut reply: Reply, entry: &Entry, now: Instant) -> Reply {
    reply.headers.push("age", itoa::Buffer::new().format(entry.age(now).as_secs()));
    reply
}

pub fn unknown_id() -> Reply {
    let mut reply = Reply::problem(404, "weir_unknown_id", "Not Found", "Nothing has this ID.");
    reply
        .headers
        .extend([("cache-control", "no-store"), ("cache-status", "weir; detail=unknown-id")]);
    reply
}

pub fn not_cached() -> Reply {
    let detail = "The request says only-if-cached, and no stored response suits it.";
    let mut reply = Reply::problem(504, "weir_only_if_cached", "Gateway Timeout", detail);
    reply.headers.push("cache-status", "weir; detail=only-if-cached");
    reply
}
