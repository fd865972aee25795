//! Tokens, bad input, and the way that an admin request takes through Envoy.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::*;

fn purge_page() -> Json {
    json!({"urls": [format!("http://{HOST}/page")]})
}

/// A fleet whose cache holds /page.
fn warm(setup: FleetSetup) -> Fleet {
    let fleet = setup.origin(numbered).start();
    eventually("the page is stored", || fleet.get("/page").send().is_hit());
    fleet
}

/// Counts a request whose body never followed, too.
fn forwarded(fleet: &Fleet) -> u64 {
    fleet.stat("cluster.origin.upstream_rq_total")
}

#[test]
fn without_admin_the_prefix_belongs_to_the_origin() {
    let fleet = Fleet::new(CACHED).origin(|_| Reply::status(418)).start();
    assert_eq!(call(&fleet, "purge", purge_page()).send().status, 418);
}

#[test]
fn a_wrong_token_is_refused_and_changes_nothing() {
    let fleet = warm(Fleet::new(with_admin(CACHED)));
    let (before, purge) = (forwarded(&fleet), || fleet.post("/.weir/purge").json(&purge_page()));
    let hash = yaml(&with_admin(""))["admin"]["tokens"][0]["sha256"].as_str().unwrap().to_owned();
    assert_eq!(purge().send().header("www-authenticate"), Some("Bearer realm=\"weir\""));
    for wrong in ["", "root-toke", "root-token2", "ROOT-TOKEN", &hash] {
        refusal(purge().header("weir-token", wrong), 401);
        refusal(purge().header("authorization", format!("Bearer {wrong}")), 401);
    }
    refusal(purge().header("authorization", format!("Basic {TOKEN}")), 401);
    refusal(fleet.get("/.weir/no-such-call"), 401);
    let detail = refusal(fleet.get("/.weir/status").header("weir-token", PURGE_TOKEN), 403);
    assert!(detail.contains("`outbox` lacks `status`"), "{detail}");

    assert!(fleet.get("/page").send().is_hit());
    assert_eq!(forwarded(&fleet), before);
    assert_eq!(fleet.stat("wasmcustom.weir.outcome.forbidden.admin_calls"), 1);
    assert!(!fleet.log().contains("root-toke"));

    answer(purge().header("authorization", format!("bearer {PURGE_TOKEN}")));
    answer(
        purge().header("authorization", "Bearer for-a-filter-ahead").header("weir-token", TOKEN),
    );
    assert!(!fleet.get("/page").send().is_hit());
}

#[test]
fn a_malformed_request_is_told_its_fault_and_changes_nothing() {
    let fleet = warm(Fleet::new(with_admin(CACHED)));
    let page = format!("\"http://{HOST}/page\"");
    let purge = |body: String| fleet.post("/.weir/purge").header("weir-token", TOKEN).body(body);
    for (body, cause) in [
        (String::new(), "JSON object"),
        (format!("[[{page}]]"), "JSON object"),
        (format!("{{\"urls\": [{page}]"), "not JSON"),
        (format!("{{\"urls\": [{page}]}} {{}}"), "nothing after it"),
        (format!("{{\"url\": [{page}]}}"), "unknown field `url`"),
        (format!("{{\"urls\": [{page}], \"urls\": []}}"), "duplicate field `urls`"),
        (format!("{{\"urls\": [{page}], \"soft\": \"no\"}}"), "soft"),
        (format!("{{\"urls\": [{page}, \"/page\"]}}"), "urls[1]"),
        (format!("{{\"urls\": [{page}], \"prefixes\": [\"\"]}}"), "prefixes[0]"),
        (format!("{{\"urls\": [{page}], \"tags\": [\"\"]}}"), "tags[0]"),
        (format!("{{\"urls\": [{page}], \"tags\": {}", "[".repeat(100_000)), "tags[0]"),
        (format!("{{\"urls\": [{page}], \"prefixes\": \"http://a/*\"}}"), "no wildcards"),
        ("{\"soft\": true}".to_owned(), "expected urls, prefixes or tags"),
    ] {
        let detail = refusal(purge(body), 400);
        assert!(detail.contains(cause), "{cause}: {detail}");
    }
    let valid = || call(&fleet, "purge", purge_page());
    assert!(refusal(valid().path("/.weir/purge?soft=true"), 400).contains("query"));
    assert!(refusal(valid().path("/.weir/prge"), 404).contains("purge, bloom"));
    assert!(refusal(valid().header("content-encoding", "gzip"), 415).contains("Content-Encoding"));
    assert!(refusal(fleet.get("/.weir/purge").header("weir-token", TOKEN), 405).contains("POST"));
    assert!(fleet.get("/page").send().is_hit());
}

