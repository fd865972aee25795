//! The key covers all that selects a response.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use weir_tests::{Fleet, Reply, Request, eventually, json};

use super::{cached, cached_with, detail, just_expired, numbered, numbered_with, wait_for_stores};

const PUBLIC: &str = "public, max-age=600";

#[test]
fn unnamed_routes_to_one_cluster_have_separate_entries() {
    let fleet = Fleet::new("cache: {rules: [{name: all}]}")
        .edit(|envoy| {
            let build_route = |header: &str, value: &str, rewrite: &str| {
                let headers = json!([{"name": header, "string_match": {"contains": value}}]);
                json!({"match": {"prefix": "/", "headers": headers}, "route": {"cluster": "origin", "prefix_rewrite": rewrite}})
            };
            let routes = json!([
                build_route("x-version", "2", "/v2/"),
                build_route("cookie", "beta=1", "/beta/"),
                build_route("user-agent", "Mobile", "/mobile/"),
                {"match": {"prefix": "/"}, "route": {"cluster": "origin"}},
            ]);
            envoy.virtual_host(|host| host["routes"] = routes.clone());
        })
        .origin(|request| Reply::ok(request.path.clone()).cache_control(PUBLIC))
        .start();
    let callers = [
        ("x-request-id", "1", ""),
        ("x-version", "2", "/v2"),
        ("cookie", "beta=1", "/beta"),
        ("user-agent", "Mobile", "/mobile"),
    ];
    for (path, callers) in [("/a", callers), ("/b", [3, 2, 1, 0].map(|index| callers[index]))] {
        for (name, value, prefix) in callers.into_iter().chain(callers) {
            let responses = fleet.get(path).header(name, value).times(2);
            assert_eq!(responses.texts(), [format!("{prefix}{path}").as_str(); 2], "{name}");
            assert!(responses[1].is_hit(), "{name}: {responses:?}");
        }
    }
}

#[test]
fn language_order_and_intermittent_vary_select_the_clients_own_variant() {
    let fleet = cached()
        .gateways(2)
        .origin(|request| {
            let name = request.path.trim_start_matches('/');
            match request.header(name) {
                Some(value) => {
                    Reply::ok(value.split(',').next().unwrap().to_owned()).header("vary", name)
                }
                None => Reply::ok("plain"),
            }
            .cache_control(PUBLIC)
        })
        .start();
    let mut store_count = 0;
    for (name, variants) in [
        ("accept-language", [(Some("de, en"), "de"), (Some("en, de"), "en")]),
        ("accept-encoding", [(Some("gzip"), "gzip"), (None, "plain")]),
        ("origin", [(Some("https://a.test"), "https://a.test"), (None, "plain")]),
    ] {
        let get = |value: Option<&str>| {
            value
                .into_iter()
                .fold(fleet.get(&format!("/{name}")), |request, value| request.header(name, value))
        };
        for (gateway, (value, expected)) in variants.into_iter().enumerate() {
            assert_eq!(get(value).gateway(gateway).send().text(), expected);
            store_count += 1;
            wait_for_stores(&fleet, store_count);
        }
        for (value, expected) in variants {
            let responses = get(value).times(2);
            assert_eq!((responses.texts(), responses.hits()), (vec![expected; 2], 2), "{name}");
        }
    }
}

#[test]
fn surrogate_control_overrides_cache_control() {
    let fleet = Fleet::new("cache: {rules: [{name: all}]}")
        .origin(|request| {
            let reply = numbered_with(request, request.header("x-cache-control").unwrap());
            reply.header("surrogate-control", request.header("x-surrogate-control").unwrap())
        })
        .start();
    for (index, (cache_control, surrogate_control, hit_count)) in [
        (PUBLIC, "no-store", 0),
        (PUBLIC, "max-age=0", 0),
        (PUBLIC, "no-store;other", 1),
        (PUBLIC, "content=\"ESI/1.0\"", 1),
        ("no-cache", "max-age=60", 1),
        ("no-store", "max-age=60+30;weir", 1),
        ("private", "max-age=60", 0),
        ("max-age=60", "content=\"ESI/1.0\"", 0),
    ]
    .into_iter()
    .enumerate()
    {
        let request = fleet.get(&format!("/{index}")).header("x-cache-control", cache_control);
        let responses = request.header("x-surrogate-control", surrogate_control).times(2);
        assert_eq!(responses.hits(), hit_count, "{cache_control} and {surrogate_control}");
    }
}

