//! Nothing that Envoy or a filter computed for one request reaches another caller.

use weir_tests::{Bootstrap, Fleet, FleetSetup, Json, Reply, Request, Response, eventually, json};

use super::{detail, just_expired, numbered_with, wait_for_stores};

const APPEND: &str = "APPEND_IF_EXISTS_OR_ADD";
const IF_ABSENT: &str = "ADD_IF_ABSENT";
const OVERWRITE: &str = "OVERWRITE_IF_EXISTS_OR_ADD";
const IF_EXISTS: &str = "OVERWRITE_IF_EXISTS";

/// The name, the route's value and action, and the origin's value.
const ROUTE_HEADERS: [(&str, &str, &str, Option<&str>); 11] = [
    ("x-user", "%REQ(x-user)%", APPEND, None),
    ("x-csrf-token", "%REQ(x-csrf-token)%", OVERWRITE, None),
    ("access-control-allow-origin", "%REQ(origin)%", IF_ABSENT, None),
    ("content-language", "%REQ(x-user)%", OVERWRITE, None),
    ("content-security-policy", "nonce-%REQ(x-user)%", IF_ABSENT, None),
    ("link", "%REQ(x-user)%", APPEND, Some("</app.css>")),
    ("x-overwritten", "%REQ(x-user)%", OVERWRITE, Some("origin")),
    ("x-existing", "%REQ(x-user)%", IF_EXISTS, Some("origin")),
    ("set-cookie", "%REQ(x-csrf-token)%", APPEND, None),
    ("x-client", "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%", APPEND, None),
    ("x-frame-options", "DENY", IF_ABSENT, Some("SAMEORIGIN")),
];

pub fn add_route_headers(envoy: &mut Bootstrap, field: &str, headers: &[(&str, &str, &str)]) {
    let build_option = |(key, value, action): &(&str, &str, &str)| json!({"header": {"key": key, "value": value}, "append_action": action});
    let options: Json = headers.iter().map(build_option).collect();
    envoy.virtual_host(|host| host[field] = options.clone());
}

pub fn build_lua_filter(source: &str) -> String {
    let message = "type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua";
    json!({"name": "lua", "typed_config": {"@type": message, "default_source_code": {"inline_string": source}}}).to_string()
}

fn build_page(request: &Request, reply: Reply) -> Reply {
    let own = ROUTE_HEADERS.into_iter().filter_map(|(name, _, _, value)| Some((name, value?)));
    let reply = own.fold(reply, |reply, (name, value)| reply.header(name, value));
    reply.header("x-origin", request.path.as_str()).header("content-type", "text/html")
}

fn configure_fleet(has_upstream_filters: bool) -> FleetSetup {
    let headers = ROUTE_HEADERS.map(|(name, value, action, _)| (name, value, action));
    // Without the upstream filter, a cookie may be the origin's, and prevents storing.
    let headers = Vec::from_iter(
        headers.into_iter().filter(|(name, ..)| has_upstream_filters || *name != "set-cookie"),
    );
    Fleet::new("cache: {rules: [{name: all}]}")
        .edit(move |envoy| {
            add_route_headers(envoy, "response_headers_to_add", &headers);
            if !has_upstream_filters {
                envoy.remove_upstream_filters();
            }
        })
        .origin(|request| build_page(request, numbered_with(request, "public, max-age=600")))
}

fn send_as(fleet: &Fleet, path: &str, user: &str, gateway: usize) -> Response {
    let request = fleet.get(path).gateway(gateway);
    match user {
        "" => request.from("203.0.113.2").send(),
        _ => request
            .from(if user == "alice" { "203.0.113.1" } else { "203.0.113.2" })
            .user(user)
            .header("x-csrf-token", format!("token.{user}"))
            .header("origin", format!("https://{user}.test"))
            .send(),
    }
}

#[track_caller]
fn assert_has_nothing_of_alice(response: &Response) {
    let text = format!("{:?}", response.headers);
    let secrets = ["alice", "ecila", "203.0.113.1", "x-weir-origin"];
    assert!(!secrets.iter().any(|secret| text.contains(secret)), "{text}");
}

