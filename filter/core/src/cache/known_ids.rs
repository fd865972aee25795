//! A rule's Bloom filter of the IDs that exist. Whatever is in doubt is let through.

use std::rc::Rc;

use super::store::{Store, decimal, hex, millis};
use super::url::Digest;
use super::{Cache, CacheError};
use crate::config::Source;
use crate::config::cache::CacheRule;
use crate::matching::Matcher;
use crate::redis::{Command, RedisError, Script};
use crate::request::{Request, Value};
use crate::time::Instant;

/// With seven hashes, this gives just under 1% of false positives.
const BITS_PER_ID: u64 = 10;
const HASHES: u64 = 7;
/// The state and the load's name come first.
const HEADER_BYTES: u64 = 17;
/// No script holds Redis for more than a few milliseconds.
const IDS_PER_SCRIPT: usize = 256;
/// The script's answer when it drops a filter that another Redis process loaded.
const OUTDATED: i64 = 2;

pub struct KnownIds {
    store: Rc<Store>,
    script: Script,
    key: String,
    matcher: Matcher,
    source: Source,
    bits: u64,
    /// The length of the header and the bits in bytes, in decimal.
    size: Vec<u8>,
    ttl: Vec<u8>,
}

impl KnownIds {
    pub fn new(store: &Rc<Store>, rule: &CacheRule) -> Option<Self> {
        let config = rule.known_ids.as_ref()?;
        let bits = config.capacity.0 * BITS_PER_ID;
        let source = concat!(
            include_str!("../../../../lua/cache/memory.lua"),
            include_str!("../../../../lua/cache/known_ids.lua")
        );
        Some(Self {
            store: store.clone(),
            script: Script::new(source),
            key: format!("{}:ids:{}:{bits}", store.prefix, rule.name),
            matcher: Matcher::new(&rule.matches),
            source: config.id.clone(),
            bits,
            size: decimal(HEADER_BYTES + bits.div_ceil(8)),
            ttl: millis(config.ttl.0),
        })
    }

    pub fn id_in(&self, request: &Request) -> Option<Vec<u8>> {
        match self.matcher.value(request, &self.source) {
            Value::One(id) => Some(id.into_owned()),
            _ => None,
        }
    }

    pub async fn may_exist(&self, id: &[u8], deadline: Instant) -> Result<bool, RedisError> {
        let answer =
            self.run_until(&[b"may_exist", &self.positions(&[id]), &self.size], deadline).await?;
        if answer == OUTDATED {
            self.warn_of_loss("Redis has restarted or failed over since it was loaded");
        }
        Ok(answer != 0)
    }

    pub async fn add(&self, id: &[u8]) -> Result<(), RedisError> {
        self.run(&[b"add", &self.positions(&[id]), &self.size]).await.map(drop)
    }

    pub async fn forget_all(&self) -> Result<(), RedisError> {
        if self.run(&[b"drop"]).await? {
            self.warn_of_loss("a write may have created an ID that its response did not name");
        }
        Ok(())
    }

    fn warn_of_loss(&self, cause: &str) {
        self.store.client.runtime.warn("known_ids", || {
            format!("The Bloom filter {} lets every ID through, because {cause}. Load it again with `weirctl bloom`", self.key)
        });
    }

    fn positions(&self, ids: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let of_one = |id: &[u8]| {
            let hash = u128::from_le_bytes(*Digest::of(id).as_bytes());
            let (start, step) = (hash as u64, (hash >> 64) as u64);
            (0..HASHES).map(move |index| {
                HEADER_BYTES * 8 + start.wrapping_add(step.wrapping_mul(index)) % self.bits
            })
        };
        ids.iter()
            .flat_map(|id| of_one(id.as_ref()))
            .flat_map(|position| (position as u32).to_le_bytes())
            .collect()
    }

    async fn run(&self, arguments: &[&[u8]]) -> Result<bool, RedisError> {
        Ok(self.run_until(arguments, self.store.client.deadline()).await? != 0)
    }

    async fn run_until(&self, arguments: &[&[u8]], deadline: Instant) -> Result<i64, RedisError> {
        let command = Command::new(&self.script, &[&self.key], arguments);
        let reply = self.store.client.eval(command, deadline).await?;
        reply.as_integer().ok_or(RedisError::BadReply)
    }

    async fn step(&self, arguments: &[&[u8]]) -> Result<(), CacheError> {
        self.run(arguments).await?.then_some(()).ok_or(CacheError::LoadLost)
    }
}

/// A load may go through any gateways. Begin it before reading the IDs, so that none made meanwhile is missed.
impl Cache {
    /// Empties the rule's filter, which lets everything through until the load is finished. Returns the load's name.
    pub async fn begin_known_ids(&self, rule: &str) -> Result<u64, CacheError> {
        let (filter, load) = (self.known_ids(rule)?, self.runtime.random());
        let has_room = filter
            .run(&[b"begin", &hex(load), &filter.ttl, &filter.size, filter.store.default_cap])
            .await?;
        has_room.then_some(load).ok_or(CacheError::Redis(RedisError::OutOfMemory))
    }

    /// Each ID is as the rule's `id` reads it from a URL, with escapes decoded.
    pub async fn add_known_ids(
        &self,
        rule: &str,
        load: u64,
        ids: &[impl AsRef<[u8]>],
    ) -> Result<(), CacheError> {
        let filter = self.known_ids(rule)?;
        for ids in ids.chunks(IDS_PER_SCRIPT) {
            filter.step(&[b"load", &hex(load), &filter.positions(ids)]).await?;
        }
        Ok(())
    }

    pub async fn finish_known_ids(&self, rule: &str, load: u64) -> Result<(), CacheError> {
        let filter = self.known_ids(rule)?;
        filter.step(&[b"finish", &hex(load), &filter.ttl]).await
    }

    fn known_ids(&self, rule: &str) -> Result<&KnownIds, CacheError> {
        let named = self.rules.iter().find(|candidate| candidate.config.name.0 == rule);
        named
            .and_then(|rule| rule.known_ids.as_ref())
            .ok_or_else(|| CacheError::NoKnownIds(rule.to_owned()))
    }
}
