//! The benchmark's rows. Bare Envoy joins every workload as its baseline.

use std::time::Duration;

use weir_tests::volume::{Keys, Load, Size};
use weir_tests::{Json, json};

use crate::contestant::{Contestant, Outcome, Server, envoy, limitador, weir};
use crate::peers;
use crate::peers::limitador::Limitador;

pub struct Workload {
    pub name: &'static str,
    pub load: Load,
    pub workers: usize,
    /// What is added to each round trip to Redis.
    pub redis_delay: Option<Duration>,
    pub contestants: Vec<Contestant>,
}

/// One limit, as each limiter writes it.
#[derive(Clone, Copy)]
struct Rate {
    weir: &'static str,
    count: u64,
    seconds: u64,
}

/// Far above what one worker can send to one key. A long window is the cheapest for Limitador.
const AMPLE: Rate = Rate { weir: "1000000/s", count: 3_600_000_000, seconds: 3600 };
/// Above what a cold key gets, and slow enough that its counter stays in Redis.
const MODEST: Rate = Rate { weir: "1000/h", count: 1000, seconds: 3600 };
/// What the denied flood may get through.
const SCARCE: Rate = Rate { weir: "10/h", count: 10, seconds: 3600 };

#[rustfmt::skip]
pub fn all() -> Vec<Workload> {
    let workload = |name, load, contestants| Workload { name, load, workers: 1, redis_delay: None, contestants };
    let two_workers = |workload| Workload { workers: 2, ..workload };
    let distant = |workload| Workload { redis_delay: Some(Duration::from_millis(1)), ..workload };
    let (hot, cold) = (Load::users(Keys::InTurn(1)), Load::users(Keys::InTurn(100_000)));
    let pages = |size| Load::pages(Keys::InTurn(10), size);
    let new_pages = |size| Load::pages(Keys::Unique, size);
    let exact_limiters = |rate| vec![limitador(mode(false, rate), None), bucket(rate)];
    let envoy_caches = || vec![envoy_cache(), local_hit()];
    vec![
        workload("hot-key", hot, [vec![local_ratelimit(1_000_000, "1s")], limiters(AMPLE)].concat()),
        workload("100-hot-keys", Load::users(Keys::InTurn(100)), limiters(AMPLE)),
        workload("zipf-keys", Load::users(Keys::Zipf(10_000)), limiters(AMPLE)),
        workload("cold-keys", cold, limiters(MODEST)),
        workload("limit-then-hit", pages(Size::Small), limiters_then_hit()),
        workload("denied-flood", hot, deniers()),
        workload("hit-1KiB", pages(Size::Small), [caches(Size::Small), vec![redis_hit().on_cluster()]].concat()),
        workload("hit-64KiB", pages(Size::Medium), caches(Size::Medium)),
        workload("no-match", hot, vec![envoy("noop-wasm", peers::envoy::noop_wasm(b"")), unmatched("1-rule", 1), unmatched("1000-rules", 1000)]),
        workload("one-connection", cold.connections(1), limiters(MODEST)),
        workload("algorithms-hot", hot, algorithms(AMPLE.weir, "1000/10ms")),
        workload("algorithms-cold", cold, algorithms(MODEST.weir, MODEST.weir)),
        workload("hit-1MiB", pages(Size::Large).connections(8), vec![envoy_cache(), local_hit(), redis_hit()]),
        workload("zipf-pages", Load::pages(Keys::Zipf(10_000), Size::Small), envoy_caches()),
        workload("miss-1KiB", new_pages(Size::Small), vec![miss()]),
        workload("miss-64KiB", new_pages(Size::Medium), vec![miss()]),
        workload("miss-1MiB", new_pages(Size::Large).connections(8), vec![miss()]),
        two_workers(workload("two-workers-hot", hot, exact_limiters(AMPLE))),
        two_workers(workload("two-workers-cold", cold, exact_limiters(MODEST))),
        workload("http2-hot", hot.http2(), exact_limiters(AMPLE)),
        workload("http2-hit", pages(Size::Small).http2(), envoy_caches()),
        workload("1000-connections", cold.connections(1000), vec![limitador(mode(false, MODEST), None), patient_bucket()]),
        distant(workload("1ms-to-redis-hot", hot, exact_limiters(AMPLE))),
        distant(workload("1ms-to-redis-cold", cold, exact_limiters(MODEST))),
    ]
}

impl Workload {
    pub fn describe(&self) -> String {
        let workers = (self.workers > 1).then(|| format!(", {} workers", self.workers));
        let delay = self.redis_delay.map(|delay| format!(", {delay:?} more to Redis and back"));
        self.load.describe() + &workers.unwrap_or_default() + &delay.unwrap_or_default()
    }
}

