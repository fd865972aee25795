//! Weir's place among a connection manager's HTTP filters.

use std::rc::Rc;

use serde_json::Value;
use weir_core::config::normalize_document;

use super::{Report, buffers, cache_routes, wiring};
use crate::diagnostics::Diagnostic;
use crate::envoy_file::{EnvoyFile, Node};
use crate::plugin::{PEER_STATE, Plugin};
use crate::validation::{Validation, validate_config};

/// Filters that decide who may pass, by the part of their name that their message type shares.
const AUTH_FILTERS: [&str; 6] = [
    "http.jwt_authn",
    "http.ext_authz",
    "http.rbac",
    "http.oauth2",
    "http.basic_auth",
    "http.api_key_auth",
];

pub fn check(file: &EnvoyFile, listener: &Node, manager: &Node, report: &mut Report) {
    let filters = manager.get("http_filters").items();
    for (index, filter) in filters.iter().enumerate() {
        let Some(module) = weir_module(filter) else { continue };
        check_module(&module, report);
        let Some(plugin) = read_plugin(&module.get("configuration"), report) else { continue };
        check_order(&plugin, &filters[index + 1..], report);
        check_client_address(&plugin, manager, &filters[..index], report);
        check_trusted_hops(&plugin, manager, report);
        check_hold(&plugin, filter, &filters[index + 1..], report);
        cache_routes::check(&plugin, manager, report);
        buffers::check(&plugin, listener, manager, report);
        wiring::check(file, &plugin, manager, &module, report);
        report.summaries.push(plugin.summary);
    }
}

/// The filter's `PluginConfig`, if the filter is Weir.
pub fn weir_module<'a>(filter: &Node<'a>) -> Option<Node<'a>> {
    let module = filter.config_of("filters.http.wasm.")?.get("config");
    let file_name =
        module.get("vm_config.code.local.filename").text().rsplit('/').next().unwrap_or_default();
    let names = [
        filter.get("name").text(),
        module.get("name").text(),
        module.get("vm_config.vm_id").text(),
        file_name,
    ];
    names.iter().any(|name| name.to_ascii_lowercase().contains("weir")).then_some(module)
}

/// Reports the faults of Weir's configuration, and returns it if enough is readable to check the wiring.
fn read_plugin(configuration: &Node, report: &mut Report) -> Option<Plugin> {
    let value = configuration.get("value");
    let (parsed, embedded_text) = match configuration.key("@type").text().rsplit('/').next() {
        Some("google.protobuf.Struct") => (Ok(value.value.clone()), None),
        Some("google.protobuf.StringValue") => {
            let parsed = serde_json::from_str(value.text()).map_err(|error| {
                format!("a StringValue holds JSON; for YAML, use google.protobuf.Struct: {error}")
            });
            (parsed, Some(Rc::from(value.text())))
        }
        _ => {
            let message = "expected \"@type\": type.googleapis.com/google.protobuf.Struct, and Weir's configuration under `value`";
            (Err(message.to_owned()), None)
        }
    };
    let mut source = parsed.map_err(|message| report.refuse(configuration, message)).ok()?;
    normalize_document(&mut source);
    let Validation { errors, config } = validate_config(&source);
    report.errors.extend(errors.into_iter().map(|error| Diagnostic {
        document_path: value.steps.clone(),
        embedded_text: embedded_text.clone(),
        ..error
    }));
    Some(Plugin::new(config?, source))
}

fn check_order(plugin: &Plugin, later: &[Node], report: &mut Report) {
    for filter in later {
        let name = filter.get("name");
        if AUTH_FILTERS.iter().any(|kind| holds_filter(filter.value, kind)) {
            report.refuse(&name, "runs after Weir, which would count and answer callers it has not checked; move it ahead of Weir");
        } else if plugin.has_cache_rules && holds_filter(filter.value, "http.cors") {
            report.refuse(&name, "runs after Weir, so a hit would carry another caller's CORS headers; move it ahead of Weir");
        } else if weir_module(filter).is_some() {
            report.refuse(
                &name,
                "is a second Weir in one chain; put all limits and cache rules in one",
            );
        }
    }
}

