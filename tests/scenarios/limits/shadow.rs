//! Shadow mode sees everything and changes nothing.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::settlement::{assert_charged, format_limit, with_probe};
use super::*;
use weir_tests::{Redis, poll};

#[test]
fn a_shadow_limit_counts_and_logs_what_it_would_deny_until_it_is_enforced() {
    let text = "limits: [{name: trial, key: client_ip, rate: 2/h}]\n";
    let fleet = fleet(format!("{text}mode: shadow")).reloadable().start();
    let responses = fleet.get("/").times(5);
    assert!(
        responses.admitted() == 5 && responses.iter().all(|response| figures(response).is_empty())
    );
    eventually("all five are counted", || {
        ["allowed", "shadowed", "denied"].map(|outcome| decisions(&fleet, "trial", outcome))
            == [2, 3, 0]
    });
    fleet.gateway(0).wait_for_log("trial");

    fleet.reload(config(text));
    assert_eq!(fleet.get("/").send().status, 429);
    fleet.reload(config(format!("{text}mode: off")));
    assert_eq!(fleet.get("/").send().status, 200);
    assert_eq!(decisions(&fleet, "trial", "*"), 6);
}

#[test]
fn a_shadow_limit_changes_nothing_that_an_enforced_one_sees() {
    let fleet = fleet(
        "limits:
          - {name: trial, mode: shadow, key: client_ip, rate: 1/h}
          - {name: real, key: client_ip, rate: 3/h}",
    )
    .start();
    let responses = fleet.get("/").times(4);
    assert_eq!(responses.statuses(), [200, 200, 200, 429]);
    assert_eq!(responses.iter().map(remaining).collect::<Vec<_>>(), [2, 1, 0, 0]);
    assert_eq!(violated(&responses[3]), json!(["real"]));
}

#[test]
fn a_shadow_limit_never_refuses_or_delays_whatever_goes_wrong() {
    let fleet = fleet(
        "mode: shadow
max_request_body: 1KiB
redis: {timeout: 60s}
limits:
  - {name: keyed, key: 'header:x-user', on_missing: deny, rate: 1/h}
  - {name: body, key: 'body:/name', rate: 5/h, cost: {reserve: {from: 'body:/cost', default: 1}}}
  - {name: queue, algorithm: leaky_bucket, rate: 1/m, max_wait: 60s}",
    );
    let fleet = fleet.redis(Redis::single()).start();
    let calls = || {
        [
            fleet.get("/"),
            fleet.get("/").user("a").user("b"),
            fleet.post("/").json(&json!({"name": "a", "cost": 9})),
            fleet.post("/").body("x".repeat(5000)),
        ]
    };
    assert_eq!(statuses(calls()), [200; 4]);
    assert_eq!(fleet.origin().last().body.len(), 5000);

    fleet.redis().freeze();
    assert_eq!(statuses(calls()), [200; 4]);
    assert_eq!(
        fleet.stat("wasmcustom.weir.redis.limits.*errors"),
        0,
        "a request waited out the timeout"
    );
    fleet.redis().thaw();
}

#[test]
fn a_shadow_limit_reads_a_body_as_it_passes() {
    let fleet =
        fleet("limits: [{name: login, mode: shadow, key: 'body:/name', rate: 1/h}]").start();
    assert_eq!(
        statuses(["a", "b", "a"].map(|name| fleet.post("/").json(&json!({"name": name})))),
        [200; 3]
    );
    eventually("the repeat is counted", || {
        ["allowed", "shadowed"].map(|outcome| decisions(&fleet, "login", outcome)) == [2, 1]
    });
}

#[test]
fn shadow_denial_reaches_access_log_when_response_is_faster_than_redis() {
    let fleet = fleet(
        "cache: {local_ttl: 1h, rules: [{name: pages, match: {path: /hit}}]}
limits:
  - {name: one, mode: shadow, key: 'header:x-user', on_missing: skip, rate: 1/h}
  - {name: two, mode: shadow, key: 'header:x-user', on_missing: skip, rate: 1/h}",
    )
    .redis(Redis::single().proxied())
    .access_log()
    .edit(|envoy| _ = envoy.route("{match: {path: /direct}, direct_response: {status: 200}}"))
    .origin(|_| Reply::ok("page").cache_control("public, max-age=600"))
    .start();
    let request_count = Cell::new(0);
    let send_and_get_log = |call: &Call| {
        assert_eq!(call.send().status, 200);
        request_count.set(request_count.get() + 1);
        fleet.gateway(0).access_log(request_count.get()).pop().unwrap()
    };
    eventually("the page is cached", || {
        send_and_get_log(&fleet.get("/hit"))["cache"] == "local_hit"
    });
    fleet.redis().proxy().delay(Duration::from_millis(5));

    // On a busy machine a decision can take longer than a response waits, so each case may be repeated.
    let assert_logged = |call: Call| {
        eventually("both outcomes are logged", || {
            let call = call.clone().user(request_count.get().to_string());
            let outcomes = [(); 2].map(|()| send_and_get_log(&call)["limit"].clone());
            outcomes == ["allowed", "shadowed:one,two"]
        });
    };
    assert_logged(fleet.get("/hit"));
    assert_logged(fleet.get("/direct"));
    assert_logged(fleet.get("/origin"));
    assert_logged(fleet.post("/origin").body("text"));

    // Had each of these waited for its 50 ms, they would take 5 s.
    fleet.redis().freeze();
    let start = Instant::now();
    assert_eq!(fleet.get("/hit").distinct_users().times(100).hits(), 100);
    assert!(start.elapsed() < Duration::from_millis(2500), "{:?}", start.elapsed());
    request_count.set(request_count.get() + 100);
    fleet.redis().thaw();
    assert_logged(fleet.get("/hit"));
}

#[test]
fn response_paused_for_shadow_decision_survives_origin_reset_and_unfinished_upload() {
    let shadow_limit = "{name: trial, mode: shadow, rate: 1000/s, lease: false}";
    let budget = format_limit("'response_header:x-cost'", "");
    let fleet = fleet(format!("limits: [{shadow_limit}, {budget}]"))
        .redis(Redis::single().proxied())
        .edit(|envoy| _ = envoy.route("{match: {path: /direct}, direct_response: {status: 403}}"))
        .origin(with_probe(|request| match request.path.as_str() {
            "/truncated" => {
                Reply::status(200).header("content-length", "100").stream(|mut body| {
                    body.send("{");
                    // Lets the headers leave before the connection closes.
                    std::thread::sleep(Duration::from_millis(5));
                })
            }
            _ => Reply::ok(vec![b'x'; 3 << 20]),
        }))
        .start();
    fleet.redis().proxy().delay(Duration::from_millis(20));

    let response = fleet.post("/large").body("text").send();
    assert_eq!((response.status, response.body.len()), (200, 3 << 20));

    let (mut upload, pending) = fleet.post("/direct").http2().upload();
    upload.send("text");
    assert_eq!(pending.wait().status, 403);

    // Envoy replaces the paused 200 with its own error, unless the decision came first.
    let attempt_count = Cell::new(0);
    let user = poll("Envoy replaces a paused response", || {
        let user = attempt_count.replace(attempt_count.get() + 1).to_string();
        let response = fleet.post("/truncated").user(&user).body("text").try_send().ok()?;
        assert!(response.status >= 500, "{response:?}");
        // A reply that bypassed the filters has no figures.
        figures(&response).is_empty().then_some(user)
    });
    assert_charged(&fleet, &user, 0);
}
