//! The pieces to paste into an Envoy file that is kept by hand.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::bridge::Bridge;
use super::proto::UPSTREAM_FILTERS_FIELD;
use super::wiring::Wiring;
use super::{filter, origin_headers};
use crate::envoy_file::EnvoyFile;
use crate::plugin::{BODY_BUFFER_FIELD, DEFAULT_BUFFER_BYTES, Plugin};
use crate::yaml;

/// Each piece's key in the output, and where it goes.
const PLACES: [(&str, &str); 7] = [
    ("http_filters", "Insert in the connection manager's http_filters, last before the router."),
    (
        UPSTREAM_FILTERS_FIELD,
        "Set in the router's typed_config. If it has some, add the first ahead of its codec.",
    ),
    (BODY_BUFFER_FIELD, "Set on each virtual host, or on each route where a limit reads the body."),
    ("listeners", "Append to static_resources.listeners."),
    ("clusters", "Append to static_resources.clusters."),
    ("bootstrap_extensions", "Add at the top level."),
    ("stats_config", "Add at the top level, for Prometheus labels."),
];

pub fn render(
    plugin: &Plugin,
    bridges: &[Bridge],
    code: &Value,
    routes_from: Option<&Path>,
) -> Result<String> {
    let routes = routes_from.filter(|_| plugin.has_cache_rules).map(read_routes).transpose()?;
    let mut text =
        String::from("# When these are in place, run `weirctl check` on the whole file.\n");
    if plugin.has_cache_rules && routes.is_none() {
        text += "# For background refresh and revalidation, render again with --routes-from ENVOY_FILE.\n";
    }
    let wiring = Wiring::new(bridges, &filter::bridge(code), routes)?;
    let mut pieces = wiring.bootstrap();
    pieces["http_filters"] =
        json!([vec![filter::peer()], filter::http_chain(plugin, code)].concat());
    if let Some(bytes) = plugin.get_required_buffer(DEFAULT_BUFFER_BYTES) {
        pieces[BODY_BUFFER_FIELD] = json!(bytes);
    }
    if let Some(filters) = origin_headers::build_gateway_filters(plugin) {
        pieces[UPSTREAM_FILTERS_FIELD] = filters;
    }
    pieces["listeners"] = json!(wiring.listeners);
    pieces["clusters"] = json!(wiring.clusters);
    for (key, place) in PLACES {
        if let Some(piece) = pieces.get(key).filter(|piece| **piece != json!([])) {
            text += &format!("\n# {place}\n{}", yaml::write(&json!({key: piece}))?);
        }
    }
    Ok(text)
}

fn read_routes(path: &Path) -> Result<Value> {
    let find = || {
        let file = EnvoyFile::parse(&yaml::read(path)?)?;
        let mut routes: Vec<_> =
            file.gateways().iter().filter_map(|manager| manager.routes()).collect();
        routes.dedup();
        match routes.as_slice() {
            [only] => Ok(only.clone()),
            [] => bail!("has no HTTP listener with route_config or rds"),
            _ => bail!(
                "its listeners have different routes; give a copy that keeps only the listener Weir will join"
            ),
        }
    };
    find().with_context(|| format!("--routes-from {}", path.display()))
}
