//! One request's way through a simulated Envoy, and the record that it leaves.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value as Json, json};
use weir_core::cache::SNAPSHOT_STATE;
use weir_core::exchange::{Exchange, Step};
use weir_core::host::{Host, Side, StreamId};
use weir_core::http::{Headers, Reply};
use weir_core::time::UnixTime;
use weir_core::worker::Resolution;

use super::World;
use super::host::{Half, Stream};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub headers: Headers,
    pub body: Option<Bytes>,
    /// What earlier filters have left, as protobuf.
    pub metadata: Bytes,
}

/// The origin's part.
#[derive(Default)]
pub struct Answer {
    pub status: u16,
    pub headers: Headers,
    pub body: Bytes,
    pub delay: Duration,
    /// From the headers to the end of the body.
    pub streams_for: Duration,
    pub is_cut_short: bool,
    /// The route's timeout ends the wait, so `status` is Envoy's own.
    pub is_timed_out: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Visit {
    pub gateway: usize,
    pub request: Request,
    pub arrived: UnixTime,
    pub forwarded: Option<UnixTime>,
    /// When the client got the response's headers.
    pub answered: Option<UnixTime>,
    pub ended: Option<UnixTime>,
    pub response: Headers,
    pub body: String,
    /// Whether the client got all of the response.
    pub is_complete: bool,
    /// What the limits wrote for the access log.
    pub outcome: String,
}

/// A stream that has not ended.
pub(super) struct Live {
    pub thread: usize,
    exchange: Exchange,
    paused: Option<Pause>,
}

enum Pause {
    Headers,
    Body,
    Response(Answer),
}

impl Request {
    pub fn new(method: &str, path: &str) -> Self {
        let fields = [
            (":method", method),
            (":scheme", "http"),
            (":authority", "weir.test"),
            (":path", path),
        ];
        Self { headers: fields.into_iter().collect(), body: None, metadata: Bytes::new() }
    }

    pub fn get(path: &str) -> Self {
        Self::new("GET", path)
    }

    /// A call to the API that `admin_config` turns on.
    pub fn admin(call: &str, body: Json) -> Self {
        Self::new("POST", &format!("/.weir/{call}")).header("weir-token", "token").json(body)
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push(name, value.to_string());
        self
    }

    pub fn json(self, body: impl ToString) -> Self {
        Self {
            body: Some(body.to_string().into()),
            ..self.header("content-type", "application/json")
        }
    }
}

impl Answer {
    /// As the request's `x-status`, `x-cost` and `x-delay-ms` say.
    pub fn as_asked(request: &Headers) -> Self {
        Self {
            status: request.number("x-status").unwrap_or(200),
            headers: request.iter().filter(|(name, _)| name == b"x-cost").collect(),
            delay: Duration::from_millis(request.number("x-delay-ms").unwrap_or(0)),
            ..Self::default()
        }
    }
}

pub fn admin_config() -> Json {
    let sha256 = "3c469e9d6c5875d37a43f353d4f88e61fcf812c66eee3457465a40b0da4153e0";
    json!({"tokens": [{"name": "root", "sha256": sha256, "allow": "all"}]})
}

pub fn text<'a>(headers: &'a Headers, name: &str) -> &'a str {
    str::from_utf8(headers.get(name).unwrap_or_default()).unwrap()
}

impl Visit {
    pub fn status(&self) -> Option<u16> {
        self.response.number(":status")
    }

    /// What the `RateLimit` field says is left of a limit.
    pub fn remaining(&self, limit: &str) -> Option<u64> {
        let (_, rest) = text(&self.response, "ratelimit").split_once(&format!("\"{limit}\";r="))?;
        rest.split([';', ',']).next()?.parse().ok()
    }
}

fn stream(visit: usize) -> StreamId {
    StreamId(visit as u32)
}

