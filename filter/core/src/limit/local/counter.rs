//! The algorithms, for one process's share of a limit. A sliding log counts as a sliding window.

use std::time::Duration;

use super::record::Record;
use crate::config::Algorithm::{self, *};
use crate::limit::calendar::Edge;
use crate::limit::charge::Charge;
use crate::limit::plan::Plan;
use crate::limit::ruling::Reading;
use crate::time::{UnixTime, micros};

const DAY: f64 = 86_400e6;
const GRANT_LIFETIME: f64 = DAY;
const MAX_DEBT_IN_BURSTS: f64 = 10.0;

/// One track of a counter, brought up to the present.
pub struct Counter {
    record: Record,
    algorithm: Algorithm,
    cost: f64,
    capacity: f64,
    /// For each microsecond.
    rate: f64,
    /// The present window's start and length.
    starts: u64,
    length: u64,
    now: u64,
}

impl Counter {
    /// A `stored` record that is not current may be another plan's.
    pub fn load(
        charge: &Charge,
        plan: &Plan,
        gateways: u64,
        stored: Option<Record>,
        now: UnixTime,
    ) -> Self {
        let edge = Edge::near(&charge.rule.limit, plan.period, now);
        // Workers read the clock before they take their turn at a record.
        let now = now.as_micros().max(stored.map_or(0, |record| record.written));
        let (starts, length) = edge.window(now);
        let (algorithm, cost, share) =
            (charge.rule.algorithm(), charge.cost as f64, gateways as f64);
        let rate = plan.count as f64 / micros(plan.period.length()) as f64 / share;
        let capacity = plan.capacity_for(&charge.rule.limit, charge.cost);
        let capacity = match algorithm {
            LeakyBucket => (capacity - cost) / share + cost,
            // A share too small for one request would refuse them all.
            _ => (capacity / share).max(cost),
        };
        let record = stored.and_then(|mut record| match algorithm {
            TokenBucket | LeakyBucket if record.current > 0.0 => {
                if !record.is_current {
                    // What exceeds this capacity lasts no longer than it would have under its own plan.
                    let lifetime = record.expires.saturating_sub(record.written) as f64;
                    record.current = record.current.min(capacity.max(lifetime * rate));
                    record.excess = 0.0;
                }
                let current = record.current - (now - record.written) as f64 * rate;
                (current > 0.0).then_some(Record { current, ..record })
            }
            FixedWindow | SlidingWindow | SlidingLog => {
                let is_previous = record.written < starts;
                if record.born >= if is_previous { starts.saturating_sub(length) } else { starts } {
                    // Counting began in the window of the last write, so `other` is from a shorter period.
                    (record.current, record.other) = (record.current + record.other, 0.0);
                }
                if !is_previous {
                    return Some(record);
                }
                let still_counts = algorithm != FixedWindow && record.written + length >= starts;
                still_counts.then_some(Record { current: 0.0, other: record.current, ..record })
            }
            _ => Some(record),
        });
        let record = Record {
            track: plan.track,
            grace_seconds: plan.grace_period().as_secs() as u8,
            is_current: true,
            written: now,
            ..record.unwrap_or(Record { born: now, ..Record::default() })
        };
        Self { record, algorithm, cost, capacity, rate, starts, length, now }
    }

    pub fn take(&mut self, may_take: bool) -> (Reading, bool) {
        let has_room = self.used() + self.cost <= self.capacity;
        if has_room && may_take {
            self.add(self.cost);
        }
        let duration = |micros: f64| Duration::from_micros(micros.ceil() as u64);
        let reading = Reading {
            used: self.used().ceil() as i64,
            until_full: duration(self.until_full()),
            wait: duration(if has_room { 0.0 } else { self.wait().max(1.0) }),
            mark: self.record.other as i64,
            queue: duration((self.record.current - self.cost) / self.rate),
        };
        (reading, has_room && may_take)
    }

