//! Limits of every algorithm under bursts of traffic.

mod ceiling;
mod ledger;
mod limit;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::faults::{Faults, TRAFFIC, send_after};
use crate::seeds::{Draw, for_seeds, ms};
use crate::world::{Request, Server, World};
use ledger::Ledger;
use limit::Limit;

/// Long enough for every refund to have been made or given up.
const AFTERMATH: Duration = Duration::from_secs(16);

struct Run {
    world: World,
    faults: Faults,
    limits: Vec<Limit>,
    ledger: Ledger,
}

impl Run {
    fn new(server: &Rc<Server>, mut rng: Rng) -> Self {
        let faults = Faults::draw(&mut rng);
        let limits: Vec<_> =
            (0..rng.pick(&[1, 1, 2, 3])).map(|n| Limit::draw(&mut rng, n)).collect();
        let ledger = Ledger::draw(&mut rng);
        let config = json!({
            "redis": {"timeout": format!("{}ms", faults.timeout.as_millis())},
            "response_headers": "ietf_draft_11",
            "limits": limits.iter().map(Limit::config).chain([ledger.config("1s")]).collect::<Vec<_>>(),
        });
        let mut world = faults.world(server, rng.fork(), config);
        for _ in 0..rng.usize(..3) {
            let (index, edited) =
                (limits.len(), ledger.config(rng.pick(&["200ms", "1s", "7s", "40d"])));
            world.after(rng.up_to(TRAFFIC), move |world| {
                world.config["limits"][index] = edited;
                let (gateway, _) = world.any_worker();
                world.reload(gateway);
            });
        }
        for burst in 0..8 {
            let (start, span) = (rng.up_to(TRAFFIC - ms(600)), ms(rng.pick(&[0, 5, 100, 600])));
            let (favourite, worker) = (rng.u8(..3), world.any_worker());
            let size = rng.pick(&[1, 5, 15, 30, if burst == 0 { 150 } else { 30 }]);
            for number in 0..size {
                let user = if rng.percent(80) { favourite } else { rng.u8(..3) };
                let request = Request::new("POST", "/api")
                    .header("x-user", user)
                    .header("x-org", user / 2)
                    .header("x-plan", rng.pick(&["default", "default", "fast"]))
                    .header("x-estimate", rng.u8(1..=3))
                    .header("x-cost", rng.u8(..=4))
                    .header("x-delay-ms", rng.any_scale(ms(2500)).as_millis())
                    .json(json!({"user": user}));
                let request = ledger.sign(request, user, &format!("{burst}.{number}"));
                let worker = if rng.percent(70) { worker } else { world.any_worker() };
                send_after(&mut world, start + rng.up_to(span), worker, request);
            }
        }
        world.run_for(TRAFFIC + AFTERMATH);
        Self { world, faults, limits, ledger }
    }

    fn longest_queueing(&self) -> Duration {
        self.limits.iter().map(Limit::max_wait).sum()
    }

    /// Promise 4.
    fn assert_decided_in_time(&self) {
        for visit in &self.world.visits {
            let decided = visit.forwarded.or(visit.answered).or(visit.ended).unwrap();
            let wait = decided - visit.arrived;
            assert!(
                wait <= self.faults.timeout + self.longest_queueing(),
                "waited {wait:?}: {visit:#?}"
            );
            let has_failed = visit.outcome.contains("failed") || visit.outcome.contains("local");
            assert!(!(has_failed && self.faults.is_calm), "Redis was well: {visit:#?}");
        }
    }
}

#[test]
fn limits_keep_their_promises_under_any_faults() {
    let (server, mut outcomes) = (Server::start(), BTreeSet::new());
    let tried_all = for_seeds(200, |rng| {
        let mut run = Run::new(&server, rng);
        run.world.assert_at_rest();
        run.assert_decided_in_time();
        run.limits.iter().for_each(|limit| ceiling::assert_never_exceeded(&run, limit));
        let visits = run.world.visits.iter();
        outcomes.extend(visits.map(|visit| visit.outcome.split(':').next().unwrap().to_owned()));
        run.ledger.audit(&mut run.world, &run.faults);
    });
    let expected =
        ["allowed", "denied", "failed_closed", "failed_open", "local_allowed", "local_denied"];
    assert!(
        !tried_all || expected.iter().all(|outcome| outcomes.contains(*outcome)),
        "{outcomes:?}"
    );
}

#[test]
fn a_seed_always_gives_the_same_history() {
    let server = Server::start();
    for_seeds(10, |rng| {
        Run::new(&server, rng.clone()).world.assert_repeated_by(|| Run::new(&server, rng).world);
    });
}
