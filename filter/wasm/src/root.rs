//! The root context: one configuration on one worker thread.

use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::traits::{Context, HttpContext, RootContext, StreamContext};
use proxy_wasm::types::{BufferType, ContextType, MapType};
use weir_core::config::Config;
use weir_core::host::{CallError, CallId, CalloutResponse, Host, StreamId};
use weir_core::time::Instant;
use weir_core::worker::{Resolution, Worker};

use crate::abi;
use crate::bridge::BridgeConnection;
use crate::envoy::Envoy;
use crate::filter::Filter;

/// How long a replaced configuration may go on sending its last refunds and invalidations.
const MAX_DRAIN: Duration = Duration::from_secs(30);

pub struct Root {
    id: u32,
    envoy: Rc<Envoy>,
    /// `None` in the bridge.
    worker: Option<Worker>,
    drain_until: Option<Instant>,
}

impl Root {
    pub fn new(id: u32) -> Self {
        Self { id, envoy: Rc::new(Envoy::new()), worker: None, drain_until: None }
    }

    fn advance(&mut self, event: impl FnOnce(&Worker) -> Vec<(StreamId, Resolution)>) {
        let Some(worker) = &self.worker else { return };
        self.envoy.called_for(self.id);
        for (stream, resolution) in self.envoy.batch_increments(|| event(worker)) {
            self.envoy.resolve(stream, resolution);
        }
        if self.drain_until.is_some_and(|deadline| worker.is_idle() || self.envoy.now() >= deadline)
        {
            self.worker = None;
            self.envoy.enter(self.id);
            self.envoy.set_alarm(None);
            abi::done();
        }
    }
}

impl Context for Root {
    fn on_http_call_response(
        &mut self,
        token: u32,
        header_count: usize,
        body_size: usize,
        _: usize,
    ) {
        let response = (header_count > 0).then(|| CalloutResponse {
            headers: abi::headers(MapType::HttpCallResponseHeaders),
            body: abi::buffer(BufferType::HttpCallResponseBody, 0..body_size).into(),
        });
        self.advance(|worker| {
            worker.on_call_response(CallId(token), response.ok_or(CallError::Reset))
        });
    }

    fn on_done(&mut self) -> bool {
        self.drain_until = Some(self.envoy.now() + MAX_DRAIN);
        let is_idle = self.worker.as_ref().is_none_or(Worker::is_idle);
        if is_idle {
            self.envoy.set_alarm(None);
        }
        is_idle
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, size: usize) -> bool {
        let bytes = abi::buffer(BufferType::PluginConfiguration, 0..size);
        if bytes == b"bridge" {
            return true;
        }
        match Config::from_plugin_bytes(&bytes) {
            Ok(config) => self.worker = Some(Worker::new(self.envoy.clone(), config)),
            Err(error) => log::error!("Weir's configuration is refused: {error}"),
        }
        self.worker.is_some()
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(if self.worker.is_some() {
            ContextType::HttpContext
        } else {
            ContextType::StreamContext
        })
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Filter::new(self.envoy.clone(), self.worker.as_ref()?, StreamId(id))))
    }

    fn create_stream_context(&self, _: u32) -> Option<Box<dyn StreamContext>> {
        Some(Box::new(BridgeConnection::default()))
    }

    fn on_queue_ready(&mut self, queue: u32) {
        abi::dequeue(queue);
        self.advance(Worker::run);
    }

    fn on_tick(&mut self) {
        self.advance(Worker::on_alarm);
    }
}
