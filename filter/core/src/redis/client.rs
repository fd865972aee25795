//! A worker's connection to one Redis deployment.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use super::topology::{self, Topology};
use super::{Batch, Batcher, Command, RedisError, Script, Shard, Value, resp, slot_of};
use crate::host::{CallError, Callout};
use crate::http::Headers;
use crate::runtime::Runtime;
use crate::time::{Instant, micros};

/// The pause before each retry.
const BACKOFF: [Duration; 2] = [Duration::ZERO, Duration::from_millis(10)];
/// A callout outlives redis_proxy's `op_timeout`, or Envoy would drop its connection to the bridge.
const CALLOUT_GRACE: Duration = Duration::from_secs(1);
/// Envoy's timers fire up to this late.
const TIMER_SLACK: Duration = Duration::from_millis(5);
/// A round trip takes several turns of the event loop, and a flood makes each of them long.
/// A shard is blamed for its silence only once the worker has had this many more.
const TURNS_FOR_A_REPLY: usize = 16;
const TOPOLOGY_TTL: Duration = Duration::from_secs(5);
const TOPOLOGY_TTL_IN_DOUBT: Duration = Duration::from_millis(250);
/// Envoy logs in only when it connects, and keeps a connection whose login failed. Redis closes such a
/// connection on a command of over ten words. Every failure brings a topology call, so that one is long.
const PADDING: [&[u8]; 7] = [b"-"; 7];
/// The keys that end in a number up to this cover all slots.
const LAST_PROBE_KEY: u32 = 200_000;

type Reply = Result<Value, RedisError>;

pub struct Settings {
    /// `limits` or `cache`, in metrics and logs.
    pub role: &'static str,
    pub cluster: String,
    pub namespace: String,
    pub timeout: Duration,
}

pub struct Client {
    pub runtime: Rc<Runtime>,
    pub settings: Settings,
    headers: Headers,
    commands: Rc<Batcher<Command, Value>>,
    shards: RefCell<Vec<Rc<Shard>>>,
    topology: RefCell<Topology>,
    topology_asked: Cell<Option<Instant>>,
    topology_in_doubt: Cell<bool>,
}

impl Client {
    pub fn new(runtime: Rc<Runtime>, settings: Settings) -> Rc<Self> {
        let commands = Batcher::new(Box::new(|client: Rc<Self>, batch: Batch<Command>| {
            Box::pin(
                async move { client.execute(&batch.shard, &batch.items, batch.deadline).await },
            )
        }));
        Rc::new(Self {
            runtime,
            settings,
            headers: Headers::from_iter([
                (":method", "POST"),
                (":path", "/"),
                (":authority", "weir"),
            ]),
            commands,
            shards: RefCell::default(),
            topology: RefCell::default(),
            topology_asked: Cell::new(None),
            topology_in_doubt: Cell::new(true),
        })
    }

    /// The deadline for work that starts now and must have ended within the timeout.
    pub fn deadline(&self) -> Instant {
        self.runtime.now() + self.patience()
    }

    /// How long to wait so as to have ended within the timeout.
    pub fn patience(&self) -> Duration {
        self.settings.timeout - TIMER_SLACK.min(self.settings.timeout / 10)
    }

    /// Runs a script in its shard's next batch. Ends by the deadline; failures are counted and logged.
    pub async fn eval(self: &Rc<Self>, command: Command, deadline: Instant) -> Reply {
        let (slot, size) = (command.slot, command.size());
        self.commands.submit(self, slot, command, size, deadline).await
    }

    /// Runs a script once, in a call of its own. A failure is neither counted nor logged, and opens no breaker.
    pub async fn eval_unreported(&self, command: Command) -> Reply {
        let mut body = Vec::new();
        command.encode(&mut body, true);
        self.post(&body, 1).await.pop().unwrap_or(Err(RedisError::BadReply))
    }

    /// Whether one script may touch keys of any slots.
    pub fn is_standalone(&self) -> bool {
        *self.topology.borrow() == Topology::Standalone
    }

    pub fn shard_count(&self) -> usize {
        self.topology.borrow().shard_count()
    }

    /// Those that this worker has used.
    pub fn shards(&self) -> Vec<Rc<Shard>> {
        self.shards.borrow().iter().take(self.shard_count()).cloned().collect()
    }

    /// A Cluster primary's address.
    pub fn address_of(&self, shard: &Shard) -> Option<String> {
        self.topology.borrow().address_of(shard.number).map(str::to_owned)
    }

    pub fn shard_of(self: &Rc<Self>, slot: u16) -> Rc<Shard> {
        let ttl = if self.topology_in_doubt.get() { TOPOLOGY_TTL_IN_DOUBT } else { TOPOLOGY_TTL };
        if self.topology_asked.get().is_none_or(|asked| self.runtime.now() >= asked + ttl) {
            self.topology_asked.set(Some(self.runtime.now()));
            let client = self.clone();
            self.runtime.spawn(async move { client.refresh_topology().await });
        }
        let number = self.topology.borrow().shard_of(slot);
        let mut shards = self.shards.borrow_mut();
        loop {
            let known = shards.len();
            match shards.get(number) {
                Some(shard) => return shard.clone(),
                None => shards.push(Rc::new(Shard::new(&self.runtime, self.settings.role, known))),
            }
        }
    }

    /// A key that starts with `prefix` for each shard, by its number, since only a key can route a script.
    pub fn find_shard_keys(self: &Rc<Self>, prefix: &str) -> BTreeMap<usize, String> {
        let mut keys = BTreeMap::new();
        for number in 0..=LAST_PROBE_KEY {
            if keys.len() >= self.shard_count() {
                break;
            }
            let key = format!("{prefix}{number}");
            keys.entry(self.shard_of(slot_of(key.as_bytes())).number).or_insert(key);
        }
        keys
    }

