//! One Redis misbehaves, and is put right.

use std::time::{Duration, Instant};

use weir_tests::*;

use super::drill::{self, Counters, Drill, TIMEOUT};

fn outage(
    redis: RedisSetup,
    fault: &'static str,
    counters: Counters,
    strike: fn(&Redis),
    repair: fn(&Redis),
) -> Fleet {
    let fleet = drill::fleet(redis).start();
    let drill = Drill::start(&fleet);
    strike(fleet.redis());
    drill.feel_it();
    repair(fleet.redis());
    drill.finish(fault, Instant::now(), counters);
    fleet
}

fn errors(fleet: &Fleet, reason: &str) -> u64 {
    fleet.stat(&format!("wasmcustom.weir.redis.limits.*.reason.{reason}.errors"))
}

#[test]
fn a_frozen_redis_trips_the_breaker_and_is_used_again_after_the_thaw() {
    let fleet = outage(
        Redis::single(),
        "Redis frozen, then thawed",
        Counters::Kept,
        Redis::freeze,
        Redis::thaw,
    );
    assert!(errors(&fleet, "timeout") > 0 && errors(&fleet, "breaker_open") > 0);
}

#[test]
fn a_killed_redis_is_used_again_when_it_comes_back_empty() {
    let fleet = outage(
        Redis::single(),
        "Redis killed, then restarted empty",
        Counters::MayBeLost,
        Redis::kill,
        Redis::restart,
    );
    assert!(errors(&fleet, "unavailable") > 0);
}

#[test]
fn a_redis_slower_than_the_timeout_fails_requests_only_while_it_is_slow() {
    let fleet = outage(
        Redis::single().proxied(),
        "Redis 300 ms away, then near again",
        Counters::Kept,
        |redis| redis.proxy().delay(TIMEOUT * 3),
        |redis| redis.proxy().delay(Duration::ZERO),
    );
    assert!(errors(&fleet, "timeout") > 0);
}

#[test]
fn a_full_redis_admits_nothing_uncounted_and_serves_again_once_it_has_room() {
    let fleet = outage(
        Redis::single(),
        "Redis at `maxmemory`, then given room",
        Counters::Kept,
        |redis| redis.command(&["CONFIG", "SET", "maxmemory", "1"]),
        |redis| redis.command(&["CONFIG", "SET", "maxmemory", "0"]),
    );
    assert!(errors(&fleet, "out_of_memory") > 0);
}

fn change_the_password(redis: &Redis) {
    redis.command::<()>(&["CONFIG", "SET", "requirepass", "new"]);
    redis.command(&["CLIENT", "KILL", "TYPE", "normal"])
}

fn restore_the_password(redis: &Redis) {
    redis.command(&["CONFIG", "SET", "requirepass", "old"])
}

#[test]
fn a_changed_password_fails_requests_until_it_is_changed_back() {
    let fleet = outage(
        Redis::single().password("old"),
        "A wrong password, then the right one",
        Counters::Kept,
        change_the_password,
        restore_the_password,
    );
    assert!(errors(&fleet, "auth") > 0);
}

#[test]
fn a_quiet_gateway_logs_in_again_once_redis_accepts_its_password() {
    let config = "limits: [{name: api, key: ['header:x-user'], rate: 5/s, on_failure: closed}]";
    let fleet = Fleet::new(config).redis(Redis::single().password("old")).start();
    let status = || fleet.get("/").distinct_users().send().status;
    assert_eq!(status(), 200);
    change_the_password(fleet.redis());
    eventually("the login has failed", || status() == 503 && errors(&fleet, "auth") > 1);
    restore_the_password(fleet.redis());
    eventually("Redis decides again", || status() == 200);
}

#[test]
fn gateways_that_start_before_their_redis_cluster_find_it() {
    let fleet = drill::fleet(Redis::cluster().down()).start();
    let drill = Drill::start_blind(&fleet);
    drill.feel_it();
    fleet.redis().restart();
    drill.finish("Cluster down when Envoy starts, then up", Instant::now(), Counters::Kept);
}

#[test]
fn flushing_scripts_loses_no_count_and_flushing_keys_loses_one_burst() {
    let fleet = drill::fleet(Redis::single()).start();
    for (fault, command, counters) in [
        ("`SCRIPT FLUSH`", &["SCRIPT", "FLUSH"][..], Counters::Kept),
        ("`FLUSHALL`", &["FLUSHALL"], Counters::MayBeLost),
    ] {
        let drill = Drill::start(&fleet);
        fleet.redis().on_primaries(command);
        drill.finish(fault, Instant::now(), counters);
    }
    assert_eq!(errors(&fleet, "rejected") + errors(&fleet, "bad_reply"), 0);
}
