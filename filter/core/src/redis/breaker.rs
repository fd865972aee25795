//! Stops requests from waiting on a shard that has stopped answering.

use std::cell::Cell;
use std::time::Duration;

use crate::time::Instant;

const FAILURES_TO_OPEN: u32 = 3;
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

/// Any answer closes it, however late, so a shard that is only busy stays in use.
#[derive(Default)]
pub struct Breaker {
    failures_in_a_row: Cell<u32>,
    next_probe: Cell<Instant>,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.failures_in_a_row.get() >= FAILURES_TO_OPEN
    }

    /// While open, lets one caller through now and then as a probe.
    pub fn admits(&self, now: Instant) -> bool {
        if !self.is_open() {
            return true;
        }
        let is_due = now >= self.next_probe.get();
        if is_due {
            self.next_probe.set(now + PROBE_INTERVAL);
        }
        is_due
    }

    pub fn record_answer(&self) {
        self.failures_in_a_row.set(0);
    }

    pub fn record_failure(&self, now: Instant) {
        if !self.is_open() {
            self.failures_in_a_row.set(self.failures_in_a_row.get() + 1);
            self.next_probe.set(now + PROBE_INTERVAL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn it_opens_after_failures_in_a_row_probes_and_closes_on_an_answer() {
        let (breaker, start) = (Breaker::default(), Instant::default());
        (0..2).for_each(|_| breaker.record_failure(start));
        breaker.record_answer();
        (0..2).for_each(|_| breaker.record_failure(start));
        assert!(breaker.admits(start));

        breaker.record_failure(start);
        let later = start + PROBE_INTERVAL;
        assert_eq!([start, later, later].map(|now| breaker.admits(now)), [false, true, false]);
        breaker.record_answer();
        assert!(breaker.admits(later));
    }
}
