//! Clients leave at every stage of a request.

use std::time::Duration;

use weir_tests::*;

const SLOTS: u64 = 500;

fn fleet() -> Fleet {
    let config = format!(
        "limits:
  - {{name: slots, algorithm: concurrency, max: {SLOTS}, slot_ttl: 1h, on_failure: closed}}
  - {{name: by-body, match: {{path: /upload}}, key: ['body:/name'], rate: 100000/s, on_failure: closed}}
  - {{name: queue, match: {{path: /queue}}, algorithm: leaky_bucket, rate: 1/s, max_wait: 30s, on_failure: closed}}
cache: {{rules: [{{name: pages, match: {{path_prefix: /pages/}}}}]}}"
    );
    Fleet::new(config).redis(Redis::single().proxied()).start()
}

fn page(request: &Request) -> Reply {
    Reply::ok(request.path.clone()).cache_control("public, max-age=600")
}

/// Nothing is left behind: no stream, no slot, and no fill that others would wait for.
#[track_caller]
fn assert_all_is_given_back(fleet: &Fleet, path: &str) {
    fleet.origin().respond(page);
    eventually("every slot is back", || {
        fleet.get("/").send().number("x-ratelimit-remaining") == SLOTS - 1
    });
    assert_eq!(fleet.get(path).send().text(), path);
    eventually("the page is cached", || fleet.get(path).send().is_hit());
    wait_for_streams(fleet, 0);
}

#[track_caller]
fn wait_for_streams(fleet: &Fleet, count: u64) {
    eventually(&format!("{count} requests are in progress"), || {
        fleet.stat("http.gateway.downstream_rq_active") == count
    });
}

#[test]
fn clients_that_leave_at_each_stage_leave_nothing_behind() {
    let fleet = fleet();
    assert_all_is_given_back(&fleet, "/pages/first");
    let leave = |pending: Vec<Pending>| {
        wait_for_streams(&fleet, pending.len() as u64);
        drop(pending);
        wait_for_streams(&fleet, 0);
    };

    // In the middle of a body that a limit reads.
    let (mut body, upload) =
        fleet.post("/upload").header("content-type", "application/json").upload();
    body.send("{\"na");
    leave(vec![upload]);

    // While Redis's answer is on its way: the limit's, then the cache's, which grants the fill.
    for (path, is_caches) in [("/pages/limit", false), ("/pages/lookup", true)] {
        let held = move |words: &[String]| {
            FaultProxy::is_script(words) && words[3].contains(":c") == is_caches
        };
        let redis = fleet.redis().proxy().hold_replies_to(held);
        let pending = fleet.get(path).start_many(10);
        redis.wait_for_arrivals(1);
        leave(pending);
        redis.open();
        assert_all_is_given_back(&fleet, path);
    }

    // In a leaky bucket's queue.
    assert_eq!(fleet.get("/queue").send().status, 200);
    let mut queued = fleet.get("/queue").http2().start_many(20);
    eventually("the first in the queue has passed", || queued.iter().any(Pending::is_answered));
    queued.clear();

    // While the origin thinks, with others waiting for the fill.
    let origin = Gate::new();
    fleet.origin().respond(origin.hold(page));
    let pending = fleet.get("/pages/origin").start_many(10);
    origin.wait_for_arrivals(1);
    leave(pending);
    origin.open();
    assert_all_is_given_back(&fleet, "/pages/origin");

    // In the middle of the response.
    let rest = Gate::new();
    let held = rest.clone();
    fleet.origin().respond(move |request| {
        let held = held.clone();
        page(request).stream(move |mut body| {
            body.send("half");
            held.wait();
        })
    });
    let mut stream = fleet.get("/pages/body").open();
    stream.read_until("half");
    stream.hang_up();
    wait_for_streams(&fleet, 0);
    rest.open();
    assert_all_is_given_back(&fleet, "/pages/body");
}

#[test]
fn a_storm_of_clients_that_leave_at_any_moment_harms_none_that_stay() {
    let fleet = fleet();
    fleet.redis().proxy().delay(Duration::from_millis(2));
    fleet.origin().respond(page);
    let path = |index: usize| format!("/pages/{}", index / 4);
    let staying = fleet.get("/").each(move |call, index| call.path(path(index))).steadily(100);
    for round in 0..60 {
        let call = fleet.get("/").each(move |call, index| call.path(path(round * 8 + index)));
        let leaving = if round % 2 == 0 { call } else { call.http2() }.start_many(20);
        // Not to order anything: each round leaves at another point of its requests' lives.
        std::thread::sleep(Duration::from_micros(round as u64 * 250));
        drop(leaving);
    }
    for record in staying.stop().iter() {
        let is_right =
            |response: &Response| response.body == path(record.index) || response.status == 429;
        assert!(record.outcome.as_ref().is_ok_and(is_right), "{record:?}");
    }
    assert_all_is_given_back(&fleet, &path(100));
}
