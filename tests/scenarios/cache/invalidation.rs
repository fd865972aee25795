//! What a write does to stored responses.

use weir_tests::{Fleet, Gate, Redis, Reply, Request, eventually};

use super::{cached, cached_with, numbered, wait_for_stores, warm};

/// Longer than any test, so that only a notice can end a worker's trust in its copy.
const TRUSTING: &str = "local_ttl: 1h";

/// Answers a write with the status and the headers that the write asks for.
fn obliging(request: &Request) -> Reply {
    if request.method == "GET" {
        return numbered(request).header("cache-groups", format!("\"in{}\"", request.path));
    }
    let reply =
        Reply::status(request.header("x-status").map_or(200, |status| status.parse().unwrap()));
    let asked = |name| Some((name, request.header(&format!("x-{name}"))?));
    let headers =
        ["location", "content-location", "cache-group-invalidation"].into_iter().filter_map(asked);
    headers.fold(reply, |reply, (name, value)| reply.header(name, value))
}

fn hits<const N: usize>(fleet: &Fleet, paths: [&str; N]) -> [bool; N] {
    paths.map(|path| fleet.get(path).send().is_hit())
}

#[test]
fn after_a_write_no_worker_of_that_gateway_serves_the_old_page() {
    let fleet = cached_with(TRUSTING, "").workers(2).redis_cluster().start();
    for method in ["POST", "PUT", "PATCH", "DELETE", "MKCOL"] {
        fleet.get("/item").times(8);
        fleet.call(method, "/item").send();
        let fresh = (fleet.origin().requests() + 1).to_string();
        assert_eq!(fleet.get("/item").times(8).texts(), [fresh.as_str(); 8], "{method}");
    }
}

#[test]
fn a_write_reaches_other_gateways_and_every_variant() {
    let fleet =
        cached().gateways(2).origin(|request| numbered(request).header("vary", "x-user")).start();
    let pages = ["a", "b"].map(|user| fleet.get("/").gateway(1).user(user));
    pages.iter().for_each(|page| _ = page.times(2));
    fleet.post("/").gateway(0).send();
    for page in pages {
        eventually("the page is fetched again", || page.send().text().parse::<u32>().unwrap() > 3);
    }
}

#[test]
fn only_an_accepted_write_invalidates_and_only_on_its_own_host() {
    let fleet = cached().origin(obliging).start();
    let paths = ["/refused", "/options", "/items/7", "/list?page=1", "/foreign"];
    warm(&fleet, &paths);
    fleet.post("/refused").header("x-status", "403").send();
    fleet.call("OPTIONS", "/options").send();
    let create = fleet.post("/items/new").header("x-status", "201");
    create
        .header("x-location", "7")
        .header("x-content-location", "https://weir.test/list?page=1")
        .send();
    fleet.post("/x").host("other.test").header("x-location", "http://weir.test/foreign").send();
    assert_eq!(hits(&fleet, paths), [true, true, false, false, true]);
}

#[test]
fn a_write_invalidates_however_its_url_is_spelled_and_whatever_the_rule_matches() {
    let rule = "match: {path_prefix: /p/, methods: GET}, ignore_query: utm_*";
    let fleet = cached_with("", rule).origin(obliging).start();
    let paths = ["/p/a", "/p/b", "/p/c", "/p/d", "/p/e"];
    warm(&fleet, &paths);
    fleet.post("/p/%61").host("WEIR.test:8080").send();
    fleet.post("/p/x/..//b").send();
    fleet.post("/p/c?utm_source=x").send();
    fleet.post("/orders").header("x-location", "/p/d").send();
    assert_eq!(hits(&fleet, paths), [false, false, false, false, true]);
}

#[test]
fn a_write_invalidates_the_groups_that_its_response_names() {
    let fleet = cached().gateways(2).redis_cluster().origin(obliging).start();
    warm(&fleet, &["/a", "/b", "/c"]);
    fleet
        .post("/other")
        .gateway(0)
        .header("x-cache-group-invalidation", r#""in/a", "in/b";x=1"#)
        .send();
    assert_eq!(fleet.get("/a").gateway(0).send().text(), "5");
    eventually("the other gateway has heard", || fleet.get("/b").gateway(1).send().text() != "2");
    fleet.post("/").host("other.test").header("x-cache-group-invalidation", r#""in/c""#).send();
    assert_eq!(fleet.get("/c").times(2).texts(), ["3", "3"]);
}

#[test]
fn a_response_fetched_before_a_write_is_not_stored_after_it() {
    for (path, group) in [("/page", ""), ("/other", "\"in/page\"")] {
        let gate = Gate::new();
        let fleet =
            cached_with("local_ttl: 0s", "").gateways(2).origin(gate.hold(obliging)).start();
        let old = fleet.get("/page").gateway(0).start();
        gate.wait_for_arrivals(1);
        fleet.origin().respond(obliging);
        fleet.post(path).gateway(1).header("x-cache-group-invalidation", group).send();
        fleet.wait_for_stat(
            "*weir.outcome.done.cache_invalidations",
            if group.is_empty() { 1 } else { 2 },
        );
        gate.open();
        assert_eq!(old.wait().text(), "1");
        assert_eq!(fleet.get("/page").times(2).texts(), ["3", "3"]);
    }
}

#[test]
fn an_invalidation_that_redis_missed_is_made_up_for() {
    let fleet = cached().gateways(2).redis(Redis::single()).origin(obliging).start();
    warm(&fleet, &["/page"]);
    fleet.redis().on_primaries(&["ACL", "SETUSER", "default", "-evalsha", "-eval"]);
    fleet.post("/page").gateway(0).send();
    fleet.wait_for_stat("*weir.outcome.retried.cache_invalidations", 1);
    fleet.redis().on_primaries(&["ACL", "SETUSER", "default", "+@all"]);
    assert_ne!(fleet.get("/page").gateway(0).send().text(), "1");
    eventually("the other gateway has heard", || {
        fleet.get("/page").gateway(1).send().text() != "1"
    });
}

#[test]
fn a_404_is_remembered_until_a_write_to_its_url() {
    let fleet = cached_with("", "negative_ttl: 10m").origin(|_| Reply::status(404)).start();
    let missing = fleet.get("/items/7").times(3);
    assert_eq!((missing.with_status(404), missing.hits()), (3, 2));
    fleet.origin().respond(numbered);
    fleet.call("PUT", "/items/7").send();
    assert_eq!(fleet.get("/items/7").send().status, 200);
}

#[test]
fn a_rule_can_fetch_the_page_again_after_a_write() {
    let fleet = cached_with("", "on_write: refill").gateways(2).start();
    fleet.call("PUT", "/item").gateway(0).body("new").send();
    wait_for_stores(&fleet, 1);
    let (refill, page) = (fleet.origin().last(), fleet.get("/item").gateway(1).send());
    assert_eq!((refill.method.as_str(), refill.header("content-length")), ("GET", None));
    assert_eq!((page.is_hit(), page.text()), (true, "2"));
}
