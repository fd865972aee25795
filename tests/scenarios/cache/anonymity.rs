//! `share: anonymous` shares a response only among requests that cannot be told apart.

use weir_tests::{Call, Fleet, Origin, Reply, Request, json};

use super::route_headers::{add_route_headers, build_lua_filter};
use super::{cached, cached_with, numbered, wait_for_stores};

fn build_personal_page(request: &Request) -> Reply {
    let user = ["x-subject", "x-forwarded-user", "baggage"]
        .into_iter()
        .find_map(|name| request.header(name));
    let cache_control =
        if request.path.starts_with("/public") { "public, max-age=600" } else { "max-age=600" };
    Reply::ok(user.unwrap_or("anonymous").to_owned()).cache_control(cache_control)
}

/// `log_in` adds a user's credential to a request.
fn assert_pages_stay_personal(fleet: &Fleet, name: &str, log_in: impl Fn(Call, &str) -> Call) {
    let (page, public_page) =
        (fleet.get(&format!("/{name}")), fleet.get(&format!("/public/{name}")));
    for user in ["alice", "bob", "alice", "bob"] {
        assert_eq!(log_in(page.clone(), user).times(2).texts(), [user; 2], "{name}");
    }
    let browsers =
        ["Firefox", "Safari"].map(|agent| page.clone().header("user-agent", agent).send());
    assert_eq!(
        browsers.each_ref().map(|response| (response.text(), response.is_hit())),
        [("anonymous", false), ("anonymous", true)],
        "{name}"
    );
    assert_eq!(log_in(page, "bob").send().text(), "bob", "{name}");
    log_in(public_page.clone(), "alice").send();
    assert!(log_in(public_page, "bob").send().is_hit(), "{name}");
}

#[test]
fn users_get_their_own_page_when_any_filter_exchanges_their_credential() {
    let api_keys = json!({"name": "api_key_auth", "disabled": true, "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.api_key_auth.v3.ApiKeyAuth",
        "credentials": [{"key": "key-alice", "client": "alice"}, {"key": "key-bob", "client": "bob"}],
        "key_sources": [{"header": "x-key"}],
        "forwarding": {"header": "x-subject", "hide_credentials": true},
    }});
    let keyed_route = json!({
        "name": "all",
        "match": {"prefix": "/", "headers": [{"name": "x-key", "present_match": true}]},
        "route": {"cluster": "origin"},
        "typed_per_filter_config": {"api_key_auth": {"@type": "type.googleapis.com/envoy.config.route.v3.FilterConfig", "config": {}}},
    });
    let authorizer = Origin::start(|request| match request.header("x-session") {
        Some(user) => Reply::status(200)
            .header("x-subject", user)
            .header("x-envoy-auth-headers-to-remove", "x-session"),
        None => Reply::status(200),
    });
    let address = authorizer.address();
    let ext_authz = json!({"name": "ext_authz", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz",
        "allowed_headers": {"patterns": [{"exact": "x-session"}]},
        "http_service": {
            "server_uri": {"uri": "http://authorizer", "cluster": "authorizer", "timeout": "30s"},
            "authorization_response": {"allowed_upstream_headers": {"patterns": [{"exact": "x-subject"}]}},
        },
    }});
    let lua = build_lua_filter(
        "function envoy_on_request(h)
           local target, user = (h:headers():get('cookie') or ''):match('(.+)=(.+)')
           h:headers():remove('cookie')
           if target == 'metadata' then h:streamInfo():dynamicMetadata():set('lua', 'user', user)
           elseif target then h:headers():add(target, user) end
         end",
    );
    let fleet = cached()
        .edit(move |envoy| {
            envoy.jwt_authn("{claim_to_headers: [{header_name: x-subject, claim_name: sub}]}");
            envoy.add_cluster("authorizer", address).route(&keyed_route.to_string());
            envoy
                .filter_before(&api_keys.to_string())
                .filter_before(&ext_authz.to_string())
                .filter_before(&lua);
            add_route_headers(
                envoy,
                "request_headers_to_add",
                &[("x-subject", "%DYNAMIC_METADATA(lua:user)%", "ADD_IF_ABSENT")],
            );
        })
        .origin(build_personal_page)
        .start();
    assert_pages_stay_personal(&fleet, "jwt", |call, user| call.jwt(json!({"sub": user})));
    assert_pages_stay_personal(&fleet, "key", |call, user| {
        call.header("x-key", format!("key-{user}"))
    });
    assert_pages_stay_personal(&fleet, "session", |call, user| call.header("x-session", user));
    for target in ["x-forwarded-user", "baggage", "metadata"] {
        assert_pages_stay_personal(&fleet, target, |call, user| {
            call.header("cookie", format!("{target}={user}"))
        });
    }
}

