//! All that the core asks of the outside world. Envoy implements it, and so can a simulator.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use crate::http::Headers;
use crate::time::{Instant, UnixTime};

/// One HTTP request and its response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MetricId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricKind {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Request,
    Response,
}

/// The version of a shared value, for compare-and-swap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(pub u32);

/// An HTTP request that the filter itself makes.
pub struct Callout<'a> {
    pub cluster: &'a str,
    /// Must include `:method`, `:path` and `:authority`.
    pub headers: &'a Headers,
    pub body: &'a [u8],
    pub timeout: Duration,
}

pub struct CalloutResponse {
    pub headers: Headers,
    pub body: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallError {
    /// Envoy has no cluster of that name, or the headers cannot be sent.
    NoCluster,
    /// The request could not start, or was reset.
    Reset,
}

/// Methods that name a stream do nothing, or return nothing, once that stream has ended.
pub trait Host {
    fn now(&self) -> Instant;
    fn wall_clock(&self) -> UnixTime;
    /// Unpredictable bits, different in every VM.
    fn entropy(&self) -> u128;

    /// Asks for `Worker::run` at the end of this turn of the event loop.
    fn wake_soon(&self);
    /// Asks for `Worker::on_alarm` after `delay`, replacing any earlier request.
    fn set_alarm(&self, delay: Option<Duration>);
    /// Starts a callout, which ends in `Worker::on_call_response`.
    fn call(&self, callout: &Callout) -> Result<CallId, CallError>;

    /// Reads a value that all workers of the process share. Keys are never freed: use a fixed set.
    fn shared(&self, key: &str) -> Option<(Vec<u8>, Version)>;
    /// Writes a shared value if it is still at `expected` (`None`: still absent).
    fn swap_shared(&self, key: &str, value: &[u8], expected: Option<Version>) -> bool;

    fn define_metric(&self, kind: MetricKind, name: &str) -> Option<MetricId>;
    fn increment_metric(&self, metric: MetricId, amount: i64);
    fn record_metric(&self, metric: MetricId, value: u64);

    /// An Envoy attribute. Parts of the path are separated by NUL.
    fn property(&self, stream: StreamId, path: &str) -> Option<Vec<u8>>;
    /// Writes the filter state `wasm.<key>`.
    fn set_filter_state(&self, stream: StreamId, key: &str, value: &[u8]);

    fn headers(&self, stream: StreamId, side: Side) -> Headers;
    fn header(&self, stream: StreamId, side: Side, name: &str) -> Option<Vec<u8>>;
    fn add_header(&self, stream: StreamId, side: Side, name: &[u8], value: &[u8]);
    fn set_header(&self, stream: StreamId, side: Side, name: &[u8], value: &[u8]);
    fn remove_header(&self, stream: StreamId, side: Side, name: &[u8]);
    /// Empty outside `Exchange::on_response_trailers`.
    fn response_trailers(&self, stream: StreamId) -> Headers;

    /// Part of the current chunk, or of all that is held while a body is paused. `range` is clamped to its length.
    fn body(&self, stream: StreamId, side: Side, range: Range<usize>) -> Vec<u8>;
    /// Replaces the first `size` bytes of the current chunk.
    fn replace_body(&self, stream: StreamId, side: Side, size: usize, body: &[u8]);
}
