//! A fleet in one thread, on virtual time: the real core and the real Lua, with Envoy, the network
//! and the origin simulated. Everything that happens follows from one seed.

mod host;
mod network;
mod redis;
mod route;
mod visit;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value as Json;
use weir_core::config::Config;
use weir_core::host::{CallId, StreamId};
use weir_core::http::Headers;
use weir_core::time::{UnixTime, micros};
use weir_core::worker::{Resolution, Worker};

use crate::seeds::{Draw, ms};
use host::{Effect, Process, SimulatedHost};
pub use network::{Fate, Loss, Network, network};
pub use redis::Server;
use redis::VirtualRedis;
pub use route::{AppendAction, Route};
use visit::Live;
pub use visit::{Answer, Request, Visit, admin_config, text};

/// 2027-03-15T10:00:00Z
pub const START: UnixTime = UnixTime::from_micros(1_805_104_800_000_000);
/// With many more, Envoy's stack overflows.
const MAX_RESOLUTIONS: usize = 128;

type Event = Box<dyn FnOnce(&mut World)>;
type Origin = Box<dyn FnMut(&mut Rng, UnixTime, &Headers) -> Answer>;

pub struct World {
    pub rng: Rng,
    pub config: Json,
    pub redis: VirtualRedis,
    pub network: Network,
    pub origin: Origin,
    pub route: Route,
    pub visits: Vec<Visit>,
    /// Each gateway that has crashed, and when.
    crashes: Vec<(usize, UnixTime)>,
    clock: Rc<Cell<UnixTime>>,
    events: BTreeMap<(UnixTime, u64), Event>,
    events_so_far: u64,
    live: BTreeMap<usize, Live>,
    gateways: Vec<Gateway>,
    threads: Vec<Thread>,
}

struct Gateway {
    process: Rc<Process>,
    /// Those that take new requests.
    threads: Vec<usize>,
}

/// One worker under one configuration.
struct Thread {
    gateway: usize,
    host: Rc<SimulatedHost>,
    /// `None` after a crash.
    worker: Option<Worker>,
    calls: HashSet<CallId>,
    alarms_so_far: u64,
}

impl World {
    /// With no gateway yet, a network that takes no time, and an origin that answers as it is asked to.
    pub fn new(server: &Rc<Server>, rng: Rng, shards: usize, config: Json) -> Self {
        Self {
            rng,
            config,
            redis: VirtualRedis::new(server, shards),
            network: Box::new(|_, _| Fate::instant()),
            origin: Box::new(|_, _, request| Answer::as_asked(request)),
            route: Route::default(),
            visits: Vec::new(),
            crashes: Vec::new(),
            clock: Rc::new(Cell::new(START)),
            events: BTreeMap::new(),
            events_so_far: 0,
            live: BTreeMap::new(),
            gateways: Vec::new(),
            threads: Vec::new(),
        }
    }

    pub fn now(&self) -> UnixTime {
        self.clock.get()
    }

    pub fn after(&mut self, delay: Duration, event: impl FnOnce(&mut Self) + 'static) {
        self.events_so_far += 1;
        self.events.insert((self.now() + delay, self.events_so_far), Box::new(event));
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now() + duration;
        self.run_until(|world| world.events.keys().next().is_none_or(|(time, _)| *time > end));
        self.clock.set(end);
    }

