//! `where` predicates in limits, overrides, exceptions, exemptions and cache rules.

use super::*;

const PERSONAL_PAGES: &str = "
redis: none
cache:
  rules:
    - {name: users, mode: off, match: {where: {'header:x-user': USER}}}
    - {name: sessions, mode: off, match: {where: {'cookie:session': SESSION}}}
    - {name: all}";

fn cacheable_page(request: &Request) -> Reply {
    Reply::ok(request.number.to_string()).cache_control("public, max-age=600")
}

#[test]
fn limit_with_predicate_counts_only_matching_requests() {
    type Edit = fn(Call) -> Call;
    let cases: [(&str, Edit, Edit); 8] = [
        ("'header:x-debug': {present: true}", |call| call.header("x-debug", ""), |call| call),
        (
            "'cookie:wordpress_logged_in_*': {present: false}",
            |call| call.header("cookie", "wordpress_test=1"),
            |call| call.header("cookie", "a=1; wordpress_logged_in_9f=ann"),
        ),
        (
            "'header:user-agent': {regex: '(?i).*bot.*'}",
            |call| call.header("user-agent", b"Google\xffBot/2"),
            |call| call.header("user-agent", "Firefox"),
        ),
        (
            "'jwt:email': {suffix: '@acme.test'}",
            |call| call.jwt(json!({"email": "ann@acme.test"})),
            |call| call.jwt(json!({"email": "ann@acme.test.example"})),
        ),
        (
            "'header:x-key-*': {prefix: free_}",
            |call| call.header("x-key-a", "paid_1").header("x-key-a", "free_1"),
            |call| call.header("x-key-a", "paid_1").header("x-other", "free_1"),
        ),
        (
            "'header:x-scope': {equals: '*'}",
            |call| call.header("x-scope", "*"),
            |call| call.header("x-scope", "read"),
        ),
        (
            "'body:/model': {prefix: large-}",
            |call| call.json(&json!({"model": "large-2"})),
            |call| call.json(&json!({"model": "small-2"})),
        ),
        (
            "'body:/tools': {present: true}",
            |call| call.json(&json!({"tools": [{"name": "search"}]})),
            |call| call.json(&json!({"model": "small-2"})),
        ),
    ];
    let limits = cases.iter().enumerate().map(|(index, (condition, ..))| {
        format!("{{name: l{index}, match: {{path: /{index}, where: {{{condition}}}}}, rate: 1/h}}")
    });
    let fleet = fleet(format!("limits: [{}]", Vec::from_iter(limits).join(", ")))
        .edit(|envoy| _ = envoy.jwt_authn("{payload_in_metadata: jwt}"))
        .start();
    for (index, (condition, matching, other)) in cases.into_iter().enumerate() {
        let call = fleet.post(&format!("/{index}"));
        assert_eq!(matching(call.clone()).times(2).statuses(), [200, 429], "{condition}");
        assert_eq!(other(call).send().status, 200, "{condition}");
    }
}

#[test]
fn exemption_and_override_with_predicate_need_an_unambiguous_value() {
    let fleet = fleet(
        "
exempt: {where: {'header:x-service': {prefix: internal-}}}
limits:
  - name: api
    match: {path: /api}
    except: {where: {'query:probe_*': {regex: 'live|ready'}}}
    rate: 1/h
    overrides: [{match: {where: {'header:x-plan': {suffix: -pro}}}, rate: unlimited}]
  - name: models
    match: {path: /chat}
    rate: unlimited
    overrides: [{match: {where: {'body:/model': {prefix: large-}}}, rate: 1/h}]",
    )
    .start();
    let api = || fleet.get("/api");
    assert_eq!(api().times(2).statuses(), [200, 429]);
    let (service, plan) =
        (api().header("x-service", "internal-a"), api().header("x-plan", "a-pro"));
    assert_eq!(statuses([service.clone(), fleet.get("/api?probe_a=live"), plan.clone()]), [200; 3]);
    assert_eq!(
        statuses([
            service.header("x-service", "b"),
            fleet.get("/api?probe_a=live&probe_a=b"),
            fleet.get("/api?probe_a=alive"),
            plan.header("x-plan", "free"),
        ]),
        [429, 429, 429, 400]
    );

    let chat = fleet.post("/chat").header("content-type", "application/json");
    assert_eq!(chat.clone().body(r#"{"model": "large-1"}"#).times(2).statuses(), [200, 429]);
    assert_eq!(chat.clone().body(r#"{"model": "small-1"}"#).send().status, 200);
    assert_eq!(chat.body(r#"{"model": "large-1",}"#).send().status, 400);
}

#[track_caller]
fn assert_personal_pages_bypass_cache(fleet: &Fleet) {
    let page = || fleet.get("/page");
    eventually("the anonymous page is a hit", || page().send().is_hit());
    for call in [
        page().user("ann"),
        page().user("ann").user("bob"),
        page().header("cookie", "session=user-1"),
        page().header("cookie", "session=guest-1; session=user-1"),
    ] {
        assert_eq!(call.times(2).hits(), 0);
    }
    assert!(page().header("cookie", "session=guest-1").send().is_hit());
}

#[test]
fn off_rule_with_predicate_bypasses_cache() {
    let config =
        PERSONAL_PAGES.replace("USER", "{present: true}").replace("SESSION", "{prefix: user-}");
    let fleet = Fleet::new(config).origin(cacheable_page).start();
    assert_personal_pages_bypass_cache(&fleet);
}

#[test]
fn off_rule_with_plain_wildcard_loads_with_warning_and_bypasses_cache() {
    let config = PERSONAL_PAGES.replace("USER", "'*'").replace("SESSION", "'user-*'");
    let fleet = Fleet::new("redis: none")
        .edit(move |envoy| _ = envoy.set_config(&config))
        .origin(cacheable_page)
        .start();
    fleet.gateway(0).wait_for_log("write {present: true}");
    fleet.gateway(0).wait_for_log(r#"write {prefix: "user-"}"#);
    assert_personal_pages_bypass_cache(&fleet);
}
