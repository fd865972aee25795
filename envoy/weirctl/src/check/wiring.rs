//! The clusters and internal listeners that Weir calls.

use super::{Report, filters, redis};
use crate::envoy_file::{EnvoyFile, Node};
use crate::plugin::{CALLOUT_MARGIN, Link, Plugin, REFRESH_CLUSTER};

const REMEDY: &str = "add what `weirctl render envoy --fragments` prints";

pub fn check(
    file: &EnvoyFile,
    plugin: &Plugin,
    manager: &Node,
    module: &Node,
    report: &mut Report,
) {
    let servers = [&plugin.limits_link, &plugin.cache_link].map(|link| {
        let link = link.as_ref()?;
        check_bridge(file, link, &listener_behind(file, &link.cluster, report)?, module, report)
    });
    if let [Some(limits), Some(cache)] = &servers
        && plugin.needs_two_redises
    {
        check_apart(limits, cache, report);
    }
    if !plugin.has_cache_rules {
        return;
    }
    if file.cluster(REFRESH_CLUSTER).is_none() {
        report.warn(
            &file.root().get("static_resources.clusters"),
            format!("without {REFRESH_CLUSTER}, stale entries are refetched whole while a client waits; {REMEDY} with --routes-from"),
        );
    } else if let Some(listener) = listener_behind(file, REFRESH_CLUSTER, report) {
        check_refresh(&listener, manager, report);
    }
}

/// The internal listener that the named cluster leads to.
fn listener_behind<'a>(file: &'a EnvoyFile, name: &str, report: &mut Report) -> Option<Node<'a>> {
    let cluster = find_cluster(file, name, report)?;
    let endpoints = cluster.endpoints();
    let target = match endpoints.as_slice() {
        [address] if address.get("envoy_internal_address").exists() => {
            address.get("envoy_internal_address.server_listener_name")
        }
        _ => {
            report.refuse(
                &cluster.get("load_assignment"),
                format!("{name} must have one endpoint, an internal listener; {REMEDY}"),
            );
            return None;
        }
    };
    let extensions = file.root().get("bootstrap_extensions");
    if !extensions
        .items()
        .iter()
        .any(|extension| extension.config_of(".InternalListener").is_some())
    {
        report
            .refuse(&extensions, format!("envoy.bootstrap.internal_listener is missing; {REMEDY}"));
    }
    let is_target = |listener: &Node| {
        listener.get("name").value == target.value && listener.get("internal_listener").exists()
    };
    let listener = file.listeners().into_iter().find(is_target);
    if listener.is_none() {
        missing(file, "lds_config", &target, "no internal listener has this name", report);
    }
    listener
}

fn find_cluster<'a>(file: &'a EnvoyFile, name: &str, report: &mut Report) -> Option<Node<'a>> {
    let cluster = file.cluster(name);
    if cluster.is_none() {
        missing(
            file,
            "cds_config",
            &file.root().get("static_resources.clusters"),
            &format!("no cluster is named {name}"),
            report,
        );
    }
    cluster
}

fn missing(file: &EnvoyFile, discovery: &str, node: &Node, what: &str, report: &mut Report) {
    if file.root().get("dynamic_resources").get(discovery).exists() {
        report.warn(node, format!("{what}; it must come from {discovery}, which is not checked"));
    } else {
        report.refuse(node, format!("{what}; {REMEDY}"));
    }
}

fn check_apart(limits: &Node, cache: &Node, report: &mut Report) {
    let counters = limits.endpoints();
    let holds_counters = |server: &Node| counters.iter().any(|other| other.value == server.value);
    if cache.endpoints().iter().any(holds_counters) {
        report.refuse(
            &cache.get("name"),
            "is also the limits' Redis, so under cache.redis.dedicated the cache would crowd out their counters; \
             use another server, or remove that field",
        );
    }
}

/// Returns the cluster that holds Redis's servers.
fn check_bridge<'a>(
    file: &'a EnvoyFile,
    link: &Link,
    listener: &Node,
    http_module: &Node,
    report: &mut Report,
) -> Option<Node<'a>> {
    let parts = match listener.network_filters().as_slice() {
        [first, second] => {
            first.config_of("filters.network.wasm.").zip(second.config_of(".RedisProxy"))
        }
        _ => None,
    };
    let Some((bridge, proxy)) = parts else {
        let why = format!("expected Weir's module as a network filter, then redis_proxy; {REMEDY}");
        report.refuse(&listener.get("filter_chains"), why);
        return None;
    };
    let role = bridge.get("config.configuration.value");
    if role.text() != "bridge" {
        report.refuse(&role, "expected the StringValue \"bridge\"");
    }
    let vm_id = bridge.get("config.vm_config.vm_id");
    if vm_id.text() == http_module.get("vm_config.vm_id").text() {
        report.refuse(&vm_id, "the HTTP filter has the same vm_id, and one VM cannot call itself; use weir_bridge here");
    }
    let servers = find_cluster(file, check_proxy(link, &proxy, report)?, report)?;
    redis::check(&servers, &proxy, report);
    Some(servers)
}

/// Returns the name of the cluster that holds Redis's servers.
fn check_proxy<'a>(link: &Link, proxy: &Node<'a>, report: &mut Report) -> Option<&'a str> {
    let op_timeout = proxy.get("settings.op_timeout");
    let (least, most) = (link.timeout.as_secs_f64(), (link.timeout + CALLOUT_MARGIN).as_secs_f64());
    if !op_timeout.seconds().is_some_and(|seconds| (least..most).contains(&seconds)) {
        report.refuse(&op_timeout, format!("expected at least Weir's timeout, {least}s, and less than {most}s, when a call loses its connection"));
    }
    let read_policy = proxy.get("settings.read_policy");
    if read_policy.exists() && !read_policy.is("MASTER") && read_policy.number() != Some(0.0) {
        report.refuse(&read_policy, "a replica may not have seen a purge yet; use MASTER");
    }
    for field in ["downstream_auth_password", "downstream_auth_passwords", "external_auth_provider"]
    {
        if proxy.get(field).exists() {
            report.refuse(
                &proxy.get(field),
                "Weir sends no password to redis_proxy; put Redis's on the cluster of its servers",
            );
        }
    }
    let (routes, cluster) =
        (proxy.get("prefix_routes"), proxy.get("prefix_routes.catch_all_route.cluster"));
    if !routes.get("routes").items().is_empty() || !cluster.exists() {
        report
            .refuse(&routes, "all of Weir's keys must reach one Redis; keep only catch_all_route");
    }
    cluster.value.as_str()
}

fn check_refresh(listener: &Node, gateway: &Node, report: &mut Report) {
    let managers = listener.connection_managers();
    let [manager] = managers.as_slice() else {
        return report.refuse(
            &listener.get("filter_chains"),
            format!("expected one HTTP connection manager; {REMEDY}"),
        );
    };
    if manager.routes() != gateway.routes() {
        let why = format!(
            "its routes differ from those of {}, so a refresh could store another origin's response; make them the same",
            gateway.path
        );
        report.refuse(manager, why);
    }
    let use_remote_address = manager.get("use_remote_address");
    if use_remote_address.flag() == Some(true) {
        report.refuse(
            &use_remote_address,
            "a refresh would lose its client's address and scheme; use false",
        );
    }
    for filter in manager.get("http_filters").items() {
        if filters::weir_module(&filter).is_some() {
            report.refuse(
                &filter.get("name"),
                "a refresh would wait for itself; remove Weir from this listener",
            );
        }
    }
}