fn mode(cached: bool, Rate { count, seconds, .. }: Rate) -> Limitador {
    Limitador { cached, count, seconds }
}

fn limiters(rate: Rate) -> Vec<Contestant> {
    vec![limitador(mode(false, rate), None), limitador(mode(true, rate), None), bucket(rate)]
}

fn limiters_then_hit() -> Vec<Contestant> {
    let peer = |cached| limitador(mode(cached, AMPLE), Some(peers::envoy::cache()));
    let config = json!({"limits": [limit("token_bucket", AMPLE.weir)], "cache": cache()});
    let all = [peer(false), peer(true), weir("token_bucket", config).limiter()];
    all.map(|contestant| contestant.expect(Outcome::Hit)).into()
}

fn deniers() -> Vec<Contestant> {
    // The probe takes a token from local_ratelimit's only bucket.
    let all = [vec![local_ratelimit(SCARCE.count + 1, "3600s")], limiters(SCARCE)].concat();
    let denying = |contestant: Contestant| {
        let exact = !contestant.needs_limitador();
        contestant.expect(Outcome::Denied { except: SCARCE.count, exact })
    };
    all.into_iter().map(denying).collect()
}

fn bucket(rate: Rate) -> Contestant {
    alone("token_bucket", rate.weir)
}

/// Where a worker's own backlog is as long as the default timeout.
fn patient_bucket() -> Contestant {
    let config =
        json!({"redis": {"timeout": "1s"}, "limits": [limit("token_bucket", MODEST.weir)]});
    weir("token_bucket-1s-timeout", config).limiter()
}

fn alone(algorithm: &str, rate: &str) -> Contestant {
    weir(algorithm, limits([limit(algorithm, rate)])).limiter()
}

/// A sliding log keeps an entry for each request, so it needs a rate with a small count.
fn algorithms(rate: &str, log_rate: &str) -> Vec<Contestant> {
    let three =
        ["token_bucket", "fixed_window", "sliding_window"].map(|algorithm| limit(algorithm, rate));
    let slots = json!({"name": "slots", "key": ["header:x-user"], "algorithm": "concurrency", "max": 1000, "on_failure": "closed"});
    let mut queue = limit("leaky_bucket", rate);
    queue["max_wait"] = json!("1s");
    vec![
        alone("token_bucket", rate),
        alone("token_bucket", rate).on_cluster(),
        alone("fixed_window", rate),
        alone("sliding_window", rate),
        alone("sliding_log", log_rate),
        // A queue has no quota to put in headers.
        weir("leaky_bucket", limits([queue])),
        weir("concurrency", limits([slots])).limiter(),
        weir("three-limits", limits(three)).limiter(),
    ]
}

/// It fails closed, so that a decision that Redis did not make shows up as a wrong reply.
pub fn limit(algorithm: &str, rate: &str) -> Json {
    json!({"name": algorithm, "key": ["header:x-user"], "algorithm": algorithm, "rate": rate, "on_failure": "closed"})
}

pub fn limits(limits: impl IntoIterator<Item = Json>) -> Json {
    json!({"limits": Vec::from_iter(limits)})
}

/// One of many limits, each on a path of its own that no load asks for.
pub fn service_limit(index: usize) -> Json {
    let mut rule = limit("token_bucket", "1/h");
    rule["name"] = json!(format!("rule-{index}"));
    rule["match"] = json!({"path_prefix": format!("/service-{index}/")});
    rule
}

fn unmatched(name: &str, count: usize) -> Contestant {
    weir(name, limits((0..count).map(service_limit)))
}

fn caches(size: Size) -> Vec<Contestant> {
    let peer = |name, server| Contestant::new(name, server).expect(Outcome::Hit);
    vec![
        peer("nginx", Server::Nginx),
        peer("varnish", Server::Varnish),
        envoy_cache(),
        envoy("reply-wasm", peers::envoy::noop_wasm(&size.body())).expect(Outcome::Hit),
        local_hit(),
        redis_hit(),
    ]
}

fn cache() -> Json {
    json!({"rules": [{"name": "all"}]})
}

fn local_hit() -> Contestant {
    weir("local-hit", json!({"cache": cache()})).expect(Outcome::Hit)
}

fn redis_hit() -> Contestant {
    let mut cache = cache();
    cache["local_size"] = json!("0B");
    weir("redis-hit", json!({"cache": cache})).expect(Outcome::Hit)
}

fn miss() -> Contestant {
    weir("miss", json!({"cache": cache()})).expect(Outcome::Stored)
}

fn local_ratelimit(tokens: u64, interval: &str) -> Contestant {
    envoy("envoy-local_ratelimit", peers::envoy::local_ratelimit(tokens, interval)).limiter()
}

fn envoy_cache() -> Contestant {
    envoy("envoy-cache", peers::envoy::cache()).expect(Outcome::Hit)
}
