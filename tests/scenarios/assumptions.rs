//! What Weir relies on Envoy to do, where no other scenario would notice a change.

use weir_tests::*;

const CLOSED: &str = "limits: [{name: all, key: 'header:x-user', rate: 100/h, on_failure: closed}]";

fn errors(fleet: &Fleet, reason: &str) -> u64 {
    fleet.stat(&format!("wasmcustom.weir.redis.*.reason.{reason}.errors"))
}

fn remove_bridge(bootstrap: &mut Bootstrap) {
    bootstrap.resources("clusters").retain(|cluster| cluster["name"] != "weir_redis");
}

/// A fleet whose calls to Redis go to `bridge`.
fn calling(bridge: &Origin, config: &str) -> Fleet {
    let address = bridge.address();
    let fleet = Fleet::new(config).edit(move |bootstrap| {
        remove_bridge(bootstrap);
        bootstrap.add_cluster("weir_redis", address);
    });
    fleet.start()
}

#[test]
fn a_callout_that_cannot_start_fails_with_no_wait_for_a_callback() {
    let no_cluster = Fleet::new(CLOSED).edit(remove_bridge).start();
    let no_host = Fleet::new(CLOSED)
        .edit(|bootstrap| {
            bootstrap.cluster("weir_redis")["load_assignment"]["endpoints"] = json!([])
        })
        .start();
    for (fleet, reason) in [(no_cluster, "no_bridge"), (no_host, "unavailable")] {
        assert_eq!(fleet.get("/").send().status, 503);
        assert_eq!((errors(&fleet, reason), errors(&fleet, "timeout")), (1, 0), "{reason}");
    }
}

#[test]
fn a_callout_that_is_reset_or_answered_by_a_stranger_is_a_failure_and_no_trap() {
    let bridge = Origin::start(|_| Reply::hang_up());
    let fleet = calling(&bridge, CLOSED);
    assert_eq!((fleet.get("/").send().status, errors(&fleet, "unavailable")), (503, 1));

    bridge.respond(|_| {
        Reply::status(200).stream(|mut body| {
            body.send("$9\r\ncut");
            body.abort();
        })
    });
    assert_eq!((fleet.get("/").send().status, errors(&fleet, "unavailable")), (503, 2));

    bridge.respond(|_| Reply::ok("<html>").header("x-not-text", b"\xff"));
    assert_eq!((fleet.get("/").send().status, errors(&fleet, "bad_reply")), (503, 1));
}

#[test]
fn a_callout_that_is_never_answered_ends_and_makes_room_for_the_next() {
    let gate = Gate::new();
    let bridge = Origin::start(gate.hold(|_| Reply::ok("")));
    let fleet = calling(&bridge, &format!("redis: {{timeout: 50ms}}\n{CLOSED}"));
    // More than may be in flight at once.
    eventually("six batches have left", || {
        assert_eq!(fleet.get("/").send().status, 503);
        bridge
            .seen()
            .iter()
            .filter(|call| call.body.windows(7).any(|word| word == b"EVALSHA"))
            .count()
            >= 6
    });
    assert!(fleet.stat("cluster.weir_redis.upstream_rq_timeout") > 0);
    gate.open();
}

#[test]
fn workers_and_gateways_never_share_an_operation_id() {
    // Each VM is a copy of one that has already started. With a shared ID, one would get another's receipt.
    let fleet = Fleet::new(CLOSED).gateways(2).workers(4).start();
    let responses: Vec<_> = (0..60).map(|_| fleet.get("/").user("a").send()).collect();
    let remaining = responses.iter().map(|response| response.number("x-ratelimit-remaining"));
    assert!(remaining.eq((40..100).rev()));
}

