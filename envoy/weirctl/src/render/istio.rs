//! An Istio gateway: a WasmPlugin for the HTTP filter, and an EnvoyFilter for everything around it.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::{Map, Value, json};

use super::kubernetes::{self, NAME, RefreshRoutes};
use super::wiring::{self, Wiring};
use super::{Inputs, filter, origin_headers, proto, stats};
use crate::plugin::{BODY_BUFFER_FIELD, DEFAULT_BUFFER_BYTES, Plugin};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    inputs: Inputs,
    /// Where Istio finds the module: oci://IMAGE, https://HOST/weir.wasm or file:///PATH
    #[arg(long, value_name = "URL")]
    wasm: String,
    /// The digest of the image, or the checksum of the file; required with http and https
    #[arg(long, value_name = "HEX", value_parser = parse_sha256)]
    sha256: Option<String>,
    /// The namespace of the gateway's pods
    #[arg(long, default_value = "istio-system", value_parser = kubernetes::parse_name)]
    namespace: String,
    /// The labels of the gateway's pods
    #[arg(long, value_name = "KEY=VALUE", default_value = "istio=ingressgateway", value_delimiter = ',', value_parser = parse_label)]
    selector: Vec<(String, String)>,
    #[command(flatten)]
    refresh: RefreshRoutes,
}

pub fn render(options: &Options) -> Result<String> {
    let (plugin, bridges) = options.inputs.load()?;
    let bridge = bridge_extension(options)?;
    // Istio's agent downloads a module only for a filter that arrives by extension discovery.
    let discovered = json!({
        "name": bridge["name"],
        "config_discovery": {"config_source": wiring::control_plane(), "type_urls": [bridge["typed_config"]["@type"]]},
    });
    let wiring = Wiring::new(&bridges, &discovered, options.refresh.routes(&plugin))?;

    let mut patches = vec![http_filter_patch("INSERT_FIRST", None, filter::peer())];
    if plugin.has_cache_rules {
        patches.extend(cors_patches(&options.namespace));
    }
    let router = Some("envoy.filters.http.router");
    patches
        .extend(filter::hold(&plugin).map(|hold| http_filter_patch("INSERT_BEFORE", router, hold)));
    patches.extend(origin_headers::build_gateway_filters(&plugin).map(|filters| {
        http_filter_patch(
            "MERGE",
            router,
            proto::build_router(json!({proto::UPSTREAM_FILTERS_FIELD: filters})),
        )
    }));
    patches.extend(plugin.get_required_buffer(DEFAULT_BUFFER_BYTES).map(build_buffer_patch));
    patches.extend((!bridges.is_empty()).then(|| addition("EXTENSION_CONFIG", &bridge)));
    patches.extend(wiring.listeners.iter().map(|listener| addition("LISTENER", listener)));
    patches.extend(wiring.clusters.iter().map(|cluster| addition("CLUSTER", cluster)));

    let labels: Map<_, _> =
        options.selector.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
    let object =
        |api, kind, name, body| kubernetes::object(api, kind, name, &options.namespace, body);
    let envoy_filter =
        json!({"spec": {"workloadSelector": {"labels": labels}, "configPatches": patches}});
    let stats = json!({"data": {"custom_bootstrap.json": format!("{:#}\n", json!({"stats_config": stats::config()}))}});
    kubernetes::write(&[
        (
            "The way to Redis, and the client's address.",
            object("networking.istio.io/v1alpha3", "EnvoyFilter", NAME, envoy_filter),
        ),
        (
            "Keep `phase` unset: in AUTHN or AUTHZ, cache hits would be served before authorization.",
            object(
                "extensions.istio.io/v1alpha1",
                "WasmPlugin",
                NAME,
                wasm_plugin(options, &plugin, labels),
            ),
        ),
        (
            "For Prometheus labels, annotate the gateway's pods with sidecar.istio.io/bootstrapOverride: weir-stats",
            object("v1", "ConfigMap", "weir-stats", stats),
        ),
    ])
}

fn wasm_plugin(options: &Options, plugin: &Plugin, labels: Map<String, Value>) -> Value {
    let mut spec = json!({"selector": {"matchLabels": labels}, "url": options.wasm, "failStrategy": "FAIL_RELOAD"});
    if let Some(sha256) = &options.sha256 {
        spec["sha256"] = json!(sha256);
    }
    spec["pluginConfig"] = plugin.source.clone();
    json!({"spec": spec})
}

fn bridge_extension(options: &Options) -> Result<Value> {
    let code = match options.wasm.split_once("://") {
        Some(("file", path)) if path.starts_with('/') => filter::local_code(path),
        Some((scheme @ ("oci" | "http" | "https"), _)) => {
            ensure!(
                scheme == "oci" || options.sha256.is_some(),
                "--sha256 is missing; a module fetched over HTTP needs it"
            );
            // The agent does the fetching, so no cluster is used. It reads "nil" as no checksum.
            let uri = json!({"uri": options.wasm, "cluster": "_", "timeout": "30s"});
            json!({"remote": {"http_uri": uri, "sha256": options.sha256.as_deref().unwrap_or("nil")}})
        }
        _ => bail!(
            "--wasm: {:?}: expected oci://IMAGE, https://HOST/PATH or file:///PATH",
            options.wasm
        ),
    };
    Ok(filter::bridge(&code))
}

/// Istio's CORS filter comes after plugins, so a hit would carry the headers meant for whoever filled it.
/// A second one ahead of Weir answers each caller. The plugin's filter was renamed in Istio 1.30.
fn cors_patches(namespace: &str) -> [Value; 2] {
    let cors = proto::extension(
        "envoy.filters.http.cors",
        "envoy.extensions.filters.http.cors.v3.Cors",
        json!({}),
    );
    [
        format!("extensions.istio.io/wasmplugin/{namespace}.{NAME}"),
        format!(
            "extensions.istio.io/trafficextension/{namespace}.{NAME}~istio-translated-wasmplugin"
        ),
    ]
    .map(|weir| http_filter_patch("INSERT_BEFORE", Some(&weir), cors.clone()))
}

fn http_filter_patch(operation: &str, anchor: Option<&str>, value: Value) -> Value {
    let mut manager = json!({"name": "envoy.filters.network.http_connection_manager"});
    if let Some(name) = anchor {
        manager["subFilter"] = json!({"name": name});
    }
    json!({
        "applyTo": "HTTP_FILTER",
        "match": {"context": "GATEWAY", "listener": {"filterChain": {"filter": manager}}},
        "patch": {"operation": operation, "value": value},
    })
}

fn build_buffer_patch(bytes: usize) -> Value {
    let patch = json!({"operation": "MERGE", "value": {BODY_BUFFER_FIELD: bytes}});
    json!({"applyTo": "VIRTUAL_HOST", "match": {"context": "GATEWAY"}, "patch": patch})
}

fn addition(kind: &str, value: &Value) -> Value {
    json!({"applyTo": kind, "match": {"context": "GATEWAY"}, "patch": {"operation": "ADD", "value": value}})
}

fn parse_label(text: &str) -> Result<(String, String)> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).context("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn parse_sha256(text: &str) -> Result<String> {
    let hex = text.strip_prefix("sha256:").unwrap_or(text);
    ensure!(
        hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()),
        "expected 64 hexadecimal digits"
    );
    Ok(hex.to_ascii_lowercase())
}
