//! Asks each primary of one Redis deployment how it is, for `status` and for gauges.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::info::Info;
use crate::admin::shared::{Rota, Shared, key};
use crate::config::Name;
use crate::redis::{Client, Command, RedisError, Script, Shard, Value, slot_of};
use crate::time::micros;

const SURVEY_PERIOD: Duration = Duration::from_secs(5);
/// A worker with an open breaker says so again before this has passed.
const BREAKER_NOTICE: Duration = Duration::from_secs(3);

/// A gauge keeps its last value while the figure is unknown.
type Gauge = (&'static str, fn(&Report) -> Option<u64>);
const GAUGES: &[Gauge] = &[
    ("down", |report| Some(report.figures.is_none().into())),
    ("breaker_open", |report| Some(report.breaker_open.into())),
    ("clock_skew_ms", |report| Some(report.figures.as_ref()?.clock_skew_us.unsigned_abs() / 1000)),
    ("can_evict_counters", |report| Some(report.figures.as_ref()?.can_evict_counters.into())),
    ("memory_used_bytes", |report| Some(report.info()?.memory_used_bytes)),
    ("memory_max_bytes", |report| Some(report.info()?.memory_max_bytes)),
    ("fragmentation_percent", |report| Some(report.info()?.fragmentation_percent)),
    ("evicted_keys", |report| Some(report.info()?.evicted_keys)),
    ("expired_keys", |report| Some(report.info()?.expired_keys)),
    ("rejected_writes", |report| Some(report.info()?.rejected_writes)),
    ("replicas", |report| Some(report.info()?.replicas)),
    ("replica_lag_bytes", |report| Some(report.info()?.replica_lag_bytes)),
    ("replica_lag_seconds", |report| Some(report.info()?.replica_lag_seconds)),
];

pub struct Shards {
    pub client: Rc<Client>,
    script: Script,
    pub rota: Rota,
    history: Shared<BTreeMap<usize, History>>,
}

/// What the workers of this process have seen of a shard.
#[derive(Default, Serialize, Deserialize)]
struct History {
    run_id: String,
    /// A new primary is a failover only while the number of shards stays the same.
    among: usize,
    failovers: u64,
    breaker_open_until: u64,
}

#[derive(Serialize)]
pub struct Report {
    pub redis: &'static str,
    pub shard: usize,
    pub address: Option<String>,
    /// On any worker of this gateway.
    pub breaker_open: bool,
    pub failovers: u64,
    pub error: Option<String>,
    #[serde(flatten)]
    pub figures: Option<Figures>,
}

#[derive(Serialize)]
pub struct Figures {
    pub latency_us: u64,
    /// How far Redis's clock is ahead of this gateway's, at the least.
    pub clock_skew_us: i64,
    pub can_evict_counters: bool,
    #[serde(flatten)]
    pub info: Info,
}

impl Shards {
    pub fn new(client: &Rc<Client>, namespace: &Name) -> Self {
        let name = format!("shards:{}", client.settings.role);
        Self {
            client: client.clone(),
            script: Script::new(include_str!("../../../../../lua/admin/info.lua")),
            rota: Rota::new(&client.runtime, namespace, &name, SURVEY_PERIOD),
            history: Shared::new(&client.runtime, namespace, &name),
        }
    }

    pub fn has_open_breaker(&self) -> bool {
        self.client.shards().iter().any(|shard| shard.breaker_is_open())
    }

    /// Sets the gauges too. On a worker without traffic, it is also what closes a breaker.
    pub async fn survey(&self) -> Vec<Report> {
        let Client { runtime, .. } = &*self.client;
        runtime.timeout_at(self.client.deadline(), self.client.refresh_topology()).await;
        let reports = join_all(
            self.client
                .find_shard_keys(&key(&self.client.settings.namespace, "probe:"))
                .into_values()
                .map(|key| self.report(key)),
        )
        .await;
        reports.iter().for_each(|report| self.publish(report));
        // Without an address, this worker may only have failed to learn the topology.
        if reports.iter().any(|report| report.address.is_some()) {
            self.retire_lost_shards();
        }
        reports
    }

    async fn report(&self, key: String) -> Report {
        let Client { runtime, settings, .. } = &*self.client;
        let shard = self.client.shard_of(slot_of(key.as_bytes()));
        let figures = self.probe(key).await;
        let run_id = figures.as_ref().ok().map(|figures| figures.info.run_id.as_str());
        let (failed_over, failovers, breaker_open) = self.remember(&shard, run_id);
        runtime.counter(self.metric(shard.number, "failovers")).add(failed_over.into());
        Report {
            redis: settings.role,
            shard: shard.number,
            address: self.client.address_of(&shard),
            breaker_open,
            failovers,
            error: figures.as_ref().err().map(RedisError::to_string),
            figures: figures.ok(),
        }
    }

    async fn probe(&self, key: String) -> Result<Figures, RedisError> {
        let Client { runtime, settings, .. } = &*self.client;
        let sent = runtime.wall_clock().as_micros() as i64;
        let (start, command) = (runtime.now(), Command::new(&self.script, &[key], &[]));
        let reply = self.client.eval(command, self.client.deadline()).await?;
        let latency_us = micros(runtime.now() - start);
        let Some([Value::Integer(time), Value::Bytes(info)]) = reply.as_array() else {
            return Err(RedisError::BadReply);
        };
        let (received, info) =
            (sent.saturating_add_unsigned(latency_us), String::from_utf8_lossy(info));
        let info = Info::parse(&info);
        Ok(Figures {
            latency_us,
            // Any time between the two is in agreement, so a slow reply is not taken for skew.
            clock_skew_us: time.saturating_sub((*time).clamp(sent, received)),
            can_evict_counters: settings.role == "limits" && info.can_evict(),
            info,
        })
    }

    /// Whether the primary is a new one, how often it has been, and whether any worker's breaker is open.
    fn remember(&self, shard: &Shard, run_id: Option<&str>) -> (bool, u64, bool) {
        let (now, among) = (self.client.runtime.now(), self.client.shard_count());
        self.history.update(|shards| {
            let history = shards.entry(shard.number).or_default();
            let mut failed_over = false;
            if let Some(run_id) = run_id {
                failed_over = history.among == among && history.run_id != run_id;
                history.failovers += u64::from(failed_over);
                (history.run_id, history.among) = (run_id.to_owned(), among);
            }
            if shard.breaker_is_open() {
                history.breaker_open_until = (now + BREAKER_NOTICE).as_micros();
            }
            (failed_over, history.failovers, history.breaker_open_until > now.as_micros())
        })
    }

    /// Envoy keeps a gauge for ever, and a shard that has left the cluster must not go on alerting.
    fn retire_lost_shards(&self) {
        let count = self.client.shard_count();
        for shard in self.history.update(|shards| shards.split_off(&count)).into_keys() {
            GAUGES.iter().for_each(|(name, _)| self.set_gauge(shard, name, 0));
        }
    }

    fn publish(&self, report: &Report) {
        for (name, read) in GAUGES {
            read(report).into_iter().for_each(|value| self.set_gauge(report.shard, name, value));
        }
    }

    fn set_gauge(&self, shard: usize, name: &str, value: u64) {
        self.client.runtime.gauge(self.metric(shard, name)).record(value);
    }

    fn metric(&self, shard: usize, name: &str) -> String {
        format!("redis.{}.shard.{shard}.shard_{name}", self.client.settings.role)
    }
}

impl Report {
    fn info(&self) -> Option<&Info> {
        Some(&self.figures.as_ref()?.info)
    }
}
