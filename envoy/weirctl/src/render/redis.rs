//! The Envoy cluster that holds Redis's servers.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::proto::{self, Dns, merged};
use crate::address::Address;
use crate::redis_url::{RedisUrl, Secret, Tls, Topology};

/// Where Envoy's and Istio's images keep the public certificate authorities.
const SYSTEM_CA_FILE: &str = "/etc/ssl/certs/ca-certificates.crt";
const DEFAULT_PROBE_USER: &str = "weir-probe";

pub fn cluster(name: &str, url: &RedisUrl) -> Value {
    // Without `wait_for_warm_on_init: false`, Envoy serves nothing while Redis is down at start.
    let common = json!({"name": name, "connect_timeout": "1s", "wait_for_warm_on_init": false});
    let mut cluster = merged(
        common,
        match url.topology {
            Topology::Standalone => standalone(name, url),
            Topology::Cluster => sharded(name, url),
            Topology::Sentinel => replicated(name, url),
        },
    );
    if let Some(password) = &url.password {
        cluster["typed_extension_protocol_options"] = login(url.user.as_deref(), password);
    }
    if let Some(tls) = &url.tls {
        cluster["transport_socket"] = transport_socket(tls, &url.nodes);
    }
    cluster
}

/// With every address of a name, redis_proxy would spread keys over them.
fn standalone(name: &str, url: &RedisUrl) -> Value {
    let assignment = proto::load_assignment(name, url.nodes.iter().map(Address::to_envoy));
    merged(proto::discovery(&url.nodes, Dns::OneAddress), json!({"load_assignment": assignment}))
}

fn sharded(name: &str, url: &RedisUrl) -> Value {
    json!({
        "lb_policy": "CLUSTER_PROVIDED",
        "dns_lookup_family": "V4_PREFERRED",
        "cluster_type": proto::extension("envoy.clusters.redis", "envoy.extensions.clusters.redis.v3.RedisClusterConfig", json!({
            "cluster_refresh_rate": "1s",
            "cluster_refresh_timeout": "1s",
            "redirect_refresh_interval": "0.2s",
            "redirect_refresh_threshold": 1,
            "failure_refresh_threshold": 1,
        })),
        "load_assignment": proto::load_assignment(name, url.nodes.iter().map(Address::to_envoy)),
    })
}

/// Envoy has no Sentinel client, so a health check passes only the primary. Each node has its own
/// priority, so that traffic is not split while a failover briefly leaves two that pass.
fn replicated(name: &str, url: &RedisUrl) -> Value {
    let localities = url.nodes.iter().enumerate();
    let localities: Vec<_> = localities
        .map(|(priority, node)| {
            merged(json!({"priority": priority}), proto::locality([node.to_envoy()]))
        })
        .collect();
    let fields = json!({
        // In panic, Envoy would use the nodes that failed the check: the replicas.
        "common_lb_config": {"healthy_panic_threshold": {"value": 0}},
        "close_connections_on_host_health_failure": true,
        "ignore_health_on_host_removal": true,
        "health_checks": [primary_check(url)],
        "load_assignment": {"cluster_name": name, "endpoints": localities},
    });
    merged(proto::discovery(&url.nodes, Dns::EveryAddress), fields)
}

/// A former primary that comes back calls itself one until Sentinel demotes it, but has no replica.
fn primary_check(url: &RedisUrl) -> Value {
    // The check's bytes are written in Envoy's file, so it logs in as a user that has no password.
    let probe_user =
        url.probe_user.as_deref().or(url.password.as_ref().map(|_| DEFAULT_PROBE_USER));
    let login = probe_user.map(|user| format!("AUTH {user} -\r\n")).unwrap_or_default();
    let payload = |text: &str| json!({"text": text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>()});
    json!({
        "timeout": "1s",
        "interval": "0.25s",
        "no_traffic_interval": "0.25s",
        "healthy_threshold": 1,
        "unhealthy_threshold": 1,
        "reuse_connection": false,
        "tcp_health_check": {
            // QUIT makes a replica fail the check at once, not at its timeout.
            "send": payload(&format!("{login}INFO replication\r\nQUIT\r\n")),
            "receive": [payload("role:master"), payload("slave0:")],
        },
    })
}

fn login(user: Option<&str>, password: &Secret) -> Value {
    let mut fields = json!({});
    if let Some(user) = user {
        fields["auth_username"] = json!({"inline_string": user});
    }
    fields["auth_password"] = match password {
        Secret::File(path) => json!({"filename": path}),
        Secret::Environment(name) => json!({"environment_variable": name}),
    };
    let options =
        proto::any("envoy.extensions.filters.network.redis_proxy.v3.RedisProtocolOptions", fields);
    json!({"envoy.filters.network.redis_proxy": options})
}

/// Envoy verifies neither the chain nor the name unless it is told to.
fn transport_socket(tls: &Tls, nodes: &[Address]) -> Value {
    let mut names = tls.names.clone();
    if names.is_empty() {
        names.extend(nodes.iter().map(|node| node.host.trim_end_matches('.').to_owned()));
        names.dedup();
    }
    let is_ip = |name: &str| name.parse::<IpAddr>().is_ok();
    let matchers: Vec<_> = names
        .iter()
        .map(|name| json!({"san_type": if is_ip(name) { "IP_ADDRESS" } else { "DNS" }, "matcher": {"exact": name}}))
        .collect();
    let mut context = json!({"common_tls_context": {
        "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
        "validation_context": {
            "trusted_ca": {"filename": tls.ca_file.as_deref().unwrap_or(SYSTEM_CA_FILE)},
            "match_typed_subject_alt_names": matchers,
        },
    }});
    if let (Some(cert), Some(key)) = (&tls.cert_file, &tls.key_file) {
        context["common_tls_context"]["tls_certificates"] =
            json!([{"certificate_chain": {"filename": cert}, "private_key": {"filename": key}}]);
    }
    if let Some(name) = names.iter().find(|name| !is_ip(name)) {
        context["sni"] = json!(name);
    }
    proto::extension(
        "envoy.transport_sockets.tls",
        "envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
        context,
    )
}
