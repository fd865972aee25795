//! The cache's part in one request.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;

use super::entry::Entry;
use super::fill::{Fill, Recording};
use super::invalidation::Debt;
use super::origin_response::{OriginResponse, SNAPSHOT_HEADER, SNAPSHOT_STATE};
use super::provenance::Provenance;
use super::reason::Reason;
use super::refresh::{Fetched, UnstoredResponse};
use super::replies::{self, Forward, stored_unless};
use super::rfc::conditional::validators;
use super::rfc::fields::{content_length, status};
use super::rfc::freshness::Failure;
use super::rfc::vary::Vary;
use super::rule::{Outcome, Rule};
use super::search::{Finding, Miss, Search};
use super::subject::{Destination, Subject};
use super::variance::get_header_names;
use super::write_outcome::{WriteOutcome, is_write};
use super::{Cache, local_reply, route_headers, write};
use crate::config::Mode;
use crate::exchange::{OriginGate, Step};
use crate::host::Side;
use crate::http::{Headers, Reply};
use crate::request::Request;
use crate::time::micros;

const STALE_IF_ERROR: &str = "stale-if-error";

/// Dropped once the stream has ended and `look_up` has returned.
pub struct Transaction {
    cache: Rc<Cache>,
    /// `None` for a write that meets no rule.
    rule: Option<Rc<Rule>>,
    request: Rc<Request>,
    state: Cell<State>,
    /// The request is a write, and the origin has not answered it yet.
    is_write_in_flight: Cell<bool>,
}

pub enum Verdict {
    Reply(Reply),
    Forward,
}

#[derive(Default)]
enum State {
    #[default]
    Idle,
    /// Weir has sent this reply. If it is a plain hit, its headers serve the entry at this age.
    Replied(Reply, Rc<Provenance>, Option<(Rc<Entry>, u64)>),
    Bypassing(Reason),
    Forwarded(Rc<Subject>, Box<Miss>, Forward),
    Recording(Box<Recording>),
    /// Complete, but it needs the forwarded request, which Envoy shows only when the stream is logged.
    Recorded(Box<Recording>),
    /// Given to the store. The log shows whether the route changed this request.
    Stored(Rc<Subject>),
    /// The whole response is to be fetched, if the log shows that a callout can repeat the request.
    Widening(Box<Fill>),
    /// Likewise, for the pages that a write invalidated.
    Refilling(Vec<Rc<Subject>>),
    /// An error's body is giving way to what is left of this one.
    Replacing(Bytes),
}

impl Transaction {
    pub(super) fn new(cache: Rc<Cache>, rule: Option<Rc<Rule>>, request: Rc<Request>) -> Self {
        Self {
            cache,
            rule,
            is_write_in_flight: Cell::new(is_write(&request)),
            request,
            state: Cell::default(),
        }
    }

    /// First polled inside the request's own callback: if it does not wait, the request is never paused.
    /// The caller asks `gate` after `Forward`; it is asked here only before a callout to the origin.
    pub async fn look_up(&self, gate: &OriginGate) -> Verdict {
        let Some(rule) = &self.rule else { return Verdict::Forward };
        let subject = Rc::new(Subject::trimming(&self.cache, rule, &self.request));
        if let Some(reason) = subject.survey.bypass {
            self.record(Outcome::Bypass);
            rule.count_not_stored(reason);
            self.state.set(State::Bypassing(reason));
            return Verdict::Forward;
        }
        self.cache.observer.get().inspect(|observe| observe(&subject));
        let now = self.cache.runtime.now();
        match subject.local_hit(now) {
            Some(entry) if entry.is_fresh(now) => {
                self.serve_fresh(&subject, entry, Outcome::LocalHit, gate)
            }
            // Boxed, so that a local hit does not pay for the size of its state.
            _ => Box::pin(self.search(subject, gate)).await,
        }
    }

