//! Promise 7: after a purge or a write, nobody gets what was fetched before it.

use std::time::Duration;

use weir_core::time::UnixTime;

use super::Run;
use super::site::{get_commit_delay, version_of};
use crate::seeds::ms;
use crate::simulation::faults::RECOVERED;
use crate::world::{START, Visit, text};

/// The longest pause between tries, and the try itself.
const RETRY: Duration = ms(2500);

struct Change<'a> {
    page: &'a str,
    /// When the origin had it.
    made: UnixTime,
    /// When its own gateway had it.
    acknowledged: UnixTime,
    /// When Redis surely had it, if ever.
    shared: Option<UnixTime>,
}

impl<'a> Change<'a> {
    fn of(run: &Run, visit: &'a Visit) -> Option<Self> {
        let headers = &visit.request.headers;
        match text(headers, ":method") {
            "POST" if visit.status()? == 200 => {
                let (page, acknowledged) = (text(headers, "x-page"), visit.answered?);
                Some(Self { page, made: visit.arrived, acknowledged, shared: Some(acknowledged) })
            }
            "POST" => {
                assert!(
                    visit.status() == Some(503) && !run.faults.is_calm,
                    "the purge failed: {visit:#?}"
                );
                None
            }
            "PUT" => {
                let (made, ended) =
                    (visit.forwarded? + get_commit_delay(headers), visit.answered.or(visit.ended)?);
                let acknowledged = made.max(ended);
                let shared = match run.faults.is_calm {
                    true => acknowledged + run.faults.timeout,
                    false => acknowledged.max(START + RECOVERED) + RETRY,
                };
                // A gateway that dies takes with it what it has not sent to Redis.
                if run.world.crashed(visit.gateway, visit.arrived, acknowledged) {
                    return None;
                }
                // A Redis that loses keys, or has no memory left, forgets that a write is pending.
                let is_lost = run.world.crashed(visit.gateway, acknowledged, shared)
                    || made > ended && !run.faults.is_calm;
                let (page, shared) = (text(headers, ":path"), Some(shared).filter(|_| !is_lost));
                Some(Self { page, made, acknowledged, shared })
            }
            _ => None,
        }
    }
}

pub fn assert_bounded(run: &Run) {
    for visit in &run.world.visits {
        let Some(change) = Change::of(run, visit) else { continue };
        let least = run.site.borrow().version_at(change.page, change.made);
        for read in run.reads().filter(|read| text(&read.request.headers, ":path") == change.page) {
            let knows_already = read.gateway == visit.gateway
                && read.arrived > change.acknowledged
                && !run.world.crashed(read.gateway, change.acknowledged, read.arrived);
            let is_bound = knows_already
                || change.shared.is_some_and(|shared| read.arrived > shared + run.local_ttl);
            let is_stale = is_bound && version_of(read).is_some_and(|version| version < least);
            assert!(
                !is_stale,
                "older than version {least}, with local_ttl {:?}: {read:#?} after {visit:#?}",
                run.local_ttl
            );
        }
    }
}
