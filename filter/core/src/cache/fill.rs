//! One fetch from the origin, from the claim to the stored response.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::budget::Reservation;
use super::entry::{Check, Entry, Variant};
use super::flights::Lead;
use super::head::BodyName;
use super::origin_response::OriginResponse;
use super::purge_log::Stamp;
use super::purges::Effect;
use super::reason::Reason;
use super::rfc::freshness::Failure;
use super::rfc::storable::Caller;
use super::route_changes::RequestChanges;
use super::storability::FetchContext;
use super::store::{Claim, Release, Store};
use super::subject::Subject;
use super::variance::{ANONYMOUS, PSEUDO_PREFIX};
use crate::http::Headers;

/// How long a failing origin is left alone, until Redis names a longer time.
const BACKOFF: Duration = Duration::from_secs(1);

/// The right to store a response. Dropping it lets the next request fetch.
pub struct Fill {
    pub subject: Rc<Subject>,
    pub variant: Variant,
    claim: Option<Claim>,
    lead: Option<Lead>,
    /// Both are taken before the fetch, so that any purge during it counts as later.
    check: Check,
    stamp: Stamp,
    /// The response that this one is to replace.
    pub stale: Option<Rc<Entry>>,
    /// Why Redis will not get the response.
    pub unshared: Option<Reason>,
}

impl Fill {
    pub fn claimed(subject: &Rc<Subject>, variant: &Variant, claim: Claim, stamp: Stamp) -> Self {
        let mut fill = Self::alone(subject, variant, None);
        (fill.claim, fill.stamp) = (Some(claim), stamp);
        fill
    }

    pub fn alone(subject: &Rc<Subject>, variant: &Variant, unshared: Option<Reason>) -> Self {
        Self {
            subject: subject.clone(),
            variant: variant.clone(),
            claim: None,
            lead: None,
            check: subject.check_now(),
            stamp: Stamp::default(),
            stale: None,
            unshared,
        }
    }

    pub fn replacing(mut self, stale: Option<Rc<Entry>>) -> Self {
        self.stale = stale;
        self
    }

    pub fn leading(mut self, lead: Option<Lead>) -> Self {
        lead.iter().for_each(|lead| lead.extend(self.check.time + self.subject.cache.fill_wait()));
        self.lead = lead;
        self
    }

    /// Returns the entry for `response`, without its body.
    pub fn build_entry(&self, status: u16, response: &OriginResponse) -> Result<Entry, Reason> {
        let Subject { cache, selector, .. } = &*self.subject;
        // Another response may have added names during this fetch.
        let latest_vary = cache.local.vary(*selector);
        let fetch = FetchContext {
            duration: cache.runtime.now() - self.check.time,
            stamp: self.stamp,
            previous_vary: self.variant.vary.with_names(latest_vary.names()),
        };
        self.subject.build_entry(status, response, &fetch)
    }

    /// Whether an error counts as a failure: it cannot be stored, or the stale response may stand in.
    pub fn yields_to(&self, failure: Failure, verdict: &Result<Entry, Reason>) -> bool {
        let now = self.subject.cache.runtime.now();
        verdict.is_err() || self.stale.iter().any(|stale| stale.stands_in_for(failure, now))
    }

    /// Ends with nothing stored, and remembers a response that its like need not queue for.
    pub fn refuse(mut self, reason: Reason) {
        let Subject { cache, rule, .. } = &*self.subject;
        rule.count_not_stored(reason);
        if matches!(reason, Reason::Incomplete | Reason::Busy | Reason::Superseded) {
            return;
        }
        cache.local.mark_uncacheable(
            self.variant.digest,
            self.subject.caller(),
            cache.runtime.now(),
        );
        // An answer about one request, or for one user, says nothing of the response that others share.
        let is_personal = self.subject.caller() == Caller::Credentialed;
        let obsolete = self.stale.take().filter(|stale| {
            !matches!(reason, Reason::Status | Reason::Rerouted | Reason::LocalReply)
                && (stale.facts.credentialed || !is_personal)
        });
        obsolete.iter().for_each(|entry| cache.local.remove(entry));
        self.release(Release::Uncacheable { obsolete: obsolete.map(|entry| entry.version) });
    }

