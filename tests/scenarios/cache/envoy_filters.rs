//! A reply from the cache, beside Envoy's routes and other filters.

use weir_tests::{Bootstrap, Reply};

use super::route_headers::add_route_headers;
use super::{cached, detail, just_expired, numbered, numbered_with, wait_for_stores};

fn route_adds(headers: &'static [(&str, &str, &str)]) -> impl Fn(&mut Bootstrap) {
    move |envoy| add_route_headers(envoy, "response_headers_to_add", headers)
}

#[test]
fn a_hit_gets_each_callers_own_cors_headers_and_compression() {
    let page = "compressible ".repeat(200);
    let body = page.clone();
    let fleet = cached()
        .edit(|envoy| _ = envoy.cors().compressor())
        .origin(move |request| {
            numbered(request).header("content-type", "text/html").body(body.clone())
        })
        .start();
    for site in ["http://a.test", "http://b.test", "http://c.test"] {
        let response =
            fleet.get("/").header("origin", site).header("accept-encoding", "gzip").send();
        assert_eq!(response.headers.all("access-control-allow-origin"), [site]);
        assert_eq!(
            (response.header("content-encoding"), response.body.len() < 200),
            (Some("gzip"), true)
        );
    }
    let plain = fleet.get("/").send();
    assert_eq!((plain.text(), plain.header("access-control-allow-origin")), (page.as_str(), None));
    assert_eq!(fleet.origin().requests(), 1);
}

#[test]
fn the_routes_headers_are_on_a_hit_once_and_are_never_another_callers() {
    let fleet = cached()
        .edit(route_adds(&[
            ("x-static", "route", "APPEND_IF_EXISTS_OR_ADD"),
            ("x-caller", "%REQ(x-user)%", "OVERWRITE_IF_EXISTS_OR_ADD"),
        ]))
        .origin(|request| {
            numbered_with(request, "public, max-age=600").header("content-type", "text/html")
        })
        .start();
    for user in ["a", "a", "b", "c", "a"] {
        let headers = fleet.get("/").user(user).send().headers;
        assert_eq!((headers.all("x-static"), headers.all("x-caller")), (vec!["route"], vec![user]));
    }
    assert_eq!(fleet.origin().requests(), 1);
}

#[test]
fn a_header_that_both_the_origin_and_the_route_set_is_on_a_hit_as_on_a_miss() {
    let fleet = cached()
        .edit(route_adds(&[
            ("x-both", "route", "APPEND_IF_EXISTS_OR_ADD"),
            ("cache-control", "no-store", "ADD_IF_ABSENT"),
            ("x-frame-options", "DENY", "OVERWRITE_IF_EXISTS_OR_ADD"),
        ]))
        .origin(|request| {
            numbered(request).header("x-both", "origin").header("x-frame-options", "SAMEORIGIN")
        })
        .start();
    let responses = fleet.get("/").times(4);
    assert_eq!(responses.hits(), 3);
    for response in responses.iter() {
        let values = ["x-both", "cache-control", "x-frame-options"]
            .map(|name| response.headers.all(name).join(","));
        assert_eq!(values, ["origin,route", "max-age=600", "DENY"]);
    }
}

#[test]
fn a_revalidated_or_stale_page_is_compressed_and_has_the_routes_headers_once() {
    let fleet = cached()
        .edit(route_adds(&[("x-static", "route", "APPEND_IF_EXISTS_OR_ADD")]))
        .edit(|envoy| _ = envoy.compressor())
        .origin(|request| {
            let page =
                just_expired(request, "stale-if-error=600").body("compressible ".repeat(200));
            page.header("content-type", "text/html").header("etag", "W/\"v1\"")
        })
        .start();
    fleet.get("/").send();
    wait_for_stores(&fleet, 1);
    for status in [304, 503] {
        fleet.origin().respond(move |_| Reply::status(status).header("age", "600"));
        let response = fleet.get("/").header("accept-encoding", "gzip").send();
        assert!(response.cache_status().contains(&format!("fwd-status={status}")), "{response:?}");
        assert_eq!((response.status, response.header("content-encoding")), (200, Some("gzip")));
        assert_eq!(
            (response.headers.all("x-static"), response.header("x-weir-refresh")),
            (vec!["route"], None)
        );
    }
}

#[test]
fn a_response_is_not_stored_if_a_later_filter_changed_its_route() {
    let canary = weir_tests::Origin::start(|request| numbered(request).body("canary"));
    let address = canary.address();
    let lua = r#"{name: lua, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua,
        default_source_code: {inline_string: "function envoy_on_request(h)
            if h:headers():get('x-user') then h:headers():add('x-canary', '1') end end"}}}"#;
    let route = "{match: {prefix: /, headers: [{name: x-canary, present_match: true}]}, route: {cluster: canary}}";
    let fleet = cached()
        .edit(move |envoy| _ = envoy.add_cluster("canary", address).route(route).filter_after(lua))
        .start();
    let rerouted = fleet.get("/").user("a").send();
    assert_eq!((rerouted.text(), detail(&rerouted)), ("canary", "rerouted".into()));
    assert_eq!(fleet.get("/").send().text(), "1");
}

#[test]
fn websockets_and_grpc_pass_untouched() {
    let fleet = cached()
        .edit(|envoy| _ = envoy.websockets())
        .origin(|request| match request.header("upgrade") {
            Some(protocol) => Reply::upgrade(protocol),
            None => numbered(request).header("content-type", "application/grpc"),
        })
        .start();
    fleet.get("/").send();
    let mut socket =
        fleet.get("/").header("connection", "upgrade").header("upgrade", "websocket").open();
    assert_eq!((socket.status, socket.cache_status()), (101, String::new()));
    assert_eq!(socket.round_trip(b"ping"), b"ping");
    let call = fleet.post("/").http2().header("content-type", "application/grpc").body("x").send();
    assert_eq!((call.text(), call.cache_status()), ("3", String::new()));
}

#[test]
fn the_access_log_names_each_outcome() {
    let fleet = cached().access_log().start();
    fleet.get("/").send();
    wait_for_stores(&fleet, 1);
    fleet.get("/").send();
    fleet.post("/").send();
    let log = fleet.gateway(0).access_log(3);
    let outcomes: Vec<_> = log.iter().map(|line| line["cache"].as_str().unwrap()).collect();
    assert!(matches!(outcomes[..], ["miss", "local_hit" | "redis_hit", "bypass"]), "{log:?}");
}
