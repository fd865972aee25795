//! What in a shard's figures needs an operator.

use super::shards::{Figures, Report};

const FULL_PERCENT: u128 = 90;
/// An idle server's overhead alone gives a high ratio.
const FRAGMENTED_FROM_BYTES: u64 = 100 << 20;
const FRAGMENTED_PERCENT: u64 = 150;
const LAGGING_SECONDS: u64 = 10;
const SKEWED_MICROS: u64 = 1_000_000;

pub fn warnings(report: &Report) -> impl Iterator<Item = String> {
    let failure = report.error.as_ref().map(|error| format!("does not answer: {error}"));
    let breaker = report.breaker_open.then(|| "has an open breaker on this gateway".to_owned());
    let faults = report.figures.iter().flat_map(faults).flatten();
    failure
        .into_iter()
        .chain(breaker)
        .chain(faults)
        .map(|fault| format!("Shard {} of the {} Redis {fault}", report.shard, report.redis))
}

fn faults(figures: &Figures) -> [Option<String>; 5] {
    let Figures { clock_skew_us, can_evict_counters, info, .. } = figures;
    let used_percent = (u128::from(info.memory_used_bytes) * 100)
        .checked_div(info.memory_max_bytes.into())
        .filter(|percent| *percent >= FULL_PERCENT && !info.can_evict());
    let is_fragmented = info.memory_used_bytes >= FRAGMENTED_FROM_BYTES
        && info.fragmentation_percent >= FRAGMENTED_PERCENT;
    [
        can_evict_counters.then(|| {
            format!(
                "can lose counters: its maxmemory-policy is {}; set noeviction",
                info.eviction_policy
            )
        }),
        used_percent.map(|percent| {
            format!("has used {percent}% of maxmemory, and will refuse writes; give it more")
        }),
        is_fragmented.then(|| {
            format!("holds {}% of the memory it uses; set activedefrag", info.fragmentation_percent)
        }),
        (info.replica_lag_seconds >= LAGGING_SECONDS).then(|| {
            format!(
                "has a replica {} s behind, which a failover would lose",
                info.replica_lag_seconds
            )
        }),
        (clock_skew_us.unsigned_abs() >= SKEWED_MICROS).then(|| {
            format!("has a clock {} ms from this gateway's; check NTP", clock_skew_us / 1000)
        }),
    ]
}
