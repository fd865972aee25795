//! Mixed traffic and reloads for minutes on end: Envoy's memory must level off, and Redis must end empty.

use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::Parser;
use weir_tests::volume::{Keys, Load, Nginx, Size, Traffic};
use weir_tests::{Fleet, json, table};

/// The length of one run of wrk. An old configuration drains for longer, so that no connection is cut.
const BURST_SECONDS: u32 = 2;
const DRAIN: [&str; 2] = ["--drain-time-s", "4"];
/// How far the peak of the last quarter may lie above that of the second.
const MAX_GROWTH: f64 = 1.15;
/// No key of this configuration should have longer to live.
const MAX_TTL: Duration = Duration::from_secs(300);
/// The one key that outlives the traffic, by a week.
const PURGE_LOG: &str = "weir:c1:purges";
const MIB: u64 = 1 << 20;

/// Soaks one gateway of two workers in mixed traffic and reloads.
#[derive(Parser)]
#[command(bin_name = "./build.sh soak")]
struct Options {
    /// How many distinct subjects to send
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    subjects: u64,
    /// How often to reload the configuration meanwhile
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u64).range(8..))]
    reloads: u64,
    /// Give up, and fail, if the traffic takes longer than this
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u64).range(1..=1440))]
    minutes: u64,
}

fn config(version: u64) -> String {
    let limit = |name, fields| {
        format!("{{name: {name}, key: ['header:x-user'], on_failure: closed, {fields}}}")
    };
    let limits = [
        limit("bucket", format!("rate: {}/s", 1_000_000 + version)),
        limit("window", "algorithm: sliding_window, rate: 1000000/2s".into()),
        limit(
            "slots",
            "match: {path_prefix: /64KiB/}, algorithm: concurrency, max: 1000, slot_ttl: 5s".into(),
        ),
        limit("scarce", "match: {path_prefix: /1MiB/}, algorithm: sliding_log, rate: 10/s".into()),
    ];
    format!("{{limits: [{}], cache: {{rules: [{{name: all, max_ttl: 3s}}]}}}}", limits.join(", "))
}

/// One kind of traffic, and its totals so far.
struct Flow {
    name: &'static str,
    load: Load,
    is_denied: bool,
    runs: Mutex<Vec<Traffic>>,
}

impl Flow {
    fn total(&self, field: fn(&Traffic) -> u64) -> u64 {
        self.runs.lock().unwrap().iter().map(field).sum()
    }
}

fn flows() -> [Flow; 4] {
    let flow = |name, load: Load, connections, is_denied| Flow {
        name,
        load: load.connections(connections),
        is_denied,
        runs: Mutex::default(),
    };
    [
        flow("New subjects", Load::users(Keys::Unique), 64, false),
        flow("Popular pages", Load::pages(Keys::Zipf(10_000), Size::Small), 8, false),
        flow("New pages, with a slot each", Load::pages(Keys::Unique, Size::Medium), 1, false),
        flow("A denied flood", Load::pages(Keys::InTurn(1), Size::Large), 2, true),
    ]
}

fn main() -> ExitCode {
    let (options, origin, flows) = (Options::parse(), Nginx::origin(), flows());
    let fleet = Fleet::new(config(0))
        .workers(2)
        .upstream(origin.address())
        // The cache would keep a page that has a validator for ten more minutes.
        .edit(|bootstrap| {
            let validators = json!(["etag", "last-modified"]);
            bootstrap.virtual_host(|host| host["response_headers_to_remove"] = validators.clone());
        })
        .reloadable()
        .envoy_args(&DRAIN)
        .start();
    let (start, is_over) = (Instant::now(), AtomicBool::new(false));
    let has_time = || start.elapsed() < Duration::from_secs(options.minutes * 60);
    let memory = std::thread::scope(|scope| {
        for flow in &flows {
            scope.spawn(|| {
                while has_time() && !is_over.load(Ordering::Relaxed) {
                    let traffic = flow.load.run(fleet.gateway(0).address(), BURST_SECONDS);
                    flow.runs.lock().unwrap().push(traffic);
                }
            });
        }
        let reloads = scope.spawn(|| reload(&fleet, &options, &flows[0], has_time)).join();
        is_over.store(true, Ordering::Relaxed);
        reloads.expect("every reload is accepted")
    });

    let mut faults = Vec::new();
    let row = |flow: &Flow| {
        let [requests, refused, broken] = [
            flow.total(|run| run.requests),
            flow.total(|run| run.refused),
            flow.total(|run| run.broken),
        ];
        if broken > 0 || (refused > 0) != flow.is_denied {
            faults.push(format!("{}: {refused} refused and {broken} broken", flow.name));
        }
        vec![flow.name.to_owned(), requests.to_string(), refused.to_string(), broken.to_string()]
    };
    println!(
        "\n{}",
        table(&["Traffic", "Requests", "Refused", "Broken"], 1, flows.iter().map(row))
    );
    println!("{} reloads in {} s.", memory.len(), start.elapsed().as_secs());
    if memory.len() as u64 == options.reloads {
        faults.extend(check_memory(&memory));
    } else {
        faults.push(format!("not done within {} minutes", options.minutes));
    }
    faults.extend(check_that_redis_empties(&fleet));
    faults.iter().for_each(|fault| eprintln!("error: {fault}"));
    if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Spreads the reloads evenly over the subjects, and gives Envoy's memory after each.
fn reload(
    fleet: &Fleet,
    options: &Options,
    subjects: &Flow,
    has_time: impl Fn() -> bool,
) -> Vec<u64> {
    let mut memory = Vec::new();
    while (memory.len() as u64) < options.reloads && has_time() {
        let (version, sent) = (memory.len() as u64 + 1, subjects.total(|run| run.requests));
        // Even spacing keeps the same number of old configurations draining throughout.
        std::thread::sleep(Duration::from_millis(250));
        if sent >= options.subjects * version / options.reloads {
            fleet.reload(config(version));
            memory.push(fleet.gateway(0).process().memory());
            if version.is_multiple_of(10) {
                println!(
                    "reload {version}: {sent} subjects, Envoy at {} MiB",
                    memory[memory.len() - 1] / MIB
                );
            }
        }
    }
    memory
}

fn check_memory(memory: &[u64]) -> Option<String> {
    let peak = |quarter: usize| {
        memory[quarter * memory.len() / 4..(quarter + 1) * memory.len() / 4].iter().max().unwrap()
            / MIB
    };
    let peaks = [0, 1, 2, 3].map(peak);
    println!("Envoy's peak memory in each quarter: {peaks:?} MiB.");
    (peaks[3] as f64 > peaks[1] as f64 * MAX_GROWTH)
        .then(|| "Envoy's memory does not level off".to_owned())
}

fn check_that_redis_empties(fleet: &Fleet) -> Option<String> {
    let (redis, start) = (fleet.redis(), Instant::now());
    let keys_at_first: u64 = redis.command(&["DBSIZE"]);
    if redis.command::<i64>(&["TTL", PURGE_LOG]) == -1 {
        return Some("the purge log has no TTL".to_owned());
    }
    let others =
        || Vec::from_iter(redis.keys().into_iter().filter(|key| key != PURGE_LOG.as_bytes()));
    while !others().is_empty() && start.elapsed() < MAX_TTL {
        std::thread::sleep(Duration::from_secs(1));
    }
    let left = others();
    println!(
        "Redis went from {keys_at_first} keys to its purge log and {} others in {} s.",
        left.len(),
        start.elapsed().as_secs()
    );
    left.first().map(|key| format!("Redis still holds {}", String::from_utf8_lossy(key)))
}
