//! Lifetimes, HEAD, conditional requests and ranges.

use weir_tests::{Reply, Request, eventually};

use super::{cached, cached_with, detail, numbered, numbered_with, wait_for_stores};

/// An origin that honours `If-None-Match` and one particular range.
fn document(request: &Request) -> Reply {
    let reply = match (request.header("if-none-match"), request.header("range")) {
        (Some("\"v1\""), _) => Reply::status(304),
        (_, Some("bytes=0-3")) => {
            Reply::status(206).header("content-range", "bytes 0-3/10").body("0123")
        }
        _ => Reply::ok("0123456789"),
    };
    reply.cache_control("max-age=600").header("etag", "\"v1\"")
}

#[test]
fn an_entry_expires_when_the_origin_or_the_rule_says() {
    let fleet = cached_with("", "default_ttl: 1s")
        .origin(|request| match request.path.as_str() {
            "/stated" => numbered_with(request, "max-age=2"),
            _ => Reply::ok(request.number.to_string()),
        })
        .start();
    for path in ["/stated", "/silent"] {
        eventually("it is a hit", || fleet.get(path).send().is_hit());
        eventually("it has expired", || !fleet.get(path).send().is_hit());
    }
}

#[test]
fn max_ttl_and_jitter_only_shorten_a_lifetime() {
    let fleet = cached_with("", "max_ttl: 400s, jitter: 50%").start();
    let ttl = |page| {
        let status = fleet.get(&format!("/{page}")).times(2)[1].cache_status();
        status.split("ttl=").nth(1).unwrap().split(';').next().unwrap().parse::<u64>().unwrap()
    };
    let ttls: Vec<_> = (0..30).map(ttl).collect();
    let (shortest, longest) = (ttls.iter().min().unwrap(), ttls.iter().max().unwrap());
    assert!(*shortest >= 150 && *longest <= 400 && longest - shortest > 50, "{ttls:?}");
}

#[test]
fn age_counts_the_time_spent_in_caches_before_this_one() {
    let fleet =
        cached().gateways(2).origin(|request| numbered(request).header("age", "100")).start();
    let hit = &fleet.get("/").times(2)[1];
    assert!(hit.is_hit() && (100..200).contains(&hit.number("age")), "{hit:?}");
}

#[test]
fn a_clients_no_cache_does_not_reach_the_origin_unless_the_rule_allows() {
    for (rule, origin_requests) in [("", 1), ("honor_client_freshness: true", 5)] {
        let fleet = cached_with("", rule).start();
        fleet.get("/").header("cache-control", "no-cache").header("pragma", "no-cache").times(3);
        fleet.get("/").header("cache-control", "max-age=0").times(2);
        assert_eq!(fleet.origin().requests(), origin_requests);
    }
}

#[test]
fn a_client_may_refuse_the_origin_or_the_store() {
    let fleet = cached().start();
    let only_if_cached = fleet.get("/").header("cache-control", "only-if-cached");
    assert_eq!(
        detail(&fleet.get("/").header("cache-control", "no-store").send()),
        "request-no-store"
    );
    assert_eq!(only_if_cached.send().status, 504);
    fleet.get("/").send();
    wait_for_stores(&fleet, 1);
    assert_eq!(only_if_cached.send().text(), "2");
}

#[test]
fn a_head_a_range_or_a_conditional_request_on_a_cold_key_does_not_spoil_the_next_get() {
    let fleet = cached().origin(document).start();
    assert_eq!(fleet.head("/head").send().status, 200);
    assert_eq!(fleet.get("/range").header("range", "bytes=0-3").send().text(), "0123");
    assert_eq!(fleet.get("/conditional").header("if-none-match", "\"v1\"").send().status, 304);
    for path in ["/head", "/range", "/conditional"] {
        let whole = fleet.get(path).send();
        assert_eq!((whole.status, whole.text()), (200, "0123456789"), "{path}");
    }
}

