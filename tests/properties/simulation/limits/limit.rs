//! A random limit.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::seeds::{Draw, ms};
use crate::world::{Visit, text};

pub const SLOT_TTL: Duration = ms(1000);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Algorithm {
    TokenBucket { burst: u64 },
    FixedWindow,
    SlidingWindow,
    SlidingLog,
    LeakyBucket { max_wait: Duration },
    Concurrency,
}

#[derive(Debug)]
pub struct Limit {
    pub name: String,
    pub algorithm: Algorithm,
    pub count: u64,
    period: Duration,
    key: Option<&'static str>,
    /// `None` if it is estimated, and then settled.
    cost: Option<u64>,
    counts_misses: bool,
    on_failure: &'static str,
    /// Whether requests with `x-plan: fast` get a tenth of the period.
    has_fast_plan: bool,
}

impl Limit {
    pub fn draw(rng: &mut Rng, number: u8) -> Self {
        let (count, period) = (rng.u64(3..=15), ms(rng.pick(&[300, 1000, 3000])));
        let (algorithm, count, period) = match rng.u8(..7) {
            // Fast enough for workers to take leases.
            0 => (Algorithm::TokenBucket { burst: rng.u64(10..=40) }, rng.u64(16..=40), ms(100)),
            1 => (Algorithm::TokenBucket { burst: rng.u64(3..=15) }, count, period),
            2 => (Algorithm::FixedWindow, count, period),
            3 => (Algorithm::SlidingWindow, count, period),
            4 => (Algorithm::SlidingLog, count, period),
            5 => (Algorithm::LeakyBucket { max_wait: ms(rng.pick(&[0, 100, 500])) }, count, period),
            _ => (Algorithm::Concurrency, count / 2, period),
        };
        let costs: &[_] = match algorithm {
            Algorithm::Concurrency => &[Some(1)],
            Algorithm::LeakyBucket { .. } => &[Some(1), Some(2)],
            _ => &[Some(1), Some(1), Some(2), None],
        };
        let keys = [None, Some("header:x-user"), Some("header:x-org"), Some("body:/user")];
        Self {
            name: format!("limit{number}"),
            algorithm,
            count,
            period,
            key: rng.pick(&keys),
            cost: rng.pick(costs),
            counts_misses: rng.percent(15),
            on_failure: rng.pick(&["closed", "closed", "open", "local"]),
            has_fast_plan: algorithm != Algorithm::Concurrency && rng.percent(40),
        }
    }

    pub fn config(&self) -> Json {
        let rate = format!("{}/{}ms", self.count, self.period.as_millis());
        let span = |span: Duration| format!("{}ms", span.as_millis());
        let mut config = match self.algorithm {
            Algorithm::TokenBucket { burst } => json!({"rate": rate, "burst": burst}),
            Algorithm::FixedWindow => json!({"algorithm": "fixed_window", "rate": rate}),
            Algorithm::SlidingWindow => json!({"algorithm": "sliding_window", "rate": rate}),
            Algorithm::SlidingLog => json!({"algorithm": "sliding_log", "rate": rate}),
            Algorithm::LeakyBucket { max_wait } => {
                json!({"algorithm": "leaky_bucket", "rate": rate, "max_wait": span(max_wait)})
            }
            Algorithm::Concurrency => {
                json!({"algorithm": "concurrency", "max": self.count, "slot_ttl": span(SLOT_TTL)})
            }
        };
        config["name"] = json!(self.name);
        config["match"] = json!({"path": "/api"});
        config["key"] = json!(self.key.as_slice());
        config["on_failure"] = json!(self.on_failure);
        config["cost"] = self.cost.map(Json::from).unwrap_or(json!({
            "reserve": {"from": "header:x-estimate", "default": 1},
            "settle": {"from": "response_header:x-cost"},
        }));
        if self.has_fast_plan {
            let rate = format!("{}/{}", self.count, span(self.period / 10));
            let plan = json!({"match": {"where": {"header:x-plan": "fast"}}, "rate": rate, "burst": config["burst"]});
            config["overrides"] = json!([plan]);
        }
        if self.counts_misses {
            config["count"] = json!({"cache": "miss"});
        }
        config
    }

    /// The period of the plan that `visit` gets.
    pub fn period_for(&self, visit: &Visit) -> Duration {
        let is_fast = self.has_fast_plan && text(&visit.request.headers, "x-plan") == "fast";
        self.period / if is_fast { 10 } else { 1 }
    }

    pub fn max_wait(&self) -> Duration {
        match self.algorithm {
            Algorithm::LeakyBucket { max_wait } => max_wait,
            _ => Duration::ZERO,
        }
    }

    pub fn subject<'a>(&self, visit: &'a Visit) -> &'a str {
        match self.key {
            None => "",
            Some("header:x-org") => text(&visit.request.headers, "x-org"),
            Some(_) => text(&visit.request.headers, "x-user"),
        }
    }

    /// The part of the estimate that no refund gives back.
    pub fn cost(&self, visit: &Visit) -> u64 {
        let number = |name| visit.request.headers.number::<u64>(name).unwrap();
        self.cost.unwrap_or_else(|| number("x-estimate").min(number("x-cost")))
    }

    pub fn was_admitted_by_redis(&self, visit: &Visit) -> bool {
        visit.forwarded.is_some() && (self.on_failure == "closed" || visit.outcome == "allowed")
    }
}
