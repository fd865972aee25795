//! How Weir's configuration and the rendered bootstrap behave inside Envoy.

use weir_tests::{Fleet, Reply, eventually, json, lab, weirctl};

const TWO_AN_HOUR: &str =
    "limits: [{name: api, key: [client_ip], rate: 2/h, on_failure: closed}]\n";
const BAD_RATE: &str = "limits: [{name: api, key: [], rate: plenty, on_failure: closed}]";

/// What `weirctl check` says of a configuration, after the file's name and the position.
fn complaint(config: &str) -> String {
    let output = lab::run(weirctl().args(["check", &lab::file("bad.yaml", config)])).unwrap_err();
    output.rsplit_once("bad.yaml:").unwrap().1.split_once(": ").unwrap().1.to_owned()
}

#[test]
fn a_struct_and_a_string_value_mean_the_same() {
    let config = "limits: [{name: api, key: [], rate: 1/h, burst: 3, match: {methods: [get]}, on_failure: closed}]";
    let as_struct = Fleet::new(config).start();
    let as_string = Fleet::new(config).edit(|envoy| _ = envoy.config_as_string()).start();
    for fleet in [as_struct, as_string] {
        assert_eq!(fleet.get("/").times(4).statuses(), [200, 200, 200, 429]);
    }
}

#[test]
fn a_bad_configuration_is_named_in_envoy_s_log_as_weirctl_names_it() {
    let expected = complaint(BAD_RATE);
    assert!(expected.contains("limits[0].rate") && expected.contains("plenty"), "{expected}");
    for as_string in [false, true] {
        let setup = Fleet::new(TWO_AN_HOUR).edit(move |envoy| {
            envoy.set_config(BAD_RATE);
            if as_string {
                envoy.config_as_string();
            }
        });
        let log = setup.try_start().err().expect("Envoy refuses to start");
        assert!(log.contains(&expected), "{log}");
    }
}

#[test]
fn a_bad_update_leaves_the_running_configuration_in_force() {
    let fleet = Fleet::new(TWO_AN_HOUR).reloadable().start();
    assert_eq!(fleet.get("/").send().status, 200);

    let log = fleet.try_reload(|envoy| _ = envoy.set_config(BAD_RATE)).unwrap_err();
    assert!(log.contains(&complaint(BAD_RATE)), "{log}");
    assert_eq!(fleet.get("/").times(2).statuses(), [200, 429]);

    fleet.reload(TWO_AN_HOUR.replace("api", "other"));
    eventually("a good update still applies", || fleet.get("/").send().status == 200);
}

#[test]
fn values_that_envoy_s_yaml_reader_changes_keep_their_meaning() {
    // Unquoted in Envoy's file, `off` becomes false, and a float or a number past 32 bits becomes text.
    let fleet = Fleet::new(TWO_AN_HOUR)
        .edit(|envoy| {
            envoy.plugin()["configuration"]["value"]["limits"] = json!([
                {"name": "off", "mode": false, "key": [], "rate": "1/h", "on_failure": "closed"},
                {"name": "float", "key": [], "rate": "1/h", "burst": "2.0", "on_failure": "closed"},
                {"name": "large", "algorithm": "fixed_window", "rate": "50000000000/h", "cost": "5000000000", "on_failure": "closed"},
            ]);
        })
        .start();
    assert_eq!(fleet.get("/").times(3).statuses(), [200, 200, 429]);
}

#[test]
fn behind_trusted_proxies_the_client_is_the_address_that_they_saw() {
    let fleet = Fleet::new(format!("{TWO_AN_HOUR}client_ip: {{trust_forwarded: true}}"))
        .render_args(&["--trusted-hops", "2"]);
    let fleet = fleet.start();
    let from = |client: &'static str| {
        fleet.get("/").each(move |call, n| {
            call.header("x-forwarded-for", format!("192.0.2.{n}, {client}, 10.0.0.{n}"))
        })
    };
    assert_eq!(from("203.0.113.1").times(3).statuses(), [200, 200, 429]);
    assert_eq!(from("203.0.113.2").times(1).statuses(), [200]);
}

