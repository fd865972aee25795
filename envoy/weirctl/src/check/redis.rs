//! The cluster that holds Redis's servers.

use super::Report;
use crate::envoy_file::Node;
use crate::password;

/// "role:master", as a health check spells it.
const PRIMARY_ROLE_HEX: &str = "726f6c653a6d6173746572";

pub fn check(cluster: &Node, proxy: &Node, report: &mut Report) {
    if cluster.get("cluster_type.name").is("envoy.clusters.redis") {
        check_sharded(cluster, proxy, report);
    } else if has_several_servers(cluster) {
        check_replicated(cluster, report);
    }
    check_tls(cluster, report);
    let options =
        cluster.get("typed_extension_protocol_options").key("envoy.filters.network.redis_proxy");
    let password_file = options.unpack().1.get("auth_password.filename");
    if let Err(error) = password::check_file(password_file.text()) {
        report.refuse(&password_file, error.to_string());
    }
}

fn check_sharded(cluster: &Node, proxy: &Node, report: &mut Report) {
    let wait = cluster.get("wait_for_warm_on_init");
    if wait.flag() != Some(false) {
        report.refuse(
            &wait,
            "Envoy would serve nothing while Redis is down at start; set it to false",
        );
    }
    let redirection = proxy.get("settings.enable_redirection");
    if redirection.flag() != Some(true) {
        report.refuse(&redirection, "calls would fail while slots move; set it to true");
    }
}

/// Whether the cluster has, or could come to have, more than one host.
fn has_several_servers(cluster: &Node) -> bool {
    let custom = cluster.get("cluster_type");
    let keeps_one_address = match custom.config_of(".DnsCluster") {
        Some(dns) => dns.get("all_addresses_in_single_endpoint").flag() == Some(true),
        None => {
            cluster.get("type").is("LOGICAL_DNS")
                || custom.get("name").is("envoy.cluster.logical_dns")
        }
    };
    match cluster.endpoints().as_slice() {
        [address] => {
            let host = address.get("socket_address.address");
            host.exists() && host.text().parse::<std::net::IpAddr>().is_err() && !keeps_one_address
        }
        _ => true,
    }
}

fn check_replicated(cluster: &Node, report: &mut Report) {
    let checks = cluster.get("health_checks").items();
    let mut replies = checks.iter().flat_map(|check| check.get("tcp_health_check.receive").items());
    if !replies.any(|reply| reply.get("text").is(PRIMARY_ROLE_HEX)) {
        return report.refuse(
            &cluster.get("name"),
            "redis_proxy would spread keys over this cluster's servers, or its name's addresses, and split Weir's counters; \
             use one address (LOGICAL_DNS for a name), or render redis+cluster:// or redis+sentinel://",
        );
    }
    let panic = cluster.get("common_lb_config.healthy_panic_threshold");
    if !panic.exists() || panic.get("value").number().is_some_and(|percent| percent != 0.0) {
        report
            .refuse(&panic, "in panic, Envoy would send writes to replicas; set it to {value: 0}");
    }
    let close = cluster.get("close_connections_on_host_health_failure");
    if close.flag() != Some(true) {
        report.refuse(&close, "connections would outlive a failover; set it to true");
    }
}

fn check_tls(cluster: &Node, report: &mut Report) {
    let Some(context) = cluster.get("transport_socket").config_of(".UpstreamTlsContext") else {
        return;
    };
    let common = context.get("common_tls_context");
    // What a secret discovery service holds cannot be seen from here.
    if common.get("validation_context_sds_secret_config").exists()
        || common.get("combined_validation_context").exists()
    {
        return;
    }
    let validation = common.get("validation_context");
    let has =
        |fields: &[&str]| fields.iter().any(|field| !validation.get(field).items().is_empty());
    let checks_name = has(&["match_typed_subject_alt_names", "match_subject_alt_names"])
        || context.get("auto_sni_san_validation").flag() == Some(true);
    let verified = has(&["verify_certificate_spki", "verify_certificate_hash"])
        || (has(&["trusted_ca"]) && checks_name);
    if !verified || validation.get("trust_chain_verification").is("ACCEPT_UNTRUSTED") {
        report.refuse(&validation, "Redis's certificate is not verified; give trusted_ca and match_typed_subject_alt_names");
    }
}
