//! Promise 1: in no interval does the fleet admit more than the algorithm allows, under each plan.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_core::time::{UnixTime, micros};

use super::Run;
use super::limit::{Algorithm, Limit, SLOT_TTL};
use crate::world::Visit;

pub fn assert_never_exceeded(run: &Run, limit: &Limit) {
    let mut subjects = BTreeMap::<_, Vec<_>>::new();
    for visit in run.world.visits.iter().filter(|visit| limit.was_admitted_by_redis(visit)) {
        subjects.entry((limit.subject(visit), limit.period_for(visit))).or_default().push(visit);
    }
    for visits in subjects.values_mut() {
        visits.sort_by_key(|visit| visit.forwarded);
        match limit.algorithm {
            Algorithm::Concurrency => check_each_moment(run, limit, visits),
            _ => check_each_interval(run, limit, visits),
        }
    }
}

fn check_each_interval(run: &Run, limit: &Limit, visits: &[&Visit]) {
    // Another limit's queue holds a request back after this one has admitted it.
    let slack = run.faults.timeout + run.longest_queueing() - limit.max_wait();
    for (place, first) in visits.iter().enumerate() {
        let (from, mut admitted) = (first.forwarded.unwrap() - slack, 0);
        for last in &visits[place..] {
            let to = last.forwarded.unwrap();
            if run.faults.lost_keys_between(from.min(first.arrived) - limit.max_wait(), to) {
                break;
            }
            admitted += limit.cost(last);
            // The checker does not know which shard's clock counts.
            let skews = run.world.redis.shards.iter().map(|shard| shard.skew);
            let most = skews.map(|skew| allowance(limit, last, from, to, skew)).max().unwrap();
            assert!(
                admitted <= most,
                "{admitted} admitted in {:?}, where {most} are allowed by {limit:?}: {first:#?} to {last:#?}",
                to - from
            );
        }
    }
}

fn allowance(limit: &Limit, visit: &Visit, from: UnixTime, to: UnixTime, skew: i64) -> u64 {
    let (length, period) = (micros(to - from), micros(limit.period_for(visit)));
    let window = |time: UnixTime| time.as_micros().saturating_add_signed(skew) / period;
    match limit.algorithm {
        Algorithm::TokenBucket { burst } => burst + limit.count * length / period,
        Algorithm::LeakyBucket { .. } => limit.cost(visit) + limit.count * length / period,
        Algorithm::FixedWindow | Algorithm::SlidingWindow => {
            limit.count * (window(to) - window(from) + 1)
        }
        Algorithm::SlidingLog | Algorithm::Concurrency => limit.count * (length / period + 1),
    }
}

fn check_each_moment(run: &Run, limit: &Limit, visits: &[&Visit]) {
    // A slot that cannot be renewed runs out.
    let held_for = if run.faults.is_calm { Duration::MAX } else { SLOT_TTL };
    for (place, last) in visits.iter().enumerate() {
        let now = last.forwarded.unwrap();
        let in_progress = visits[..=place].iter().filter(|visit| {
            now < visit.ended.unwrap().min(visit.arrived + held_for)
                && !run.faults.lost_keys_between(visit.arrived, now)
        });
        let count = in_progress.count() as u64;
        assert!(count <= limit.count, "{count} at once under {limit:?}: {last:#?}");
    }
}
