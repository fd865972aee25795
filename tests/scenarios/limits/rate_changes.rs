//! A count survives every change of rate.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use super::*;
use crate::admin::{answer, call, with_admin};
use weir_tests::{Redis, poll};

/// Each value of `redis`, with the algorithms that it allows.
const BACKENDS: [(&str, &[&str]); 2] = [("{}", &COUNTERS), ("none", COUNTERS.split_at(3).0)];
const KEY: &str = "key: 'header:x-user'";
/// Longer than a key lasts under a period of a second, in any algorithm.
const SHORT_KEY_LIFETIME: Duration = Duration::from_millis(3500);

/// A leaky bucket beside `algorithms`. It has room for one request, whatever the count in its rate.
fn build_config(algorithms: &[&str], fields: &str, redis: &str) -> String {
    let queue = format!(
        "[{{name: leaky_bucket, algorithm: leaky_bucket, match: {{path: /leaky_bucket}}, max_wait: 0s, {fields}}},"
    );
    let limits = one_of_each(algorithms, fields).replacen('[', &queue, 1);
    config(with_admin(&format!("{limits}redis: {redis}")))
}

fn list_limits(algorithms: &[&'static str]) -> Vec<&'static str> {
    [algorithms, &["leaky_bucket"]].concat()
}

fn build_request(fleet: &Fleet, limit: &str, user: &str) -> Call {
    fleet.get(&format!("/{limit}")).user(user)
}

fn select_override(rate: &str) -> String {
    format!("{{match: {{where: {{'header:x-plan': '{rate}'}}}}, rate: {rate}}}")
}

fn spend_all(request: &Call) {
    poll("the limit is spent", || (request.send().status == 429).then_some(()));
}

/// The value and expiry of every counter and plan record.
fn dump_counters(fleet: &Fleet) -> BTreeMap<Vec<u8>, (Vec<u8>, i64)> {
    let is_counter = |key: &Vec<u8>| key.starts_with(b"weir:1{") && key.len() < 32;
    let dump = |key: Vec<u8>| {
        let value = fleet.redis().command(&[b"DUMP".as_slice(), &key]);
        let ttl: i64 = fleet.redis().command(&[b"PTTL".as_slice(), &key]);
        (key, (value, ttl))
    };
    fleet.redis().keys().into_iter().filter(is_counter).map(dump).collect()
}

/// Sends `request`, and returns the key of the counter that it created.
fn create_counter(fleet: &Fleet, request: &Call) -> Vec<u8> {
    let before = dump_counters(fleet);
    assert_eq!(request.send().status, 200);
    let created = dump_counters(fleet).into_keys().filter(|key| !before.contains_key(key));
    created.min_by_key(Vec::len).unwrap()
}

#[test]
fn a_request_under_an_override_with_a_shorter_period_leaves_the_quota_spent() {
    for (redis, algorithms) in BACKENDS {
        let fields = format!("{KEY}, rate: 3/12mo, overrides: [{}]", select_override("50/s"));
        let fleet = Fleet::new(build_config(algorithms, &fields, redis)).start();
        let limits = list_limits(algorithms);
        for limit in &limits {
            let request = |user| build_request(&fleet, limit, user);
            let send_fast = |user| wait_until_admitted(&request(user).header("x-plan", "50/s"));
            spend_all(&request("configured"));
            send_fast("configured");
            (0..3).for_each(|_| send_fast("only-fast"));

            spend_all(&request("runtime"));
            answer(call(&fleet, "override", json!({"limit": limit, "to": "1/s", "for": "1h"})));
            wait_until_admitted(&request("runtime"));
            answer(call(&fleet, "override", json!({"limit": limit, "to": "clear"})));
        }
        sleep(SHORT_KEY_LIFETIME);
        for limit in &limits {
            let requests = ["configured", "only-fast", "runtime"]
                .map(|user| build_request(&fleet, limit, user));
            assert_eq!(statuses(requests), [429; 3], "{limit}, redis: {redis}");
        }
    }
}

#[test]
fn an_edit_or_override_to_a_longer_period_keeps_the_counts_of_idle_subjects() {
    let [(_, with_redis), (_, without_redis)] = BACKENDS;
    let setups = [("{}", with_redis, Redis::cluster()), ("none", without_redis, Redis::single())];
    for (redis, algorithms, servers) in setups {
        let build_at = |rate: &str| {
            let mut config =
                yaml(&build_config(algorithms, &format!("{KEY}, rate: {rate}"), redis));
            let overridden = format!(
                "{{name: overridden, match: {{path: /overridden}}, {KEY}, rate: 2/4s,
                algorithm: token_bucket, on_failure: closed}}"
            );
            config["limits"].as_array_mut().unwrap().push(yaml(&overridden));
            config.to_string()
        };
        let fleet = Fleet::new(build_at("2/4s")).redis(servers).reloadable().start();
        let spend_twice = |limit| build_request(&fleet, limit, "ann").times(2);
        spend_twice("overridden");
        answer(call(&fleet, "override", json!({"limit": "overridden", "to": "2/h", "for": "1h"})));
        let limits = list_limits(algorithms);
        limits.iter().for_each(|limit| drop(spend_twice(limit)));
        fleet.reload(build_at(&format!("2/{AGES}")));

        // Longer than any of the keys lasts under 2/4s.
        sleep(Duration::from_millis(12_500));
        for limit in limits.iter().chain(&["overridden"]) {
            let admitted_count = build_request(&fleet, limit, "ann").times(2).admitted();
            assert_eq!(admitted_count, 0, "{limit}, redis: {redis}");
        }
        assert!(!fleet.log().contains("former TTL"), "{}", fleet.log());

        fleet.reload(build_at("50/s"));
        limits.iter().for_each(|limit| wait_until_admitted(&build_request(&fleet, limit, "ann")));
        sleep(SHORT_KEY_LIFETIME);
        fleet.reload(build_at(&format!("2/{AGES}")));
        for limit in &limits {
            let status = build_request(&fleet, limit, "ann").send().status;
            assert_eq!(status, 429, "{limit} after an edit and its reversal, redis: {redis}");
        }
    }
}

