//! Server-sent events, as a limit reads a request's true cost from them.

use bytes::Bytes;
use fastrand::Rng;
use serde_json::json;

use super::input::garble;
use super::json::any_json;
use crate::seeds::{Draw, for_seeds};
use crate::world::{Answer, Request, Server, World};

const BUDGET: u64 = 100_000;
const ESTIMATE: u64 = 50;

/// An event, and the cost that it states.
fn any_event(rng: &mut Rng) -> (String, Option<u64>) {
    let cost = rng.u64(..1000);
    let usage = json!({"a": any_json(rng, 2), "usage": {"total": cost}, "z": any_json(rng, 2)});
    match rng.u8(..7) {
        0 => (format!("event: usage\ndata: {usage}\nid: 1\n\n"), Some(cost)),
        1 => (
            format!("{usage:#}")
                .lines()
                .map(|line| format!("data:{line}\n"))
                .chain(["\n".into()])
                .collect(),
            Some(cost),
        ),
        2 => (
            format!("{} {usage}\n\n", rng.pick(&[":", "id:", "database:", " data:", "Data:"])),
            None,
        ),
        3 => (format!("data: {}\n\n", json!({"text": usage.to_string(), "nested": usage})), None),
        4 => ("data: {\"usage\": {\"cut\": [\"short\n\n".into(), None),
        _ => (
            rng.pick(&["data: [DONE]\n\n", "data\n\n", "\n", "data: {\"usage\":null}\n\n"]).into(),
            None,
        ),
    }
}

#[test]
fn the_last_cost_in_an_event_stream_is_charged() {
    let server = Server::start();
    for_seeds(40, |mut rng| {
        let config = json!({"response_headers": "ietf_draft_11", "limits": [{
            "name": "tokens", "key": "header:x-user", "algorithm": "fixed_window", "rate": format!("{BUDGET}/d"),
            "cost": {"reserve": {"default": ESTIMATE}, "settle": {"from": "response_body:/usage/total"}},
            "on_failure": "closed",
        }]});
        let mut world = World::new(&server, rng.fork(), 1, config);
        world.add_gateway(1, 0);
        for user in 0..20 {
            let (events, costs): (String, Vec<_>) =
                (0..rng.usize(..6)).map(|_| any_event(&mut rng)).unzip();
            let events = events.replace('\n', rng.pick(&["\n", "\r\n", "\r"]));
            let is_damaged = rng.percent(30);
            let body = Bytes::from(if is_damaged {
                garble(&mut rng, events.as_bytes())
            } else {
                events.clone().into()
            });
            world.origin = Box::new(move |_, _, _| {
                let headers = [("content-type", "text/event-stream")].into_iter().collect();
                Answer { status: 200, headers, body: body.clone(), ..Answer::default() }
            });
            let [first, second] =
                [(); 2].map(|()| world.visit(Request::get("/").header("x-user", user)));
            assert!(first.is_complete && first.status() == Some(200), "{first:?}");
            if !is_damaged {
                let cost = costs.into_iter().flatten().last().unwrap_or(ESTIMATE);
                assert_eq!(
                    second.remaining("tokens"),
                    Some(BUDGET - cost - ESTIMATE),
                    "{events:?}"
                );
            }
        }
    });
}