#[test]
fn background_fetch_sends_what_a_forwarded_request_would_or_is_not_made() {
    let fleet = cached_with("", "on_write: refill")
        .edit(|envoy| {
            let header = json!({"header": {"key": "x-port", "value": "%DOWNSTREAM_LOCAL_PORT%"}});
            let route = json!({"name": "port", "match": {"prefix": "/port"}, "route": {"cluster": "origin"}, "request_headers_to_add": [header]});
            envoy.route(&route.to_string());
            envoy.route("{name: plain, match: {prefix: /plain}, route: {cluster: origin, prefix_rewrite: /rewritten}}");
            envoy.route("{name: constant, match: {prefix: /constant}, route: {cluster: origin}, request_headers_to_add: [{header: {key: x-site, value: shop}}]}");
        })
        .origin(|request| just_expired(request, "public, stale-while-revalidate=600"))
        .start();
    let get_refresh_count = || fleet.stat("*weir.rule.all.outcome.stale.cache_refreshes");
    for path in ["/port", "/plain", "/constant"] {
        let refresh_count = get_refresh_count();
        let request = fleet.get(path).header("user-agent", "Firefox");
        let first_number = request.send().text().to_owned();
        let forwarded = fleet.origin().last();
        eventually("the page is refreshed", || request.send().text() != first_number);
        let refreshed = fleet.origin().seen().swap_remove(forwarded.number);
        assert_eq!((refreshed.path, refreshed.headers.0), (forwarded.path, forwarded.headers.0));
        assert_eq!(get_refresh_count() > refresh_count, path != "/port", "{path}");
    }
    fleet.call("PUT", "/port").send();
    fleet.call("PUT", "/plain").send();
    fleet.call("PUT", "/constant").send();
    fleet.wait_for_stat("*weir.rule.all.outcome.refill.cache_refreshes", 2);
    let port = fleet.gateway(0).address().port().to_string();
    let seen = fleet.origin().seen();
    assert!(
        seen.iter()
            .filter(|request| request.path == "/port")
            .all(|request| request.header("x-port") == Some(&port))
    );
}

#[test]
fn new_validator_evicts_the_stored_ranges_of_the_old_one() {
    let version = Arc::new(AtomicUsize::new(1));
    let served_version = version.clone();
    let serve_range = move |request: &Request| {
        let (version, range) = (
            served_version.load(Ordering::Relaxed),
            request.header("range").unwrap_or("bytes=0-0"),
        );
        let reply = Reply::status(206).body(version.to_string()).cache_control(PUBLIC);
        let reply = reply.header("content-range", format!("{}/9000000", range.replace('=', " ")));
        match request.path.as_str() {
            "/etag" => reply.header("etag", format!("\"{version}\"")),
            _ => reply.header("last-modified", format!("Sun, 06 Nov 1994 08:49:0{version} GMT")),
        }
    };
    let fleet = cached_with("local_ttl: 1h", "").workers(2).origin(serve_range).start();
    for path in ["/etag", "/date"] {
        let get =
            |offset: usize| fleet.get(path).header("range", format!("bytes={offset}-{offset}"));
        for offset in [0, 1] {
            eventually("the range is stored", || get(offset).times(4).hits() == 4);
        }
        let new_version = (version.fetch_add(1, Ordering::Relaxed) + 1).to_string();
        for offset in [2, 0, 1] {
            assert_eq!(get(offset).times(4).texts(), [new_version.as_str(); 4], "{path}");
        }
        eventually("the new range is stored", || get(0).times(4).hits() == 4);
        let newest_version = (version.fetch_add(1, Ordering::Relaxed) + 1).to_string();
        fleet.head(path).send();
        assert_eq!(get(0).times(4).texts(), [newest_version.as_str(); 4], "{path} after HEAD");
    }
}

#[test]
fn chunked_body_is_not_announced_as_stored_and_is_a_hit_only_if_it_fits() {
    let fleet = cached_with("", "max_body: 1KiB")
        .origin(|request| {
            let length = request.path[1..].parse().unwrap();
            numbered(request).stream(move |mut body| _ = body.send("x".repeat(length)))
        })
        .start();
    for (path, hit_count) in [("/2000", 0), ("/1000", 1)] {
        let responses = fleet.get(path).times(2);
        assert_eq!(
            (responses[0].cache_status().as_str(), responses.hits()),
            ("weir; fwd=uri-miss", hit_count)
        );
    }
}

#[test]
fn redirect_keeps_each_clients_ignored_parameters() {
    let fleet = cached_with("", "ignore_query: utm_*")
        .origin(|request| {
            let reply = Reply::status(301).header("location", request.path.replace("/old", "/new"));
            reply.cache_control(if request.path.contains("private") { "private" } else { PUBLIC })
        })
        .start();
    for (query, is_hit) in [
        ("?utm_source=a", false),
        ("?utm_source=b&utm_id=1", true),
        ("", true),
        ("", true),
        ("?utm_source=c", true),
        ("?private&utm_source=d", false),
    ] {
        let response = fleet.get(&format!("/old{query}")).send();
        assert_eq!(
            (response.headers.all("location"), response.is_hit()),
            (vec![format!("/new{query}").as_str()], is_hit)
        );
    }
}

#[test]
fn off_rule_covers_every_representation_of_its_path_and_ambiguous_values() {
    let rules = r#"[{name: account, mode: off, match: {path: /account}}, {name: admins, mode: off, match: {where: {"cookie:role": admin}}}, {name: all, share: everyone}]"#;
    let fleet = Fleet::new(format!("cache: {{rules: {rules}}}")).origin(numbered).start();
    for path in ["/account", "/%61ccount", "/account;x", "/account/"] {
        let responses = fleet.get(path).times(2);
        assert_eq!((responses.hits(), detail(&responses[0])), (0, String::new()), "{path}");
    }
    assert_eq!(fleet.get("/").header("cookie", "role=admin; role=x").times(2).hits(), 0);
    assert_eq!(fleet.get("/accounts").times(2).hits(), 1);
}
