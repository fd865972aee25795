//! The leaky bucket. Its model is one number: when the next turn begins.

use std::time::Duration;

use serde_json::json;

use super::{Mishap, TIMEOUT, pause, world};
use crate::seeds::{Draw, for_seeds, ms};
use crate::world::{Request, START, Server};

/// Envoy's timers, and the rounding of a stored bucket.
const PRECISION: Duration = ms(3);

#[test]
fn the_leaky_bucket_follows_its_model() {
    let server = Server::start();
    for_seeds(40, |mut rng| {
        // No wait comes within the precision of `max_wait`, as all are whole numbers of ticks.
        let (turn, max_wait) = (ms(rng.pick(&[200, 1000])), ms(rng.pick(&[2, 1002, 5002])));
        let limit = json!({
            "algorithm": "leaky_bucket",
            "rate": format!("4/{}ms", turn.as_millis() * 4),
            "max_wait": format!("{}ms", max_wait.as_millis()),
            "cost": {"reserve": {"from": "header:x-estimate", "default": 1}},
        });
        let mut world = world(&server, &mut rng, limit);
        let (mut next_turn, mut expected) = (START, Vec::new());
        for _ in 0..60 {
            let (now, mishap, cost) = (world.now(), Mishap::draw(&mut rng), rng.u32(1..=3));
            let begins = next_turn.max(now);
            let (fits, is_refused) = (begins - now <= max_wait, begins == now && rng.percent(20));
            mishap.arrange(&mut world);
            let request = Request::get(if is_refused { "/refused" } else { "/" });
            let visit = world.send(0, 0, request.header("x-estimate", cost));
            world.run_for(if mishap.is_late() { TIMEOUT } else { Duration::ZERO });

            let was_charged = fits && mishap != Mishap::LateCall;
            // The last turn in the queue can be given back.
            if was_charged && (mishap.is_late() || !is_refused) {
                next_turn = begins + turn * cost;
            }
            let statuses: &[_] = match (fits, mishap.is_late()) {
                (true, false) if is_refused => &[400],
                (true, false) => &[200],
                (true, true) => &[503],
                (false, false) => &[429],
                // A denial may be remembered.
                (false, true) => &[429, 503],
            };
            expected.push((visit, statuses, begins));
            pause(&mut world, mishap, turn * 8);
        }
        world.run_for(max_wait + PRECISION);
        for (visit, statuses, begins) in expected {
            let visit = &world.visits[visit];
            assert!(statuses.contains(&visit.status().unwrap()), "not {statuses:?}: {visit:#?}");
            let on_time = begins..=begins + PRECISION;
            assert!(
                visit.forwarded.is_none_or(|time| on_time.contains(&time)),
                "{begins:?}: {visit:#?}"
            );
        }
    });
}
