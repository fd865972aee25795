//! How long an operator waits for weirctl and the admin API, on inputs far larger than most.

use std::time::Instant;

use weir_tests::{Fleet, Json, admin_token, json, lab, table, weirctl};

use crate::report::Report;
use crate::row::Spread;
use crate::workloads::{limits, service_limit};

pub const WEIRCTL: &str = "operations/weirctl";
pub const ADMIN: &str = "operations/admin";
const RUNS: usize = 5;
const LIMITS: usize = 1000;
const OVERRIDES_EACH: usize = 10;
/// The most that one purge may name.
const ITEMS: usize = 1000;

pub fn weirctl_on_a_large_file(report: &mut Report) {
    let file = lab::file("weir.yaml", format!("{:#}", large_config()));
    let wiring =
        "--listen 127.0.0.1:8080 --upstream origin:80 --wasm weir.wasm --redis redis://redis:6379";
    let run = |arguments: String| lab::run(weirctl().args(arguments.split(' '))).unwrap();
    let render = || run(format!("render envoy {file} {wiring}"));
    let bootstrap = lab::file("envoy.yaml", render());
    let rows = [
        timed("`weirctl check`", || run(format!("check {file}"))),
        timed("`weirctl render envoy`", render),
        timed("`weirctl check` of that bootstrap", || run(format!("check {bootstrap}"))),
    ];
    report.section(
        &format!("operations: {LIMITS} limits with {} overrides", LIMITS * OVERRIDES_EACH),
        &table(&["Command", "ms"], 1, rows),
    );
}

pub fn admin_calls(report: &mut Report) {
    let mut config = large_config();
    config["cache"] = json!({"rules": [{"name": "all"}]});
    config["admin"] = json!({"tokens": [admin_token("bench", "secret", "all")]});
    let fleet = Fleet::new(config.to_string()).redis_cluster().start();
    let row = |title: &str, method, name: &str, body: Json| {
        let call = fleet.call(method, &format!("/.weir/{name}")).header("weir-token", "secret");
        let call = if body.is_null() { call } else { call.json(&body) };
        timed(title, || {
            let response = call.send();
            assert_eq!(response.status, 200, "{response:?}");
        })
    };
    let purge = |kind: &str, stem: &str| {
        let items: Json = (0..ITEMS).map(|index| format!("{stem}{index}")).collect();
        row(&format!("purge of {ITEMS} {kind}"), "POST", "purge", json!({kind: items}))
    };
    let rows = [
        purge("urls", "http://shop.test/products/"),
        purge("prefixes", "http://shop.test/categories/"),
        purge("tags", "product-"),
        row("explain", "POST", "explain", json!({"url": "http://shop.test/service-7/"})),
        row("usage", "POST", "usage", json!({"limit": "rule-7", "key": "ann"})),
        row("status", "GET", "status", Json::Null),
    ];
    report.section(
        &format!("operations: the admin API, with {LIMITS} limits on Redis Cluster"),
        &table(&["Call", "ms"], 1, rows),
    );
}

fn large_config() -> Json {
    let plan = |plan| json!({"match": {"where": {"header:x-plan": format!("plan-{plan}")}}, "rate": "100/s"});
    limits((0..LIMITS).map(|index| {
        let mut rule = service_limit(index);
        rule["overrides"] = (0..OVERRIDES_EACH).map(plan).collect();
        rule
    }))
}

fn timed<T>(name: &str, mut run: impl FnMut() -> T) -> Vec<String> {
    let milliseconds = |_| {
        let start = Instant::now();
        run();
        start.elapsed().as_secs_f64() * 1000.0
    };
    vec![name.to_owned(), format!("{:.0}", (0..RUNS).map(milliseconds).collect::<Spread>().median)]
}