#[test]
fn a_body_of_a_mebibyte_is_read_past_envoys_buffer_and_a_larger_one_is_refused() {
    let small_buffer = |bootstrap: &mut Bootstrap| {
        bootstrap.listener()["per_connection_buffer_limit_bytes"] = json!(32 << 10);
    };
    let fleet = warm(Fleet::new(with_admin(CACHED)).edit(small_buffer));
    let purge = || fleet.post("/.weir/purge").header("weir-token", TOKEN);
    let padded = |size: usize| {
        let json = purge_page().to_string();
        format!("{json}{}", " ".repeat(size - json.len()))
    };
    assert!(refusal(purge().http2().body(padded((1 << 20) + 1)), 413).contains("1 MiB"));
    let (mut body, unannounced) = purge().http2().upload();
    body.send(padded(1 << 20));
    body.send(" ");
    assert_eq!(unannounced.wait().status, 413);
    assert!(fleet.get("/page").send().is_hit());

    answer(purge().body(padded(1 << 20)));
    assert!(!fleet.get("/page").send().is_hit());
}

#[test]
fn a_body_as_scripts_write_it_means_the_same_as_a_clean_one() {
    let fleet = warm(Fleet::new(with_admin(CACHED)));
    let body = format!("\u{feff}{{\"urls\": \"https://{HOST}/page\",\r\n\"tags\": null}}\r\n");
    let purge = fleet.post("//.weir/purge/").header("weir-token", TOKEN).body(body);
    let before = forwarded(&fleet);
    answer(purge.header("content-type", "application/x-www-form-urlencoded"));
    assert_eq!(forwarded(&fleet), before);
    assert!(!fleet.get("/page").send().is_hit());
}

#[test]
fn calls_are_neither_limited_nor_counted_nor_cached() {
    let fleet = Fleet::new(with_admin(&format!("{LIMITED}\n{CACHED}"))).access_log().start();
    let read = || fleet.get("/.weir/status").header("weir-token", TOKEN);
    for response in read().times(3).iter() {
        assert_eq!(response.header("cache-control"), Some("no-store"));
        assert_eq!((response.status, response.header("cache-status")), (200, None));
    }
    assert_eq!(fleet.gateway(0).access_log(3)[0]["admin"], "root status");
    assert_eq!(fleet.get("/").times(3).statuses(), [200, 200, 429]);
    answer(read());
    answer(call(&fleet, "purge", purge_page()));
}

#[test]
fn a_call_needs_neither_a_route_nor_an_origin() {
    let no_route = |bootstrap: &mut Bootstrap| {
        bootstrap.virtual_host(|host| host["routes"][0]["match"] = json!({"path": "/page"}));
    };
    let fleet = warm(Fleet::new(with_admin(CACHED)).edit(no_route));
    fleet.origin().stop();
    answer(call(&fleet, "purge", purge_page()));
    assert!(!fleet.get("/page").send().is_hit());
}

#[test]
fn without_weir_hold_the_origin_sees_no_token_and_its_answer_never_passes_for_weirs() {
    let origin = TcpListener::bind(lab::own_address()).unwrap();
    let setup = Fleet::new(with_admin(CACHED)).upstream(origin.local_addr().unwrap());
    let setup = setup.edit(|b| b.filters().retain(|filter| filter["name"] != "weir_hold"));
    let fleet = setup.redis(Redis::single().proxied()).start();
    let purge = fleet.post("/.weir/purge").header("authorization", format!("Bearer {TOKEN}"));
    let purge = purge.header("weir-token", TOKEN).http2();
    let answer_at_origin = || {
        let (mut connection, _) = origin.accept().unwrap();
        let lines = BufReader::new(&connection).lines().map(Result::unwrap);
        let head: String = lines.take_while(|line| !line.is_empty()).collect();
        assert!(head.starts_with("POST /.weir/purge") && !head.contains(TOKEN), "{head}");
        connection.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").unwrap();
        connection
    };

    // The origin answers while Weir waits for Redis.
    let explain =
        format!("explain http://{HOST}/page --json --config {}", lab::file("weir.yaml", CACHED));
    let key = ctl(&fleet, &explain).json()["cache"]["redis_key"].as_str().unwrap().to_owned();
    let redis = fleet.redis().proxy().hold_replies_to(move |words| words.contains(&key));
    let pending = purge.clone().json(&purge_page()).start();
    redis.wait_for_arrivals(1);
    let _connection = answer_at_origin();
    fleet.gateway(0).wait_for_log("Add the weir_hold filter");
    redis.open();
    assert_eq!(pending.wait().json()["purged"]["urls"], 1);

    // It answers before the body has come.
    let (_body, pending) = purge.upload();
    let _connection = answer_at_origin();
    let response = pending.wait();
    assert!(response.status == 503 && response.text().contains("weir_hold"), "{response:?}");
}

#[test]
fn callers_that_hang_up_leave_nothing_behind() {
    let fleet = warm(Fleet::new(with_admin(CACHED)));
    fleet.redis().freeze();
    let waiting = call(&fleet, "purge", purge_page()).start_many(129);
    fleet.wait_for_stat("wasmcustom.weir.outcome.failed.admin_calls", 1);
    assert!(refusal(call(&fleet, "purge", purge_page()), 429).contains("in progress"));
    drop(waiting);
    fleet.redis().thaw();
    eventually("calls are taken again", || {
        call(&fleet, "purge", purge_page()).send().status == 200
    });
}
