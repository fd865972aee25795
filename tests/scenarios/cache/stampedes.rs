//! One fill per key, and nobody waits in vain.

use weir_tests::{Fleet, Gate, Pending, Responses};

use super::{cached, cached_with, detail, numbered, numbered_with};

/// Longer than any test takes, so that a request that queues when it should not fails its test.
const PATIENT: &str = "fill_wait: 60s";

fn finish(pending: Vec<Pending>) -> Responses {
    pending.into_iter().map(Pending::wait).collect()
}

fn wait_until_all_have_arrived(fleet: &Fleet, count: u64) {
    fleet.wait_for_stat("http.gateway.downstream_rq_active", count);
}

#[test]
fn five_hundred_requests_for_a_cold_key_make_one_origin_request() {
    let gate = Gate::new();
    let fleet = cached_with(PATIENT, "")
        .gateways(3)
        .workers(2)
        .redis_cluster()
        .origin(gate.hold(numbered))
        .start();
    let pending = fleet.get("/").start_many(500);
    wait_until_all_have_arrived(&fleet, 500);
    gate.open();
    assert_eq!(finish(pending).texts(), ["1"; 500]);
    assert_eq!(fleet.origin().requests(), 1);
}

#[test]
fn with_redis_down_a_cold_key_makes_one_origin_request_per_worker() {
    let gate = Gate::new();
    let fleet = cached_with("fill_wait: 60s, local_ttl: 1m", "").gateways(3).workers(2);
    let fleet = fleet.origin(gate.hold(numbered)).start();
    fleet.redis().kill();
    let pending = fleet.get("/").start_many(500);
    wait_until_all_have_arrived(&fleet, 500);
    gate.open();
    assert_eq!(finish(pending).admitted(), 500);
    assert!(fleet.origin().requests() <= 6, "{}", fleet.origin().requests());
}

#[test]
fn waiters_for_other_variants_fill_side_by_side() {
    let (first, rest) = (Gate::new(), Gate::new());
    let gates = (first.clone(), rest.clone());
    let fleet = cached_with(PATIENT, "")
        .origin(move |request| {
            if request.number == 1 { &gates.0 } else { &gates.1 }.wait();
            super::echoing("x-user")(request).header("vary", "x-user")
        })
        .start();
    let pending =
        fleet.get("/").each(|call, index| call.user((index % 4).to_string())).start_many(12);
    wait_until_all_have_arrived(&fleet, 12);
    first.open();
    rest.wait_for_arrivals(3);
    rest.open();
    assert_eq!(finish(pending).texts(), ["0", "1", "2", "3"].repeat(3));
    assert_eq!(fleet.origin().requests(), 4);
}

#[test]
fn requests_for_a_private_page_do_not_queue_behind_one_another() {
    let gate = Gate::new();
    let held = gate.clone();
    let fleet = cached_with(PATIENT, "")
        .gateways(2)
        .origin(move |request| {
            if request.number > 1 {
                held.wait();
            }
            numbered_with(request, "private, max-age=600")
        })
        .start();
    let pending = fleet.get("/").start_many(5);
    gate.wait_for_arrivals(4);
    gate.open();
    let responses = finish(pending);
    let mut bodies = responses.texts();
    bodies.sort_unstable();
    assert_eq!(bodies, ["1", "2", "3", "4", "5"]);
}

#[test]
fn a_page_that_becomes_cacheable_is_stored_at_once() {
    let fleet = cached().origin(|request| numbered_with(request, "no-store")).start();
    fleet.get("/").times(2);
    fleet.origin().respond(numbered);
    assert_eq!(fleet.get("/").send().text(), "3");
    super::wait_for_stores(&fleet, 1);
    assert_eq!(fleet.get("/").send().text(), "3");
}

#[test]
fn when_the_first_client_hangs_up_the_next_fills() {
    let gate = Gate::new();
    let fleet = cached_with(PATIENT, "").gateways(2).origin(gate.hold(numbered)).start();
    let first = fleet.get("/").gateway(0).start();
    gate.wait_for_arrivals(1);
    let next = fleet.get("/").start_many(2);
    wait_until_all_have_arrived(&fleet, 3);
    first.hang_up();
    gate.wait_for_arrivals(2);
    gate.open();
    assert_eq!(finish(next).texts(), ["2", "2"]);
}

#[test]
fn when_the_first_fetch_hangs_later_requests_succeed_once_its_lease_ends() {
    let gate = Gate::new();
    let fleet = cached_with("fill_wait: 1s", "").gateways(2).origin(gate.hold(numbered)).start();
    let hung = fleet.get("/").start();
    gate.wait_for_arrivals(1);
    fleet.origin().respond(numbered);
    assert_eq!(fleet.get("/").at_once(4).admitted(), 4);
    assert!(!hung.is_answered());

    // Its token is the older one, so its response cannot replace the newer.
    super::wait_for_stores(&fleet, 1);
    gate.open();
    assert_eq!(hung.wait().text(), "1");
    fleet.wait_for_stat("*weir.rule.all.reason.superseded.*", 1);
    assert!(!fleet.get("/").times(2).texts().contains(&"1"));
}

#[test]
fn when_the_filling_gateway_dies_another_takes_over() {
    let gate = Gate::new();
    let fleet = cached_with("fill_wait: 1s", "").gateways(2).origin(gate.hold(numbered)).start();
    let _first = fleet.get("/").gateway(0).start();
    gate.wait_for_arrivals(1);
    fleet.gateway(0).kill();
    gate.open();
    assert_eq!(fleet.get("/").gateway(1).times(2).texts(), ["2", "2"]);
}

#[test]
fn nobody_waits_longer_than_fill_wait() {
    let gate = Gate::new();
    let fleet = cached_with("fill_wait: 200ms", "").origin(gate.hold(numbered)).start();
    let pending = fleet.get("/").start_many(8);
    gate.wait_for_arrivals(8);
    gate.open();
    assert!(finish(pending).iter().any(|response| detail(response) == "fill-wait"));
}

#[test]
fn a_limit_on_misses_spares_the_origin_and_lets_hits_through() {
    let config =
        "{limits: [{name: origin, key: [], rate: 2/h, count: {cache: miss}, on_failure: closed}],
        cache: {rules: [{name: all, share: anonymous}]}}";
    let fleet = Fleet::new(config).origin(numbered).start();
    assert_eq!(fleet.get("/a").times(5).admitted(), 5);
    assert_eq!(["/b", "/c", "/c"].map(|path| fleet.get(path).send().status), [200, 429, 429]);
    assert_eq!(fleet.origin().requests(), 2);
}

#[test]
fn without_redis_each_worker_caches_and_invalidates_alone() {
    let fleet =
        Fleet::new("{redis: none, cache: {rules: [{name: all, share: anonymous}]}}").workers(2);
    let fleet = fleet.origin(numbered).start();
    assert!(fleet.get("/").times(20).hits() >= 18);
    fleet.post("/").send();
    let write = fleet.origin().requests();
    assert!(
        fleet.get("/").times(20).texts().iter().all(|text| text.parse::<usize>().unwrap() > write)
    );
}
