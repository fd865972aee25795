//! CORS preflights, which limits do not count.
//!
//! Any client can forge one, and some origins run a handler for every method. So a response that is more than an
//! answer to OPTIONS loses its content and counts against its client. Once a client has too many, its preflights get
//! a counter of their own, so that they never spend the quota of its other requests.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;

use super::Limiter;
use super::rule::Rule;
use crate::config::Mode;
use crate::host::Side;
use crate::http::Headers;
use crate::request::Request;
use crate::time::Instant;

const SUSPICION_TTL: Duration = Duration::from_secs(600);
const MAX_SUSPECTS: usize = 16_384;
/// The score at which a client's preflights are counted. Some origins answer every real one with content.
const MAX_SCORE: u8 = 100;
/// Frameworks answer OPTIONS with a placeholder such as `OK` or `null`.
const MAX_PLACEHOLDER_BYTES: usize = 4;
/// Hand-written CORS handlers add a short message to their `Access-Control-Allow-Methods`.
const MAX_MESSAGE_BYTES: usize = 64;

/// A rule's identity and a client's network.
type ClientKey = (u128, Option<IpAddr>);

/// The clients whose preflights seem to have reached a handler, each with its score and expiry time.
#[derive(Default)]
pub struct PreflightSuspects {
    scores: RefCell<HashMap<ClientKey, (u8, Instant)>>,
    next_sweep: Cell<Instant>,
}

impl PreflightSuspects {
    /// While the table is full it holds for every client, so that filling it frees nobody.
    fn has_max_score(&self, key: &ClientKey, now: Instant) -> bool {
        let mut scores = self.scores.borrow_mut();
        if now >= self.next_sweep.get() {
            scores.retain(|_, (_, expiry_time)| now < *expiry_time);
            self.next_sweep.set(now + Duration::from_secs(10));
        }
        scores.len() >= MAX_SUSPECTS
            || scores.get(key).is_some_and(|(score, _)| *score >= MAX_SCORE)
    }

    fn add_score(&self, key: ClientKey, increment: u8, now: Instant) {
        let mut scores = self.scores.borrow_mut();
        if scores.len() < MAX_SUSPECTS {
            let (score, expiry_time) = scores.entry(key).or_insert((0, now + SUSPICION_TTL));
            *score = score.saturating_add(increment);
            if *score >= MAX_SCORE {
                *expiry_time = now + SUSPICION_TTL;
            }
        }
    }
}

/// Filters the response to a preflight that an enforced limit did not count as a request.
pub struct PreflightGuard {
    limiter: Rc<Limiter>,
    request: Rc<Request>,
    keys: Vec<ClientKey>,
    drops_content: Cell<bool>,
    /// How much more content the response can have before it raises the score. `None` once it has.
    remaining_bytes: Cell<Option<usize>>,
}

/// A rule that lists OPTIONS in its `methods` counts preflights like other requests.
pub fn counts_preflights(rule: &Rule) -> bool {
    rule.limit.matches.methods.iter().any(|method| method.0 == "OPTIONS")
}

impl Limiter {
    pub(super) fn suspects_preflight(&self, rule: &Rule, request: &Request) -> bool {
        self.preflight_suspects.has_max_score(&build_key(rule, request), self.runtime.now())
    }

    /// Returns whether the limit at `index` in the configuration leaves `request` uncounted as a preflight.
    pub fn skips_preflight(&self, index: usize, request: &Request) -> bool {
        request.is_preflight()
            && self.rules.iter().nth(index).is_some_and(|rule| !counts_preflights(rule))
    }

    /// Returns `None` unless `request` is a preflight that an enforced limit would otherwise count.
    pub fn guard_preflight(self: &Rc<Self>, request: &Rc<Request>) -> Option<Box<PreflightGuard>> {
        if !request.is_preflight() || self.is_exempt(request) {
            return None;
        }
        let skipped_rules = self.rules.fitting(request).map(|(_, rule)| rule).filter(|rule| {
            rule.mode(&self.runtime) == Mode::Enforce
                && rule.except.first(request).is_none()
                && !counts_preflights(rule)
        });
        let keys: Vec<_> = skipped_rules.map(|rule| build_key(rule, request)).collect();
        (!keys.is_empty()).then(|| {
            Box::new(PreflightGuard {
                limiter: self.clone(),
                request: request.clone(),
                keys,
                drops_content: Cell::new(false),
                remaining_bytes: Cell::new(None),
            })
        })
    }
}

fn build_key(rule: &Rule, request: &Request) -> ClientKey {
    (rule.identity, request.client_network())
}

/// Returns the score of a response's headers, and the most content that an answer to OPTIONS has with them.
fn classify_response(headers: &Headers) -> (u8, usize) {
    let has_header = |name: &str| headers.get(name).is_some();
    match headers.number(":status") {
        Some(200 | 204) if has_header("access-control-allow-methods") => (0, MAX_MESSAGE_BYTES),
        Some(200 | 204) => {
            let is_answer = has_header("allow") || has_header("access-control-allow-origin");
            // Express repeats the `Allow` header as the content.
            let allow_length = headers.get("allow").map_or(0, <[u8]>::len);
            (u8::from(!is_answer), allow_length.max(MAX_PLACEHOLDER_BYTES))
        }
        // The origin's router answered, or the origin is failing.
        Some(301 | 307 | 308 | 404 | 405 | 500..=599) => (0, usize::MAX),
        // CORS middleware also refuses an origin with these.
        Some(400 | 403) => (1, MAX_MESSAGE_BYTES),
        _ => (MAX_SCORE, 0),
    }
}

impl PreflightGuard {
    pub fn on_response_headers(&self, is_last: bool) {
        if !self.request.response_is_origins() {
            return;
        }
        let (host, stream) = (self.request.envoy(), self.request.stream);
        let headers = host.headers(stream, Side::Response);
        let (score, max_bytes) = classify_response(&headers);
        match score {
            0 => self.remaining_bytes.set(Some(max_bytes)),
            _ => self.add_score(score),
        }
        // Browsers ignore both the cookies and the content of a preflight's response.
        host.remove_header(stream, Side::Response, b"set-cookie");
        if !is_last && headers.number("content-length").unwrap_or(usize::MAX) > max_bytes {
            self.drops_content.set(true);
            host.remove_header(stream, Side::Response, b"content-length");
            host.remove_header(stream, Side::Response, b"content-encoding");
        }
    }

    pub fn on_response_body(&self, size: usize) {
        if !self.drops_content.get() {
            return;
        }
        if let Some(remaining_bytes) = self.remaining_bytes.get() {
            self.remaining_bytes.set(remaining_bytes.checked_sub(size));
            if size > remaining_bytes {
                self.add_score(1);
            }
        }
        self.request.envoy().replace_body(self.request.stream, Side::Response, size, b"");
    }

    fn add_score(&self, increment: u8) {
        let (suspects, now) = (&self.limiter.preflight_suspects, self.limiter.runtime.now());
        self.keys.iter().for_each(|key| suspects.add_score(*key, increment, now));
    }
}
