//! Filters that take Weir's place in the same bootstrap.

use weir_tests::{Json, json, lab};

fn filter(message: &str, mut fields: Json) -> Json {
    fields["@type"] = json!(format!("type.googleapis.com/envoy.extensions.filters.http.{message}"));
    json!({"name": message, "typed_config": fields})
}

/// One bucket for the process, whatever the user.
pub fn local_ratelimit(tokens: u64, interval: &str) -> Json {
    let always = json!({"runtime_key": "always", "default_value": {"numerator": 100}});
    let fields = json!({
        "stat_prefix": "bench",
        "token_bucket": {"max_tokens": tokens, "tokens_per_fill": tokens, "fill_interval": interval},
        "filter_enabled": always,
        "filter_enforced": always,
        "enable_x_ratelimit_headers": "DRAFT_VERSION_03",
    });
    filter("local_ratelimit.v3.LocalRateLimit", fields)
}

/// Asks the service behind `cluster`, and fails closed.
pub fn ratelimit(cluster: &str, domain: &str) -> Json {
    let service = json!({"grpc_service": {"envoy_grpc": {"cluster_name": cluster}}, "transport_api_version": "V3"});
    let fields = json!({"domain": domain, "timeout": "10s", "failure_mode_deny": true, "rate_limit_service": service});
    filter("ratelimit.v3.RateLimit", fields)
}

pub fn cache() -> Json {
    let store = "type.googleapis.com/envoy.extensions.http.cache.simple_http_cache.v3.SimpleHttpCacheConfig";
    filter("cache.v3.CacheConfig", json!({"typed_config": {"@type": store}}))
}

/// filter/wasm/examples/noop.rs, which replies with `body` unless that is empty.
pub fn noop_wasm(body: &[u8]) -> Json {
    let code = json!({"local": {"filename": lab::checkout().join("target/noop.wasm")}});
    let body = json!({"@type": "type.googleapis.com/google.protobuf.StringValue", "value": String::from_utf8_lossy(body)});
    filter(
        "wasm.v3.Wasm",
        json!({"config": {"configuration": body, "vm_config": {"runtime": "envoy.wasm.runtime.v8", "code": code}}}),
    )
}