#[test]
fn an_edit_across_a_restart_keeps_the_counts_of_idle_subjects_before_any_request() {
    let build_at = |rate: &str| build_config(&COUNTERS, &format!("{KEY}, rate: {rate}"), "{}");
    let fleet = Fleet::new(build_at("2/5m")).redis_cluster().workers(2).start();
    let limits = list_limits(&COUNTERS);
    limits.iter().for_each(|limit| drop(build_request(&fleet, limit, "ann").times(2)));
    let list_ttls = |pattern: &str| {
        let ttls = fleet.redis().primaries().into_iter().flat_map(|node| {
            let keys: Vec<String> = node.command(&["KEYS", pattern]);
            keys.into_iter().map(|key| node.command::<i64>(&["TTL", &key])).collect::<Vec<_>>()
        });
        ttls.collect::<Vec<_>>()
    };
    eventually("every limit is registered", || {
        let node = fleet.redis().owner_of(b"weir:plans1");
        node.command::<usize>(&["HLEN", "weir:plans1"]) > limits.len()
    });

    fleet.gateway(0).restart_with(|envoy| _ = envoy.set_config(&build_at(&format!("2/{AGES}"))));
    eventually("every counter lasts for the new period", || {
        let ttls = list_ttls(&format!("weir:1{{????}}{}", "?".repeat(18)));
        ttls.len() == limits.len() && ttls.iter().all(|ttl| *ttl > 86_400)
    });
    assert!(!fleet.log().contains("Redis for limits"), "{}", fleet.log());
}

#[test]
fn an_edit_under_an_acl_without_scan_is_logged_and_keeps_the_counts_of_recent_subjects() {
    let build_at = |rate: &str| build_config(&COUNTERS, &format!("{KEY}, rate: {rate}"), "{}");
    let fleet = Fleet::new(build_at("2/m")).reloadable().start();
    fleet.redis().on_primaries(&["ACL", "SETUSER", "default", "-scan"]);
    let limits = list_limits(&COUNTERS);
    limits.iter().for_each(|limit| drop(build_request(&fleet, limit, "ann").times(3)));
    fleet.reload(build_at(&format!("2/{AGES}")));
    fleet.gateway(0).wait_for_log("add +scan to Weir's ACL");
    for limit in &limits {
        assert!(build_request(&fleet, limit, "ann").times(2).denied() > 0, "{limit}");
        assert_eq!(build_request(&fleet, limit, "bob").send().status, 200, "{limit}");
    }
    assert!(!fleet.log().contains("authentication failed"), "{}", fleet.log());
}

