//! More requests than Weir will queue, and floods that must not look like a sick Redis.

use weir_tests::*;

/// How many requests a worker lets wait for one shard.
const MAX_WAITING: usize = 20_000;
const DIRECT_RESPONSE: &str = "{match: {prefix: /}, direct_response: {status: 200}}";

#[test]
fn past_the_cap_on_waiting_requests_each_limit_sheds_at_once_by_its_policy() {
    let limit = |policy| {
        format!(
            "{{name: {policy}, match: {{path: /{policy}}}, key: ['header:x-user'], rate: 2/h, on_failure: {policy}}}"
        )
    };
    let limits = ["open", "closed", "local"].map(limit).join(", ");
    let fleet = Fleet::new(format!("{{redis: {{timeout: 60s}}, limits: [{limits}]}}"))
        .edit(|bootstrap| _ = bootstrap.route(DIRECT_RESPONSE))
        .start();
    let shed = || fleet.stat("wasmcustom.weir.redis.limits.*.reason.overloaded.errors") as usize;
    assert_eq!(fleet.get("/closed").user("first").send().status, 200);
    fleet.redis().freeze();
    // More than the queue and the calls in flight hold together.
    let sent = MAX_WAITING + 1500;
    let waiting = fleet.get("/closed").distinct_users().http2().start_many(sent);
    fleet.wait_for_stat("http.gateway.downstream_rq_total", 1 + sent as u64);
    let shed_early = shed();
    assert!((1..=sent - MAX_WAITING).contains(&shed_early), "{shed_early} were shed");

    // Redis is still frozen and the timeout is far off, so these did not wait.
    let late = |policy| fleet.get(&format!("/{policy}")).user("late").times(3).statuses();
    assert_eq!(["open", "closed", "local"].map(late), [[200; 3], [503; 3], [200, 200, 429]]);
    assert_eq!(shed(), shed_early + 9);

    fleet.redis().thaw();
    let responses: Responses = waiting.into_iter().map(Pending::wait).collect();
    assert_eq!((responses.admitted(), responses.with_status(503)), (sent - shed_early, shed_early));
    assert_eq!(fleet.stat("wasmcustom.weir.*.breaker_trips"), 0);
}

#[test]
fn a_flood_of_new_subjects_and_urls_trips_no_breaker_and_opens_no_limit() {
    let config = "
redis: {timeout: 2s}
limits: [{name: api, key: ['header:x-user'], rate: 3/h, on_failure: open}]
cache: {redis: {timeout: 2s}, rules: [{name: all}]}";
    let fleet = Fleet::new(config)
        .origin(|_| Reply::ok("page").cache_control("public, max-age=600"))
        .start();
    assert_eq!(fleet.get("/").user("exhausted").times(4).admitted(), 3);
    let exhausted = fleet.get("/").user("exhausted").steadily(50);
    for wave in 0..3 {
        let flood = fleet
            .get("/")
            .distinct_users()
            .each(move |call, index| call.path(format!("/{wave}/{index}")));
        assert_eq!(flood.http2().at_once(1500).admitted(), 1500);
    }
    let history = exhausted.stop();
    assert_eq!(history.with_status(429), history.len());
    assert_eq!(fleet.stat("wasmcustom.weir.*.breaker_trips"), 0);
}

#[test]
fn a_worker_too_busy_to_read_replies_in_time_does_not_blame_redis() {
    // As thousands of connections would on any machine, this makes each turn of the event loop long.
    let work = "function envoy_on_request(stream)
        local done = os.clock() + 0.002
        while stream:headers():get(':path') == '/heavy' and os.clock() < done do end
    end";
    let filter = json!({"name": "work", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua",
        "default_source_code": {"inline_string": work},
    }});
    let config = "limits: [{name: api, match: {path: /}, key: ['header:x-user'], rate: 3/h, on_failure: open}]";
    let fleet = Fleet::new(config)
        .default_timeouts()
        .edit(move |bootstrap| {
            bootstrap.route(DIRECT_RESPONSE).filter_before(&filter.to_string());
        })
        .start();
    eventually("Redis decides", || {
        fleet.get("/").distinct_users().send().header("x-ratelimit-remaining").is_some()
    });
    let subjects = fleet.get("/").distinct_users().steadily(200);
    eventually("decisions have run out of time", || {
        fleet.get("/heavy").flood(600);
        fleet.stat("wasmcustom.weir.redis.limits.*.reason.timeout.errors") > 100
    });
    subjects.stop();
    assert_eq!(fleet.stat("wasmcustom.weir.*.breaker_trips"), 0);
}
