//! Whether a stored response has been purged: by this gateway's journal, and by asking Redis.

use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::join;

use super::entry::{Check, Entry, Variant};
use super::fill::Fill;
use super::head::{self, BodyName};
use super::legacy_entry;
use super::provenance::Provenance;
use super::purge_log::Stamp;
use super::purges::{Effect, Target};
use super::rfc::vary::Vary;
use super::store::{CHUNK, Found, Grant, Query, Store, Stored, Want};
use super::subject::Subject;
use crate::redis::RedisError;
use crate::time::Instant;

/// What a request knows of its variant.
#[derive(Clone, Default)]
pub enum Known {
    #[default]
    Nothing,
    Entry(Rc<Entry>),
    /// The version in Redis is purged or damaged.
    Void(u64),
}

pub enum Answer {
    OtherVary(Vary),
    Variant(Known, Grant<Fill>),
}

impl Known {
    pub fn entry(&self) -> Option<&Rc<Entry>> {
        match self {
            Self::Entry(entry) => Some(entry),
            _ => None,
        }
    }

    fn version(&self) -> Option<u64> {
        match self {
            Self::Nothing => None,
            Self::Entry(entry) => Some(entry.version),
            Self::Void(version) => Some(*version),
        }
    }
}

impl Subject {
    /// Applies this gateway's purges since the entry's last check. Returns whether anything is left of it.
    pub(super) fn survives_notices(&self, entry: &Entry) -> bool {
        let (journal, check) = (&self.cache.journal, entry.check.get());
        let notice = journal.sync();
        let survives = notice == check.notice
            || entry.undergo(journal.effect(check.notice, || self.url(), &entry.tags));
        if survives {
            entry.check.set(Check { notice, ..check });
        } else {
            self.cache.local.remove(entry);
        }
        survives
    }

    /// Whether its last check is recent enough for a request that arrived at that time.
    pub(super) fn trusts(&self, entry: &Entry, arrived: Instant) -> bool {
        self.cache.store.is_none()
            || entry.check.get().time + self.cache.config.local_ttl.0 >= arrived
    }

    pub(super) fn check_now(&self) -> Check {
        Check { time: self.cache.runtime.now(), notice: self.cache.journal.sync() }
    }

    /// Reads the purge log if this worker's copy is too old to back a check made at `time`.
    /// Returns the time that the two together vouch for.
    pub(super) async fn read_log(
        &self,
        store: &Store,
        time: Instant,
        deadline: Instant,
    ) -> Result<Instant, RedisError> {
        let not_before = time - self.cache.config.local_ttl.0 / 4;
        let reached = store.log.catch_up(not_before, self.cache.journal.log_changed(), deadline);
        Ok(reached.await?.min(time))
    }

    /// One lookup. What is `known` is checked without moving its body; with `replace`, it is of no use.
    pub(super) async fn ask_redis(
        self: &Rc<Self>,
        store: &Store,
        variant: &Variant,
        known: &Known,
        (replace, want): (bool, Want),
        deadline: Instant,
    ) -> Result<Answer, RedisError> {
        let (mut check, key) = (self.check_now(), store.key(self.url()));
        let query = Query {
            key: &key,
            selector: self.selector,
            variant,
            alias: self.alias(variant, variant.vary.sole_favourite_language(self.headers())),
            have: known.version(),
            replace,
            want,
            caller: self.caller(),
            write: self.cache.journal.debt(|| Target::url(self.url())),
        };
        let (found, vouched) =
            join(store.look_up(query, deadline), self.read_log(store, check.time, deadline)).await;
        let (stored, grant) = match found? {
            Found::OtherVary(vary) => return Ok(Answer::OtherVary(vary)),
            Found::Variant(stored, grant) => (stored, grant),
        };
        // From here on, a claim is released however this ends.
        let grant = grant.map(|claim| Fill::claimed(self, variant, claim, store.log.stamp()));
        let sent = std::mem::replace(&mut check.time, vouched?);
        let now_known = match stored {
            None => Known::Nothing,
            Some(stored) => {
                let entry = match known {
                    _ if known.version() == Some(stored.version) => known.entry().cloned(),
                    _ => self.load(store, &key, variant, &stored, known, (sent, deadline)).await?,
                };
                match entry {
                    Some(entry) if self.passes(store, &entry, &stored, deadline).await? => {
                        entry.check.set(check);
                        Known::Entry(entry)
                    }
                    _ => Known::Void(stored.version),
                }
            }
        };
        // The write may have ended during this lookup, before Redis knew of it.
        if self.is_write_pending() {
            return Ok(Answer::Variant(Known::Nothing, Grant::WritePending));
        }
        if known.entry().map(|entry| entry.version) != now_known.entry().map(|entry| entry.version)
        {
            known.entry().inspect(|entry| self.cache.local.remove(entry));
            now_known.entry().inspect(|entry| self.cache.local.insert(entry));
        }
        let is_purged_since = now_known.entry().is_some_and(|entry| !self.survives_notices(entry));
        Ok(Answer::Variant(if is_purged_since { Known::Nothing } else { now_known }, grant))
    }

    /// `None` for bytes that are damaged, or that the rule no longer allows.
    async fn load(
        &self,
        store: &Store,
        key: &str,
        variant: &Variant,
        stored: &Stored,
        known: &Known,
        (sent, deadline): (Instant, Instant),
    ) -> Result<Option<Rc<Entry>>, RedisError> {
        let Some((mut facts, headers)) = head::decode(&stored.head) else { return Ok(None) };
        facts.age_ms = facts.age_ms.saturating_add(stored.stored_for.as_millis() as u64);
        let (rule, name) = (&self.rule.config, facts.body);
        let provenance = Provenance::decode(&stored.provenance, stored.version);
        if provenance.is_none() && !legacy_entry::is_safe_to_serve(self, facts.status, &headers) {
            return Ok(None);
        }
        let provenance = provenance.unwrap_or_default();
        let entry =
            Entry::new(self, variant.clone(), stored.version, facts, (headers, provenance), sent);
        let Some(mut entry) = entry.ok().filter(|_| name.length as usize <= rule.max_body.0) else {
            return Ok(None);
        };
        entry.body = match known.entry().filter(|known| known.facts.body == name) {
            Some(known) => known.body.clone(),
            None if name.length as usize <= CHUNK => Bytes::copy_from_slice(&stored.body),
            None => store.read_body(key, name, deadline).await?.into(),
        };
        Ok((BodyName::new(name.id, &entry.body) == name).then(|| Rc::new(entry)))
    }

    /// Applies the fleet's purges, and those that this gateway still owes Redis.
    async fn passes(
        &self,
        store: &Store,
        entry: &Entry,
        stored: &Stored,
        deadline: Instant,
    ) -> Result<bool, RedisError> {
        let (now, stamp): (_, Stamp) = (self.cache.runtime.now(), entry.facts.stamp);
        if !store.log.knows_epoch(stamp) {
            // Either the entry or this worker's copy is from before the log was lost.
            store.log.catch_up(now, 0, deadline).await?;
        }
        let soft_purge = stored.soft_purged_for.map(|ago| Effect::StaleSince(now - ago));
        let mut targets = entry.tags.iter().copied().chain([Target::everything()]);
        let journal = &self.cache.journal;
        Ok(!(journal.has_debts() && targets.any(|target| journal.debt(|| target).is_some()))
            && entry.undergo(soft_purge.unwrap_or(Effect::None))
            && entry.undergo(store.log.effect(stamp, self.url(), &entry.tags)))
    }
}