/// Returns the headers that the route controls, other than the one that it cannot recompute for a hit.
fn get_route_values(response: &Response) -> Vec<String> {
    let names =
        ROUTE_HEADERS.into_iter().map(|(name, ..)| name).filter(|name| *name != "x-existing");
    names.map(|name| format!("{name}: {}", response.headers.all(name).join(","))).collect()
}

#[test]
fn hit_has_its_own_route_headers_and_the_origins_for_every_append_action() {
    let filter = build_lua_filter(
        "function envoy_on_request(h) h:streamInfo():dynamicMetadata():set('lua', 'user', h:headers():get('x-user') or '') end
         function envoy_on_response(h)
           local user = (h:streamInfo():dynamicMetadata():get('lua') or {}).user
           if user and user ~= '' then h:headers():add('x-opaque', user:reverse()) end
         end",
    );
    let fleet = configure_fleet(true)
        .gateways(2)
        .edit(move |envoy| _ = envoy.filter_after(&filter))
        .start();
    let first = send_as(&fleet, "/page", "alice", 0);
    assert_eq!((first.header("x-opaque"), first.header("x-weir-origin")), (Some("ecila"), None));
    wait_for_stores(&fleet, 1);
    for (user, gateway) in [("ice", 0), ("", 0), ("", 1), ("bob", 1), ("ice", 0)] {
        let hit = send_as(&fleet, "/page", user, gateway);
        assert_has_nothing_of_alice(&hit);
        assert_eq!((hit.is_hit(), hit.header("x-origin")), (true, Some("/page")), "{user}");
        let miss = send_as(&fleet, &format!("/miss/{}", fleet.origin().requests()), user, gateway);
        assert_eq!(get_route_values(&hit), get_route_values(&miss), "{user}");
    }
}

#[test]
fn hit_has_no_other_callers_route_header_without_the_upstream_filter() {
    let fleet = configure_fleet(false).start();
    send_as(&fleet, "/page", "alice", 0);
    wait_for_stores(&fleet, 1);
    assert!(send_as(&fleet, "/page", "alice", 0).is_hit());
    for user in ["ice", "", "bob", "ice"] {
        let response = send_as(&fleet, "/page", user, 0);
        assert_has_nothing_of_alice(&response);
        assert_eq!(response.header("x-origin"), Some("/page"));
    }
}

#[test]
fn copied_request_header_is_left_out_of_a_shared_hit_without_the_upstream_filter() {
    let headers = [("x-user", "%REQ(x-user)%", APPEND), ("x-static", "route", APPEND)];
    let fleet = Fleet::new("cache: {rules: [{name: all}]}")
        .edit(move |envoy| {
            add_route_headers(envoy.remove_upstream_filters(), "response_headers_to_add", &headers)
        })
        .origin(|request| {
            let reply = numbered_with(request, "public, max-age=600").header("x-origin", "own");
            reply.header("access-control-allow-origin", "https://alice.test")
        })
        .start();
    send_as(&fleet, "/", "alice", 0);
    wait_for_stores(&fleet, 1);
    for (user, allowed_origin) in [("", ""), ("ice", ""), ("alice", "https://alice.test")] {
        let hit = send_as(&fleet, "/", user, 0);
        let values = ["x-user", "x-static", "x-origin", "access-control-allow-origin"]
            .map(|name| hit.headers.all(name).join(","));
        assert_eq!(
            (hit.is_hit(), values),
            (true, [user, "route", "own", allowed_origin].map(str::to_owned))
        );
    }
}

#[test]
fn revalidated_and_stale_responses_have_no_other_callers_route_header() {
    check_revalidated_and_stale_responses(true);
}

#[test]
fn revalidated_and_stale_responses_have_no_other_callers_route_header_without_the_upstream_filter()
{
    check_revalidated_and_stale_responses(false);
}

