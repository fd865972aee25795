//! The amounts that apply to a request, and the track of a counter that they are checked against.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use crate::config::{Algorithm, Count, Limit, Period, Rate};
use crate::time::micros;

const DEFAULT_SLOT_TTL: Duration = Duration::from_secs(30);
pub const MIN_GRACE_PERIOD: Duration = Duration::from_secs(1);
const MAX_GRACE_PERIOD: Duration = Duration::from_secs(10);
/// The numbers from here on are those of runtime overrides.
const FIRST_TEMPORARY_NUMBER: u32 = 1 << 31;
const TAG_NUMBER_BITS: u32 = 24;

/// The amounts that apply to a request: the limit's own, or an override's.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// 0 for the limit's own, then the overrides from 1, then temporary ones.
    pub number: u32,
    /// Plans with the same track ID have the same count at all times: they have the same windows,
    /// or the same refill rate. It is stored, and never 0.
    pub track: u32,
    /// The most that can be spent at once.
    pub capacity: u64,
    pub count: u64,
    /// For `concurrency`, how long a slot lasts unless it is renewed.
    pub period: Period,
}

/// Names a configured plan in a counter: a hash of its amounts, and its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PlanTag(pub i64);

impl PlanTag {
    /// Leaves the stored tag as it is.
    pub const KEEP: Self = Self(-1);

    pub fn number(self) -> u32 {
        (self.0 & ((1 << TAG_NUMBER_BITS) - 1)) as u32
    }

    pub fn has_same_amounts(self, other: Self) -> bool {
        self.0 >> TAG_NUMBER_BITS == other.0 >> TAG_NUMBER_BITS
    }
}

impl Plan {
    /// `None` for `unlimited`.
    pub(super) fn new(
        limit: &Limit,
        number: u32,
        rate: Option<Rate>,
        burst: Option<Count>,
        max: Option<Count>,
    ) -> Option<Self> {
        let slot_ttl = limit.slot_ttl.map_or(DEFAULT_SLOT_TTL, |ttl| ttl.0);
        let (count, period) = match rate {
            Some(Rate::Per(count, period)) => (count, period),
            _ => (max?.0, Period::Exactly(slot_ttl)),
        };
        let (capacity, track) =
            (burst.map_or(count, |burst| burst.0), hash_track(limit, count, period));
        Some(Self { number, track, capacity, count, period })
    }

    /// What accrues in `duration`.
    pub fn accrued(&self, duration: Duration) -> f64 {
        self.count as f64 * micros(duration) as f64 / micros(self.period.length()) as f64
    }

    /// How long `amount` takes to accrue.
    pub fn time_for(&self, amount: f64) -> Duration {
        let time = amount * micros(self.period.length()) as f64 / self.count as f64;
        Duration::from_micros(time as u64)
    }

    /// The highest count that admits a request of `cost`. For a leaky bucket, the queue and the request being served.
    pub fn capacity_for(&self, limit: &Limit, cost: u64) -> f64 {
        limit.max_wait.map_or(self.capacity as f64, |wait| self.accrued(wait.0) + cost as f64)
    }

    /// How long one unit counts, in microseconds: a bucket's time to refill it, or the period.
    pub fn unit_lifetime(&self, limit: &Limit) -> f64 {
        let divisor = if is_bucket(limit) { self.count } else { 1 };
        micros(self.period.length()) as f64 / divisor as f64
    }

    /// How long a counter that is not in debt can take to be back at rest after a write.
    pub fn max_lifetime(&self, limit: &Limit) -> Duration {
        const HOUR: Duration = Duration::from_secs(3600);
        match (limit.algorithm(), self.period) {
            _ if is_bucket(limit) => {
                self.time_for(self.capacity_for(limit, limit.cost.reserve.default.0))
            }
            // Months of 31 days, and the day on which summer time ends.
            (Algorithm::FixedWindow, Period::Months(_)) => self.period.length() / 30 * 31 + HOUR,
            (Algorithm::FixedWindow, Period::Days(_)) => self.period.length() + HOUR,
            (Algorithm::SlidingWindow | Algorithm::SlidingLog, _) => self.period.length() * 2,
            _ => self.period.length(),
        }
    }

    /// How long a counter is kept after it is back at rest, as `get_grace` in `run.lua` has it.
    pub fn grace_period(&self) -> Duration {
        match self.period.length() {
            period if period <= MIN_GRACE_PERIOD => MIN_GRACE_PERIOD,
            period => MAX_GRACE_PERIOD.min(period * 2),
        }
    }

    /// Whether this plan can need a counter for longer than one whose `unit_lifetime` is `other`.
    pub fn outlasts(&self, limit: &Limit, other: f64) -> bool {
        let own = self.unit_lifetime(limit);
        match (limit.algorithm(), self.period) {
            (Algorithm::Concurrency, _) => false,
            // A shorter window ends later than a longer one, unless their boundaries coincide.
            (Algorithm::FixedWindow, Period::Days(_) | Period::Months(_)) => true,
            (Algorithm::FixedWindow | Algorithm::SlidingWindow, _) => other % own != 0.0,
            _ => own > other,
        }
    }

    pub fn tag(&self) -> PlanTag {
        match self.number {
            0 => PlanTag::default(),
            FIRST_TEMPORARY_NUMBER.. => PlanTag::KEEP,
            number => {
                let amounts = [self.track.into(), self.count, self.capacity].map(u64::to_le_bytes);
                let hash = xxh3_64(amounts.as_flattened()) >> 40;
                PlanTag((hash << TAG_NUMBER_BITS | u64::from(number)) as i64)
            }
        }
    }
}

pub fn is_bucket(limit: &Limit) -> bool {
    matches!(limit.algorithm(), Algorithm::TokenBucket | Algorithm::LeakyBucket)
}

fn hash_track(limit: &Limit, count: u64, period: Period) -> u32 {
    let length = micros(period.length());
    let zone = limit.timezone.as_ref().and_then(|zone| zone.0.iana_name()).unwrap_or("UTC");
    let text = match (limit.algorithm(), period) {
        _ if is_bucket(limit) => format!("{count}/{length}"),
        (Algorithm::FixedWindow, Period::Days(days)) => format!("{days}d {zone}"),
        (Algorithm::FixedWindow, Period::Months(months)) => format!("{months}mo {zone}"),
        _ => length.to_string(),
    };
    xxh3_64(text.as_bytes()) as u32 | 1
}
