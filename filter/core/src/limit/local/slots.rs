//! Local concurrency slots. Each has its own expiry, which only its holder renews.
//!
//! Expiries are rounded down to a step, and a record counts the slots of one step. A counter's size
//! therefore does not grow with `max`. A grant's `mark` is its slot's expiry.

use std::time::Duration;

use super::record::{Record, Records};
use crate::limit::charge::Charge;
use crate::limit::ruling::{Grant, Reading};
use crate::time::micros;

const STEPS_PER_TTL: u64 = 16;

/// Returns the reading, and whether a slot was granted.
pub fn take(
    records: &mut Records,
    charge: &Charge,
    gateways: u64,
    may_take: bool,
    now: u64,
) -> (Reading, bool) {
    let held_count: f64 = records.iter().map(|record| record.current).sum();
    let has_room = held_count + 1.0 <= (charge.capacity() / gateways as f64).max(1.0);
    let is_granted = has_room && may_take;
    let first_expiry = records.iter().map(|record| record.expires).min().filter(|_| !has_room);
    let reading = Reading {
        used: held_count as i64 + i64::from(is_granted),
        wait: Duration::from_micros(first_expiry.map_or(0, |expiry| expiry.saturating_sub(now))),
        mark: if is_granted { add(records, charge, now) } else { 0 },
        ..Reading::default()
    };
    (reading, is_granted)
}

/// Adds a slot whether or not there is room. Returns its expiry.
pub fn add(records: &mut Records, charge: &Charge, now: u64) -> i64 {
    let ttl = micros(charge.plan.period.length());
    let expires = now + ttl - (now + ttl) % (ttl / STEPS_PER_TTL).max(1);
    let tag = records.first().map(|record| record.tag).unwrap_or_default();
    match records.iter_mut().find(|record| record.expires == expires) {
        Some(record) => record.current += 1.0,
        None => records.push(Record { expires, tag, born: now, current: 1.0, ..Record::default() }),
    }
    expires as i64
}

/// Does nothing if the slot has expired, or its counter was reset.
pub fn release(records: &mut Records, grant: Grant) {
    for record in records.iter_mut() {
        if record.expires as i64 == grant.mark && !record.began_after(grant.at) {
            record.current -= 1.0;
        }
    }
    records.retain(|record| record.current > 0.0);
}
