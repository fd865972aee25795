//! Steady traffic through two gateways with Weir's default timeouts, while something breaks.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use weir_tests::*;

pub const CONFIG: &str = "
limits:
  - {name: strict, match: {path: /strict}, key: ['header:x-user'], rate: 5/s, on_failure: closed}
  - {name: lenient, match: {path_prefix: /pages/}, key: ['header:x-user'], rate: 1000/s, on_failure: open}
cache:
  local_ttl: 100ms
  rules: [{name: pages, match: {path_prefix: /pages/}}]
";
/// The strict limit's rate a second, and so its burst.
const RATE: u32 = 5;
pub const TIMEOUT: Duration = Duration::from_millis(100);
/// Enough to reach every shard. Each sends at twice the strict limit, alternating between the gateways.
const USERS: usize = 15;
const PER_SECOND: u32 = 2 * RATE * USERS as u32;
/// More requests than are sent while a denial is remembered, so that Redis decided for every user.
const A_WHILE: usize = 5 * USERS;

/// What a fault may do to the counters in Redis.
#[derive(Clone, Copy)]
pub enum Counters {
    Kept,
    /// A bucket that Redis forgets is full again, which admits one burst more.
    MayBeLost,
    /// Two primaries each keep a bucket until every gateway has left the old one, within about a second.
    MayBeSplit,
}

pub struct Drill<'a> {
    fleet: &'a Fleet,
    admitted_before: usize,
    strict: Steady,
    pages: Steady,
}

pub fn fleet(redis: RedisSetup) -> FleetSetup {
    let page =
        |request: &Request| Reply::ok(request.path.clone()).cache_control("public, max-age=600");
    Fleet::new(CONFIG).gateways(2).redis(redis).default_timeouts().origin(page)
}

fn is_decided(record: &Record) -> bool {
    [200, 429].contains(&record.status())
}

/// How many requests under the strict limit have reached the origin.
fn admitted(fleet: &Fleet) -> usize {
    fleet.origin().seen().iter().filter(|request| request.path == "/strict").count()
}

/// A few pages that are asked for again and again, between others that are new.
fn page(index: usize) -> String {
    format!("/pages/{}", if index.is_multiple_of(5) { index } else { index % 7 })
}

impl<'a> Drill<'a> {
    /// Starts the traffic, and waits until all is well and the buckets are empty.
    pub fn start(fleet: &'a Fleet) -> Self {
        let drill = Self::start_blind(fleet);
        drill.strict.wait_for_run("the limit bites", 1, |record| record.status() == 429);
        drill.carry_on();
        drill
    }

    pub fn start_blind(fleet: &'a Fleet) -> Self {
        let users =
            |path| fleet.get(path).each(|call, index| call.user((index % USERS).to_string()));
        let pages = users("/").each(|call, index| call.path(page(index)));
        Self {
            fleet,
            admitted_before: admitted(fleet),
            strict: users("/strict").steadily(PER_SECOND),
            pages: pages.steadily(PER_SECOND / 3),
        }
    }

    /// Waits until Redis has decided every request for a while.
    #[track_caller]
    pub fn carry_on(&self) {
        self.strict.wait_for_run("Redis decides every request", A_WHILE, is_decided);
    }

    /// Waits until the fault is felt, and lets it last a while longer.
    #[track_caller]
    pub fn feel_it(&self) {
        self.strict.wait_for_run("a request fails", 1, |record| record.status() == 503);
        self.strict
            .wait_for_run("every request is answered", 2 * A_WHILE, |record| record.status() != 0);
    }

    /// Waits for recovery, checks every response, and records the figures. `since` is when the cause was
    /// removed or, where Redis must heal itself, when it struck.
    #[track_caller]
    pub fn finish(self, fault: &'static str, since: Instant, counters: Counters) -> Figures {
        self.carry_on();
        let mut fresh = (0..).map(|number| self.fleet.get(&format!("/pages/fresh-{number}")));
        eventually("one gateway's fill is the other's hit again", || {
            let call = fresh.next().unwrap();
            !call.clone().gateway(0).send().is_hit() && call.gateway(1).send().is_hit()
        });
        let (strict, pages) = (self.strict.stop(), self.pages.stop());
        for record in pages.iter() {
            let is_right =
                record.outcome.as_ref().is_ok_and(|response| response.body == page(record.index));
            assert!(is_right, "a page behind an open limit went wrong: {record:?}");
        }
        let failed: Vec<_> = strict.iter().filter(|record| !is_decided(record)).collect();
        assert!(
            failed.iter().all(|record| record.status() == 503),
            "{:?}",
            failed.iter().find(|record| record.status() != 503)
        );
        assert_eq!(admitted(self.fleet) - self.admitted_before, strict.with_status(200));

        let excess =
            |user| strict.only(|record| record.index % USERS == user).excess(RATE, RATE, TIMEOUT);
        let figures = Figures {
            requests: strict.len(),
            failed: failed.len(),
            slowest: strict.iter().map(Record::latency).max().unwrap(),
            recovery: failed
                .last()
                .map_or(Duration::ZERO, |last| last.answered.saturating_duration_since(since)),
            above_limit: (0..USERS).map(excess).max().unwrap(),
        };
        figures.record(fault);
        let allowed = match counters {
            Counters::Kept => 0,
            Counters::MayBeLost => RATE as usize,
            Counters::MayBeSplit => 2 * RATE as usize,
        };
        assert!(
            figures.above_limit <= allowed,
            "a user got {} above the limit",
            figures.above_limit
        );
        figures
    }
}

/// Kills, freezes or cuts off a primary with `strike`, waits for a replica to take over, and brings it back.
pub fn lose_a_primary(
    redis: RedisSetup,
    fault: &'static str,
    strike: fn(&RedisNode),
    revive: fn(&RedisNode),
) {
    let fleet = fleet(redis).start();
    let (drill, primary) = (Drill::start(&fleet), fleet.redis().node(0));
    fleet.redis().detect_failures_quickly();
    let struck = Instant::now();
    strike(primary);
    drill.feel_it();
    drill.carry_on();
    fleet.redis().detect_failures_slowly();
    revive(primary);
    drill.carry_on();
    drill.finish(fault, struck, Counters::MayBeLost);
}

/// About the requests under a `closed` limit.
pub struct Figures {
    pub requests: usize,
    pub failed: usize,
    pub slowest: Duration,
    /// Until the last failure.
    pub recovery: Duration,
    /// The most for any one subject, in any interval.
    pub above_limit: usize,
}

impl Figures {
    pub fn record(&self, fault: &'static str) {
        static ROWS: Mutex<BTreeMap<&str, Vec<String>>> = Mutex::new(BTreeMap::new());
        let thread = std::thread::current();
        let test = thread.name().unwrap().rsplit("::").next().unwrap();
        let row = vec![
            fault.to_owned(),
            format!("`{test}`"),
            format!("{} of {}", self.failed, self.requests),
            format!("{} ms", self.slowest.as_millis()),
            format!("{:.2} s", self.recovery.as_secs_f64()),
            self.above_limit.to_string(),
        ];
        let mut rows = ROWS.lock().unwrap();
        rows.insert(fault, row);
        let headings = ["Fault", "Test", "Failed", "Slowest reply", "Recovery", "Above the limit"];
        let dir = lab::checkout().join("target/faults");
        fs::create_dir_all(&dir).unwrap();
        fs::write(
            dir.join(concat!(env!("CARGO_CRATE_NAME"), ".md")),
            table(&headings, 2, rows.values().cloned()),
        )
        .unwrap();
    }
}
