//! What a worker knows of one Redis primary.

use std::cell::RefCell;

use foldhash::HashMap;

use super::RedisError;
use super::breaker::Breaker;
use super::clock::Clock;
use crate::runtime::{Metric, Runtime};

pub struct Shard {
    pub number: usize,
    pub clock: Clock,
    pub(super) breaker: Breaker,
    /// Open while the shard is too slow for responses to wait for its shadow decisions.
    pub shadow_breaker: Breaker,
    pub(super) latency: Metric,
    pub(super) commands: Metric,
    pub(super) retries: Metric,
    pub(super) breaker_trips: Metric,
    /// `redis.<role>.shard.<number>`
    metric_prefix: String,
    errors: RefCell<HashMap<&'static str, Metric>>,
}

impl Shard {
    pub(super) fn new(runtime: &Runtime, role: &str, number: usize) -> Self {
        let prefix = format!("redis.{role}.shard.{number}");
        Self {
            number,
            clock: Clock::new(runtime.now(), runtime.wall_clock()),
            breaker: Breaker::default(),
            shadow_breaker: Breaker::default(),
            latency: runtime.histogram(format!("{prefix}.script_latency_us")),
            commands: runtime.counter(format!("{prefix}.script_runs")),
            retries: runtime.counter(format!("{prefix}.retries")),
            breaker_trips: runtime.counter(format!("{prefix}.breaker_trips")),
            metric_prefix: prefix,
            errors: RefCell::default(),
        }
    }

    pub fn breaker_is_open(&self) -> bool {
        self.breaker.is_open()
    }

    pub(super) fn count_error(&self, runtime: &Runtime, error: &RedisError) {
        let define =
            || runtime.counter(format!("{}.reason.{}.errors", self.metric_prefix, error.reason()));
        self.errors.borrow_mut().entry(error.reason()).or_insert_with(define).increment();
    }
}
