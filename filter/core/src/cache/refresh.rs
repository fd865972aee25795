//! Fetches that the cache makes itself, by callout through the refresh listener.

use std::rc::Rc;
use std::time::Duration;

use super::entry::Entry;
use super::fill::Fill;
use super::origin_response::OriginResponse;
use super::provenance::Provenance;
use super::reason::Reason;
use super::rfc::conditional::{NARROWING_HEADERS, confirms, validators};
use super::rfc::fields::{split_once, status};
use super::rfc::freshness::Failure;
use super::rfc::range::complete_length;
use super::rfc::stored_headers::{HOP_BY_HOP, without};
use super::route_probe::PROBE_HEADER;
use super::store::{Grant, Want};
use super::subject::{Destination, Subject};
use super::variance::PSEUDO_PREFIX;
use super::verify::{Answer, Known};
use crate::exchange::OriginGate;
use crate::host::{CallError, Callout, CalloutResponse};
use crate::http::{Headers, Reply};
use crate::time::Instant;

const CLUSTER: &str = "weir_refresh";
/// The refresh listener says in it how the response came about, and by which route and cluster.
const ROUTE_REPORT: &str = "x-weir-refresh";
/// A backstop. The route's own timeout applies inside the listener.
const TIMEOUT: Duration = Duration::from_secs(60);
/// A cluster that was missing may arrive by xDS.
const RETRY_CLUSTER_AFTER: Duration = Duration::from_secs(10);
/// The least time between two background refreshes of one response by one worker.
const REFRESH_PAUSE: Duration = Duration::from_secs(1);
/// An entry that a worker has served this often is worth refreshing before it expires.
const HOT_HITS: u32 = 8;

pub struct UnstoredResponse {
    pub reply: Reply,
    pub provenance: Provenance,
}

pub enum Fetched {
    /// With the origin's status, and the reason if Redis will not get it.
    Stored(Rc<Entry>, u16, Option<Reason>),
    /// For the request that caused the fetch, and for nobody else.
    Unstored(UnstoredResponse, Reason),
    Failed(UnstoredResponse, Failure),
    /// The callout did not go where the request would have.
    Astray(Fill),
}

impl Subject {
    pub(super) fn can_call_out(&self, stale: Option<&Rc<Entry>>) -> bool {
        !self.is_shadow()
            && self.can_reach_refresh_listener()
            && self.get_route_changes().is_none_or(|changes| !changes.is_unrepeatable)
            && stale.is_none_or(|stale| {
                // The route may compute headers from an identity that the first request did not have.
                !stale.is_foreground_only.get()
                    && stale.provenance.is_request_repeatable
                    && (stale.facts.credentialed || !self.has_hidden_credential())
            })
    }

    pub(super) fn can_reach_refresh_listener(&self) -> bool {
        self.cache.runtime.now() >= self.cache.no_callouts_until.get()
            && self.headers().iter().all(|(name, value)| {
                name != PROBE_HEADER.as_bytes() && str::from_utf8(value).is_ok()
            })
    }

    /// Returns this request as a GET of the whole response.
    pub(super) fn build_callout_headers(&self) -> Headers {
        let is_dropped = |name: &[u8]| {
            matches!(name, b":method" | b"content-length")
                || HOP_BY_HOP.contains(&name)
                || NARROWING_HEADERS.contains(&name)
        };
        let mut headers = Headers::from_iter([(":method", "GET")]);
        headers.extend(self.headers().iter().filter(|(name, _)| !is_dropped(name)));
        headers
    }

    pub(super) async fn call_refresh_listener(&self, headers: &Headers) -> Option<CalloutResponse> {
        let runtime = &self.cache.runtime;
        let response =
            runtime.call(Callout { cluster: CLUSTER, headers, body: &[], timeout: TIMEOUT }).await;
        if matches!(response, Err(CallError::NoCluster)) {
            self.cache.no_callouts_until.set(runtime.now() + RETRY_CLUSTER_AFTER);
        }
        response.ok()
    }

    /// Whether this hit is the one to start the entry's refresh.
    pub(super) fn is_due_to_refresh(&self, entry: &Entry, now: Instant) -> bool {
        entry.hits.set(entry.hits.get().saturating_add(1));
        let is_due = match entry.lifetime().checked_sub(entry.age(now)) {
            Some(left) => entry.hits.get() >= HOT_HITS && self.draws_early_refresh(entry, left),
            None => entry.is_within(entry.freshness.while_revalidating, now),
        };
        let is_due = is_due
            && now >= entry.next_refresh.get()
            && entry.failure(now).is_none()
            && !self.wishes.no_store
            && !self.wishes.only_if_cached;
        if is_due {
            entry.next_refresh.set(now + self.cache.fill_wait());
        }
        is_due
    }

