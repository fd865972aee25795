//! Revalidation, and the uses of a stale response.

use weir_tests::{Bootstrap, Fleet, Gate, Reply, Request, eventually, json};

use super::{
    cached, cached_with, detail, just_expired, numbered, numbered_with, wait_for_stores, warm,
};

const BROWSER: &str = "http://shop.test";

fn without_refresh_listener(envoy: &mut Bootstrap) {
    for kind in ["listeners", "clusters"] {
        envoy.resources(kind).retain(|resource| resource["name"] != "weir_refresh");
    }
}

fn revalidating(request: &Request) -> Reply {
    match request.header("if-none-match") {
        Some("\"v1\"") => {
            Reply::status(304).cache_control("max-age=600").header("x-news", "checked")
        }
        _ => just_expired(request, "").header("etag", "\"v1\"").header("x-old", "kept"),
    }
}

#[test]
fn a_304_revives_an_entry_and_the_client_gets_the_body_with_cors_headers() {
    let fleet = cached().gateways(2).edit(|envoy| _ = envoy.cors()).origin(revalidating).start();
    warm(&fleet, &["/"]);
    let page = fleet.get("/").header("origin", BROWSER);
    let revalidated = page.send();
    wait_for_stores(&fleet, 2);
    let responses = [revalidated, page.send(), page.send()];
    assert_eq!(responses[0].cache_status(), "weir; fwd=stale; fwd-status=304; stored");
    for response in &responses {
        assert_eq!((response.status, response.text()), (200, "1"));
        assert_eq!(
            (response.header("x-old"), response.header("x-news")),
            (Some("kept"), Some("checked"))
        );
        assert_eq!(response.header("access-control-allow-origin"), Some(BROWSER));
    }
    assert_eq!(fleet.origin().requests(), 2);
}

#[test]
fn a_revalidation_reaches_the_origin_as_its_trigger_would_have() {
    let fleet = cached().origin(revalidating).start();
    let page = fleet.get("/?a=b").from("203.0.113.9").user("a");
    page.send();
    wait_for_stores(&fleet, 1);
    page.send();
    let [first, second] = fleet.origin().seen().try_into().unwrap();
    assert_eq!((&first.host, &first.path), (&second.host, &second.path));
    for name in ["x-user", "x-forwarded-for", "x-forwarded-proto", "x-envoy-internal"] {
        assert_eq!(first.header(name), second.header(name), "{name}");
    }
}

#[test]
fn without_the_refresh_listener_a_stale_entry_is_fetched_whole() {
    let fleet = cached().edit(without_refresh_listener).origin(revalidating).start();
    warm(&fleet, &["/"]);
    assert_eq!(fleet.get("/").send().text(), "2");
    assert_eq!(fleet.origin().last().header("if-none-match"), None);
}

#[test]
fn a_refresh_that_would_take_another_route_is_dropped() {
    let rename = |envoy: &mut Bootstrap| {
        let listener = envoy
            .resources("listeners")
            .iter_mut()
            .find(|listener| listener["name"] == "weir_refresh");
        let manager = &mut listener.unwrap()["filter_chains"][0]["filters"][0]["typed_config"];
        manager["route_config"]["virtual_hosts"][0]["routes"][0]["name"] = json!("another");
    };
    let fleet = cached().edit(rename).origin(revalidating).start();
    warm(&fleet, &["/"]);
    let response = fleet.get("/").send();
    assert_eq!((response.text(), response.header("x-news")), ("3", None));
}

#[test]
fn a_revalidation_that_turns_private_goes_to_its_trigger_alone() {
    let fleet = cached().origin(revalidating).start();
    warm(&fleet, &["/"]);
    fleet
        .origin()
        .respond(|request| numbered_with(request, "private").header("set-cookie", "id=1"));
    let responses = fleet.get("/").times(3);
    assert_eq!(responses.texts(), ["2", "3", "4"]);
    assert_eq!(
        (responses[0].header("set-cookie"), detail(&responses[0])),
        (Some("id=1"), "private".into())
    );
}

