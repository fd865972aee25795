//! What becomes of a callout on its way to Redis and back.

use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use weir_core::host::{CallError, CallId, CalloutResponse};
use weir_core::http::Headers;

use super::World;
use super::host::{Call, REFRESH_CLUSTER};
use super::redis::Command;
use crate::seeds::Draw;

#[derive(Clone, Default)]
pub struct Fate {
    /// How long the commands take to reach Redis. `None` if they never do.
    pub there: Option<Duration>,
    /// When a copy of them arrives.
    pub again: Option<Duration>,
    pub back: Duration,
    /// What the worker gets in place of the reply, and how long after the call.
    pub loss: Option<(Loss, Duration)>,
}

#[derive(Clone, Copy)]
pub enum Loss {
    UpstreamFailure,
    Reset,
    /// Nothing, until the callout times out.
    Silence,
}

pub type Network = Box<dyn FnMut(&mut Rng, &[Command]) -> Fate>;

impl Fate {
    pub fn instant() -> Self {
        Self { there: Some(Duration::ZERO), ..Self::default() }
    }

    pub fn calm(rng: &mut Rng, latency: Duration) -> Self {
        Self { there: Some(rng.up_to(latency)), back: rng.up_to(latency), ..Self::default() }
    }

    /// Late, lost, repeated, or several of these. Delays gather round the timeout.
    pub fn rough(rng: &mut Rng, latency: Duration, timeout: Duration) -> Self {
        let delay = |rng: &mut Rng| {
            let most = rng.pick(&[latency, latency, timeout, timeout * 2, timeout * 10]);
            rng.up_to(most)
        };
        let loss = rng.pick(&[Loss::UpstreamFailure, Loss::Reset, Loss::Silence]);
        Self {
            there: rng.percent(85).then(|| delay(rng)),
            again: rng.percent(25).then(|| delay(rng)),
            back: delay(rng),
            loss: rng.percent(50).then(|| (loss, delay(rng))),
        }
    }
}

pub fn network(latency: Duration, timeout: Duration, rough_percent: u32) -> Network {
    Box::new(move |rng, _| match rng.percent(rough_percent) {
        true => Fate::rough(rng, latency, timeout),
        false => Fate::calm(rng, latency),
    })
}

fn response(status: &str, body: Bytes) -> Result<CalloutResponse, CallError> {
    Ok(CalloutResponse { headers: Headers::from_iter([(":status", status)]), body })
}

impl World {
    pub(super) fn dispatch(&mut self, thread: usize, call: Call) {
        let id = call.id;
        self.threads[thread].calls.insert(id);
        self.answer_after(call.timeout, thread, id, response("504", Bytes::new()));
        if call.cluster == REFRESH_CLUSTER {
            return self.call_origin(thread, call);
        }
        let commands = Command::parse_all(&call.body);
        let Fate { there, again, back, loss } = (self.network)(&mut self.rng, &commands);
        match loss {
            Some((Loss::UpstreamFailure, delay)) => {
                let errors = "-upstream failure\r\n".repeat(commands.len());
                self.answer_after(delay, thread, id, response("200", errors.into()));
            }
            Some((Loss::Reset, delay)) => {
                self.answer_after(delay, thread, id, Err(CallError::Reset))
            }
            Some((Loss::Silence, _)) | None => {}
        }
        if let Some(delay) = again {
            self.run_after(delay, commands.clone(), |_, _| {});
        }
        if let Some(delay) = there {
            self.run_after(delay, commands, move |world, replies| {
                if loss.is_none() {
                    world.answer_after(back, thread, id, response("200", replies));
                }
            });
        }
    }

    fn run_after(
        &mut self,
        delay: Duration,
        commands: Vec<Command>,
        then: impl FnOnce(&mut World, Bytes) + 'static,
    ) {
        let shards = commands.iter().map(|command| self.redis.shard_of(&command.keys[0]));
        let thaw = shards.map(|shard| self.redis.shards[shard].frozen_until).max().unwrap();
        self.after(delay + (thaw - self.now()), move |world| {
            let replies = world.redis.run(world.now(), &commands);
            then(world, replies);
        });
    }

    fn call_origin(&mut self, thread: usize, call: Call) {
        let mut answer = self.ask_origin(&call.headers);
        answer.headers.push(":status", answer.status.to_string());
        let mut headers = self.route.forward_response(&call.headers, answer.headers, true);
        headers.push("x-weir-refresh", format!("via_upstream {} origin", self.route.name));
        let response = CalloutResponse { headers, body: answer.body };
        let result = if answer.is_cut_short { Err(CallError::Reset) } else { Ok(response) };
        self.answer_after(answer.delay + answer.streams_for, thread, call.id, result);
    }

    /// A call gets only the first of its answers.
    fn answer_after(
        &mut self,
        delay: Duration,
        thread: usize,
        call: CallId,
        result: Result<CalloutResponse, CallError>,
    ) {
        self.after(delay, move |world| {
            if world.threads[thread].calls.remove(&call) {
                world.root_callback(thread, |worker| worker.on_call_response(call, result));
            }
        });
    }
}
