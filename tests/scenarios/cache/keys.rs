//! What makes two requests the same, and which requests bypass the cache.

use weir_tests::{Fleet, Origin, Reply, json};

use super::{cached, cached_with, detail, echoing, numbered, wait_for_stores};

#[test]
fn one_gateways_fill_is_anothers_hit() {
    let fleet = cached().gateways(2).workers(2).redis_cluster().start();
    assert_eq!(fleet.get("/").gateway(0).send().cache_status(), "weir; fwd=uri-miss; stored");
    let hits = fleet.get("/").gateway(1).times(8);
    assert_eq!((hits.hits(), fleet.origin().requests()), (8, 1));
    assert!(hits[0].number("age") < 600);
}

#[test]
fn each_value_of_a_vary_header_has_its_own_entry() {
    let fleet = cached()
        .gateways(2)
        .origin(|request| echoing("x-user")(request).header("vary", "X-User"))
        .start();
    let responses = ["a", "b", "a", "a", "b"].map(|user| fleet.get("/").user(user).send());
    assert_eq!(responses.each_ref().map(|response| response.text()), ["a", "b", "a", "a", "b"]);
    assert_eq!(responses.map(|response| response.is_hit()), [false, false, true, true, true]);
    assert_eq!(fleet.get("/").send().text(), "none");
}

#[test]
fn a_client_that_does_not_accept_gzip_gets_plain_bytes() {
    let fleet = cached()
        .origin(|request| {
            let reply = numbered(request).header("vary", "accept-encoding");
            match request.header("accept-encoding") {
                Some(_) => reply.header("content-encoding", "gzip").body(&b"\x1f\x8b"[..]),
                None => reply.body("plain"),
            }
        })
        .start();
    fleet.get("/").header("accept-encoding", "gzip, br").send();
    assert_eq!(fleet.get("/").send().text(), "plain");
    assert!(fleet.get("/").header("accept-encoding", "BR,gzip").send().is_hit());
}

#[test]
fn a_page_in_a_clients_favourite_language_suits_it_whatever_else_it_reads() {
    let fleet = cached()
        .origin(|request| {
            numbered(request).header("vary", "accept-language").header("content-language", "de")
        })
        .start();
    let get = |languages| fleet.get("/").header("accept-language", languages).send();
    get("de, en;q=0.5");
    wait_for_stores(&fleet, 1);
    assert!(get("fr;q=0.8, de").is_hit());
    assert!(!get("fr, de;q=0.8").is_hit());
}

#[test]
fn one_url_routed_to_two_clusters_has_two_entries() {
    let canary = Origin::start(|request| numbered(request).body("canary"));
    let address = canary.address();
    let route = "{match: {prefix: /, headers: [{name: x-canary, present_match: true}]}, route: {cluster: canary}}";
    let fleet =
        cached().edit(move |envoy| _ = envoy.add_cluster("canary", address).route(route)).start();
    assert_eq!(fleet.get("/").times(2).texts(), ["1", "1"]);
    assert_eq!(fleet.get("/").header("x-canary", "1").times(2).texts(), ["canary", "canary"]);
    assert_eq!((fleet.get("/").send().text(), canary.requests()), ("1", 1));
}

#[test]
fn hosts_queries_spellings_and_overrides_do_not_share_entries() {
    let fleet = cached().start();
    let calls = [
        fleet.get("/a"),
        fleet.get("/%61"),
        fleet.get("/a?x=1"),
        fleet.get("/a?x=2"),
        fleet.get("/a").host("other.test"),
        fleet.get("/a").host("weir.test:8443"),
        fleet.get("/a").header("x-forwarded-host", "evil.test"),
        fleet.get("/a").header("x-http-method-override", "DELETE"),
        fleet.get("/a").header("x-original-url", "/b"),
    ];
    for _ in 0..2 {
        for (index, call) in calls.iter().enumerate() {
            assert_eq!(call.send().text(), (index + 1).to_string());
        }
    }
}

