//! One worker thread's state under one configuration.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use crate::admin::Admin;
use crate::cache::Cache;
use crate::config::Config;
use crate::exchange::{Exchange, Flow};
use crate::gathering::Gathering;
use crate::host::{CallError, CallId, CalloutResponse, Host, StreamId};
use crate::http::Reply;
use crate::limit::Limiter;
use crate::runtime::Runtime;

/// Envoy finishes each resumed stream by recursion, and a few hundred overflow its stack.
const MAX_RESOLUTIONS_PER_CALLBACK: usize = 64;

/// How a paused stream goes on.
#[derive(Debug)]
pub enum Resolution {
    /// Resumes the sides that were paused.
    Resume {
        request: bool,
        response: bool,
    },
    Reply(Reply),
}

pub struct Worker {
    parts: Rc<Parts>,
}

pub(crate) struct Parts {
    pub config: Rc<Config>,
    pub runtime: Rc<Runtime>,
    pub limiter: Rc<Limiter>,
    pub cache: Rc<Cache>,
    pub admin: Option<Rc<Admin>>,
    pub requests: Gathering<Rc<Flow>>,
    pub responses: Gathering<Rc<Flow>>,
    /// Paused streams whose wait is over, with the reply if Weir answers them.
    pub decided: RefCell<VecDeque<(Rc<Flow>, Option<Reply>)>>,
}

/// `run`, `on_alarm` and `on_call_response` must be called outside any stream's callback.
/// Each returns the streams to resume or answer before that callback returns.
impl Worker {
    pub fn new(host: Rc<dyn Host>, config: Config) -> Self {
        let (runtime, config) = (Runtime::new(host), Rc::new(config));
        let (limiter, cache) = (Limiter::new(&runtime, &config), Cache::new(&runtime, &config));
        let admin = Admin::new(&runtime, &config, &limiter, &cache);
        let (requests, responses, decided) =
            (Gathering::new(), Gathering::new(), RefCell::default());
        Self {
            parts: Rc::new(Parts {
                config,
                runtime,
                limiter,
                cache,
                admin,
                requests,
                responses,
                decided,
            }),
        }
    }

    pub fn begin(&self, stream: StreamId) -> Exchange {
        Exchange::new(self.parts.clone(), stream)
    }

    pub fn run(&self) -> Vec<(StreamId, Resolution)> {
        let Parts { runtime, requests, responses, decided, .. } = &*self.parts;
        runtime.forget_wake();
        decided.borrow_mut().extend(responses.take().into_iter().map(|flow| (flow, None)));
        requests.take().into_iter().for_each(|flow| flow.admit_paused(&self.parts));
        self.advance(false)
    }

    pub fn on_alarm(&self) -> Vec<(StreamId, Resolution)> {
        self.advance(true)
    }

    pub fn on_call_response(
        &self,
        call: CallId,
        result: Result<CalloutResponse, CallError>,
    ) -> Vec<(StreamId, Resolution)> {
        self.parts.runtime.finish_call(call, result);
        self.advance(false)
    }

    /// Whether dropping the worker would lose no refund, release or invalidation.
    pub fn is_idle(&self) -> bool {
        self.parts.runtime.is_idle()
    }

    fn advance(&self, alarm_rang: bool) -> Vec<(StreamId, Resolution)> {
        let Parts { runtime, admin, decided, .. } = &*self.parts;
        runtime.run(alarm_rang);
        runtime.in_stream_callback(|| {
            let next = std::iter::from_fn(|| decided.borrow_mut().pop_front());
            let resolved = next
                .filter_map(|(flow, reply)| flow.resolve(reply))
                .chain(std::iter::from_fn(|| admin.as_ref()?.next_answer()))
                .take(MAX_RESOLUTIONS_PER_CALLBACK)
                .collect();
            if !decided.borrow().is_empty() || admin.as_deref().is_some_and(Admin::has_answers) {
                runtime.wake_soon();
            }
            resolved
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        drop((self.parts.requests.take(), self.parts.responses.take(), self.parts.decided.take()));
        self.parts.admin.iter().for_each(|admin| admin.shut_down());
        self.parts.runtime.shut_down();
    }
}