#[test]
fn envoys_format_for_its_own_errors_applies_to_a_refusal_and_not_to_a_hit() {
    let config =
        "{limits: [{name: all, rate: 10/h, on_failure: closed}], cache: {rules: [{name: all}]}}";
    // As long as what Envoy would put in its place.
    const PAGE: &str = "<p>A page.</p>";
    let page = |request: &Request| {
        let content_type = if request.path == "/json" { "application/json" } else { "text/html" };
        Reply::ok(PAGE).header("content-type", content_type).header("etag", "\"1\"")
    };
    let fleet = Fleet::new(config)
        .origin(move |request| page(request).cache_control("public, max-age=600"))
        .edit(|bootstrap| {
            bootstrap.connection_manager()["local_reply_config"] =
                json!({"body_format": {"json_format": {"error": "%RESPONSE_CODE%"}}});
        })
        .start();
    let connection = fleet.get("/").connect();
    let get = || fleet.get("/").on(&connection);
    get().send();
    get().path("/json").send();
    let part = get().header("range", "bytes=3-8");
    for (call, status, body, content_type, length) in [
        (get(), 200, PAGE, Some("text/html"), Some("14")),
        (get(), 200, PAGE, Some("text/html"), Some("14")),
        (get().header("if-none-match", "\"1\""), 304, "", None, None),
        (fleet.head("/").on(&connection), 200, "", Some("text/html"), Some("14")),
        (get().path("/json"), 200, PAGE, Some("application/json"), Some("14")),
        (part, 206, "A page", Some("text/html"), Some("6")),
        (fleet.get("/").header("if-none-match", "\"1\"").http2(), 304, "", None, None),
        (fleet.get("/").http2(), 200, PAGE, Some("text/html"), Some("14")),
    ] {
        let hit = call.send();
        assert_eq!((hit.is_hit(), hit.status, hit.text()), (true, status, body));
        assert_eq!(
            [hit.header("content-type"), hit.header("content-length")],
            [content_type, length]
        );
    }
    assert_eq!(get().send().json(), json!({"error": 429}));
}

/// A filter that traps on a request with a body, and lets any other pass.
fn trapping_module() -> Vec<u8> {
    let sized = |bytes: &[u8]| [&[bytes.len() as u8], bytes].concat();
    let section = |id: u8, items: &[Vec<u8>]| {
        [vec![id], sized(&[vec![items.len() as u8], items.concat()].concat())].concat()
    };
    // Each one's name, type and code.
    let functions: [(&str, &[u8], &[u8]); 4] = [
        ("proxy_abi_version_0_2_1", b"\x60\0\0", b"\0\x0b"),
        ("malloc", b"\x60\x01\x7f\x01\x7f", b"\0\x41\x08\x0b"),
        ("proxy_on_context_create", b"\x60\x02\x7f\x7f\0", b"\0\x0b"),
        // if !end_of_stream { unreachable }; 0
        (
            "proxy_on_request_headers",
            b"\x60\x03\x7f\x7f\x7f\x01\x7f",
            b"\0\x20\x02\x45\x04\x40\0\x0b\x41\0\x0b",
        ),
    ];
    let export = |name: &str, kind, index| [sized(name.as_bytes()), vec![kind, index]].concat();
    let mut exports = vec![export("memory", 2, 0)];
    exports.extend(functions.iter().zip(0..).map(|((name, ..), index)| export(name, 0, index)));
    let sections = [
        section(1, &functions.map(|(_, signature, _)| signature.to_vec())),
        section(3, &[0, 1, 2, 3].map(|signature| vec![signature])),
        section(5, &[vec![0, 1]]),
        section(7, &exports),
        section(10, &functions.map(|(.., code)| sized(code))),
    ];
    [b"\0asm\x01\0\0\0".to_vec(), sections.concat()].concat()
}

#[test]
fn a_module_that_traps_refuses_requests_until_envoy_has_reloaded_it() {
    let module = lab::file("trapping.wasm", trapping_module());
    let fleet = Fleet::new(CLOSED)
        .edit(move |bootstrap| {
            bootstrap.plugin()["vm_config"]["code"]["local"]["filename"] = json!(module)
        })
        .start();
    assert_eq!(fleet.get("/").send().status, 200);
    assert_eq!(fleet.post("/").body("trap").send().status, 503);
    eventually("the module is back", || fleet.get("/").send().status == 200);
    assert_eq!((fleet.stat("wasm.*vm_reload_success"), fleet.origin().requests()), (1, 2));

    let noticed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(fleet)));
    assert!(noticed.is_err(), "the harness fails any other test in which a module traps");
}
