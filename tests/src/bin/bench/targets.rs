//! How fast Weir aims to be beside its peers, and whether it is.

use crate::contestant::BARE;
use crate::row::{Figure, Row, Spread, figures};

pub struct Target {
    workload: &'static str,
    ours: &'static str,
    peer: &'static str,
    claim: Claim,
}

#[derive(Clone, Copy)]
enum Claim {
    /// At least this multiple of the peer's requests a second.
    Speed(f64),
    /// At most this multiple of the peer's CPU time.
    Cpu(f64),
    /// At most this share of what the peer adds to bare Envoy's CPU time.
    AddedCpu(f64),
    /// At most this share of what the peer adds to bare Envoy's median latency.
    AddedLatency(f64),
    /// At most this many Redis commands for a hundred requests.
    Commands(f64),
}

const BUCKET: &str = "weir-token_bucket";
const REDIS: &str = "limitador-redis";
const CACHED: &str = "limitador-redis_cached";

pub fn all() -> Vec<Target> {
    use Claim::*;
    let target = |workload, ours, peer, claim| Target { workload, ours, peer, claim };
    let hot = ["hot-key", "100-hot-keys"].into_iter().flat_map(|keys| {
        [(REDIS, Speed(2.0)), (BARE, Speed(0.8)), (CACHED, AddedCpu(1.0 / 6.0))]
            .map(|(peer, claim)| target(keys, BUCKET, peer, claim))
    });
    let cold = ["zipf-keys", "cold-keys"].into_iter().flat_map(|keys| {
        [Speed(2.0), AddedCpu(1.0 / 3.0)].map(|claim| target(keys, BUCKET, REDIS, claim))
    });
    let rest = [
        target("cold-keys", BUCKET, BARE, Speed(0.55)),
        target("limit-then-hit", BUCKET, REDIS, Speed(3.0)),
        target("limit-then-hit", BUCKET, CACHED, Speed(3.0)),
        target("denied-flood", BUCKET, REDIS, Speed(3.0)),
        target("denied-flood", BUCKET, CACHED, Speed(3.0)),
        target("denied-flood", BUCKET, BARE, Commands(1.0)),
        target("hit-1KiB", "weir-local-hit", "envoy-cache", Speed(0.9)),
        target("hit-64KiB", "weir-local-hit", "envoy-cache", Speed(0.9)),
        target("hit-1KiB", "weir-redis-hit", BARE, Speed(1.0)),
        target("no-match", "weir-1000-rules", "noop-wasm", Speed(0.95)),
        target("one-connection", BUCKET, REDIS, AddedLatency(0.5)),
    ];
    let algorithms = [
        "weir-fixed_window",
        "weir-sliding_window",
        "weir-sliding_log",
        "weir-leaky_bucket",
        "weir-concurrency",
    ]
    .map(|ours| target("algorithms-cold", ours, BUCKET, Cpu(1.5)));
    hot.chain(cold).chain(rest).chain(algorithms).collect()
}

/// Whether some target is worked out from this row.
pub fn reads(workload: &str, contestant: &str) -> bool {
    all().iter().any(|target| {
        target.workload == workload && [target.ours, target.peer, BARE].contains(&contestant)
    })
}

/// The targets whose rows were run, if any were.
pub fn table(rows: &[Row]) -> Option<String> {
    let lines: Vec<_> = all().iter().filter_map(|target| target.cells(rows)).collect();
    let headings = ["Workload", "Weir", "Measure", "Target", "Median", "Range", ""];
    (!lines.is_empty()).then(|| weir_tests::table(&headings, 3, lines))
}

impl Target {
    fn cells(&self, rows: &[Row]) -> Option<Vec<String>> {
        let find =
            |name| rows.iter().find(|row| row.workload == self.workload && row.contestant == name);
        let (ours, peer, bare) = (find(self.ours)?, find(self.peer)?, find(BARE)?);
        let added = |figure: &Figure| {
            let rounds = ours.values(figure).zip(peer.values(figure)).zip(bare.values(figure));
            rounds.map(|((ours, peer), bare)| (ours - bare) / (peer - bare)).collect()
        };
        let name = self.peer;
        let (measure, Spread { min, median, max }, bound) = match self.claim {
            Claim::Speed(bound) => {
                (format!("req/s, against {name}"), ours.speed_against(peer), bound)
            }
            Claim::Cpu(bound) => {
                (format!("CPU, against {name}"), ours.against(peer, &figures::CPU), bound)
            }
            Claim::AddedCpu(bound) => {
                (format!("added CPU, against {name}"), added(&figures::CPU), bound)
            }
            Claim::AddedLatency(bound) => {
                (format!("added p50, against {name}"), added(&figures::P50), bound)
            }
            Claim::Commands(bound) => {
                let per_hundred = ours.values(&figures::COMMANDS).map(|each| each * 100.0);
                ("Redis commands per 100 requests".to_owned(), per_hundred.collect(), bound)
            }
        };
        let (sign, is_met) = match self.claim {
            Claim::Speed(_) => ('≥', median >= bound),
            _ => ('≤', median <= bound),
        };
        Some(vec![
            self.workload.to_owned(),
            self.ours.trim_start_matches("weir-").to_owned(),
            measure,
            format!("{sign} {bound:.2}"),
            format!("{median:.2}"),
            format!("{min:.2} to {max:.2}"),
            if ours.is_wrong() || peer.is_wrong() { "WRONG" } else { verdict(is_met) }.to_owned(),
        ])
    }
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}
