//! What a stored response records about the route that it came through.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// What the route and later filters did to one of the origin's response headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum HeaderEdit {
    /// The stored values may be the origin's, the route's or both.
    #[default]
    Unknown,
    Unchanged,
    Appended,
    Overwritten,
}

pub type Field = (Vec<u8>, Vec<u8>);

/// The default describes a response about which nothing is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// Applies to each header that `edits` does not name.
    pub default_edit: HeaderEdit,
    pub edits: Vec<(Vec<u8>, HeaderEdit)>,
    /// The caching headers in force, where they differ from those that are served.
    pub caching_headers: Option<Vec<Field>>,
    /// Headers that repeat part of the request that fetched the response. They go only to requests that have it too.
    pub echoed_headers: Vec<Field>,
    /// The origin got the request's headers as Weir saw them, so a callout can repeat the request.
    pub is_request_repeatable: bool,
}

impl Provenance {
    pub fn get_edit(&self, name: &[u8]) -> HeaderEdit {
        // Weir computes these for each reply.
        if matches!(name, b"age" | b"cache-status") {
            return HeaderEdit::Unchanged;
        }
        let listed = self.edits.iter().find(|(edited, _)| edited == name);
        listed.map_or(self.default_edit, |(_, edit)| *edit)
    }

    /// Returns a checksum seeded with the response's `version`, then the fields as postcard.
    pub fn encode(&self, version: u64) -> Vec<u8> {
        let fields = postcard::to_allocvec(self).unwrap_or_default();
        [&xxh3_64_with_seed(&fields, version).to_le_bytes()[..], &fields].concat()
    }

    /// Returns `None` if `bytes` are absent or damaged, or describe another `version` of the response.
    pub fn decode(bytes: &[u8], version: u64) -> Option<Self> {
        let (checksum, fields) = bytes.split_first_chunk()?;
        let is_intact = xxh3_64_with_seed(fields, version) == u64::from_le_bytes(*checksum);
        is_intact.then(|| postcard::from_bytes(fields).ok())?
    }

    /// Returns the approximate heap size in bytes.
    pub fn get_size(&self) -> usize {
        let fields = self.caching_headers.iter().flatten().chain(&self.echoed_headers);
        let field_size: usize = fields.map(|(name, value)| 24 + name.len() + value.len()).sum();
        field_size + self.edits.iter().map(|(name, _)| 16 + name.len()).sum::<usize>()
    }
}
