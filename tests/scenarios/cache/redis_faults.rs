//! With Redis flushed, full, damaged, slow or gone, responses stay right.

use weir_tests::{Fleet, Redis, RedisValue, eventually};

use super::{cached, cached_with, detail, numbered, wait_for_stores};

/// Every request is checked against Redis.
const DISTRUSTING: &str = "local_ttl: 0s";

fn url_key(redis: &Redis) -> Vec<u8> {
    redis.keys().into_iter().find(|key| key.ends_with(b"}")).unwrap()
}

#[test]
fn a_flush_or_a_lost_purge_log_is_a_miss_and_then_the_cache_works_again() {
    let fleet = cached_with(DISTRUSTING, "").gateways(2).start();
    assert_eq!(fleet.get("/").times(4).texts(), ["1"; 4]);
    fleet.redis().on_primaries(&["FLUSHALL"]);
    fleet.redis().on_primaries(&["SCRIPT", "FLUSH"]);
    assert_eq!(fleet.get("/").times(4).texts(), ["2"; 4]);
    fleet.redis().on_primaries(&["DEL", "weir:c1:purges"]);
    assert_eq!(fleet.get("/").times(4).texts(), ["3"; 4]);
}

#[test]
fn a_damaged_entry_is_a_miss_and_is_replaced() {
    let fleet = cached_with("local_size: 0B", "").start();
    let redis = fleet.redis();
    for (round, kind) in (1..).zip(*b"hbrvng!") {
        assert_eq!(
            fleet.get("/").times(2).texts(),
            [round.to_string().as_str(); 2],
            "before {}",
            kind as char
        );
        let key = url_key(redis);
        let fields: Vec<Vec<u8>> = redis.command(&[&b"HKEYS"[..], &key]);
        // Damage to the bookkeeping shows only when the body has to be fetched again.
        for field in fields
            .iter()
            .filter(|field| field[0] == kind || (field[0] == b'b' && b"ng".contains(&kind)))
        {
            redis.command::<RedisValue>(&[&b"HSET"[..], &key, field, b"\x02junk"]);
        }
        if kind == b'!' {
            redis.command::<RedisValue>(&[&b"SET"[..], &key, b"a string"]);
        }
    }
    assert_eq!(fleet.get("/").times(2).texts(), ["8", "8"]);
}

#[test]
fn a_copy_that_cannot_be_checked_is_a_miss_until_redis_is_back() {
    let fleet = cached_with("local_ttl: 0s, redis: {timeout: 500ms}", "").start();
    eventually("it is a hit", || fleet.get("/").send().is_hit());
    fleet.redis().freeze();
    let unchecked = fleet.get("/").send();
    assert_eq!((unchecked.status, detail(&unchecked)), (200, "redis-unavailable".into()));
    fleet.redis().thaw();
    eventually("it is a hit again", || fleet.get("/").send().is_hit());
}

#[test]
fn with_redis_down_from_the_start_a_worker_keeps_a_response_for_local_ttl() {
    let fleet = cached_with("local_ttl: 1h", "").redis(Redis::single().down()).start();
    let responses = fleet.get("/").times(3);
    assert_eq!((detail(&responses[0]), responses.hits()), ("redis-unavailable".into(), 2));
}

#[test]
fn the_cache_cannot_crowd_a_limit_out_of_a_small_redis() {
    let config = "{limits: [{name: user, match: {path: /api}, key: ['header:x-user'], rate: 2/h, on_failure: closed}],
        cache: {rules: [{name: all, share: anonymous, match: {path: /page}}]}}";
    let fleet = Fleet::new(config)
        .gateways(2)
        .redis(Redis::single().args(["--maxmemory", "8mb", "--maxmemory-policy", "allkeys-lru"]))
        .origin(|request| numbered(request).body(vec![b'x'; 40_000]))
        .start();
    assert_eq!(fleet.get("/api").gateway(0).user("a").times(2).admitted(), 2);
    let flood = fleet.get("/").each(|call, index| call.path(format!("/page?x={index}"))).times(300);
    assert_eq!(flood.admitted(), 300);
    fleet.wait_for_stat("*weir.rule.all.reason.redis-full.*", 100);
    assert_eq!(fleet.redis().total("evicted_keys"), 0);
    assert_eq!(
        ["a", "b"].map(|user| fleet.get("/api").gateway(1).user(user).send().status),
        [429, 200]
    );
}

#[test]
fn a_redis_that_refuses_writes_still_serves_and_forgets() {
    let fleet = cached_with("local_ttl: 0s, redis: {dedicated: true}", "").start();
    fleet.get("/old").send();
    wait_for_stores(&fleet, 1);
    fleet.redis().on_primaries(&["CONFIG", "SET", "maxmemory", "1"]);
    assert!(fleet.get("/old").send().is_hit());
    assert_eq!(detail(&fleet.get("/new").send()), "redis-full");
    fleet.post("/old").send();
    assert_eq!(fleet.get("/old").send().text(), "4");
}

#[test]
fn a_separate_redis_takes_the_whole_cache_and_every_key_expires() {
    let fleet = cached().cache_redis(Redis::single()).start();
    assert_eq!(fleet.get("/").times(2).hits(), 1);
    let (redis, keys) = (fleet.cache_redis(), fleet.cache_redis().keys());
    assert_eq!((fleet.redis().keys().len(), keys.len()), (0, 2));
    assert!(keys.iter().all(|key| redis.command::<i64>(&[&b"PTTL"[..], key]) > 0));
}

#[test]
fn a_lost_reply_to_a_lookup_or_a_store_costs_no_second_fetch() {
    let fleet =
        cached_with("fill_wait: 60s", "").gateways(2).redis(Redis::single().proxied()).start();
    fleet.get("/warm").times(2);
    for (dropped, operation) in (1..).zip(["look_up", "store"]) {
        fleet
            .redis()
            .proxy()
            .drop_reply_to(move |words| words.iter().any(|word| word == operation));
        assert_eq!(fleet.get(&format!("/{operation}")).times(2).hits(), 1);
        assert_eq!(fleet.redis().proxy().dropped(), dropped);
    }
}

#[test]
fn a_recheck_does_not_move_the_body() {
    let fleet = cached_with(DISTRUSTING, "")
        .origin(|request| numbered(request).body(vec![b'x'; 60_000]))
        .start();
    fleet.get("/").times(2);
    let before = fleet.redis().total("total_net_output_bytes");
    assert_eq!(fleet.get("/").times(10).hits(), 10);
    assert!(fleet.redis().total("total_net_output_bytes") - before < 60_000);
}
