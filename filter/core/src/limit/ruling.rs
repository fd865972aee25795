//! What became of a charge.

use std::time::Duration;

use super::charge::Charge;
use crate::config::Algorithm;
use crate::time::{Instant, UnixTime};

/// A charge and its ruling.
#[derive(Clone)]
pub struct Entry {
    pub charge: Charge,
    pub ruling: Ruling,
    /// `None` where no figure would be true.
    pub level: Option<Level>,
    /// Redis failed, and this process decided in its place.
    pub is_fallback: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ruling {
    /// Not asked, refunded, or with room but beside a limit that had none.
    Uncharged,
    /// Charged, and open to correction.
    Granted(Grant),
    /// Charged for good.
    Settled,
    Blocked {
        retry_at: Instant,
    },
    FailedOpen,
    FailedClosed,
}

/// How a counter stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Level {
    /// Negative after an operator's grant.
    pub used: i64,
    pub full_at: Instant,
}

/// What a later correction needs to know.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grant {
    pub keeper: Keeper,
    /// By the keeper's clock.
    pub at: UnixTime,
    /// Means something to the algorithm that gave it.
    pub mark: i64,
    /// How long a leaky bucket holds the request back.
    pub delay: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeper {
    Redis,
    Local,
    /// The local table had no room for the subject.
    LocalOverflow,
}

/// What a keeper says of one counter after a take.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub used: i64,
    pub until_full: Duration,
    /// Zero unless this counter is why a request was not granted.
    pub wait: Duration,
    pub mark: i64,
    /// In a leaky bucket, how long until the turn of the last request taken.
    pub queue: Duration,
}

/// Names metrics, and goes to access logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Allowed,
    LocalAllowed,
    FailedOpen,
    Shadowed,
    LocalDenied,
    FailedClosed,
    Denied,
    Refused,
}

impl Outcome {
    pub const ALL: [Self; 8] = [
        Self::Allowed,
        Self::LocalAllowed,
        Self::FailedOpen,
        Self::Shadowed,
        Self::LocalDenied,
        Self::FailedClosed,
        Self::Denied,
        Self::Refused,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::LocalAllowed => "local_allowed",
            Self::FailedOpen => "failed_open",
            Self::Shadowed => "shadowed",
            Self::LocalDenied => "local_denied",
            Self::FailedClosed => "failed_closed",
            Self::Denied => "denied",
            Self::Refused => "refused",
        }
    }
}

impl Entry {
    pub fn new(charge: Charge) -> Self {
        Self { charge, ruling: Ruling::Uncharged, level: None, is_fallback: false }
    }

    /// Records a reading. `behind` is how many more requests it includes than this one and those before it.
    pub fn record(
        &mut self,
        reading: Reading,
        grant: Option<(Keeper, UnixTime, u64)>,
        now: Instant,
    ) {
        let Charge { plan, cost, rule, .. } = &self.charge;
        let mut level = Level { used: reading.used, full_at: now + reading.until_full };
        self.ruling = match grant {
            Some((keeper, at, behind)) => {
                let later = behind.saturating_mul(*cost);
                level.used = level.used.saturating_sub_unsigned(later);
                let mut grant = Grant { keeper, at, mark: reading.mark, delay: Duration::ZERO };
                if rule.algorithm() == Algorithm::LeakyBucket {
                    grant.delay = reading.queue.saturating_sub(plan.time_for(later as f64));
                    if keeper == Keeper::Redis {
                        grant.mark =
                            (at + grant.delay + plan.time_for(*cost as f64)).as_micros() as i64;
                    }
                }
                Ruling::Granted(grant)
            }
            None if reading.wait.is_zero() => Ruling::Uncharged,
            None => Ruling::Blocked { retry_at: now + reading.wait },
        };
        self.level = Some(level).filter(|_| !self.is_fallback);
    }

    pub fn stops_request(&self) -> bool {
        matches!(self.ruling, Ruling::Blocked { .. } | Ruling::FailedClosed)
    }

    pub fn retry_at(&self) -> Option<Instant> {
        if let Ruling::Blocked { retry_at } = self.ruling { Some(retry_at) } else { None }
    }

    pub fn delay(&self) -> Duration {
        if let Ruling::Granted(grant) = self.ruling { grant.delay } else { Duration::ZERO }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        Some(match (self.ruling, self.is_fallback) {
            (Ruling::Uncharged, _) => return None,
            (Ruling::Granted(_) | Ruling::Settled, false) => Outcome::Allowed,
            (Ruling::Granted(_) | Ruling::Settled, true) => Outcome::LocalAllowed,
            (Ruling::Blocked { .. }, false) => Outcome::Denied,
            (Ruling::Blocked { .. }, true) => Outcome::LocalDenied,
            (Ruling::FailedOpen, _) => Outcome::FailedOpen,
            (Ruling::FailedClosed, _) => Outcome::FailedClosed,
        })
    }
}
