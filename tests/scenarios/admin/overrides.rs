//! Overrides that expire.

use super::*;

const LIMITS: &str = "
limits:
  - {name: api, match: {path: /}, rate: 2/h, on_failure: closed}
  - {name: streams, match: {path: /stream}, algorithm: concurrency, max: 1, on_failure: closed}";

fn set(fleet: &Fleet, body: &str) -> Json {
    answer(call(fleet, "override", yaml(body)).gateway(0))["overrides"].clone()
}

fn exhausted(setup: FleetSetup) -> Fleet {
    let fleet = setup.start();
    assert_eq!(fleet.get("/").times(4).admitted(), 2);
    fleet
}

#[test]
fn an_override_reaches_every_gateway_outlasts_a_restart_and_ends_when_cleared() {
    let fleet = exhausted(Fleet::new(with_admin(LIMITS)).gateways(2).workers(2));
    let everywhere = |status| fleet.get("/").times(24).with_status(status) == 24;
    let in_force = set(&fleet, "{limit: api, to: shadow, for: 1h}");
    assert_eq!([&in_force[0]["to"], &in_force[0]["on"]], ["shadow", "fleet"]);
    eventually("every worker shadows", || everywhere(200));
    assert!(fleet.stat("wasmcustom.weir.limit.api.outcome.shadowed.decisions") >= 24);
    fleet.gateway(0).wait_for_log("Admin call by root: override api shadow for 1h");

    fleet.gateway(1).restart();
    eventually("the new process shadows", || everywhere(200));

    assert_eq!(set(&fleet, "{limit: '*', to: clear}"), json!([]));
    eventually("every worker enforces", || everywhere(429));
}

#[test]
fn another_rate_applies_to_the_same_counter() {
    let fleet = exhausted(Fleet::new(with_admin(LIMITS)));
    set(&fleet, "{limit: api, to: 3/h burst 5, for: 1h}");
    assert_eq!(fleet.get("/").times(6).admitted(), 3);
    assert_eq!(status(&fleet)["overrides"][0]["to"], "3/h burst 5");

    set(&fleet, "{limit: streams, to: max 7, for: 1h}");
    assert_eq!(answer(call(&fleet, "usage", json!({"limit": "streams"})))["usage"]["capacity"], 7);
}

#[test]
fn an_override_expires_by_itself_and_leaves_nothing_in_redis() {
    let fleet = exhausted(Fleet::new(with_admin(LIMITS)));
    eventually("a request passes while the limit is off", || {
        set(&fleet, "{limit: api, to: 'off', for: 1s}");
        fleet.get("/").send().status == 200
    });
    eventually("the limit is back", || fleet.get("/").send().status == 429);
    eventually("its key is gone", || {
        !fleet.redis().keys().iter().any(|key| key.ends_with(b"overrides"))
    });
    assert_eq!(status(&fleet)["overrides"], json!([]));
}

#[test]
fn while_redis_is_down_the_fleets_override_holds_and_a_gateway_takes_its_own() {
    let fleet = exhausted(Fleet::new(with_admin(LIMITS)));
    set(&fleet, "{limit: streams, to: 'off', for: 1h}");
    fleet.redis().kill();
    eventually("the limit fails closed", || fleet.get("/").send().status == 503);
    assert_eq!(fleet.get("/stream").send().status, 200);

    refusal(call(&fleet, "override", yaml("{limit: api, to: 'off', for: 1h}")), 503);
    assert_eq!(fleet.get("/").send().status, 503);
    set(&fleet, "{limit: api, to: 'off', for: 1h, this_gateway: true}");
    assert_eq!(fleet.get("/").send().status, 200);
}

#[test]
fn an_override_outlasts_a_reload_even_without_redis() {
    let config = |rate| with_admin(&format!("redis: none\nlimits: [{{name: api, rate: {rate}}}]"));
    let fleet = exhausted(Fleet::new(config("2/h")).reloadable());
    set(&fleet, "{limit: api, to: 'off', for: 1h}");
    fleet.reload(config("1/h"));
    assert_eq!(fleet.get("/").times(3).admitted(), 3);
}

#[test]
fn a_wrong_override_is_told_its_fault_and_changes_nothing() {
    let fleet = exhausted(Fleet::new(with_admin(LIMITS)));
    for (body, status, cause) in [
        ("{limit: api, to: shadow}", 400, "for: expected how long"),
        ("{limit: api, to: shadow, for: 15}", 400, "with its unit"),
        ("{limit: api, to: shadow, for: 0s}", 400, "1s to 31d"),
        ("{limit: api, to: shadow, for: 32d}", 400, "1s to 31d"),
        ("{limit: api, to: clear, for: 1h}", 400, "none with `clear`"),
        ("{limit: api, to: faster, for: 1h}", 400, "to: expected shadow"),
        ("{limit: api, to: 0/s, for: 1h}", 400, "whole count"),
        ("{limit: api, to: max 5, for: 1h}", 400, "concurrency"),
        ("{limit: streams, to: 5/s, for: 1h}", 400, "expected `max`"),
        ("{limit: '*', to: 5/s, for: 1h}", 400, "all limits"),
        ("{limit: apo, to: shadow, for: 1h}", 404, "no limit has that name"),
    ] {
        let detail = refusal(call(&fleet, "override", yaml(body)), status);
        assert!(detail.contains(cause), "{body}: {detail}");
    }
    assert_eq!(status(&fleet)["overrides"], json!([]));
    assert_eq!(fleet.get("/").send().status, 429);
}