#[test]
fn metrics_get_labels_even_where_a_limit_is_named_like_one() {
    let fleet = Fleet::new(TWO_AN_HOUR.replace("api", "outcome")).start();
    assert_eq!(fleet.get("/").times(3).denied(), 1);
    eventually("Prometheus sees the labels and the buckets", || {
        let metrics = fleet.gateway(0).admin("GET", "/stats/prometheus").send();
        let has = |parts: &[&str]| {
            metrics.text().lines().any(|line| parts.iter().all(|part| line.contains(part)))
        };
        assert!(has(&["envoy_cluster_upstream_rq_total{envoy_cluster_name=\"weir_redis\"}"]));
        has(&["weir_decisions{", "limit=\"outcome\"", "outcome=\"denied\"", "} 1"])
            && has(&["weir_", "_us_bucket{", "le=\"250000\""])
    });
}

#[test]
fn the_access_log_has_weir_s_decisions_and_no_query() {
    let fleet = Fleet::new(format!("{TWO_AN_HOUR}cache: {{rules: [{{name: all}}]}}"))
        .origin(|_| Reply::ok("page").cache_control("public, max-age=600"))
        .access_log()
        .start();
    assert_eq!(fleet.get("/page?key=secret").times(3).statuses(), [200, 200, 429]);
    let log = fleet.gateway(0).access_log(3);
    let field = |entry: usize, name: &str| log[entry][name].as_str().unwrap_or_default();
    assert_eq!(["path", "limit", "cache"].map(|name| field(0, name)), ["/page", "allowed", "miss"]);
    assert_eq!(field(2, "limit"), "denied:api");
}

#[test]
fn rendered_bootstrap_passes_body_up_to_max_request_body() {
    let limit = "{name: api, key: 'body:/user', rate: 2/h, on_failure: closed}";
    let fleet = Fleet::new(format!("{{max_request_body: 8MiB, limits: [{limit}]}}")).start();
    let upload = |user: &str, body_bytes: usize| {
        let padding = "x".repeat(body_bytes - r#"{"data":"","user":""}"#.len() - user.len());
        fleet.post("/").json(&json!({"data": padding, "user": user}))
    };
    for (user, body_bytes) in [("ann", 2_000_000), ("bob", 8 << 20)] {
        let call = upload(user, body_bytes);
        let statuses = [call.clone(), call.clone().http2(), call].map(|call| call.send().status);
        assert_eq!(statuses, [200, 200, 429], "{body_bytes} bytes");
    }
    assert_eq!(upload("eve", (8 << 20) + 1).send().status, 413);
}

#[test]
fn module_loads_ineffective_rules_and_logs_what_check_refuses() {
    const CONFIG: &str = r"
x-defaults: &defaults {rate: 2 r/h, on_failure: CLOSED}
redis: NONE
limits:
  - {<<: *defaults, name: start, match: {path_regex: '^/api/'}}
  - {<<: *defaults, name: end, match: {path_regex: '\.php$'}}
  - {<<: *defaults, name: parameter, match: {path: '/users/:id'}}
  - {<<: *defaults, name: list, match: {path_prefix: '/a, /b'}}
  - {<<: *defaults, name: pointer, match: {path: /login}, key: 'body:$.user'}
  - {<<: *defaults, name: valid, algorithm: Token_Bucket}
cache:
  rules:
    - {name: writes, match: {methods: [POST]}}
    - {name: long, default_ttl: 30d}
    - {name: late, match: {path: /a}}";
    let fleet = Fleet::new("redis: none").edit(|envoy| _ = envoy.set_config(CONFIG)).start();
    assert_eq!(fleet.get("/").times(3).statuses(), [200, 200, 429]);

    let output = lab::run(weirctl().args(["check", &lab::file("bad.yaml", CONFIG)])).unwrap_err();
    let errors = Vec::from_iter(output.lines().filter(|line| line.contains("error: ")));
    assert_eq!(errors.len(), 8, "{output}");
    for error in errors {
        // A Struct does not keep the order of a mapping's fields, so the quoted value may differ.
        let (path, rest) = error.split_once(" = ").unwrap();
        fleet
            .gateway(0)
            .wait_for_log(&format!("refuses it: {} = ", path.rsplit_once(": ").unwrap().1));
        fleet.gateway(0).wait_for_log(rest.split_once(": ").unwrap().1);
    }
}