#[test]
fn usage_grant_and_reset_without_a_plan_use_the_subject_s_plan_and_reads_change_nothing() {
    for (redis, algorithms) in BACKENDS {
        let slow = format!("5/{AGES}");
        let overrides = [select_override("1000/10ms"), select_override(&slow)].join(", ");
        let fields = format!("{KEY}, rate: 1000/s, overrides: [{overrides}]");
        let text = format!("{}redis: {redis}", one_of_each(algorithms, &fields));
        let fleet = Fleet::new(config(with_admin(&text))).start();
        for limit in algorithms {
            let request = build_request(&fleet, limit, "ann").header("x-plan", &slow);
            let operate = |name, field: &str, value: Json| {
                answer(call(&fleet, name, json!({"limit": limit, "key": "ann", field: value})))
            };
            let context = format!("{limit}, redis: {redis}");
            assert_eq!(request.times(6).admitted(), 5, "{context}");

            let before = (redis != "none").then(|| dump_counters(&fleet));
            sleep(Duration::from_millis(30));
            assert_eq!(operate("usage", "plan", json!(0))["usage"]["used"], 0, "{context}");
            let usage = &operate("usage", "plan", Json::Null)["usage"];
            assert_eq!(
                [&usage["used"], &usage["capacity"], &usage["plan"]],
                [5, 5, 1],
                "{context}"
            );
            if let Some(before) = before {
                let after = dump_counters(&fleet);
                let is_unchanged = |(key, (value, ttl)): (&Vec<u8>, &(Vec<u8>, i64))| {
                    after[key].0 == *value && (ttl - 60_000..*ttl).contains(&after[key].1)
                };
                assert!(
                    before.len() == after.len() && before.iter().all(is_unchanged),
                    "{context}"
                );
            }

            assert_eq!(operate("grant", "amount", json!(1))["usage"]["remaining"], 1, "{context}");
            assert_eq!(request.times(6).admitted(), 1, "{context}");
            let reset = operate("reset", "plan", Json::Null);
            assert_eq!([&reset["before"]["used"], &reset["usage"]["used"]], [5, 0], "{context}");
            assert_eq!(request.times(6).admitted(), 5, "{context}");
        }
    }
}

#[test]
fn an_extreme_cost_blocks_only_its_subject_for_a_capped_time() {
    let fields = format!(
        "{KEY}, rate: 100/12mo, cost: {{reserve: {{default: 1}}, settle: {{from: 'response_header:x-cost'}}}}"
    );
    for (redis, algorithms) in BACKENDS {
        let text = format!("{}redis: {redis}", one_of_each(algorithms, &fields));
        let fleet = Fleet::new(config(with_admin(&text)))
            .origin(|request| {
                Reply::ok("ok").header("x-cost", request.header("x-cost").unwrap_or("1"))
            })
            .start();
        for limit in algorithms {
            for cost in ["4294967295", "18446744073709551615", "1e300"] {
                let (request, context) =
                    (build_request(&fleet, limit, cost), format!("{limit}, {cost}"));
                assert_eq!(request.clone().header("x-cost", cost).send().status, 200);
                let denial =
                    poll("it is in debt", || Some(request.send()).filter(|it| it.status == 429));
                assert!(denial.number("retry-after") <= 11 * 360 * 86_400, "{context}: {denial:?}");
                assert_batch_is_decided(&fleet, limit, cost);
                answer(call(&fleet, "reset", json!({"limit": limit, "key": cost})));
                assert_eq!(request.send().status, 200, "{context}");
            }
        }
    }
}

/// Sends requests of new subjects together with those of `user`.
#[track_caller]
fn assert_batch_is_decided(fleet: &Fleet, limit: &str, user: &str) {
    let user = user.to_owned();
    let subject_of =
        move |number| if number % 2 == 0 { user.clone() } else { format!("{user}.{number}") };
    let responses = fleet
        .get(&format!("/{limit}"))
        .http2()
        .each(move |call, n| call.user(subject_of(n)))
        .at_once(20);
    let is_decided = responses.admitted() >= 10 && responses.admitted() + responses.denied() == 20;
    assert!(is_decided, "{limit}: {:?}", responses.statuses());
}

#[test]
fn a_damaged_counter_or_plan_record_fails_no_request_and_can_be_reset() {
    let doubles =
        |number: f64| [[0; 12].as_slice(), &number.to_be_bytes(), &number.to_be_bytes()].concat();
    let values = [
        b"text".to_vec(),
        vec![0xff; 12],
        vec![0x7f; 26],
        [[0; 6], [0x7f; 6]].concat(),
        doubles(f64::NAN)[..20].to_vec(),
        doubles(f64::INFINITY),
        // MessagePack: a list with fields of the wrong types.
        b"\x96\x01\x01\xa1x\xc0\xc3\x05".to_vec(),
    ];
    let mut commands = values.map(|value| vec![b"SET".to_vec(), value]).to_vec();
    for words in [["ZADD", "inf", "member"], ["HSET", "field", "value"]] {
        commands.push(words.map(|word| word.as_bytes().to_vec()).to_vec());
    }
    for overrides in [String::new(), select_override("50/s")] {
        let fields = format!("{KEY}, rate: 30/12mo, overrides: [{overrides}]");
        let fleet = Fleet::new(config(with_admin(&one_of_each(&COUNTERS, &fields)))).start();
        for limit in COUNTERS {
            let key = create_counter(&fleet, &build_request(&fleet, limit, "ann"));
            for words in &commands {
                for key in [key.clone(), [&key[..], b"p"].concat()] {
                    fleet.redis().command::<()>(&[b"DEL".as_slice(), &key]);
                    fleet.redis().command::<()>(&[&words[..1], &[key], &words[1..]].concat());
                }
                let request = build_request(&fleet, limit, "ann");
                assert_batch_is_decided(&fleet, limit, "ann");
                answer(call(&fleet, "reset", json!({"limit": limit, "key": "ann"})));
                assert_eq!(remaining(&request.send()), 29, "{limit} after {words:?}");
            }
        }
        assert_eq!(fleet.stat("wasmcustom.weir.limit.*.outcome.failed_closed.decisions"), 0);
    }
}