    /// The chance grows exponentially towards expiry, and sooner for a response that is slow to fetch
    /// (Vattani, Chierichetti and Lowenstein's XFetch).
    fn draws_early_refresh(&self, entry: &Entry, left: Duration) -> bool {
        let span =
            entry.lifetime().saturating_sub(Duration::from_millis(entry.facts.initial_age_ms));
        let scale = Duration::from_millis(entry.facts.fetch_ms).max(span / 64);
        left < (scale * 4).min(span / 2) && {
            let chance = (-left.as_secs_f64() / scale.as_secs_f64()).exp();
            (self.cache.runtime.random() as f64) < chance * u64::MAX as f64
        }
    }

    /// The right to replace `stale`, unless another request has it or has done so.
    pub(super) async fn claim_refresh(self: &Rc<Self>, stale: Option<&Rc<Entry>>) -> Option<Fill> {
        let cache = &self.cache;
        if self.is_write_pending() {
            return None;
        }
        let variant = match stale {
            Some(stale) => stale.variant.clone(),
            None => self.variant(&cache.local.vary(self.selector)),
        };
        let Some(store) = &cache.store else {
            return Some(Fill::alone(self, &variant, None).replacing(stale.cloned()));
        };
        let known = stale.cloned().map_or(Known::Nothing, Known::Entry);
        let wish = (true, Want::Lease(cache.fill_wait()));
        match self.ask_redis(store, &variant, &known, wish, store.client.deadline()).await {
            Ok(Answer::Variant(known, Grant::Claim(fill, None))) => {
                Some(fill.replacing(known.entry().cloned()))
            }
            _ => {
                stale.inspect(|stale| stale.next_refresh.set(cache.runtime.now() + REFRESH_PAUSE));
                None
            }
        }
    }

    /// `cause` names the refresh in metrics.
    pub(super) fn refresh_in_background(
        self: &Rc<Self>,
        stale: Option<Rc<Entry>>,
        gate: Option<OriginGate>,
        cause: &'static str,
    ) {
        let Some(turn) = self.cache.refreshing.reserve(1) else { return };
        self.outlive_stream();
        let subject = self.clone();
        self.cache.runtime.spawn(async move {
            let Some(fill) = subject.claim_refresh(stale.as_ref()).await else { return };
            let gate = gate.map(|gate| gate.copy_for_refresh());
            if let Some(gate) = &gate
                && gate.pass().await.is_err()
            {
                return;
            }
            match (fill.fetch_for_nobody(cause).await, gate) {
                (Fetched::Stored(entry, ..), Some(gate)) => {
                    gate.settle_refresh(entry.facts.status, &entry.headers, &entry.body)
                }
                (Fetched::Unstored(response, _) | Fetched::Failed(response, _), Some(gate)) => {
                    let Reply { status, headers, body, .. } = &response.reply;
                    gate.settle_refresh(*status, headers, body);
                }
                _ => {}
            }
            drop(turn);
        });
    }
}

impl Fill {
    /// A first range is stored as it is. A second one, or a 304, shows that the whole is wanted.
    pub fn is_worth_widening(&self, status: u16, response: &OriginResponse) -> bool {
        let subject = &self.subject;
        let fits = |length| length <= subject.rule.config.max_body.0 as u64;
        let is_wanted = match status {
            304 => subject.survey.narrows,
            206 if self.variant.vary.is_by_range() => response
                .effective_headers
                .get("content-range")
                .and_then(complete_length)
                .is_some_and(fits),
            _ => false,
        };
        is_wanted
            && self.unshared.is_none()
            && subject.can_call_out(self.stale.as_ref())
            && subject.uncacheable_streak(&self.variant) == 0
            && self.build_entry(200, response).is_ok_and(|entry| !entry.arrived_stale())
    }

    /// Fetches the whole of a response of which the client asked for part or none.
    pub fn widen(self) {
        let cache = self.subject.cache.clone();
        let may_fetch = self.subject.can_call_out(self.stale.as_ref());
        let Some(turn) = cache.refreshing.reserve(1).filter(|_| may_fetch) else { return };
        cache.runtime.spawn(async move {
            self.fetch_for_nobody("whole").await;
            drop(turn);
        });
    }

    async fn fetch_for_nobody(self, cause: &'static str) -> Fetched {
        let (subject, stale) = (self.subject.clone(), self.stale.clone());
        subject.rule.refreshes.count(cause);
        let (fetched, now) = (self.fetch().await, subject.cache.runtime.now());
        stale.inspect(|stale| stale.next_refresh.set(now));
        if let Fetched::Stored(entry, ..) = &fetched {
            entry.next_refresh.set(now + REFRESH_PAUSE);
        }
        fetched
    }

