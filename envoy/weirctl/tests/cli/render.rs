//! The arguments of `weirctl render`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::{CONFIG, GATEWAY, assert_refused, bootstrap, named, weirctl};

fn render(config: &str, arguments: &str) -> Result<String, String> {
    weirctl(&format!("{GATEWAY} {arguments}"), config)
}

fn servers(envoy: &mut Value, cluster: &str) -> Vec<Value> {
    let localities = named(envoy, cluster)["load_assignment"]["endpoints"].as_array().unwrap();
    let endpoints = localities.iter().flat_map(|place| place["lb_endpoints"].as_array().unwrap());
    endpoints.map(|host| host["endpoint"]["address"]["socket_address"].clone()).collect()
}

#[test]
fn a_url_s_hosts_and_ports_reach_the_right_cluster() {
    let urls = "--redis REDIS+Cluster://a,[::1]:7000,a:6379/0 --cache-redis redis://10.0.0.1:1/";
    let mut envoy = bootstrap(CONFIG, urls);
    let at = |host, port| json!({"address": host, "port_value": port});
    assert_eq!(servers(&mut envoy, "weir_redis_servers"), [at("a", 6379), at("::1", 7000)]);
    assert_eq!(servers(&mut envoy, "weir_cache_servers"), [at("10.0.0.1", 1)]);
}

#[test]
fn the_cache_may_fill_only_a_redis_that_holds_no_counters() {
    for (url, expected) in [("b", json!(true)), ("cache@a:6379?password_env=P", Value::Null)] {
        let mut envoy =
            bootstrap(CONFIG, &format!("--redis redis://a --cache-redis redis://{url}"));
        let config = &named(&mut envoy, "weir")["typed_config"]["config"]["configuration"]["value"];
        assert_eq!(config["cache"]["redis"]["dedicated"], expected, "{url}");
    }
}

#[test]
fn a_wrong_url_is_refused_with_its_remedy_and_never_repeated() {
    for (url, remedy) in [
        ("a:6379", "redis://HOST:6379"),
        ("http://a", "expected the scheme"),
        ("redis://a:port", "server 1"),
        ("redis://a,b", "redis+cluster://"),
        ("redis://a/2", "only database 0"),
        ("redis://user@a", "needs a password"),
        ("redis://:s3cret@a", "password_file"),
        ("redis://user:s3cret/?@@a", "password_file"),
        ("redis://a?password=s3cret", "unknown option"),
        ("redis://a?password_env=A&password_file=b", "give one"),
        ("redis://a?ca_file=ca.pem", "needs TLS"),
        ("rediss://a?cert_file=cert.pem", "go together"),
        ("redis+sentinel://a:26379", "primary and all its replicas"),
        ("redis+sentinel://a,b/mymaster", "no master name"),
    ] {
        let outcome = render(CONFIG, &format!("--redis {url}"));
        assert!(!format!("{outcome:?}").contains("s3cret"), "{outcome:?}");
        assert_refused(outcome, &["--redis", remedy]);
    }
}

#[test]
fn a_password_file_is_named_and_not_copied_and_a_final_line_break_is_refused() {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("redis-password");
    let path = file.to_str().unwrap();
    let url = format!("--redis redis://a?password_file={}", path.replace(' ', "%20"));
    fs::write(&file, "s3cret").unwrap();
    let rendered = render(CONFIG, &url).unwrap();
    assert!(rendered.contains(path) && !rendered.contains("s3cret"));
    for content in ["s3cret\n", "s3cret\r\n", "\u{feff}s3cret"] {
        fs::write(&file, content).unwrap();
        assert_refused(render(CONFIG, &url), &["line break", "printf"]);
        assert_refused(weirctl("check -", &rendered), &["auth_password.filename", "printf"]);
    }
}

#[test]
fn arguments_that_contradict_the_configuration_are_refused() {
    let with_cache_redis = |field| CONFIG.replace("{rules", &format!("{{redis: {field}, rules"));
    for (config, arguments, cause) in [
        (CONFIG.to_owned(), "", "--redis is missing"),
        (format!("{CONFIG}redis: none"), "--redis redis://a", "redis: none"),
        (with_cache_redis("none"), "--redis redis://a --cache-redis redis://b", "caches nothing"),
        (with_cache_redis("{dedicated: true}"), "--redis redis://a", "cache.redis.dedicated"),
        (with_cache_redis("{cluster: origin}"), "--redis redis://a", "two clusters"),
        (CONFIG.to_owned(), "--redis redis://a --trusted-hops 2", "trust_forwarded"),
    ] {
        assert_refused(render(&config, arguments), &[cause]);
    }
}

#[test]
fn under_redis_none_nothing_leads_to_redis() {
    let rendered = render(&format!("{CONFIG}redis: none"), "").unwrap();
    assert!(!rendered.contains("bridge") && !rendered.contains("_servers"), "{rendered}");
}

#[test]
fn an_operator_s_text_stays_text_in_envoy_s_file() {
    for body in ["no", "a: b # c\n- \"d\" \\ 'e'\n", " *&%{é} ", "null", "~", "0x10", "1e3"] {
        let limit = json!({"name": "a", "rate": "1/s", "reply": {"body": body}});
        let config = json!({"redis": "none", "limits": [limit]});
        let mut envoy = bootstrap(config.to_string(), "");
        assert_eq!(
            named(&mut envoy, "weir")["typed_config"]["config"]["configuration"]["value"],
            config
        );
    }
}
