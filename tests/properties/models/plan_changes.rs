//! Counters under several plans, runtime overrides and edits, in Redis and in the local table.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::reference::{Algorithm, Model, ROUNDING};
use super::{Mishap, build_config, pause};
use crate::seeds::{Draw, for_seeds, ms};
use crate::world::{Fate, Request, Server, World, admin_config};

/// Each algorithm with each value of `redis` that it allows.
const BACKENDS: [(Algorithm, &str, bool); 7] = [
    (Algorithm::TokenBucket, "token_bucket", true),
    (Algorithm::TokenBucket, "token_bucket", false),
    (Algorithm::FixedWindow, "fixed_window", true),
    (Algorithm::FixedWindow, "fixed_window", false),
    (Algorithm::SlidingWindow, "sliding_window", true),
    (Algorithm::SlidingWindow, "sliding_window", false),
    (Algorithm::SlidingLog, "sliding_log", true),
];

fn build_admin_config(limit: Json, has_redis: bool) -> Json {
    let mut config = build_config(limit);
    config["admin"] = admin_config();
    if !has_redis {
        config["redis"] = json!("none");
    }
    config
}

fn start_world(server: &Rc<Server>, rng: &mut Rng, config: Json) -> World {
    let mut world = World::new(server, rng.fork(), rng.pick(&[1, 3]), config);
    world.add_gateway(1, 0);
    world.visit(Request::get("/warm"));
    world
}

fn call_admin(world: &mut World, call: &str, mut body: Json) -> Json {
    body["limit"] = json!("model");
    let visit = world.visit(Request::admin(call, body));
    assert_eq!(visit.status(), Some(200), "{visit:#?}");
    visit.body.parse().unwrap()
}

fn count_admitted(world: &mut World, request_count: usize) -> usize {
    (0..request_count).filter(|_| world.visit(Request::get("/")).status() == Some(200)).count()
}

#[test]
fn each_configured_plan_counts_the_charges_of_all_plans_and_runtime_overrides() {
    let server = Server::start();
    for_seeds(60, |mut rng| {
        let (algorithm, name, has_redis) = rng.pick(&BACKENDS);
        let mut periods = [1, 4, 7, 30];
        rng.shuffle(&mut periods);
        let mut models = periods.map(|seconds| {
            let count = rng.u64(3..=9);
            Model::new(algorithm, count, count, Duration::from_secs(seconds))
        });
        let rates =
            models.each_ref().map(|model| format!("{}/{}s", model.count, model.period.as_secs()));
        let overrides = [1, 2].map(|index| {
            json!({"match": {"where": {"header:x-plan": index.to_string()}}, "rate": rates[index]})
        });
        let limit = json!({"algorithm": name, "rate": rates[0], "overrides": overrides});
        let mut world = start_world(&server, &mut rng, build_admin_config(limit, has_redis));
        let mut is_overridden = false;
        for _ in 0..80 {
            let index = rng.usize(..3);
            match rng.u8(..20) {
                0 | 1 => {
                    let set = json!({"to": rates[3], "for": "1h"});
                    call_admin(
                        &mut world,
                        "override",
                        if is_overridden { json!({"to": "clear"}) } else { set },
                    );
                    is_overridden = !is_overridden;
                }
                2 | 3 => _ = call_admin(&mut world, "usage", json!({"plan": index.checked_sub(1)})),
                4 => world.reload(0),
                _ => {
                    // A refund leaves a bucket of another plan with a bound, and not one exact count.
                    let is_refused = algorithm != Algorithm::TokenBucket && rng.percent(20);
                    let request = Request::get(if is_refused { "/refused" } else { "/" });
                    let visit = world.visit(request.header("x-plan", index));
                    let (now, model) = (world.now(), &models[index]);
                    let (used, room) = (model.used(now).0, model.capacity as f64 - 1.0);
                    let is_expected = match (visit.status(), visit.remaining("model")) {
                        _ if is_overridden => true,
                        (Some(429), _) => used + ROUNDING > room,
                        (Some(200), Some(remaining)) => {
                            let left = room - used;
                            ((left - ROUNDING).floor()..=left + ROUNDING)
                                .contains(&(remaining as f64))
                        }
                        (status, _) => status == Some(400) && used - ROUNDING <= room,
                    };
                    assert!(
                        is_expected,
                        "{name} at {used}, Redis: {has_redis}: {visit:#?} {model:?}"
                    );
                    for model in models.iter_mut().filter(|_| visit.status() == Some(200)) {
                        model.charge_without_debt(now, 1);
                    }
                }
            }
            pause(&mut world, Mishap::None, ms(8000));
        }
    });
}

/// How a rate is changed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Reload,
    Restart,
    /// A restart after the first release, which has no plan registry.
    Upgrade,
    Override,
}

fn change_rate(world: &mut World, change: Change, rate: &str) {
    if change == Change::Override {
        call_admin(world, "override", json!({"to": rate, "for": "1d"}));
        return;
    }
    world.config["limits"][0]["rate"] = json!(rate);
    if change == Change::Upgrade {
        world.redis.delete([b"weir:plans1".to_vec()]);
    }
    if change == Change::Reload { world.reload(0) } else { world.crash(0) }
}