#[test]
fn no_user_waits_for_a_refresh_under_stale_while_revalidate() {
    let fleet = cached()
        .gateways(2)
        .origin(|request| just_expired(request, "stale-while-revalidate=600"))
        .start();
    warm(&fleet, &["/"]);
    let gate = Gate::new();
    fleet.origin().respond(gate.hold(numbered));
    assert_eq!(fleet.get("/").times(6).texts(), ["1"; 6]);
    gate.open();
    eventually("both gateways have the new page", || {
        !fleet.get("/").times(2).texts().contains(&"1")
    });
    assert!(fleet.origin().requests() <= 3);
}

#[test]
fn without_the_refresh_listener_one_request_pays_for_the_refresh() {
    let fleet = cached_with("", "stale_while_revalidate: 10m")
        .edit(without_refresh_listener)
        .origin(|request| just_expired(request, ""))
        .start();
    warm(&fleet, &["/"]);
    fleet.origin().respond(numbered);
    eventually("the page is refreshed", || fleet.get("/").send().text() == "2");
    wait_for_stores(&fleet, 2);
    assert_eq!(fleet.get("/").times(3).texts(), ["2"; 3]);
}

#[test]
fn a_hot_entry_is_refreshed_before_it_expires() {
    let fleet = cached().origin(|request| numbered_with(request, "max-age=4")).start();
    let page = fleet.get("/").on(&fleet.get("/").connect());
    // A machine that stalls across the whole of one chance gets another with the next lifetime.
    eventually("a refresh is made for a fresh entry", || {
        page.times(20);
        fleet.stat("*weir.rule.all.outcome.early.cache_refreshes") > 0
    });
}

#[test]
fn a_failing_origin_is_spared_while_stale_if_error_allows() {
    let fleet = cached()
        .edit(|envoy| _ = envoy.cors())
        .origin(|request| just_expired(request, "stale-if-error=600"))
        .start();
    warm(&fleet, &["/"]);
    fleet.origin().respond(|_| Reply::status(503));
    let responses = fleet.get("/").header("origin", BROWSER).times(20);
    assert_eq!(responses.texts(), ["1"; 20]);
    assert!(
        responses
            .iter()
            .all(|response| response.header("access-control-allow-origin") == Some(BROWSER))
    );
    assert!(fleet.origin().requests() <= 6, "{}", fleet.origin().requests());

    fleet.origin().respond(|request| numbered(request).body("recovered"));
    eventually("the origin is asked again", || fleet.get("/").send().text() == "recovered");
}

#[test]
fn without_the_refresh_listener_an_error_is_replaced_with_the_stale_page() {
    let fleet = cached_with("", "stale_if_error: 10m")
        .edit(|envoy| without_refresh_listener(envoy.cors()))
        .origin(|request| {
            just_expired(request, "").body("page").header("content-type", "text/html")
        })
        .start();
    warm(&fleet, &["/body", "/bare"]);
    fleet.origin().respond(|request| match request.path.as_str() {
        "/body" => Reply::status(500).header("x-error", "1").stream(|mut body| {
            body.send("a long ");
            body.send("apology");
        }),
        _ => Reply::status(503),
    });
    let rewritten = fleet.get("/body").header("origin", BROWSER).send();
    assert_eq!(
        (rewritten.status, rewritten.text(), rewritten.header("x-error")),
        (200, "page", None)
    );
    assert_eq!(rewritten.header("content-type"), Some("text/html"));
    assert_eq!(rewritten.header("access-control-allow-origin"), Some(BROWSER));
    let bare = fleet.get("/bare").send();
    assert_eq!((bare.status, bare.text()), (200, "page"));
}

#[test]
fn a_stale_page_stands_in_for_an_origin_that_is_gone_unless_it_forbids_that() {
    let fleet: Fleet = cached()
        .origin(|request| just_expired(request, &request.path[1..]).header("etag", "\"v1\""))
        .start();
    let paths = ["/public", "/must-revalidate", "/s-maxage=600", "/no-cache"];
    warm(&fleet, &paths);
    fleet.origin().stop();
    assert_eq!(paths.map(|path| fleet.get(path).send().status), [200, 503, 503, 503]);
}

#[test]
fn an_origins_own_error_is_passed_on_without_stale_if_error() {
    let fleet = cached().origin(|request| just_expired(request, "")).start();
    warm(&fleet, &["/"]);
    fleet.origin().respond(|_| Reply::status(503).body("down"));
    assert_eq!(fleet.get("/").times(2).texts(), ["down", "down"]);
}
