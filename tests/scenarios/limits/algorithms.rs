//! What each algorithm admits, and when.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use super::*;
use weir_tests::{Redis, lab, poll};

fn unix_time() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

fn sleep_until(time: Instant) {
    sleep(time.saturating_duration_since(Instant::now()));
}

#[test]
fn two_hundred_at_once_over_two_gateways_and_a_cluster_admit_exactly_forty() {
    let limits = one_of_each(&COUNTERS, &format!("key: client_ip, rate: 40/{AGES}"));
    let fleet = fleet(limits.replacen(AGES, "h", 1)).gateways(2).workers(2).redis_cluster().start();
    for algorithm in COUNTERS {
        let responses = fleet.get(&format!("/{algorithm}")).at_once(200);
        assert_eq!((responses.admitted(), responses.denied()), (40, 160), "{algorithm}");
        assert_eq!(decisions(&fleet, algorithm, "allowed"), 40);
        assert_eq!(decisions(&fleet, algorithm, "denied"), 160);
    }
    assert_eq!(fleet.origin().requests(), 4 * 40);
    assert_every_key_expires(&fleet);
}

#[test]
fn each_algorithm_counts_down_for_each_subject() {
    for_each_counter(&format!("key: 'header:x-user', rate: 3/{AGES}"), ok, |call| {
        for user in ["a", "b"] {
            let responses = call.clone().user(user).times(4);
            assert_eq!(responses.statuses(), [200, 200, 200, 429]);
            assert_eq!(responses.iter().map(remaining).collect::<Vec<_>>(), [2, 1, 0, 0]);
        }
    });
}

#[test]
fn a_retry_after_the_time_that_each_algorithm_names_succeeds() {
    for_each_counter("rate: 2/2s", ok, |call| {
        let refusal = poll("it refuses", || Some(call.send()).filter(|reply| reply.status == 429));
        let wait = refusal.number("retry-after");
        assert!((1..=4).contains(&wait), "{refusal:?}");
        sleep(Duration::from_secs(wait));
        assert_eq!(call.send().status, 200);
    });
}

#[test]
fn a_token_bucket_admits_its_burst_and_then_its_rate() {
    let fleet = fleet("limits: [{name: api, rate: 3/s, burst: 3}]").start();
    let start = Instant::now();
    let send = |tick| {
        sleep_until(start + Duration::from_millis(100) * tick);
        let sent = start.elapsed().as_secs_f64();
        let is_admitted = fleet.get("/").send().status == 200;
        (sent, start.elapsed().as_secs_f64(), is_admitted)
    };
    let sends: Vec<_> = (0..100).map(send).collect();
    let admitted = sends.iter().filter(|(.., is_admitted)| *is_admitted).count() as f64;

    // On time, these bounds leave only 32. A stall can let the bucket overflow.
    let gaps = sends.windows(2).map(|pair| pair[1].1 - pair[0].0);
    let stalled: f64 = gaps.filter(|gap| *gap > 1.0 / 3.0).sum();
    let least = 3.0 + 3.0 * (sends[99].0 - sends[0].1 - stalled) - 1.5;
    let most = 3.0 + 3.0 * sends[99].1;
    assert!((least..=most).contains(&admitted), "{admitted} is outside {least} to {most}");
}

#[test]
fn traffic_below_the_rate_is_never_denied_across_window_edges() {
    let limit = |name| format!("{{name: {name}, algorithm: {name}, rate: 3000/s}}");
    let fleet = fleet(format!("limits: [{}]", COUNTERS.map(limit).join(","))).start();
    let call = fleet.get("/").http2();
    for _ in 0..25 {
        let next = Instant::now() + Duration::from_millis(100);
        assert_eq!(call.at_once(50).admitted(), 50);
        sleep_until(next);
    }
    assert_every_key_expires(&fleet);
}

