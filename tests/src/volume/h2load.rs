//! HTTP/2 load, from h2load. It can vary the page, but not a header.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use super::{Keys, Load, Traffic};
use crate::{HOST, lab};

pub(super) const CONNECTIONS: u32 = 4;

pub(super) fn run(load: &Load, target: SocketAddr, seconds: u32) -> Traffic {
    let pages = match (load.keys, load.varies_page) {
        (Keys::InTurn(count), true) => 1..=count,
        (Keys::InTurn(1), false) => 0..=0,
        _ => panic!("h2load cannot send {}", load.describe()),
    };
    let log = lab::directory("h2load").join("requests.tsv");
    let summary = lab::run(
        Command::new(lab::tool("h2load"))
            .args([format!("--clients={CONNECTIONS}"), format!("--duration={seconds}")])
            .arg(format!("--max-concurrent-streams={}", load.concurrency / CONNECTIONS))
            .args([
                "--header",
                &format!(":authority: {HOST}"),
                "--header",
                "x-user: 1",
                "--log-file",
            ])
            .arg(&log)
            .args(pages.map(|page| format!("http://{target}{}", load.size.path(page)))),
    )
    .unwrap();
    // Each line holds a request's start, its status or -1, and its latency.
    let (mut refused, mut broken, mut latencies) = (0, 0, Vec::new());
    for line in fs::read_to_string(&log).unwrap().lines() {
        let mut fields = line.split('\t').skip(1).map(|field| field.parse::<i64>().unwrap());
        let status = fields.next().unwrap();
        refused += u64::from(status >= 400);
        broken += u64::from(status < 0);
        latencies.push(fields.next().unwrap().unsigned_abs());
    }
    fs::remove_file(log).unwrap();
    latencies.sort_unstable();
    let percentile = |percent| latencies.get(latencies.len() * percent / 100).copied().unwrap_or(0);
    let traffic =
        summary.lines().find(|line| line.starts_with("traffic:")).expect("h2load's summary");
    Traffic {
        requests: latencies.len() as u64,
        refused,
        broken,
        bytes: traffic.split(['(', ')']).nth(1).unwrap().parse().unwrap(),
        elapsed_us: u64::from(seconds) * 1_000_000,
        p50_us: percentile(50),
        p99_us: percentile(99),
    }
}
