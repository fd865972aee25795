//! What became of each request of some steady traffic.

use std::ops::Deref;
use std::time::{Duration, Instant};

use super::Response;

#[derive(Clone, Debug)]
pub struct Record {
    /// Its place in the series, from 0.
    pub index: usize,
    pub sent: Instant,
    pub answered: Instant,
    /// An `Err` is a refused or broken connection.
    pub outcome: Result<Response, String>,
}

impl Record {
    /// 0 where there was no response.
    pub fn status(&self) -> u16 {
        self.outcome.as_ref().map_or(0, |response| response.status)
    }

    pub fn is_hit(&self) -> bool {
        self.outcome.as_ref().is_ok_and(Response::is_hit)
    }

    pub fn latency(&self) -> Duration {
        self.answered - self.sent
    }
}

/// In the order of their answers. It is a slice of [`Record`] too.
pub struct History(Vec<Record>);

impl History {
    pub(super) fn new(mut records: Vec<Record>) -> Self {
        records.sort_by_key(|record| record.answered);
        Self(records)
    }

    pub fn only(&self, keep: impl Fn(&Record) -> bool) -> Self {
        Self(self.iter().filter(|record| keep(record)).cloned().collect())
    }

    pub fn with_status(&self, status: u16) -> usize {
        self.iter().filter(|record| record.status() == status).count()
    }

    /// From the first request to the last.
    pub fn span(&self) -> Duration {
        let sent = || self.iter().map(|record| record.sent);
        sent().max().unwrap() - sent().min().unwrap()
    }

    /// The most by which the requests admitted within any interval exceed what a token bucket allows in that
    /// interval plus `slack`. Only requests both sent and answered in it count, so a slow client never adds to this.
    pub fn excess(&self, burst: u32, per_second: u32, slack: Duration) -> usize {
        let admitted: Vec<_> = self.iter().filter(|record| record.status() == 200).collect();
        let allowed = |span: Duration| {
            burst as usize + ((span + slack).as_secs_f64() * f64::from(per_second)) as usize
        };
        let from = |start: Instant| {
            let within = admitted.iter().filter(|record| record.sent >= start).zip(1usize..);
            within.map(|(last, count)| count.saturating_sub(allowed(last.answered - start))).max()
        };
        // A thousand starts keep a long history quick to check.
        let starts = admitted.iter().step_by(admitted.len() / 1000 + 1);
        starts.filter_map(|first| from(first.sent)).max().unwrap_or(0)
    }
}

impl Deref for History {
    type Target = [Record];

    fn deref(&self) -> &[Record] {
        &self.0
    }
}
