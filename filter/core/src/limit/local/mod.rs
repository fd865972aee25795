//! Counters that the workers of one Envoy process share: for `on_failure: local` and `redis: none`.
//!
//! Envoy never frees a shared key, so they live in a fixed number of sets. A counter leaves its set
//! only once it is back at rest, and subjects that find no room share one counter for each limit.

mod counter;
mod record;
mod slots;
#[cfg(test)]
mod tests;
mod tracks;

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::quality::FixedState;

use super::charge::Charge;
use super::plan::PlanTag;
use super::ruling::{Entry, Grant, Keeper, Reading};
use super::subject::digest;
use crate::config::{Algorithm, Config, OnFailure};
use crate::runtime::Runtime;
use crate::time::UnixTime;
use record::{Record, Records, Set};
use tracks::Tracks;

const SETS: u64 = 16_384;
const COUNTERS_IN_A_SET: usize = 32;

pub struct Local {
    runtime: Rc<Runtime>,
    namespace: u128,
    gateways: u64,
    /// Whether any limit can be decided here.
    is_used: bool,
    /// Secret, so that nobody can choose subjects that crowd another's set.
    salt: OnceCell<u64>,
}

impl Local {
    pub fn new(runtime: &Rc<Runtime>, config: &Config) -> Self {
        Self {
            runtime: runtime.clone(),
            namespace: digest(config.namespace.0.as_bytes()),
            gateways: config.redis.as_ref().map_or(1, |redis| redis.gateways.0),
            is_used: config.redis.is_none()
                || config.limits.iter().any(|limit| limit.on_failure == Some(OnFailure::Local)),
            salt: OnceCell::new(),
        }
    }

    /// Charges the entry if `may_take` and there is room. Otherwise it only reads.
    pub fn rule_on(&self, entry: &mut Entry, may_take: bool) {
        let now = self.runtime.wall_clock();
        let ruled = [Keeper::Local, Keeper::LocalOverflow].into_iter().find_map(|keeper| {
            let take = |records: &mut Records| self.take(records, &entry.charge, may_take, now);
            self.update(&entry.charge, keeper, now, take).map(|ruled| (keeper, ruled))
        });
        if let Some((keeper, (reading, is_granted))) = ruled {
            entry.record(reading, is_granted.then_some((keeper, now, 0)), self.runtime.now());
        }
    }

    /// Only reads. The reading's `mark` is the tag of the latest request's plan.
    pub fn inspect(&self, charge: &Charge) -> Reading {
        let now = self.runtime.wall_clock();
        let read = |records: &mut Records| Reading {
            mark: records.first().map_or(0, |record| record.tag.0),
            ..self.take(records, charge, false, now).0
        };
        let mut keepers = [Keeper::Local, Keeper::LocalOverflow].into_iter();
        keepers.find_map(|keeper| self.update(charge, keeper, now, read)).unwrap_or_default()
    }

    /// For a slot, any amount frees it.
    pub fn adjust(&self, charge: &Charge, grant: Grant, amount: i64) {
        let now = self.runtime.wall_clock();
        self.update(charge, grant.keeper, now, |records| match charge.rule.algorithm() {
            Algorithm::Concurrency => slots::release(records, grant),
            _ => Tracks::load(charge, self.gateways, records, now).adjust(amount as f64, grant),
        });
    }

    /// Returns the grant that now stands for the slot.
    pub fn renew_slot(&self, charge: &Charge, grant: Grant) -> Grant {
        let now = self.runtime.wall_clock();
        let renewed = self.update(charge, grant.keeper, now, |records| {
            let mark = slots::add(records, charge, now.as_micros());
            slots::release(records, grant);
            Grant { at: now, mark, ..grant }
        });
        renewed.unwrap_or(grant)
    }

    pub fn grant(&self, charge: &Charge, amount: u64) {
        let now = self.runtime.wall_clock();
        self.update(charge, Keeper::Local, now, |records| {
            Tracks::load(charge, self.gateways, records, now).grant(amount as f64);
        });
    }

