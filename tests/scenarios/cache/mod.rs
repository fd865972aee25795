//! The cache, on real Envoy and Redis.

mod anonymity;
mod envoy_filters;
mod freshness;
mod invalidation;
mod keys;
mod large_bodies;
mod purges;
mod redis_faults;
mod route_headers;
mod sharing;
mod shop;
mod stale;
mod stampedes;
mod variants;
mod write_outcomes;

use weir_tests::{Fleet, FleetSetup, Reply, Request, Response};

/// A fleet with one rule, `share: anonymous`, whose origin is [`numbered`].
fn cached() -> FleetSetup {
    cached_with("", "")
}

/// As [`cached`], with more fields of `cache` and of the rule, each in flow style.
fn cached_with(cache: &str, rule: &str) -> FleetSetup {
    let cache = if cache.is_empty() { String::new() } else { format!("{cache},") };
    Fleet::new(format!("cache: {{{cache} rules: [{{name: all, share: anonymous, {rule}}}]}}"))
        .origin(numbered)
}

/// Fresh for ten minutes, with a body that tells which of the origin's requests made it.
fn numbered(request: &Request) -> Reply {
    numbered_with(request, "max-age=600")
}

fn numbered_with(request: &Request, cache_control: &str) -> Reply {
    Reply::ok(request.number.to_string()).cache_control(cache_control)
}

/// A response that went stale just as it arrived.
fn just_expired(request: &Request, more_directives: &str) -> Reply {
    numbered_with(request, &format!("max-age=600, {more_directives}")).header("age", "600")
}

/// An origin that answers with the value of one request header.
fn echoing(name: &'static str) -> impl Fn(&Request) -> Reply {
    move |request| {
        Reply::ok(request.header(name).unwrap_or("none").to_owned()).cache_control("max-age=600")
    }
}

/// The `detail` in `Cache-Status`.
fn detail(response: &Response) -> String {
    response.cache_status().split("detail=").nth(1).unwrap_or_default().to_owned()
}

/// Waits until the stores that responses have announced are in Redis.
fn wait_for_stores(fleet: &Fleet, count: u64) {
    fleet.wait_for_stat("*weir.rule.*.outcome.stored.cache_fills", count);
}

/// Makes the fleet's first stores.
fn warm(fleet: &Fleet, paths: &[&str]) {
    paths.iter().for_each(|path| _ = fleet.get(path).send());
    wait_for_stores(fleet, paths.len() as u64);
}
