//! Nobody gets another's response.

use std::collections::HashSet;

use weir_tests::{Certificate, Fleet, Gate, Reply, json};

use super::{cached, cached_with, detail, echoing, numbered, numbered_with};

const DEFAULT_RULE: &str = "cache: {rules: [{name: all}]}";

#[test]
fn by_default_only_what_the_origin_marked_is_shared() {
    let fleet = Fleet::new(DEFAULT_RULE)
        .origin(|request| match request.path.as_str() {
            "/public" => numbered_with(request, "public, max-age=600"),
            "/s-maxage" => numbered_with(request, "s-maxage=600"),
            "/cdn" => numbered_with(request, "no-store").header("cdn-cache-control", "max-age=600"),
            _ => numbered(request),
        })
        .start();
    for path in ["/public", "/s-maxage", "/cdn"] {
        assert_eq!(fleet.get(path).header("authorization", "a").times(3).hits(), 2, "{path}");
    }
    let plain = fleet.get("/plain").times(2);
    assert_eq!((plain.hits(), detail(&plain[1])), (0, "not-public".into()));
}

#[test]
fn responses_that_set_a_cookie_are_never_shared_even_with_those_who_waited() {
    let gate = Gate::new();
    let script = gate
        .hold(|request| numbered(request).header("set-cookie", format!("id={}", request.number)));
    let fleet = cached().origin(script).start();
    let waiting = fleet.get("/").start_many(4);
    gate.wait_for_arrivals(1);
    gate.open();
    let mut responses: Vec<_> = waiting.into_iter().map(|pending| pending.wait()).collect();
    responses.push(fleet.get("/").send());
    let cookies: HashSet<_> =
        responses.iter().map(|response| response.header("set-cookie")).collect();
    assert_eq!(cookies.len(), 5);
    assert_eq!(detail(&responses[4]), "set-cookie");
}

#[test]
fn a_response_to_any_kind_of_credential_is_not_given_to_a_caller_without() {
    let names = [
        "authorization",
        "proxy-authorization",
        "cookie",
        "x-api-key",
        "x-forwarded-client-cert",
        "x-session",
    ];
    let fleet = cached_with("credential_headers: [X-Session]", "")
        .edit(|envoy| {
            envoy.connection_manager()["forward_client_cert_details"] = json!("ALWAYS_FORWARD_ONLY")
        })
        .origin(|request| match request.header(&request.path[1..]) {
            Some(_) => numbered(request),
            None => Reply::status(401),
        })
        .start();
    for name in names {
        let page = fleet.get(&format!("/{name}"));
        let own = page.clone().header(name, "secret=1").send();
        assert_eq!((own.status, detail(&own)), (200, "credentials".into()), "{name}");
        assert_eq!(page.send().status, 401, "{name}");
    }
}

#[test]
fn a_caller_with_a_credential_does_not_get_the_anonymous_page_nor_displace_it() {
    let fleet = cached().origin(echoing("cookie")).start();
    assert_eq!(fleet.get("/").send().text(), "none");
    assert_eq!(fleet.get("/").header("cookie", "id=a").send().text(), "id=a");
    assert!(fleet.get("/").send().is_hit());
}

#[test]
fn a_client_certificate_is_a_credential() {
    let fleet = cached().edit(|envoy| _ = envoy.tls()).start();
    let certificate = Certificate::issue("client", "DNS:client.test");
    assert_eq!(detail(&fleet.get("/").certificate(&certificate).send()), "credentials");
    assert_eq!(fleet.get("/").tls().times(2).texts(), ["2", "2"]);
}

#[test]
fn an_auth_filters_metadata_is_a_credential() {
    let fleet = cached().edit(|envoy| _ = envoy.jwt_authn("{payload_in_metadata: jwt}")).start();
    assert_eq!(detail(&fleet.get("/").jwt(json!({"sub": "a"})).send()), "credentials");
    assert_eq!(fleet.get("/").times(2).texts(), ["2", "2"]);
}

#[test]
fn users_get_their_own_page_when_an_auth_filter_strips_their_token() {
    let fleet = Fleet::new(DEFAULT_RULE)
        .edit(|envoy| {
            _ = envoy.jwt_authn("{claim_to_headers: [{header_name: x-subject, claim_name: sub}]}")
        })
        .origin(echoing("x-subject"))
        .start();
    for user in ["a", "b", "a"] {
        assert_eq!(fleet.get("/me").jwt(json!({"sub": user})).send().text(), user);
    }
    assert_eq!(fleet.origin().last().header("authorization"), None);
}

#[test]
fn an_auth_filter_still_refuses_a_request_for_a_cached_page() {
    let fleet = cached()
        .edit(|envoy| _ = envoy.jwt_authn("{}"))
        .origin(|request| numbered_with(request, "public, max-age=600"))
        .start();
    assert_eq!(fleet.get("/").jwt(json!({"sub": "a"})).times(2).hits(), 1);
    assert_eq!(fleet.get("/").header("authorization", "Bearer forged").send().status, 401);
}

#[test]
fn clients_get_their_own_page_when_the_route_sets_the_header_that_it_varies_on() {
    let real_ip = json!([{"header": {"key": "x-real-ip", "value": "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}}]);
    let fleet = cached()
        .edit(move |envoy| {
            _ = envoy.virtual_host(|host| host["request_headers_to_add"] = real_ip.clone())
        })
        .origin(|request| echoing("x-real-ip")(request).header("vary", "x-real-ip"))
        .start();
    for client in ["203.0.113.1", "203.0.113.2", "203.0.113.1"] {
        assert_eq!(fleet.get("/").from(client).send().text(), client);
    }
    fleet.wait_for_stat("*weir.rule.all.reason.vary-rewritten.*", 3);
}

#[test]
fn sharing_with_everyone_ignores_credentials_until_the_rule_is_tightened() {
    let rule = |share| format!("cache: {{rules: [{{name: all, share: {share}}}]}}");
    let fleet = Fleet::new(rule("everyone")).origin(numbered).reloadable().start();
    assert_eq!(fleet.get("/").header("cookie", "id=a").send().text(), "1");
    assert_eq!(fleet.get("/").header("cookie", "id=b").send().text(), "1");
    fleet.reload(rule("anonymous"));
    assert_eq!(fleet.get("/").send().text(), "2");
}

#[test]
fn subscribers_to_server_sent_events_get_their_own_streams_at_once() {
    let end = Gate::new();
    let held = end.clone();
    let fleet = cached()
        .origin(move |request| {
            let (event, end) =
                (format!("data: {}\n\n", request.header("x-user").unwrap()), held.clone());
            numbered(request).header("content-type", "text/event-stream").stream(move |mut body| {
                body.send(event);
                end.wait();
            })
        })
        .start();
    let mut streams = ["a", "b"].map(|user| fleet.get("/events").user(user).open());
    assert_eq!(
        streams.each_mut().map(|stream| stream.read_until("\n\n")),
        ["data: a\n\n", "data: b\n\n"]
    );
    assert_eq!(detail(&streams[1]), "stream");
    end.open();
}

#[test]
fn a_rule_in_shadow_mode_counts_hits_and_serves_none() {
    let fleet = cached_with("", "mode: shadow").start();
    assert_eq!(fleet.get("/").send().cache_status(), "");
    super::wait_for_stores(&fleet, 1);
    assert_eq!(fleet.get("/").send().text(), "2");
    fleet.wait_for_stat("*weir.rule.all.outcome.shadow_hit.*", 1);
}
