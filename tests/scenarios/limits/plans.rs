//! Overrides, and rates that change while counters run.

use super::*;

#[test]
fn the_first_override_that_matches_sets_the_rate_on_the_same_counter() {
    let plans = format!(
        "key: 'header:x-user', rate: 2/{AGES}, overrides: [
           {{match: {{where: {{'header:x-plan': pro}}}}, rate: 5/{AGES}}},
           {{match: {{where: {{'header:x-plan': [pro, top]}}}}, rate: unlimited}}]"
    );
    for_each_counter(&plans, ok, |call| {
        let on = |plan| call.clone().user("a").header("x-plan", plan);
        assert_eq!(on("free").times(3).statuses(), [200, 200, 429]);
        assert_eq!(on("pro").times(4).statuses(), [200, 200, 200, 429]);
        assert_eq!(on("free").send().status, 429);

        let unlimited = on("top").times(8);
        assert!(unlimited.admitted() == 8 && figures(&unlimited[0]).is_empty());
        assert_eq!(on("free").header("x-plan", "top").send().status, 400);
    });
}

#[test]
fn a_reload_keeps_counters_and_applies_a_new_rate_at_once() {
    for (redis, algorithms) in [("{}", &COUNTERS[..]), ("none", &COUNTERS[..3])] {
        let at = |count| {
            format!("{}redis: {redis}", one_of_each(algorithms, &format!("rate: {count}/{AGES}")))
        };
        let fleet = fleet(at(2)).reloadable().start();
        let admitted = |name: &&str| fleet.get(&format!("/{name}")).times(6).admitted();
        let assert_each_admits = |count| {
            let all: Vec<_> = algorithms.iter().map(admitted).collect();
            assert_eq!(all, vec![count; algorithms.len()], "redis: {redis}");
        };
        assert_each_admits(2);
        fleet.reload(config(at(5)));
        assert_each_admits(3);
        fleet.reload(config(at(4)));
        assert_each_admits(0);
    }
}

#[test]
fn a_counter_outlasts_a_restart_and_a_new_order_but_not_a_new_algorithm() {
    let (api, other) = ("{name: api, key: client_ip, rate: 3/h}", "{name: other, rate: 99/h}");
    let fleet = fleet(format!("limits: [{api}]")).reloadable().start();
    assert_eq!(remaining(&fleet.get("/").send()), 2);
    fleet.gateway(0).restart();
    fleet.gateway(0).wait_for_redis();
    assert_eq!(remaining(&fleet.get("/").send()), 1);
    fleet.reload(config(format!(
        "limits: [{other}, {}]",
        api.replace("key", "match: {path: /}, key")
    )));
    assert_eq!(remaining(&fleet.get("/").send()), 0);
    fleet
        .reload(config(format!("limits: [{}]", api.replace("key", "algorithm: sliding_log, key"))));
    assert_eq!(remaining(&fleet.get("/").send()), 2);
}

#[test]
fn a_request_that_waits_for_redis_through_a_reload_is_answered() {
    let at = |count| {
        config(format!("{{redis: {{timeout: 30s}}, limits: [{{name: api, rate: {count}/h}}]}}"))
    };
    let fleet = Fleet::new(at(1)).reloadable().start();
    fleet.redis().freeze();
    let pending = fleet.get("/").start();
    eventually("it waits", || fleet.stat("http.gateway.downstream_rq_active") == 1);
    fleet.reload(at(2));
    fleet.redis().thaw();
    assert_eq!(pending.wait().status, 200);
    assert_eq!(fleet.get("/").times(2).statuses(), [200, 429]);
}
