//! Purges and the filter of known IDs, as stored responses feel them.

use weir_tests::{Fleet, FleetSetup, Gate, Json, Reply, Request, eventually, json};

use super::{detail, numbered, warm};
use crate::admin::{answer, call, with_admin};

const PRODUCTS: &str =
    r#"match: {path_template: "/p/{id}"}, known_ids: {id: "path:id", capacity: 1000}"#;

/// Two gateways, each of which checks every request against Redis.
fn purgeable(rule: &str) -> FleetSetup {
    let config =
        format!("cache: {{local_ttl: 0s, rules: [{{name: all, share: anonymous, {rule}}}]}}");
    Fleet::new(with_admin(&config)).gateways(2).origin(tagged)
}

fn tagged(request: &Request) -> Reply {
    numbered(request).header("surrogate-key", "a b").header("cache-tag", "c,d")
}

/// Each of them names `path`.
fn purges_of(path: &str) -> [Json; 4] {
    let url = format!("https://weir.test{path}");
    [
        json!({"urls": [url]}),
        json!({"prefixes": [url[..url.len() - 1]]}),
        json!({"tags": ["b"]}),
        json!({"tags": ["d"]}),
    ]
}

fn purge(fleet: &Fleet, body: Json) {
    answer(call(fleet, "purge", body).gateway(0));
}

#[test]
fn a_response_that_was_on_its_way_during_a_purge_is_served_to_nobody_after_it() {
    let fleet = purgeable("").redis_cluster().start();
    for (kind, gateway) in (0..4).flat_map(|kind| [(kind, 0), (kind, 1)]) {
        let (path, gate) = (format!("/{kind}/{gateway}/page"), Gate::new());
        fleet.origin().respond(gate.hold(|request| tagged(request).body("v1")));
        let page = fleet.get(&path).gateway(gateway);
        let first = page.start();
        gate.wait_for_arrivals(1);
        fleet.origin().respond(|request| tagged(request).body("v2"));
        purge(&fleet, purges_of(&path)[kind].clone());
        let waiter = page.start();
        gate.open();
        assert_eq!([first.wait().text(), waiter.wait().text()], ["v1", "v2"], "{path}");
        assert_eq!(fleet.get(&path).times(2).texts(), ["v2", "v2"], "{path}");
    }
}

#[test]
fn a_purge_takes_every_variant() {
    let fleet = purgeable("").origin(|request| tagged(request).header("vary", "x-user")).start();
    let hits = || ["a", "b"].map(|user| fleet.get("/page").user(user).times(3).hits());
    assert_eq!(hits(), [2, 2]);
    for body in purges_of("/page") {
        purge(&fleet, body.clone());
        assert_eq!(hits(), [2, 2], "{body}");
    }
}

#[test]
fn after_a_soft_purge_a_304_keeps_the_body() {
    let fleet = purgeable("")
        .origin(|request| match request.header("if-none-match") {
            Some(_) => Reply::status(304),
            None => tagged(request).header("etag", "\"v1\""),
        })
        .start();
    warm(&fleet, &["/page"]);
    for (requests, mut body) in (2..).zip(purges_of("/page")) {
        body["soft"] = json!(true);
        purge(&fleet, body.clone());
        let responses = fleet.get("/page").times(3);
        assert!(
            responses[0].cache_status().contains("fwd=stale; fwd-status=304"),
            "{body}: {responses:?}"
        );
        assert_eq!(
            (responses.texts(), fleet.origin().requests()),
            (vec!["1"; 3], requests),
            "{body}"
        );
    }
}