#[test]
fn ignored_parameters_and_cookies_reach_neither_the_key_nor_the_origin() {
    let fleet =
        cached_with("", r#"ignore_query: ["utm_*", gclid], ignore_cookies: ["_ga*"]"#).start();
    fleet.get("/p?utm_source=a&id=1&gclid=2").header("cookie", "_ga=1; _gat=2").send();
    let seen = fleet.origin().last();
    assert_eq!((seen.path.as_str(), seen.header("cookie")), ("/p?id=1", None));
    assert!(fleet.get("/p?id=1&utm_medium=b").header("cookie", "_ga=3").send().is_hit());

    assert!(!fleet.get("/p?id=1").header("cookie", "_ga=3; id=a").send().is_hit());
    assert_eq!(fleet.origin().last().header("cookie"), Some("id=a"));
}

#[test]
fn a_url_keeps_a_bounded_number_of_variants() {
    let fleet = cached().origin(|request| numbered(request).header("vary", "x-user")).start();
    fleet.get("/").distinct_users().times(80);
    wait_for_stores(&fleet, 80);
    let key = fleet.redis().keys().into_iter().find(|key| key.ends_with(b"}")).unwrap();
    let fields: Vec<Vec<u8>> = fleet.redis().command(&[b"HKEYS".as_slice(), &key]);
    assert_eq!(fields.iter().filter(|field| field[0] == b'b').count(), 32);
    assert_eq!(fields.len(), 3 + 3 * 32);
}

#[test]
fn requests_that_an_origin_could_read_in_two_ways_bypass_the_cache() {
    let fleet = cached().edit(|envoy| {
        let manager = envoy.connection_manager();
        (manager["normalize_path"], manager["merge_slashes"]) = (json!(false), json!(false));
        manager["path_with_escaped_slashes_action"] = json!("KEEP_UNCHANGED");
    });
    let fleet = fleet.start();
    let paths = ["/a/../b", "/a/./b", "/a//b", "/a%2Fb", "/a/%2e%2E/b", "/a%5cb", "/a/..;/b"];
    for path in paths {
        assert_eq!(detail(&fleet.get(path).times(2)[1]), "ambiguous-path", "{path}");
    }
    assert_eq!(detail(&fleet.get("/b").body("x").times(2)[1]), "request-body");
    assert!(!fleet.get("/b").send().is_hit());
}

#[test]
fn responses_past_the_caps_on_headers_and_tags_pass_and_say_why() {
    let fleet = cached()
        .origin(|request| match request.path.as_str() {
            "/headers" => numbered(request).header("x-large", "x".repeat(33 << 10)),
            _ => numbered(request)
                .header("surrogate-key", (0..257).map(|n| format!("t{n} ")).collect::<String>()),
        })
        .start();
    assert_eq!(detail(&fleet.get("/headers").times(2)[1]), "large-headers");
    assert_eq!(detail(&fleet.get("/tags").times(2)[1]), "too-many-tags");
}

#[test]
fn only_the_first_matching_rule_applies() {
    let rules = "cache: {rules: [{name: live, match: {path_prefix: /p/live}, mode: off},
        {name: pages, match: {path_prefix: /p/}, share: anonymous}]}";
    let fleet = Fleet::new(rules).origin(numbered).start();
    assert_eq!(fleet.get("/p/1").times(2).hits(), 1);
    assert_eq!(fleet.get("/p/live").times(2).hits(), 0);
    assert_eq!(fleet.get("/other").times(2)[1].cache_status(), "");
}

#[test]
fn headers_that_are_not_text_are_stored_as_they_are() {
    let fleet = cached()
        .gateways(2)
        .origin(|_| {
            Reply::ok("x")
                .cache_control("max-age=600")
                .header("x-name", b"caf\xe9")
                .header("vary", "x-user")
        })
        .start();
    let responses = fleet.get("/").user(b"\xff").times(2);
    assert_eq!(
        (responses.hits(), responses[1].headers.bytes("x-name")),
        (1, Some(&b"caf\xe9"[..]))
    );
}
