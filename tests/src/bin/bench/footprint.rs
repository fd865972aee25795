//! How much memory a subject takes in Redis, and a full local cache in the module.

use std::time::Duration;

use weir_tests::volume::{Keys, Load, Nginx, Size};
use weir_tests::{Fleet, Redis, eventually, json, poll, table};

use crate::report::Report;
use crate::targets::verdict;
use crate::workloads::{limit, limits};

pub const IN_REDIS: &str = "footprint/weir-token_bucket";
pub const IN_THE_MODULE: &str = "footprint/weir-local-cache";
const SUBJECTS: usize = 20_000;
const MAX_BYTES_PER_SUBJECT: u64 = 150;
const MIB: u64 = 1 << 20;
/// Bodies and `local_size`. Small bodies would take minutes to fill the default ten times.
const CACHES: [(Size, u64); 2] = [(Size::Small, 8 * MIB), (Size::Medium, 32 * MIB)];

pub fn in_redis(report: &mut Report) {
    let bytes = bytes_per_subject();
    let row = vec![
        "token_bucket".to_owned(),
        bytes.to_string(),
        format!("≤ {MAX_BYTES_PER_SUBJECT}"),
        verdict(bytes <= MAX_BYTES_PER_SUBJECT).to_owned(),
    ];
    report.section(
        &format!("footprint: Redis's memory, over {SUBJECTS} subjects"),
        &table(&["Algorithm", "Bytes a subject", "Target", ""], 1, [row]),
    );
}

pub fn in_the_module(report: &mut Report) {
    let row = |(size, local_size): (Size, u64)| {
        let (memory, bound) = (module_memory(size, local_size), local_size * 3 / 2 + 16 * MIB);
        vec![
            size.name().to_owned(),
            (local_size / MIB).to_string(),
            (memory / MIB).to_string(),
            format!("≤ {}", bound / MIB),
            verdict(memory <= bound).to_owned(),
        ]
    };
    report.section(
        "footprint: a worker's Wasm memory, after ten times `local_size` of new pages",
        &table(&["Bodies", "`local_size`", "MiB", "Target", ""], 1, CACHES.map(row)),
    );
}

fn module_memory(size: Size, local_size: u64) -> u64 {
    let origin = Nginx::origin();
    let config =
        json!({"cache": {"local_size": format!("{local_size}B"), "rules": [{"name": "all"}]}});
    let fleet = Fleet::new(config.to_string())
        .redis(Redis::single().args(["--maxmemory", "8gb"]))
        .upstream(origin.address())
        .start();
    let (load, mut bytes) = (Load::pages(Keys::Unique, size), 0);
    while bytes < 10 * local_size {
        let traffic = load.run(fleet.gateway(0).address(), 1);
        assert!(traffic.requests > 0, "the gateway stopped answering");
        bytes += traffic.bytes;
    }
    assert!(
        fleet.stat("wasmcustom.weir.cache_local_bytes") > local_size / 2,
        "the cache is not full"
    );
    fleet.stat("wasmcustom.weir.wasm_memory_bytes")
}

/// The growth of `used_memory`, hash tables included, once nothing but the counters is left.
fn bytes_per_subject() -> u64 {
    let origin = Nginx::origin();
    let mut config = limits([limit("token_bucket", "1/h")]);
    // A receipt outlives the timeout, and all must expire before the count.
    config["redis"] = json!({"timeout": "2s"});
    let fleet = Fleet::new(config.to_string()).upstream(origin.address()).start();
    let (redis, call) = (fleet.redis(), fleet.get(&Size::Small.path(0)).distinct_users());
    let settle = |subjects: usize| {
        eventually("only counters are left", || {
            redis.keys().iter().filter(|key| key.contains(&b'{')).count() == subjects
        });
        redis.command::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
        // Redis goes on shrinking its tables and buffers for a moment.
        poll("Redis's memory is steady", || {
            let used = redis.total("used_memory");
            std::thread::sleep(Duration::from_millis(500));
            (used.abs_diff(redis.total("used_memory")) < 4096).then_some(used)
        })
    };
    // The first request also loads the script.
    assert_eq!(call.send().status, 200);
    let before = settle(1);
    assert_eq!(call.flood(SUBJECTS).admitted(), SUBJECTS);
    (settle(1 + SUBJECTS) - before) / SUBJECTS as u64
}
