//! Refunds for errors, and the cost of cache hits.

use super::*;
use weir_tests::Gate;

const CAPACITY: u64 = 10_000;
const ESTIMATE: u64 = 400;

/// A limit for each user, with more `fields`, that settles from `sources`.
pub fn format_limit(sources: &str, fields: &str) -> String {
    format!(
        "{{name: budget, key: 'header:x-user', on_missing: skip, rate: {CAPACITY}/{AGES}, {fields}
          cost: {{reserve: {{default: {ESTIMATE}}}, settle: {{from: {sources}}}}}}}"
    )
}

/// Wraps an origin's script so that it answers `/probe`, at a cost of 0 under every limit in these tests.
pub fn with_probe(script: impl Fn(&Request) -> Reply) -> impl Fn(&Request) -> Reply {
    move |request| match request.path.as_str() {
        "/probe" => Reply::status(204).header("x-cost", "0"),
        _ => script(request),
    }
}

/// Waits until every stream has ended and `user` has been charged `expected_cost` in total.
#[track_caller]
pub fn assert_charged(fleet: &Fleet, user: &str, expected_cost: u64) {
    eventually("no stream is active", || fleet.stat("http.gateway.downstream_rq_active") == 0);
    eventually(&format!("{user} is charged {expected_cost}"), || {
        remaining(&fleet.get("/probe").user(user).send()) == CAPACITY - expected_cost
    });
}

const COST_SOURCES: &str = "['response_header:x-cost', 'response_body:/usage']";

/// Responds with the status in `x-status` and the body in `x-body`.
fn echo_response(request: &Request) -> Reply {
    status_as_asked(request).body(request.header("x-body").unwrap_or_default().to_owned())
}