    pub fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            let ((time, _), event) = self.events.pop_first().expect("nothing more will happen");
            self.clock.set(time);
            event(self);
        }
    }

    /// `skew` is how far its wall clock is ahead, in microseconds.
    pub fn add_gateway(&mut self, workers: usize, skew: i64) {
        let process = self.boot(skew);
        self.gateways.push(Gateway { process, threads: vec![0; workers] });
        self.reload(self.gateways.len() - 1);
    }

    /// Any gateway, and any of its workers.
    pub fn any_worker(&mut self) -> (usize, usize) {
        let gateway = self.rng.usize(..self.gateways.len());
        (gateway, self.rng.usize(..self.gateways[gateway].threads.len()))
    }

    /// New workers take over, while the old ones finish what they have.
    pub fn reload(&mut self, gateway: usize) {
        let Gateway { process, threads } = &mut self.gateways[gateway];
        for thread in threads {
            let host = SimulatedHost::new(process.clone(), self.rng.fork());
            let config = Config::from_value(self.config.clone())
                .unwrap_or_else(|error| panic!("{error} in {}", self.config));
            let worker = Some(Worker::new(host.clone(), config));
            *thread = self.threads.len();
            self.threads.push(Thread {
                gateway,
                host,
                worker,
                calls: HashSet::new(),
                alarms_so_far: 0,
            });
        }
        self.gateways[gateway]
            .threads
            .clone()
            .into_iter()
            .for_each(|thread| self.take_effects(thread));
    }

    /// The gateway dies without a word, and starts again.
    pub fn crash(&mut self, gateway: usize) {
        self.crashes.push((gateway, self.now()));
        let threads = self.threads.iter_mut().filter(|thread| thread.gateway == gateway);
        let workers: Vec<_> = threads.map(|thread| thread.worker.take()).collect();
        let mut visits: Vec<_> = self.live.keys().copied().collect();
        visits.retain(|visit| self.visits[*visit].gateway == gateway);
        visits.into_iter().for_each(|visit| self.end(visit));
        drop(workers);
        self.gateways[gateway].process = self.boot(self.gateways[gateway].process.skew);
        self.reload(gateway);
    }

    pub fn crashed(&self, gateway: usize, from: UnixTime, to: UnixTime) -> bool {
        self.crashes.iter().any(|(which, time)| *which == gateway && (from..=to).contains(time))
    }

    pub fn assert_repeated_by(self, run_again: impl FnOnce() -> Self) {
        let again = run_again().visits;
        assert_eq!(self.visits.iter().zip(&again).find(|(one, other)| one != other), None);
    }

    /// No request is left hanging, no task runs for ever and no key lasts for ever.
    pub fn assert_at_rest(&mut self) {
        let hanging = self.live.keys().next().map(|visit| &self.visits[*visit]);
        assert_eq!(hanging, None, "this request hangs");
        let deadline = self.now() + ms(5000);
        for thread in 0..self.threads.len() {
            // Its regular chores may be under way.
            let is_idle =
                |world: &Self| world.threads[thread].worker.as_ref().is_none_or(Worker::is_idle);
            self.run_until(|world| is_idle(world) || world.now() > deadline);
            assert!(is_idle(self), "a worker still has work");
        }
        self.redis.assert_every_key_expires();
    }

    fn boot(&mut self, skew: i64) -> Rc<Process> {
        let booted = self.now() - ms(self.rng.u64(..1 << 30));
        Rc::new(Process {
            clock: self.clock.clone(),
            booted,
            skew,
            has_refresh_listener: self.rng.percent(75),
            shared: RefCell::default(),
        })
    }

    fn ask_origin(&mut self, request: &Headers) -> Answer {
        (self.origin)(&mut self.rng, self.clock.get(), request)
    }

    fn root_callback(
        &mut self,
        thread: usize,
        callback: impl FnOnce(&Worker) -> Vec<(StreamId, Resolution)>,
    ) {
        let Some(resolutions) = self.threads[thread].worker.as_ref().map(callback) else { return };
        assert!(resolutions.len() <= MAX_RESOLUTIONS, "Envoy would crash: too many at once");
        self.take_effects(thread);
        resolutions.into_iter().for_each(|(stream, resolution)| self.resolve(stream, resolution));
    }

    fn stream_callback<T>(&mut self, thread: usize, callback: impl FnOnce() -> T) -> T {
        self.threads[thread].host.is_in_stream_callback.set(true);
        let result = callback();
        self.threads[thread].host.is_in_stream_callback.set(false);
        self.take_effects(thread);
        result
    }

    fn take_effects(&mut self, thread: usize) {
        for effect in self.threads[thread].host.effects.take() {
            match effect {
                Effect::Wake => {
                    self.after(Duration::ZERO, move |world| {
                        world.root_callback(thread, Worker::run)
                    });
                }
                Effect::Alarm(delay) => self.set_alarm(thread, delay),
                Effect::Call(call) => self.dispatch(thread, call),
            }
        }
    }

    fn set_alarm(&mut self, thread: usize, delay: Option<Duration>) {
        self.threads[thread].alarms_so_far += 1;
        let (Some(delay), alarm) = (delay, self.threads[thread].alarms_so_far) else { return };
        // Envoy's timers count whole milliseconds.
        self.after(ms(micros(delay).div_ceil(1000).max(1)), move |world| {
            if world.threads[thread].alarms_so_far == alarm {
                world.root_callback(thread, Worker::on_alarm);
            }
        });
    }
}
