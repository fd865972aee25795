//! The router's upstream filter, which records the origin's response headers before the route changes them.

use serde_json::{Value, json};
use weir_core::cache::{PROBE_HEADER, SNAPSHOT_HEADER, SNAPSHOT_STATE};

use super::filter::run_only_with_state;
use super::proto::extension;
use crate::plugin::{ORIGIN_HEADERS_FILTER, Plugin};

const SNAPSHOT_SOURCE: &str = include_str!("../../../../lua/origin_headers.lua");
const PROBE_SOURCE: &str = include_str!("../../../../lua/route_probe.lua");

/// Returns the upstream filters of a gateway's router, if it needs any. They run only for the cache's misses.
pub fn build_gateway_filters(plugin: &Plugin) -> Option<Value> {
    let filter = run_only_with_state(
        ORIGIN_HEADERS_FILTER,
        SNAPSHOT_STATE,
        build_lua_filter(SNAPSHOT_SOURCE),
    );
    plugin.has_cache_rules.then(|| json!([filter, build_codec_filter()]))
}

/// Returns the upstream filters of the refresh listener's router, which also answer the module's probes.
pub fn build_refresh_filters() -> Value {
    json!([build_lua_filter(&[SNAPSHOT_SOURCE, PROBE_SOURCE].concat()), build_codec_filter()])
}

fn build_lua_filter(source: &str) -> Value {
    let source =
        source.replace("SNAPSHOT_HEADER", SNAPSHOT_HEADER).replace("PROBE_HEADER", PROBE_HEADER);
    let source = source.split_whitespace().collect::<Vec<_>>().join(" ");
    extension(
        ORIGIN_HEADERS_FILTER,
        "envoy.extensions.filters.http.lua.v3.Lua",
        json!({"default_source_code": {"inline_string": source}}),
    )
}

fn build_codec_filter() -> Value {
    extension(
        "envoy.filters.http.upstream_codec",
        "envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec",
        json!({}),
    )
}