    pub fn reset(&self, charge: &Charge) {
        self.update(charge, Keeper::Local, self.runtime.wall_clock(), Records::clear);
    }

    /// Keeps each counter until `get_lifetime` after its last write. That takes the limit's
    /// `short_identity` and the count as the whole fleet would have it.
    pub fn extend_lifetimes(&self, get_lifetime: impl Fn(u32, f64) -> Option<u64>) {
        if !self.is_used {
            return;
        }
        let now = self.runtime.wall_clock().as_micros();
        let extend = |bytes: Vec<u8>| {
            let records = bytes.as_chunks().0.iter().map(Record::from_bytes);
            let extended = records.fold(Vec::new(), |extended, mut record| {
                let count = record.current * self.gateways as f64;
                if let Some(lifetime) = get_lifetime(record.limit, count)
                    && record.kept_until() > now
                {
                    record.expires = record.expires.max(record.written.saturating_add(lifetime));
                }
                record.append_to(extended)
            });
            ((extended != bytes).then_some(extended), ())
        };
        (0..=SETS).for_each(|set| _ = self.runtime.update_shared(&set_key(set), extend));
    }

    fn take(
        &self,
        records: &mut Records,
        charge: &Charge,
        may_take: bool,
        now: UnixTime,
    ) -> (Reading, bool) {
        let ruled = match charge.rule.algorithm() {
            Algorithm::Concurrency => {
                slots::take(records, charge, self.gateways, may_take, now.as_micros())
            }
            _ => Tracks::load(charge, self.gateways, records, now).take(charge.cost, may_take),
        };
        let tag = charge.plan.tag();
        if may_take && tag != PlanTag::KEEP {
            records.iter_mut().for_each(|record| record.tag = tag);
        }
        ruled
    }

    /// `None` if the counter is not in its set and the set is full.
    fn update<T>(
        &self,
        charge: &Charge,
        keeper: Keeper,
        now: UnixTime,
        change: impl Fn(&mut Records) -> T,
    ) -> Option<T> {
        let (id, set, room) = if keeper == Keeper::LocalOverflow {
            (charge.rule.identity ^ self.namespace, SETS, usize::MAX)
        } else {
            let id = charge.counter().0 ^ self.namespace;
            (id, self.set_of(id), COUNTERS_IN_A_SET)
        };
        let (now, limit) = (now.as_micros(), charge.rule.short_identity());
        let update = |bytes: Vec<u8>| {
            let (mut set, mut own) = (Set::default(), Records::new());
            // A counter at rest gives way to a new one.
            for has_grace in [true, false] {
                (set, own) = Set::split(&bytes, id, |record| {
                    now < if has_grace { record.kept_until() } else { record.expires }
                });
                if !own.is_empty() || set.counter_count < room {
                    break;
                }
            }
            if own.is_empty() && set.counter_count >= room {
                return (None, None);
            }
            let before = own.clone();
            let result = change(&mut own);
            let append = |bytes, record: &Record| Record { id, limit, ..*record }.append_to(bytes);
            ((own != before).then(|| own.iter().fold(set.bytes, append)), Some(result))
        };
        self.runtime.update_shared(&set_key(set), update).flatten()
    }

    fn set_of(&self, id: u128) -> u64 {
        // Each worker has its own copy of the module, and all must agree.
        FixedState::with_seed(self.salt()).hash_one(id) % SETS
    }

    fn salt(&self) -> u64 {
        *self.salt.get_or_init(|| {
            let agree = |bytes: Vec<u8>| match bytes.try_into() {
                Ok(salt) => (None, u64::from_le_bytes(salt)),
                Err(_) => {
                    let salt = self.runtime.host().entropy() as u64;
                    (Some(salt.to_le_bytes().to_vec()), salt)
                }
            };
            self.runtime.update_shared("weir.local.1.salt", agree).unwrap_or(0)
        })
    }
}

/// The number is the version of the records' format.
fn set_key(set: u64) -> String {
    ["weir.local.2.", itoa::Buffer::new().format(set)].concat()
}
