//! Gateways are killed, reloaded and drained while they hold something.

use std::time::Instant;

use weir_tests::*;

use super::drill::{self, Counters, Drill, Figures, TIMEOUT};

const QUICK_DRAIN: [&str; 4] = ["--drain-time-s", "3", "--drain-strategy", "immediate"];

#[test]
fn a_gateway_killed_with_leases_and_slots_costs_its_tokens_and_frees_its_slots() {
    const RATE: u32 = 400;
    let config = format!(
        "limits:
          - {{name: hot, match: {{path: /hot}}, rate: {RATE}/s, on_failure: closed}}
          - {{name: slots, match: {{path: /slot}}, algorithm: concurrency, max: 2, slot_ttl: 2s, on_failure: closed}}"
    );
    let (fleet, gate) = (Fleet::new(config).gateways(2).default_timeouts().start(), Gate::new());
    fleet.origin().respond(gate.hold(|_| Reply::ok("late")));
    let mut held = Vec::new();
    eventually("the doomed gateway holds both slots", || {
        held.push(fleet.get("/slot").gateway(0).start());
        gate.arrivals() >= 2
    });
    fleet.origin().respond(|_| Reply::ok("ok"));
    // Each gateway alone gets more than the limit. Tokens are leased until the bucket is half empty.
    let traffic = fleet.get("/hot").steadily(RATE * 5 / 2);
    traffic.wait_for_run("tokens are spent", 1, |record| record.status() == 200);
    traffic.wait_for_run("the bucket is hot", 100, |record| record.status() != 0);
    let killed = Instant::now();
    fleet.gateway(0).kill();
    eventually("the slots are free", || fleet.get("/slot").gateway(1).send().status == 200);
    let recovery = killed.elapsed();
    let history = traffic.stop();
    gate.open();

    let survivor = history.only(|record| record.index % 2 == 1);
    assert_eq!(survivor.with_status(0), 0);
    let figures = Figures {
        requests: survivor.len(),
        failed: survivor.with_status(503),
        slowest: survivor.iter().map(Record::latency).max().unwrap(),
        recovery,
        above_limit: history.excess(RATE, RATE, TIMEOUT),
    };
    figures.record("A gateway killed with leases and slots (`slot_ttl: 2s`)");
    assert_eq!(figures.above_limit, 0);
}

#[test]
fn reloads_under_load_break_no_request_and_keep_the_counts() {
    let fleet = drill::fleet(Redis::single()).reloadable().envoy_args(&QUICK_DRAIN).start();
    let (drill, began) = (Drill::start(&fleet), Instant::now());
    for version in 1..=10 {
        fleet.reload(drill::CONFIG.replace("1000/s", &format!("{}/s", 1000 + version)));
    }
    eventually("the old configurations have gone", || {
        fleet.stat("listener_manager.total_*_draining") == 0
    });
    drill.finish("Ten reloads", began, Counters::Kept);
}

#[test]
fn requests_that_wait_through_a_reload_or_a_drain_are_answered_and_give_their_slots_back() {
    let config = |version: u32| {
        format!(
            "limits: [{{name: slots, algorithm: concurrency, max: {}, slot_ttl: 1h, on_failure: closed}}]
cache: {{rules: [{{name: all}}]}}",
            20 + version
        )
    };
    let fleet = Fleet::new(config(0)).redis(Redis::single().proxied()).reloadable().start();
    let reload = || fleet.reload(config(1));
    let drain = || {
        assert_eq!(fleet.gateway(0).admin("POST", "/drain_listeners?graceful").send().status, 200)
    };
    for (round, disturb) in [&reload as &dyn Fn(), &drain].into_iter().enumerate() {
        let (page, origin) = (format!("/{round}"), Gate::new());
        fleet
            .origin()
            .respond(origin.hold(|_| Reply::ok("page").cache_control("public, max-age=60")));
        // One fills the cache, four wait for it, and five wait for their limit.
        let mut waiting = fleet.get(&page).start_many(5);
        origin.wait_for_arrivals(1);
        let redis = fleet.redis().proxy().hold_replies_to(FaultProxy::is_script);
        waiting.extend(fleet.get(&page).start_many(5));
        fleet.wait_for_stat("http.gateway.downstream_rq_active", 10);
        disturb();
        redis.open();
        origin.open();
        assert_eq!(
            waiting.into_iter().map(Pending::wait).collect::<Responses>().texts(),
            ["page"; 10]
        );
        eventually("every slot is back", || {
            fleet.post("/").send().number("x-ratelimit-remaining") == 20
        });
    }
}
