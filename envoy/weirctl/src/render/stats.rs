//! Labels and buckets for the module's metrics, which are named `weir.<tag>.<value>.….<metric>`.

use serde_json::{Value, json};

const TAGS: [&str; 6] = ["limit", "rule", "redis", "shard", "outcome", "reason"];
const MICROSECOND_BUCKETS: [u32; 15] = [
    50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 5_000_000,
];

pub fn config() -> Value {
    // Skipping whole pairs keeps a limit that is named "rule" from being read as a tag.
    let tag = |tag| json!({"tag_name": tag, "regex": format!(r"^wasmcustom\.weir\.(?:[^.]+\.[^.]+\.)*?({tag}\.([^.]+)\.)")});
    json!({
        "stats_tags": TAGS.map(tag),
        "histogram_bucket_settings": [{
            "match": {"safe_regex": {"regex": r"wasmcustom\.weir\..*_us"}},
            "buckets": MICROSECOND_BUCKETS,
        }],
    })
}
