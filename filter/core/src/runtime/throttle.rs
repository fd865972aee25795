//! Keeps a fault that repeats from flooding the log.

use std::cell::RefCell;
use std::time::Duration;

use foldhash::HashMap;

use crate::time::Instant;

const QUIET: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Throttle {
    topics: RefCell<HashMap<String, Topic>>,
}

struct Topic {
    quiet_until: Instant,
    skipped: u64,
}

impl Throttle {
    /// If a line may be logged now, how many were skipped since the last.
    pub fn admit(&self, topic: &str, now: Instant) -> Option<u64> {
        let mut topics = self.topics.borrow_mut();
        if let Some(known) = topics.get_mut(topic).filter(|known| now < known.quiet_until) {
            known.skipped += 1;
            return None;
        }
        let last = topics.insert(topic.to_owned(), Topic { quiet_until: now + QUIET, skipped: 0 });
        Some(last.map_or(0, |last| last.skipped))
    }
}
