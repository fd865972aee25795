//! The HTTP filter's callbacks for one stream.

use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::Action;
use weir_core::exchange::{Exchange, Step};
use weir_core::host::StreamId;
use weir_core::worker::{Resolution, Worker};

use crate::envoy::Envoy;

pub struct Filter {
    envoy: Rc<Envoy>,
    stream: StreamId,
    exchange: Exchange,
}

impl Filter {
    pub fn new(envoy: Rc<Envoy>, worker: &Worker, stream: StreamId) -> Self {
        envoy.stream_began(stream);
        Self { envoy, stream, exchange: worker.begin(stream) }
    }

    fn step(&mut self, event: impl FnOnce(&mut Exchange) -> Step) -> Action {
        self.envoy.called_for(self.stream.0);
        match event(&mut self.exchange) {
            Step::Continue => Action::Continue,
            Step::Pause => Action::Pause,
            Step::Reply(reply) => {
                self.envoy.resolve(self.stream, Resolution::Reply(reply));
                Action::Pause
            }
        }
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        self.envoy.called_for(self.stream.0);
        self.envoy.stream_ended(self.stream);
    }
}

impl Context for Filter {}

impl HttpContext for Filter {
    fn on_http_request_headers(&mut self, _: usize, is_last: bool) -> Action {
        self.step(|exchange| exchange.on_request_headers(is_last))
    }

    fn on_http_request_body(&mut self, size: usize, is_last: bool) -> Action {
        self.step(|exchange| exchange.on_request_body(size, is_last))
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        self.step(|exchange| exchange.on_request_trailers())
    }

    fn on_http_response_headers(&mut self, _: usize, is_last: bool) -> Action {
        self.step(|exchange| exchange.on_response_headers(is_last))
    }

    fn on_http_response_body(&mut self, size: usize, is_last: bool) -> Action {
        self.step(|exchange| exchange.on_response_body(size, is_last))
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        self.step(|exchange| exchange.on_response_trailers())
    }

    fn on_log(&mut self) {
        self.step(|exchange| exchange.on_log());
    }
}
