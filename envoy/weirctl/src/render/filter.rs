//! The module as Envoy loads it: once as the HTTP filter, once as the bridge.

use serde_json::{Value, json};
use weir_core::admin::{HOLD_STATE, MAX_BODY};

use super::proto::{any, extension};
use crate::plugin::{PEER_STATE, Plugin};

pub fn local_code(path: &str) -> Value {
    json!({"local": {"filename": path}})
}

/// Weir, and what must follow it.
pub fn http_chain(plugin: &Plugin, code: &Value) -> Vec<Value> {
    std::iter::once(http(plugin, code)).chain(hold(plugin)).collect()
}

fn http(plugin: &Plugin, code: &Value) -> Value {
    let configuration = any("google.protobuf.Struct", json!({"value": plugin.source}));
    extension(
        "weir",
        "envoy.extensions.filters.http.wasm.v3.Wasm",
        module("weir", code, configuration),
    )
}

/// All bridges share one VM, since each costs a compilation; the HTTP filter must not be in it.
pub fn bridge(code: &Value) -> Value {
    let configuration = any("google.protobuf.StringValue", json!({"value": "bridge"}));
    extension(
        "weir_bridge",
        "envoy.extensions.filters.network.wasm.v3.Wasm",
        module("weir_bridge", code, configuration),
    )
}

fn module(name: &str, code: &Value, configuration: Value) -> Value {
    json!({"config": {
        "name": name,
        // FAIL_OPEN would leave a failed worker without limits for good, and FAIL_CLOSED without service.
        "failure_policy": "FAIL_RELOAD",
        "vm_config": {"vm_id": name, "runtime": "envoy.wasm.runtime.v8", "code": code},
        "configuration": configuration,
    }})
}

/// Tells Weir who is really connected, where Envoy takes the client's address from a header.
pub fn peer() -> Value {
    let state = json!({
        "object_key": PEER_STATE,
        "factory_key": "envoy.string",
        "format_string": {"text_format_source": {"inline_string": "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS%"}},
    });
    extension(
        "weir_peer",
        "envoy.extensions.filters.http.set_filter_state.v3.Config",
        json!({"on_request_headers": [state]}),
    )
}

/// Keeps an admin request from the router while Weir reads its body. Every other request skips it.
pub fn hold(plugin: &Plugin) -> Option<Value> {
    let buffer = extension(
        "envoy.filters.http.buffer",
        "envoy.extensions.filters.http.buffer.v3.Buffer",
        json!({"max_request_bytes": 2 * MAX_BODY}),
    );
    plugin.has_admin_tokens.then(|| run_only_with_state("weir_hold", HOLD_STATE, buffer))
}

/// Wraps `filter` so that it is skipped unless Weir has set the filter state `key` to `value`.
pub fn run_only_with_state(name: &str, (key, value): (&str, &str), filter: Value) -> Value {
    let input = extension(
        name,
        "envoy.extensions.matching.common_inputs.network.v3.FilterStateInput",
        json!({"key": format!("wasm.{key}")}),
    );
    let has_state = json!({"single_predicate": {"input": input, "value_match": {"exact": value}}});
    let skip = extension(
        "skip",
        "envoy.extensions.filters.common.matcher.action.v3.SkipFilter",
        json!({}),
    );
    let matcher = json!({"predicate": {"not_matcher": has_state}, "on_match": {"action": skip}});
    extension(
        name,
        "envoy.extensions.common.matching.v3.ExtensionWithMatcher",
        json!({"extension_config": filter, "xds_matcher": {"matcher_list": {"matchers": [matcher]}}}),
    )
}
