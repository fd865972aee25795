//! The tier in Redis: the calls to `lua/cache/url.lua`, and what they return.

use std::rc::Rc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use futures_util::future::try_join_all;

use super::entry::{Entry, Variant};
use super::head::{self, BodyName, Facts};
use super::local::UNCACHEABLE_FOR;
use super::purge_log::PurgeLog;
use super::reason::Reason;
use super::rfc::freshness::Failure;
use super::rfc::storable::Caller;
use super::rfc::vary::Vary;
use super::url::{Digest, Url};
use crate::config::cache::CacheRedis;
use crate::redis::{Client, Command, RedisError, Script, Settings, Value, slot_of};
use crate::runtime::Runtime;
use crate::time::{Instant, UnixTime};

/// No command or reply carries more of a body than this.
pub const CHUNK: usize = 64 << 10;
/// Chunks of one body that travel together.
const CHUNKS_AT_ONCE: usize = 8;
/// Stands in for `maxmemory` on a shared Redis that has none.
const DEFAULT_CAP: &[u8] = b"1073741824";

pub struct Store {
    pub client: Rc<Client>,
    pub log: Rc<PurgeLog>,
    /// The namespace and the version of the layout.
    pub prefix: String,
    pub default_cap: &'static [u8],
    script: Script,
}

/// What a lookup asks for if there is nothing to serve.
#[derive(Clone, Copy, PartialEq)]
pub enum Want {
    Nothing,
    /// The right to store, without making others wait.
    Token,
    Lease(Duration),
}

pub struct Query<'a> {
    pub key: &'a str,
    pub selector: Digest,
    pub variant: &'a Variant,
    /// A variant that would do as well.
    pub alias: Option<Digest>,
    /// The version that need not be sent.
    pub have: Option<u64>,
    /// That version is of no use.
    pub replace: bool,
    pub want: Want,
    pub caller: Caller,
    /// A write of which Redis may not have heard.
    pub write: Option<u64>,
}

pub enum Found {
    OtherVary(Vary),
    Variant(Option<Stored>, Grant),
}

pub struct Stored {
    pub version: u64,
    pub stored_for: Duration,
    pub soft_purged_for: Option<Duration>,
    /// These three are empty if the version was known, and the body also if it is more than one chunk.
    pub head: Bytes,
    pub body: Bytes,
    pub provenance: Bytes,
}

pub enum Grant<C = Claim> {
    None,
    /// Another request has the lease.
    Busy,
    Full,
    /// The origin may still commit a write to the URL.
    WritePending,
    /// With the origin's last failure, and for how long to leave it alone.
    Claim(Box<C>, Option<(Failure, Duration)>),
}

impl Grant {
    pub fn map<C>(self, convert: impl FnOnce(Claim) -> C) -> Grant<C> {
        match self {
            Self::None => Grant::None,
            Self::Busy => Grant::Busy,
            Self::Full => Grant::Full,
            Self::WritePending => Grant::WritePending,
            Self::Claim(claim, backoff) => Grant::Claim(Box::new(convert(*claim)), backoff),
        }
    }
}

/// The right to store one response.
pub struct Claim {
    key: String,
    generation: Vec<u8>,
    variant: Digest,
    vary: Vary,
    token: Vec<u8>,
    caller: Caller,
    pub is_lease: bool,
}

/// Why a claim ends with nothing stored.
#[derive(Clone, Copy)]
pub enum Release {
    Abandoned,
    Uncacheable { obsolete: Option<u64> },
    Failed(Failure),
}

impl Store {
    pub fn new(runtime: &Rc<Runtime>, namespace: &str, config: &CacheRedis) -> Rc<Self> {
        let settings = Settings {
            role: "cache",
            cluster: config.cluster.clone(),
            namespace: namespace.to_owned(),
            timeout: config.timeout.0,
        };
        let (client, prefix) = (Client::new(runtime.clone(), settings), format!("{namespace}:c1"));
        let source = concat!(
            include_str!("../../../../lua/cache/memory.lua"),
            include_str!("../../../../lua/cache/url.lua")
        );
        Rc::new(Self {
            log: PurgeLog::new(&client, &prefix),
            default_cap: if config.dedicated { b"0" } else { DEFAULT_CAP },
            script: Script::new(source),
            client,
            prefix,
        })
    }

    pub fn key(&self, url: &Url) -> String {
        let mut key = String::with_capacity(self.prefix.len() + 25);
        key.extend([&self.prefix, ":{"]);
        BASE64_URL_SAFE_NO_PAD.encode_string(Digest::of(url.as_bytes()).as_bytes(), &mut key);
        key + "}"
    }

