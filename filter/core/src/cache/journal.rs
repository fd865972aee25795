//! Tells all workers of one gateway of a purge at once, through a ring in Envoy's shared data.
//!
//! A local hit reads only the ring's head, which is eight bytes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use quick_cache::unsync;
use serde::{Deserialize, Serialize};

use super::purges::{Effect, Purge, Purges, Target};
use super::url::Url;
use crate::runtime::Runtime;
use crate::time::Instant;

const RING: u64 = 4096;
/// The worker that owed an invalidation may have been shut down.
pub const LONGEST_DEBT: Duration = Duration::from_secs(600);
/// After a write with an unknown outcome, its URL is not stored for this long. As in `url.lua`.
const PENDING_WRITE_HOLD: Duration = Duration::from_secs(30);
/// Until this long after it, a response lasts at most half of the time since the write. As in `url.lua`.
const PENDING_WRITE_WINDOW: Duration = Duration::from_secs(600);
const MAX_PENDING_WRITES: usize = 16_384;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Notice {
    Purged(Purge),
    /// The write with this ID purged the target, but Redis has yet to hear of it.
    Owed(Target, u64),
    Settled(Target, u64),
    /// The origin may still commit a write to the target.
    WritePending(Target),
}

pub struct Journal {
    runtime: Rc<Runtime>,
    head_key: String,
    seen: Cell<u64>,
    /// The last notice that may have changed the Redis log.
    log_changed: Cell<u64>,
    purges: RefCell<Purges>,
    debts: RefCell<HashMap<Target, (u64, Instant)>>,
    next_pruning: Cell<Instant>,
    /// When the last write with an unknown outcome to each URL ended.
    pending_writes: RefCell<unsync::Cache<Target, Instant>>,
}

fn sequence_in(value: &[u8]) -> u64 {
    value.first_chunk().copied().map_or(0, u64::from_le_bytes)
}

impl Journal {
    pub fn new(runtime: &Rc<Runtime>, namespace: &str) -> Self {
        Self {
            runtime: runtime.clone(),
            head_key: format!("weir.cache1.{namespace}"),
            seen: Cell::new(0),
            log_changed: Cell::new(0),
            purges: RefCell::default(),
            debts: RefCell::default(),
            next_pruning: Cell::default(),
            pending_writes: RefCell::new(unsync::Cache::new(MAX_PENDING_WRITES)),
        }
    }

    pub fn publish(&self, notice: Notice) {
        let record =
            postcard::to_allocvec(&(notice, self.runtime.now().as_micros())).unwrap_or_default();
        // The slot is written before the head names it. Whoever finds it taken moves the head on, and tries the next.
        loop {
            let sequence = self.head() + 1;
            let advance = |key: &str, rest: &[u8]| {
                self.runtime.update_shared(key, |old| {
                    let is_ours = sequence_in(&old) < sequence;
                    (is_ours.then(|| [&sequence.to_le_bytes(), rest].concat()), is_ours)
                })
            };
            let is_written = advance(&self.slot_key(sequence), &record);
            if advance(&self.head_key, &[]).is_none() || is_written != Some(false) {
                return;
            }
        }
    }

    /// Catches up, and returns the number of the last notice.
    pub fn sync(&self) -> u64 {
        let (seen, head) = (self.seen.get(), self.head());
        if head > seen {
            self.seen.set(head);
            let oldest = head.saturating_sub(RING);
            if seen < oldest {
                self.lose_through(oldest);
            }
            (seen.max(oldest) + 1..=head).for_each(|sequence| self.read(sequence));
        }
        self.seen.get()
    }

    pub fn log_changed(&self) -> u64 {
        self.log_changed.get()
    }

