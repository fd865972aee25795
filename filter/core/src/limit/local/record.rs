//! How local counters are stored.

use bytes::{Buf, BufMut};
use smallvec::SmallVec;

use crate::limit::plan::PlanTag;
use crate::time::UnixTime;

/// The records of one counter.
pub type Records = SmallVec<[Record; 2]>;

/// One track of a counter, or the concurrency slots that expire together. Times are microseconds since 1970.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Record {
    pub id: u128,
    /// When it is back at rest.
    pub expires: u64,
    /// How many seconds it is kept after that, if its set has room.
    pub grace_seconds: u8,
    /// Whether it includes the counter's latest change.
    pub is_current: bool,
    /// The limit's `short_identity`.
    pub limit: u32,
    pub track: u32,
    /// The plan of the latest request.
    pub tag: PlanTag,
    pub written: u64,
    /// When it was last at rest. A charge from before then has nothing to be refunded from.
    pub born: u64,
    /// What a bucket lacks, this window's count, or the slots held.
    pub current: f64,
    /// All that a bucket was charged since `born`, or the last window's count.
    pub other: f64,
    /// The part of other plans' charges that did not fit in a bucket.
    pub excess: f64,
}

impl Record {
    pub const SIZE: usize = 82;

    pub fn from_bytes(bytes: &[u8; Self::SIZE]) -> Self {
        let mut bytes = &bytes[..];
        Self {
            id: bytes.get_u128_le(),
            expires: bytes.get_u64_le(),
            grace_seconds: bytes.get_u8(),
            is_current: bytes.get_u8() != 0,
            limit: bytes.get_u32_le(),
            track: bytes.get_u32_le(),
            tag: PlanTag(bytes.get_i64_le()),
            written: bytes.get_u64_le(),
            born: bytes.get_u64_le(),
            current: bytes.get_f64_le(),
            other: bytes.get_f64_le(),
            excess: bytes.get_f64_le(),
        }
    }

    pub fn append_to(self, mut bytes: Vec<u8>) -> Vec<u8> {
        bytes.put_u128_le(self.id);
        bytes.put_u64_le(self.expires);
        bytes.put_slice(&[self.grace_seconds, self.is_current.into()]);
        [self.limit, self.track].into_iter().for_each(|id| bytes.put_u32_le(id));
        bytes.put_i64_le(self.tag.0);
        [self.written, self.born].into_iter().for_each(|time| bytes.put_u64_le(time));
        let counts = [self.current, self.other, self.excess];
        counts.into_iter().for_each(|count| bytes.put_f64_le(count));
        bytes
    }

    /// A charge may have read the clock a moment before another worker started the record.
    pub fn began_after(&self, charged_at: UnixTime) -> bool {
        charged_at.as_micros() + 1000 < self.born
    }

    pub fn kept_until(&self) -> u64 {
        self.expires.saturating_add(u64::from(self.grace_seconds) * 1_000_000)
    }
}

/// The stored records of a set's other counters. Those of one counter are adjacent.
#[derive(Default)]
pub struct Set {
    pub bytes: Vec<u8>,
    pub counter_count: usize,
}

impl Set {
    /// Separates the records of the counter `id` from the others, and drops those that fail `is_kept`.
    pub fn split(bytes: &[u8], id: u128, is_kept: impl Fn(&Record) -> bool) -> (Self, Records) {
        let mut set =
            Self { bytes: Vec::with_capacity(bytes.len() + Record::SIZE), counter_count: 0 };
        let (mut own, mut last_id) = (Records::new(), id);
        for bytes in bytes.as_chunks().0 {
            match Record::from_bytes(bytes) {
                record if !is_kept(&record) => {}
                record if record.id == id => own.push(record),
                record => {
                    set.counter_count += usize::from(record.id != last_id);
                    last_id = record.id;
                    set.bytes.extend_from_slice(bytes);
                }
            }
        }
        (set, own)
    }
}
