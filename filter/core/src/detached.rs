//! A host with no Envoy behind it, for `explain` and unit tests. Its clock and properties are set by hand, and
//! callouts fail.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use crate::host::*;
use crate::http::Headers;
use crate::time::{Instant, UnixTime};

#[derive(Default)]
pub struct DetachedHost {
    now: Cell<Instant>,
    shared: RefCell<HashMap<String, (Vec<u8>, Version)>>,
    properties: RefCell<HashMap<String, Vec<u8>>>,
}

impl DetachedHost {
    pub fn new() -> Rc<Self> {
        Rc::default()
    }

    pub fn advance(&self, duration: Duration) {
        self.now.set(self.now.get() + duration);
    }

    pub fn set_property(&self, path: &str, value: &[u8]) {
        self.properties.borrow_mut().insert(path.to_owned(), value.to_vec());
    }
}

impl Host for DetachedHost {
    fn now(&self) -> Instant {
        self.now.get()
    }
    fn wall_clock(&self) -> UnixTime {
        UnixTime::from_micros(1_800_000_000_000_000 + self.now.get().as_micros())
    }
    fn entropy(&self) -> u128 {
        7
    }
    fn wake_soon(&self) {}
    fn set_alarm(&self, _: Option<Duration>) {}
    fn call(&self, _: &Callout) -> Result<CallId, CallError> {
        Err(CallError::NoCluster)
    }
    fn shared(&self, key: &str) -> Option<(Vec<u8>, Version)> {
        self.shared.borrow().get(key).cloned()
    }
    fn swap_shared(&self, key: &str, value: &[u8], expected: Option<Version>) -> bool {
        let is_unchanged = self.shared(key).map(|(_, version)| version) == expected;
        if is_unchanged {
            let next = Version(expected.map_or(1, |version| version.0 + 1));
            self.shared.borrow_mut().insert(key.to_owned(), (value.to_vec(), next));
        }
        is_unchanged
    }
    fn define_metric(&self, _: MetricKind, _: &str) -> Option<MetricId> {
        None
    }
    fn increment_metric(&self, _: MetricId, _: i64) {}
    fn record_metric(&self, _: MetricId, _: u64) {}
    fn property(&self, _: StreamId, path: &str) -> Option<Vec<u8>> {
        self.properties.borrow().get(path).cloned()
    }
    fn set_filter_state(&self, _: StreamId, _: &str, _: &[u8]) {}
    fn headers(&self, _: StreamId, _: Side) -> Headers {
        Headers::default()
    }
    fn header(&self, _: StreamId, _: Side, _: &str) -> Option<Vec<u8>> {
        None
    }
    fn add_header(&self, _: StreamId, _: Side, _: &[u8], _: &[u8]) {}
    fn set_header(&self, _: StreamId, _: Side, _: &[u8], _: &[u8]) {}
    fn remove_header(&self, _: StreamId, _: Side, _: &[u8]) {}
    fn response_trailers(&self, _: StreamId) -> Headers {
        Headers::default()
    }
    fn body(&self, _: StreamId, _: Side, _: std::ops::Range<usize>) -> Vec<u8> {
        Vec::new()
    }
    fn replace_body(&self, _: StreamId, _: Side, _: usize, _: &[u8]) {}
}
