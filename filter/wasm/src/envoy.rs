//! Envoy as the core's host.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use foldhash::{HashMap, HashSet};
use proxy_wasm::types::{BufferType, MapType, MetricType, Status, StreamType};
use weir_core::host::{
    CallError, CallId, Callout, Host, MetricId, MetricKind, Side, StreamId, Version,
};
use weir_core::http::Headers;
use weir_core::time::{Instant, UnixTime, micros};
use weir_core::worker::Resolution;

use crate::abi;

thread_local! {
    /// Envoy never frees a queue, so a new configuration takes over one from an old.
    static SPARE_QUEUE_NAMES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    safe fn clock_time_get(clock: u32, precision: u64, nanoseconds: &mut u64) -> u32;
}

/// One per root context.
pub struct Envoy {
    /// The context that host calls act on just now.
    effective: Cell<u32>,
    /// Envoy lets a deleted stream be entered for a while, and then traps.
    live: RefCell<HashSet<StreamId>>,
    /// Enqueueing on our own queue gives a callback at the end of the event loop's turn.
    queue: OnceCell<(String, Option<u32>)>,
    /// The sum for each metric, while increments are batched.
    batched_increments: RefCell<HashMap<u32, i64>>,
    is_batching: Cell<bool>,
}

impl Envoy {
    pub fn new() -> Self {
        Self {
            effective: Cell::new(0),
            live: RefCell::default(),
            queue: OnceCell::new(),
            batched_increments: RefCell::default(),
            is_batching: Cell::new(false),
        }
    }

    /// To be called first in every callback.
    pub fn called_for(&self, context: u32) {
        self.effective.set(context);
    }

    /// Runs `work`, and makes one host call for each metric that it increments.
    pub fn batch_increments<T>(&self, work: impl FnOnce() -> T) -> T {
        self.is_batching.set(true);
        let result = work();
        self.is_batching.set(false);
        for (metric, amount) in
            self.batched_increments.borrow_mut().drain().filter(|(_, amount)| *amount != 0)
        {
            abi::increment_metric(metric, amount);
        }
        result
    }

    pub fn stream_began(&self, stream: StreamId) {
        self.live.borrow_mut().insert(stream);
    }

    pub fn stream_ended(&self, stream: StreamId) {
        self.live.borrow_mut().remove(&stream);
    }

    /// The only place where a paused stream is resumed or answered.
    pub fn resolve(&self, stream: StreamId, resolution: Resolution) {
        self.on(stream, || match resolution {
            Resolution::Reply(reply) => abi::send_reply(&reply),
            Resolution::Resume { request, response } => {
                if request {
                    abi::resume(StreamType::HttpRequest);
                }
                if response {
                    abi::resume(StreamType::HttpResponse);
                }
            }
        });
    }

    pub fn enter(&self, context: u32) -> bool {
        let entered = self.effective.get() == context || abi::enter_context(context);
        if entered {
            self.effective.set(context);
        }
        entered
    }

    fn on<T: Default>(&self, stream: StreamId, call: impl FnOnce() -> T) -> T {
        let is_live = self.live.borrow().contains(&stream);
        if is_live && self.enter(stream.0) { call() } else { T::default() }
    }
}

impl Drop for Envoy {
    fn drop(&mut self) {
        SPARE_QUEUE_NAMES
            .with_borrow_mut(|spare| spare.extend(self.queue.take().map(|(name, _)| name)));
    }
}

fn header_map(side: Side) -> MapType {
    match side {
        Side::Request => MapType::HttpRequestHeaders,
        Side::Response => MapType::HttpResponseHeaders,
    }
}

fn body_buffer(side: Side) -> BufferType {
    match side {
        Side::Request => BufferType::HttpRequestBody,
        Side::Response => BufferType::HttpResponseBody,
    }
}

impl Host for Envoy {
    fn now(&self) -> Instant {
        // The standard library hides the reading, which workers need in order to compare theirs.
        const MONOTONIC: u32 = 1;
        let mut nanoseconds = 0;
        clock_time_get(MONOTONIC, 1, &mut nanoseconds);
        Instant::from_micros(nanoseconds / 1000)
    }

    #[expect(clippy::disallowed_methods, reason = "this is the host's clock")]
    fn wall_clock(&self) -> UnixTime {
        UnixTime::from_micros(micros(
            SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
        ))
    }

    fn entropy(&self) -> u128 {
        let mut bytes = [0; 16];
        if let Err(error) = getrandom::fill(&mut bytes) {
            log::error!("Envoy gave no random bytes: {error}");
        }
        u128::from_le_bytes(bytes)
    }