    async fn search(&self, subject: Rc<Subject>, gate: &OriginGate) -> Verdict {
        let runtime = &self.cache.runtime;
        let began = runtime.now();
        let finding = Search::new(subject.clone()).run().await;
        subject.rule.wait.record(micros(runtime.now() - began));
        match finding {
            Finding::Hit(entry, outcome) if entry.is_fresh(runtime.now()) => {
                self.serve_fresh(&subject, entry, outcome, gate)
            }
            Finding::Hit(entry, _) => self.serve_stale(subject, entry, gate).await,
            Finding::UnknownId => self.answer(Outcome::UnknownId, replies::unknown_id),
            Finding::Miss(_) if subject.wishes.only_if_cached => {
                self.answer(Outcome::Miss, replies::not_cached)
            }
            Finding::Miss(miss) => self.fetch(subject, *miss, gate).await,
        }
    }

    fn serve_fresh(
        &self,
        subject: &Rc<Subject>,
        entry: Rc<Entry>,
        outcome: Outcome,
        gate: &OriginGate,
    ) -> Verdict {
        let now = self.cache.runtime.now();
        if subject.is_due_to_refresh(&entry, now) && subject.can_call_out(Some(&entry)) {
            subject.refresh_in_background(Some(entry.clone()), Some(gate.clone()), "early");
        }
        self.answer(outcome, || {
            let age = entry.age(now).as_secs();
            if !replies::has_common_headers(&entry, subject) {
                self.reply_from(subject, &entry, &replies::hit_status(&entry, now))
            } else if let Some(headers) = entry.prepared_headers(age) {
                replies::whole(&entry, headers)
            } else {
                let reply = self.reply_from(subject, &entry, &replies::hit_status(&entry, now));
                if let State::Replied(sent, provenance, _) = self.state.take() {
                    self.state.set(State::Replied(sent, provenance, Some((entry, age))));
                }
                reply
            }
        })
    }

    async fn serve_stale(
        &self,
        subject: Rc<Subject>,
        entry: Rc<Entry>,
        gate: &OriginGate,
    ) -> Verdict {
        if subject.is_due_to_refresh(&entry, self.cache.runtime.now()) {
            if subject.can_call_out(Some(&entry)) {
                subject.refresh_in_background(Some(entry.clone()), Some(gate.clone()), "stale");
            } else if subject.bar_to_storing().is_none()
                && let Some(fill) = subject.claim_refresh(Some(&entry)).await
            {
                let miss = Miss { stale: fill.stale.clone(), fill: Ok(fill), varies: false };
                return self.forward(subject, miss, Forward::Stale);
            }
        }
        let status = replies::hit_status(&entry, self.cache.runtime.now());
        self.answer(Outcome::Stale, || self.reply_from(&subject, &entry, &status))
    }

    /// A 304, or an error with no body, cannot be turned into the stored response as it passes. So
    /// where one of them is of use, the origin is asked by callout.
    async fn fetch(&self, subject: Rc<Subject>, mut miss: Miss, gate: &OriginGate) -> Verdict {
        let now = self.cache.runtime.now();
        let forward = match &miss.stale {
            Some(stale) if stale.is_fresh(now) => Forward::Request,
            Some(_) => Forward::Stale,
            None if miss.varies => Forward::VaryMiss,
            None => Forward::UriMiss,
        };
        let stale = miss.stale.clone().filter(|stale| {
            (validators(&stale.headers).next().is_some()
                || stale.stands_in_for(Failure::Error, now))
                && subject.can_call_out(Some(stale))
        });
        let (stale, fill) = match (stale, miss.fill) {
            (Some(stale), Ok(fill)) => (stale, fill),
            (_, fill) => return self.forward(subject, Miss { fill, ..miss }, forward),
        };
        if let Err(refusal) = gate.pass().await {
            return self.answer(Outcome::Miss, || refusal);
        }
        let (UnstoredResponse { reply, provenance }, reason) = match fill.fetch().await {
            Fetched::Astray(fill) => {
                miss.fill = Ok(fill);
                return self.forward(subject, miss, forward);
            }
            Fetched::Stored(entry, status, unshared) => {
                let outcome = if status == 304 { Outcome::Revalidated } else { Outcome::Miss };
                let status = forward.cache_status(Some(status), stored_unless(unshared));
                return self.answer(outcome, || self.reply_from(&subject, &entry, &status));
            }
            Fetched::Failed(error, failure)
                if stale.stands_in_for(failure, self.cache.runtime.now()) =>
            {
                let status = forward.cache_status(Some(error.reply.status), Err(STALE_IF_ERROR));
                return self.answer(Outcome::Stale, || self.reply_from(&subject, &stale, &status));
            }
            Fetched::Failed(error, _) => (error, Reason::OriginFailed),
            Fetched::Unstored(response, reason) => (response, reason),
        };
        self.answer(Outcome::Miss, || {
            let reply = replies::with_own_location(reply, &subject);
            self.sent(reply, Rc::new(provenance), &forward.cache_status(None, Err(reason.name())))
        })
    }

