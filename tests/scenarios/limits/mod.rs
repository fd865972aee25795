//! The limiter, as clients and origins see it.

mod algorithms;
mod bodies;
mod client_addresses;
mod concurrency;
mod costs;
mod encodings;
mod equivalence;
mod examples;
mod failures;
mod flask;
mod grpc;
mod load;
mod matching;
mod plans;
mod predicates;
mod preflights;
mod rate_changes;
mod replies;
mod settlement;
mod several;
mod shadow;
mod subjects;
mod with_cache;

use weir_tests::{Call, Fleet, FleetSetup, Json, Reply, Request, Response, eventually, json, yaml};

/// The algorithms that refuse at once what is over a rate. All but the last also work with no Redis.
const COUNTERS: [&str; 4] = ["token_bucket", "fixed_window", "sliding_window", "sliding_log"];
/// So long that no test sees a refill, or the edge of a window.
const AGES: &str = "8000h";

/// Fills in what a test leaves out: `on_failure: closed`, and an algorithm, which long periods need.
fn config(text: impl AsRef<str>) -> String {
    let mut config = yaml(text.as_ref());
    for limit in config["limits"].as_array_mut().unwrap() {
        for (field, value) in [("on_failure", "closed"), ("algorithm", "token_bucket")] {
            limit.as_object_mut().unwrap().entry(field).or_insert(json!(value));
        }
    }
    config.to_string()
}

fn fleet(text: impl AsRef<str>) -> FleetSetup {
    Fleet::new(config(text))
}

/// A `limits` field with one limit for each algorithm, named after it, on the path `/ALGORITHM`.
fn one_of_each(algorithms: &[&str], fields: &str) -> String {
    let limit =
        |name| format!("{{name: {name}, algorithm: {name}, match: {{path: /{name}}}, {fields}}}");
    format!("limits: [{}]\n", algorithms.iter().map(limit).collect::<Vec<_>>().join(", "))
}

/// Runs a story against each counting algorithm, on Redis and with none, side by side.
/// Each story gets a POST that only its own limit matches.
fn for_each_counter(fields: &str, script: fn(&Request) -> Reply, story: impl Fn(Call) + Sync) {
    for (redis, algorithms) in [("{}", &COUNTERS[..]), ("none", &COUNTERS[..3])] {
        let text = format!("{}redis: {redis}", one_of_each(algorithms, fields));
        let fleet = fleet(text).origin(script).start();
        std::thread::scope(|scope| {
            for algorithm in algorithms {
                let call = fleet.post(&format!("/{algorithm}"));
                let thread =
                    std::thread::Builder::new().name(format!("{algorithm}, redis: {redis}"));
                thread.spawn_scoped(scope, || story(call)).unwrap();
            }
        });
    }
}

fn ok(_: &Request) -> Reply {
    Reply::ok("ok")
}

/// An origin that answers with the status in `x-status`, or 200.
fn status_as_asked(request: &Request) -> Reply {
    Reply::status(request.header("x-status").map_or(200, |status| status.parse().unwrap()))
}

fn decisions(fleet: &Fleet, limit: &str, outcome: &str) -> u64 {
    fleet.stat(&format!("wasmcustom.weir.limit.{limit}.outcome.{outcome}.decisions"))
}

fn statuses(calls: impl IntoIterator<Item = Call>) -> Vec<u16> {
    calls.into_iter().map(|call| call.send().status).collect()
}

#[track_caller]
fn remaining(response: &Response) -> u64 {
    response.number("x-ratelimit-remaining")
}

#[track_caller]
fn violated(response: &Response) -> Json {
    response.json()["violated-policies"].clone()
}

/// The names of the rate-limit headers in a response, sorted.
fn figures(response: &Response) -> Vec<&str> {
    let names = response.headers.0.keys().map(|name| name.as_str());
    let mut names: Vec<_> = names.filter(|name| name.contains("ratelimit")).collect();
    names.sort_unstable();
    names
}

#[track_caller]
fn assert_every_key_expires(fleet: &Fleet) {
    assert!(!fleet.redis().keys().is_empty());
    for node in fleet.redis().primaries() {
        for key in node.keys() {
            let ttl: i64 = node.command(&[b"PTTL".as_slice(), &key]);
            assert_ne!(ttl, -1, "{} never expires", String::from_utf8_lossy(&key));
        }
    }
}

/// Waits for a refund or a settlement, which follows the response. Refusals cost nothing meanwhile.
#[track_caller]
fn wait_until_admitted(call: &Call) {
    eventually("the request is admitted", || call.send().status == 200);
}