impl World {
    /// Returns the visit's number.
    pub fn send(&mut self, gateway: usize, worker: usize, request: Request) -> usize {
        let (visit, thread) = (self.visits.len(), self.gateways[gateway].threads[worker]);
        let half = Half { headers: request.headers.clone(), chunk: Vec::new() };
        let host = &self.threads[thread].host;
        host.streams
            .borrow_mut()
            .insert(stream(visit), Stream { request: half, ..Stream::default() });
        host.set_property(stream(visit), "source\0address", b"192.0.2.1:4000");
        host.set_property(stream(visit), "xds\0cluster_name", b"origin");
        host.set_property(stream(visit), "xds\0route_name", self.route.name.as_bytes());
        host.set_property(stream(visit), "metadata", &request.metadata);
        let exchange = self.threads[thread].worker.as_ref().unwrap().begin(stream(visit));
        self.live.insert(visit, Live { thread, exchange, paused: None });
        let is_last = request.body.is_none();
        self.visits.push(Visit {
            gateway,
            request,
            arrived: self.now(),
            forwarded: None,
            answered: None,
            ended: None,
            response: Headers::default(),
            body: String::new(),
            is_complete: false,
            outcome: String::new(),
        });
        let step = self.callback(visit, |exchange| exchange.on_request_headers(is_last));
        self.take_step(visit, Pause::Headers, step);
        visit
    }

    /// Sends a request, and runs the world until it has ended.
    pub fn visit(&mut self, request: Request) -> Visit {
        let visit = self.send(0, 0, request);
        self.run_until(|world| world.visits[visit].ended.is_some());
        self.visits[visit].clone()
    }

    /// Ends the stream, whatever it is doing.
    pub fn end(&mut self, visit: usize) {
        let Some(Live { thread, exchange, .. }) = self.live.remove(&visit) else { return };
        self.stream_callback(thread, || exchange.on_log());
        let host = self.threads[thread].host.clone();
        let outcome = host.property(stream(visit), "weir.limit").unwrap_or_default();
        self.visits[visit].outcome = String::from_utf8(outcome).unwrap();
        self.visits[visit].ended = Some(self.now());
        host.streams.borrow_mut().remove(&stream(visit));
        self.stream_callback(thread, || drop(exchange));
    }

    pub(super) fn resolve(&mut self, StreamId(visit): StreamId, resolution: Resolution) {
        let visit = visit as usize;
        let pause = self.live.get_mut(&visit).and_then(|live| live.paused.take());
        let pause = pause.expect("Envoy would crash: the stream is gone, or was not paused");
        let step = match resolution {
            Resolution::Resume { request, response } => {
                let is_response = matches!(pause, Pause::Response(_));
                assert_eq!((request, response), (!is_response, is_response), "the wrong side");
                Step::Continue
            }
            Resolution::Reply(reply) => Step::Reply(reply),
        };
        self.take_step(visit, pause, step);
    }

    fn take_step(&mut self, visit: usize, at: Pause, step: Step) {
        match (step, at, self.visits[visit].request.body.clone()) {
            (Step::Pause, at, _) => self.live.get_mut(&visit).unwrap().paused = Some(at),
            (Step::Reply(reply), ..) => {
                // A reply to the request passes the filter's own response callbacks.
                let Reply { status, headers, body, details } = reply;
                self.respond(visit, Answer { status, headers, body, ..Answer::default() }, details);
            }
            (Step::Continue, Pause::Response(answer), _) => self.pass_response(visit, answer),
            (Step::Continue, Pause::Headers, Some(body)) => {
                let size = body.len();
                self.half(visit, Side::Request, |half| half.chunk = body.into());
                let step = self.callback(visit, |exchange| exchange.on_request_body(size, true));
                self.take_step(visit, Pause::Body, step);
            }
            (Step::Continue, ..) => {
                self.visits[visit].forwarded = Some(self.now());
                let headers = self.half(visit, Side::Request, |half| half.headers.clone());
                let answer = self.ask_origin(&headers);
                let host = &self.threads[self.live[&visit].thread].host;
                host.set_property(stream(visit), "upstream\0local_address", b"192.0.2.2:4000");
                let details = if answer.is_timed_out { "response_timeout" } else { "via_upstream" };
                self.while_live(visit, answer.delay, move |world| {
                    world.respond(visit, answer, details);
                });
            }
        }
    }

