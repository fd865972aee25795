//! A contestant at work: how it is warmed up, timed and checked.

use std::time::Duration;

use weir_tests::lab::Process;
use weir_tests::volume::{Load, Nginx, Traffic};
use weir_tests::{Call, poll};

use crate::contestant::{Contestant, Outcome};
use crate::stack::Stack;
use crate::workloads::Workload;

/// One timed run.
pub struct Sample {
    pub traffic: Traffic,
    /// Summed over the contestant's processes, as is memory.
    pub cpu: Duration,
    pub memory: u64,
    pub redis_scripts: u64,
    /// Those that scripts call included.
    pub redis_commands: u64,
    /// How many of a flood it has let through, since it started.
    pub admitted: Option<u64>,
    pub fault: Option<String>,
}

pub struct Running<'a> {
    contestant: &'a Contestant,
    load: Load,
    stack: Stack,
    origin: Nginx,
    /// What the origin got before the load began.
    probes: u64,
}

impl<'a> Running<'a> {
    /// Starts it, checks a reply byte for byte, and warms it up.
    pub fn start(contestant: &'a Contestant, workload: &Workload) -> Self {
        let (origin, load) = (Nginx::origin(), workload.load);
        let stack = Stack::start(&contestant.server, workload, origin.address());
        let probe = Call::new(stack.address(), "GET", &load.size.path(0)).user("probe");
        let reply =
            poll("the first reply", || Some(probe.send()).filter(|reply| reply.status < 500));
        let has_headers = reply.header("x-ratelimit-remaining").is_some();
        assert!(
            reply.body == load.size.body() && has_headers == contestant.is_limiter,
            "{} gave {reply:?}",
            contestant.name
        );
        if contestant.outcome == Outcome::Hit {
            let pages = probe.each(move |call, index| call.path(load.size.path(index + 1)));
            // Twice, since a first fill may time out on its way to Redis.
            (0..2).for_each(|_| drop(pages.flood(load.key_count() as usize)));
        }
        let running = Self { contestant, load, stack, probes: origin.requests(), origin };
        running.measure(1);
        running
    }

    pub fn measure(&self, seconds: u32) -> Sample {
        let redis = self.stack.redis();
        let scripts = || redis.map_or(0, |redis| redis.calls("evalsha") + redis.calls("eval"));
        let commands = || redis.map_or(0, |redis| redis.total("total_commands_processed"));
        let cpu = || self.stack.processes().map(Process::cpu_time).sum::<Duration>();
        let before = (self.origin.requests(), scripts(), commands(), cpu());
        let traffic = self.load.run(self.stack.address(), seconds);
        let (cpu, memory) = (cpu() - before.3, self.stack.processes().map(Process::memory).sum());
        let (redis_commands, redis_scripts) = (commands() - before.2, scripts() - before.1);
        let (proxied, ever_proxied) =
            (self.origin.requests() - before.0, self.origin.requests() - self.probes);
        let fault = self.check(&traffic, proxied, ever_proxied);
        if self.contestant.outcome == Outcome::Stored {
            redis.unwrap().on_primaries(&["FLUSHALL"]);
        }
        let admitted =
            matches!(self.contestant.outcome, Outcome::Denied { .. }).then_some(ever_proxied);
        Sample { traffic, cpu, memory, redis_scripts, redis_commands, admitted, fault }
    }

    fn check(&self, traffic: &Traffic, proxied: u64, ever_proxied: u64) -> Option<String> {
        let Traffic { requests, refused, broken, bytes, .. } = *traffic;
        let served = requests - refused;
        // A run ends with requests in flight.
        let is_about = |a: u64, b| a.abs_diff(b) <= 2 * u64::from(self.load.concurrency);
        let all_proxied = refused == 0 && is_about(proxied, requests);
        let is_right = match self.contestant.outcome {
            Outcome::Proxied => all_proxied,
            Outcome::Stored => {
                all_proxied && self.stack.redis().unwrap().total("used_memory") > bytes / 2
            }
            Outcome::Hit => refused == 0 && proxied == 0,
            Outcome::Denied { except, exact } => {
                let denials =
                    self.stack.fleet.as_ref().unwrap().stat("http.gateway.downstream_rq_4xx");
                (ever_proxied == except || !exact)
                    && is_about(served, proxied)
                    && denials >= refused
            }
        };
        let is_whole =
            requests > 0 && broken == 0 && bytes >= served * self.load.size.bytes() as u64;
        (!is_right || !is_whole).then(|| {
            format!("{requests} replies of {bytes} bytes, {refused} refused, {broken} broken, {proxied} from the origin ({ever_proxied} in all)")
        })
    }
}
