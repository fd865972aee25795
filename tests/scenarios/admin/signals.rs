//! The dashboard and the alerts, against a real Prometheus that scrapes a real gateway.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;

use weir_tests::lab::{Machine, Process};

use super::*;

const CONFIG: &str = "
limits:
  - {name: outcome, match: {path: /closed}, rate: 2/h, on_failure: closed}
  - {name: hot, match: {path: /hot}, rate: 100000/s, on_failure: open}
  - {name: trial, mode: shadow, match: {path: /closed}, rate: 1/h, on_failure: open}
  - {name: login, match: {path: /slow}, rate: 9/h, count: {statuses: 401}, on_failure: open}
cache: {rules: [{name: pages, match: {path_prefix: /page}}]}";

fn in_checkout(path: &str) -> String {
    fs::read_to_string(lab::checkout().join(path)).unwrap()
}

fn list(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten()
}

struct Prometheus {
    address: SocketAddr,
    _process: Process,
}

impl Prometheus {
    fn scraping(gateway: &Gateway) -> Self {
        let config = json!({
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [lab::checkout().join("envoy/monitoring/alerts.yaml")],
            "scrape_configs": [{
                "job_name": "gateway",
                "metrics_path": "/stats/prometheus",
                "params": {"filter": ["weir"]},
                "static_configs": [{"targets": [gateway.admin_address()]}],
            }],
        });
        let machine = Machine::here();
        let address = machine.fresh_address();
        let words = [
            lab::tool("prometheus").display().to_string(),
            format!("--config.file={}", lab::file("prometheus.yaml", config.to_string())),
            format!("--web.listen-address={address}"),
            "--storage.tsdb.path=data".to_owned(),
        ];
        let process = Process::new(machine, lab::directory("prometheus"), &[], &words);
        process.start();
        eventually("Prometheus is ready", || {
            assert!(!process.has_died(), "{}", process.log());
            Call::new(address, "GET", "/-/ready").try_send().is_ok_and(|ready| ready.status == 200)
        });
        Self { address, _process: process }
    }

    fn get(&self, path: &str) -> Json {
        answer(Call::new(self.address, "GET", &format!("/api/v1/{path}")))["data"].take()
    }

    fn series(&self, query: &str) -> Vec<Json> {
        let query: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        list(&self.get(&format!("query?query={query}"))["result"]).cloned().collect()
    }

    #[track_caller]
    fn wait_for_data(&self, query: &str) {
        let has_value = |series: &Json| series["value"][1] != "NaN";
        eventually(&format!("{query} has data"), || self.series(query).iter().any(has_value));
    }

    fn rules(&self) -> Vec<Json> {
        list(&self.get("rules")["groups"])
            .flat_map(|group| list(&group["rules"]))
            .cloned()
            .collect()
    }

    /// Waits until the condition of each holds. To fire, most need it to last for minutes.
    #[track_caller]
    fn wait_for_alerts(&self, names: &[&str], mut meanwhile: impl FnMut()) {
        for name in names {
            let alert = poll(name, || {
                meanwhile();
                let rule = self.rules().into_iter().find(|rule| rule["name"] == *name).unwrap();
                list(&rule["alerts"]).next().cloned()
            });
            let summary = alert["annotations"]["summary"].as_str().unwrap();
            assert!(!summary.contains("<error") && !summary.contains("  "), "{name}: {summary}");
        }
    }
}

/// Each metric that a query reads, with its labels.
fn selectors(query: &str) -> impl Iterator<Item = &str> {
    query.match_indices("weir_").map(|(start, _)| {
        let rest = &query[start..];
        let name = rest.find(|letter: char| letter != '_' && !letter.is_alphanumeric()).unwrap();
        &rest[..if rest[name..].starts_with('{') { rest.find('}').unwrap() + 1 } else { name }]
    })
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Json = in_checkout("envoy/monitoring/dashboard.json").parse().unwrap();
    let targets = list(&dashboard["panels"]).flat_map(|panel| list(&panel["targets"]));
    let variable = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    let jobs = variable.strip_prefix("label_values(").unwrap().strip_suffix(", job)").unwrap();
    let queries = targets.map(|target| target["expr"].as_str().unwrap()).chain([jobs]);
    queries
        .map(|query| query.replace("$job", "gateway").replace("$__rate_interval", "5m"))
        .collect()
}

