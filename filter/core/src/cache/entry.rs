//! A stored response, as one worker holds it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::head::Facts;
use super::origin_response::get_effective_headers;
use super::provenance::Provenance;
use super::purges::{Effect, Target};
use super::reason::Reason;
use super::rfc::directives::Directives;
use super::rfc::freshness::{Failure, Freshness};
use super::rfc::storable::{Caller, check_sharing};
use super::rfc::vary::Vary;
use super::subject::Subject;
use super::tags::get_response_targets;
use super::url::Digest;
use super::variance::ANONYMOUS;
use crate::config::cache::Share;
use crate::http::Headers;
use crate::time::Instant;

const MAX_HEADER_BYTES: usize = 32 << 10;

/// The moment up to which an entry is known not to have been purged.
#[derive(Clone, Copy, Debug, Default)]
pub struct Check {
    pub time: Instant,
    /// The journal's last notice by then.
    pub notice: u64,
}

/// One of a URL's responses: the headers that choose it, and a digest of all that does.
#[derive(Clone, Debug, PartialEq)]
pub struct Variant {
    pub vary: Vary,
    pub digest: Digest,
}

pub struct Entry {
    pub variant: Variant,
    /// Tells this response from the variant's others in Redis.
    pub version: u64,
    pub facts: Facts,
    /// The headers that every hit has.
    pub headers: Headers,
    pub provenance: Rc<Provenance>,
    pub body: Bytes,
    pub tags: Box<[Target]>,
    pub freshness: Freshness,
    pub marked_shared: bool,
    /// When it was `facts.age_ms` old.
    received: Instant,
    /// A soft purge shortens it.
    lifetime: Cell<Duration>,
    pub check: Cell<Check>,
    /// A hit's headers during one second of its age, without those that the route adds.
    prepared: RefCell<Option<(u64, Headers)>>,
    pub hits: Cell<u32>,
    /// How the origin last failed, and until when it is left alone.
    pub backoff: Cell<Option<(Failure, Instant)>>,
    pub next_refresh: Cell<Instant>,
    /// A callout for it has taken another route, or would fetch more than this part.
    pub is_foreground_only: Cell<bool>,
}

impl Entry {
    /// An entry that has yet to get its body, if the rule lets it be stored.
    pub fn new(
        subject: &Subject,
        variant: Variant,
        version: u64,
        facts: Facts,
        (headers, provenance): (Headers, Provenance),
        received: Instant,
    ) -> Result<Self, Reason> {
        let effective = get_effective_headers(&headers, &provenance);
        let effective = effective.as_ref().unwrap_or(&headers);
        let (rule, directives) = (&subject.rule.config, Directives::of(effective));
        let caller = if facts.credentialed { Caller::Credentialed } else { Caller::Anonymous };
        check_sharing(rule.share, directives.marked_shared(), || caller)?;
        // It was stored under another `share`, with a key that does not show that its caller was anonymous.
        if rule.share == Share::Anonymous
            && !directives.marked_shared()
            && !variant.vary.has_name(ANONYMOUS)
        {
            return Err(Reason::Credentials);
        }
        let initial_age = Duration::from_millis(facts.initial_age_ms);
        let chance = f64::from(facts.chance) / f64::from(u16::MAX);
        let freshness =
            Freshness::of(facts.status, effective, &directives, rule, initial_age, chance)
                .ok_or(Reason::NoFreshness)?;
        if headers.as_wire().len() + provenance.get_size() > MAX_HEADER_BYTES {
            return Err(Reason::LargeHeaders);
        }
        let tags = get_response_targets(effective, subject.host())?;
        Ok(Self {
            variant,
            version,
            facts,
            headers,
            body: Bytes::new(),
            tags: tags.into(),
            freshness,
            marked_shared: directives.marked_shared(),
            received,
            lifetime: Cell::new(freshness.lifetime),
            check: Cell::default(),
            prepared: RefCell::default(),
            hits: Cell::new(0),
            backoff: Cell::new(None),
            next_refresh: Cell::default(),
            is_foreground_only: Cell::new(facts.status == 206),
            provenance: Rc::new(provenance),
        })
    }

    pub fn age(&self, now: Instant) -> Duration {
        Duration::from_millis(self.facts.age_ms) + (now - self.received)
    }

    pub fn lifetime(&self) -> Duration {
        self.lifetime.get()
    }

    /// Whether it is fresh, or has been stale for less than `window`.
    pub fn is_within(&self, window: Duration, now: Instant) -> bool {
        self.age(now) < self.lifetime().saturating_add(window)
    }

    pub fn is_fresh(&self, now: Instant) -> bool {
        self.is_within(Duration::ZERO, now)
    }

    pub fn stands_in_for(&self, failure: Failure, now: Instant) -> bool {
        self.is_within(self.freshness.after(failure), now)
    }

    /// The failure for which the origin is being left alone.
    pub fn failure(&self, now: Instant) -> Option<Failure> {
        self.backoff.get().and_then(|(failure, until)| (now < until).then_some(failure))
    }

    pub fn prepared_headers(&self, age: u64) -> Option<Headers> {
        let prepared = self.prepared.borrow();
        prepared.as_ref().filter(|prepared| prepared.0 == age).map(|prepared| prepared.1.clone())
    }

    pub fn prepare_headers(&self, age: u64, headers: Headers) {
        self.prepared.replace(Some((age, headers)));
    }

    /// No fetch of such a response can serve anyone but its own client.
    pub fn arrived_stale(&self) -> bool {
        self.freshness.lifetime.as_millis() <= self.facts.initial_age_ms.into()
    }

    /// Returns whether anything is left of it.
    pub fn undergo(&self, purge: Effect) -> bool {
        if let Effect::StaleSince(time) = purge {
            let age_then = self.age(time).saturating_sub(self.received - time);
            self.lifetime.set(self.lifetime().min(age_then));
        }
        purge != Effect::Gone
    }

    /// Roughly the memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + 160
            + self.body.len()
            + 2 * self.headers.as_wire().len()
            + self.provenance.get_size()
            + size_of_val(&*self.tags)
    }
}