    /// Asks the origin, conditionally if the stale response has a validator.
    pub async fn fetch(self) -> Fetched {
        let Some((response, from_origin)) = self.call().await else { return self.astray() };
        let CalloutResponse { headers, body } = response;
        let sent_status = status(&headers).unwrap_or_default();
        let mut response = OriginResponse::parse(&headers);
        response.remove_header(ROUTE_REPORT.as_bytes());
        let (status, response, body) = match self.stale.as_ref().filter(|_| sent_status == 304) {
            Some(stale) if confirms(&response.origin_headers, &stale.headers) => (
                stale.facts.status,
                response.update_stored(&stale.headers, &stale.provenance),
                stale.body.clone(),
            ),
            _ if sent_status == 304 => return self.astray(),
            // The answer to our own range, which is all of any body that can be stored.
            _ if sent_status == 206 && self.stale.is_none() => {
                let length = headers.get("content-range").and_then(complete_length);
                response.remove_header(b"content-range");
                (if length == Some(body.len() as u64) { 200 } else { 206 }, response, body)
            }
            _ => (sent_status, response, body),
        };
        let as_sent = || {
            let is_dropped = |name: &[u8]| {
                name.starts_with(b":") || HOP_BY_HOP.contains(&name) || name == b"content-length"
            };
            let headers = without(&response.origin_headers, is_dropped);
            let reply =
                Reply { status, headers, body: body.clone(), details: "weir_cache_fetched" };
            UnstoredResponse { reply, provenance: response.provenance.clone() }
        };
        let verdict = match from_origin {
            true => self.build_entry(status, &response),
            false => Err(Reason::LocalReply),
        };
        let verdict = verdict.and_then(|entry| self.admit_fetched(entry, body.len()));
        if let Some(failure) = Failure::of(sent_status, from_origin)
            .filter(|failure| self.yields_to(*failure, &verdict))
        {
            self.fail(failure);
            return Fetched::Failed(as_sent(), failure);
        }
        let room = match sent_status {
            304 => Ok(None),
            _ => self.subject.cache.storing.reserve(body.len()).map(Some).ok_or(Reason::Busy),
        };
        match verdict.and_then(|entry| Ok((entry, room?))) {
            Ok((entry, room)) => {
                let unshared = self.unshared;
                Fetched::Stored(self.store(entry, body, room), sent_status, unshared)
            }
            // The origin did not see all of who is asking, so a personal answer may be the wrong one.
            Err(_) if self.subject.has_hidden_credential() => self.astray(),
            // The gateway's own listener may format or avoid what the refresh listener answered.
            Err(Reason::LocalReply) => self.astray(),
            Err(reason) => {
                self.refuse(reason);
                Fetched::Unstored(as_sent(), reason)
            }
        }
    }

    /// What the route did to a callout's headers cannot be seen, so a new name in `Vary` is not trusted.
    fn admit_fetched(&self, mut entry: Entry, length: usize) -> Result<Entry, Reason> {
        let was_checked = |name: &str| {
            self.stale.iter().any(|stale| stale.variant.vary.names().any(|known| known == name))
        };
        let is_trusted = |name: &str| {
            name.starts_with("accept") || name.starts_with(PSEUDO_PREFIX) || was_checked(name)
        };
        if !entry.variant.vary.names().all(is_trusted) {
            Err(Reason::VaryRewritten)
        } else if length > self.subject.rule.config.max_body.0 {
            Err(Reason::LargeBody)
        } else {
            self.subject.apply_route_changes(
                &mut entry,
                self.subject.get_route_changes().unwrap_or_default(),
            );
            Ok(entry)
        }
    }

    /// The response, and whether the origin made it. `None` unless it came by the request's own route.
    async fn call(&self) -> Option<(CalloutResponse, bool)> {
        let Subject { rule, destination, .. } = &*self.subject;
        let mut headers = self.subject.build_callout_headers();
        let conditions = self.stale.iter().flat_map(|stale| validators(&stale.headers));
        headers.extend(conditions.filter(|(_, value)| str::from_utf8(value).is_ok()));
        if self.stale.is_none() {
            // Envoy buffers a callout's response, and nothing is known of this one's size.
            headers.push("range", format!("bytes=0-{}", rule.config.max_body.0));
        }

        let response = self.subject.call_refresh_listener(&headers).await?;
        let (details, way) = split_once(response.headers.get(ROUTE_REPORT)?, b' ');
        let from_origin = details == b"via_upstream";
        is_way_to(destination, way?).then_some((response, from_origin))
    }

    fn astray(self) -> Fetched {
        self.subject.rule.refreshes.count("dropped");
        self.stale.iter().for_each(|stale| stale.is_foreground_only.set(true));
        Fetched::Astray(self)
    }
}

/// Envoy prints a route that has no name as nothing or as a dash.
fn is_way_to(Destination { route, cluster }: &Destination, way: &[u8]) -> bool {
    let taken = way.strip_suffix(&cluster[..]).and_then(|rest| rest.strip_suffix(b" "));
    taken.is_some_and(|taken| taken == route || (route.is_empty() && taken == b"-"))
}