    fn forward(&self, subject: Rc<Subject>, miss: Miss, forward: Forward) -> Verdict {
        // It is counted later, since a stale response may yet stand in.
        self.log(Outcome::Miss);
        let (key, value) = SNAPSHOT_STATE;
        self.request.envoy().set_filter_state(self.request.stream, key, value.as_bytes());
        self.state.set(State::Forwarded(subject, Box::new(miss), forward));
        Verdict::Forward
    }

    fn answer(&self, outcome: Outcome, reply: impl FnOnce() -> Reply) -> Verdict {
        if self.is_enforced() {
            self.record(outcome);
            return Verdict::Reply(reply());
        }
        self.record(if outcome == Outcome::Miss { outcome } else { Outcome::ShadowHit });
        Verdict::Forward
    }

    fn reply_from(&self, subject: &Subject, entry: &Entry, cache_status: &str) -> Reply {
        let reply = replies::personalize(replies::narrowed(entry, subject), entry, subject);
        let reply = replies::with_age(reply, entry, self.cache.runtime.now());
        self.sent(reply, entry.provenance.clone(), cache_status)
    }

    fn sent(&self, mut reply: Reply, provenance: Rc<Provenance>, cache_status: &str) -> Reply {
        reply.headers.push("cache-status", cache_status);
        self.state.set(State::Replied(reply.clone(), provenance, None));
        reply
    }

    /// Called when Envoy sends a reply that the origin had no part in.
    pub fn on_reply_headers(&self) {
        let State::Replied(sent, provenance, hit) = self.state.take() else { return };
        let seen = self.request.envoy().headers(self.request.stream, Side::Response);
        let prepared =
            route_headers::merge_into_reply(&self.request, &sent.headers, &seen, &provenance);
        if local_reply::undo_format(&self.request, &sent, &seen, &self.cache.replies_are_formatted)
        {
            self.state.set(State::Replacing(sent.body));
        } else if let Some((headers, (entry, age))) = prepared.zip(hit) {
            entry.prepare_headers(age, headers);
        }
    }

    /// Called only for a request that was forwarded, like the two below. Returns `Continue` or `Reply`.
    pub fn on_response_headers(&self, is_last: bool) -> Step {
        let response = || self.request.envoy().headers(self.request.stream, Side::Response);
        match self.state.take() {
            State::Bypassing(reason) => {
                let forward =
                    if reason == Reason::Method { Forward::Method } else { Forward::Bypass };
                self.mark(&forward.cache_status(None, Err(reason.name())));
            }
            State::Forwarded(subject, miss, forward) => {
                return self.on_miss_response(&subject, *miss, forward, &response(), is_last);
            }
            _ => {}
        }
        self.finish_write(self.is_write_in_flight.get() && self.request.response_is_origins());
        Step::Continue
    }

    /// Invalidates for a write, once. `has_origin_response` says whether Envoy's response headers are the origin's.
    fn finish_write(&self, has_origin_response: bool) {
        if self.is_write_in_flight.replace(false) {
            let get_response = || self.request.envoy().headers(self.request.stream, Side::Response);
            let response = has_origin_response.then(get_response).unwrap_or_default();
            let outcome = WriteOutcome::determine(&self.request, status(&response));
            let refills = self.cache.invalidate_after_write(&self.request, outcome, &response);
            if !refills.is_empty() {
                self.state.set(State::Refilling(refills));
            }
        }
    }

