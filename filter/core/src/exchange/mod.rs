//! One stream's callbacks, each passed on to its flow or its admin session.

mod flow;
mod request_body;

use std::rc::Rc;

use crate::admin::Session;
use crate::cache::Transaction;
use crate::host::{Side, StreamId};
use crate::http::Reply;
use crate::limit::PreflightGuard;
use crate::request::Request;
use crate::worker::Parts;
pub(crate) use flow::Flow;
pub use flow::OriginGate;
use flow::Stage;

/// What the host does with the part of the stream that it just showed.
#[derive(Debug)]
pub enum Step {
    Continue,
    /// Until the worker returns a [`Resolution`] for the stream.
    Pause,
    Reply(Reply),
}

/// Dropped when the stream ends.
pub struct Exchange {
    parts: Rc<Parts>,
    stream: StreamId,
    /// `None` for a request that no rule concerns.
    flow: Option<Rc<Flow>>,
    /// In place of a flow, for a request to the admin API, which meets no limit and no cache rule.
    session: Option<Rc<Session>>,
    /// For a CORS preflight that a limit left uncounted.
    preflight: Option<Box<PreflightGuard>>,
}

impl Exchange {
    pub(crate) fn new(parts: Rc<Parts>, stream: StreamId) -> Self {
        Self { parts, stream, flow: None, session: None, preflight: None }
    }

    pub fn on_request_headers(&mut self, is_last: bool) -> Step {
        let Parts { config, runtime, limiter, cache, admin, .. } = &*self.parts;
        let headers = runtime.host().headers(self.stream, Side::Request);
        let request = Rc::new(Request::new(
            runtime.clone(),
            self.stream,
            headers,
            !is_last,
            config.client_ip,
        ));
        runtime.in_stream_callback(|| {
            if let Some((step, session)) = admin.as_ref().and_then(|admin| admin.begin(&request)) {
                self.session = session;
                return step;
            }
            self.preflight = limiter.guard_preflight(&request);
            let (admission, transaction) = (limiter.begin(&request), cache.begin(&request));
            if admission.is_none() && transaction.is_none() {
                return Step::Continue;
            }
            let flow = self.flow.insert(Flow::new(request, admission, transaction));
            if is_last && self.parts.requests.offer(|| flow.clone()) {
                runtime.wake_soon();
                return Step::Pause;
            }
            flow.await_verdict(&self.parts, flow.clone().admit())
        })
    }

    pub fn on_request_body(&self, size: usize, is_last: bool) -> Step {
        self.admin_step(|session| session.on_request_body(size, is_last))
            .unwrap_or_else(|| self.step(|flow| flow.on_request_body(&self.parts, size, is_last)))
    }

    pub fn on_request_trailers(&self) -> Step {
        self.admin_step(|session| session.on_request_body(0, true))
            .unwrap_or_else(|| self.step(|flow| flow.end_body(&self.parts)))
    }

    pub fn on_response_headers(&self, is_last: bool) -> Step {
        self.preflight.iter().for_each(|guard| guard.on_response_headers(is_last));
        self.admin_step(|session| session.on_response_headers()).unwrap_or_else(|| {
            self.step(|flow| {
                let step = flow.on_response_headers(is_last);
                if flow.stage.get() == Stage::HoldingBody {
                    self.parts
                        .runtime
                        .spawn(flow.clone().decide_if_body_is_lost(self.parts.clone()));
                }
                if flow.stage.get() == Stage::Forwarded
                    && let Some(shadow_wait) = flow.take_shadow_wait()
                {
                    let (flow, parts) = (flow.clone(), self.parts.clone());
                    self.parts.runtime.spawn(async move {
                        shadow_wait.await;
                        parts.decided.borrow_mut().push_back((flow, None));
                    });
                    return Step::Pause;
                }
                // Only now: Envoy frees paused headers if the origin breaks off meanwhile.
                let may_wait = flow.stage.get() == Stage::Forwarded && !flow.request.has_body;
                if may_wait && self.parts.responses.offer(|| flow.clone()) {
                    self.parts.runtime.wake_soon();
                    return Step::Pause;
                }
                step
            })
        })
    }

    pub fn on_response_body(&self, size: usize, is_last: bool) -> Step {
        self.preflight.iter().for_each(|guard| guard.on_response_body(size));
        self.step(|flow| {
            flow.transaction
                .iter()
                .for_each(|transaction| transaction.on_response_body(size, is_last));
            let admission = flow.admission.iter().filter(|_| flow.stage.get() == Stage::Forwarded);
            admission.for_each(|admission| admission.on_response_body(size, is_last));
            Step::Continue
        })
    }

    pub fn on_response_trailers(&self) -> Step {
        self.when_forwarded(|flow| {
            flow.admission.iter().for_each(|admission| admission.on_response_trailers());
            flow.transaction.iter().for_each(Transaction::on_response_trailers);
        })
    }

    fn admin_step(&self, callback: impl FnOnce(&Rc<Session>) -> Step) -> Option<Step> {
        let session = self.session.as_ref()?;
        Some(self.parts.runtime.in_stream_callback(|| callback(session)))
    }

    /// The stream is over, and Envoy shows its request's headers as they were sent on.
    pub fn on_log(&self) -> Step {
        self.step(|flow| {
            flow.admission.iter().for_each(|admission| admission.on_log());
            let transaction = flow.transaction.iter();
            transaction
                .filter(|_| flow.stage.get() == Stage::Forwarded)
                .for_each(Transaction::on_log);
            Step::Continue
        })
    }

    fn step(&self, callback: impl FnOnce(&Rc<Flow>) -> Step) -> Step {
        self.flow
            .as_ref()
            .map_or(Step::Continue, |flow| self.parts.runtime.in_stream_callback(|| callback(flow)))
    }

    fn when_forwarded(&self, observe: impl FnOnce(&Flow)) -> Step {
        self.step(|flow| {
            if flow.stage.get() == Stage::Forwarded {
                observe(flow);
            }
            Step::Continue
        })
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some(session) = &self.session {
            session.close();
        }
        if let Some(flow) = self.flow.take() {
            flow.stage.set(Stage::Over);
            self.parts.runtime.in_stream_callback(|| drop(flow));
        }
    }
}
