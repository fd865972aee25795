//! A whole Envoy bootstrap: one listener, Weir, and one origin.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::proto::{self, merged};
use super::wiring::Wiring;
use super::{Inputs, filter, fragments, origin_headers};
use crate::address::Address;
use crate::plugin::{BODY_BUFFER_FIELD, DEFAULT_BUFFER_BYTES, Plugin};
use crate::yaml;

const ORIGIN: &str = "origin";

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    inputs: Inputs,
    /// Where Envoy finds weir.wasm
    #[arg(long, value_name = "PATH")]
    wasm: String,
    /// Print only the pieces to add to an Envoy file that you keep by hand
    #[arg(long, conflicts_with_all = ["listen", "upstream", "admin", "access_log", "trusted_hops"])]
    fragments: bool,
    /// With --fragments: copy that file's routes, for background refresh and revalidation
    #[arg(long, value_name = "ENVOY_FILE", conflicts_with = "listen")]
    routes_from: Option<PathBuf>,
    /// Where the gateway listens
    #[arg(long, value_name = "IP:PORT", required_unless_present = "fragments")]
    listen: Option<SocketAddr>,
    /// The origin, over plain HTTP/1.1
    #[arg(long, value_name = "HOST:PORT", required_unless_present = "fragments")]
    upstream: Option<Address>,
    /// Where Envoy's admin interface listens, with /stats/prometheus; it has no authentication
    #[arg(long, value_name = "IP:PORT")]
    admin: Option<SocketAddr>,
    /// Log each request and Weir's decisions as a line of JSON; /dev/stdout works
    #[arg(long, value_name = "PATH")]
    access_log: Option<String>,
    /// With client_ip.trust_forwarded: how many proxies ahead add to X-Forwarded-For [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    trusted_hops: Option<u8>,
}

pub fn render(options: &Options) -> Result<String> {
    let (mut plugin, bridges) = options.inputs.load()?;
    let code = filter::local_code(&options.wasm);
    let (Some(listen), Some(upstream)) = (options.listen, &options.upstream) else {
        return fragments::render(&plugin, &bridges, &code, options.routes_from.as_deref());
    };
    set_trusted_hops(options, &mut plugin)?;
    let mut wiring =
        Wiring::new(&bridges, &filter::bridge(&code), plugin.has_cache_rules.then(routes))?;
    let top_level = wiring.bootstrap();
    wiring.listeners.insert(0, gateway(options, listen, &plugin, &code));
    wiring.clusters.insert(0, origin(upstream));
    wiring.check_names()?;

    let mut bootstrap = json!({});
    if let Some(admin) = options.admin {
        bootstrap["admin"] = json!({"address": Address::from(admin).to_envoy()});
    }
    bootstrap["static_resources"] =
        json!({"listeners": wiring.listeners, "clusters": wiring.clusters});
    yaml::write(&merged(bootstrap, top_level))
}

/// Under `trust_forwarded`, gives Envoy and Weir the same number of trusted proxies.
fn set_trusted_hops(options: &Options, plugin: &mut Plugin) -> Result<()> {
    let file = options.inputs.file.display();
    ensure!(
        plugin.trusts_forwarded || options.trusted_hops.is_none(),
        "--trusted-hops needs `client_ip: {{trust_forwarded: true}}` in {file}"
    );
    if plugin.trusts_forwarded {
        let hop_count = options.trusted_hops.or(plugin.trusted_hops).unwrap_or(1);
        ensure!(
            *plugin.trusted_hops.get_or_insert(hop_count) == hop_count,
            "--trusted-hops {hop_count} differs from client_ip.trusted_hops in {file}; remove one of the two"
        );
        plugin.source["client_ip"]["trusted_hops"] = json!(hop_count);
    }
    Ok(())
}

fn gateway(options: &Options, listen: SocketAddr, plugin: &Plugin, code: &Value) -> Value {
    let mut fields = json!({"use_remote_address": true});
    if let Some(hop_count) = plugin.trusted_hops {
        fields["xff_num_trusted_hops"] = json!(hop_count);
    }
    if let Some(path) = &options.access_log {
        fields["access_log"] = json!([access_log(path)]);
    }
    let mut routes = routes();
    if let Some(bytes) = plugin.get_required_buffer(DEFAULT_BUFFER_BYTES) {
        routes["route_config"]["virtual_hosts"][0][BODY_BUFFER_FIELD] = json!(bytes);
    }
    let manager = proto::connection_manager(
        "gateway",
        merged(fields, routes),
        filter::http_chain(plugin, code),
        origin_headers::build_gateway_filters(plugin),
    );
    json!({
        "name": "gateway",
        "address": Address::from(listen).to_envoy(),
        "filter_chains": [{"filters": [manager]}],
    })
}

fn routes() -> Value {
    // The default timeout would cut streams at 15 s. An idle stream still ends after five minutes.
    let route = json!({"name": "all", "match": {"prefix": "/"}, "route": {"cluster": ORIGIN, "timeout": "0s"}});
    json!({"route_config": {"name": "routes", "virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]}})
}

fn origin(address: &Address) -> Value {
    let discovery = proto::discovery(std::slice::from_ref(address), proto::Dns::EveryAddress);
    let fields = json!({
        "circuit_breakers": proto::circuit_breakers(),
        "load_assignment": proto::load_assignment(ORIGIN, [address.to_envoy()]),
    });
    merged(merged(json!({"name": ORIGIN, "connect_timeout": "5s"}), discovery), fields)
}

fn access_log(path: &str) -> Value {
    let format = json!({
        "time": "%START_TIME%",
        "client": "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%",
        "method": "%REQ(:METHOD)%",
        "host": "%REQ(:AUTHORITY)%",
        // A query may hold an API key.
        "path": "%PATH(NQ)%",
        "status": "%RESPONSE_CODE%",
        "duration_ms": "%DURATION%",
        "limit": "%FILTER_STATE(wasm.weir.limit:PLAIN)%",
        "cache": "%FILTER_STATE(wasm.weir.cache:PLAIN)%",
        "admin": "%FILTER_STATE(wasm.weir.admin:PLAIN)%",
    });
    proto::extension(
        "envoy.access_loggers.file",
        "envoy.extensions.access_loggers.file.v3.FileAccessLog",
        json!({"path": path, "log_format": {"json_format": format}}),
    )
}
