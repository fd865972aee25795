//! Each algorithm as plainly as it can be said: a function of all the charges so far.

use std::time::Duration;

use weir_core::time::{UnixTime, micros};

/// A bucket is stored in 65,536ths, rounded up each time.
pub const ROUNDING: f64 = 0.002;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Algorithm {
    TokenBucket,
    FixedWindow,
    SlidingWindow,
    SlidingLog,
}

#[derive(Clone, Debug)]
struct Charge {
    at: UnixTime,
    amount: f64,
    /// When some of it was given back, and how much.
    refund: Option<(UnixTime, f64)>,
}

#[derive(Clone, Debug)]
pub struct Model {
    pub algorithm: Algorithm,
    pub capacity: u64,
    pub count: u64,
    pub period: Duration,
    charges: Vec<Charge>,
}

impl Model {
    pub fn new(algorithm: Algorithm, capacity: u64, count: u64, period: Duration) -> Self {
        Self { algorithm, capacity, count, period, charges: Vec::new() }
    }

    /// Returns the charge's number.
    pub fn charge(&mut self, at: UnixTime, amount: u64) -> usize {
        self.charges.push(Charge { at, amount: amount as f64, refund: None });
        self.charges.len() - 1
    }

    /// A charge that another plan may have admitted. It can empty a bucket, but puts it in no debt.
    pub fn charge_without_debt(&mut self, at: UnixTime, amount: u64) {
        let mut amount = amount as f64;
        if self.algorithm == Algorithm::TokenBucket {
            amount = amount.min(self.capacity as f64 - self.used(at).0);
        }
        self.charges.push(Charge { at, amount, refund: None });
    }

    /// A lower cost is as if it had been known at once. The rest of a higher one is charged now.
    pub fn settle(&mut self, charge: usize, now: UnixTime, cost: u64) {
        let (charge, mut cost) = (&mut self.charges[charge], cost as f64);
        if self.algorithm == Algorithm::SlidingLog {
            cost = cost.min(self.capacity as f64);
        }
        match cost - charge.amount {
            ..0.0 => charge.refund = Some((now, charge.amount - cost)),
            more => drop(self.charge(now, more as u64)),
        }
    }

    /// The least and the most that the counter may stand at. They differ only for a bucket, which
    /// does not remember enough to undo a charge exactly.
    pub fn used(&self, now: UnixTime) -> (f64, f64) {
        let settled =
            |charge: &Charge| charge.amount - charge.refund.map_or(0.0, |(_, refund)| refund);
        let period = micros(self.period);
        let windows_ago =
            |charge: &Charge| now.as_micros() / period - charge.at.as_micros() / period;
        let elapsed = (now.as_micros() % period) as f64 / period as f64;
        let weight = |charge: &Charge| match (self.algorithm, windows_ago(charge)) {
            (Algorithm::SlidingLog, _) => f64::from(now - charge.at < self.period),
            (_, 0) => 1.0,
            (Algorithm::SlidingWindow, 1) => 1.0 - elapsed,
            _ => 0.0,
        };
        if self.algorithm != Algorithm::TokenBucket {
            let used = self.charges.iter().map(|charge| settled(charge) * weight(charge)).sum();
            return (used, used);
        }
        let ideal = self.charges.iter().map(|charge| (charge.at, settled(charge)));
        let cautious = self.charges.iter().flat_map(|charge| {
            let refund = charge
                .refund
                .map(|(at, refund)| (at, (self.refill(at - charge.at) - refund).min(0.0)));
            [(charge.at, charge.amount)].into_iter().chain(refund)
        });
        (self.bucket(ideal.collect(), now), self.bucket(cautious.collect(), now))
    }

    fn bucket(&self, mut changes: Vec<(UnixTime, f64)>, now: UnixTime) -> f64 {
        changes.sort_by_key(|(time, _)| *time);
        let (mut used, mut last) = (0.0_f64, UnixTime::default());
        for (time, change) in changes.into_iter().chain([(now, 0.0)]) {
            used = ((used - self.refill(time - last)).max(0.0) + change).max(0.0);
            last = time;
        }
        used
    }

    fn refill(&self, time: Duration) -> f64 {
        self.count as f64 * time.div_duration_f64(self.period)
    }
}
