//! Tokens that a worker has taken ahead for a busy subject, and spends with no round trip.
//!
//! A lease is only a late reply: Redis has debited it, and it ends within the timeout.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use foldhash::fast::FixedState;
use smallvec::SmallVec;

use super::charge::{Charge, Likeness};
use super::ruling::{Entry, Keeper, Reading, Ruling};
use super::script::Answer;
use crate::config::Algorithm;
use crate::runtime::Runtime;
use crate::time::{Instant, UnixTime};

const MAX_TERM: Duration = Duration::from_millis(100);
/// A lease is at most this share of what its limit refills in a term.
const SHARE_OF_REFILL: f64 = 1.0 / 8.0;
const MAX_SUBJECTS: usize = 16_384;

type Stage = SmallVec<[Likeness; 1]>;

pub struct Leases {
    runtime: Rc<Runtime>,
    term: Duration,
    subjects: RefCell<HashMap<Stage, Use, FixedState>>,
    is_sweeping: Cell<bool>,
}

/// A subject's recent requests on this worker.
#[derive(Default)]
struct Use {
    term_began: Instant,
    this_term: u64,
    last_term: u64,
    /// One request at a time asks for a lease.
    asking_until: Instant,
    lease: Option<Box<Lease>>,
}

struct Lease {
    tokens: u64,
    until: Instant,
    received: Instant,
    at: UnixTime,
    debits: SmallVec<[(Charge, Reading); 1]>,
}

pub enum Draw {
    Granted,
    /// Redis must decide, and may be asked for this many more.
    Ask(u64),
}

impl Leases {
    pub fn new(runtime: &Rc<Runtime>, timeout: Duration) -> Rc<Self> {
        Rc::new(Self {
            runtime: runtime.clone(),
            term: timeout.min(MAX_TERM),
            subjects: RefCell::new(HashMap::with_hasher(FixedState::with_seed(runtime.random()))),
            is_sweeping: Cell::new(false),
        })
    }

    pub fn draw(self: &Rc<Self>, stage: &mut [Entry]) -> Draw {
        let most = stage.iter().map(|entry| self.most_for(&entry.charge)).min().unwrap_or(0);
        if most == 0 {
            return Draw::Ask(0);
        }
        let (now, mut subjects) = (self.runtime.now(), self.subjects.borrow_mut());
        let key = likeness(stage);
        let Some(recent) = subjects.get_mut(&key) else {
            if subjects.len() < MAX_SUBJECTS {
                subjects.insert(key, Use { term_began: now, this_term: 1, ..Use::default() });
                self.start_sweeping();
            }
            return Draw::Ask(0);
        };
        let expected = recent.count(now, self.term);
        if let Some(lease) =
            recent.lease.as_mut().filter(|lease| lease.tokens > 0 && now < lease.until)
        {
            lease.tokens -= 1;
            for (entry, (_, reading)) in stage.iter_mut().zip(&lease.debits) {
                entry.record(
                    *reading,
                    Some((Keeper::Redis, lease.at, lease.tokens)),
                    lease.received,
                );
            }
            return Draw::Granted;
        }
        if now < recent.asking_until || expected == 0 {
            return Draw::Ask(0);
        }
        recent.asking_until = now + self.term;
        Draw::Ask(expected.min(most))
    }

    /// Takes note of the answer to a request that asked for a lease.
    pub fn keep(&self, stage: &[Entry], answer: &Answer, asked: Instant) {
        let charges = stage.iter().map(|entry| entry.charge.clone());
        let lease = Box::new(Lease {
            tokens: answer.leased,
            until: asked + self.term,
            received: self.runtime.now(),
            at: answer.at,
            debits: charges.zip(answer.readings.iter().copied()).collect(),
        });
        if let Some(recent) = self.subjects.borrow_mut().get_mut(&likeness(stage)) {
            (recent.asking_until, recent.lease) = (Instant::default(), Some(lease));
        }
    }

    /// Puts a denied request's token back into the lease that it came with, if that is still running.
    pub fn restore(&self, stage: &mut [Entry]) {
        let mut subjects = self.subjects.borrow_mut();
        let lease = subjects.get_mut(&likeness(stage)).and_then(|recent| recent.lease.as_mut());
        if let Some(lease) =
            lease.filter(|lease| lease.tokens > 0 && self.runtime.now() < lease.until)
            && stage
                .iter()
                .all(|entry| matches!(entry.ruling, Ruling::Granted(grant) if grant.at == lease.at))
        {
            lease.tokens += 1;
            stage.iter_mut().for_each(|entry| entry.ruling = Ruling::Uncharged);
        }
    }

    fn most_for(&self, charge: &Charge) -> u64 {
        let limit = &charge.rule.limit;
        let may_lease = limit.algorithm() == Algorithm::TokenBucket
            && limit.lease != Some(false)
            && limit.cost.reserve.from.is_empty()
            && charge.serial == 0
            // A dropped token would count against the longer period too.
            && charge.other_plans().all(|other| other.period.length() <= charge.plan.period.length());
        if !may_lease {
            return 0;
        }
        (charge.plan.accrued(self.term) * SHARE_OF_REFILL / charge.cost as f64) as u64
    }

    fn start_sweeping(self: &Rc<Self>) {
        if self.is_sweeping.replace(true) {
            return;
        }
        let leases = self.clone();
        self.runtime.spawn(async move {
            while !leases.subjects.borrow().is_empty() {
                leases.runtime.sleep(leases.term).await;
                let stale = leases.runtime.now() - leases.term * 2;
                leases.subjects.borrow_mut().retain(|_, recent| recent.term_began > stale);
            }
            leases.is_sweeping.set(false);
        });
    }
}

impl Use {
    /// Counts a request, and returns about how many came in the term before it.
    fn count(&mut self, now: Instant, term: Duration) -> u64 {
        if now >= self.term_began + term {
            let follows_on = now < self.term_began + term * 2;
            self.last_term = if follows_on { self.this_term } else { 0 };
            self.term_began = if follows_on { self.term_began + term } else { now };
            self.this_term = 0;
        }
        let overlap = 1.0 - (now - self.term_began).div_duration_f64(term);
        self.this_term += 1;
        self.this_term - 1 + (self.last_term as f64 * overlap) as u64
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        for (charge, _) in &self.debits {
            charge.rule.dropped_lease_tokens.add(self.tokens.saturating_mul(charge.cost) as i64);
        }
    }
}

fn likeness(stage: &[Entry]) -> Stage {
    stage.iter().map(|entry| entry.charge.likeness()).collect()
}