fn check_hold(plugin: &Plugin, weir: &Node, later: &[Node], report: &mut Report) {
    let buffers = |filter: &Node| {
        filter.get("disabled").flag() != Some(true) && holds_filter(filter.value, "http.buffer")
    };
    if plugin.has_admin_tokens && !later.iter().any(buffers) {
        report.refuse(
            &weir.get("name"),
            "has admin tokens, and admin calls would go on to the origin; \
             put the weir_hold filter from `weirctl render envoy --fragments` after it",
        );
    }
}

/// Looks inside too, where a composite or a matcher wraps the filter.
fn holds_filter(value: &Value, kind: &str) -> bool {
    match value {
        Value::Object(fields) => {
            fields.iter().any(|(key, value)| match (key.as_str(), value.as_str()) {
                ("name" | "@type" | "type_url" | "typeUrl", Some(name)) => name.contains(kind),
                _ => holds_filter(value, kind),
            })
        }
        Value::Array(items) => items.iter().any(|item| holds_filter(item, kind)),
        _ => false,
    }
}

fn check_client_address(plugin: &Plugin, manager: &Node, earlier: &[Node], report: &mut Report) {
    let use_remote_address = manager.get("use_remote_address");
    let states_its_proxies =
        manager.get("xff_num_trusted_hops").number().is_some_and(|hops| hops > 0.0)
            || !manager.get("original_ip_detection_extensions").items().is_empty();
    let uses_peer = use_remote_address.flag() == Some(true) && !states_its_proxies;
    if plugin.trusts_forwarded && !states_its_proxies {
        let harm = if uses_peer {
            "all clients would share the proxy's address"
        } else {
            "a client could choose its own address"
        };
        report.refuse(
            &manager.get("xff_num_trusted_hops"),
            format!(
                "client_ip.trust_forwarded is true but Envoy is told of no proxy ahead, so {harm}; \
                 set this to the number of proxies, with use_remote_address: true"
            ),
        );
    } else if !plugin.trusts_forwarded && !uses_peer && !earlier.iter().any(provides_peer) {
        report.refuse(
            &use_remote_address,
            "Envoy takes the client's address from a header that Weir does not trust, and the real one is lost; \
             put the weir_peer filter from `weirctl render envoy --fragments` ahead of Weir",
        );
    } else if !plugin.trusts_forwarded && states_its_proxies {
        report.warn(
            &manager.get("xff_num_trusted_hops"),
            "Envoy trusts proxies ahead but Weir does not, so their clients share one address; set client_ip.trust_forwarded: true",
        );
    }
}

fn check_trusted_hops(plugin: &Plugin, manager: &Node, report: &mut Report) {
    let envoy_hops = manager.get("xff_num_trusted_hops");
    if let (Some(weir_count), Some(envoy_count)) = (plugin.trusted_hops, envoy_hops.number())
        && f64::from(weir_count) != envoy_count
    {
        report.refuse(
            &envoy_hops,
            format!(
                "client_ip.trusted_hops is {weir_count}, so Weir would read another entry of X-Forwarded-For than Envoy; \
                 set both to the number of proxies"
            ),
        );
    }
}

fn provides_peer(filter: &Node) -> bool {
    let states = filter
        .config_of("http.set_filter_state.")
        .map(|config| config.get("on_request_headers").items());
    filter.get("disabled").flag() != Some(true)
        && states.unwrap_or_default().iter().any(|state| {
            let format = state.get("format_string.text_format_source.inline_string").text();
            state.get("object_key").text() == PEER_STATE
                && matches!(
                    format,
                    "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS%"
                        | "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%"
                )
        })
}

fn check_module(module: &Node, report: &mut Report) {
    let policy = module.get("failure_policy");
    if policy.is("FAIL_OPEN") || module.get("fail_open").flag() == Some(true) {
        report.refuse(&policy, "a module that failed would stay off and every limit with it; use failure_policy: FAIL_RELOAD");
    } else if !policy.is("FAIL_RELOAD") {
        report.warn(
            &policy,
            "a module that failed would answer 503 until Envoy restarts; use FAIL_RELOAD",
        );
    }
    let stop_iteration = module.get("allow_on_headers_stop_iteration");
    if stop_iteration.flag() == Some(true) {
        report.refuse(&stop_iteration, "lets a request go on before Weir has decided; remove it");
    }
}
