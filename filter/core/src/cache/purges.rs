//! Recent purges, against which an entry is held before it is served.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::url::Url;
use crate::time::Instant;

/// As in the Redis log.
const CAPACITY: usize = 16_384;

/// Hashes only. A collision purges too much, never too little.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    Url(u64),
    Tag(u64),
    Prefix { length: u32, hash: u64 },
}

impl Target {
    pub fn url(url: &Url) -> Self {
        Self::Url(xxh3_64(url.as_bytes()))
    }

    pub fn tag(tag: &[u8]) -> Self {
        Self::Tag(xxh3_64(tag))
    }

    /// A cache group as its own host names it. No header can hold the separator.
    pub fn group(host: &str, name: &[u8]) -> Self {
        Self::tag(&[host.as_bytes(), name].join(&b'\n'))
    }

    pub fn everything() -> Self {
        Self::prefix(b"")
    }

    pub fn prefix(prefix: &[u8]) -> Self {
        Self::Prefix { length: prefix.len() as u32, hash: xxh3_64(prefix) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Purge {
    pub target: Target,
    pub soft: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    StaleSince(Instant),
    Gone,
}

#[derive(Default)]
pub struct Purges {
    /// Purges numbered up to this have been forgotten.
    floor: u64,
    latest: u64,
    records: HashMap<Purge, (u64, Instant)>,
    in_order: BTreeMap<u64, Purge>,
    /// How many prefixes have each length.
    prefix_lengths: BTreeMap<u32, usize>,
}

impl Purges {
    pub fn latest(&self) -> u64 {
        self.latest
    }

    pub fn record(&mut self, sequence: u64, purge: Purge, time: Instant) {
        self.latest = self.latest.max(sequence);
        self.in_order.insert(sequence, purge);
        match (self.records.insert(purge, (sequence, time)), purge.target) {
            (Some((earlier, _)), _) if earlier != sequence => _ = self.in_order.remove(&earlier),
            (None, Target::Prefix { length, .. }) => {
                *self.prefix_lengths.entry(length).or_default() += 1
            }
            _ => {}
        }
        if let Some(&oldest) =
            self.in_order.keys().next().filter(|_| self.in_order.len() > CAPACITY)
        {
            self.forget_through(oldest);
        }
    }

    /// Everything from before `floor` now counts as purged.
    pub fn forget_through(&mut self, floor: u64) {
        self.floor = self.floor.max(floor);
        self.latest = self.latest.max(floor);
        while let Some(oldest) = self.in_order.first_entry().filter(|oldest| *oldest.key() <= floor)
        {
            let purge = oldest.remove();
            self.records.remove(&purge);
            if let Target::Prefix { length, .. } = purge.target
                && let Some(count) = self.prefix_lengths.remove(&length).filter(|count| *count > 1)
            {
                self.prefix_lengths.insert(length, count - 1);
            }
        }
    }

    /// What the purges numbered after `since` do to a response.
    pub fn effect(&self, since: u64, url: &Url, tags: &[Target]) -> Effect {
        if since < self.floor {
            return Effect::Gone;
        }
        let mut effect = Effect::None;
        if since >= self.latest {
            return effect;
        }
        let prefixes =
            self.prefix_lengths.keys().map_while(|length| url.as_bytes().get(..*length as usize));
        for target in
            prefixes.map(Target::prefix).chain([Target::url(url)]).chain(tags.iter().copied())
        {
            let later = |soft| {
                self.records.get(&Purge { target, soft }).filter(|(sequence, _)| *sequence > since)
            };
            if later(false).is_some() {
                return Effect::Gone;
            }
            if let Some((_, time)) = later(true) {
                effect = Effect::StaleSince(*time);
            }
        }
        effect
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn only_a_later_purge_that_matches_has_an_effect() {
        let (mut purges, time) = (Purges::default(), Instant::default());
        purges.record(1, Purge { target: Target::prefix(b"a/x/"), soft: false }, time);
        purges.record(2, Purge { target: Target::tag(b"t"), soft: true }, time);
        let effect = |since, path: &str, tag| {
            purges.effect(since, &Url::new("a", path.as_bytes()), &[Target::tag(tag)])
        };
        assert_eq!(effect(0, "/x/1", b"t"), Effect::Gone);
        assert_eq!(effect(1, "/x/1", b"t"), Effect::StaleSince(time));
        assert_eq!(effect(2, "/x/1", b"t"), Effect::None);
        assert_eq!(effect(0, "/x", b"u"), Effect::None);
    }

    #[test]
    fn what_is_older_than_the_table_reaches_counts_as_purged() {
        let (mut purges, url) = (Purges::default(), Url::new("a", b"/"));
        for sequence in 1..=CAPACITY as u64 + 1 {
            let purge = Purge { target: Target::Tag(sequence), soft: false };
            purges.record(sequence, purge, Instant::default());
        }
        assert_eq!(
            [0, 1].map(|since| purges.effect(since, &url, &[])),
            [Effect::Gone, Effect::None]
        );
    }
}
