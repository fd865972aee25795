//! Which shard holds a key. Envoy does the routing; Weir only needs to keep shards' batches apart.

use super::Value;

const SLOTS: u16 = 16_384;
/// Bounds the metrics. Further primaries share lanes.
const MAX_SHARDS: usize = 256;

pub const SCRIPT: &str = include_str!("../../../../lua/topology.lua");

/// Redis Cluster's slot for a key, which its `{hash tag}` decides if it has one.
pub fn slot_of(key: &[u8]) -> u16 {
    let after_brace = memchr::memchr(b'{', key).and_then(|brace| key.get(brace + 1..));
    let tag = after_brace
        .and_then(|rest| rest.get(..memchr::memchr(b'}', rest)?))
        .filter(|tag| !tag.is_empty());
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % SLOTS
}

#[derive(Debug, Default, PartialEq, Eq)]
pub enum Topology {
    /// Treated as a cluster of one shard, which is right for any server.
    #[default]
    Unknown,
    Standalone,
    Cluster {
        /// The first slot of each range, in order, with its shard.
        ranges: Vec<(u16, usize)>,
        /// Each shard's address. Shards are numbered by their first slots, so a failover keeps the number.
        primaries: Vec<String>,
    },
}

impl Topology {
    pub fn parse(reply: &Value) -> Option<Self> {
        let owned = reply.as_array()?.chunks(2).map(|range| match range {
            [Value::Integer(first), Value::Bytes(address)] => {
                Some((u16::try_from(*first).ok()?, String::from_utf8_lossy(address)))
            }
            _ => None,
        });
        let mut owned: Vec<_> = owned.collect::<Option<_>>()?;
        owned.sort_unstable_by_key(|(first, _)| *first);
        let (mut ranges, mut primaries) = (Vec::new(), Vec::<String>::new());
        for (first, address) in owned {
            let known = primaries.iter().position(|primary| *primary == address);
            ranges.push((first, known.unwrap_or(primaries.len()) % MAX_SHARDS));
            primaries.extend(known.is_none().then(|| address.into_owned()));
        }
        Some(if ranges.is_empty() { Self::Standalone } else { Self::Cluster { ranges, primaries } })
    }

    pub fn shard_of(&self, slot: u16) -> usize {
        let Self::Cluster { ranges, .. } = self else { return 0 };
        let following = ranges.partition_point(|(first, _)| *first <= slot);
        ranges.get(following.saturating_sub(1)).map_or(0, |(_, shard)| *shard)
    }

    pub fn shard_count(&self) -> usize {
        if let Self::Cluster { primaries, .. } = self { primaries.len().min(MAX_SHARDS) } else { 1 }
    }

    pub fn address_of(&self, shard: usize) -> Option<&str> {
        if let Self::Cluster { primaries, .. } = self {
            primaries.get(shard).map(String::as_str)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn slots_are_those_of_redis_cluster() {
        assert_eq!(slot_of(b"123456789"), 0x31c3);
        assert_eq!(slot_of(b"a{123456789}{b}"), 0x31c3);
        assert_ne!(slot_of(b"a{}{123456789}"), 0x31c3);
    }

    #[test]
    fn ranges_of_one_primary_are_one_shard() {
        let ranges = [(9000, "a:1"), (100, "b:1"), (0, "a:1")];
        let reply = ranges
            .into_iter()
            .flat_map(|(first, address)| [Value::Integer(first), Value::Bytes(address.into())]);
        let topology = Topology::parse(&Value::Array(reply.collect())).unwrap();
        assert_eq!(
            [0, 99, 100, 8999, 9000, 16_383].map(|slot| topology.shard_of(slot)),
            [0, 0, 1, 1, 0, 0]
        );
        assert_eq!(Topology::parse(&Value::Array(Vec::new())), Some(Topology::Standalone));
    }
}