    pub async fn look_up(&self, query: Query<'_>, deadline: Instant) -> Result<Found, RedisError> {
        let runtime = &self.client.runtime;
        let (shard, sent) = (self.client.shard_of(slot_of(query.key.as_bytes())), runtime.now());
        let (want, lease): (&[u8], _) = match query.want {
            Want::Nothing => (b"none", Duration::ZERO),
            Want::Token => (b"token", Duration::ZERO),
            Want::Lease(lease) => (b"lease", lease),
        };
        let owner = [&runtime.nonce()[..], &runtime.next_serial().to_le_bytes()].concat();
        let command = self.command(
            query.key,
            &[
                b"look_up",
                query.selector.as_bytes(),
                query.variant.vary.as_str().as_bytes(),
                query.variant.digest.as_bytes(),
                or_empty(&query.alias.map(|alias| *alias.as_bytes())),
                or_empty(&query.have.map(hex)),
                flag(query.replace),
                want,
                class(query.caller),
                &owner,
                &millis(lease),
                &decimal(shard.clock.at(deadline).as_micros()),
                self.default_cap,
                or_empty(&query.write.map(hex)),
            ],
        );
        let reply = self.client.eval(command.expecting_bytes(CHUNK / 2), deadline).await?;
        let (time, found) = read_found(&reply, &query).ok_or(RedisError::BadReply)?;
        shard.clock.observe(time, sent, runtime.now());
        Ok(found)
    }

    /// What there is of a body of several chunks.
    pub async fn read_body(
        &self,
        key: &str,
        name: BodyName,
        deadline: Instant,
    ) -> Result<Vec<u8>, RedisError> {
        let length = name.length as usize;
        let read = |index: usize| {
            let command =
                self.command(key, &[b"read_chunk", &hex(name.id), &decimal(index as u64)]);
            self.client.eval(command.expecting_bytes(4 * CHUNK), deadline)
        };
        let chunks = try_join_all((0..length.div_ceil(CHUNK)).map(read)).await?;
        let mut body = Vec::with_capacity(length);
        chunks.iter().filter_map(Value::as_bytes).for_each(|chunk| body.extend_from_slice(chunk));
        Ok(body)
    }

    /// Ends the claim if it succeeds. With `body_is_stored`, it tries not to send the body.
    pub async fn put(
        &self,
        claim: &Claim,
        selector: Digest,
        alias: Option<Digest>,
        entry: &Entry,
        body_is_stored: bool,
    ) -> Result<(), Reason> {
        if body_is_stored {
            match self.commit(claim, selector, alias, entry, &[]).await {
                Err(Reason::Incomplete) => {}
                outcome => return outcome,
            }
        }
        let mut chunks: Vec<_> = entry.body.chunks(CHUNK).enumerate().collect();
        let (_, last) = chunks.pop().unwrap_or_default();
        for group in chunks.chunks(CHUNKS_AT_ONCE) {
            let stage = async |&(index, chunk): &(usize, &[u8])| {
                let arguments = [&hex(entry.facts.body.id)[..], &decimal(index as u64), chunk];
                written(self.under_claim(b"stage", claim, &arguments).await)
            };
            try_join_all(group.iter().map(stage)).await?;
        }
        self.commit(claim, selector, alias, entry, last).await
    }

    async fn commit(
        &self,
        claim: &Claim,
        selector: Digest,
        alias: Option<Digest>,
        entry: &Entry,
        last_chunk: &[u8],
    ) -> Result<(), Reason> {
        let age = entry.age(self.client.runtime.now());
        let facts = Facts { age_ms: age.as_millis() as u64, ..entry.facts };
        let chunks = entry.body.len().div_ceil(CHUNK);
        let arguments = [
            &claim.token[..],
            class(claim.caller),
            selector.as_bytes(),
            entry.variant.vary.as_str().as_bytes(),
            entry.variant.digest.as_bytes(),
            alias.as_ref().map_or(&[][..], |alias| alias.as_bytes()),
            &hex(entry.version),
            &millis(entry.freshness.retention(age)),
            &head::encode(&facts, &entry.headers),
            &hex(facts.body.id),
            &decimal(chunks as u64),
            flag(chunks == 1),
            last_chunk,
            &entry.provenance.encode(entry.version),
            claim.vary.as_str().as_bytes(),
        ];
        written(self.under_claim(b"store", claim, &arguments).await)
    }

    /// Returns for how long a failing origin is to be left alone.
    pub async fn release(&self, claim: Claim, why: Release) -> Option<Duration> {
        let (why, obsolete): (&[u8], _) = match why {
            Release::Abandoned => (b"abandoned", None),
            Release::Uncacheable { obsolete } => (b"uncacheable", obsolete.map(hex)),
            Release::Failed(Failure::Error) => (b"error", None),
            Release::Failed(Failure::Unreachable) => (b"unreachable", None),
        };
        let arguments = [
            &claim.token[..],
            class(claim.caller),
            why,
            &millis(UNCACHEABLE_FOR),
            or_empty(&obsolete),
        ];
        duration(&self.under_claim(b"release", &claim, &arguments).await.ok()?)
    }