    fn on_miss_response(
        &self,
        subject: &Subject,
        miss: Miss,
        forward: Forward,
        headers: &Headers,
        is_last: bool,
    ) -> Step {
        let (envoy, stream) = (self.request.envoy(), self.request.stream);
        let (status, now) = (status(headers).unwrap_or_default(), self.cache.runtime.now());
        let response = OriginResponse::parse(headers);
        if headers.get(SNAPSHOT_HEADER).is_some() {
            envoy.remove_header(stream, Side::Response, SNAPSHOT_HEADER.as_bytes());
            self.cache.route_probes.is_supported.set(true);
        }
        let is_from_origin = response.has_snapshot() || self.request.response_is_origins();
        let failure = Failure::of(status, is_from_origin);
        let known_vary = miss.fill.as_ref().map_or_else(
            |_| self.cache.local.vary(subject.selector),
            |fill| fill.variant.vary.clone(),
        );
        let has_outdated_parts =
            is_from_origin && subject.has_outdated_parts(&known_vary, status, &response);
        if has_outdated_parts {
            self.evict_parts(subject, &known_vary);
        }
        let fill = miss
            .fill
            .and_then(|fill| if has_outdated_parts { Err(Reason::Superseded) } else { Ok(fill) });
        let unstored = match fill {
            Ok(fill) => self.start_recording(fill, status, &response, is_from_origin).err(),
            Err(reason) => {
                subject.rule.count_not_stored(reason);
                Some(reason)
            }
        };
        let stale = miss
            .stale
            .filter(|stale| failure.is_some_and(|failure| stale.stands_in_for(failure, now)));
        let Some(stale) = stale.filter(|_| self.is_enforced()) else {
            self.count(Outcome::Miss);
            // A body of unknown length may still exceed `max_body`.
            if unstored.is_none() && !is_last && content_length(headers).is_none() {
                self.mark(&forward.format_without_storage(None));
            } else {
                self.mark(&forward.cache_status(None, stored_unless(unstored)));
            }
            if let Some(location) = subject.restore_location(status, headers) {
                envoy.set_header(stream, Side::Response, b"location", &location);
            }
            self.on_response_body(0, is_last);
            return Step::Continue;
        };
        self.record(Outcome::Stale);
        let reply =
            replies::personalize(replies::whole(&stale, stale.headers.clone()), &stale, subject);
        let mut reply = replies::with_age(reply, &stale, now);
        reply.headers.push("cache-status", forward.cache_status(Some(status), Err(STALE_IF_ERROR)));
        let route_headers =
            route_headers::get_route_headers(&response, is_from_origin, &reply.headers);
        if is_last && !subject.survey.is_head {
            reply.headers =
                route_headers::remove_replaced(&reply.headers, &route_headers, &stale.provenance);
            return Step::Reply(reply);
        }
        route_headers::overwrite_error(
            &self.request,
            headers,
            &route_headers,
            &reply,
            &stale.provenance,
        );
        self.state.set(State::Replacing(if subject.survey.is_head {
            Bytes::new()
        } else {
            reply.body
        }));
        Step::Continue
    }

    /// `Err` says why the response will not be shared.
    fn start_recording(
        &self,
        fill: Fill,
        status: u16,
        response: &OriginResponse,
        is_from_origin: bool,
    ) -> Result<(), Reason> {
        let subject = fill.subject.clone();
        let verdict = if !is_from_origin {
            Err(Reason::LocalReply)
        } else if fill.is_worth_widening(status, response) {
            subject.rule.count_not_stored(Reason::Status);
            self.state.set(State::Widening(Box::new(fill)));
            return Err(Reason::Status);
        } else {
            // A later filter can change where a request goes.
            let is_rerouted = || Destination::of(&self.request) != subject.destination;
            fill.build_entry(status, response)
                .and_then(|entry| if is_rerouted() { Err(Reason::Rerouted) } else { Ok(entry) })
        };
        let failure = Failure::of(status, is_from_origin);
        if let Some(failure) = failure.filter(|failure| fill.yields_to(*failure, &verdict)) {
            fill.fail(failure);
            return Err(Reason::OriginFailed);
        }
        match verdict {
            Ok(entry) => {
                let unshared = fill.unshared;
                let length = content_length(&response.effective_headers).filter(|_| status != 204);
                self.state.set(State::Recording(Recording::begin(fill, entry, length)?));
                unshared.map_or(Ok(()), Err)
            }
            Err(reason) => {
                fill.refuse(reason);
                Err(reason)
            }
        }
    }