    fn wake_soon(&self) {
        let (_, queue) = self.queue.get_or_init(|| {
            let name = SPARE_QUEUE_NAMES
                .with_borrow_mut(Vec::pop)
                .unwrap_or_else(|| format!("weir.{:x}", self.entropy()));
            let queue = abi::register_queue(&name);
            (name, queue)
        });
        queue.iter().copied().for_each(abi::enqueue_nothing);
    }

    fn set_alarm(&self, delay: Option<Duration>) {
        let milliseconds = delay.map_or(0, |delay| micros(delay).div_ceil(1000).max(1));
        abi::set_tick_period(u32::try_from(milliseconds).unwrap_or(u32::MAX));
    }

    fn call(&self, callout: &Callout) -> Result<CallId, CallError> {
        // Only the SDK's own call tells its dispatcher where the reply belongs, and it takes only text.
        let text = |bytes| str::from_utf8(bytes).map_err(|_| CallError::NoCluster);
        let fields = callout
            .headers
            .iter()
            .map(|(name, value)| Ok((text(name)?, text(value)?)))
            .collect::<Result<Vec<_>, _>>()?;
        // Envoy reads a timeout under a millisecond as none.
        let timeout = callout.timeout.clamp(Duration::from_millis(1), Duration::from_secs(3600));
        match proxy_wasm::hostcalls::dispatch_http_call(
            callout.cluster,
            fields,
            Some(callout.body),
            Vec::new(),
            timeout,
        ) {
            Ok(token) => Ok(CallId(token)),
            Err(Status::BadArgument) => Err(CallError::NoCluster),
            Err(_) => Err(CallError::Reset),
        }
    }

    fn shared(&self, key: &str) -> Option<(Vec<u8>, Version)> {
        abi::shared_data(key).map(|(value, cas)| (value, Version(cas)))
    }

    fn swap_shared(&self, key: &str, value: &[u8], expected: Option<Version>) -> bool {
        // Version 0 would overwrite anything. Any other is ignored if the key is absent, and checked if not.
        abi::set_shared_data(key, value, expected.map_or(u32::MAX, |version| version.0))
    }

    fn define_metric(&self, kind: MetricKind, name: &str) -> Option<MetricId> {
        let kind = match kind {
            MetricKind::Counter => MetricType::Counter,
            MetricKind::Gauge => MetricType::Gauge,
            MetricKind::Histogram => MetricType::Histogram,
        };
        abi::define_metric(kind, name).map(MetricId)
    }

    fn increment_metric(&self, metric: MetricId, amount: i64) {
        if self.is_batching.get() {
            let mut increments = self.batched_increments.borrow_mut();
            let sum = increments.entry(metric.0).or_default();
            *sum = sum.saturating_add(amount);
        } else {
            abi::increment_metric(metric.0, amount);
        }
    }

    fn record_metric(&self, metric: MetricId, value: u64) {
        abi::record_metric(metric.0, value);
    }

    fn property(&self, stream: StreamId, path: &str) -> Option<Vec<u8>> {
        self.on(stream, || abi::property(path))
    }

    fn set_filter_state(&self, stream: StreamId, key: &str, value: &[u8]) {
        self.on(stream, || abi::set_property(key, value));
    }

    fn headers(&self, stream: StreamId, side: Side) -> Headers {
        self.on(stream, || abi::headers(header_map(side)))
    }

    fn header(&self, stream: StreamId, side: Side, name: &str) -> Option<Vec<u8>> {
        self.on(stream, || abi::header(header_map(side), name))
    }

    fn add_header(&self, stream: StreamId, side: Side, name: &[u8], value: &[u8]) {
        self.on(stream, || abi::add_header(header_map(side), name, value));
    }

    fn set_header(&self, stream: StreamId, side: Side, name: &[u8], value: &[u8]) {
        self.on(stream, || abi::set_header(header_map(side), name, value));
    }

    fn remove_header(&self, stream: StreamId, side: Side, name: &[u8]) {
        self.on(stream, || abi::remove_header(header_map(side), name));
    }

    fn response_trailers(&self, stream: StreamId) -> Headers {
        self.on(stream, || abi::headers(MapType::HttpResponseTrailers))
    }

    fn body(&self, stream: StreamId, side: Side, range: Range<usize>) -> Vec<u8> {
        self.on(stream, || abi::buffer(body_buffer(side), range))
    }

    fn replace_body(&self, stream: StreamId, side: Side, size: usize, body: &[u8]) {
        self.on(stream, || abi::replace_buffer(body_buffer(side), size, body));
    }
}
