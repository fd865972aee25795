//! The way to a response: this worker's copy, another request's fetch, Redis, and last the origin.

use std::rc::Rc;
use std::time::Duration;

use super::entry::{Entry, Variant};
use super::fill::Fill;
use super::flights::{Lead, Seat};
use super::purges::Target;
use super::reason::Reason;
use super::rfc::vary::Vary;
use super::rule::Outcome;
use super::store::{Grant, Store, Want};
use super::subject::Subject;
use super::verify::{Answer, Known};
use crate::time::Instant;

/// How often a worker asks whether another's fill has ended.
const FIRST_POLL: Duration = Duration::from_millis(2);
const SLOWEST_POLL: Duration = Duration::from_millis(50);
/// After so many lookups that neither served nor claimed, a request stops asking for the lease.
const MAX_FUTILE_LOOKUPS: u32 = 4;
/// After so many unstorable responses in a row, a lookup is not worth its round trip.
const HOPELESS_STREAK: u8 = 4;

pub enum Finding {
    Hit(Rc<Entry>, Outcome),
    Miss(Box<Miss>),
    UnknownId,
}

pub struct Miss {
    pub fill: Result<Fill, Reason>,
    /// A response that the caller may have, and that is checked, but too old.
    pub stale: Option<Rc<Entry>>,
    pub varies: bool,
}

impl Subject {
    /// The hot path.
    pub(super) fn local_hit(&self, now: Instant) -> Option<Rc<Entry>> {
        let local = &self.cache.local;
        let entry = local.get(self.variant(&local.vary(self.selector)).digest)?;
        (self.trusts(&entry, now) && self.survives_notices(&entry) && self.accepts(&entry))
            .then_some(entry)
    }

    /// Whether this gateway forwarded a write to the URL that the origin may still commit.
    pub(super) fn is_write_pending(&self) -> bool {
        self.cache.journal.sync();
        self.cache.journal.is_write_pending(|| self.url())
    }

    /// Whether the entry may answer this request just now, with no word from the origin.
    fn accepts(&self, entry: &Entry) -> bool {
        let now = self.cache.runtime.now();
        let by_client = self.wishes.max_stale.filter(|_| !entry.freshness.must_revalidate);
        let by_failure = entry.failure(now).map(|failure| entry.freshness.after(failure));
        let window = by_client.max(by_failure).unwrap_or_default();
        entry.is_within(window.max(entry.freshness.while_revalidating), now)
            && !self.wishes.reject(entry.age(now), entry.lifetime())
            && self.may_have(entry)
    }
}

pub struct Search {
    subject: Rc<Subject>,
    arrived: Instant,
    variant: Variant,
    known: Known,
    lead: Option<Lead>,
    has_waited: bool,
    futile_lookups: u32,
}

impl Search {
    pub fn new(subject: Rc<Subject>) -> Self {
        subject.outlive_stream();
        Self {
            arrived: subject.cache.runtime.now(),
            variant: subject.variant(&subject.cache.local.vary(subject.selector)),
            known: Known::Nothing,
            lead: None,
            has_waited: false,
            futile_lookups: 0,
            subject,
        }
    }

    pub async fn run(mut self) -> Finding {
        let cache = self.subject.cache.clone();
        loop {
            if self.subject.is_write_pending() {
                self.known = Known::Nothing;
                return self.miss(Err(Reason::PendingWrite));
            }
            let entry =
                self.known.entry().cloned().or_else(|| cache.local.get(self.variant.digest));
            let entry = entry.filter(|entry| self.subject.survives_notices(entry));
            self.known = entry.map_or(Known::Nothing, Known::Entry);
            if let Some(hit) = self.hit(Outcome::LocalHit) {
                return hit;
            }
            if matches!(self.want(), Want::Lease(_)) {
                let (key, now) =
                    ((self.variant.digest, self.subject.caller()), cache.runtime.now());
                let id = cache.runtime.next_serial();
                match cache.flights.join(key, id, now, now + cache.fill_wait()) {
                    Seat::Lead(lead) => self.lead = Some(lead),
                    Seat::Wait(..) if now >= self.gives_up() => {
                        return self.miss(Err(Reason::FillWait));
                    }
                    Seat::Wait(found, expires) => {
                        let found =
                            cache.runtime.timeout_at(expires.min(self.gives_up()), found).await;
                        self.take_over(found.and_then(Result::ok));
                        continue;
                    }
                }
            }
            let Some(store) = &cache.store else { return self.miss_alone(None) };
            if let Some(finding) = self.search_redis(store).await {
                return finding;
            }
        }
    }