#[test]
fn an_unknown_id_gets_a_404_until_a_write_or_a_purge_names_it_or_the_filter_is_lost() {
    let fleet = purgeable(PRODUCTS)
        .origin(|request| numbered(request).header("location", "/p/created"))
        .start();
    let status = |id| fleet.get(&format!("/p/{id}")).gateway(0).send().status;
    assert_eq!(status("before"), 200);
    answer(call(&fleet, "bloom", json!({"rule": "all", "ids": ["7", "a b"], "finish": true})));
    assert_eq!(
        ["7", "a%20b", "put", "created", "purged", "never"].map(status),
        [200, 200, 404, 404, 404, 404]
    );
    assert_eq!(
        (detail(&fleet.get("/p/never").send()), fleet.origin().requests()),
        ("unknown-id".into(), 3)
    );

    fleet.call("PUT", "/p/put").gateway(0).send();
    purge(&fleet, json!({"urls": ["http://weir.test/p/purged"]}));
    assert_eq!(["put", "created", "purged", "never"].map(status), [200, 200, 200, 404]);
    fleet.redis().on_primaries(&["FLUSHALL"]);
    assert_eq!(status("never"), 200);
}

#[test]
fn purge_matches_tags_in_any_case_and_separator_and_refuses_what_it_cannot_match() {
    let pages = [
        ("/comma", "surrogate-key", "a,b"),
        ("/space", "cache-tag", "x a"),
        ("/case", "cache-tag", "Product-7"),
        ("/longer", "surrogate-key", "ab"),
        ("/prefixed", "cache-tag", "Product-70"),
    ];
    let fleet = purgeable("")
        .origin(move |request| {
            let tags = pages.iter().filter(|(path, ..)| *path == request.path);
            tags.fold(numbered(request), |reply, (_, name, value)| reply.header(name, value))
        })
        .start();
    let paths = pages.map(|(path, ..)| path);
    warm(&fleet, &paths);
    for tags in [json!(["a", "product-7"]), json!(["A, PRODUCT-7"])] {
        purge(&fleet, json!({"tags": tags}));
        assert_eq!(paths.map(|path| fleet.get(path).times(2).hits()), [1, 1, 1, 2, 2], "{tags}");
    }

    let page = fleet.get("/x").host("xn--bcher-kva.test");
    assert_eq!(page.times(2).hits(), 1);
    for (body, cause) in [
        (json!({"urls": ["http://bücher.test/x"]}), "punycode"),
        (json!({"prefixes": ["http://b%C3%BCcher.test/"]}), "punycode"),
        (json!({"tags": ["product-*"]}), "wildcards"),
    ] {
        let response = call(&fleet, "purge", body).send();
        assert_eq!((response.status, response.text().contains(cause)), (400, true), "{response:?}");
    }
    purge(&fleet, json!({"urls": ["http://XN--bcher-kva.test/x"]}));
    assert!(!page.send().is_hit());
}

#[test]
fn bloom_filter_that_may_lack_an_id_lets_every_id_through() {
    let fleet = purgeable(PRODUCTS)
        .gateways(1)
        .origin(|request| match request.header("x-location") {
            Some(location) => Reply::status(201).header("location", location),
            None => numbered(request),
        })
        .start();
    let get_status = |id| fleet.get(&format!("/p/{id}")).send().status;
    let load_filter = || {
        answer(call(&fleet, "bloom", json!({"rule": "all", "ids": ["7"], "finish": true})));
        assert_eq!(get_status("never"), 404);
    };
    load_filter();
    let redis = fleet.redis().node(0);
    redis.command::<()>(&["SAVE"]);
    fleet.post("/p").header("x-location", "/p/created").send();
    fleet.wait_for_stat("*weir.outcome.done.cache_invalidations", 1);
    fleet.post("/orders").send();
    assert_eq!(get_status("never"), 404);

    redis.process().kill();
    redis.process().start();
    eventually("Redis has the snapshot", || {
        redis.try_command::<u64>(&["DBSIZE"]).is_ok_and(|count| count > 0)
    });
    eventually("the filter is dropped", || {
        assert_eq!(get_status("created"), 200);
        fleet.log().contains("restarted or failed over")
    });

    load_filter();
    fleet.post("/p/").send();
    eventually("an ID that no response named gets through", || get_status("unnamed") == 200);
}
