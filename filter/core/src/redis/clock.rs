//! Translates this worker's time into a Redis server's, whose clock may be set differently.

use std::cell::Cell;

use crate::time::{Instant, UnixTime};

pub struct Clock {
    /// Redis's time less ours, in microseconds.
    offset: Cell<i64>,
}

impl Clock {
    /// Until Redis has said otherwise, its clock is taken to agree with this machine's.
    pub fn new(now: Instant, wall_clock: UnixTime) -> Self {
        Self { offset: Cell::new(offset(wall_clock, now)) }
    }

    pub fn at(&self, instant: Instant) -> UnixTime {
        UnixTime::from_micros(instant.as_micros().saturating_add_signed(self.offset.get()))
    }

    /// Redis read `time` at some moment between `sent` and `received`.
    pub fn observe(&self, time: UnixTime, sent: Instant, received: Instant) {
        let (least, most) = (offset(time, received), offset(time, sent));
        if !(least..=most).contains(&self.offset.get()) {
            // Erring low makes deadlines early, never late.
            self.offset.set(least);
        }
    }
}

fn offset(time: UnixTime, instant: Instant) -> i64 {
    time.as_micros().wrapping_sub(instant.as_micros()) as i64
}
