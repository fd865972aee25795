//! `weirctl check` on a whole Envoy file: a rendered one, and then one wrong edit at a time.

use serde_json::{Value, json};

use crate::{CONFIG, assert_refused, bootstrap, named, weirctl};

const MANAGER: &str = "/filter_chains/0/filters/0/typed_config";
const BRIDGE: &str = "/filter_chains/0/filters/0/typed_config/config";
const PROXY: &str = "/filter_chains/0/filters/1/typed_config";
const MODULE: &str = "/typed_config/config";
const ADMIN: &str = "admin: {tokens: [{name: a, allow: [purge], sha256: HASH}]}";

fn rendered(url: &str) -> Value {
    bootstrap(CONFIG, &format!("--redis {url}"))
}

fn check(envoy: &Value) -> Result<String, String> {
    weirctl("check -", envoy.to_string())
}

fn filters(envoy: &mut Value) -> &mut Vec<Value> {
    let manager = named(envoy, "gateway").pointer_mut(MANAGER).unwrap();
    manager["http_filters"].as_array_mut().unwrap()
}

/// Sets a field of what is at `pointer` below the thing named `name`, and expects a refusal that names it.
#[track_caller]
fn assert_edit_refused(envoy: &Value, name: &str, pointer: &str, field: &str, value: Value) {
    let mut envoy = envoy.clone();
    named(&mut envoy, name).pointer_mut(pointer).unwrap()[field] = value;
    assert_refused(check(&envoy), &[field]);
}

#[test]
fn what_render_prints_passes() {
    for url in [
        "redis://a",
        "redis://10.0.0.1",
        "rediss+cluster://user@a,b?password_env=P",
        "rediss+sentinel://a,b,c?password_env=P",
    ] {
        assert_eq!(check(&rendered(url)).unwrap(), "-: ok: 1 limit, 1 cache rule\n", "{url}");
    }
}

#[test]
fn a_filter_that_a_hit_must_not_skip_passes_only_ahead_of_weir() {
    let envoy = rendered("redis://a");
    for kind in ["jwt_authn", "ext_authz", "rbac", "oauth2", "basic_auth", "api_key_auth", "cors"] {
        let message = format!("type.googleapis.com/envoy.extensions.filters.http.{kind}.v3.Config");
        let filter = json!({"name": "mine", "typed_config": {"@type": message}});
        let wrapped = json!({"name": "mine", "typed_config": {"extension_config": filter}});
        for filter in [filter, wrapped] {
            let [ahead, after] = [0, 1].map(|place| {
                let mut envoy = envoy.clone();
                filters(&mut envoy).insert(place, filter.clone());
                check(&envoy)
            });
            ahead.unwrap();
            assert_refused(after, &["http_filters[1].name", "move it ahead of Weir"]);
        }
    }
}

#[test]
fn missing_wiring_is_refused_unless_discovery_may_bring_it() {
    let envoy = rendered("redis://a");
    for name in ["weir_redis", "weir_redis_bridge", "weir_redis_servers", "weir_cache_servers"] {
        let mut envoy = envoy.clone();
        named(&mut envoy, name)["name"] = json!("other");
        assert_refused(check(&envoy), &[name, "--fragments"]);
        envoy["dynamic_resources"] = json!({"cds_config": {"ads": {}}, "lds_config": {"ads": {}}});
        check(&envoy).unwrap();
    }
    let mut without_extension = envoy.clone();
    without_extension["bootstrap_extensions"] = json!([]);
    assert_refused(check(&without_extension), &["internal_listener is missing"]);

    let mut without_weir = envoy;
    filters(&mut without_weir).remove(0);
    assert_refused(check(&without_weir), &["no listener", "--fragments"]);

    let config = CONFIG.to_owned() + &ADMIN.replace("HASH", &"ab".repeat(32));
    let mut without_hold = bootstrap(config, "--redis redis://a");
    check(&without_hold).unwrap();
    filters(&mut without_hold).remove(1);
    assert_refused(check(&without_hold), &["weir_hold"]);
}

#[test]
fn an_unsafe_setting_of_the_filter_or_its_listeners_is_refused_by_name() {
    let envoy = rendered("redis://a");
    let (settings, vm) = (format!("{PROXY}/settings"), format!("{BRIDGE}/vm_config"));
    let limit = format!("{MODULE}/configuration/value/limits/0");
    for (name, pointer, field, value) in [
        ("weir", MODULE, "failure_policy", json!("FAIL_OPEN")),
        ("weir", MODULE, "allow_on_headers_stop_iteration", json!(true)),
        ("weir", &limit, "rate", json!("plenty")),
        ("gateway", MANAGER, "use_remote_address", json!(false)),
        ("weir_refresh", MANAGER, "use_remote_address", json!(true)),
        ("weir_redis_bridge", &vm, "vm_id", json!("weir")),
        ("weir_redis_bridge", &settings, "op_timeout", json!("0.05s")),
        ("weir_redis_bridge", &settings, "op_timeout", json!("5s")),
        ("weir_cache_bridge", &settings, "read_policy", json!("ANY")),
        ("weir_redis_bridge", PROXY, "prefix_routes", json!({"routes": [{"prefix": "weir"}]})),
    ] {
        assert_edit_refused(&envoy, name, pointer, field, value);
    }
}

