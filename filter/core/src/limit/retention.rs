//! Extends the TTLs of existing counters after a change to a slower rate, so that idle subjects keep their counts.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::Limiter;
use super::plan::{Plan, is_bucket};
use super::plan_history::registry::PlanSet;
use super::rule::Rule;
use super::script::PLAN_RECORD_SUFFIX;
use crate::config::Algorithm;
use crate::redis::{Client, Command, RedisError, Script, Value};
use crate::time::micros;

const SOURCE: &str = include_str!("../../../../lua/limit/retention.lua");
/// The pause before each pass. The later ones find what other workers and gateways wrote under the former rate.
const PASS_DELAYS: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(750), Duration::from_millis(1250)];
const COUNTERS_PER_COMMAND: usize = 100;
const MAX_ATTEMPTS: usize = 10;
const RETRY_DELAY: Duration = Duration::from_millis(500);

/// How long counters must outlive their last write, in microseconds.
#[derive(Default, Serialize, Deserialize)]
pub struct Retention {
    /// In the order of `retention.lua`'s arguments.
    by_algorithm: [u64; 5],
    limit_mask: u32,
    /// By the limit's `short_identity`: for a whole counter, and for each unit that a bucket lacks.
    by_limit: BTreeMap<u32, (u64, Option<u64>)>,
}

impl Retention {
    pub fn is_empty(&self) -> bool {
        self.by_limit.is_empty()
    }

    /// Includes those of `plans` that can need a counter for longer than the `former` plans kept it.
    pub fn include_slower_plans(&mut self, rule: &Rule, plans: &[Plan], former: &PlanSet) {
        for plan in plans.iter().filter(|plan| !former.tracks.contains(&plan.track)) {
            if plan.outlasts(&rule.limit, former.unit_lifetime) {
                self.include(rule, plan);
            }
        }
    }

    pub fn include(&mut self, rule: &Rule, plan: &Plan) {
        let lifetime = micros(plan.max_lifetime(&rule.limit));
        let unit_lifetime = plan.unit_lifetime(&rule.limit).ceil() as u64;
        let required = match rule.algorithm() {
            Algorithm::TokenBucket | Algorithm::LeakyBucket => [lifetime, unit_lifetime, 0, 0, 0],
            Algorithm::FixedWindow => [0, 0, lifetime, 0, 0],
            Algorithm::SlidingWindow => [0, 0, 0, lifetime, 0],
            Algorithm::SlidingLog => [0, 0, 0, 0, unit_lifetime],
            Algorithm::Concurrency => return,
        };
        for (longest, required) in self.by_algorithm.iter_mut().zip(required) {
            *longest = required.max(*longest);
        }
        self.limit_mask |= rule.mask();
        let (longest, longest_unit) = self.by_limit.entry(rule.short_identity()).or_default();
        *longest = lifetime.max(*longest);
        *longest_unit = is_bucket(&rule.limit).then_some(unit_lifetime).max(*longest_unit);
    }

    /// For a local counter of `limit` that stands at `count`.
    fn get_lifetime(&self, limit: u32, count: f64) -> Option<u64> {
        let (lifetime, unit_lifetime) = *self.by_limit.get(&limit)?;
        Some(unit_lifetime.map_or(lifetime, |unit| lifetime.min((count * unit as f64) as u64)))
    }
}

impl Limiter {
    pub(super) async fn retain_counters(self: Rc<Self>, retention: Retention) {
        let script = Script::new(SOURCE);
        let numbers = retention.by_algorithm.into_iter().chain([retention.limit_mask.into()]);
        let arguments: Vec<_> = numbers.map(|number| number.to_string()).collect();
        let arguments: Vec<_> = arguments.iter().map(String::as_bytes).collect();
        let mut client = self.client();
        for delay in PASS_DELAYS {
            if !delay.is_zero() {
                self.runtime.sleep(delay).await;
            }
            self.local.extend_lifetimes(|limit, count| retention.get_lifetime(limit, count));
            if let Some(redis) = client
                && let Err(error) = retain_shards(redis, &script, &arguments).await
            {
                client = None;
                self.runtime.warn("retention", || {
                    format!("Idle counters keep their former TTL after a change of rate: {error}")
                });
            }
        }
    }
}

async fn retain_shards(
    client: &Rc<Client>,
    script: &Script,
    arguments: &[&[u8]],
) -> Result<(), String> {
    client.refresh_topology().await;
    let shards = client.find_shard_keys(&format!("{}:probe:", client.settings.namespace));
    let passes = shards.values().map(|key| retain_shard(client, script, key, arguments));
    join_all(passes).await.into_iter().collect()
}

/// Scans the shard that holds `shard_key`, one page at a time.
async fn retain_shard(
    client: &Rc<Client>,
    script: &Script,
    shard_key: &str,
    arguments: &[&[u8]],
) -> Result<(), String> {
    let pattern = format!("{}:1{{????}}{}", client.settings.namespace, "?".repeat(18));
    let mut cursor = bytes::Bytes::from_static(b"0");
    loop {
        let scan = || Command::new(script, &[shard_key], &[&cursor, pattern.as_bytes()]);
        let page = eval_with_retries(client, scan).await?;
        if let Some(message) = page.as_bytes().map(|bytes| String::from_utf8_lossy(bytes)) {
            return Err(format!("Redis refused SCAN; add +scan to Weir's ACL: {message:?}"));
        }
        let Some([Value::Bytes(next_cursor), Value::Array(counters)]) = page.as_array() else {
            return Err(RedisError::BadReply.to_string());
        };
        let counters = counters.iter().filter_map(Value::as_bytes);
        let keys: Vec<_> =
            counters.flat_map(|key| [key.to_vec(), [key, PLAN_RECORD_SUFFIX].concat()]).collect();
        let counter_count = if client.is_standalone() { COUNTERS_PER_COMMAND } else { 1 };
        // Decisions on this shard wait behind one step at most.
        for step in keys.chunks(2 * COUNTERS_PER_COMMAND) {
            let extensions = step.chunks(2 * counter_count).map(|keys| {
                eval_with_retries(client, move || Command::new(script, keys, arguments))
            });
            join_all(extensions).await.into_iter().try_for_each(|reply| reply.map(drop))?;
        }
        cursor = next_cursor.clone();
        if cursor == "0" {
            return Ok(());
        }
    }
}

async fn eval_with_retries(
    client: &Rc<Client>,
    build_command: impl Fn() -> Command,
) -> Result<Value, String> {
    for _ in 1..MAX_ATTEMPTS {
        match client.eval(build_command(), client.deadline()).await {
            Ok(reply) => return Ok(reply),
            Err(error @ (RedisError::Auth(_) | RedisError::Rejected(_))) => {
                return Err(error.to_string());
            }
            Err(_) => client.runtime.sleep(RETRY_DELAY).await,
        }
    }
    client.eval(build_command(), client.deadline()).await.map_err(|error| error.to_string())
}
