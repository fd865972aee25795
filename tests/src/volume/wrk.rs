//! HTTP/1.1 load, as wrk generates it from wrk.lua.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Keys, Load, Traffic};
use crate::{HOST, Json, lab};

pub(super) fn run(load: &Load, target: SocketAddr, seconds: u32) -> Traffic {
    static RUN: AtomicU32 = AtomicU32::new(1);
    let order = match load.keys {
        Keys::InTurn(_) => "in-turn",
        Keys::Zipf(_) => "zipf",
        Keys::Unique => "unique",
    };
    let (page, user) = if load.varies_page { ("%s", "1") } else { ("0", "%s") };
    let request =
        format!("GET {} HTTP/1.1\r\nHost: {HOST}\r\nx-user: {user}\r\n\r\n", load.size.path(page));
    let output = lab::run(
        Command::new(lab::tool("wrk"))
            .args(["--threads", "1", "--timeout", "30s", "--script"])
            .arg(lab::checkout().join("tests/src/volume/wrk.lua"))
            .args([format!("--connections={}", load.concurrency), format!("--duration={seconds}s")])
            .args([&format!("http://{target}"), "--", &request, order])
            .args([load.key_count().to_string(), RUN.fetch_add(1, Ordering::Relaxed).to_string()]),
    );
    let summary: Json =
        serde_json::from_str(output.unwrap().lines().last().unwrap()).expect("wrk.lua's summary");
    let field = |name: &str| summary[name].as_u64().unwrap();
    Traffic {
        requests: field("requests"),
        refused: field("refused"),
        broken: field("broken"),
        bytes: field("bytes"),
        elapsed_us: field("elapsed_us"),
        p50_us: field("p50_us"),
        p99_us: field("p99_us"),
    }
}