    /// `None` if the response turns out to vary by other headers, so that the search starts again.
    async fn search_redis(&mut self, store: &Store) -> Option<Finding> {
        let runtime = &store.client.runtime;
        let (mut deadline, mut pause) = (store.client.deadline(), FIRST_POLL);
        if self.subject.uncacheable_streak(&self.variant) >= HOPELESS_STREAK {
            return Some(self.miss_alone(Some(Reason::WasUncacheable)));
        } else if self.is_unknown_id(deadline).await {
            return Some(Finding::UnknownId);
        }
        while self.futile_lookups < 2 * MAX_FUTILE_LOOKUPS {
            let want = self.want();
            let is_useless = match &self.known {
                Known::Nothing => self.futile_lookups >= MAX_FUTILE_LOOKUPS,
                Known::Entry(entry) => !self.subject.accepts(entry),
                Known::Void(_) => true,
            };
            let answer = self.subject.ask_redis(
                store,
                &self.variant,
                &self.known,
                (is_useless, want),
                deadline,
            );
            let grant = match answer.await {
                Err(_) => break,
                Ok(Answer::OtherVary(vary)) => {
                    self.futile_lookups += 1;
                    self.vary_by(&vary);
                    return None;
                }
                Ok(Answer::Variant(known, grant)) => {
                    self.known = known;
                    grant
                }
            };
            if let (Grant::Claim(_, Some((failure, lasts))), Some(entry)) =
                (&grant, self.known.entry())
            {
                entry.backoff.set(Some((*failure, runtime.now() + *lasts)));
            }
            if let Some(hit) = self.hit(Outcome::RedisHit) {
                return Some(hit);
            }
            match grant {
                Grant::Claim(fill, _) => return Some(self.miss(Ok(*fill))),
                Grant::Full => return Some(self.miss_alone(Some(Reason::RedisFull))),
                Grant::WritePending => return Some(self.miss(Err(Reason::PendingWrite))),
                Grant::None if want == Want::Nothing => return Some(self.miss_alone(None)),
                Grant::None => self.futile_lookups += 1,
                Grant::Busy if runtime.now() >= self.gives_up() => {
                    return Some(self.miss(Err(Reason::FillWait)));
                }
                Grant::Busy => {
                    runtime.sleep_until(self.gives_up().min(runtime.now() + pause)).await;
                    (deadline, pause) = (store.client.deadline(), SLOWEST_POLL.min(pause * 2));
                    self.has_waited = true;
                }
            }
        }
        Some(self.miss_alone(Some(Reason::RedisUnavailable)))
    }

    async fn is_unknown_id(&self, deadline: Instant) -> bool {
        let Subject { rule, request, cache, .. } = &*self.subject;
        let Some(filter) = rule.known_ids.as_ref().filter(|_| self.known.entry().is_none()) else {
            return false;
        };
        // A write of which Redis has yet to hear may have made the ID.
        let targets = [Target::url(self.subject.url()), Target::everything()];
        let is_in_doubt = targets.into_iter().any(|target| cache.journal.debt(|| target).is_some());
        let Some(id) = filter.id_in(request).filter(|_| !is_in_doubt) else { return false };
        filter.may_exist(&id, deadline).await == Ok(false)
    }

    /// Requests queue for a lease only where one fetch can serve them all.
    fn want(&self) -> Want {
        let subject = &self.subject;
        let serves_only_its_fetcher =
            |entry: &Rc<Entry>| entry.arrived_stale() && entry.backoff.get().is_none();
        if subject.bar_to_storing().is_some() || subject.wishes.only_if_cached {
            Want::Nothing
        } else if subject.is_shadow()
            || subject.wishes.reject(Duration::ZERO, Duration::MAX)
            || self.subject.uncacheable_streak(&self.variant) > 0
            || self.futile_lookups >= MAX_FUTILE_LOOKUPS
            || self
                .known
                .entry()
                .is_some_and(|entry| serves_only_its_fetcher(entry) && !subject.accepts(entry))
        {
            Want::Token
        } else {
            Want::Lease(subject.cache.fill_wait())
        }
    }

    fn gives_up(&self) -> Instant {
        self.arrived + self.subject.cache.fill_wait()
    }

    /// Takes what the leader found, if that is this request's variant.
    fn take_over(&mut self, found: Option<Rc<Entry>>) {
        self.has_waited = true;
        if let Some(entry) = found {
            self.vary_by(&entry.variant.vary);
            if entry.variant == self.variant {
                self.known = Known::Entry(entry);
            }
        }
    }

    fn vary_by(&mut self, vary: &Vary) {
        if *vary != self.variant.vary {
            self.subject.cache.local.set_vary(self.subject.selector, vary);
            (self.variant, self.known, self.lead) =
                (self.subject.variant(vary), Known::Nothing, None);
        }
    }

    fn checked_entry(&self) -> Option<&Rc<Entry>> {
        self.known.entry().filter(|entry| self.subject.trusts(entry, self.arrived))
    }

    fn hit(&mut self, outcome: Outcome) -> Option<Finding> {
        let entry = self.checked_entry().filter(|entry| self.subject.accepts(entry))?.clone();
        self.lead.take().into_iter().for_each(|lead| lead.land(&entry));
        Some(Finding::Hit(entry, if self.has_waited { Outcome::Collapsed } else { outcome }))
    }

    /// A miss whose response only this worker will keep.
    fn miss_alone(&mut self, unshared: Option<Reason>) -> Finding {
        let fill = Fill::alone(&self.subject, &self.variant, unshared);
        self.miss(if self.subject.is_write_pending() {
            Err(Reason::PendingWrite)
        } else {
            Ok(fill)
        })
    }

    fn miss(&mut self, fill: Result<Fill, Reason>) -> Finding {
        let stale = self.checked_entry().filter(|entry| self.subject.may_have(entry)).cloned();
        let fill = self.subject.bar_to_storing().map_or(fill, Err);
        let fill = fill.map(|fill| fill.replacing(stale.clone()).leading(self.lead.take()));
        Finding::Miss(Box::new(Miss { fill, stale, varies: !self.variant.vary.is_empty() }))
    }
}