    pub fn effect<'a>(&self, since: u64, url: impl FnOnce() -> &'a Url, tags: &[Target]) -> Effect {
        let purges = self.purges.borrow();
        if since >= purges.latest() { Effect::None } else { purges.effect(since, url(), tags) }
    }

    /// The ID of the last write to `target` of which Redis may not have heard.
    pub fn debt(&self, target: impl FnOnce() -> Target) -> Option<u64> {
        self.has_debts().then(|| self.debts.borrow().get(&target()).map(|(id, _)| *id))?
    }

    /// Whether a response for `url` must not be stored, since the origin may still commit a write to it.
    pub fn is_write_pending<'a>(&self, url: impl FnOnce() -> &'a Url) -> bool {
        !self.pending_writes.borrow().is_empty()
            && self
                .get_time_since_pending_write(url())
                .is_some_and(|elapsed| elapsed < PENDING_WRITE_HOLD)
    }

    /// Returns when a response for `url` that is stored now must expire, if a recent write has an unknown outcome.
    pub fn get_expiry_after_pending_write(&self, url: &Url) -> Option<Instant> {
        let elapsed = self.get_time_since_pending_write(url)?;
        (elapsed < PENDING_WRITE_WINDOW).then(|| self.runtime.now() + elapsed / 2)
    }

    fn get_time_since_pending_write(&self, url: &Url) -> Option<Duration> {
        self.pending_writes.borrow().get(&Target::url(url)).map(|time| self.runtime.now() - *time)
    }

    pub fn has_debts(&self) -> bool {
        let mut debts = self.debts.borrow_mut();
        if !debts.is_empty() && self.runtime.now() >= self.next_pruning.get() {
            debts.retain(|_, (_, until)| self.runtime.now() < *until);
            self.next_pruning.set(self.runtime.now() + Duration::from_secs(1));
        }
        !debts.is_empty()
    }

    fn read(&self, sequence: u64) {
        let (slot, _) = self.runtime.host().shared(&self.slot_key(sequence)).unzip();
        let record = slot.as_deref().and_then(|slot| slot.strip_prefix(&sequence.to_le_bytes()));
        let Some((notice, micros)) = record.and_then(|record| postcard::from_bytes(record).ok())
        else {
            return self.lose_through(sequence);
        };
        let time = Instant::from_micros(micros);
        let mut debts = self.debts.borrow_mut();
        let purge = match notice {
            Notice::Purged(purge) => purge,
            Notice::Owed(target, id) => {
                debts.insert(target, (id, time + LONGEST_DEBT));
                Purge { target, soft: false }
            }
            Notice::WritePending(target) => {
                return self.pending_writes.borrow_mut().insert(target, time);
            }
            Notice::Settled(target, id) => {
                if debts.get(&target).is_some_and(|(owed, _)| *owed == id) {
                    debts.remove(&target);
                }
                return;
            }
        };
        if !matches!(purge.target, Target::Url(_)) {
            self.log_changed.set(sequence);
        }
        self.purges.borrow_mut().record(sequence, purge, time);
    }

    fn lose_through(&self, sequence: u64) {
        self.purges.borrow_mut().forget_through(sequence);
        self.debts.borrow_mut().clear();
        self.log_changed.set(sequence);
    }

    fn head(&self) -> u64 {
        self.runtime.host().shared(&self.head_key).map_or(0, |(value, _)| sequence_in(&value))
    }

    fn slot_key(&self, sequence: u64) -> String {
        format!("{}.{}", self.head_key, sequence % RING)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;
    use crate::testing::FakeHost;

    #[test]
    fn a_worker_hears_of_anothers_purges_and_distrusts_all_if_it_missed_some() {
        let host = FakeHost::new();
        let [writer, reader] = [(); 2].map(|()| Journal::new(&Runtime::new(host.clone()), "weir"));
        let (written, other) = (Url::new("a", b"/written"), Url::new("a", b"/other"));
        writer.publish(Notice::Owed(Target::url(&written), 7));
        assert_eq!(reader.sync(), 1);
        assert_eq!(reader.debt(|| Target::url(&written)), Some(7));
        assert_eq!(
            [&written, &other].map(|url| reader.effect(0, || url, &[])),
            [Effect::Gone, Effect::None]
        );

        (0..=RING).for_each(|_| writer.publish(Notice::Settled(Target::url(&written), 7)));
        reader.sync();
        assert_eq!((reader.effect(1, || &other, &[]), reader.has_debts()), (Effect::Gone, false));
    }
}