/// Runs `check` on a limit at `rate` with the key `x-user`, for each backend and each way to change the rate.
fn for_each_change(rate: &str, check: impl Fn(&mut World, Change, &str)) {
    let (server, mut rng) = (Server::start(), Rng::with_seed(0));
    for (_, name, has_redis) in BACKENDS {
        let changes = [Change::Reload, Change::Override, Change::Restart, Change::Upgrade];
        // A restart empties the local table.
        for change in changes.into_iter().take(if has_redis { 4 } else { 2 }) {
            let limit = json!({"algorithm": name, "rate": rate, "key": "header:x-user"});
            let mut world = start_world(&server, &mut rng, build_admin_config(limit, has_redis));
            check(&mut world, change, &format!("{name}, Redis: {has_redis}, {change:?}"));
            world.assert_at_rest();
        }
    }
}

#[test]
fn a_change_to_a_longer_period_keeps_the_count_of_an_idle_subject() {
    for_each_change("2/4s", |world, change, context| {
        world.visit(Request::get("/").header("x-user", "other"));
        assert_eq!(count_admitted(world, 3), 2, "{context}");
        change_rate(world, change, "2/5m");
        if change == Change::Upgrade {
            // The new process learns of the edit from any counter of the former rate.
            world.visit(Request::get("/").header("x-user", "other"));
        }
        world.run_for(ms(100_000));
        assert_eq!(count_admitted(world, 1), 0, "{context}");
        world.run_for(ms(500_000));
        assert_eq!(count_admitted(world, 3), 2, "{context}");
    });
}

#[test]
fn a_change_to_a_shorter_period_and_back_keeps_the_count() {
    for_each_change("3/h", |world, change, context| {
        assert_eq!(count_admitted(world, 4), 3, "{context}");
        change_rate(world, change, "5/s");
        for _ in 0..2 {
            world.run_for(ms(80_000));
            assert_eq!(count_admitted(world, 6), 5, "{context}");
        }
        world.run_for(ms(30_000));
        change_rate(world, change, "3/h");
        assert_eq!(count_admitted(world, 1), 0, "{context}");
    });
}

#[test]
fn a_restart_with_a_shorter_period_keeps_a_count_that_no_probe_has_sampled() {
    let (server, mut rng) = (Server::start(), Rng::with_seed(0));
    for (_, name, _) in BACKENDS.into_iter().filter(|(.., has_redis)| *has_redis) {
        let limit = json!({"algorithm": name, "rate": "3/h", "key": "header:x-user"});
        let mut world = start_world(&server, &mut rng, build_admin_config(limit, true));
        assert_eq!(count_admitted(&mut world, 4), 3, "{name}");
        change_rate(&mut world, Change::Restart, "5/s");
        if name == "sliding_log" || name == "token_bucket" {
            // Redis is unreachable for longer than the new process retries.
            world.network = Box::new(|_, _| Fate::default());
            world.run_for(ms(120_000));
            world.network = Box::new(|_, _| Fate::instant());
        }
        world.run_for(ms(5000));
        (0..20).for_each(|user| drop(world.visit(Request::get("/").header("x-user", user))));
        assert_eq!(count_admitted(&mut world, 1), 1, "{name}");
        world.run_for(ms(30_000));
        change_rate(&mut world, Change::Restart, "3/h");
        assert_eq!(count_admitted(&mut world, 1), 0, "{name}");
    }
}

#[test]
fn a_restart_scans_only_until_the_new_plans_have_been_in_use_for_a_minute() {
    let (server, mut rng) = (Server::start(), Rng::with_seed(0));
    let limit = json!({"algorithm": "sliding_log", "rate": "9/h"});
    let mut world = start_world(&server, &mut rng, build_config(limit));
    let count_scans = || server.node().calls("keys");
    for (rate, expects_scan) in [("9/h", false), ("9/2h", true), ("9/2h", true), ("9/2h", false)] {
        assert_eq!(count_admitted(&mut world, 1), 1);
        let scan_count = count_scans();
        change_rate(&mut world, Change::Restart, rate);
        world.run_for(ms(40_000));
        assert_eq!(count_scans() > scan_count, expects_scan, "{rate}");
    }
}

#[test]
fn the_plan_registry_replaces_a_damaged_key_and_drops_expired_entries() {
    let (server, mut rng) = (Server::start(), Rng::with_seed(0));
    let mut world = start_world(&server, &mut rng, build_config(json!({"rate": "1/s"})));
    server.node().command::<()>(&["SET", "weir:plans1", "text"]);
    for count in 2..62 {
        change_rate(&mut world, Change::Reload, &format!("{count}/s"));
        assert_eq!(count_admitted(&mut world, 1), 1);
        world.run_for(ms(1100));
    }
    let field_count: u64 = server.node().command(&["HLEN", "weir:plans1"]);
    assert!((1..12).contains(&field_count), "{field_count}");
}