#[test]
fn every_query_has_data_and_each_incident_raises_its_alerts() {
    let gate = Gate::new();
    let slow = gate.hold(numbered);
    let fleet = Fleet::new(with_admin(CONFIG))
        .origin(
            move |request| if request.path == "/slow" { slow(request) } else { numbered(request) },
        )
        .start();
    let prometheus = Prometheus::scraping(fleet.gateway(0));
    let redis = |words: &str| fleet.redis().on_primaries(&Vec::from_iter(words.split(' ')));
    let traffic = || {
        fleet.get("/closed").times(3);
        fleet.get("/hot").send();
        fleet.post("/page/written").send();
        fleet.get("/page/written").send();
        fleet.get("/page/read").times(2);
    };

    // All is well.
    eventually("a lease is dropped", || {
        fleet.get("/hot").flood(200);
        fleet.stat("wasmcustom.weir.limit.hot.dropped_lease_tokens") > 0
    });
    eventually("traffic is seen", || {
        traffic();
        !prometheus.series("rate(weir_cache_wait_us_count[5m]) > 0").is_empty()
    });
    prometheus.wait_for_data(r#"weir_decisions{limit="outcome", outcome="allowed"} == 2"#);
    // The other alerts do not depend on how busy this machine is.
    let is_raised =
        |rule: &Json| rule["state"] != "inactive" && rule["name"] != "WeirSlowDecisions";
    assert_eq!(prometheus.rules().into_iter().find(is_raised), None);

    // Redis goes while a refund is yet to be made.
    let refunded = fleet.get("/slow").start();
    gate.wait_for_arrivals(1);
    fleet.redis().kill();
    gate.open();
    refunded.wait();
    let outage = [
        "WeirFailingClosed",
        "WeirDecidingWithoutRedis",
        "WeirInvalidationsDelayed",
        "WeirShardDown",
    ];
    prometheus.wait_for_alerts(&outage, traffic);
    fleet.wait_for_stat("wasmcustom.weir.limit.login.lost_adjustments", 1);

    // It comes back badly set up.
    fleet.redis().restart();
    redis("CONFIG SET maxmemory-policy allkeys-lru");
    redis("CONFIG SET maxmemory 100000000");
    prometheus
        .wait_for_alerts(&["WeirFailover", "WeirCountersCanBeEvicted"], || _ = status(&fleet));
    redis("CONFIG SET maxmemory-policy noeviction");
    redis("CONFIG SET maxmemory 1");
    prometheus.wait_for_alerts(&["WeirRedisNearlyFull", "WeirRedisRejectsWrites"], || {
        traffic();
        status(&fleet);
    });
    redis("ACL SETUSER default -eval -evalsha");
    prometheus.wait_for_alerts(&["WeirRedisRefusesCalls", "WeirAdminTokensRefused"], || {
        traffic();
        fleet.get("/.weir/status").send();
    });

    dashboard_queries().iter().for_each(|query| prometheus.wait_for_data(query));
    let page = in_checkout("docs/signals.md");
    for rule in prometheus.rules() {
        assert_eq!(rule["health"], "ok", "{rule}");
        selectors(rule["query"].as_str().unwrap()).for_each(|part| prometheus.wait_for_data(part));
        assert!(page.contains(&format!("`{}`", rule["name"].as_str().unwrap())), "{rule}");
    }
    let names = prometheus.get("label/__name__/values");
    let names = list(&names).filter_map(|name| name.as_str()?.strip_prefix("weir_"));
    let names =
        names.map(|name| name.split_inclusive("_us_").next().unwrap().trim_end_matches('_'));
    for name in BTreeSet::from_iter(names) {
        assert!(page.contains(&format!("`weir_{name}`")), "docs/signals.md lacks weir_{name}");
    }
}

#[test]
fn stat_panics_for_pattern_that_matches_no_documented_metric() {
    let fleet = Fleet::new(LIMITED).start();
    let read = |pattern| std::panic::catch_unwind(AssertUnwindSafe(|| fleet.stat(pattern))).ok();
    for pattern in [
        "wasmcustom.weir.limit.api.outcome.denied.decisions",
        "wasmcustom.weir.redis.limits.*reason.bad_reply.errors",
        "*weir.rule.all.reason.large-body.*",
    ] {
        assert_eq!(read(pattern), Some(0), "{pattern}");
    }
    for pattern in [
        "wasmcustom.weir.limit.api.outcome.denied.decision_count",
        "wasmcustom.weir.limit.api.outcome.rejected_outright.decisions",
        "wasmcustom.weir.limit.api.decisions",
        "*weir.rule.all.reason.large_body.*",
    ] {
        assert_eq!(read(pattern), None, "{pattern}");
    }
}