#[test]
fn error_without_cost_is_refunded_in_every_algorithm() {
    let fields = format!(
        "rate: 1000/{AGES}, cost: {{reserve: {{default: 400}}, settle: {{from: 'response_body:/usage'}}}}"
    );
    for_each_counter(&fields, echo_response, |call| {
        let error = call.clone().header("x-status", "400").header("x-body", r#"{"error": "bad"}"#);
        assert_eq!(error.times(2).statuses(), [400, 400]);
        (0..2).for_each(|_| wait_until_admitted(&call));
        assert_eq!(call.send().status, 429);
    });
}

#[test]
fn error_is_refunded_unless_it_states_a_cost_or_its_status_is_counted() {
    let limit = format_limit(COST_SOURCES, "");
    let fleet =
        fleet(format!("limits: [{limit}]")).reloadable().origin(with_probe(echo_response)).start();
    let assert_costs = |cases: &[(u16, &str, u64)]| {
        for &(status, body, expected_cost) in cases {
            let user = format!("{status} {body} {expected_cost}");
            let call = fleet.post("/").user(&user).header("x-status", status.to_string());
            assert_eq!(call.header("x-body", body).send().status, status);
            assert_charged(&fleet, &user, expected_cost);
        }
    };
    assert_costs(&[
        (400, "", 0),
        (404, "not found", 0),
        (500, r#"{"usage": null}"#, 0),
        (500, r#"{"usage": 70}"#, 70),
        (400, r#"{"usage": 900}"#, 900),
        (200, "no usage", ESTIMATE),
        (302, "", ESTIMATE),
        (304, "", ESTIMATE),
    ]);

    let limit = format_limit(COST_SOURCES, "count: {statuses: [200, 401]},");
    fleet.reload(config(format!("limits: [{limit}]")));
    assert_costs(&[(401, "", ESTIMATE), (401, r#"{"usage": 7}"#, 7), (500, r#"{"usage": 7}"#, 0)]);

    fleet.reload(config(format!("limits: [{{name: fixed, rate: 2/{AGES}}}]")));
    assert_eq!(fleet.get("/").header("x-status", "500").times(3).statuses(), [500, 500, 429]);
}

#[test]
fn envoy_error_is_refunded_unless_client_caused_it() {
    let body_limit = "{name: body, match: {path: /down/held}, key: 'body:/name', rate: 9/h}";
    let gate = Gate::new();
    let origin_gate = gate.clone();
    let script = move |request: &Request| {
        let gate = origin_gate.clone();
        match request.path.as_str() {
            "/reset" => Reply::hang_up(),
            "/partial-error" => Reply::status(500).stream(move |mut body| {
                body.send("{\"text\": 1,");
                gate.wait();
            }),
            _ => gate.hold(ok)(request),
        }
    };
    let fleet = fleet(format!("limits: [{}, {body_limit}]", format_limit(COST_SOURCES, "")))
        .edit(|envoy| {
            envoy
                .add_cluster("down", weir_tests::lab::own_address())
                .route("{match: {prefix: /down}, route: {cluster: down}}")
                .route("{match: {path: /direct}, direct_response: {status: 403}}")
                .route("{match: {path: /timeout}, route: {cluster: origin, timeout: 0.05s}}")
                .route("{match: {path: /rpc}, route: {cluster: origin, max_grpc_timeout: 0s}}");
        })
        .origin(with_probe(script))
        .start();

    for (path, expected_status) in
        [("/down", 503), ("/reset", 503), ("/direct", 403), ("/timeout", 504)]
    {
        assert_eq!(fleet.post(path).user(path).send().status, expected_status);
        assert_charged(&fleet, path, 0);
    }

    // Envoy replies while Weir still buffers the body for the other limit.
    let call = fleet.post("/down/held").user("held").header("content-type", "application/json");
    let (mut upload, pending) = call.upload();
    upload.send("{");
    assert_eq!(pending.wait().status, 503);
    drop(upload);
    assert_charged(&fleet, "held", 0);

    let rpc = fleet.post("/rpc").http2().header("content-type", "application/grpc");
    let response = rpc.user("deadline").header("grpc-timeout", "50m").send();
    assert!(matches!(response.header("grpc-status"), Some("4" | "14")), "{response:?}");
    assert_charged(&fleet, "deadline", ESTIMATE);

    let pending = fleet.post("/slow").user("disconnect").start();
    eventually("the origin has the request", || fleet.origin().last().path == "/slow");
    pending.hang_up();
    assert_charged(&fleet, "disconnect", ESTIMATE);

    fleet.post("/partial-error").user("partial").open().read_until("text");
    assert_charged(&fleet, "partial", ESTIMATE);
    gate.open();
}

const PAGE: &str = r#"{"usage": 7, "text": "0123456789"}"#;
const PAGE_LENGTH: u64 = PAGE.len() as u64;

/// Paths other than `/fresh` are stale on arrival. An `x-status` header replaces the response.
fn serve_page(request: &Request) -> Reply {
    if request.header("x-status").is_some() {
        return echo_response(request);
    }
    let (directive, age) = match request.path.as_str() {
        "/fresh" => ("public", "0"),
        "/stale" => ("stale-while-revalidate=600", "600"),
        "/revalidated" => ("public", "600"),
        _ => ("stale-if-error=600", "600"),
    };
    let is_conditional = request.header("if-none-match").is_some();
    let reply = if is_conditional { Reply::status(304) } else { Reply::ok(PAGE) };
    let reply = reply.cache_control(&format!("public, max-age=600, {directive}"));
    reply.header("age", age).header("etag", "\"v1\"")
}

/// Checks each kind of hit. `expected_costs` are for the whole page, and for its first five bytes.
fn assert_hit_costs(source: &str, expected_costs: [u64; 2]) {
    let [page_cost, range_cost] = expected_costs;
    let limit = format_limit(&format!("['response_header:x-cost', '{source}']"), "");
    let fleet = fleet(format!("{{cache: {{rules: [{{name: all}}]}}, limits: [{limit}]}}"))
        .gateways(2)
        .origin(with_probe(serve_page))
        .start();
    // A limit that reads the body sets this header otherwise, and the cache then makes no callout on that route.
    let get = |path: &str| fleet.get(path).gateway(0).header("accept-encoding", "identity");
    let paths = ["/fresh", "/stale", "/revalidated", "/error", "/error-in-place"];
    assert_eq!(statuses(paths.map(get)), [200; 5]);
    fleet.wait_for_stat("*weir.rule.all.outcome.stored.cache_fills", 5);

    let failing = |path| get(path).header("x-status", "500").header("x-body", "down");
    for (user, call, outcome, expected_status, expected_cost) in [
        ("redis", fleet.get("/fresh").gateway(1), "redis_hit", 200, page_cost),
        ("stale", get("/stale"), "stale", 200, page_cost),
        ("revalidated", get("/revalidated"), "revalidated", 200, page_cost),
        ("error", failing("/error"), "stale", 200, page_cost),
        // A header that is not UTF-8 rules out a callout, so the origin's error is rewritten as it passes.
        ("in-place", failing("/error-in-place").header("x-raw", [0xff]), "stale", 200, page_cost),
        ("head", fleet.head("/fresh").gateway(0), "*_hit", 200, 0),
        ("conditional", get("/fresh").header("if-none-match", "\"v1\""), "*_hit", 304, 0),
        ("range", get("/fresh").header("range", "bytes=0-4"), "*_hit", 206, range_cost),
        ("unsatisfiable", get("/fresh").header("range", "bytes=900-"), "*_hit", 416, 0),
    ] {
        let metric = format!("*weir.rule.all.outcome.{outcome}.cache_requests");
        let count_before = fleet.stat(&metric);
        assert_eq!(call.user(user).send().status, expected_status, "{user}");
        assert_eq!(fleet.stat(&metric), count_before + 1, "{user}");
        assert_charged(&fleet, user, expected_cost);
    }
    eventually("a hit is served from the local tier", || {
        let metric = "*weir.rule.all.outcome.local_hit.cache_requests";
        let count_before = fleet.stat(metric);
        let response = get("/fresh").distinct_users().send();
        assert_eq!(remaining(&response), CAPACITY - page_cost);
        fleet.stat(metric) > count_before
    });
}

#[test]
fn cache_hit_settles_to_content_length_of_body_sent() {
    assert_hit_costs("response_header:content-length", [PAGE_LENGTH, 5]);
}

#[test]
fn cache_hit_settles_to_cost_in_body_sent() {
    assert_hit_costs("response_body:/usage", [7, ESTIMATE]);
}