#[test]
fn a_range_is_stored_as_it_is_and_a_second_one_brings_the_whole_if_that_fits() {
    let fleet = cached_with("", "max_body: 10B")
        .origin(|request| {
            let body = if request.path == "/small" { "0123456789" } else { "0123456789abcdef" };
            let (first, last) = request.header("range").unwrap()[6..].split_once('-').unwrap();
            let (first, last) =
                (first.parse().unwrap(), last.parse::<usize>().unwrap().min(body.len() - 1));
            let reply = Reply::status(206).cache_control("max-age=600").body(&body[first..=last]);
            reply.header("content-range", format!("bytes {first}-{last}/{}", body.len()))
        })
        .start();
    for (path, hits) in [("/small", [1, 1, 2]), ("/large", [1, 1, 1])] {
        for ((range, text), hits) in
            [("0-1", "01"), ("2-3", "23"), ("4-5", "45")].into_iter().zip(hits)
        {
            let parts = fleet.get(path).header("range", format!("bytes={range}")).times(2);
            assert_eq!((parts.statuses(), parts.texts()), (vec![206; 2], vec![text; 2]));
            assert_eq!(parts.hits(), hits, "{path} {range}");
            assert!(parts[1].header("content-range").unwrap().contains(range));
        }
    }
}

#[test]
fn clients_that_only_ever_revalidate_still_fill_the_cache() {
    let fleet = cached().origin(document).start();
    let responses = fleet.get("/").header("if-none-match", "\"v1\"").times(10);
    assert_eq!(
        (responses.with_status(304), responses.hits(), fleet.origin().requests()),
        (10, 9, 2)
    );
}

#[test]
fn a_stored_response_answers_head_conditional_and_range_requests() {
    let fleet = cached().origin(document).start();
    fleet.get("/").send();
    wait_for_stores(&fleet, 1);
    let head = fleet.head("/").send();
    assert_eq!((head.status, head.number("content-length"), head.text()), (200, 10, ""));

    let unchanged = fleet.get("/").header("if-none-match", "\"v0\", W/\"v1\"").send();
    assert_eq!((unchanged.status, unchanged.header("etag")), (304, Some("\"v1\"")));
    assert_eq!(fleet.get("/").header("if-none-match", "\"v0\"").send().status, 200);

    let tail = fleet.get("/").header("range", "bytes=-3");
    let part = tail.send();
    assert_eq!(
        (part.status, part.text(), part.header("content-range")),
        (206, "789", Some("bytes 7-9/10"))
    );
    assert_eq!(tail.header("if-range", "\"v0\"").send().status, 200);
    let beyond = fleet.get("/").header("range", "bytes=10-").send();
    assert_eq!((beyond.status, beyond.header("content-range")), (416, Some("bytes */10")));
    assert_eq!(fleet.origin().requests(), 1);
}

#[test]
fn a_hit_has_the_origins_content_type_even_if_that_is_none_or_the_body_is_empty() {
    let fleet = cached()
        .origin(|request| match request.path.as_str() {
            "/empty" => numbered(request).body("").header("content-type", "text/csv"),
            _ => numbered(request),
        })
        .start();
    for (path, content_type) in [("/empty", Some("text/csv")), ("/untyped", None)] {
        let responses = fleet.get(path).times(3);
        assert_eq!(responses.hits(), 2);
        assert!(
            responses.iter().all(|response| response.header("content-type") == content_type),
            "{responses:?}"
        );
    }
}

#[test]
fn the_fetch_behind_a_304_asks_for_no_more_than_could_be_stored() {
    let fleet = cached_with("", "max_body: 10B")
        .origin(|request| match (request.header("range"), request.path.as_str()) {
            (Some("bytes=0-10"), "/small") => Reply::status(206)
                .cache_control("max-age=600")
                .header("content-range", "bytes 0-3/4")
                .body("0123"),
            (Some("bytes=0-10"), _) => Reply::status(206)
                .cache_control("max-age=600")
                .header("content-range", "bytes 0-10/99")
                .body("0123456789a"),
            _ => document(request),
        })
        .start();
    let revalidate = |path| fleet.get(path).header("if-none-match", "\"v1\"");
    revalidate("/small").send();
    let whole = fleet.get("/small").send();
    assert_eq!((whole.status, whole.text(), whole.header("content-range")), (200, "0123", None));
    assert_eq!(
        (revalidate("/large").times(3).with_status(304), fleet.origin().requests()),
        (3, 2 + 4)
    );
}
