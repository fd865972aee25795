//! The tier inside one worker. Its eviction policy keeps what is asked for twice through a scan of what is not.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use quick_cache::{Weighter, unsync};

use super::entry::Entry;
use super::rfc::storable::Caller;
use super::rfc::vary::Vary;
use super::url::Digest;
use crate::runtime::{Metric, Runtime};
use crate::time::Instant;

/// How long requests for a response that could not be stored go straight to the origin.
pub const UNCACHEABLE_FOR: Duration = Duration::from_secs(10);
const MAX_UNCACHEABLE: usize = 8192;

#[derive(Clone)]
struct BySize;

impl Weighter<Digest, Rc<Entry>> for BySize {
    fn weight(&self, _: &Digest, entry: &Rc<Entry>) -> u64 {
        entry.size() as u64
    }
}

pub struct Local {
    entries: RefCell<unsync::Cache<Digest, Rc<Entry>, BySize>>,
    /// By selector, where it is not empty.
    varies: RefCell<unsync::Cache<Digest, Vary>>,
    uncacheable: RefCell<unsync::Cache<(Digest, Caller), (u8, Instant)>>,
    bytes: Share,
    memory: Share,
}

impl Local {
    pub fn new(runtime: &Runtime, size: usize) -> Self {
        let items = (size / 2048).max(1024);
        Self {
            entries: RefCell::new(unsync::Cache::with_weighter(size as u64, BySize)),
            varies: RefCell::new(unsync::Cache::new(items)),
            uncacheable: RefCell::new(unsync::Cache::new(MAX_UNCACHEABLE)),
            bytes: Share::of(runtime.gauge("cache_local_bytes".to_owned())),
            memory: Share::of(runtime.gauge("wasm_memory_bytes".to_owned())),
        }
    }

    pub fn get(&self, variant: Digest) -> Option<Rc<Entry>> {
        self.entries.borrow().get(&variant).cloned()
    }

    pub fn insert(&self, entry: &Rc<Entry>) {
        let mut entries = self.entries.borrow_mut();
        if entries.capacity() > 0 {
            entries.insert(entry.variant.digest, entry.clone());
            self.bytes.set(entries.weight());
        }
        #[cfg(target_arch = "wasm32")]
        let pages = core::arch::wasm32::memory_size::<0>();
        #[cfg(not(target_arch = "wasm32"))]
        let pages = 0_usize;
        self.memory.set((pages as u64) << 16);
    }

    /// Leaves a newer entry for the same variant alone.
    pub fn remove(&self, entry: &Entry) {
        let mut entries = self.entries.borrow_mut();
        entries.remove_if(&entry.variant.digest, |held| held.version == entry.version);
        self.bytes.set(entries.weight());
    }

    pub fn vary(&self, selector: Digest) -> Vary {
        self.varies.borrow().get(&selector).cloned().unwrap_or_default()
    }

    pub fn set_vary(&self, selector: Digest, vary: &Vary) {
        let mut varies = self.varies.borrow_mut();
        if vary.is_empty() {
            varies.remove(&selector);
        } else {
            varies.insert(selector, vary.clone());
        }
    }

    /// How many of the last responses could not be stored.
    pub fn uncacheable_streak(&self, variant: Digest, caller: Caller, now: Instant) -> u8 {
        let uncacheable = self.uncacheable.borrow();
        uncacheable
            .get(&(variant, caller))
            .filter(|(_, until)| now < *until)
            .map_or(0, |mark| mark.0)
    }

    pub fn mark_uncacheable(&self, variant: Digest, caller: Caller, now: Instant) {
        let streak = self.uncacheable_streak(variant, caller, now).saturating_add(1);
        self.uncacheable.borrow_mut().insert((variant, caller), (streak, now + UNCACHEABLE_FOR));
    }

    pub fn mark_cacheable(&self, variant: Digest, caller: Caller) {
        self.uncacheable.borrow_mut().remove(&(variant, caller));
    }
}

/// This worker's part of a gauge that all workers add to.
struct Share {
    gauge: Metric,
    amount: Cell<u64>,
}

impl Share {
    fn of(gauge: Metric) -> Self {
        Self { gauge, amount: Cell::new(0) }
    }

    fn set(&self, amount: u64) {
        let before = self.amount.replace(amount);
        if before != amount {
            self.gauge.add(amount as i64 - before as i64);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}
