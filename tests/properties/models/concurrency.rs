//! Concurrency slots. The model is the set of requests in progress.

use std::time::Duration;

use serde_json::json;
use weir_core::time::UnixTime;

use super::{Mishap, TIMEOUT, pause, world};
use crate::seeds::{Draw, for_seeds, ms};
use crate::world::{Request, Server};

const SLOT_TTL: Duration = ms(4000);
/// A slot is renewed after a quarter of its time, give or take a round.
const LEAST_LEFT: Duration = ms(2500);

#[test]
fn concurrency_follows_its_model() {
    let server = Server::start();
    for_seeds(30, |mut rng| {
        let max = rng.usize(1..=5);
        let mut world = world(
            &server,
            &mut rng,
            json!({"algorithm": "concurrency", "max": max, "slot_ttl": "4s"}),
        );
        let (mut open, mut orphans) = (Vec::new(), Vec::<UnixTime>::new());
        for _ in 0..50 {
            let (now, mut mishap) = (world.now(), rng.pick(&Mishap::HARMLESS));
            match rng.u8(..20) {
                0 => {
                    orphans.extend(open.drain(..).map(|_| now));
                    world.crash(0);
                    Mishap::None.arrange(&mut world);
                    world.visit(Request::get("/warm"));
                }
                1..=6 if !open.is_empty() => {
                    mishap.arrange(&mut world);
                    world.end(open.swap_remove(rng.usize(..open.len())));
                }
                _ => {
                    mishap = Mishap::draw(&mut rng);
                    mishap.arrange(&mut world);
                    let request = Request::get(rng.pick(&["/", "/", "/", "/refused"]));
                    let number = world.send(0, 0, request.header("x-delay-ms", u32::MAX));
                    world.run_for(if mishap.is_late() { TIMEOUT } else { Duration::ZERO });
                    let held = |lasts| {
                        open.len() + orphans.iter().filter(|since| now - **since < lasts).count()
                    };
                    let visit = &world.visits[number];
                    let is_right = match visit.status() {
                        Some(503) => mishap.is_late(),
                        Some(429) => held(SLOT_TTL) >= max,
                        _ => held(LEAST_LEFT) < max && !mishap.is_late(),
                    };
                    assert!(
                        is_right,
                        "{mishap:?} with {} of {max} open and {orphans:?}: {visit:#?}",
                        open.len()
                    );
                    open.extend(visit.forwarded.map(|_| number));
                }
            }
            pause(&mut world, mishap, SLOT_TTL * 2);
        }
    });
}