#[test]
fn identity_that_the_route_takes_from_filter_state_is_never_shared_and_a_constant_header_is() {
    let format = json!({"text_format_source": {"inline_string": "%REQ(x-session)%"}, "omit_empty_values": true});
    let set_state = json!({"name": "set_filter_state", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.set_filter_state.v3.Config",
        "on_request_headers": [{"object_key": "user", "factory_key": "envoy.string", "format_string": format}],
    }});
    let remove_credential =
        build_lua_filter("function envoy_on_request(h) h:headers():remove('x-session') end");
    let headers = [
        ("x-subject", "%FILTER_STATE(user:PLAIN)%", "ADD_IF_ABSENT"),
        ("x-environment", "production", "ADD_IF_ABSENT"),
        ("x-real-ip", "%DOWNSTREAM_REMOTE_ADDRESS%", "ADD_IF_ABSENT"),
    ];
    for has_upstream_filters in [true, false] {
        let (set_state, remove_credential) = (set_state.to_string(), remove_credential.clone());
        let neutral_headers =
            if has_upstream_filters { "" } else { "neutral_headers: [x-environment]" };
        let fleet = cached_with(neutral_headers, "")
            .edit(move |envoy| {
                envoy.filter_before(&set_state).filter_before(&remove_credential);
                add_route_headers(envoy, "request_headers_to_add", &headers);
                if !has_upstream_filters {
                    envoy.remove_upstream_filters();
                }
            })
            .origin(build_personal_page)
            .start();
        for user in ["alice", "bob", "alice"] {
            assert_eq!(fleet.get("/").header("x-session", user).times(2).texts(), [user; 2]);
        }
        assert_eq!(fleet.get("/").send().text(), "anonymous");
        assert_eq!(fleet.get("/other").times(2).hits(), 1);
        assert_eq!(fleet.get("/public").header("x-session", "alice").times(2).hits(), 1);
        assert_eq!(fleet.origin().requests(), 9, "no probe reaches the origin");
    }
}

#[test]
fn browsers_behind_load_balancers_and_tracing_proxies_share_a_page() {
    let chrome = "user-agent: Mozilla/5.0 Chrome/131 | accept: text/html,*/*;q=0.8 | accept-language: en-US,en;q=0.9 \
        | accept-encoding: gzip, deflate, br, zstd | sec-ch-ua: \"Chromium\";v=\"131\" | sec-ch-ua-mobile: ?0 \
        | sec-ch-ua-platform: \"Linux\" | sec-fetch-dest: document | sec-fetch-mode: navigate | sec-fetch-site: none \
        | sec-fetch-user: ?1 | upgrade-insecure-requests: 1 | priority: u=0, i | cache-control: max-age=0";
    let firefox = "user-agent: Mozilla/5.0 Firefox/133 | accept-language: de | dnt: 1 | sec-gpc: 1 | te: trailers \
        | referer: https://search.test/ | pragma: no-cache | origin: https://weir.test";
    let proxied = "x-forwarded-for: 198.51.100.7 | x-real-ip: 198.51.100.7 | forwarded: for=198.51.100.7 | via: 1.1 edge \
        | x-amzn-trace-id: Root=1-1 | x-request-id: 1 | traceparent: 00-1-1-01 | tracestate: a=1 | x-b3-traceid: 1 \
        | x-b3-spanid: 1 | baggage: sentry-trace_id=1 | sentry-trace: 1 | cf-ray: 1 | x-edge-id: 1";
    let fleet = cached_with("neutral_headers: [X-Edge-ID]", "").gateways(2).start();
    fleet.get("/").send();
    wait_for_stores(&fleet, 1);
    for fields in [chrome, firefox, proxied] {
        let fields = fields.split(" | ").filter_map(|field| field.split_once(": "));
        let request =
            fields.fold(fleet.get("/"), |request, (name, value)| request.header(name, value));
        assert_eq!(request.times(2).hits(), 2);
    }
    assert!(!fleet.get("/").header("x-other-id", "1").send().is_hit());

    fleet.origin().respond(|request| numbered(request).header("vary", "x-list"));
    let get_list = |list| fleet.get("/varied").gateway(0).header("x-list", list).send();
    assert_eq!(["1,2", "1, 2", "2,1"].map(|list| get_list(list).is_hit()), [false, true, false]);
}
