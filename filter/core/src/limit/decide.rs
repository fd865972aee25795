//! Has a request's charges decided, all or none, and corrects them afterwards.

use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::{join, join_all};
use smallvec::SmallVec;

use super::Limiter;
use super::lease::Draw;
use super::ruling::{Entry, Grant, Keeper, Ruling};
use super::script::Verb;
use super::store::Store;
use crate::config::{Algorithm, Count, OnFailure};
use crate::redis::RedisError;
use crate::time::{Instant, UnixTime};

/// Lua can pass only so many keys to one command.
const MAX_STAGE: usize = 64;

/// The charges that one run of the script decides together.
type Stages<'a> = SmallVec<[&'a mut [Entry]; 4]>;

impl Limiter {
    /// Returns whether all were granted. If not, none stays charged. Ends within `patience`.
    pub(super) async fn decide(self: &Rc<Self>, entries: &mut [Entry], patience: Duration) -> bool {
        self.note_request();
        let is_admitted = match &self.store {
            None => self.decide_locally(entries.iter_mut()),
            Some(_) if self.denials.recall(entries) => false,
            Some(store) => self.decide_in_stages(store, entries, patience).await,
        };
        if is_admitted {
            entries.iter().for_each(|entry| self.keep_slot(entry));
        } else {
            entries.iter_mut().for_each(|entry| drop(self.refund(entry)));
        }
        is_admitted
    }

    async fn decide_in_stages(
        self: &Rc<Self>,
        store: &Rc<Store>,
        entries: &mut [Entry],
        patience: Duration,
    ) -> bool {
        let deadline = self.runtime.now() + patience;
        let mut stages = stages(entries, store.client.is_standalone());
        let (count, mut stopped_at) = (stages.len(), None);
        for (stage, number) in stages.iter_mut().zip(1..) {
            let Draw::Ask(lease) = store.leases.draw(stage) else { continue };
            // A sick shard must leave time for the stages after it.
            let deadline = if number < count { deadline - patience / 5 } else { deadline };
            if !Box::pin(self.ask(store, stage, lease, deadline)).await {
                stopped_at = Some(number);
                break;
            }
        }
        let Some(asked) = stopped_at else { return true };
        Box::pin(self.back_out(store, &mut stages, asked, deadline)).await;
        false
    }

    async fn ask(
        self: &Rc<Self>,
        store: &Rc<Store>,
        stage: &mut [Entry],
        lease: u64,
        deadline: Instant,
    ) -> bool {
        let asked = self.runtime.now();
        let result = store.rule_on(stage, Verb::Take { lease }, deadline).await;
        if result.is_ok() {
            self.retry_registry_read(store);
        }
        if let Ok(Some(index)) = result
            && let Some(Entry { charge, .. }) = stage.get(index)
        {
            self.note_short_ttl(&charge.rule, &charge.plan);
        }
        match result {
            Ok(_) if stage.iter().all(|entry| matches!(entry.ruling, Ruling::Granted(_))) => true,
            Ok(_) => {
                self.denials.remember(stage, asked);
                false
            }
            Err(error) => {
                if matches!(error, RedisError::Timeout | RedisError::Unavailable(_)) {
                    free_slots_in_doubt(store, stage);
                }
                self.fall_back(stage)
            }
        }
    }

    fn fall_back(&self, stage: &mut [Entry]) -> bool {
        for entry in stage.iter_mut() {
            match entry.charge.rule.limit.on_failure {
                Some(OnFailure::Open) => entry.ruling = Ruling::FailedOpen,
                Some(OnFailure::Local) => entry.is_fallback = true,
                Some(OnFailure::Closed) | None => entry.ruling = Ruling::FailedClosed,
            }
        }
        !stage.iter().any(Entry::stops_request)
            && self.decide_locally(stage.iter_mut().filter(|entry| entry.is_fallback))
    }

