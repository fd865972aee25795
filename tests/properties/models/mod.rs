//! Holds each limit script, in real Redis, to a reference model, one request at a time.

mod concurrency;
mod counters;
mod leaky_bucket;
mod plan_changes;
mod reference;

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::seeds::{Draw, for_seeds, ms};
use crate::world::{Fate, Loss, Request, Server, World};

const TIMEOUT: Duration = ms(100);
/// Scripts count time in steps of 32 µs, and this is a whole number of them.
const TICK: Duration = ms(4);

/// What befalls the next call to Redis.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    None,
    /// It runs, and is sent again for want of a reply.
    LostReply,
    /// So are the replies to its retries, and a correction then goes out again in a run of its own.
    LostReplies,
    LostCall,
    /// It runs, and a copy arrives at some time in the next seconds.
    Duplicate,
    /// It runs at once, and the request times out.
    LateReply,
    /// It arrives after the request has timed out.
    LateCall,
}

impl Mishap {
    const HARMLESS: [Self; 6] =
        [Self::None, Self::None, Self::None, Self::LostReply, Self::LostCall, Self::Duplicate];

    fn draw(rng: &mut Rng) -> Self {
        let is_late = rng.percent(12);
        rng.pick(if is_late { &[Self::LateReply, Self::LateCall] } else { &Self::HARMLESS })
    }

    fn is_late(self) -> bool {
        matches!(self, Self::LateReply | Self::LateCall)
    }

    fn arrange(self, world: &mut World) {
        let (rng, instant) = (&mut world.rng, Fate::instant());
        let loss = Some((rng.pick(&[Loss::Reset, Loss::UpstreamFailure]), Duration::ZERO));
        let fate = match self {
            Self::None => instant,
            Self::LostReply | Self::LostReplies => Fate { loss, ..instant },
            Self::LostCall => Fate { there: None, loss, ..instant },
            Self::Duplicate => Fate { again: Some(rng.any_scale(ms(4000))), ..instant },
            Self::LateReply => Fate { back: TIMEOUT * 2, ..instant },
            Self::LateCall => Fate { there: Some(TIMEOUT + rng.up_to(TIMEOUT)), ..instant },
        };
        let mut fates = vec![fate; if self == Self::LostReplies { 3 } else { 1 }];
        world.network = Box::new(move |_, commands| {
            fates.pop_if(|_| !commands[0].is_background()).unwrap_or_else(Fate::instant)
        });
    }
}

/// `/refused` is charged to `limit`, and then refused by another limit. `/warm` is not charged to it.
fn build_config(mut limit: Json) -> Json {
    (limit["name"], limit["on_failure"]) = (json!("model"), json!("closed"));
    limit["except"] = json!({"path": "/warm"});
    let warm =
        json!({"name": "warm", "match": {"path": "/warm"}, "rate": "1/s", "on_failure": "open"});
    let refuser = json!({
        "name": "refuser", "match": {"path": "/refused"}, "key": "header:x-absent", "on_missing": "deny",
        "count": {"cache": "miss"}, "rate": "1/s", "on_failure": "closed",
    });
    json!({"response_headers": "ietf_draft_11", "limits": [limit, warm, refuser]})
}

/// One worker under `limit`, which knows Redis's scripts and clock.
fn world(server: &Rc<Server>, rng: &mut Rng, limit: Json) -> World {
    let mut world = World::new(server, rng.fork(), 1, build_config(limit));
    world.add_gateway(1, rng.pick(&[0, 5_000_000, -5_000_000]));
    world.visit(Request::get("/warm"));
    world
}

/// Any whole number of ticks, after which nothing of the last step is still under way.
fn pause(world: &mut World, last: Mishap, most: Duration) {
    let least = if last.is_late() { TIMEOUT * 2 } else { Duration::ZERO };
    let most = most / world.rng.pick(&[1, 4, 16, 64, 1_000_000]);
    let until = world.now() + least + world.rng.up_to(most);
    let tick = TICK.as_micros() as u64;
    world.run_for(Duration::from_micros(
        until.as_micros().next_multiple_of(tick) - world.now().as_micros(),
    ));
}

#[test]
fn a_run_sent_by_a_clock_that_is_ahead_is_charged_once_however_late_its_copy() {
    let server = Server::start();
    for_seeds(30, |mut rng| {
        let limit = json!({"name": "model", "algorithm": "fixed_window", "rate": "9/d", "on_failure": "closed"});
        let config = json!({"response_headers": "ietf_draft_11", "limits": [limit]});
        let mut world = World::new(&server, rng.fork(), 1, config);
        let ahead = rng.up_to(ms(20_000));
        world.add_gateway(1, ahead.as_micros() as i64);
        // The copy arrives just when its deadline looks right to Redis.
        world.network = Box::new(move |_, _| Fate { again: Some(ahead), ..Fate::instant() });
        assert_eq!(world.visit(Request::get("/")).remaining("model"), Some(8));
        world.run_for(ahead);
        assert_eq!(world.visit(Request::get("/")).remaining("model"), Some(7));
    });
}
