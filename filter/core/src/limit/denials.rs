//! Denials that a worker repeats without asking Redis, so that a flood costs Redis almost nothing.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use foldhash::fast::FixedState;

use super::ruling::{Entry, Level, Ruling};
use super::subject::CounterId;
use crate::config::Algorithm;
use crate::runtime::Runtime;
use crate::time::Instant;

/// Short, so that resets and refunds made elsewhere are seen.
const MAX_MEMORY: Duration = Duration::from_secs(1);
/// For limits where a refund is the rule.
const MAX_MEMORY_IF_SETTLED: Duration = Duration::from_millis(100);
const MAX_DENIALS: usize = 65_536;

pub struct Denials {
    runtime: Rc<Runtime>,
    denials: RefCell<HashMap<CounterId, Denial, FixedState>>,
    next_sweep: Cell<Instant>,
}

struct Denial {
    plan: u32,
    cost: u64,
    until: Instant,
    ruling: Ruling,
    level: Option<Level>,
}

impl Denials {
    pub fn new(runtime: &Rc<Runtime>) -> Self {
        Self {
            runtime: runtime.clone(),
            denials: RefCell::new(HashMap::with_hasher(FixedState::with_seed(runtime.random()))),
            next_sweep: Cell::default(),
        }
    }

    /// Rules on each entry that is known to be blocked. Returns whether there was one.
    pub fn recall(&self, entries: &mut [Entry]) -> bool {
        let denials = self.denials.borrow();
        let mut is_denied = false;
        for entry in entries {
            // A larger cost is blocked too, but has a longer wait.
            if let Some(denial) = denials.get(&entry.charge.counter())
                && (denial.plan, denial.cost) == (entry.charge.plan.number, entry.charge.cost)
                && self.runtime.now() < denial.until
            {
                (entry.ruling, entry.level, is_denied) = (denial.ruling, denial.level, true);
            }
        }
        is_denied
    }

    /// Redis gave these rulings at some time since `asked`.
    pub fn remember(&self, entries: &[Entry], asked: Instant) {
        let (now, mut denials) = (self.runtime.now(), self.denials.borrow_mut());
        if now >= self.next_sweep.get() {
            denials.retain(|_, denial| now < denial.until);
            self.next_sweep.set(now + MAX_MEMORY);
        }
        for entry @ Entry { charge, ruling, level, .. } in entries {
            let memory = match charge.rule.algorithm() {
                Algorithm::Concurrency => continue,
                _ if charge.rule.limit.settles() => MAX_MEMORY_IF_SETTLED,
                _ => MAX_MEMORY,
            };
            if let Some(retry_at) = entry.retry_at().filter(|_| denials.len() < MAX_DENIALS) {
                let (plan, until) = (charge.plan.number, asked + memory.min(retry_at - now));
                let denial =
                    Denial { plan, cost: charge.cost, until, ruling: *ruling, level: *level };
                denials.insert(charge.counter(), denial);
            }
        }
    }

    pub fn forget(&self, counter: CounterId) {
        self.denials.borrow_mut().remove(&counter);
    }
}
