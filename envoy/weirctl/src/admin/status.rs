//! `weirctl status`, as tables.

use bytesize::ByteSize;
use serde_json::Value;

use super::text::{Column, cell, items, list, seconds};

pub const OVERRIDES: &[Column] = &[
    ("limit", |item| cell(&item["limit"])),
    ("set to", |item| cell(&item["to"])),
    ("on", |item| cell(&item["on"])),
    ("ends in", |item| seconds(&item["seconds_left"])),
];
const SUBJECTS: &[Column] = &[
    ("requests", |item| cell(&item["requests"])),
    ("denied", |item| cell(&item["denied"])),
    ("limit", |item| cell(&item["limit"])),
    ("subject", |item| cell(&item["subject"])),
    ("shard", |item| cell(&item["shard"])),
    ("key", |item| cell(&item["label"])),
];
const URLS: &[Column] = &[
    ("requests", |item| cell(&item["requests"])),
    ("rule", |item| cell(&item["rule"])),
    ("shard", |item| cell(&item["shard"])),
    ("url", |item| cell(&item["url"])),
];
const HEALTH: &[Column] = &[
    ("shard", shard),
    ("address", |item| cell(&item["address"])),
    ("latency", |item| milliseconds(&item["latency_us"])),
    ("breaker", |item| if item["breaker_open"] == true { "open" } else { "closed" }.to_owned()),
    ("hot", |item| cell(&item["hot_requests"])),
    ("failovers", |item| cell(&item["failovers"])),
    ("replicas", |item| cell(&item["replicas"])),
    ("lag", |item| bytes(&item["replica_lag_bytes"])),
    ("clock skew", |item| milliseconds(&item["clock_skew_us"])),
];
const MEMORY: &[Column] = &[
    ("shard", shard),
    ("used", |item| bytes(&item["memory_used_bytes"])),
    ("max", |item| match &item["memory_max_bytes"] {
        none if none == 0 => "none".to_owned(),
        max => bytes(max),
    }),
    ("fragmentation", |item| {
        scaled(&item["fragmentation_percent"], |part| format!("{:.2}", part / 100.0))
    }),
    ("policy", |item| cell(&item["eviction_policy"])),
    ("evicted", |item| cell(&item["evicted_keys"])),
    ("expired", |item| cell(&item["expired_keys"])),
    ("rejected writes", |item| cell(&item["rejected_writes"])),
];

pub fn describe(status: &Value) -> String {
    let mut text = format!("Weir {}\n", cell(&status["version"]));
    for warning in items(&status["warnings"]) {
        text += &format!("warning: {}\n", cell(warning));
    }
    for (title, field, columns) in [
        ("Overrides", "overrides", OVERRIDES),
        ("Hot subjects, this minute and the last", "hot_subjects", SUBJECTS),
        ("Hot URLs, this minute and the last", "hot_urls", URLS),
        ("Redis", "shards", HEALTH),
        ("Redis's memory", "shards", MEMORY),
    ] {
        text += &match items(&status[field]) {
            [] => format!("\n{title}: none\n"),
            rows => format!("\n{title}\n{}", list(rows, columns)),
        };
    }
    text
}

fn shard(item: &Value) -> String {
    format!("{}/{}", cell(&item["redis"]), cell(&item["shard"]))
}

fn scaled(value: &Value, show: impl Fn(f64) -> String) -> String {
    value.as_f64().map_or_else(|| cell(value), show)
}

fn milliseconds(micros: &Value) -> String {
    scaled(micros, |micros| format!("{:.1} ms", micros / 1000.0))
}

fn bytes(value: &Value) -> String {
    scaled(value, |bytes| ByteSize(bytes as u64).to_string())
}
