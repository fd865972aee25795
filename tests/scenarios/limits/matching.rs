//! What is limited.

use super::*;

/// Whether a limit counted the request.
fn is_limited(call: Call) -> bool {
    !figures(&call.send()).is_empty()
}

#[test]
fn every_spelling_of_a_path_counts_against_its_limit() {
    let fleet =
        fleet("limits: [{name: login, match: {path: /login}, key: client_ip, rate: 2/h}]").start();
    assert_eq!(fleet.get("/login").times(2).admitted(), 2);
    for path in [
        "/login?x=1",
        "//login",
        "/a/../login",
        "/%6cogin",
        "/login/",
        "/login;v=1",
        "/a/%2e%2e/login",
    ] {
        assert_eq!(fleet.get(path).send().status, 429, "{path}");
    }
    assert_eq!(fleet.get("/logins").send().status, 200);
}

#[test]
fn each_field_of_a_match_selects_its_requests() {
    let fleet = fleet(
        "limits:
          - {name: host, match: {host: [api.test, '*.shop.test']}, rate: 99/h}
          - {name: both, match: {path_prefix: [/v1/, /v2/], methods: [post, PUT]}, rate: 99/h}
          - {name: template, match: {path_template: '/users/{id}/files/{*rest}'}, rate: 99/h}
          - {name: regex, match: {path_regex: '/report-[0-9]+'}, rate: 99/h}
          - {name: route, match: {route: named}, rate: 99/h}
          - {name: network, match: {client_ip: [203.0.113.0/24, '2001:db8::/32']}, rate: 99/h}
          - {name: where, match: {where: {'header:x-tier': [free, trial], 'query:v': 2}}, rate: 99/h}",
    )
    .edit(|envoy| _ = envoy.route("{name: named, match: {prefix: /routed}, route: {cluster: origin}}"))
    .start();
    let get = |path| fleet.get(path);
    let cases = [
        (get("/").host("API.test.:8080"), get("/").host("xapi.test")),
        (get("/").host("a.b.shop.test"), get("/").host("shop.test")),
        (fleet.post("/v2/a"), get("/v2/a")),
        (fleet.call("PUT", "/v1/"), fleet.post("/v3/a")),
        (get("/users/1/files/a/b"), get("/users/1/2/files/a")),
        (get("/report-12?x"), get("/report-12x")),
        (get("/routed/a"), get("/other")),
        (get("/").from("203.0.113.9"), get("/").header("x-forwarded-for", "203.0.113.9")),
        (get("/").from("2001:db8:5::1"), get("/").from("2001:db9::1")),
        (get("/?v=2").header("x-tier", "trial"), get("/?v=3").header("x-tier", "trial")),
    ];
    for (index, (inside, outside)) in cases.into_iter().enumerate() {
        assert_eq!((is_limited(inside), is_limited(outside)), (true, false), "case {index}");
    }
}

#[test]
fn an_exemption_holds_only_for_the_plain_spelling_and_a_true_address() {
    let fleet = fleet(
        "exempt: [{path: /healthz}, {path_prefix: /static/}]
limits:
  - name: api
    except: [{client_ip: 203.0.113.0/24}, {path: /free}, {where: {'header:x-role': staff}}]
    rate: 99/h",
    )
    .start();
    let get = |path| fleet.get(path);
    for call in [
        get("/healthz?x"),
        get("/static/a"),
        get("/free"),
        get("/").from("203.0.113.1"),
        get("/").header("x-role", "staff"),
    ] {
        assert!(!is_limited(call));
    }
    for path in
        ["/static/../api", "/static/%2e%2e/api", "/api/../healthz", "/%68ealthz", "/api/../free"]
    {
        assert!(is_limited(get(path)), "{path}");
    }
    assert!(is_limited(get("/").header("x-forwarded-for", "203.0.113.1")));
    assert!(is_limited(get("/").header("x-role", "guest").header("x-role", "staff")));
}

#[test]
fn the_right_one_of_a_thousand_limits_and_ten_thousand_overrides_applies() {
    let limit = |n: u64| json!({"name": format!("l{n}"), "match": {"path_prefix": format!("/{n}/")}, "rate": format!("{}/h", n + 1)});
    let plan =
        |n: u64| json!({"match": {"where": {"header:x-user": n}}, "rate": format!("{}/h", n + 2)});
    let mut limits: Vec<_> = (0..1000).map(limit).collect();
    limits[0]["overrides"] = (0..10_000).map(plan).collect();
    let fleet = fleet(json!({"limits": limits}).to_string()).start();
    let quota = |path, user| fleet.get(path).user(user).send().number("x-ratelimit-limit");
    assert_eq!(
        [quota("/999/a", "5"), quota("/0/a", "9999"), quota("/0/a", "x")],
        [1000, 10_001, 1]
    );
}
