//! Shapes that Envoy's API repeats.

use std::time::Duration;

use serde_json::{Value, json};

use crate::address::Address;

/// Envoy's default of 1,024 would refuse work before the module's own caps do.
const CIRCUIT_BREAKER: u32 = 1 << 20;

/// The router's field that holds its upstream filters.
pub const UPSTREAM_FILTERS_FIELD: &str = "upstream_http_filters";

/// A `google.protobuf.Any` of the given message type.
pub fn any(message: &str, fields: Value) -> Value {
    merged(json!({"@type": format!("type.googleapis.com/{message}")}), fields)
}

/// A filter or another extension: its name, and its configuration.
pub fn extension(name: &str, message: &str, fields: Value) -> Value {
    json!({"name": name, "typed_config": any(message, fields)})
}

pub fn merged(mut object: Value, fields: Value) -> Value {
    if let (Some(object), Value::Object(fields)) = (object.as_object_mut(), fields) {
        object.extend(fields);
    }
    object
}

pub fn duration(duration: Duration) -> String {
    format!("{}s", duration.as_millis() as f64 / 1000.0)
}

pub fn load_assignment(cluster: &str, addresses: impl IntoIterator<Item = Value>) -> Value {
    json!({"cluster_name": cluster, "endpoints": [locality(addresses)]})
}

pub fn locality(addresses: impl IntoIterator<Item = Value>) -> Value {
    let endpoints: Vec<_> =
        addresses.into_iter().map(|address| json!({"endpoint": {"address": address}})).collect();
    json!({"lb_endpoints": endpoints})
}

/// Which of a name's addresses a cluster uses.
#[derive(PartialEq)]
pub enum Dns {
    OneAddress,
    EveryAddress,
}

/// The cluster fields that find these addresses, by DNS if any of them is a name.
pub fn discovery(addresses: &[Address], dns: Dns) -> Value {
    if addresses.iter().all(Address::is_ip) {
        return json!({"type": "STATIC"});
    }
    let fields = json!({
        "all_addresses_in_single_endpoint": dns == Dns::OneAddress,
        "dns_lookup_family": "V4_PREFERRED",
        // A name may appear just after Envoy starts, as a container's does.
        "dns_failure_refresh_rate": {"base_interval": "0.5s", "max_interval": "5s"},
    });
    json!({"cluster_type": extension("envoy.clusters.dns", "envoy.extensions.clusters.dns.v3.DnsCluster", fields)})
}

pub fn circuit_breakers() -> Value {
    json!({"thresholds": [{
        "max_connections": CIRCUIT_BREAKER,
        "max_pending_requests": CIRCUIT_BREAKER,
        "max_requests": CIRCUIT_BREAKER,
    }]})
}

pub fn internal_listener_extension() -> Value {
    extension(
        "envoy.bootstrap.internal_listener",
        "envoy.extensions.bootstrap.internal_listener.v3.InternalListener",
        json!({}),
    )
}

pub fn internal_listener(name: &str, filters: &[Value]) -> Value {
    json!({"name": name, "internal_listener": {}, "filter_chains": [{"filters": filters}]})
}

/// A cluster whose one endpoint is an internal listener.
pub fn internal_cluster(name: &str, listener: &str) -> Value {
    json!({
        "name": name,
        "connect_timeout": "1s",
        "circuit_breakers": circuit_breakers(),
        "load_assignment": load_assignment(name, [json!({"envoy_internal_address": {"server_listener_name": listener}})]),
    })
}

pub fn build_router(fields: Value) -> Value {
    extension("envoy.filters.http.router", "envoy.extensions.filters.http.router.v3.Router", fields)
}

/// An HTTP connection manager that runs `filters`, and then the router with `upstream_filters`.
pub fn connection_manager(
    stat_prefix: &str,
    fields: Value,
    mut filters: Vec<Value>,
    upstream_filters: Option<Value>,
) -> Value {
    let mut router_fields = json!({"dynamic_stats": false, "suppress_envoy_headers": true});
    if let Some(upstream_filters) = upstream_filters {
        router_fields[UPSTREAM_FILTERS_FIELD] = upstream_filters;
    }
    filters.push(build_router(router_fields));
    let fields = merged(json!({"stat_prefix": stat_prefix, "generate_request_id": false}), fields);
    extension(
        "envoy.filters.network.http_connection_manager",
        "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
        merged(fields, json!({"http_filters": filters})),
    )
}
