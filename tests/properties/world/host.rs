//! What one worker sees of its simulated Envoy.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use weir_core::host::*;
use weir_core::http::Headers;
use weir_core::time::{Instant, UnixTime};

pub const REFRESH_CLUSTER: &str = "weir_refresh";

/// What the workers of one Envoy share.
pub struct Process {
    pub clock: Rc<Cell<UnixTime>>,
    pub booted: UnixTime,
    /// How far its wall clock is ahead, in microseconds.
    pub skew: i64,
    pub has_refresh_listener: bool,
    pub shared: RefCell<HashMap<String, (Vec<u8>, Version)>>,
}

pub struct SimulatedHost {
    process: Rc<Process>,
    entropy: RefCell<Rng>,
    calls_so_far: Cell<u32>,
    pub is_in_stream_callback: Cell<bool>,
    /// What the worker has asked for since the world last looked.
    pub effects: RefCell<Vec<Effect>>,
    pub streams: RefCell<HashMap<StreamId, Stream>>,
}

pub enum Effect {
    Wake,
    Alarm(Option<Duration>),
    Call(Call),
}

pub struct Call {
    pub id: CallId,
    pub cluster: String,
    pub headers: Headers,
    pub body: Bytes,
    pub timeout: Duration,
}

#[derive(Default)]
pub struct Stream {
    pub request: Half,
    pub response: Half,
    pub properties: HashMap<String, Vec<u8>>,
}

#[derive(Default)]
pub struct Half {
    pub headers: Headers,
    pub chunk: Vec<u8>,
}

impl SimulatedHost {
    pub fn new(process: Rc<Process>, entropy: Rng) -> Rc<Self> {
        Rc::new(Self {
            process,
            entropy: RefCell::new(entropy),
            calls_so_far: Cell::new(0),
            is_in_stream_callback: Cell::new(false),
            effects: RefCell::default(),
            streams: RefCell::default(),
        })
    }

    pub fn on<T: Default>(&self, id: StreamId, side: Side, act: impl FnOnce(&mut Half) -> T) -> T {
        self.streams.borrow_mut().get_mut(&id).map_or_else(T::default, |stream| match side {
            Side::Request => act(&mut stream.request),
            Side::Response => act(&mut stream.response),
        })
    }

    pub fn set_property(&self, stream: StreamId, path: &str, value: &[u8]) {
        if let Some(stream) = self.streams.borrow_mut().get_mut(&stream) {
            stream.properties.insert(path.to_owned(), value.to_vec());
        }
    }
}

impl Host for SimulatedHost {
    fn now(&self) -> Instant {
        Instant::default() + (self.process.clock.get() - self.process.booted)
    }

    fn wall_clock(&self) -> UnixTime {
        let Process { clock, skew, .. } = &*self.process;
        UnixTime::from_micros(clock.get().as_micros().saturating_add_signed(*skew))
    }

    fn entropy(&self) -> u128 {
        self.entropy.borrow_mut().u128(..)
    }

    fn wake_soon(&self) {
        self.effects.borrow_mut().push(Effect::Wake);
    }

    fn set_alarm(&self, delay: Option<Duration>) {
        self.effects.borrow_mut().push(Effect::Alarm(delay));
    }

    fn call(
        &self,
        &Callout { cluster, headers, body, timeout }: &Callout,
    ) -> Result<CallId, CallError> {
        assert!(
            !self.is_in_stream_callback.get(),
            "this callout's reply would die with the stream"
        );
        if cluster == REFRESH_CLUSTER && !self.process.has_refresh_listener {
            return Err(CallError::NoCluster);
        }
        self.calls_so_far.update(|count| count + 1);
        let (id, body) = (CallId(self.calls_so_far.get()), Bytes::copy_from_slice(body));
        let call =
            Call { id, cluster: cluster.to_owned(), headers: headers.clone(), body, timeout };
        self.effects.borrow_mut().push(Effect::Call(call));
        Ok(id)
    }

    fn shared(&self, key: &str) -> Option<(Vec<u8>, Version)> {
        self.process.shared.borrow().get(key).cloned()
    }

    fn swap_shared(&self, key: &str, value: &[u8], expected: Option<Version>) -> bool {
        let mut shared = self.process.shared.borrow_mut();
        if shared.get(key).map(|(_, version)| *version) != expected {
            return false;
        }
        let version = Version(expected.map_or(0, |Version(last)| last) + 1);
        shared.insert(key.to_owned(), (value.to_vec(), version));
        true
    }

    fn define_metric(&self, _: MetricKind, _: &str) -> Option<MetricId> {
        Some(MetricId(0))
    }

    fn increment_metric(&self, _: MetricId, _: i64) {}

    fn record_metric(&self, _: MetricId, _: u64) {}

    fn property(&self, stream: StreamId, path: &str) -> Option<Vec<u8>> {
        self.streams.borrow().get(&stream)?.properties.get(path).cloned()
    }

    fn set_filter_state(&self, stream: StreamId, key: &str, value: &[u8]) {
        self.set_property(stream, key, value);
    }

    fn headers(&self, stream: StreamId, side: Side) -> Headers {
        self.on(stream, side, |half| half.headers.clone())
    }

    fn header(&self, stream: StreamId, side: Side, name: &str) -> Option<Vec<u8>> {
        self.on(stream, side, |half| half.headers.get(name).map(<[u8]>::to_vec))
    }

    fn add_header(&self, stream: StreamId, side: Side, name: &[u8], value: &[u8]) {
        self.on(stream, side, |half| half.headers.push(name, value));
    }

    fn set_header(&self, stream: StreamId, side: Side, name: &[u8], value: &[u8]) {
        self.remove_header(stream, side, name);
        self.add_header(stream, side, name, value);
    }

    fn remove_header(&self, stream: StreamId, side: Side, name: &[u8]) {
        self.on(stream, side, |half| {
            half.headers = half.headers.iter().filter(|(field, _)| *field != name).collect();
        });
    }

    /// The simulated origin sends no trailers.
    fn response_trailers(&self, _: StreamId) -> Headers {
        Headers::default()
    }

    fn body(&self, stream: StreamId, side: Side, range: Range<usize>) -> Vec<u8> {
        self.on(stream, side, |half| {
            half.chunk[range.start..range.end.min(half.chunk.len())].to_vec()
        })
    }

    fn replace_body(&self, stream: StreamId, side: Side, size: usize, body: &[u8]) {
        self.on(stream, side, |half| drop(half.chunk.splice(..size, body.iter().copied())));
    }
}
