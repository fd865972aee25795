//! The token bucket, the two windows and the log.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use weir_core::time::UnixTime;

use super::reference::{Algorithm, Model, ROUNDING};
use super::{Mishap, TIMEOUT, pause, world};
use crate::seeds::{Draw, for_seeds};
use crate::world::{Request, Server, Visit, World};

#[test]
fn the_token_bucket_follows_its_model() {
    follows_its_model(Algorithm::TokenBucket, "token_bucket");
}

#[test]
fn the_fixed_window_follows_its_model() {
    follows_its_model(Algorithm::FixedWindow, "fixed_window");
}

#[test]
fn the_sliding_window_follows_its_model() {
    follows_its_model(Algorithm::SlidingWindow, "sliding_window");
}

#[test]
fn the_sliding_log_follows_its_model() {
    follows_its_model(Algorithm::SlidingLog, "sliding_log");
}

fn follows_its_model(algorithm: Algorithm, name: &str) {
    let server = Server::start();
    for_seeds(40, |mut rng| {
        let (count, seconds) = (rng.u64(4..=12), rng.pick(&[10, 70, 3600]));
        let mut limit = json!({"algorithm": name, "rate": format!("{count}/{seconds}s")});
        let mut model = Model::new(algorithm, count, count, Duration::from_secs(seconds));
        if algorithm == Algorithm::TokenBucket {
            model.capacity = rng.u64(4..=20);
            limit["burst"] = json!(model.capacity);
        }
        limit["cost"] = json!({"reserve": {"from": "header:x-estimate", "default": 1}});
        let settles = rng.percent(70);
        if settles {
            limit["cost"]["settle"] = json!({"from": "response_header:x-cost"});
        }
        let world = world(&server, &mut rng, limit);
        let mut trial = Trial { world, model, rng, settles, unsettled: Vec::new() };
        (0..60).for_each(|_| trial.step());
    });
}

struct Trial {
    world: World,
    model: Model,
    rng: Rng,
    settles: bool,
    /// When the origin will answer, the charge, and its true cost.
    unsettled: Vec<(UnixTime, usize, u64)>,
}

impl Trial {
    fn step(&mut self) {
        let Self { world, model, rng, unsettled, .. } = self;
        let (now, mishap, path) =
            (world.now(), Mishap::draw(rng), rng.pick(&["/", "/", "/", "/refused"]));
        unsettled.sort();
        for (time, charge, cost) in unsettled.extract_if(.., |(time, ..)| *time <= now) {
            model.settle(charge, time, cost);
        }
        let (estimate, cost) = (rng.u64(1..=4), rng.u64(..=6));
        let takes = Duration::from_secs(rng.any_scale(model.period * 3).as_secs());
        // Only a response that needs no correction shows the counter as it stood.
        let (cost, takes) = if rng.bool() { (estimate, Duration::ZERO) } else { (cost, takes) };
        let request = Request::get(path).header("x-estimate", estimate).header("x-cost", cost);
        let (least, most) = model.used(now);
        let room = (model.capacity - estimate) as f64;
        let (must_pass, may_pass) = (most + ROUNDING <= room, least - ROUNDING <= room);
        // Whether a request was charged must follow from the model if its reply is not to be seen.
        let mishap = if must_pass == may_pass || !mishap.is_late() { mishap } else { Mishap::None };

        mishap.arrange(world);
        let number = world.send(0, 0, request.header("x-delay-ms", takes.as_millis()));
        let is_remembered = world.visits[number].answered.is_some();
        world.run_for(Duration::ZERO);
        let is_known = |visit: &Visit| visit.forwarded.or(visit.answered).is_some();
        if !is_known(&world.visits[number]) {
            world.run_for(TIMEOUT);
        }
        let visit = world.visits[number].clone();
        let before = model.clone();
        let context = || format!("{mishap:?} at {least} to {most}: {visit:#?} {before:?}");
        match visit.status() {
            Some(503) => {
                assert!(mishap.is_late(), "{}", context());
                if mishap == Mishap::LateReply && must_pass {
                    model.charge(now, estimate);
                }
            }
            Some(429) => {
                assert!(!must_pass, "wrongly denied: {}", context());
                let retry_after =
                    Duration::from_secs(visit.response.number("retry-after").unwrap());
                let fits_after = |wait| model.used(now + wait).0 - ROUNDING <= room;
                // A remembered denial does not know of what has been admitted since.
                assert!(
                    is_remembered || fits_after(retry_after),
                    "Retry-After is too soon: {}",
                    context()
                );
                let is_blocked_after = |wait| model.used(now + wait).1 + ROUNDING > room;
                let sooner = retry_after.saturating_sub(Duration::from_millis(1001));
                assert!(is_blocked_after(sooner), "Retry-After is too late: {}", context());
            }
            status => {
                assert!(may_pass && !mishap.is_late(), "wrongly admitted: {}", context());
                let charge = model.charge(now, estimate);
                if status == Some(400) {
                    model.settle(charge, now, 0);
                } else if self.settles && cost != estimate {
                    unsettled.push((now + takes, charge, cost));
                } else if takes.is_zero() {
                    let remaining = visit.remaining("model").unwrap();
                    let left = (room - most - ROUNDING).floor()..=room - least + ROUNDING;
                    assert!(left.contains(&(remaining as f64)), "{remaining} left: {}", context());
                }
            }
        }
        // The next call is often a refund or a settlement.
        let harmless = rng.pick(&Mishap::HARMLESS);
        rng.pick(&[harmless, Mishap::LostReplies]).arrange(world);
        pause(world, mishap, model.period * 3 / 2);
    }
}
