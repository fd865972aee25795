//! A single-threaded executor with timers and callouts, driven by the host's callbacks.

mod executor;
mod metric;
mod sampler;
mod throttle;
mod timers;

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use futures_channel::oneshot;
use futures_util::future::{Either, select};

use crate::host::{CallError, CallId, Callout, CalloutResponse, Host, MetricKind, Version};
use crate::time::{Instant, UnixTime};
use executor::Executor;
pub use metric::Metric;
pub use sampler::Sampler;
use throttle::Throttle;
use timers::Timers;

type CallResult = Result<CalloutResponse, CallError>;

/// Each failed swap means that another worker succeeded, so this many in a row do not happen.
const MAX_SWAPS: usize = 1000;

pub struct Runtime {
    host: Rc<dyn Host>,
    executor: Executor,
    /// How many of the tasks never end.
    repeating: Cell<usize>,
    timers: Timers,
    calls: RefCell<HashMap<CallId, oneshot::Sender<CallResult>>>,
    /// Read at most once per callback, since every host call costs.
    now: Cell<Option<Instant>>,
    last_read: Cell<Instant>,
    wake_requested: Cell<bool>,
    alarm: Cell<Option<Instant>>,
    nonce: [u8; 12],
    serial: Cell<u64>,
    rng: RefCell<fastrand::Rng>,
    throttle: Throttle,
}

impl Runtime {
    pub fn new(host: Rc<dyn Host>) -> Rc<Self> {
        let [nonce @ .., _, _, _, _] = host.entropy().to_le_bytes();
        Rc::new(Self {
            rng: RefCell::new(fastrand::Rng::with_seed(host.entropy() as u64)),
            host,
            executor: Executor::default(),
            repeating: Cell::new(0),
            timers: Timers::default(),
            calls: RefCell::default(),
            now: Cell::new(None),
            last_read: Cell::default(),
            wake_requested: Cell::new(false),
            alarm: Cell::new(None),
            nonce,
            serial: Cell::new(0),
            throttle: Throttle::default(),
        })
    }

    pub fn host(&self) -> &dyn Host {
        &*self.host
    }

    pub fn now(&self) -> Instant {
        let now = self.now.get().unwrap_or_else(|| self.host.now());
        self.now.set(Some(now));
        self.last_read.set(now);
        now
    }

    /// The time when the clock was last read. It costs no host call.
    pub fn lately(&self) -> Instant {
        self.last_read.get()
    }

    pub fn wall_clock(&self) -> UnixTime {
        self.host.wall_clock()
    }

    /// Fast and predictable: for jitter and sampling, not for secrets.
    pub fn random(&self) -> u64 {
        self.rng.borrow_mut().u64(..)
    }

    /// Random bytes that tell this worker from every other in the fleet.
    pub fn nonce(&self) -> &[u8; 12] {
        &self.nonce
    }

    /// A number that this worker never gives out twice. With the nonce, it is an operation ID.
    pub fn next_serial(&self) -> u64 {
        self.serial.set(self.serial.get() + 1);
        self.serial.get()
    }