#[test]
fn an_unsafe_way_to_redis_is_refused_by_name() {
    let (sharded, replicated) = (rendered("rediss+cluster://a"), rendered("redis+sentinel://a,b"));
    let (servers, settings) = ("weir_redis_servers", format!("{PROXY}/settings"));
    let tls = "/transport_socket/typed_config/common_tls_context";
    for (envoy, name, pointer, field, value) in [
        (&sharded, servers, "", "wait_for_warm_on_init", json!(true)),
        (&sharded, "weir_redis_bridge", &settings, "enable_redirection", json!(false)),
        (&sharded, servers, tls, "validation_context", json!({"trusted_ca": {"filename": "a"}})),
        (&replicated, servers, "", "common_lb_config", json!({})),
        (&replicated, servers, "", "close_connections_on_host_health_failure", json!(false)),
    ] {
        assert_edit_refused(envoy, name, pointer, field, value);
    }
    let mut unchecked = replicated;
    named(&mut unchecked, servers)["health_checks"] = json!([]);
    assert_refused(check(&unchecked), &["split Weir's counters"]);
}

#[test]
fn a_configuration_that_the_file_around_it_contradicts_is_refused() {
    let edited = |arguments, edit: fn(&mut Value)| {
        let mut envoy = bootstrap(CONFIG, arguments);
        edit(&mut named(&mut envoy, "weir").pointer_mut(MODULE).unwrap()["configuration"]["value"]);
        check(&envoy)
    };
    let trust = |config: &mut Value| config["client_ip"] = json!({"trust_forwarded": true});
    assert_refused(edited("--redis redis://a", trust), &["xff_num_trusted_hops"]);

    let dedicate = |config: &mut Value| config["cache"]["redis"] = json!({"dedicated": true});
    assert_refused(edited("--redis redis://a", dedicate), &["weir_cache_servers", "dedicated"]);
    edited("--redis redis://a --cache-redis redis://b", dedicate).unwrap();

    let mut drifted = rendered("redis://a");
    let manager = named(&mut drifted, "gateway").pointer_mut(MANAGER).unwrap();
    manager["route_config"]["virtual_hosts"][0]["domains"] = json!(["a.test"]);
    assert_refused(check(&drifted), &["routes differ"]);
}

#[test]
fn a_merge_key_is_refused_because_envoy_would_not_read_it() {
    let file = "base: &base {listeners: []}\nstatic_resources: {<<: *base}";
    assert_refused(weirctl("check -", file), &["Envoy does not read merge keys"]);
}

#[test]
fn check_refuses_buffer_smaller_than_max_request_body() {
    let config = CONFIG.replace("client_ip", "'body:/user'");
    let mut envoy = bootstrap(format!("{config}max_request_body: 8MiB"), "--redis redis://a");
    check(&envoy).unwrap();
    let host = format!("{MANAGER}/route_config/virtual_hosts/0");
    assert_edit_refused(&envoy, "gateway", &host, "request_body_buffer_limit", json!(2 << 20));

    named(&mut envoy, "gateway").pointer_mut(&host).unwrap()["request_body_buffer_limit"].take();
    assert_refused(check(&envoy), &["`request_body_buffer_limit: 8388608`", "max_request_body"]);
    named(&mut envoy, "gateway")["per_connection_buffer_limit_bytes"] = json!(8 << 20);
    check(&envoy).unwrap();
    named(&mut envoy, "gateway").pointer_mut(MANAGER).unwrap()["http2_protocol_options"] =
        json!({"initial_stream_window_size": 65536});
    assert_refused(check(&envoy), &["buffers 65536 bytes"]);
}

#[test]
fn render_keeps_default_buffer_when_it_suffices() {
    for config in
        [format!("{CONFIG}max_request_body: 8MiB"), CONFIG.replace("client_ip", "'body:/user'")]
    {
        assert!(!bootstrap(config, "--redis redis://a").to_string().contains("buffer_limit"));
    }
}

#[test]
fn check_refuses_trusted_hops_that_differ_from_envoy() {
    let config = format!("{CONFIG}client_ip: {{trust_forwarded: true}}");
    let envoy = bootstrap(config, "--redis redis://a --trusted-hops 2");
    check(&envoy).unwrap();
    assert_edit_refused(&envoy, "gateway", MANAGER, "xff_num_trusted_hops", json!(1));
}

#[test]
fn routes_that_the_cache_cannot_tell_apart_are_refused() {
    let check_routes = |first_name: &str, second_name: &str, header: &str| {
        let mut envoy = rendered("redis://a");
        let beta_match =
            json!({"prefix": "/", "headers": [{"name": header, "present_match": true}]});
        let routes = json!([
            {"name": first_name, "match": beta_match, "route": {"cluster": "origin", "prefix_rewrite": "/beta/"}},
            {"name": second_name, "match": {"prefix": "/"}, "route": {"cluster": "origin"}},
        ]);
        for listener in ["gateway", "weir_refresh"] {
            let manager = named(&mut envoy, listener).pointer_mut(MANAGER).unwrap();
            manager["route_config"]["virtual_hosts"][0]["routes"] = routes.clone();
        }
        check(&envoy)
    };
    check_routes("site", "stable", "x-beta").unwrap();
    check_routes("", "", "x-beta").unwrap();
    for (name, header) in [("site", "x-beta"), ("", "User-Agent")] {
        assert_refused(
            check_routes(name, name, header),
            &["routes[1].name", "routes[0] has the same name"],
        );
    }
}