    /// Refunds `amount` of a charge. `mark` is `None` for another plan's. Returns false if a leaky bucket refuses.
    pub fn undo(&mut self, mut amount: f64, charged_at: UnixTime, mark: Option<i64>) -> bool {
        let record = &mut self.record;
        if record.began_after(charged_at) {
            return self.algorithm != LeakyBucket;
        }
        if mark.is_none() {
            let from_excess = amount.min(record.excess);
            (amount, record.excess) = (amount - from_excess, record.excess - from_excess);
        }
        let charged_at = charged_at.as_micros();
        let not_refilled = amount - self.now.saturating_sub(charged_at) as f64 * self.rate;
        let charged_since =
            mark.map(|mark| record.other - mark as f64).filter(|since| *since >= 0.0);
        let refund = match self.algorithm {
            TokenBucket if record.current < 0.0 => amount,
            TokenBucket => {
                let least_lacked = charged_since.map_or(0.0, |since| record.current - since);
                not_refilled.max(least_lacked.min(amount)).min(record.current).max(0.0)
            }
            LeakyBucket if mark.is_none() => not_refilled.min(record.current).max(0.0),
            LeakyBucket if charged_since.is_some_and(|since| since < 1.0) => {
                amount.min(record.current)
            }
            LeakyBucket => return false,
            FixedWindow | SlidingWindow | SlidingLog if charged_at >= self.starts => amount,
            SlidingWindow | SlidingLog if charged_at + self.length >= self.starts => {
                record.other = (record.other - amount).max(0.0);
                0.0
            }
            _ => 0.0,
        };
        record.current -= refund;
        true
    }

    pub fn grant(&mut self, amount: f64) {
        self.record.current = self.subtract_grant(self.record.current, amount);
    }

    /// Grants `amount` in a record of another track.
    pub fn grant_stored(&self, record: &mut Record, amount: f64) {
        record.current = self.subtract_grant(record.current, amount);
    }

    fn subtract_grant(&self, count: f64, amount: f64) -> f64 {
        (count - amount).max(if self.algorithm == LeakyBucket { 0.0 } else { f64::MIN })
    }

    pub fn save(self) -> Record {
        let lifetime = match self.algorithm {
            TokenBucket if self.record.current < 0.0 => GRANT_LIFETIME,
            _ => self.until_full(),
        };
        Record { expires: self.now.saturating_add(lifetime.ceil() as u64), ..self.record }
    }

    pub fn add(&mut self, mut amount: f64) {
        if self.is_bucket() {
            let max_debt = (MAX_DEBT_IN_BURSTS * self.capacity).max(DAY * self.rate);
            amount = amount.min((self.capacity + max_debt - self.record.current).floor().max(0.0));
            self.record.other += amount;
        }
        self.record.current += amount;
    }

    /// Adds another plan's charge. That can empty a bucket, but puts it in no debt.
    pub fn add_shared(&mut self, amount: f64) {
        let room = if self.is_bucket() { self.capacity - self.record.current } else { amount };
        let added = amount.min(room).max(0.0);
        self.record.excess += amount - added;
        self.add(added);
    }

    fn is_bucket(&self) -> bool {
        matches!(self.algorithm, TokenBucket | LeakyBucket)
    }

    fn left_of_window(&self) -> f64 {
        (self.starts + self.length).saturating_sub(self.now) as f64
    }

    pub fn used(&self) -> f64 {
        let Record { current, other, .. } = self.record;
        match self.algorithm {
            SlidingWindow | SlidingLog => {
                current + other * self.left_of_window() / self.length as f64
            }
            _ => current,
        }
    }

    fn wait(&self) -> f64 {
        let (Record { current, other, .. }, length) = (self.record, self.length as f64);
        let allowed = self.capacity - self.cost;
        match self.algorithm {
            TokenBucket | LeakyBucket => (current - allowed) / self.rate,
            SlidingWindow | SlidingLog if current <= allowed => {
                self.left_of_window() - length * (allowed - current) / other
            }
            SlidingWindow | SlidingLog => {
                self.left_of_window() + length * (1.0 - allowed / current)
            }
            FixedWindow | Concurrency => self.left_of_window(),
        }
    }

    fn until_full(&self) -> f64 {
        match self.algorithm {
            TokenBucket | LeakyBucket => self.record.current.max(0.0) / self.rate,
            SlidingWindow | SlidingLog if self.record.current > 0.0 => {
                self.left_of_window() + self.length as f64
            }
            _ => self.left_of_window(),
        }
    }
}
