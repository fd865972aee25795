//! The harness does what the other scenarios rely on. Weir is taken out, so these need no module.

use weir_tests::*;

fn bare() -> FleetSetup {
    Fleet::new("redis: none").edit(|bootstrap| _ = bootstrap.remove_weir())
}

#[test]
fn the_origin_sees_exactly_what_the_client_sent() {
    let fleet = bare().start();
    let call = fleet
        .post("//a/../%62?q")
        .header("x-a", "1")
        .header("x-a", "2")
        .header("x-raw", b"\xff")
        .body("hi");
    for call in [call.clone(), call.http2()] {
        assert_eq!(call.from("2001:db8::7").send().text(), "ok");
        let seen = fleet.origin().last();
        assert_eq!((&*seen.host, &*seen.path, &*seen.body), (HOST, "//a/../%62?q", &b"hi"[..]));
        assert_eq!(seen.headers.all("x-a"), ["1", "2"]);
        assert_eq!(seen.headers.bytes("x-raw"), Some(&b"\xff"[..]));
        assert_eq!(seen.header("x-forwarded-for"), Some("2001:db8::7"));
    }
}

#[test]
fn a_burst_is_in_flight_all_at_once_and_spread_over_the_gateways() {
    let fleet = bare().gateways(2).workers(2).start();
    for call in [fleet.get("/"), fleet.get("/").http2()] {
        let gate = Gate::new();
        fleet.origin().respond(gate.hold(|_| Reply::ok("late")));
        let pending = call.start_many(300);
        gate.wait_for_arrivals(300);
        gate.open();
        assert_eq!(pending.into_iter().map(Pending::wait).collect::<Responses>().admitted(), 300);
    }
    assert_eq!(
        fleet.gateway(1).stat("cluster.origin.upstream_rq_total"),
        fleet.stat("cluster.or*n.upstream_rq_total") / 2
    );
    assert_eq!(fleet.get("/").distinct_users().flood(100).admitted(), 100);
}

#[test]
fn a_body_streams_and_can_break_off() {
    let gate = Gate::new();
    let held = gate.clone();
    let fleet = bare()
        .origin(move |_| {
            let held = held.clone();
            Reply::status(200).stream(move |mut body| {
                body.send("first");
                held.wait();
                body.abort();
            })
        })
        .start();
    let mut stream = fleet.get("/").open();
    assert_eq!(stream.read_until("first"), "first");
    gate.open();
    assert!(stream.try_finish().is_err());
}

#[test]
fn a_client_that_hangs_up_is_seen_to_leave() {
    let gate = Gate::new();
    let fleet = bare().origin(gate.hold(|_| Reply::ok("late"))).start();
    let pending = [fleet.get("/").start(), fleet.get("/").http2().start()];
    gate.wait_for_arrivals(2);
    drop(pending);
    fleet.wait_for_stat("http.gateway.downstream_rq_rx_reset", 2);
    gate.open();
}

#[test]
fn trailers_tls_and_tokens_pass() {
    let fleet = Fleet::new("redis: none")
        .edit(|bootstrap| {
            _ = bootstrap.jwt_authn("{}").cors().compressor().remove_weir().upstream_http2().tls()
        })
        .origin(|_| Reply::status(200).stream(|body| body.trailers(&[("grpc-status", "0")])))
        .start();
    let call = fleet.get("/").http2().certificate(&Certificate::issue("a", "DNS:a.test"));
    let response = call.jwt(json!({"sub": "a"})).header("origin", "https://a.test").send();
    assert_eq!(response.trailers.get("grpc-status"), Some("0"));
    assert_eq!(response.header("access-control-allow-origin"), Some("https://a.test"));
    assert_eq!(fleet.origin().last().header("x-forwarded-proto"), Some("https"));
    assert_eq!(fleet.get("/").header("authorization", "Bearer forged").send().status, 401);
}

#[test]
fn an_update_is_accepted_or_refused_while_envoy_runs() {
    let fleet = bare().reloadable().access_log().origin(|_| Reply::upgrade("websocket")).start();
    assert!(fleet.try_reload(|bootstrap| _ = bootstrap.websockets()).is_ok());
    let refusal = fleet.try_reload(|bootstrap| {
        _ = bootstrap.route("{match: {prefix: /}, route: {cluster: nowhere}}")
    });
    assert!(refusal.unwrap_err().contains("nowhere"));
    let mut socket =
        fleet.get("/chat").header("connection", "upgrade").header("upgrade", "websocket").open();
    assert_eq!(socket.round_trip(b"ping"), b"ping");
    socket.hang_up();
    assert_eq!(fleet.gateway(0).access_log(1)[0]["path"], "/chat");
}

#[test]
fn a_gateway_that_dies_fails_its_test() {
    let fleet = bare().start();
    fleet.gateway(0).admin("POST", "/quitquitquit").send();
    eventually("Envoy has exited", || fleet.gateway(0).process().has_died());
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(fleet))).is_err());
}

#[test]
fn a_cluster_keeps_a_key_through_a_move_a_failover_and_a_partition() {
    let redis = Redis::cluster().password("secret").tls().start();
    let value = || redis.owner_of("k").command::<String>(&["GET", "k"]);
    redis.owner_of("k").command::<()>(&["SET", "k", "v"]);
    redis.move_slot(redis.command(&["CLUSTER", "KEYSLOT", "k"]), redis.node(0));
    assert_eq!(redis.fail_over(redis.node(0)).address(), redis.node(3).address());
    eventually("the key's new owner is known", || {
        redis.owner_of("k").address() == redis.node(3).address()
    });
    assert_eq!(value(), "v");

    redis.detect_failures_quickly();
    redis.node(3).cut_off();
    eventually("the replica takes over", || redis.node(0).is_primary());
    redis.node(3).reconnect();
    eventually("the old primary steps down", || !redis.node(3).is_primary());
    assert_eq!(redis.keys(), [b"k"]);
}

#[test]
fn sentinels_replace_a_dead_primary() {
    let redis = Redis::sentinel().password("secret").start();
    redis.command::<()>(&["SET", "k", "v"]);
    redis.detect_failures_quickly();
    redis.node(0).kill();
    eventually("a replica takes over", || redis.primaries().len() == 1);
    assert_eq!(redis.command::<String>(&["GET", "k"]), "v");
}

#[test]
fn the_proxy_loses_a_reply_after_the_command_ran() {
    let redis = Redis::single().proxied().start();
    let connect = || redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    redis.proxy().drop_reply_to(|words| words[0] == "INCR");
    assert!(redis::cmd("INCR").arg("k").exec(&mut connect()).is_err());
    assert_eq!(redis::cmd("INCR").arg("k").query::<u32>(&mut connect()).unwrap(), 2);
    assert_eq!(redis.proxy().dropped(), 1);
}
