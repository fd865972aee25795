//! Redis slow, silent, gone, forgetful or moving.

use super::*;
use weir_tests::{Redis, RedisNode, poll};

const FIVE_EACH: &str = "limits: [{name: api, key: 'header:x-user', rate: 5/h}]\n";
const POLICIES: &str = "
redis: {timeout: 1s}
limits:
  - {name: open, match: {path: /open}, key: 'header:x-user', rate: 2/h, on_failure: open}
  - {name: closed, match: {path: /closed}, key: 'header:x-user', rate: 2/h, on_failure: closed}
  - {name: local, match: {path: /local}, key: 'header:x-user', rate: 2/h, on_failure: local}
";

fn errors(fleet: &Fleet, reason: &str) -> u64 {
    fleet.stat(&format!("wasmcustom.weir.redis.limits.*reason.{reason}.errors"))
}

#[track_caller]
fn assert_each_policy_applies(fleet: &Fleet) {
    let [open, closed, local] =
        ["/open", "/closed", "/local"].map(|path| fleet.get(path).user("during").at_once(4));
    assert_eq!((open.admitted(), closed.with_status(503)), (4, 4));
    assert_eq!((local.admitted(), local.denied()), (2, 2));
    assert!(closed[0].number("retry-after") >= 1);
    assert_eq!(closed[0].header("content-type"), Some("application/problem+json"));
    for response in [&open, &closed, &local].into_iter().flat_map(|responses| responses.iter()) {
        assert!(figures(response).is_empty(), "{response:?}");
    }
    let outcomes = [
        ("open", "failed_open"),
        ("closed", "failed_closed"),
        ("local", "local_allowed"),
        ("local", "local_denied"),
    ];
    assert_eq!(outcomes.map(|(limit, outcome)| decisions(fleet, limit, outcome)), [4, 4, 2, 2]);
}

#[track_caller]
fn assert_it_recovers(fleet: &Fleet) {
    eventually("Redis decides", || {
        fleet.get("/closed").distinct_users().times(24).admitted() == 24
    });
    for path in ["/open", "/closed", "/local"] {
        let responses = fleet.get(path).user("after").times(3);
        assert_eq!(responses.statuses(), [200, 200, 429], "{path}");
        assert_eq!(remaining(&responses[0]), 1);
    }
}

#[test]
fn with_redis_frozen_each_policy_answers_at_weir_s_timeout_and_recovers_unaided() {
    let fleet = fleet(POLICIES).workers(2).redis_cluster().start();
    fleet.redis().freeze();
    assert_each_policy_applies(&fleet);
    assert!(errors(&fleet, "timeout") > 0);
    fleet.redis().thaw();
    assert_it_recovers(&fleet);
}

#[test]
fn envoy_starts_and_serves_with_redis_down() {
    for redis in [Redis::single(), Redis::cluster()] {
        let fleet = fleet(POLICIES).redis(redis.down()).start();
        assert_each_policy_applies(&fleet);
        fleet.redis().restart();
        assert_it_recovers(&fleet);
    }
}

#[test]
fn a_reply_lost_after_the_script_ran_is_retried_and_charged_once() {
    let text = one_of_each(&COUNTERS, &format!("key: 'header:x-user', rate: 3/{AGES}"));
    let fleet = fleet(text).gateways(2).workers(2).redis(Redis::cluster().proxied()).start();
    for (index, algorithm) in COUNTERS.into_iter().enumerate() {
        let call = fleet.get(&format!("/{algorithm}")).user("a");
        assert_eq!(remaining(&call.send()), 2);
        fleet.redis().proxy().drop_next_script_reply();
        assert_eq!(remaining(&call.send()), 1, "{algorithm}");
        assert_eq!(fleet.redis().proxy().dropped(), index + 1);
        assert_eq!(call.times(2).statuses(), [200, 429], "{algorithm}");
    }
    assert!(fleet.stat("wasmcustom.weir.redis.limits.*retries") >= 4);
}

#[test]
fn a_client_s_request_id_cannot_make_two_requests_one() {
    let fleet = fleet(FIVE_EACH).start();
    let call = fleet.get("/").user("a").header("x-request-id", "1").header("idempotency-key", "1");
    assert_eq!(call.times(8).admitted(), 5);
}

#[test]
fn counts_outlast_a_script_flush_a_failover_and_a_moved_slot() {
    let fleet = fleet(FIVE_EACH).redis_cluster().start();
    let (redis, call) = (fleet.redis(), fleet.get("/").user("a"));
    assert_eq!(call.times(2).admitted(), 2);
    let key = redis.keys().into_iter().find(|key| key.contains(&b'{')).unwrap();

    redis.on_primaries(&["SCRIPT", "FLUSH"]);
    assert_eq!(remaining(&call.send()), 2);

    let primary = redis.fail_over(redis.owner_of(&key));
    assert_eq!(remaining(&call.send()), 1);

    let slot = redis.command(&[b"CLUSTER".as_slice(), b"KEYSLOT", &key]);
    let is_other = |node: &&RedisNode| node.address() != primary.address();
    redis.move_slot(slot, redis.primaries().into_iter().find(is_other).unwrap());
    assert_eq!(call.times(2).statuses(), [200, 429]);
}

#[test]
fn a_frozen_shard_fails_only_its_own_subjects() {
    let fleet = fleet(format!("{FIVE_EACH}redis: {{timeout: 2s}}")).redis_cluster().start();
    assert_eq!(fleet.get("/").distinct_users().times(30).admitted(), 30);
    assert!(fleet.redis().primaries().iter().all(|node| !node.keys().is_empty()));

    fleet.redis().node(0).freeze();
    let responses = fleet.get("/").http2().distinct_users().at_once(100);
    assert_eq!(responses.admitted() + responses.with_status(503), 100);
    assert!((40..95).contains(&responses.admitted()), "{:?}", responses.statuses());
    fleet.redis().node(0).thaw();
}

#[test]
fn a_wrong_password_is_counted_and_named_in_the_log_without_flooding_it() {
    let text = "{redis: {timeout: 50ms}, limits: [{name: api, rate: 1/h, on_failure: open}]}";
    let fleet = fleet(text)
        .redis(Redis::single().password("right"))
        .redis_url(|redis| redis.bare_url() + "?password_env=REDIS_PASSWORD")
        .env("REDIS_PASSWORD", "mistaken")
        .start();
    eventually("the cause is counted", || {
        fleet.get("/").send().status == 200 && errors(&fleet, "auth") > 0
    });
    assert_eq!(fleet.get("/").flood(500).admitted(), 500);
    fleet.gateway(0).wait_for_log("authentication failed");
    let log = fleet.log();
    assert!(log.matches("wasm log").count() < 20 && !log.contains("mistaken"), "{log}");
}

#[test]
fn a_full_redis_never_admits_what_it_cannot_count() {
    let fleet = fleet(FIVE_EACH).start();
    assert_eq!(fleet.get("/").user("a").times(2).admitted(), 2);
    fleet.redis().on_primaries(&["CONFIG", "SET", "maxmemory", "1"]);
    let while_full = fleet.get("/").user("a").times(6);
    assert_eq!(while_full.statuses(), [503; 6]);
    assert!(errors(&fleet, "out_of_memory") > 0);

    fleet.redis().on_primaries(&["CONFIG", "SET", "maxmemory", "0"]);
    let call = fleet.get("/").user("a");
    let first = poll("Redis decides", || Some(call.send()).filter(|reply| reply.status != 503));
    assert_eq!(remaining(&first), 2);
}
