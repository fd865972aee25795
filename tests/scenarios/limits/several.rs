//! Several limits on one request.

use std::time::{Duration, Instant};

use super::*;
use weir_tests::{Redis, poll};

#[test]
fn one_user_s_denied_requests_cost_the_site_nothing() {
    let text = "limits: [{name: site, rate: 10/h}, {name: user, key: 'header:x-user', rate: 3/h}]";
    let without_redis = format!("{text}\nredis: none");
    for setup in [fleet(text).gateways(2).redis_cluster(), fleet(text), fleet(without_redis)] {
        let fleet = setup.start();
        assert_eq!(fleet.get("/").user("a").at_once(20).admitted(), 3);
        assert_eq!(fleet.get("/").distinct_users().times(20).admitted(), 7);
        assert_eq!(fleet.origin().requests(), 10);
    }
}

#[test]
fn every_algorithm_is_refunded_when_a_limit_in_the_same_or_another_slot_denies() {
    let limits = one_of_each(&COUNTERS, &format!("key: 'header:x-user', rate: 3/{AGES}")).replacen(
        '[',
        "[{name: shared, match: {where: {'query:also': shared}}, rate: 1/h},
          {name: own, match: {where: {'query:also': own}}, key: 'header:x-user', rate: 1/h},",
        1,
    );
    // A bucket's refund leaves out a rounding error, which must have time to refill.
    let fleet = fleet(limits.replacen(AGES, "h", 1)).redis_cluster().start();
    for also in ["shared", "own"] {
        assert_eq!(fleet.get(&format!("/?also={also}")).user(also).send().status, 200);
        for algorithm in COUNTERS {
            let denied = fleet.get(&format!("/{algorithm}?also={also}")).user(also).at_once(2);
            assert!(
                denied.iter().all(|response| violated(response) == json!([also])),
                "{denied:?}"
            );

            let alone = fleet.get(&format!("/{algorithm}")).user(also);
            (0..3).for_each(|_| wait_until_admitted(&alone));
            assert_eq!(alone.send().status, 429, "{algorithm} after {also}");
        }
    }
    assert_every_key_expires(&fleet);
}

#[test]
fn the_headers_describe_the_limit_that_is_nearest_to_running_out() {
    let fleet = fleet(
        "limits:
          - {name: user, key: 'header:x-user', rate: 3000/h}
          - {name: org, key: 'header:x-org', algorithm: sliding_log, rate: 100/h}",
    )
    .start();
    let responses = fleet.get("/").user("a").header("x-org", "acme").times(101);
    assert_eq!(responses.admitted(), 100);
    assert!(responses.iter().all(|response| response.number("x-ratelimit-limit") == 100));
    assert_eq!([remaining(&responses[0]), remaining(&responses[100])], [99, 0]);
    assert_eq!(violated(&responses[100]), json!(["org"]));
}

#[test]
fn retry_after_covers_the_slower_limit() {
    let fleet = fleet(
        "limits:
          - {name: quick, match: {path: /a}, rate: 2/10s}
          - {name: slow, match: {path: /a}, rate: 2/60s}
          - {name: quicker, match: {path: /b}, key: client_ip, rate: 2/2s}
          - {name: slower, match: {path: /b}, rate: 2/6s}",
    );
    let fleet = fleet.redis(Redis::cluster()).start();
    let start = Instant::now();
    let wait = fleet.get("/a").times(3)[2].number("retry-after");
    assert!((30 - start.elapsed().as_secs()..=30).contains(&wait), "{wait}");

    // These two are in different slots.
    let call = fleet.get("/b");
    let refusal = poll("it refuses", || Some(call.send()).filter(|reply| reply.status == 429));
    std::thread::sleep(Duration::from_secs(refusal.number("retry-after")));
    assert_eq!(call.send().status, 200, "after {refusal:?}");
}

#[test]
fn limits_that_differ_only_in_name_or_namespace_count_apart() {
    let text = "limits:
      - {name: a, match: {path: /a}, key: client_ip, rate: 2/h}
      - {name: b, match: {path: /b}, key: client_ip, rate: 2/h}";
    let fleet = fleet(text).reloadable().start();
    assert_eq!(fleet.get("/a").times(3).statuses(), [200, 200, 429]);
    assert_eq!(fleet.get("/b").times(3).statuses(), [200, 200, 429]);

    fleet.reload(config(format!("{text}\nnamespace: other")));
    assert_eq!(fleet.get("/a").times(3).statuses(), [200, 200, 429]);
    assert!(fleet.redis().keys().iter().any(|key| key.starts_with(b"other:")));
}