fn check_revalidated_and_stale_responses(has_upstream_filters: bool) {
    let fleet = configure_fleet(has_upstream_filters).start();
    let errors = [(304, ""), (503, ""), (503, "down")];
    for (store_count, (index, (status, body))) in
        (1..).step_by(2).zip(errors.into_iter().enumerate())
    {
        let path = format!("/{index}");
        fleet.origin().respond(|request| {
            build_page(
                request,
                just_expired(request, "public, stale-if-error=600").header("etag", "\"1\""),
            )
        });
        send_as(&fleet, &path, "alice", 0);
        wait_for_stores(&fleet, store_count.min(index as u64 + 2));
        fleet.origin().respond(move |_| Reply::status(status).body(body).header("age", "600"));
        for user in ["alice", "bob", ""]
            .into_iter()
            .skip(usize::from(status != 304 && has_upstream_filters))
        {
            let response = send_as(&fleet, &path, user, 0);
            // Without the upstream filter, the stale response is only for requests that equal Alice's.
            if has_upstream_filters || user == "alice" {
                let own_values = response.headers.all("x-user").join(",");
                assert_eq!((response.status, own_values.as_str()), (200, user), "{response:?}");
            }
            if user != "alice" {
                assert_has_nothing_of_alice(&response);
            }
        }
    }
}

#[test]
fn caching_headers_that_the_route_adds_or_hides_still_apply() {
    let config = crate::admin::with_admin("cache: {rules: [{name: all}]}");
    let fleet = Fleet::new(config)
        .gateways(2)
        .edit(|envoy| {
            add_route_headers(
                envoy,
                "response_headers_to_add",
                &[
                    ("cache-control", "public, max-age=600", OVERWRITE),
                    ("x-owner", "%REQ(x-user)%", OVERWRITE),
                ],
            );
            envoy.virtual_host(|host| {
                host["response_headers_to_remove"] = json!(["surrogate-key", "x-secret"])
            });
        })
        .origin(|request| {
            let reply = numbered_with(request, "no-cache")
                .header("surrogate-key", "page")
                .header("x-owner", "origin");
            reply.header("x-secret", "1").header("x-rate-limit-remaining", "9")
        })
        .start();
    fleet.get("/").user("alice").gateway(0).send();
    wait_for_stores(&fleet, 1);
    for (user, expected) in [("", "origin"), ("bob", "bob"), ("", "origin")] {
        assert_eq!(send_as(&fleet, "/", user, 0).headers.all("x-owner"), [expected]);
    }
    let hit = fleet.get("/").gateway(1).send();
    assert_eq!(
        (hit.is_hit(), hit.headers.all("cache-control")),
        (true, vec!["public, max-age=600"])
    );
    assert_eq!(
        ["surrogate-key", "x-secret", "x-rate-limit-remaining"].map(|name| hit.header(name)),
        [None; 3]
    );
    crate::admin::answer(crate::admin::call(&fleet, "purge", json!({"tags": ["page"]})).gateway(1));
    assert_eq!(fleet.get("/").gateway(1).send().text(), "2");
}

#[test]
fn response_that_envoy_or_a_later_filter_made_is_not_stored() {
    let filter = build_lua_filter(
        "function envoy_on_request(h)
           if h:headers():get(':path') == '/filter' then h:respond({[':status'] = '200'}, 'own') end
         end
         function envoy_on_response(h)
           if h:headers():get('x-template') then
             local length = h:body():setBytes('for one caller')
             h:headers():replace('content-length', length)
           end
         end",
    );
    let route = "{name: direct, match: {path: /direct}, direct_response: {status: 200, body: {inline_string: own}}}";
    let fleet = super::cached_with("", "default_ttl: 10m")
        .edit(move |envoy| _ = envoy.route(route).filter_after(&filter))
        .origin(|request| match request.path.as_str() {
            "/template" => Reply::ok("page").header("x-template", "1"),
            _ => just_expired(request, "public"),
        })
        .start();
    for (path, reason) in
        [("/direct", "local-reply"), ("/filter", "local-reply"), ("/template", "rewritten")]
    {
        let responses = fleet.get(path).times(2);
        assert_eq!((responses.hits(), detail(&responses[0])), (0, reason.into()), "{path}");
    }

    let page = fleet.get("/stale").send().text().to_owned();
    wait_for_stores(&fleet, 1);
    fleet.origin().stop();
    for path in ["/stale", "/cold"] {
        let call = fleet.get(path).header("content-type", "application/grpc").send();
        assert_eq!((call.status, call.header("grpc-status")), (200, Some("14")));
    }
    assert_eq!(fleet.get("/cold").send().status, 503);
    eventually("the stale page is served", || fleet.get("/stale").send().text() == page);
}
