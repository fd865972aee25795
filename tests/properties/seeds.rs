//! Runs a property on many seeds, and says which one failed.

use std::hash::{BuildHasher, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

/// Tries the seeds below `count`. `WEIR_SEED` tries one instead, and `WEIR_SECONDS` goes on with
/// random ones for that long. Returns whether it tried them all.
pub fn for_seeds(count: u64, mut property: impl FnMut(Rng)) -> bool {
    let mut attempt = |seed| {
        let outcome = catch_unwind(AssertUnwindSafe(|| property(Rng::with_seed(seed))));
        let thread = std::thread::current();
        let test = thread.name().unwrap_or_default();
        assert!(outcome.is_ok(), "to repeat this: WEIR_SEED={seed} ./build.sh fuzz 0 {test}");
    };
    if let Some(seed) = variable("WEIR_SEED") {
        attempt(seed);
        return false;
    }
    (0..count).for_each(&mut attempt);
    let until = Instant::now() + Duration::from_secs(variable("WEIR_SECONDS").unwrap_or(0));
    while Instant::now() < until {
        attempt(RandomState::new().hash_one(0));
    }
    true
}

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is `{text}`; expected a whole number")))
}

pub trait Draw {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T;
    fn percent(&mut self, chance: u32) -> bool;
    fn up_to(&mut self, most: Duration) -> Duration;
    /// Each order of magnitude is as likely as the next.
    fn any_scale(&mut self, most: Duration) -> Duration;
}

impl Draw for Rng {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.usize(..choices.len())].clone()
    }

    fn percent(&mut self, chance: u32) -> bool {
        self.u32(..100) < chance
    }

    fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_micros(self.u64(..=most.as_micros() as u64))
    }

    fn any_scale(&mut self, most: Duration) -> Duration {
        let halvings = self.u32(..12);
        self.up_to(most / (1 << halvings))
    }
}

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}