    /// Ends because the origin failed. Those who wait get the stale response, if it may stand in.
    pub fn fail(mut self, failure: Failure) {
        let Subject { cache, rule, .. } = &*self.subject;
        let now = cache.runtime.now();
        rule.fills.count("failed");
        match self.stale.as_ref().filter(|stale| stale.stands_in_for(failure, now)) {
            Some(stale) => {
                stale.backoff.set(Some((failure, now + BACKOFF)));
                self.lead.take().into_iter().for_each(|lead| lead.land(stale));
            }
            None => cache.local.mark_uncacheable(self.variant.digest, self.subject.caller(), now),
        }
        self.release(Release::Failed(failure));
    }

    /// Stores in the background. Without `room`, the body is the stale response's own.
    pub fn store(self, mut entry: Entry, body: Bytes, room: Option<Reservation>) -> Rc<Entry> {
        let cache = self.subject.cache.clone();
        entry.facts.body = match self.stale.as_ref().filter(|_| room.is_none()) {
            Some(stale) => stale.facts.body,
            None => BodyName::new(cache.runtime.random(), &body),
        };
        entry.body = body;
        entry.check.set(self.check);
        cache.local.mark_cacheable(self.variant.digest, self.subject.caller());
        let entry = Rc::new(entry);
        match cache.store.clone().filter(|_| self.claim.is_some()) {
            Some(store) => cache.runtime.spawn(self.share(store, entry.clone(), room)),
            None => self.keep(&entry),
        }
        entry
    }

    async fn share(mut self, store: Rc<Store>, entry: Rc<Entry>, room: Option<Reservation>) {
        let (subject, runtime) = (self.subject.clone(), &store.client.runtime);
        let Some(claim) = &self.claim else { return };
        let language = entry.variant.vary.granted_language(subject.headers(), &entry.headers);
        let (alias, sent) = (subject.alias(&entry.variant, language), runtime.now());
        match store.put(claim, subject.selector, alias, &entry, room.is_none()).await {
            Err(Reason::Superseded) => return subject.rule.count_not_stored(Reason::Superseded),
            Err(reason) => self.unshared = Some(reason),
            Ok(()) => {
                self.claim = None;
                // Redis took it, so its URL was not purged during the fetch. The log answers for its tags.
                if let Ok(time) = subject.read_log(&store, sent, store.client.deadline()).await {
                    if !entry.undergo(store.log.effect(self.stamp, subject.url(), &entry.tags)) {
                        return subject.rule.count_not_stored(Reason::Superseded);
                    }
                    entry.check.set(Check { time: time.max(self.check.time), ..entry.check.get() });
                }
            }
        }
        self.keep(&entry);
    }

    /// Gives the entry to this worker's own tier, and to those who wait for it.
    fn keep(mut self, entry: &Rc<Entry>) {
        let Subject { cache, rule, selector, .. } = &*self.subject;
        let rival = cache.local.get(entry.variant.digest);
        let latest_vary = cache.local.vary(*selector);
        let has_other_vary = latest_vary != self.variant.vary && latest_vary != entry.variant.vary;
        let is_overtaken = cache.store.is_none()
            && (has_other_vary
                || rival.is_some_and(|rival| rival.check.get().time > self.check.time));
        if is_overtaken || !self.subject.survives_notices(entry) {
            return rule.count_not_stored(Reason::Superseded);
        }
        if cache.store.is_none() {
            let deadline = cache.journal.get_expiry_after_pending_write(self.subject.url());
            deadline.inspect(|deadline| _ = entry.undergo(Effect::StaleSince(*deadline)));
        }
        self.stale.iter().for_each(|stale| cache.local.remove(stale));
        cache.local.set_vary(*selector, &entry.variant.vary);
        cache.local.insert(entry);
        self.lead.take().into_iter().for_each(|lead| lead.land(entry));
        match self.unshared {
            None => rule.fills.count("stored"),
            Some(reason) => rule.count_not_stored(reason),
        }
    }

