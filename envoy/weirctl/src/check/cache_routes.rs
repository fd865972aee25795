//! Whether the cache can tell a gateway's routes apart, and the origin's response headers from theirs.

use std::collections::HashMap;

use weir_core::cache::is_neutral_header;

use super::Report;
use crate::envoy_file::Node;
use crate::plugin::{ORIGIN_HEADERS_FILTER, Plugin};

/// The fields of a route's `match` that no cache key has.
const UNKEYED_CONDITIONS: [&str; 6] =
    ["cookies", "dynamic_metadata", "filter_state", "headers", "runtime_fraction", "tls_context"];

pub fn check(plugin: &Plugin, manager: &Node, report: &mut Report) {
    if !plugin.has_cache_rules {
        return;
    }
    let filters = manager.get("http_filters").items();
    for router in filters.iter().filter_map(|filter| filter.config_of("http.router.")) {
        let upstream_filters = router.get("upstream_http_filters");
        if !upstream_filters
            .items()
            .iter()
            .any(|filter| filter.get("name").is(ORIGIN_HEADERS_FILTER))
        {
            report.warn(
                &upstream_filters,
                "the cache must infer which response headers are the origin's, and shares fewer responses; \
                 add the upstream filters from `weirctl render envoy --fragments`",
            );
        }
    }
    for host in manager.get("route_config.virtual_hosts").items() {
        check_route_names(&host, report);
        for scope in host.get("routes").items().iter().chain([&host]) {
            check_added_headers(scope, report);
        }
    }
}

/// `scope` is a route or a virtual host.
fn check_added_headers(scope: &Node, report: &mut Report) {
    for option in scope.get("request_headers_to_add").items() {
        let value = option.get("header.value");
        if value.text().contains("%FILTER_STATE(") {
            report.warn(
                &value,
                "the cache cannot read filter state, so a request that differs only in it gets a response stored for \
                 anonymous callers; pass an identity in a header or in dynamic metadata",
            );
        }
    }
}

/// Under a route without a name, the key also has the metadata, the certificate and each header that is not neutral.
fn has_unkeyed_condition(route: &Node) -> bool {
    let has_any =
        |fields: &[&str]| fields.iter().any(|field| route.get("match").get(field).exists());
    if !route.get("name").text().is_empty() {
        return has_any(&UNKEYED_CONDITIONS);
    }
    let is_neutral =
        |header: &Node| is_neutral_header(&header.get("name").text().to_ascii_lowercase());
    has_any(&["filter_state", "runtime_fraction"])
        || route.get("match.headers").items().iter().any(is_neutral)
}

fn check_route_names(host: &Node, report: &mut Report) {
    let routes = host.get("routes").items().into_iter().filter(|route| route.get("route").exists());
    let routes: Vec<_> = routes.collect();
    if let Some(unnamed) = routes.iter().find(|route| route.get("name").text().is_empty()) {
        report.warn(
            &unnamed.get("name"),
            "a route without a name shares cached responses only among requests with the same headers; name each route",
        );
    }
    // The first route with each name and cluster whose conditions a later route could fall through.
    let mut conditional_routes: HashMap<(&str, &str), &Node> = HashMap::new();
    for route in &routes {
        let key = (route.get("name").text(), route.get("route.cluster").text());
        let changes_request_alike = |other: &Node| {
            ["route", "request_headers_to_add", "request_headers_to_remove"]
                .iter()
                .all(|field| route.get(field).value == other.get(field).value)
        };
        match conditional_routes.get(&key) {
            Some(earlier) if !changes_request_alike(earlier) => report.refuse(
                &route.get("name"),
                format!("{} has the same name and cluster, so the cache would serve one route's page on the other; give each route its own name", earlier.path),
            ),
            None if has_unkeyed_condition(route) => {
                conditional_routes.insert(key, route);
            }
            _ => {}
        }
    }
}
