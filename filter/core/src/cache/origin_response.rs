//! Separates the headers that the origin sent from those that the route and later filters computed for one request.
//!
//! Weir sees a response only after Envoy has applied the route. An upstream filter, which `weirctl render` adds to the
//! router, runs before that and copies the origin's headers into [`SNAPSHOT_HEADER`].

use super::provenance::{HeaderEdit, Provenance};
use super::rfc::fields::{joined, number, split_once};
use super::rfc::stored_headers::{self, without};
use crate::http::Headers;

/// Holds `NAME LENGTH VALUE;` for each of the origin's fields.
pub const SNAPSHOT_HEADER: &str = "x-weir-origin";
/// The upstream filter runs only for requests with this filter state.
pub const SNAPSHOT_STATE: (&str, &str) = ("weir.snapshot", "on");

/// The origin addresses these to caches, so they hold even if the route hides them from clients.
const SURROGATE_HEADERS: [&[u8]; 5] =
    [b"cache-groups", b"cache-tag", b"cdn-cache-control", b"surrogate-control", b"surrogate-key"];
/// The origin has sent every header before the last of these.
const BOUNDARY_HEADERS: [&[u8]; 3] =
    [b"content-length", b"transfer-encoding", b"x-envoy-upstream-service-time"];

/// Whether a stored response's lifetime, sharing or tags depend on the header.
pub fn is_caching_header(name: &[u8]) -> bool {
    SURROGATE_HEADERS.contains(&name)
        || matches!(name, b"cache-control" | b"date" | b"etag" | b"expires" | b"last-modified")
}

/// Whether a response is wrong without the header.
pub fn is_representation_header(name: &[u8]) -> bool {
    is_caching_header(name)
        || matches!(
            name,
            b"content-encoding" | b"content-range" | b"content-type" | b"location" | b"vary"
        )
}

pub struct OriginResponse {
    /// The headers after the route. They decide whether and for how long the response is stored.
    pub effective_headers: Headers,
    /// The origin's headers, less those that the route removed. Without a snapshot, all the effective ones.
    pub origin_headers: Headers,
    pub provenance: Provenance,
    /// A filter has replaced the origin's status or body.
    pub is_rewritten: bool,
}

impl OriginResponse {
    /// For headers that no route has changed.
    pub fn from_unedited(headers: &Headers) -> Self {
        Self::compare(headers, headers)
    }

    /// `response` is as Weir sees it, with or without a snapshot.
    pub fn parse(response: &Headers) -> Self {
        let routed = without(response, |name| name == SNAPSHOT_HEADER.as_bytes());
        match response.get(SNAPSHOT_HEADER).and_then(parse_snapshot) {
            Some(snapshot) => Self::compare(&snapshot, &routed),
            None => Self::infer_from_order(routed),
        }
    }

    pub fn has_snapshot(&self) -> bool {
        self.provenance.default_edit == HeaderEdit::Unchanged
    }

    fn compare(snapshot: &Headers, routed: &Headers) -> Self {
        let origin_headers = without(snapshot, |name| !has_header(routed, name));
        let mut edits: Vec<(Vec<u8>, HeaderEdit)> = Vec::new();
        for name in list_names(&origin_headers) {
            if snapshot.all(name).eq(routed.all(name)) {
                continue;
            }
            let is_appended = strip_member_prefix(routed, snapshot, name).is_some();
            let edit = if is_appended { HeaderEdit::Appended } else { HeaderEdit::Overwritten };
            edits.push((name.into(), edit));
        }
        let mut effective_headers = routed.clone();
        effective_headers.extend(snapshot.iter().filter(|(name, _)| match *name {
            b"vary" => !snapshot.all("vary").eq(routed.all("vary")),
            _ => SURROGATE_HEADERS.contains(name) && !has_header(routed, name),
        }));
        let differs = |name| snapshot.get(name) != routed.get(name);
        // A route may label the origin's own bytes with an encoding. Their length then stays.
        let is_recoded = differs("content-encoding") && routed.get("content-length").is_none();
        Self {
            effective_headers,
            origin_headers,
            provenance: Provenance {
                default_edit: HeaderEdit::Unchanged,
                edits,
                ..Provenance::default()
            },
            is_rewritten: differs(":status") || differs("content-length") || is_recoded,
        }
    }