    /// Runs `task` to its end. Tasks are not cancelled, so each must bound its own waits.
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.executor.spawn(Box::pin(task));
    }

    /// Starts `task` after `delay`, or in an earlier callback. For a new runtime, which may get no request.
    pub fn spawn_after(&self, delay: Duration, task: impl Future<Output = ()> + 'static) {
        self.spawn(task);
        self.host.set_alarm(Some(delay));
    }

    /// Runs `chore` now and after each `period`. That alone does not keep a replaced worker alive.
    pub fn repeat(self: &Rc<Self>, period: Duration, mut chore: impl FnMut() + 'static) {
        self.repeating.set(self.repeating.get() + 1);
        let runtime = self.clone();
        self.spawn(async move {
            loop {
                chore();
                runtime.sleep(period).await;
            }
        });
    }

    /// Waits until the streams of this turn of the event loop have all had their say.
    pub async fn end_of_turn(&self) {
        self.executor.idle().await;
    }

    pub async fn sleep_until(&self, deadline: Instant) {
        self.timers.sleep_until(deadline, self).await;
    }

    pub async fn sleep(&self, duration: Duration) {
        self.sleep_until(self.now() + duration).await;
    }

    /// `None` if the deadline came first.
    pub async fn timeout_at<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        match select(pin!(work), self.timers.sleep_until(deadline, self)).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    pub async fn call(&self, callout: Callout<'_>) -> CallResult {
        // A callout made inside a stream's callback would lose its reply if that stream ended.
        if !self.executor.is_running() {
            self.end_of_turn().await;
        }
        let id = self.host.call(&callout)?;
        let (sender, receiver) = oneshot::channel();
        self.calls.borrow_mut().insert(id, sender);
        receiver.await.unwrap_or(Err(CallError::Reset))
    }

    /// Atomically changes a value that all workers share. `change` gets the present value (empty if
    /// there is none) and returns the new one, if any, with its result. It may run more than once.
    pub fn update_shared<T>(
        &self,
        key: &str,
        mut change: impl FnMut(Vec<u8>) -> (Option<Vec<u8>>, T),
    ) -> Option<T> {
        (0..MAX_SWAPS).find_map(|_| {
            let (value, version): (Option<Vec<u8>>, Option<Version>) =
                self.host.shared(key).unzip();
            let (changed, result) = change(value.unwrap_or_default());
            changed
                .is_none_or(|value| self.host.swap_shared(key, &value, version))
                .then_some(result)
        })
    }

    /// `name` is `tag.value.….metric`; the prefix `weir.` is added.
    pub fn counter(&self, name: String) -> Metric {
        Metric::new(self.host.clone(), MetricKind::Counter, name)
    }

    pub fn gauge(&self, name: String) -> Metric {
        Metric::new(self.host.clone(), MetricKind::Gauge, name)
    }

    pub fn histogram(&self, name: String) -> Metric {
        Metric::new(self.host.clone(), MetricKind::Histogram, name)
    }

    /// Logs a warning, at most once in ten seconds per `topic`. Topics must be few.
    pub fn warn(&self, topic: &str, message: impl FnOnce() -> String) {
        match self.throttle.admit(topic, self.now()) {
            None => {}
            Some(0) => log::warn!("{}", message()),
            Some(skipped) => log::warn!("{} (and {skipped} more like it)", message()),
        }
    }

    /// Brackets a callback of a stream. Work that it left behind runs at the end of the turn.
    pub(crate) fn in_stream_callback<T>(&self, callback: impl FnOnce() -> T) -> T {
        let result = callback();
        self.now.set(None);
        if self.executor.has_work() {
            self.wake_soon();
        }
        result
    }

    pub(crate) fn wake_soon(&self) {
        if !self.wake_requested.replace(true) {
            self.host.wake_soon();
        }
    }

    pub(crate) fn finish_call(&self, id: CallId, result: CallResult) {
        if let Some(sender) = self.calls.borrow_mut().remove(&id) {
            let _ = sender.send(result);
        }
    }

    pub(crate) fn forget_wake(&self) {
        self.wake_requested.set(false);
    }

    /// Runs every task that can make progress. Only for callbacks that belong to no stream.
    pub(crate) fn run(&self, alarm_rang: bool) {
        // Replies that have arrived come before timeouts that have passed.
        self.executor.run();
        self.timers.fire(self.now());
        self.executor.run();

        let next = self.timers.next_deadline();
        if alarm_rang || next.is_some_and(|next| self.alarm.get().is_none_or(|alarm| next < alarm))
        {
            self.alarm.set(next);
            self.host.set_alarm(next.map(|next| next - self.now()));
        }
        self.now.set(None);
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.executor.task_count() <= self.repeating.get()
    }

    /// Tasks hold the runtime, so they must be dropped for it to be freed.
    pub(crate) fn shut_down(&self) {
        self.executor.clear();
    }
}
