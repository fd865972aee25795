//! A cache rule at work, with its metrics.

use std::cell::RefCell;
use std::rc::Rc;

use super::known_ids::KnownIds;
use super::reason::Reason;
use super::store::Store;
use crate::config::Mode;
use crate::config::cache::CacheRule;
use crate::runtime::{Metric, Runtime};

/// What became of a request. It names the metric and the filter state `weir.cache`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    LocalHit,
    RedisHit,
    /// Served by the fetch or the lookup of another request.
    Collapsed,
    Stale,
    Revalidated,
    Miss,
    Bypass,
    UnknownId,
    ShadowHit,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::LocalHit => "local_hit",
            Self::RedisHit => "redis_hit",
            Self::Collapsed => "collapsed",
            Self::Stale => "stale",
            Self::Revalidated => "revalidated",
            Self::Miss => "miss",
            Self::Bypass => "bypass",
            Self::UnknownId => "unknown_id",
            Self::ShadowHit => "shadow_hit",
        }
    }
}

pub struct Rule {
    /// The position in `cache.rules`.
    pub index: usize,
    pub config: CacheRule,
    pub mode: Mode,
    pub known_ids: Option<KnownIds>,
    pub requests: Counters,
    pub fills: Counters,
    pub refreshes: Counters,
    /// The time that a request spent on anything but a local hit.
    pub wait: Metric,
    not_stored: Counters,
}

impl Rule {
    pub fn new(
        runtime: &Rc<Runtime>,
        index: usize,
        config: &CacheRule,
        mode: Mode,
        store: Option<&Rc<Store>>,
    ) -> Self {
        let counters = |tag, metric| Counters {
            runtime: runtime.clone(),
            prefix: format!("rule.{}.{tag}", config.name),
            metric,
            by_value: RefCell::default(),
        };
        Self {
            index,
            mode: config.mode.min(mode),
            known_ids: store.and_then(|store| KnownIds::new(store, config)),
            requests: counters("outcome", "cache_requests"),
            fills: counters("outcome", "cache_fills"),
            refreshes: counters("outcome", "cache_refreshes"),
            not_stored: counters("reason", "cache_not_stored"),
            wait: runtime.histogram(format!("rule.{}.cache_wait_us", config.name)),
            config: config.clone(),
        }
    }

    pub fn count_not_stored(&self, reason: Reason) {
        self.not_stored.count(reason.name());
    }
}

/// One counter for each value of a tag.
pub struct Counters {
    runtime: Rc<Runtime>,
    prefix: String,
    metric: &'static str,
    by_value: RefCell<Vec<(&'static str, Metric)>>,
}

impl Counters {
    pub fn count(&self, value: &'static str) {
        let mut counters = self.by_value.borrow_mut();
        if let Some((_, counter)) = counters.iter().find(|(known, _)| *known == value) {
            return counter.increment();
        }
        let counter = self.runtime.counter(format!("{}.{value}.{}", self.prefix, self.metric));
        counter.increment();
        counters.push((value, counter));
    }
}
