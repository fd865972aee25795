//! Slots: taken when a request arrives, and free again however it ends.

use std::time::{Duration, Instant};

use super::*;
use weir_tests::{Gate, Redis, Stream, lab, poll};

const TWO_SLOTS: &str = "limits: [{name: streams, algorithm: concurrency, max: 2, slot_ttl: 1h}]\n";

/// `/stream` sends its headers and stays open until the gate opens. `/broken` drops its connection.
fn streams(gate: &Gate) -> impl Fn(&Request) -> Reply + use<> {
    let gate = gate.clone();
    move |request| {
        let gate = gate.clone();
        match request.path.as_str() {
            "/stream" => Reply::status(200).stream(move |mut body| {
                body.send("begun");
                gate.wait();
            }),
            "/broken" => Reply::hang_up(),
            _ => Reply::ok("ok"),
        }
    }
}

#[track_caller]
fn take_slot(call: &Call) -> Stream {
    poll("a slot is free", || Some(call.open()).filter(|stream| stream.status == 200))
}

#[test]
fn a_slot_is_held_until_the_response_ends_the_client_leaves_or_the_origin_fails() {
    let local = TWO_SLOTS.replace("max:", "on_failure: local, max:") + "redis: {timeout: 200ms}";
    for setup in [
        fleet(TWO_SLOTS).gateways(2),
        fleet(format!("{TWO_SLOTS}redis: none")).workers(2),
        fleet(local).redis(Redis::single().down()),
    ] {
        let gate = Gate::new();
        let fleet = setup.origin(streams(&gate)).start();
        let stream = fleet.get("/stream");
        let (first, second) = (stream.open(), stream.open());
        assert_eq!([first.status, second.status, fleet.get("/").send().status], [200, 200, 429]);

        first.hang_up();
        eventually("the origin fails a request", || fleet.get("/broken").send().status == 503);
        let third = take_slot(&stream);
        assert_eq!(fleet.get("/").send().status, 429);

        gate.open();
        assert_eq!([second.finish().text(), third.finish().text()], ["begun"; 2]);
        gate.close();
        let _both = (take_slot(&stream), take_slot(&stream));
        gate.open();
    }
}

#[test]
fn slots_last_as_long_as_their_streams_and_are_freed_after_their_gateway_is_killed() {
    let gate = Gate::new();
    let fleet = fleet(TWO_SLOTS.replace("1h", "3s")).gateways(2).origin(streams(&gate)).start();
    let (doomed, other) = (fleet.get("/stream").gateway(0), fleet.get("/").gateway(1));
    let held = [doomed.open(), doomed.open()];
    assert_eq!(held.each_ref().map(|stream| remaining(stream)), [1, 0]);
    assert_eq!(figures(&held[0]), ["x-ratelimit-limit", "x-ratelimit-remaining"]);
    assert_every_key_expires(&fleet);

    let start = Instant::now();
    eventually("the first leases would have ended", || {
        assert_eq!(other.send().status, 429);
        start.elapsed() > Duration::from_millis(4500)
    });
    fleet.gateway(0).kill();
    wait_until_admitted(&other);
    gate.open();
}

#[test]
fn a_client_that_leaves_before_redis_answers_gives_its_slot_back() {
    let fleet =
        fleet(TWO_SLOTS.replace("max: 2", "max: 1")).redis(Redis::single().proxied()).start();
    assert_eq!(fleet.get("/").send().status, 200);
    let replies = fleet.redis().proxy().hold_replies_to(weir_tests::FaultProxy::is_script);
    let pending = fleet.get("/").start();
    eventually("the request waits", || fleet.stat("http.gateway.downstream_rq_active") == 1);
    pending.hang_up();
    eventually("Envoy sees it go", || fleet.stat("http.gateway.downstream_rq_active") == 0);
    replies.open();
    fleet.wait_for_stat("wasmcustom.weir.limit.streams.outcome.*.decisions", 2);
    wait_until_admitted(&fleet.get("/"));
}

#[test]
fn a_request_that_another_limit_denies_holds_no_slot() {
    let fleet = fleet(
        "limits:
          - {name: streams, key: client_ip, algorithm: concurrency, max: 1, slot_ttl: 1h}
          - {name: scarce, match: {path: /scarce}, rate: 1/h}",
    );
    let fleet = fleet.redis_cluster().start();
    assert_eq!(fleet.get("/scarce").send().status, 200);
    assert_eq!(fleet.get("/scarce").times(5).denied(), 5);
    wait_until_admitted(&fleet.get("/"));
}

#[test]
fn a_websocket_holds_its_slot_until_it_closes() {
    let fleet = fleet(TWO_SLOTS.replace("max: 2", "max: 1"))
        .edit(|envoy| _ = envoy.websockets())
        .origin(|request| request.header("upgrade").map_or(Reply::ok("ok"), Reply::upgrade))
        .start();
    let mut socket =
        fleet.get("/").header("connection", "upgrade").header("upgrade", "websocket").open();
    assert_eq!(socket.round_trip(b"ping"), b"ping");
    assert_eq!(fleet.get("/").send().status, 429);
    socket.hang_up();
    wait_until_admitted(&fleet.get("/"));
}

/// The module at `path`, changed so that it traps on response trailers: that export calls the handler for a
/// configuration, which refuses a stream's context ID.
fn build_trapping_module(path: &str) -> Vec<u8> {
    let mut module = std::fs::read(path).unwrap();
    let find_function_index = |name: &str| {
        let export = [&[name.len() as u8], name.as_bytes(), &[0]].concat();
        let start =
            module.windows(export.len()).position(|it| it == export).unwrap() + export.len();
        start..=start + module[start..].iter().position(|byte| byte & 0x80 == 0).unwrap()
    };
    let [source, target] =
        ["proxy_on_configure", "proxy_on_response_trailers"].map(find_function_index);
    let index = module[source].to_vec();
    module[target].copy_from_slice(&index);
    module
}

#[test]
fn local_slots_that_a_trapped_module_held_expire_while_traffic_goes_on() {
    let gate = Gate::new();
    let respond = streams(&gate);
    let fleet = fleet(TWO_SLOTS.replace("1h", "4s") + "redis: none")
        .edit(|envoy| {
            let path =
                &mut envoy.upstream_http2().plugin()["vm_config"]["code"]["local"]["filename"];
            *path =
                json!(lab::file("trapping.wasm", build_trapping_module(path.as_str().unwrap())));
        })
        .origin(move |request| match request.path.as_str() {
            "/trap" => Reply::status(200).stream(|body| body.trailers(&[("x-end", "1")])),
            _ => respond(request),
        })
        .start();
    drop(fleet.get("/trap").http2().try_send());
    let send_admitted = || {
        poll("a request is admitted", || Some(fleet.get("/").send()).filter(|it| it.status == 200))
    };
    assert_eq!(remaining(&send_admitted()), 0, "one of the two slots has leaked");
    eventually("the leaked slot has expired", || remaining(&send_admitted()) == 1);

    let _held = [take_slot(&fleet.get("/stream")), take_slot(&fleet.get("/stream"))];
    let start = Instant::now();
    eventually("renewed slots have outlasted slot_ttl", || {
        assert_eq!(fleet.get("/").send().status, 429);
        start.elapsed() > Duration::from_secs(5)
    });
    gate.open();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(fleet)));
    assert!(outcome.is_err(), "the harness reports the trap");
}
