//! A real Redis that runs Weir's scripts on virtual time, as one server or as the shards of a Cluster.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::rc::Rc;

use bytes::Bytes;
use weir_core::redis::resp::{self, Fault, Value};
use weir_core::redis::slot_of;
use weir_core::time::UnixTime;
use weir_tests::{PATIENCE, Redis, RedisNode};

const PRELUDE: &str = include_str!("virtual_time.lua");

/// Outlives many worlds, one at a time.
pub struct Server {
    redis: Redis,
    socket: TcpStream,
    /// The digest of each source that has been seen.
    digests: RefCell<HashMap<Bytes, Bytes>>,
    /// For each of those digests, that of the source behind the prelude.
    wrapped: RefCell<HashMap<Bytes, Bytes>>,
}

pub struct VirtualRedis {
    server: Rc<Server>,
    pub shards: Vec<Shard>,
    pub scripts_may_fail: bool,
}

#[derive(Clone, Default)]
pub struct Shard {
    /// How far its clock is ahead, in microseconds.
    pub skew: i64,
    pub frozen_until: UnixTime,
    /// Of `maxmemory`.
    pub used_percent: u8,
    pub scripts: HashSet<Bytes>,
}

#[derive(Clone, Debug)]
pub struct Command {
    has_source: bool,
    script: Bytes,
    pub keys: Vec<Bytes>,
    arguments: Vec<Bytes>,
}

impl Server {
    pub fn start() -> Rc<Self> {
        let redis = Redis::single().start();
        let has_command = redis.node(0).try_command::<i64>(&["EXPIRETIME", "key"]).is_ok();
        assert!(has_command, "the simulator needs Redis 7 or later");
        let socket = TcpStream::connect(redis.node(0).address()).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Rc::new(Self { redis, socket, digests: RefCell::default(), wrapped: RefCell::default() })
    }

    pub fn node(&self) -> &RedisNode {
        self.redis.node(0)
    }

    fn load(&self, source: &Bytes) -> Bytes {
        let load = |source: &[u8]| {
            Bytes::from(self.node().command::<String>(&[&b"SCRIPT"[..], b"LOAD", source]))
        };
        let mut digests = self.digests.borrow_mut();
        let digest = digests.entry(source.clone()).or_insert_with(|| {
            let (digest, wrapped) = (load(source), load(&[PRELUDE.as_bytes(), source].concat()));
            self.wrapped.borrow_mut().insert(digest.clone(), wrapped);
            digest
        });
        digest.clone()
    }

    /// Returns the replies as Redis sent them, and decoded.
    fn pipeline(&self, commands: &[u8], count: usize) -> (Bytes, Vec<Value>) {
        (&self.socket).write_all(commands).unwrap();
        let (mut replies, mut chunk) = (Bytes::new(), [0; 16 << 10]);
        loop {
            match resp::decode_all(&replies) {
                Ok(values) if values.len() == count => return (replies, values),
                outcome => assert_ne!(outcome, Err(Fault::Malformed)),
            }
            let size = (&self.socket).read(&mut chunk).unwrap();
            assert!(size > 0, "Redis hung up");
            replies = [&replies, &chunk[..size]].concat().into();
        }
    }
}

fn assert_no_script_failed(reply: &Value) {
    if let Value::Error(error) = reply {
        assert!(
            error.starts_with("NOSCRIPT") || error.contains("OOM "),
            "a script failed: {error}"
        );
    }
}

impl Command {
    pub fn parse_all(body: &Bytes) -> Vec<Self> {
        let parse = |command: &Value| {
            let words = command.as_array().unwrap().iter();
            let mut words = words.map(|word| word.as_bytes().unwrap().clone());
            let [verb, script, count] = std::array::from_fn(|_| words.next().unwrap());
            assert!(verb == "EVAL" || verb == "EVALSHA", "the simulator runs only scripts");
            let count = str::from_utf8(&count).unwrap().parse().unwrap();
            let keys = words.by_ref().take(count).collect();
            Self { has_source: verb == "EVAL", script, keys, arguments: words.collect() }
        };
        resp::decode_all(body).unwrap().iter().map(parse).collect()
    }

    /// Whether it asks for the topology or uses the plan registry. No request waits for those.
    pub fn is_background(&self) -> bool {
        self.arguments.iter().all(|argument| argument[..] == *b"-")
            || self.keys[0].ends_with(b":plans1")
    }
}

impl VirtualRedis {
    pub fn new(server: &Rc<Server>, shards: usize) -> Self {
        server.node().command::<()>(&["FLUSHALL"]);
        Self {
            server: server.clone(),
            shards: vec![Shard::default(); shards],
            scripts_may_fail: false,
        }
    }

    pub fn shard_of(&self, key: &[u8]) -> usize {
        usize::from(slot_of(key)) * self.shards.len() / 16_384
    }

    pub fn run(&mut self, now: UnixTime, commands: &[Command]) -> Bytes {
        let mut out = Vec::new();
        for command in commands {
            let Command { has_source, script, keys, arguments } = command;
            let is_one_slot = keys.iter().all(|key| slot_of(key) == slot_of(&keys[0]));
            assert!(is_one_slot || self.shards.len() == 1, "CROSSSLOT: {keys:?}");
            let (shard_count, number) = (self.shards.len(), self.shard_of(&keys[0]));
            let shard = &mut self.shards[number];
            let mut digest = if *has_source { self.server.load(script) } else { script.clone() };
            if *has_source {
                shard.scripts.insert(digest.clone());
            }
            if shard.scripts.contains(&digest) {
                digest = self.server.wrapped.borrow()[&digest].clone();
            } else {
                digest = "0".repeat(40).into();
            }
            let time = now.as_micros().saturating_add_signed(shard.skew);
            let settings = [time, shard.used_percent.into(), shard_count as u64];
            let settings = settings.map(|number| Bytes::from(number.to_string()));
            let head = ["EVALSHA".into(), digest, keys.len().to_string().into()];
            let words = [&head[..], keys, &settings, arguments].concat();
            resp::put_array(&mut out, words.len());
            words.iter().for_each(|word| resp::put_bulk(&mut out, word));
        }
        let (replies, values) = self.server.pipeline(&out, commands.len());
        values.iter().filter(|_| !self.scripts_may_fail).for_each(assert_no_script_failed);
        replies
    }

    /// In order. It includes those that have expired, but that no script has touched since.
    pub fn keys(&self) -> Vec<Vec<u8>> {
        let mut keys = self.server.node().keys();
        keys.sort();
        keys
    }

    pub fn delete(&self, keys: impl IntoIterator<Item = Vec<u8>>) {
        let words: Vec<_> = [b"DEL".to_vec()].into_iter().chain(keys).collect();
        if words.len() > 1 {
            self.server.node().command::<()>(&words);
        }
    }

    pub fn assert_every_key_expires(&self) {
        let script = "for _, key in ipairs(redis.call('KEYS', '*')) do
            if redis.call('TTL', key) == -1 then return key end
        end";
        let lasting: Option<Vec<u8>> = self.server.node().command(&["EVAL", script, "0"]);
        assert_eq!(lasting.map(Bytes::from), None, "this key has no TTL");
    }
}
