//! The admin API, and the background work that feeds it.

mod auth;
mod bloom;
mod body;
mod counters;
mod explain;
mod overrides;
mod problem;
mod purge;
mod session;
mod shared;
mod status;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use crate::cache::Cache;
use crate::config::admin::{Call, Token};
use crate::config::{Config, Name};
use crate::exchange::Step;
use crate::host::StreamId;
use crate::http::{Headers, Reply, path};
use crate::limit::Limiter;
use crate::request::Request;
use crate::runtime::Runtime;
use crate::time::micros;
use crate::worker::Resolution;
pub use bloom::MAX_BLOOM_IDS;
pub use explain::explain_offline;
use overrides::Overrides;
use problem::Kind;
pub use problem::Problem;
pub use session::{HOLD_STATE, MAX_BODY, Session};
use status::Status;

/// How soon a worker learns what another of its process knows.
const TICK: Duration = Duration::from_millis(250);
const TICKS_PER_CHORE: u64 = 4;

type Outcome = Result<Value, Problem>;

pub struct Admin {
    runtime: Rc<Runtime>,
    config: Rc<Config>,
    limiter: Rc<Limiter>,
    cache: Rc<Cache>,
    /// The prefix, with one final slash.
    prefix: String,
    overrides: Overrides,
    status: Status,
    /// Set by the first request. Envoy's main thread gets none, and cannot reach Redis.
    is_awake: Cell<bool>,
    sessions: Cell<usize>,
    answered: RefCell<VecDeque<(Rc<Session>, Reply)>>,
}

impl Admin {
    /// `None` unless the configuration has `admin`.
    pub fn new(
        runtime: &Rc<Runtime>,
        config: &Rc<Config>,
        limiter: &Rc<Limiter>,
        cache: &Rc<Cache>,
    ) -> Option<Rc<Self>> {
        let (prefix, namespace) =
            (format!("{}/", config.admin.as_ref()?.root()), &config.namespace);
        let limits = limiter.client().filter(|_| !config.limits.is_empty());
        let status = Status::new(runtime, namespace, limits, cache.client());
        let (subjects, urls) = (status.subjects.clone(), status.urls.clone());
        limiter.observe_subjects(move |sighting| subjects.observe_subject(&sighting));
        cache.observe(move |subject| urls.observe_url(subject));
        Some(Rc::new(Self {
            prefix,
            runtime: runtime.clone(),
            config: config.clone(),
            limiter: limiter.clone(),
            cache: cache.clone(),
            overrides: Overrides::new(runtime, namespace, limits),
            status,
            is_awake: Cell::new(false),
            sessions: Cell::new(0),
            answered: RefCell::default(),
        }))
    }

    /// `None` for a request that is not for the API, which is nearly every one.
    pub fn begin(self: &Rc<Self>, request: &Request) -> Option<(Step, Option<Rc<Session>>)> {
        if !self.is_awake.replace(true) {
            self.wake();
        }
        // `//.weir/purge` is an easy slip, and would hand the token to the origin.
        let path = path::normalise(request.raw_path());
        let name = path.strip_prefix(&self.prefix)?.trim_end_matches('/');
        Some(match Session::open(self, request, name).map(Rc::new) {
            Ok(session) => (session.on_request_headers(request.has_body), Some(session)),
            Err(problem) => (Step::Reply(self.reply(Err(problem))), None),
        })
    }

    /// The next paused admin request whose answer is ready.
    pub fn next_answer(&self) -> Option<(StreamId, Resolution)> {
        let mut answered = std::iter::from_fn(|| self.answered.borrow_mut().pop_front());
        let (session, reply) = answered.find(|(session, _)| session.close())?;
        Some((session.stream, Resolution::Reply(reply)))
    }

    pub fn has_answers(&self) -> bool {
        !self.answered.borrow().is_empty()
    }

    /// Sessions hold the API, so they must be dropped for it to be freed.
    pub fn shut_down(&self) {
        drop(self.answered.take());
    }

    async fn perform(&self, call: Call, caller: &Name, body: &[u8]) -> Outcome {
        // The caller may just have set one through another worker.
        self.overrides.apply(&self.limiter);
        match call {
            Call::Purge => self.purge(body).await,
            Call::Bloom => self.load_bloom(caller, body).await,
            Call::Usage | Call::Reset | Call::Grant => {
                self.operate_counter(call, caller, body).await
            }
            Call::Override => self.change_overrides(caller, body).await,
            Call::Explain => {
                explain::explain(&self.config, &self.limiter, &self.cache, self.runtime.now(), body)
            }
            Call::Status => Ok(self.status.report(self.list_overrides()).await),
        }
    }

    fn tokens(&self) -> &[Token] {
        self.config.admin.as_ref().map_or(&[], |admin| &admin.tokens)
    }

    fn reply(&self, outcome: Outcome) -> Reply {
        let label = outcome.as_ref().map_or_else(|problem| problem.kind.outcome(), |_| "ok");
        self.runtime.counter(format!("outcome.{label}.admin_calls")).increment();
        let mut reply = match outcome {
            Ok(body) => Reply {
                status: 200,
                headers: Headers::from_iter([("content-type", "application/json")]),
                body: format!("{body}\n").into(),
                details: "weir_admin",
            },
            Err(problem) => {
                if matches!(problem.kind, Kind::Unauthorized | Kind::Forbidden) {
                    self.runtime.warn("admin", || format!("An admin call was refused: {problem}"));
                }
                problem.to_reply()
            }
        };
        reply.headers.push("cache-control", "no-store");
        // The API's version, which also tells its answers from the origin's and from Envoy's.
        reply.headers.push("weir-api", "1");
        reply
    }

    fn wake(self: &Rc<Self>) {
        self.overrides.apply(&self.limiter);
        let (admin, mut ticks) = (self.clone(), 0u64);
        self.runtime.repeat(TICK, move || {
            admin.overrides.apply(&admin.limiter);
            if admin.overrides.take_turn_to_poll() {
                let polling = admin.clone();
                admin.runtime.spawn(async move {
                    polling.overrides.poll().await;
                    polling.overrides.apply(&polling.limiter);
                });
            }
            if ticks.is_multiple_of(TICKS_PER_CHORE) {
                admin.status.start_chores(&admin.runtime);
            }
            ticks += 1;
        });
    }
}

/// In whole seconds, rounded up, so that a wait is never understated.
fn seconds(duration: Duration) -> u64 {
    micros(duration).div_ceil(1_000_000)
}