    /// Invalidates the URL of `subject`, whose stored parts, with the names in `vary`, are of an older version.
    fn evict_parts(&self, subject: &Subject, vary: &Vary) {
        self.cache.local.set_vary(subject.selector, &get_header_names(vary));
        let url = subject.url().clone();
        self.cache.owe(Debt::Url { url, is_pending: false, filter_update: None });
    }

    pub fn on_response_body(&self, size: usize, is_last: bool) {
        let (envoy, stream) = (self.request.envoy(), self.request.stream);
        match self.state.take() {
            State::Recording(mut recording) => {
                match recording.append(size, || envoy.body(stream, Side::Response, 0..size)) {
                    Err(reason) => recording.refuse(reason),
                    Ok(()) if is_last && recording.needs_forwarded_request() => {
                        self.state.set(State::Recorded(recording))
                    }
                    Ok(()) if is_last => {
                        self.state.set(State::Stored(recording.get_subject().clone()));
                        recording.finish(None);
                    }
                    Ok(()) => self.state.set(State::Recording(recording)),
                }
            }
            State::Replacing(body) => {
                envoy.replace_body(stream, Side::Response, size, &body);
                self.state.set(State::Replacing(Bytes::new()));
            }
            other => self.state.set(other),
        }
    }

    pub fn on_response_trailers(&self) {
        match self.state.take() {
            State::Recording(recording) => recording.refuse(Reason::Trailers),
            other => self.state.set(other),
        }
    }

    pub fn on_log(&self) {
        // A write that ends with no response has lost its client, or Envoy is about to follow the origin's redirect.
        let get_details = || self.request.property("response\0code_details").unwrap_or_default();
        self.finish_write(self.is_write_in_flight.get() && get_details() == b"internal_redirect");
        let get_forwarded = || self.request.envoy().headers(self.request.stream, Side::Request);
        match self.state.take() {
            State::Recorded(recording) => {
                recording.get_subject().clone().record_route_changes(
                    get_forwarded(),
                    |forwarded| {
                        recording.finish(Some(forwarded).filter(|forwarded| !forwarded.is_empty()))
                    },
                );
            }
            State::Stored(subject) => subject.record_route_changes(get_forwarded(), |_| {}),
            State::Widening(fill) => {
                fill.subject.clone().record_route_changes(get_forwarded(), |_| fill.widen())
            }
            State::Refilling(refills) => {
                write::start_refills(&refills, &self.request, &get_forwarded())
            }
            other => self.state.set(other),
        }
    }

    fn is_enforced(&self) -> bool {
        self.rule.as_ref().is_some_and(|rule| rule.mode == Mode::Enforce)
    }

    fn mark(&self, cache_status: &str) {
        if self.is_enforced() {
            let (envoy, stream) = (self.request.envoy(), self.request.stream);
            envoy.add_header(stream, Side::Response, b"cache-status", cache_status.as_bytes());
        }
    }

    fn record(&self, outcome: Outcome) {
        self.count(outcome);
        self.log(outcome);
    }

    fn count(&self, outcome: Outcome) {
        self.rule.iter().for_each(|rule| rule.requests.count(outcome.name()));
    }

    fn log(&self, outcome: Outcome) {
        self.request.envoy().set_filter_state(
            self.request.stream,
            "weir.cache",
            outcome.name().as_bytes(),
        );
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        match self.state.take() {
            State::Forwarded(..) => self.count(Outcome::Miss),
            State::Recording(recording) => recording.refuse(Reason::Incomplete),
            // Envoy may defer an HTTP/3 stream's log until its filters are gone.
            State::Recorded(recording) => recording.finish(None),
            _ => {}
        }
    }
}