#[test]
fn sliding_algorithms_remember_across_the_edge_that_resets_a_fixed_window() {
    const PERIOD: f64 = 4.0;
    let algorithms = &COUNTERS[1..];
    let fleet = fleet(one_of_each(algorithms, "key: 'header:x-user', rate: 4/4s")).start();
    let mut users = 0..;
    // An attempt counts only if it kept to its times, which a busy machine may not.
    let admitted = poll("an attempt straddles one edge closely", || {
        let user = users.next().unwrap().to_string();
        let spend = |name| fleet.get(&format!("/{name}")).user(&user).times(4).admitted();
        let edge = ((unix_time() + 1.0) / PERIOD).ceil() * PERIOD;
        let wait_for = |time: f64| sleep(Duration::from_secs_f64((time - unix_time()).max(0.0)));
        wait_for(edge - 1.0);
        let before: Vec<_> = algorithms.iter().map(spend).collect();
        let was_early = unix_time() < edge;
        wait_for(edge + 0.01);
        let after: Vec<_> = algorithms.iter().map(spend).collect();
        (was_early && unix_time() < edge + 0.99).then_some((before, after))
    });
    assert_eq!(admitted, (vec![4, 4, 4], vec![4, 0, 0]));
}

#[test]
fn a_calendar_quota_resets_at_midnight_in_its_zone() {
    let fleet = fleet(
        "limits:
          - {name: day, match: {path: /day}, algorithm: fixed_window, rate: 1/d, timezone: Asia/Kolkata}
          - {name: month, match: {path: /month}, algorithm: fixed_window, rate: 1/mo, timezone: Asia/Tokyo}
          - {name: utc, match: {path: /utc}, algorithm: fixed_window, rate: 1/mo}",
    )
    .start();
    // POSIX zones, which need no time zone database.
    for (path, zone, format, midnight) in [
        ("/day", "IST-5:30", "+%T", "00:00:00"),
        ("/month", "JST-9", "+%d %T", "01 00:00:00"),
        ("/utc", "UTC0", "+%d %T", "01 00:00:00"),
    ] {
        let before = unix_time() as u64;
        let reset = fleet.get(path).send().number("x-ratelimit-reset");
        let is_midnight = |now: u64| {
            let date = ["-d", &format!("@{}", now + reset), format];
            lab::run(Command::new("date").env("TZ", zone).args(date)).unwrap().trim() == midnight
        };
        assert!((before - 1..=unix_time() as u64).any(is_midnight), "{path} resets in {reset} s");
        assert!(reset <= if path == "/day" { 86_400 } else { 31 * 86_400 });
    }
}

#[test]
fn a_leaky_bucket_spaces_requests_and_refuses_those_that_would_wait_too_long() {
    for redis in ["{}", "none"] {
        let limit = "{name: queue, algorithm: leaky_bucket, rate: 1/s, max_wait: 2500ms}";
        let fleet = fleet(format!("limits: [{limit}]\nredis: {redis}")).start();
        let start = Instant::now();
        let responses = fleet.get("/").http2().at_once(30);
        let (admitted, seconds) = (responses.admitted(), start.elapsed().as_secs_f64());

        assert!(admitted >= 3 && seconds >= admitted as f64 - 1.1, "{admitted} in {seconds} s");
        assert_eq!(responses.denied(), 30 - admitted);
        assert_eq!(fleet.origin().requests(), admitted);
        assert!(responses.iter().all(|response| figures(response).is_empty()));
    }
}

#[test]
fn local_enforces_each_process_s_share_of_every_algorithm() {
    let fields = format!("key: 'header:x-user', rate: 6/{AGES}, on_failure: local");
    let text = one_of_each(&COUNTERS, &fields).replacen(
        '[',
        "[{name: leaky_bucket, match: {path: /leaky_bucket}, algorithm: leaky_bucket,
           rate: 6/h, max_wait: 1s, on_failure: local},",
        1,
    );
    let setup = fleet(text + "redis: {gateways: 2, timeout: 200ms}");
    let fleet = setup.gateways(2).workers(2).redis(Redis::single().down()).start();
    for (algorithm, share) in
        COUNTERS.map(|name| (name, 3)).into_iter().chain([("leaky_bucket", 1)])
    {
        for gateway in 0..2 {
            let responses =
                fleet.get(&format!("/{algorithm}")).gateway(gateway).user("a").at_once(20);
            assert_eq!(
                (responses.admitted(), responses.denied()),
                (share, 20 - share),
                "{algorithm}"
            );
        }
        assert_eq!(decisions(&fleet, algorithm, "local_allowed"), 2 * share as u64);
        assert_eq!(decisions(&fleet, algorithm, "local_denied"), 40 - 2 * share as u64);
    }
}
