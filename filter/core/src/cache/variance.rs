//! Chooses what a response varies by: the names in its `Vary`, and those that Weir adds.
//!
//! An added name starts with `weir.`, and stands for a part of the key that is not one header.

use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64;

use super::entry::Entry;
use super::origin_response::OriginResponse;
use super::reason::Reason;
use super::request_headers::{HeaderClass, classify_header, write_fingerprint};
use super::rfc::conditional::opaque;
use super::rfc::fields::{content_length, list};
use super::rfc::range::complete_length;
use super::rfc::storable::Caller;
use super::rfc::vary::{Vary, write_part};
use super::route_changes::RequestChanges;
use super::subject::Subject;
use crate::config::cache::Share;
use crate::http::Headers;

pub const PSEUDO_PREFIX: &str = "weir.";
/// The headers that are not neutral, and the metadata, of a request without a credential.
pub const ANONYMOUS: &str = "weir.anonymous";
/// The same of any request. They stand in for the name of a route that has none.
const ROUTE: &str = "weir.route";
/// Those and the headers that browsers send.
const REQUEST: &str = "weir.request";
/// Followed by a hash of the representation's other key parts, a dot, and a hash of its validator.
const PART_PREFIX: &str = "weir.part.";
const RANGE_HEADERS: [&str; 2] = ["if-range", "range"];

/// What decides a response's `Vary`, apart from its headers.
pub struct VaryInputs<'a> {
    /// What the URL's responses were known to vary by.
    pub previous: &'a Vary,
    pub is_part: bool,
    pub is_marked_shared: bool,
    pub needs_equal_request: bool,
}

/// An origin may send `Vary` on only some of a URL's responses, so a name stays once it has been seen.
pub fn get_header_vary(response: &Headers, previous: &Vary) -> Result<Vary, Reason> {
    let own = Vary::parse(list(response, "vary"))?;
    let combined = own.with_names(get_header_names(previous).names());
    Ok(Vary::parse(combined.names().map(str::as_bytes)).unwrap_or(own))
}

/// Returns `vary` without the names that Weir added.
pub fn get_header_names(vary: &Vary) -> Vary {
    let is_header = |name: &&str| !name.starts_with(PSEUDO_PREFIX) && !RANGE_HEADERS.contains(name);
    Vary::default().with_names(vary.names().filter(is_header))
}

impl Subject {
    pub(super) fn add_pseudo_names(
        &self,
        header_vary: &Vary,
        response: &Headers,
        inputs: &VaryInputs,
    ) -> Vary {
        let is_unnamed = self.destination.route.is_empty();
        let part_name = inputs.is_part.then(|| self.get_part_name(header_vary, response));
        let added = [
            (ANONYMOUS, self.rule.config.share == Share::Anonymous && !inputs.is_marked_shared),
            (ROUTE, is_unnamed),
            (
                REQUEST,
                inputs.needs_equal_request
                    || is_unnamed
                        && inputs.previous.has_name(ROUTE)
                        && inputs.previous.has_name(REQUEST),
            ),
        ];
        let added = added.into_iter().filter_map(|(name, applies)| applies.then_some(name));
        let range_names = RANGE_HEADERS.into_iter().filter(|_| inputs.is_part);
        header_vary.with_names(added.chain(range_names).chain(part_name.as_deref()))
    }

    /// Adapts `entry` to what its route does to requests.
    pub(super) fn apply_route_changes(&self, entry: &mut Entry, changes: RequestChanges) {
        Rc::make_mut(&mut entry.provenance).is_request_repeatable = !changes.is_unrepeatable;
        // Where unnamed routes to one cluster change requests, even `User-Agent` may select another page.
        if self.destination.route.is_empty() && changes.is_modified {
            entry.variant = self.variant(&entry.variant.vary.with_names([REQUEST].into_iter()));
        }
    }

    /// Appends to `key` what the pseudo-names in `vary` stand for.
    pub(super) fn write_pseudo_values(&self, vary: &Vary, key: &mut Vec<u8>) {
        let min_class = if vary.has_name(REQUEST) {
            HeaderClass::Browser
        } else if vary.has_name(ROUTE)
            || vary.has_name(ANONYMOUS) && self.caller() == Caller::Anonymous
        {
            HeaderClass::Unknown
        } else {
            return;
        };
        let neutral_headers = &self.cache.config.neutral_headers;
        // A name in `vary` is keyed already, in its normal form. A route matches on the exact value.
        let is_exact = vary.has_name(ROUTE) || vary.has_name(REQUEST);
        let is_included = |name: &[u8]| {
            classify_header(name, neutral_headers) >= min_class
                && (is_exact || vary.names().all(|varied| varied.as_bytes() != name))
        };
        write_fingerprint(self.headers(), is_included, key);
        let identity = self.get_hidden_identity();
        write_part(identity.metadata.digest.as_ref().map_or(&[], |digest| digest.as_bytes()), key);
        write_part(identity.certificate.as_deref().unwrap_or_default(), key);
    }

    /// Whether the stored parts that `previous` describes are of an older version than `response`.
    pub(super) fn has_outdated_parts(
        &self,
        previous: &Vary,
        status: u16,
        response: &OriginResponse,
    ) -> bool {
        let has_validator = matches!(status, 200 | 206)
            || status == 304 && response.effective_headers.get("etag").is_some();
        let Some(stored_name) =
            previous.names().find(|name| has_validator && name.starts_with(PART_PREFIX))
        else {
            return false;
        };
        let Ok(header_vary) = get_header_vary(&response.effective_headers, previous) else {
            return false;
        };
        let new_name = self.get_part_name(&header_vary, &response.effective_headers);
        let get_representation =
            |name: &'_ str| name.rsplit_once('.').map(|(start, _)| start.to_owned());
        new_name != stored_name && get_representation(&new_name) == get_representation(stored_name)
    }

    /// With the validator in `Vary`, the parts that a lookup can reach all have the same one.
    fn get_part_name(&self, header_vary: &Vary, response: &Headers) -> String {
        let mut validator = Vec::new();
        if let Some(etag) = response.get("etag") {
            write_part(opaque(etag), &mut validator);
        } else {
            let length = response
                .get("content-range")
                .map_or_else(|| content_length(response), complete_length);
            write_part(response.get("last-modified").unwrap_or_default(), &mut validator);
            write_part(&length.unwrap_or(0).to_le_bytes(), &mut validator);
        }
        let mut representation = Vec::new();
        header_vary.write_values(self.headers(), None, || Caller::Anonymous, &mut representation);
        format!("{PART_PREFIX}{:x}.{:x}", xxh3_64(&representation), xxh3_64(&validator))
    }
}