    pub async fn refresh_topology(&self) {
        // A random key, so that one frozen shard cannot hide the others for long.
        let key = format!("{}:{:x}", self.settings.namespace, self.runtime.random());
        let command = Command::new(&Script::new(topology::SCRIPT), &[key], &PADDING);
        let reply = self.eval_unreported(command).await;
        match reply.and_then(|reply| Topology::parse(&reply).ok_or(RedisError::BadReply)) {
            Ok(topology) => {
                self.topology.replace(topology);
                self.topology_in_doubt.set(false);
            }
            Err(error @ (RedisError::Auth(_) | RedisError::Rejected(_))) => {
                self.topology_in_doubt.set(false);
                let role = self.settings.role;
                self.runtime.warn("topology", || {
                    format!(
                        "Redis for {role}: CLUSTER SLOTS failed, so shards share one queue: {error}"
                    )
                });
            }
            Err(_) => self.topology_in_doubt.set(true),
        }
    }

    /// Sends commands to one shard at once, retrying until the deadline. A reply may come later still.
    pub async fn execute(
        &self,
        shard: &Shard,
        commands: &[Command],
        deadline: Instant,
    ) -> Vec<Reply> {
        let due = self.deadline();
        let mut attempts = pin!(self.attempt_until(shard, commands, deadline));
        if let Some(replies) = self.runtime.timeout_at(due, &mut attempts).await {
            let is_refused = |reply: &Reply| matches!(reply, Err(RedisError::Unavailable(_)));
            // Later than that, redis_proxy may only have lost patience with this worker.
            if replies.iter().all(is_refused) && self.runtime.now() < due {
                self.record_failure(shard);
            }
            return replies;
        }
        for _ in 0..TURNS_FOR_A_REPLY {
            let next_turn = self.runtime.now() + Duration::from_millis(1);
            if let Some(replies) = self.runtime.timeout_at(next_turn, &mut attempts).await {
                return replies;
            }
        }
        self.record_failure(shard);
        attempts.await
    }

    async fn attempt_until(
        &self,
        shard: &Shard,
        commands: &[Command],
        deadline: Instant,
    ) -> Vec<Reply> {
        let mut replies = vec![Err(RedisError::Timeout); commands.len()];
        let mut backoff = BACKOFF.into_iter();
        let mut open: Vec<_> = commands.iter().zip(&mut replies).collect();
        let mut with_source = false;
        loop {
            let mut body = Vec::new();
            open.iter().for_each(|(command, _)| command.encode(&mut body, with_source));
            let sent = self.runtime.now();
            shard.commands.add(open.len() as i64);
            let answers = self.post(&body, open.len()).await;
            if answers.iter().any(|answer| !matches!(answer, Err(RedisError::Unavailable(_)))) {
                shard.breaker.record_answer();
                shard.latency.record(micros(self.runtime.now() - sent));
            }
            open.iter_mut().zip(answers).for_each(|((_, reply), answer)| **reply = answer);
            open.retain(|(_, reply)| {
                matches!(reply, Err(RedisError::NoScript | RedisError::Unavailable(_)))
            });

            let lacks_script =
                !with_source && open.iter().any(|(_, reply)| **reply == Err(RedisError::NoScript));
            with_source |= lacks_script;
            let pause = if lacks_script { Some(Duration::ZERO) } else { backoff.next() };
            match pause.filter(|pause| !open.is_empty() && self.runtime.now() + *pause < deadline) {
                Some(pause) => self.runtime.sleep(pause).await,
                None => return replies,
            }
            let lost = open.iter().filter(|(_, reply)| **reply != Err(RedisError::NoScript));
            shard.retries.add(lost.count() as i64);
        }
    }

    /// One callout. Returns exactly `count` replies.
    async fn post(&self, body: &[u8], count: usize) -> Vec<Reply> {
        let timeout = self.settings.timeout + CALLOUT_GRACE;
        let callout =
            Callout { cluster: &self.settings.cluster, headers: &self.headers, body, timeout };
        let values = match self.runtime.call(callout).await {
            Err(CallError::NoCluster) => Err(RedisError::NoBridge),
            Err(CallError::Reset) => {
                Err(RedisError::Unavailable("the call to the bridge was reset".into()))
            }
            Ok(response) => match response.headers.number(":status").unwrap_or(0) {
                200 => resp::decode_all(&response.body)
                    .ok()
                    .filter(|values| values.len() == count)
                    .ok_or(RedisError::BadReply),
                status => Err(RedisError::Unavailable(
                    format!("the call to the bridge got status {status}").into(),
                )),
            },
        };
        let to_reply = |value| match value {
            Value::Error(message) => Err(RedisError::from_reply(&message)),
            value => Ok(value),
        };
        values.map_or_else(
            |error| vec![Err(error); count],
            |values| values.into_iter().map(to_reply).collect(),
        )
    }

    fn record_failure(&self, shard: &Shard) {
        let was_open = shard.breaker.is_open();
        shard.breaker.record_failure(self.runtime.now());
        if shard.breaker.is_open() && !was_open {
            shard.breaker_trips.increment();
        }
    }

    pub(super) fn report(&self, shard: &Shard, error: &RedisError) {
        self.topology_in_doubt.set(true);
        shard.count_error(&self.runtime, error);
        self.runtime.warn(error.reason(), || {
            let Settings { role, cluster, .. } = &self.settings;
            let address = self
                .address_of(shard)
                .map_or_else(String::new, |address| format!(" at {address:?}"));
            format!(
                "Redis for {role} (cluster {cluster:?}, shard {}{address}): {error}",
                shard.number
            )
        });
    }
}
