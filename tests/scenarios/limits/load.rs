//! Many requests, many subjects, and clients that do not wait.

use std::time::Instant;

use super::*;
use weir_tests::{Bootstrap, FaultProxy, Pending, Redis, Responses};

const WAITING: &str = "http.gateway.downstream_rq_active";

/// Envoy answers by itself, which spares the origin.
fn answer_directly(envoy: &mut Bootstrap) {
    envoy.route("{match: {prefix: /}, direct_response: {status: 200}}");
}

#[test]
fn clients_that_hang_up_while_paused_harm_nobody() {
    let fleet = fleet("limits: [{name: api, key: 'header:x-user', rate: 2/h}]");
    let fleet = fleet.redis(Redis::single().proxied()).start();
    for call in [fleet.get("/").user("one"), fleet.get("/").user("two").http2()] {
        let replies = fleet.redis().proxy().hold_replies_to(FaultProxy::is_script);
        let mut pending = call.start_many(300);
        eventually("all wait", || fleet.stat(WAITING) == 300);
        let patient = pending.pop().unwrap();
        // The replies arrive while Envoy is still deleting the streams.
        pending.truncate(150);
        replies.open();
        drop(pending);
        assert!([200, 429].contains(&patient.wait().status));
        eventually("no request is left waiting", || fleet.stat(WAITING) == 0);
    }
    // Refusals that race with closing connections.
    for _ in 0..20 {
        drop(fleet.get("/").each(|call, n| call.user((n / 3).to_string())).start_many(60));
    }
    assert_eq!(fleet.get("/").user("later").times(3).statuses(), [200, 200, 429]);
}

#[test]
fn responses_that_break_off_on_a_busy_worker_harm_none_of_the_others() {
    let setup = fleet("limits: [{name: api, rate: 1000000/s}]").origin(|request| {
        let short = Reply::status(200).header("content-length", "8");
        if request.path == "/broken" {
            short.stream(|mut body| {
                body.send("half");
                body.abort()
            })
        } else {
            Reply::ok("whole")
        }
    });
    let fleet = setup.start();
    for call in [fleet.get("/"), fleet.get("/").http2()] {
        let broken = call.clone().path("/broken").start_many(300);
        let whole = call.at_once(300);
        assert!(whole.iter().all(|response| response.text() == "whole" && remaining(response) > 0));
        for outcome in broken.into_iter().map(Pending::try_wait) {
            assert!(outcome.is_err() || outcome.is_ok_and(|response| response.status >= 502));
        }
    }
    eventually("no request is left waiting", || fleet.stat(WAITING) == 0);
}

#[test]
fn thousands_that_wait_are_all_answered_at_once() {
    let setup = fleet(
        "{redis: {timeout: 30s}, limits: [{name: api, algorithm: sliding_log, rate: 1500/h}]}",
    );
    let fleet = setup.edit(answer_directly).start();
    fleet.redis().freeze();
    let pending = fleet.get("/").http2().start_many(4000);
    eventually("all wait", || fleet.stat(WAITING) == 4000);
    fleet.redis().thaw();
    let responses: Responses = pending.into_iter().map(Pending::wait).collect();
    assert_eq!((responses.admitted(), responses.denied()), (1500, 2500));
}

#[test]
fn a_hundred_thousand_other_subjects_do_not_free_one_that_is_exhausted() {
    let text = "limits: [{name: api, key: 'header:x-user', rate: 2/20h, on_failure: local}]\n";
    let down = fleet(format!("{text}redis: {{timeout: 100ms}}")).redis(Redis::single().down());
    for (setup, is_exact) in [(fleet(text), true), (down, false)] {
        let fleet = setup.edit(answer_directly).start();
        assert_eq!(fleet.get("/").user("a").times(3).statuses(), [200, 200, 429]);
        let others = fleet.get("/").distinct_users().flood(100_000);
        assert_eq!(others.admitted() + others.denied(), 100_000);
        assert!(
            others.admitted() >= if is_exact { 100_000 } else { 10_000 },
            "{}",
            others.admitted()
        );
        assert_eq!(fleet.get("/").user("a").send().status, 429);
    }
}

#[test]
fn a_hot_bucket_never_admits_more_than_its_rate_although_workers_lease_tokens() {
    let setup = fleet("limits: [{name: api, rate: 1000/s, burst: 2000}]");
    let fleet = setup.gateways(2).workers(2).edit(answer_directly).start();
    let start = Instant::now();
    let responses = fleet.get("/").flood(12_000);
    let most = 2000.0 + 1000.0 * start.elapsed().as_secs_f64();
    assert_eq!(responses.admitted() + responses.denied(), 12_000);
    assert!(
        (2000.0..=most).contains(&(responses.admitted() as f64)),
        "{} of {most}",
        responses.admitted()
    );
}

#[test]
fn leases_and_remembered_denials_spare_redis() {
    let fleet = fleet(
        "limits:
          - {name: leased, match: {path: /leased}, rate: 1000000/s}
          - {name: unleased, match: {path: /unleased}, rate: 1000000/s, lease: false}
          - {name: spent, match: {path: /spent}, rate: 1/h}",
    );
    let fleet = fleet.edit(answer_directly).start();
    let runs = || fleet.redis().calls("evalsha") + fleet.redis().calls("eval");
    let runs_for = |path| {
        let before = runs();
        let call = fleet.get(path);
        call.clone().on(&call.connect()).times(500);
        runs() - before
    };
    let [leased, unleased, spent] = ["/leased", "/unleased", "/spent"].map(runs_for);
    assert!(leased < 400 && unleased >= 500 && spent < 100, "{leased}, {unleased}, {spent}");
}