    fn respond(&mut self, visit: usize, answer: Answer, details: &str) {
        let host = &self.threads[self.live[&visit].thread].host;
        host.set_property(stream(visit), "response\0code_details", details.as_bytes());
        let request = &self.visits[visit].request.headers;
        let headers = if details == "via_upstream" {
            let needs_snapshot = host.property(stream(visit), SNAPSHOT_STATE.0).is_some();
            self.route.forward_response(
                request,
                with_status(answer.status, &answer.headers),
                needs_snapshot,
            )
        } else {
            self.route.build_local_reply(request, answer.status, &answer.headers)
        };
        self.half(visit, Side::Response, |half| half.headers = headers);
        self.visits[visit].answered = Some(self.now());
        match self.callback(visit, |exchange| exchange.on_response_headers(answer.body.is_empty()))
        {
            Step::Reply(reply) => {
                assert_eq!(details, "via_upstream", "Envoy would crash: a second reply");
                let request = &self.visits[visit].request.headers;
                self.visits[visit].response =
                    self.route.build_local_reply(request, reply.status, &reply.headers);
                self.visits[visit].body = String::from_utf8_lossy(&reply.body).into();
                self.complete(visit);
            }
            step => self.take_step(visit, Pause::Response(answer), step),
        }
    }

    fn pass_response(&mut self, visit: usize, answer: Answer) {
        let Answer { body, streams_for, is_cut_short, .. } = answer;
        self.visits[visit].response = self.half(visit, Side::Response, |half| half.headers.clone());
        if body.is_empty() {
            return self.complete(visit);
        }
        let (first, last) = body.split_at(self.rng.usize(..=body.len()));
        let last = last.to_vec();
        self.pass_chunk(visit, first.to_vec(), false);
        self.while_live(visit, streams_for, move |world| {
            if is_cut_short {
                return world.end(visit);
            }
            world.pass_chunk(visit, last, true);
            world.complete(visit);
        });
    }

    fn pass_chunk(&mut self, visit: usize, chunk: Vec<u8>, is_last: bool) {
        let size = chunk.len();
        self.half(visit, Side::Response, |half| half.chunk = chunk);
        let step = self.callback(visit, |exchange| exchange.on_response_body(size, is_last));
        assert!(matches!(step, Step::Continue), "a response's body was held up");
        let passed = self.half(visit, Side::Response, |half| std::mem::take(&mut half.chunk));
        self.visits[visit].body += &String::from_utf8_lossy(&passed);
    }

    fn complete(&mut self, visit: usize) {
        self.visits[visit].is_complete = true;
        // Envoy deletes a stream at the end of the turn.
        self.after(Duration::ZERO, move |world| world.end(visit));
    }

    fn while_live(&mut self, visit: usize, delay: Duration, act: impl FnOnce(&mut Self) + 'static) {
        self.after(delay, move |world| {
            if world.live.contains_key(&visit) {
                act(world);
            }
        });
    }

    fn half<T: Default>(&self, visit: usize, side: Side, act: impl FnOnce(&mut Half) -> T) -> T {
        self.threads[self.live[&visit].thread].host.on(stream(visit), side, act)
    }

    fn callback(&mut self, visit: usize, callback: impl FnOnce(&mut Exchange) -> Step) -> Step {
        let mut live = self.live.remove(&visit).unwrap();
        let step = self.stream_callback(live.thread, || callback(&mut live.exchange));
        self.live.insert(visit, live);
        step
    }
}

fn with_status(status: u16, headers: &Headers) -> Headers {
    let mut all = Headers::from_iter([(":status", status.to_string())]);
    all.extend(headers.iter());
    all
}