    fn release(&mut self, why: Release) {
        let cache = &self.subject.cache;
        let Some((claim, store)) = self.claim.take().zip(cache.store.clone()) else { return };
        if !claim.is_lease && matches!(why, Release::Abandoned) {
            return;
        }
        let stale = self.stale.take();
        cache.runtime.spawn(async move {
            let backoff = store.release(claim, why).await;
            if let (Release::Failed(failure), Some(lasts), Some(stale)) = (why, backoff, stale) {
                stale.backoff.set(Some((failure, store.client.runtime.now() + lasts)));
            }
        });
    }
}

impl Drop for Fill {
    fn drop(&mut self) {
        self.release(Release::Abandoned);
    }
}

/// A response on its way to the client, whose body is copied as it passes.
pub struct Recording {
    fill: Fill,
    entry: Entry,
    length: Option<u64>,
    body: Vec<u8>,
    room: Reservation,
}

impl Recording {
    pub fn begin(fill: Fill, entry: Entry, length: Option<u64>) -> Result<Box<Self>, Reason> {
        let expected = length.unwrap_or(0) as usize;
        let Some(room) = fill.subject.cache.storing.reserve(expected) else {
            fill.refuse(Reason::Busy);
            return Err(Reason::Busy);
        };
        Ok(Box::new(Self { fill, entry, length, body: Vec::new(), room }))
    }

    /// `read` gives the next `size` bytes, and is not called for a body that will not be stored.
    pub fn append(&mut self, size: usize, read: impl FnOnce() -> Vec<u8>) -> Result<(), Reason> {
        let total = self.body.len().saturating_add(size);
        if total > self.fill.subject.rule.config.max_body.0 {
            return Err(Reason::LargeBody);
        } else if !self.room.grow_to(total) {
            return Err(Reason::Busy);
        } else if size > 0 && self.body.is_empty() {
            self.body = read();
            self.body.reserve_exact((self.length.unwrap_or(0) as usize).saturating_sub(size));
        } else if size > 0 {
            self.body.extend(read());
        }
        (self.body.len() == total).then_some(()).ok_or(Reason::Incomplete)
    }

    pub fn get_subject(&self) -> &Rc<Subject> {
        &self.fill.subject
    }

    /// Whether the response cannot be stored before Envoy has shown the request as the origin got it.
    pub fn needs_forwarded_request(&self) -> bool {
        let subject = &self.fill.subject;
        !self.entry.variant.vary.is_empty() || subject.get_route_changes().is_none()
    }

    /// `forwarded` are the request's headers as the origin got them, if Envoy has shown them.
    pub fn finish(mut self, forwarded: Option<&Headers>) {
        let subject = self.fill.subject.clone();
        let has_same_variant = match forwarded {
            Some(forwarded) => self.entry.variant.vary.agree(subject.headers(), forwarded),
            None => !self.varies_by_headers(),
        };
        if !has_same_variant {
            return self.refuse(Reason::VaryRewritten);
        } else if self.length.is_some_and(|length| length != self.body.len() as u64) {
            return self.refuse(Reason::Incomplete);
        }
        let changes = subject.get_route_changes();
        let may_be_personal = self.entry.variant.vary.has_name(ANONYMOUS)
            && forwarded
                .map_or(changes.is_some_and(|changes| changes.is_unrepeatable), |forwarded| {
                    subject.has_added_identity(forwarded)
                });
        if may_be_personal {
            subject.cache.runtime.warn("added identity", || {
                format!(
                    "Cache rule {:?} stores only public responses for {}, because the route or a later filter adds a request header that may identify the caller. If it does not, list it in cache.neutral_headers",
                    subject.rule_name(),
                    subject.host()
                )
            });
            return self.refuse(Reason::Credentials);
        }
        let changes =
            changes.filter(|_| forwarded.is_some() || !subject.destination.route.is_empty());
        subject.apply_route_changes(&mut self.entry, changes.unwrap_or(RequestChanges::ALL));
        self.fill.store(self.entry, self.body.into_boxed_slice().into(), Some(self.room));
    }

    fn varies_by_headers(&self) -> bool {
        self.entry.variant.vary.names().any(|name| !name.starts_with(PSEUDO_PREFIX))
    }

    pub fn refuse(self, reason: Reason) {
        self.fill.refuse(reason);
    }
}
