//! Finds the most frequent items of a stream in bounded memory.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

const CAPACITY: usize = 512;

/// A Misra-Gries summary: a count is never too high, and too low by at most 1/256 of the total.
#[derive(Default, Serialize, Deserialize)]
pub struct Sketch(HashMap<String, u64>);

impl Sketch {
    pub fn add(&mut self, item: String, weight: u64) {
        let count = self.0.entry(item).or_default();
        *count = count.saturating_add(weight);
        if self.0.len() > CAPACITY {
            let mut counts: Vec<_> = self.0.values().copied().collect();
            let median = *counts.select_nth_unstable(CAPACITY / 2).1;
            self.0.retain(|_, count| {
                *count = count.saturating_sub(median);
                *count > 0
            });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The most frequent first.
    pub fn into_top(self, count: usize) -> Vec<(String, u64)> {
        let mut ranking: Vec<_> = self.0.into_iter().collect();
        ranking.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        ranking.truncate(count);
        ranking
    }
}

impl Extend<(String, u64)> for Sketch {
    fn extend<I: IntoIterator<Item = (String, u64)>>(&mut self, counts: I) {
        for (item, weight) in counts {
            self.add(item, weight);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn one_item_in_fifty_stands_out_from_a_scan_that_never_repeats() {
        let mut sketch = Sketch::default();
        for number in 0..50_000 {
            sketch.add(if number % 50 == 0 { "hot".into() } else { number.to_string() }, 1);
            assert!(sketch.0.len() <= CAPACITY);
        }
        let (item, count) = sketch.into_top(1).remove(0);
        assert_eq!(item, "hot");
        assert!((1000 - 50_000 / 256..=1000).contains(&count), "{count}");
    }
}
