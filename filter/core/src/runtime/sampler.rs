//! Picks events to report, so that a busy worker spends next to nothing on statistics.

use std::cell::Cell;
use std::time::Duration;

use super::Runtime;
use crate::time::Instant;

/// This many events a second are all picked. Of the rest, one in `WEIGHT` is.
const EXACT_A_SECOND: u32 = 100;
const WEIGHT: u32 = 128;

#[derive(Default)]
pub struct Sampler {
    second_ends: Cell<Instant>,
    exact_left: Cell<u32>,
}

impl Sampler {
    /// If this event is picked, how many it stands for.
    pub fn pick(&self, runtime: &Runtime) -> Option<u32> {
        let now = runtime.now();
        if now >= self.second_ends.get() {
            self.second_ends.set(now + Duration::from_secs(1));
            self.exact_left.set(EXACT_A_SECOND);
        }
        let Some(left) = self.exact_left.get().checked_sub(1) else {
            return runtime.random().is_multiple_of(WEIGHT.into()).then_some(WEIGHT);
        };
        self.exact_left.set(left);
        Some(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;
    use crate::testing::FakeHost;

    #[test]
    fn weights_add_up_to_the_events_exactly_when_they_are_few_and_nearly_when_many() {
        let (runtime, sampler) = (Runtime::new(FakeHost::new()), Sampler::default());
        let total = |events| (0..events).filter_map(|_| sampler.pick(&runtime)).sum::<u32>();
        assert_eq!(total(100), 100);
        assert!((180_000..220_000).contains(&total(200_000)));
    }
}
