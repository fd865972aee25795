//! Decides whether a response is stored, and builds its entry.

use std::time::Duration;

use super::echoed_headers::RequestValues;
use super::entry::Entry;
use super::head::{BodyName, Facts};
use super::origin_response::{OriginResponse, is_caching_header};
use super::purge_log::Stamp;
use super::reason::Reason;
use super::rfc::directives::Directives;
use super::rfc::fields::content_length;
use super::rfc::freshness::initial_age;
use super::rfc::storable::{self, Caller};
use super::rfc::stored_headers;
use super::rfc::vary::Vary;
use super::subject::Subject;
use super::variance::{VaryInputs, get_header_vary};
use crate::http::Headers;

/// How a response was fetched.
#[derive(Default)]
pub struct FetchContext {
    pub duration: Duration,
    pub stamp: Stamp,
    /// What the URL's responses were known to vary by.
    pub previous_vary: Vary,
}

impl Subject {
    /// Returns the entry for `response`, without its body.
    pub(super) fn build_entry(
        &self,
        status: u16,
        response: &OriginResponse,
        fetch: &FetchContext,
    ) -> Result<Entry, Reason> {
        let (runtime, rule) = (&self.cache.runtime, &self.rule.config);
        let effective = &response.effective_headers;
        let directives = Directives::of(effective);
        // A part is stored as it is, for the requests with the same range.
        let is_part = status == 206
            && self.headers().get("range").and(effective.get("content-range")).is_some();
        // A cookie that only the route sets is not among the origin's headers, and is computed again for each hit.
        let sets_cookie = response.origin_headers.get("set-cookie").is_some();
        let checked =
            stored_headers::without(effective, |name| name == b"set-cookie" && !sets_cookie);
        storable::check(if is_part { 200 } else { status }, &checked, &directives)?;
        let header_vary = get_header_vary(effective, &fetch.previous_vary)?;
        storable::check_sharing(rule.share, directives.marked_shared(), || self.caller())?;
        if response.is_rewritten {
            return Err(Reason::Rewritten);
        }
        let today = (runtime.wall_clock().as_micros() / 1_000_000) as i64;
        let age = initial_age(effective, today, fetch.duration);
        let facts = Facts {
            status,
            age_ms: age.as_millis() as u64,
            initial_age_ms: age.as_millis() as u64,
            fetch_ms: fetch.duration.as_millis() as u64,
            chance: runtime.random() as u16,
            credentialed: self.caller() == Caller::Credentialed,
            stamp: fetch.stamp,
            body: BodyName::default(),
        };

        let mut headers = stored_headers::to_keep(&response.origin_headers, &directives, today);
        let mut provenance = response.provenance.clone();
        let mut needs_equal_request = false;
        if response.has_snapshot() {
            let caching_headers =
                list_caching_headers(&stored_headers::to_keep(effective, &directives, today));
            provenance.caching_headers =
                (caching_headers != list_caching_headers(&headers)).then_some(caching_headers);
        } else {
            let split = self.collect_request_values(&header_vary).split_echoes(&headers)?;
            headers = split.shared_headers;
            provenance.echoed_headers.extend(split.echoed_headers);
            needs_equal_request = split.needs_equal_request;
        }
        let inputs = VaryInputs {
            previous: &fetch.previous_vary,
            is_part,
            is_marked_shared: directives.marked_shared(),
            needs_equal_request,
        };
        let variant = self.variant(&self.add_pseudo_names(&header_vary, effective, &inputs));
        let entry = Entry::new(
            self,
            variant,
            runtime.random(),
            facts,
            (headers, provenance),
            runtime.now(),
        )?;
        if entry.freshness.retention(age) < Duration::from_millis(1) {
            Err(Reason::Expired)
        } else if content_length(effective).is_some_and(|length| length > rule.max_body.0 as u64) {
            Err(Reason::LargeBody)
        } else {
            Ok(entry)
        }
    }

    /// Returns the request's values outside its key, where the key has the headers in `vary`.
    pub(super) fn collect_request_values(&self, vary: &Vary) -> RequestValues {
        let metadata_values = self.get_hidden_identity().metadata.values.clone();
        RequestValues::collect(
            &self.request,
            metadata_values,
            vary,
            &self.cache.config.neutral_headers,
        )
    }
}

fn list_caching_headers(headers: &Headers) -> Vec<(Vec<u8>, Vec<u8>)> {
    let fields = headers.iter().filter(|(name, _)| is_caching_header(name));
    fields.map(|(name, value)| (name.to_vec(), value.to_vec())).collect()
}