    pub async fn purge(&self, url: &Url, soft: bool, deadline: Instant) -> Result<(), RedisError> {
        let generation = hex(self.client.runtime.random());
        let arguments: &[&[u8]] = if soft { &[b"soft_purge", &generation] } else { &[b"purge"] };
        self.client.eval(self.command(&self.key(url), arguments), deadline).await.map(drop)
    }

    /// Spares what was stored after a lookup had passed the same write on.
    pub async fn invalidate(
        &self,
        url: &Url,
        write: u64,
        is_pending: bool,
    ) -> Result<(), RedisError> {
        let command = self
            .command(&self.key(url), &[b"purge", &hex(write), flag(is_pending), self.default_cap]);
        self.client.eval(command, self.client.deadline()).await.map(drop)
    }

    async fn under_claim(
        &self,
        operation: &[u8],
        claim: &Claim,
        rest: &[&[u8]],
    ) -> Result<Value, RedisError> {
        let first = [operation, &claim.generation, claim.variant.as_bytes(), self.default_cap];
        self.client
            .eval(self.command(&claim.key, &[&first, rest].concat()), self.client.deadline())
            .await
    }

    fn command(&self, key: &str, arguments: &[&[u8]]) -> Command {
        Command::new(&self.script, &[key], arguments)
    }
}

fn read_found(reply: &Value, query: &Query) -> Option<(UnixTime, Found)> {
    let (time, rest) = reply.as_array()?.split_first()?;
    let found = match rest {
        [Value::Bytes(vary)] => Found::OtherVary(Vary::from_stored(vary)),
        [Value::Array(stored), Value::Array(grant)] => {
            Found::Variant(read_stored(stored), read_grant(grant, query)?)
        }
        _ => return None,
    };
    Some((UnixTime::from_micros(time.as_integer()?.try_into().ok()?), found))
}

fn read_stored(fields: &[Value]) -> Option<Stored> {
    let [version, stored_for, soft_purged_for, content @ ..] = fields else { return None };
    let part =
        |index: usize| content.get(index).and_then(Value::as_bytes).cloned().unwrap_or_default();
    Some(Stored {
        version: u64::from_str_radix(str::from_utf8(version.as_bytes()?).ok()?, 16).ok()?,
        stored_for: duration(stored_for).unwrap_or_default(),
        soft_purged_for: duration(soft_purged_for),
        head: part(0),
        body: part(1),
        provenance: part(2),
    })
}

fn read_grant(fields: &[Value], query: &Query) -> Option<Grant> {
    Some(match fields {
        [] => Grant::None,
        [Value::Bytes(kind)] if kind == "busy" => Grant::Busy,
        [Value::Bytes(kind)] if kind == "full" => Grant::Full,
        [Value::Bytes(kind)] if kind == "pending" => Grant::WritePending,
        [Value::Bytes(kind), Value::Bytes(generation), Value::Integer(token), lasts] => {
            let failure = match &kind[..] {
                b"error" => Some(Failure::Error),
                b"unreachable" => Some(Failure::Unreachable),
                _ => None,
            };
            let claim = Claim {
                key: query.key.to_owned(),
                generation: generation.to_vec(),
                variant: query.variant.digest,
                vary: query.variant.vary.clone(),
                token: decimal(token.unsigned_abs()),
                caller: query.caller,
                is_lease: kind == "lease",
            };
            Grant::Claim(Box::new(claim), failure.zip(duration(lasts)))
        }
        _ => return None,
    })
}

fn written(reply: Result<Value, RedisError>) -> Result<(), Reason> {
    match reply.as_ref().map(|reply| reply.as_bytes().map(|word| &word[..])) {
        Ok(Some(b"done")) => Ok(()),
        Ok(Some(b"refused")) => Err(Reason::Superseded),
        Ok(Some(b"incomplete")) => Err(Reason::Incomplete),
        Ok(Some(b"full")) | Err(RedisError::OutOfMemory) => Err(Reason::RedisFull),
        _ => Err(Reason::RedisUnavailable),
    }
}

fn duration(millis: &Value) -> Option<Duration> {
    Some(Duration::from_millis(millis.as_integer()?.try_into().ok()?))
}

fn class(caller: Caller) -> &'static [u8] {
    match caller {
        Caller::Anonymous => b"anonymous",
        Caller::Credentialed => b"credentialed",
    }
}

fn flag(is_set: bool) -> &'static [u8] {
    if is_set { b"1" } else { b"0" }
}

fn or_empty(name: &Option<[u8; 16]>) -> &[u8] {
    name.as_ref().map_or(&[], |name| name)
}

pub fn hex(number: u64) -> [u8; 16] {
    std::array::from_fn(|index| match (number >> (60 - 4 * index)) as u8 & 15 {
        digit @ ..10 => b'0' + digit,
        digit => b'a' + digit - 10,
    })
}

pub fn decimal(number: u64) -> Vec<u8> {
    itoa::Buffer::new().format(number).into()
}

pub fn millis(duration: Duration) -> Vec<u8> {
    decimal(duration.as_millis() as u64)
}