/// Runs the first release's script for one request of cost 1, as its gateways do. Returns whether it was admitted.
fn take_with_first_release(
    fleet: &Fleet,
    key: &[u8],
    algorithm: usize,
    count: u64,
    period: u64,
) -> bool {
    let script = format!(
        "local time = redis.call('TIME')
        local ARGV = {{cmsgpack.pack({{1, time[1] * 1e6 + 2e6, 5e6, 1, 1, 0, 1, 0,
            2, {algorithm}, 1, {count}, {count}, {period}, 0, {period}, time[2] + 1}}), 'old gateway.'}}
        local receipt = (function() {} end)()
        redis.call('DEL', KEYS[1])
        return cmsgpack.unpack(receipt)[4]",
        include_str!("../../properties/stored/format-1.lua")
    );
    fleet.redis().node(0).command(&[b"EVAL", script.as_bytes(), b"2", b"receipt", key])
}

#[test]
fn gateways_of_the_first_release_and_of_this_one_share_each_count() {
    const PERIOD: u64 = 8000 * 3_600_000_000;
    let pro = format!("9/{AGES}");
    for overrides in [String::new(), [select_override(&pro), select_override("50/s")].join(", ")] {
        let fields = format!("{KEY}, rate: 6/{AGES}, overrides: [{overrides}]");
        let fleet = fleet(one_of_each(&COUNTERS, &fields)).start();
        let plans = [("default", 6), (&pro, 9)];
        for (limit, algorithm) in COUNTERS.into_iter().zip(1..) {
            for (plan, count) in plans.into_iter().take(if overrides.is_empty() { 1 } else { 2 }) {
                let request = build_request(&fleet, limit, plan).header("x-plan", plan);
                let key = create_counter(&fleet, &request);
                let take_old = || take_with_first_release(&fleet, &key, algorithm, count, PERIOD);
                let take = |turn: &u64| {
                    if turn.is_multiple_of(3) { request.send().status == 200 } else { take_old() }
                };
                let admitted_count = 1 + (1..15).filter(take).count() as u64;
                assert_eq!(admitted_count, count, "{limit}, plan {plan}, overrides: [{overrides}]");
            }
        }
    }
}

#[test]
fn a_limit_with_one_plan_keeps_one_key_and_runs_one_write_for_each_request() {
    let fleet = fleet(format!("limits: [{{name: api, {KEY}, rate: 100/h}}]")).start();
    assert_eq!(fleet.get("/").distinct_users().times(50).admitted(), 50);
    let command_counts = ["set", "scan"].map(|command| fleet.redis().calls(command));
    // Only the plan registry reads a TTL, once in ten seconds.
    assert!(fleet.redis().calls("pttl") < 5);
    let counters = dump_counters(&fleet);
    assert_eq!(counters.len(), 50);
    // A token refills in 36 s.
    assert!(counters.values().all(|(_, ttl)| (0..=46_000).contains(ttl)), "{counters:?}");
    // Each request writes its counter and its run's receipt.
    assert_eq!(command_counts, [100, 0]);
}

#[test]
fn an_edit_to_a_longer_period_extends_the_ttl_on_every_page_of_the_scan() {
    let build_at = |rate| config(format!("limits: [{{name: api, {KEY}, rate: {rate}}}]"));
    let fleet = Fleet::new(build_at("1/10m"))
        .edit(|envoy| _ = envoy.route("{match: {prefix: /}, direct_response: {status: 200}}"))
        .reloadable()
        .start();
    assert_eq!(fleet.get("/").distinct_users().flood(3000).admitted(), 3000);
    fleet.reload(build_at("1/10h"));
    let count_extended = "local count = 0
        for _, key in ipairs(redis.call('KEYS', 'weir:1{????}' .. string.rep('?', 18))) do
            count = count + (redis.call('TTL', key) > 9 * 3600 and 1 or 0)
        end
        return count";
    eventually("every counter lasts for the new period", || {
        fleet.redis().node(0).command::<u64>(&["EVAL", count_extended, "0"]) == 3000
    });
}