    /// Envoy keeps fields in order, and puts those that a route adds or overwrites last.
    fn infer_from_order(routed: Headers) -> Self {
        let names: Vec<_> = routed.iter().map(|(name, _)| name).collect();
        let boundary = names.iter().rposition(|name| BOUNDARY_HEADERS.contains(name));
        let (before, after) = names.split_at_checked(boundary.unwrap_or(0)).unwrap_or_default();
        let unchanged = before.iter().filter(|name| !after.contains(name));
        let edits = unchanged.map(|name| (name.to_vec(), HeaderEdit::Unchanged)).collect();
        Self {
            origin_headers: routed.clone(),
            effective_headers: routed,
            provenance: Provenance { edits, ..Provenance::default() },
            is_rewritten: false,
        }
    }

    /// Returns the headers that the route and later filters computed for this request. Needs a snapshot.
    pub fn get_route_headers(&self) -> Headers {
        let (routed, origin) = (&self.effective_headers, &self.origin_headers);
        let mut added = without(routed, |name| {
            has_header(origin, name) && self.provenance.get_edit(name) != HeaderEdit::Overwritten
                || SURROGATE_HEADERS.contains(&name)
        });
        for name in list_names(origin) {
            if self.provenance.get_edit(name.as_bytes()) == HeaderEdit::Appended {
                added.extend(strip_member_prefix(routed, origin, name).map(|rest| (name, rest)));
            }
        }
        added
    }

    /// Applies this 304 to a stored response, given as its served headers and their provenance.
    pub fn update_stored(self, stored: &Headers, stored_provenance: &Provenance) -> Self {
        let effective = get_effective_headers(stored, stored_provenance);
        let stored_effective = effective.as_ref().unwrap_or(stored);
        // A route's default for a header that the 304 leaves out must not replace the stored value.
        let effective_updates = without(&self.effective_headers, |name| {
            !has_header(&self.origin_headers, name) && has_header(stored, name)
        });
        let origin_headers = stored_headers::updated(stored, &self.origin_headers);
        let edits = origin_headers.iter().map(|(name, _)| {
            let is_updated = has_header(&self.origin_headers, name);
            let provenance = if is_updated { &self.provenance } else { stored_provenance };
            (name.to_vec(), provenance.get_edit(name))
        });
        // A stored header of unknown provenance stays so.
        let default_edit = match stored_provenance.default_edit {
            HeaderEdit::Unchanged => self.provenance.default_edit,
            _ => HeaderEdit::Unknown,
        };
        let edits = edits.filter(|(_, edit)| *edit != default_edit).collect();
        let mut echoed_headers = stored_provenance.echoed_headers.clone();
        echoed_headers.retain(|(name, _)| !has_header(&self.origin_headers, name));
        Self {
            effective_headers: stored_headers::updated(stored_effective, &effective_updates),
            origin_headers,
            provenance: Provenance { default_edit, edits, echoed_headers, ..Provenance::default() },
            is_rewritten: self.is_rewritten,
        }
    }

    pub fn remove_header(&mut self, removed: &[u8]) {
        for headers in [&mut self.effective_headers, &mut self.origin_headers] {
            *headers = without(headers, |name| name == removed);
        }
    }
}

/// Returns `served` with the caching headers that are in force, or `None` if it has those already.
pub fn get_effective_headers(served: &Headers, provenance: &Provenance) -> Option<Headers> {
    let caching_headers = provenance.caching_headers.as_ref()?;
    let mut effective = without(served, is_caching_header);
    effective.extend(caching_headers.iter().map(|(name, value)| (name, value)));
    Some(effective)
}

pub fn has_header(headers: &Headers, name: &[u8]) -> bool {
    headers.iter().any(|(field, _)| field == name)
}

/// Returns each name in `headers` once.
pub fn list_names(headers: &Headers) -> Vec<&str> {
    let mut names: Vec<_> =
        headers.iter().filter_map(|(name, _)| str::from_utf8(name).ok()).collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// Returns what follows `prefix`'s values of the header `name` among `headers`' values.
fn strip_member_prefix(headers: &Headers, prefix: &Headers, name: &str) -> Option<Vec<u8>> {
    let (values, prefix) = (joined(headers, name)?, joined(prefix, name)?);
    Some(values.strip_prefix(prefix.as_slice())?.strip_prefix(b",")?.to_vec())
}

pub fn parse_snapshot(mut snapshot: &[u8]) -> Option<Headers> {
    let mut headers = Headers::with_capacity(2 * snapshot.len());
    while !snapshot.is_empty() {
        let (name, rest) = split_once(snapshot, b' ');
        let (length, rest) = split_once(rest?, b' ');
        let (value, rest) = rest?.split_at_checked(number(length)?.try_into().ok()?)?;
        headers.push(name, value);
        snapshot = rest.strip_prefix(b";")?;
    }
    Some(headers)
}
