//! Plan records, whose track IDs, tags and layout are part of the stored format.

use std::rc::Rc;

use fastrand::Rng;
use serde_json::json;

use super::{LATER, snapshot};
use crate::world::{Request, Server, World, admin_config};

const ALGORITHMS: [&str; 4] = ["token_bucket", "fixed_window", "sliding_window", "sliding_log"];

fn build_world(server: &Rc<Server>, seed: u64) -> World {
    let limits = ALGORITHMS.map(|name| {
        json!({
            "name": name, "algorithm": name, "match": {"path": format!("/{name}")}, "rate": "10/d",
            "overrides": [{"match": {"where": {"header:x-plan": "pro"}}, "rate": "5/2m"}],
            "on_failure": "closed",
        })
    });
    let config =
        json!({"limits": limits, "admin": admin_config(), "response_headers": "ietf_draft_11"});
    let mut world = World::new(server, Rng::with_seed(seed), 1, config);
    world.add_gateway(1, 0);
    world
}

#[test]
fn recorded_and_current_plan_records_give_the_plan_and_each_track_s_count() {
    let server = Server::start();
    let mut world = build_world(&server, 1);
    for plan in ["free", "free", "free", "pro"] {
        world.run_for(LATER * if plan == "pro" { 4 } else { 0 });
        for name in ALGORITHMS {
            world.visit(Request::get(&format!("/{name}")).header("x-plan", plan));
        }
    }
    let current = snapshot::take(&server, world.now() + LATER / 12);
    if let Ok(path) = std::env::var("WEIR_RECORD_PLANS") {
        std::fs::write(path, &current).unwrap();
    }
    for state in [include_str!("plan-records.snapshot"), &current] {
        let mut world = build_world(&server, 2);
        snapshot::restore(&server, state);
        world.run_for(LATER * 4 + LATER / 12);
        for name in ALGORITHMS {
            let answer = world.visit(Request::admin("usage", json!({"limit": name})));
            let usage = &answer.body.parse::<serde_json::Value>().unwrap()["usage"];
            assert_eq!([&usage["plan"], &usage["used"]], [0, 1], "{name}");
            assert_eq!(world.visit(Request::get(&format!("/{name}"))).remaining(name), Some(5));
        }
    }
}