#[test]
fn a_change_to_a_lower_count_blocks_a_subject_no_longer_than_the_former_rate_counted() {
    for_each_change("200/m", |world, change, context| {
        assert_eq!(count_admitted(world, 200), 200, "{context}");
        change_rate(world, change, "2/m");
        assert_eq!(count_admitted(world, 1), 0, "{context}");
        world.run_for(ms(135_000));
        assert_eq!(count_admitted(world, 3), 2, "{context}");
    });
}

#[test]
fn refunds_under_a_faster_plan_return_nothing_to_a_spent_one() {
    let (server, mut rng) = (Server::start(), Rng::with_seed(0));
    for (_, name, has_redis) in BACKENDS {
        let overrides = json!([{"match": {"path": "/refused"}, "rate": "50/s"}]);
        let limit = json!({"algorithm": name, "rate": "3/h", "overrides": overrides});
        let mut world = start_world(&server, &mut rng, build_admin_config(limit, has_redis));
        for expected in [1, 1, 1, 0] {
            (0..5).for_each(|_| {
                assert_eq!(world.visit(Request::get("/refused")).status(), Some(400))
            });
            assert_eq!(count_admitted(&mut world, 1), expected, "{name}, Redis: {has_redis}");
        }
    }
}

#[test]
fn a_slower_rate_in_one_limit_leaves_another_limit_with_one_key_for_each_subject() {
    let limit = json!({"algorithm": "sliding_log", "rate": "2/4s"});
    let mut config = build_admin_config(limit, true);
    config["limits"][1]["algorithm"] = json!("sliding_log");
    let mut world = start_world(&Server::start(), &mut Rng::with_seed(0), config);
    let count_plan_records = |world: &World| {
        let names = world.redis.keys().into_iter().filter(|key| key.starts_with(b"weir:1{"));
        names.filter(|key| key.len() == "weir:1{tag0}".len() + 19).count()
    };
    change_rate(&mut world, Change::Reload, "2/h");
    world.run_for(ms(5000));
    assert_eq!(count_plan_records(&world), 1);
    world.visit(Request::get("/warm"));
    assert_eq!(count_plan_records(&world), 0);
}

#[test]
fn calendar_plans_end_at_their_own_midnights_and_keep_their_counts_in_a_new_time_zone() {
    let (server, mut rng, hour) = (Server::start(), Rng::with_seed(0), Duration::from_secs(3600));
    for has_redis in [true, false] {
        let overrides = json!([{"match": {"path": "/daily"}, "rate": "2/d"}]);
        let limit = json!({
            "algorithm": "fixed_window", "rate": "5/mo", "timezone": "Europe/Berlin", "overrides": overrides,
        });
        // Weeks of the admin API's polling would take long to simulate.
        let mut config = build_admin_config(limit, has_redis);
        config.as_object_mut().unwrap().remove("admin");
        // The world starts on 15 March at 11:00 in Berlin.
        let mut world = start_world(&server, &mut rng, config);
        for (hour_count, expected) in [(0, [200, 200, 429]), (12, [429; 3]), (1, [200, 200, 429])] {
            world.run_for(hour * hour_count + ms(1));
            let statuses = [(); 3].map(|()| world.visit(Request::get("/daily")).status().unwrap());
            assert_eq!(statuses, expected, "Redis: {has_redis}");
        }
        assert_eq!(count_admitted(&mut world, 3), 1, "Redis: {has_redis}");

        world.config["limits"][0]["timezone"] = json!("America/New_York");
        world.reload(0);
        // April begins in Berlin, where summer time has taken an hour, and six hours later in New York.
        for (hour_count, expected) in [(16 * 24 - 1, 0), (5, 0), (1, 5)] {
            world.run_for(hour * hour_count);
            assert_eq!(count_admitted(&mut world, 6), expected, "Redis: {has_redis}");
        }
    }
}

#[test]
fn an_edit_to_a_shorter_slot_ttl_keeps_the_slots_in_progress() {
    let (server, mut rng) = (Server::start(), Rng::with_seed(0));
    for has_redis in [true, false] {
        let limit = json!({"algorithm": "concurrency", "max": 2, "slot_ttl": "1h"});
        let mut world = start_world(&server, &mut rng, build_admin_config(limit, has_redis));
        let open_stream = |world: &mut World| {
            let stream = world.send(0, 0, Request::get("/").header("x-delay-ms", u32::MAX));
            world.run_for(ms(20_000));
            stream
        };
        let first_stream = open_stream(&mut world);
        world.config["limits"][0]["slot_ttl"] = json!("1s");
        world.reload(0);
        open_stream(&mut world);
        assert_eq!(count_admitted(&mut world, 1), 0, "Redis: {has_redis}");
        world.end(first_stream);
        world.run_for(ms(1000));
        assert_eq!(count_admitted(&mut world, 1), 1, "Redis: {has_redis}");
    }
}
