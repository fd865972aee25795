//! The stored form of a response, less its body.
//!
//! It holds facts only. Lifetimes and sharing are worked out when it is read, by the rule then in force.
//! The bytes are a format number, a checksum of the rest, the facts as postcard, and the headers.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::purge_log::Stamp;
use crate::http::Headers;

const FORMAT: u8 = 1;

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub status: u16,
    /// Its age when these facts were recorded.
    pub age_ms: u64,
    /// Its age when it came from the origin.
    pub initial_age_ms: u64,
    pub fetch_ms: u64,
    /// The share of the rule's jitter that applies, out of 65,535.
    pub chance: u16,
    pub credentialed: bool,
    pub stamp: Stamp,
    pub body: BodyName,
}

/// Where a body is in its URL's hash, and how to know it when it is read.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct BodyName {
    pub id: u64,
    pub length: u32,
    pub checksum: u64,
}

impl BodyName {
    pub fn new(id: u64, body: &[u8]) -> Self {
        Self { id, length: body.len().try_into().unwrap_or(u32::MAX), checksum: xxh3_64(body) }
    }
}

pub fn encode(facts: &Facts, headers: &Headers) -> Vec<u8> {
    let mut rest = postcard::to_allocvec(facts).unwrap_or_default();
    rest.extend_from_slice(headers.as_wire());
    [&[FORMAT][..], &xxh3_64(&rest).to_le_bytes(), &rest].concat()
}

/// `None` for bytes that are damaged, or in a format that this version does not know.
pub fn decode(bytes: &[u8]) -> Option<(Facts, Headers)> {
    let (checksum, rest) = bytes.strip_prefix(&[FORMAT])?.split_first_chunk()?;
    let is_intact = xxh3_64(rest) == u64::from_le_bytes(*checksum);
    let (facts, headers) = postcard::take_from_bytes(rest).ok().filter(|_| is_intact)?;
    Some((facts, Headers::from_wire(headers.to_vec())?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn a_head_is_read_back_whole_or_not_at_all() {
        let head = (Facts { status: 200, ..Facts::default() }, Headers::from_iter([("a", "b")]));
        let bytes = encode(&head.0, &head.1);
        assert_eq!(decode(&bytes), Some(head));
        for index in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[index] ^= 2;
            assert_eq!((decode(&damaged), decode(&bytes[..index])), (None, None));
        }
    }
}