    /// Once one has no room, the others are only read, so that the wait covers them too.
    fn decide_locally<'a>(&self, entries: impl Iterator<Item = &'a mut Entry>) -> bool {
        let mut entries: SmallVec<[_; 4]> = entries.collect();
        entries.sort_by_key(|entry| turn(std::slice::from_ref(*entry)));
        let mut is_admitted = true;
        for entry in entries {
            self.local.rule_on(entry, is_admitted);
            is_admitted &= !entry.stops_request();
        }
        is_admitted
    }

    /// Refunds the stages that were asked, and reads the others, so that the wait covers them too.
    async fn back_out(
        &self,
        store: &Store,
        stages: &mut Stages<'_>,
        asked: usize,
        deadline: Instant,
    ) {
        let Some((taken, unasked)) = stages.split_at_mut_checked(asked) else { return };
        taken.iter_mut().for_each(|stage| store.leases.restore(stage));
        let entries = taken.iter_mut().flat_map(|stage| stage.iter_mut());
        let refunds = join_all(entries.filter_map(|entry| self.refund(entry)));
        let now = self.runtime.now();
        let peeks = unasked.iter_mut().filter(|_| now < deadline).map(async |stage| {
            if store.rule_on(stage, Verb::Peek, deadline).await.is_ok() {
                self.denials.remember(stage, now);
            }
        });
        self.runtime.timeout_at(deadline, join(refunds, join_all(peeks))).await;
    }

    pub(super) fn refund(&self, entry: &mut Entry) -> Option<oneshot::Receiver<()>> {
        let Ruling::Granted(grant) = entry.ruling else { return None };
        entry.ruling = Ruling::Uncharged;
        self.correct(entry, grant, 0)
    }

    /// Makes the charge stand at `cost`. For a slot, 0 frees it.
    pub(super) fn correct(
        &self,
        entry: &mut Entry,
        grant: Grant,
        cost: u64,
    ) -> Option<oneshot::Receiver<()>> {
        let charge = &entry.charge;
        let amount = cost.min(Count::MAX) as i64 - charge.cost as i64;
        if amount == 0 {
            return None;
        }
        let grant = self.slots.remove(charge.serial).unwrap_or(grant);
        self.denials.forget(charge.counter());
        if let Some(level) = &mut entry.level {
            level.used = level.used.saturating_add(amount);
        }
        match &self.store {
            Some(store) if grant.keeper == Keeper::Redis => {
                Some(store.adjust(charge, grant, amount))
            }
            _ => {
                self.local.adjust(charge, grant, amount);
                None
            }
        }
    }
}

fn stages(entries: &mut [Entry], is_standalone: bool) -> Stages<'_> {
    if is_standalone || entries.len() == 1 {
        return entries.chunks_mut(MAX_STAGE).collect();
    }
    entries.sort_by_key(|entry| entry.charge.subject);
    let mut stages: Stages = entries
        .chunk_by_mut(|one, other| one.charge.subject == other.charge.subject)
        .flat_map(|slot| slot.chunks_mut(MAX_STAGE))
        .collect();
    stages.sort_by_key(|stage| turn(stage));
    stages
}

/// The narrowest first, so that a noisy client is stopped before it draws on what others share.
/// A leaky bucket comes last, since a turn in its queue cannot always be given back.
fn turn(stage: &[Entry]) -> impl Ord + use<> {
    let charges = || stage.iter().map(|entry| &entry.charge);
    (
        charges().any(|charge| charge.rule.algorithm() == Algorithm::LeakyBucket),
        Reverse(charges().map(|charge| charge.rule.limit.key.len()).max()),
        charges().map(|charge| charge.plan.capacity / charge.cost.max(1)).min(),
    )
}

/// Redis may have granted them after all.
fn free_slots_in_doubt(store: &Rc<Store>, stage: &[Entry]) {
    let grant =
        Grant { keeper: Keeper::Redis, at: UnixTime::default(), mark: 1, delay: Duration::ZERO };
    for Entry { charge, .. } in stage {
        if charge.rule.algorithm() == Algorithm::Concurrency {
            drop(store.adjust(charge, grant, -1));
        }
    }
}
