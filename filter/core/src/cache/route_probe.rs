//! Finds out whether a route's changes to a request's headers depend on anything but the request.
//!
//! A route can compute a header from the connection or from filter state, which Weir cannot read. The refresh listener
//! has the same routes and neither of those. Its upstream filter answers a probe with the headers that the route
//! produced, and does not forward it. A change that a probe reproduces says nothing about the caller.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use quick_cache::unsync;

use super::origin_response::parse_snapshot;
use super::request_headers::{HeaderClass, classify_header, write_fingerprint};
use super::rfc::vary::write_part;
use super::route_changes::{MAX_ROUTE_COUNT, RequestChanges};
use super::subject::{Destination, Subject};
use super::url::Digest;
use crate::http::Headers;
use crate::time::Instant;

/// Marks a probe, and holds the routed headers in its response.
pub const PROBE_HEADER: &str = "x-weir-probe";
/// A probe costs an upstream connection, and a route may add another value to every request.
const MAX_PROBES_PER_WINDOW: u8 = 4;
const PROBE_WINDOW: Duration = Duration::from_secs(10);

pub struct RouteProbes {
    /// Set by a response with a snapshot. An older bootstrap would forward a probe to the origin.
    pub is_supported: Cell<bool>,
    /// The digests of the changes that probes have shown.
    reproduced: RefCell<unsync::Cache<Digest, ()>>,
    /// The end of each route's window, and its probe count.
    windows: RefCell<unsync::Cache<Destination, (Instant, u8)>>,
}

impl RouteProbes {
    pub fn new() -> Self {
        Self {
            is_supported: Cell::new(false),
            reproduced: RefCell::new(unsync::Cache::new(MAX_ROUTE_COUNT)),
            windows: RefCell::new(unsync::Cache::new(MAX_ROUTE_COUNT)),
        }
    }

    fn get_window(&self, destination: &Destination, now: Instant) -> (Instant, u8) {
        let window = self.windows.borrow().get(destination).copied();
        window.filter(|(end, _)| now < *end).unwrap_or((now + PROBE_WINDOW, 0))
    }

    fn is_reproduced(&self, changes: Option<Digest>) -> bool {
        changes.is_none_or(|digest| self.reproduced.borrow().get(&digest).is_some())
    }
}

/// Digests of the header changes in one request. Each is `None` if there is no such change.
struct HeaderChanges {
    all: Option<Digest>,
    /// The new values of headers that are not neutral.
    identifying: Option<Digest>,
}

impl Subject {
    /// Records what the route did to this request, which the origin got as `forwarded`, and then calls `continuation`.
    pub(super) fn record_route_changes(
        self: &Rc<Self>,
        forwarded: Headers,
        continuation: impl FnOnce(&Headers) + 'static,
    ) {
        let (cache, subject) = (&self.cache, self.clone());
        let (probes, now) = (&cache.route_probes, cache.runtime.now());
        let changes = self.compare_headers(self.headers(), &forwarded).all;
        let needs_probe = !forwarded.is_empty()
            && !probes.is_reproduced(changes)
            && probes.is_supported.get()
            && probes.get_window(&self.destination, now).1 < MAX_PROBES_PER_WINDOW
            && self.can_reach_refresh_listener();
        let finish = move || {
            let Subject { cache, destination, .. } = &*subject;
            let differs = |name| subject.headers().get(name) != forwarded.get(name);
            let changes = RequestChanges {
                is_modified: changes.is_some() || differs(":path") || differs(":authority"),
                is_unrepeatable: forwarded.is_empty() || !cache.route_probes.is_reproduced(changes),
            };
            cache.route_changes.record(destination, changes, cache.runtime.now());
            continuation(&forwarded);
        };
        match needs_probe.then(|| cache.refreshing.reserve(1)).flatten() {
            None => finish(),
            Some(reservation) => {
                let subject = self.clone();
                cache.runtime.spawn(async move {
                    subject.probe_route().await;
                    drop(reservation);
                    finish();
                });
            }
        }
    }

    /// Whether the refresh listener is known to turn the headers `received` into `forwarded` too.
    pub(super) fn can_repeat_changes(&self, received: &Headers, forwarded: &Headers) -> bool {
        !forwarded.is_empty()
            && self.cache.route_probes.is_reproduced(self.compare_headers(received, forwarded).all)
    }

    /// Whether `forwarded` has gained a header that may identify the caller, and that the key does not determine.
    pub(super) fn has_added_identity(&self, forwarded: &Headers) -> bool {
        let changes = self.compare_headers(self.headers(), forwarded);
        !self.cache.route_probes.is_reproduced(changes.identifying)
    }

    async fn probe_route(&self) {
        let mut headers = self.build_callout_headers();
        // The range bounds the response of a refresh listener that forwards the probe.
        headers.extend([(PROBE_HEADER, "1"), ("range", "bytes=0-0")]);
        let response = self.call_refresh_listener(&headers).await;
        let probes = &self.cache.route_probes;
        // Counted afterwards, so that a route's first requests do not use up the window while they wait.
        let (end, count) = probes.get_window(&self.destination, self.cache.runtime.now());
        probes
            .windows
            .borrow_mut()
            .insert(self.destination.clone(), (end, count.saturating_add(1)));
        let routed =
            response.and_then(|response| parse_snapshot(response.headers.get(PROBE_HEADER)?));
        if let Some(routed) = routed {
            let HeaderChanges { all, identifying } = self.compare_headers(self.headers(), &routed);
            for digest in all.into_iter().chain(identifying) {
                probes.reproduced.borrow_mut().insert(digest, ());
            }
        }
    }

    fn compare_headers(&self, received: &Headers, forwarded: &Headers) -> HeaderChanges {
        // The router itself adds and removes `x-envoy-` headers, also in the refresh listener.
        let is_changed = |name: &[u8]| {
            classify_header(name, &[]) >= HeaderClass::Proxy
                && !name.starts_with(b"x-envoy-")
                && name != b"baggage"
                && !list_values(received, name).eq(list_values(forwarded, name))
        };
        let neutral_headers = &self.cache.config.neutral_headers;
        let changed: Headers = forwarded.iter().filter(|(name, _)| is_changed(name)).collect();
        let is_identifying =
            |name: &[u8]| classify_header(name, neutral_headers) == HeaderClass::Unknown;
        let identifying = changed.iter().filter(|(name, _)| is_identifying(name)).collect();
        let mut all = changed;
        let is_removed =
            |name: &[u8]| is_changed(name) && list_values(forwarded, name).next().is_none();
        all.extend(
            received.iter().filter(|(name, _)| is_removed(name)).map(|(name, _)| (name, "\0")),
        );
        HeaderChanges {
            all: self.digest_fields(&all),
            identifying: self.digest_fields(&identifying),
        }
    }

    fn digest_fields(&self, fields: &Headers) -> Option<Digest> {
        (!fields.is_empty()).then(|| {
            let mut key = Vec::new();
            write_part(&self.destination.route, &mut key);
            write_part(&self.destination.cluster, &mut key);
            write_fingerprint(fields, |_| true, &mut key);
            Digest::of(&key)
        })
    }
}

fn list_values<'a>(headers: &'a Headers, name: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    headers.iter().filter(move |(field, _)| *field == name).map(|(_, value)| value)
}
