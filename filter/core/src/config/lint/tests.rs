use serde_json::{Value, json};

use crate::config::Config;
use crate::test;

fn lint(mut document: Value) -> Vec<String> {
    document["redis"] = json!("none");
    let config = Config::from_value(document.clone()).unwrap_or_else(|error| panic!("{error}"));
    let faults =
        config.lint(&document).err().into_iter().flat_map(|faults| faults.locate(&document));
    faults.map(|fault| fault.to_string()).collect()
}

fn with_limit(mut fields: Value) -> Value {
    (fields["name"], fields["rate"]) = (json!("api"), json!("9/s"));
    json!({"limits": [fields]})
}

fn with_match(fields: Value) -> Value {
    with_limit(json!({"match": fields}))
}

fn with_cache_rules(matches: &[Value]) -> Value {
    let rules = matches
        .iter()
        .enumerate()
        .map(|(index, fields)| json!({"name": format!("r{index}"), "match": fields}));
    json!({"cache": {"rules": Value::from_iter(rules)}})
}

fn with_overrides(scope: Value, matches: &[Value]) -> Value {
    let overrides = matches.iter().map(|fields| json!({"match": fields, "rate": "1/s"}));
    with_limit(json!({"match": scope, "overrides": Value::from_iter(overrides)}))
}

/// An empty `expected` means that `document` has no fault.
#[track_caller]
fn assert_lint(document: Value, expected: &str) {
    let faults = lint(document.clone());
    let is_expected = match faults.as_slice() {
        [] => expected.is_empty(),
        [fault] => !expected.is_empty() && fault.contains(expected),
        _ => false,
    };
    assert!(is_expected, "{document}: expected {expected:?}, found {faults:#?}");
}

#[test]
fn lint_path_regex_suggests_whole_match_for_search_pattern() {
    for (pattern, expected) in [
        ("^/api/", r#"`path_prefix: "/api/"`"#),
        ("/api/", r#"`path_prefix: "/api/"`"#),
        ("^/admin", r#"`path_regex: "/admin.*"`"#),
        ("^/api/v[0-9]+/", r#""/api/v[0-9]+/.*""#),
        ("^/(api|admin)", r#""/(api|admin).*""#),
        ("^/a/|^/b/", r#""/a/.*|/b/.*""#),
        (r"\.php$", r"'.*\.php'"),
        (r"(?i)\.(jpg|png)$", r"'(?i).*\.(jpg|png)'"),
        (r"[a-z]+\.php", r"'.*[a-z]+\.php.*'"),
        ("admin", r#"".*admin.*""#),
        ("^api/.*", r#""/api/.*""#),
        (r"/^\/api/", r#""/api.*""#),
        ("/api/*", r#""/api/.*""#),
        ("/users/:id", r#"`path_template: "/users/{id}"`"#),
        (r"/search\?q=.*", "query:NAME"),
        ("/a/.*, /b/.*", r#"["/a/.*", "/b/.*"]"#),
        ("/café/.*", "/caf%C3%A9/.*"),
        ("/v[12]/search", ""),
        ("^/api/.*", ""),
        ("^/api/$", ""),
        ("^/api(/.*)?", ""),
        ("^/users/[0-9]+$", ""),
        (r"^/api/.+\.json", ""),
        (r"^/api/v\d+", r"'/api/v\d+.*'"),
        (".php$", r#"".*.php""#),
        ("/api/**", r#""/api/.*""#),
        ("/users/<id>", "/users/{id}"),
        ("^(/a$|/b$)", ""),
        (r".*\.php$", ""),
        (r"/.*\.php$", ""),
        ("(?i)/login/?", ""),
        ("(?:/v1)?/users/[^/,]+", ""),
        (r"\/a\/\d{1,3}(\?.*)?", ""),
        ("/articles/[0-9]{4}/", ""),
        ("/login", ""),
        ("(?x) /users / [0-9]+", ""),
    ] {
        assert_lint(with_match(json!({"path_regex": pattern})), expected);
    }
}

#[test]
fn lint_match_suggests_intended_form() {
    let template = r#"`path_template: "/users/{id}"`"#;
    for (fields, expected) in [
        (json!({"path": "/users/:id"}), template),
        (json!({"path": ["/a", "/users/<id>"]}), template),
        (json!({"path_prefix": "/users/<int:id>"}), template),
        (json!({"path_template": "/users/[id]"}), template),
        (json!({"path": "/users/$id"}), template),
        (json!({"path": "/users/[user-id]"}), "/users/{user-id}"),
        (json!({"path": "/v<int:version>/users"}), "whole segments"),
        (json!({"path_template": "/users/{id:[0-9]+}"}), template),
        (json!({"path_template": "/files/{proxy+}"}), "/files/{*proxy}"),
        (json!({"path": "/docs/[...slug]"}), "/docs/{*slug}"),
        (json!({"path": r"/users/\d+"}), r"`path_regex: '/users/\d+'`"),
        (json!({"path_prefix": "/(a|b)/"}), "path_regex"),
        (json!({"path_prefix": "/a, /b"}), r#"["/a", "/b"]"#),
        (json!({"path": ["/a,/b"]}), r#"["/a", "/b"]"#),
        (json!({"path_template": "/a /b"}), r#"["/a", "/b"]"#),
        (json!({"route": "a, b"}), r#"["a", "b"]"#),
        (json!({"route": "api-*"}), r#"{route: {prefix: "api-"}}"#),
        (json!({"host": ".example.com"}), "*.example.com"),
        (json!({"host": "*example.com"}), "*.example.com"),
        (json!({"methods": "ANY"}), "leave `methods` out"),
        (json!({"methods": ["GET", "PSOT"]}), "POST?"),
        (
            json!({"path": ["/v1/jobs:cancel", "/Products(1)/$value", "/a,b", "/c++", "/%3Aid", "/a b"]}),
            "",
        ),
        (json!({"path_template": ["/a/{user-id}/{*rest}", "/{a}", "/"]}), ""),
        (
            json!({"host": ["*.example.com", "*-api.example.com"], "methods": ["PURGE", "PUT", "LIST"]}),
            "",
        ),
    ] {
        assert_lint(with_match(fields), expected);
    }
}

#[test]
fn suggest_path_pattern_translates_anchored_literal_to_prefix() {
    let suggestion = super::suggest_path_pattern("^/api");
    assert_eq!(suggestion.as_deref(), Some(r#"`path_prefix: "/api"`"#));
}

#[test]
fn lint_condition_suggests_predicate() {
    for (source, operand, expected) in [
        ("header:x-user", json!("*"), r#"{present: true}, or {equals: "*"}"#),
        ("jwt:email", json!("*@acme.test"), r#"{suffix: "@acme.test"}"#),
        ("jwt:plan", json!(["pro*", "team*"]), r#"{prefix: ["pro", "team"]}"#),
        ("header:user-agent", json!("*bot*"), r#"{regex: ".*bot.*"}"#),
        ("header:x-id", json!("a.*"), r#"{regex: "a.*"}"#),
        ("header:x-id", json!(["a", "b.c*"]), r#"{regex: ["a", 'b\.c.*']}"#),
        ("header:x-id", json!("^a"), r#"{regex: "^a"}"#),
        ("header:x-id", json!({"prefix": "a*"}), r#"{prefix: "a"}"#),
        ("jwt:plan", json!(["a,b", "c"]), r#"["a", "b", "c"]"#),
        ("host", json!("a.test:8080"), "without scheme or port"),
        ("path", json!("login"), "starts with `/`"),
        ("jwt:plan", json!("pro, team"), r#"["pro", "team"]"#),
        ("jwt:email", json!({"suffix": "@a.test,@b.test"}), r#"["@a.test", "@b.test"]"#),
        ("header:user-agent", json!({"regex": "(?i)bot|spider"}), "(?i).*bot.*|.*spider.*"),
        ("jwt:email", json!({"regex": "@acme.test$"}), ".*@acme.test"),
        ("header:x-id", json!({"regex": "^a-"}), "a-.*"),
        ("cookie:*_session", json!({"present": true}), "only at the end"),
        ("jwt:app.plan", json!("pro"), "jwt:/app/plan"),
        ("header:accept", json!({"equals": "*/*"}), ""),
        ("header:accept-encoding", json!("gzip, br"), ""),
        ("query:fields", json!("id,name"), ""),
        ("client_cert", json!("CN=a,O=b"), ""),
        ("jwt:plan", json!({"regex": "pro|team"}), ""),
        ("header:user-agent", json!({"regex": "(?i).*bot.*"}), ""),
        ("cookie:wordpress_logged_in_*", json!({"present": false}), ""),
    ] {
        assert_lint(with_match(json!({"where": {source: operand}})), expected);
    }
    assert_lint(with_match(json!({"where": {"header:X-A": 1, "header:x-a": 2}})), "keep one");
}

#[test]
fn lint_source_suggests_json_pointer_or_list() {
    for (source, expected) in [
        ("body:$.user", r#"write "body:/user""#),
        ("body:$['user']['id']", r#""body:/user/id""#),
        ("body:user.email", r#""body:/user/email", or "body:/user.email""#),
        ("body:user/email", r#""body:/user/email""#),
        ("body:/messages[0]/role", r#""body:/messages/0/role""#),
        ("jwt:realm_access.roles", r#""jwt:/realm_access/roles""#),
        ("jwt:user.org", r#""jwt:/user/org""#),
        ("jwt:$.sub", r#""jwt:/sub""#),
        ("metadata:envoy.filters.http.ext_authz:user.id", "ext_authz:/user/id"),
        ("jwt:sub, client_ip", r#"["jwt:sub", "client_ip"]"#),
        ("query:a,b", r#"["query:a", "query:b"]"#),
        ("cookie:session_*", "only in `where`"),
        ("body:user", ""),
        ("body:/user.email", ""),
        ("body:user[email]", ""),
        ("jwt:https://example.com/org", ""),
        ("jwt:kubernetes.io/serviceaccount/namespace", ""),
        ("jwt:cognito:groups", ""),
        ("metadata:envoy.filters.http.ext_authz:/user", ""),
        ("query:filter.name", ""),
    ] {
        assert_lint(with_limit(json!({"key": source})), expected);
    }
    let settle = json!({"from": "response_body:usage.total_tokens"});
    assert_lint(
        with_limit(json!({"cost": {"reserve": {"default": 1}, "settle": settle}})),
        "response_body:/usage/total_tokens",
    );
    assert_lint(
        with_limit(json!({"cost": {"reserve": {"from": ["body:$.n"], "default": 1}}})),
        "body:/n",
    );
}

#[test]
fn lint_refuses_rule_after_wider_rule_but_not_before_it() {
    for (wider, narrower) in [
        (json!({"path_prefix": "/"}), json!({"host": "a.test"})),
        (json!({"path_regex": ".*"}), json!({"route": "a"})),
        (json!({"path_prefix": ["/a", "/api/"]}), json!({"path": "/api/x", "host": "a.test"})),
        (json!({"path_prefix": "/api/"}), json!({"path_template": "/api/{id}"})),
        (json!({"path_prefix": "/api/"}), json!({"path_regex": "/api/[0-9]+"})),
        (json!({"path_template": "/users/{id}"}), json!({"path": "/users/me"})),
        (json!({"path_template": "/{a}/{*rest}"}), json!({"path_template": "/{b}/x/{c}"})),
        (json!({"path_regex": r".*\.css"}), json!({"path": "/a.css"})),
        (json!({"host": "*.a.test"}), json!({"host": ["x.a.test", "*.y.a.test"]})),
        (json!({"client_ip": "10.0.0.0/8"}), json!({"client_ip": "10.1.0.0/16"})),
        (json!({"where": {"jwt:plan": ["pro", "team"]}}), json!({"where": {"jwt:/plan": "pro"}})),
        (
            json!({"where": {"header:a": {"present": true}}}),
            json!({"where": {"header:a": {"prefix": "x"}}}),
        ),
        (json!({"where": {"header:a": {"suffix": "x"}}}), json!({"where": {"header:a": "ax"}})),
    ] {
        let (wrong_order, right_order) = ([wider.clone(), narrower.clone()], [narrower, wider]);
        assert_lint(
            with_cache_rules(&wrong_order),
            "`r0` already matches all its requests; move `r1`",
        );
        assert_lint(with_cache_rules(&right_order), "");
        assert_lint(with_overrides(json!({}), &wrong_order), "overrides[0] already matches");
        assert_lint(with_overrides(json!({}), &right_order), "");
    }
}

#[test]
fn lint_reachability_considers_unions_methods_and_scope() {
    let [a, b] = ["/a/", "/b/"].map(|prefix| json!({"path_prefix": prefix}));
    let plan = json!({"where": {"jwt:plan": "pro"}});
    let by_parameter = |template| json!({"path_template": template, "where": {"path:id": 7}});
    for (document, expected) in [
        (with_cache_rules(&[json!({}), json!({})]), "`r0` already"),
        (
            with_cache_rules(&[a.clone(), b.clone(), json!({"path": ["/a/1", "/b/1"]})]),
            "`r0` and `r1`",
        ),
        (with_cache_rules(&[a.clone(), json!({"path": ["/a/1", "/b/1"]})]), ""),
        (with_cache_rules(&[json!({"methods": ["GET", "HEAD"]}), a.clone()]), "`r0` already"),
        (with_cache_rules(&[by_parameter("/{id}/{a}"), by_parameter("/{a}/{id}")]), ""),
        (with_cache_rules(&[json!({"methods": ["POST"]}), json!({})]), "[GET, HEAD]"),
        (with_cache_rules(&[json!({"methods": "HEAD"})]), "[GET, HEAD]"),
        (with_cache_rules(&[json!({"methods": ["GET", "PUT"]})]), ""),
        (with_overrides(a.clone(), &[a.clone(), plan.clone()]), "overrides[0] already"),
        (with_overrides(a.clone(), std::slice::from_ref(&b)), "outside the limit's own"),
        (with_overrides(json!({"methods": "POST"}), &[json!({"methods": "GET"})]), "outside"),
        (with_overrides(json!({"methods": "GET"}), &[json!({"methods": "HEAD"})]), ""),
        (with_overrides(json!({"path": "/login"}), &[json!({"path": "/Login.json"})]), ""),
        (with_overrides(plan, &[json!({"where": {"jwt:plan": "team"}})]), ""),
        (with_match(json!({"path": "/a", "path_prefix": "/b"})), "both `path` and `path_prefix`"),
        (with_match(json!({"path_template": "/a/{id}", "path_regex": "/b/.+"})), "both"),
        (with_match(json!({"methods": "GET", "where": {"method": "POST"}})), "both"),
        (with_match(json!({"where": {"cookie:a*": {"present": false}, "cookie:ab": 1}})), "lacks"),
        (with_match(json!({"path_prefix": "/a/", "path_regex": r".*\.css"})), ""),
        (with_limit(json!({"match": {"path": "/a/1"}, "except": [b, a]})), "except[1] covers all"),
        (with_limit(json!({"except": {"path_prefix": "/"}})), "except[0] covers all"),
        (with_limit(json!({"match": a, "except": {"path": "/a/1"}})), ""),
        (json!({"exempt": a, "limits": with_match(a.clone())["limits"]}), "exempt[0] covers all"),
    ] {
        assert_lint(document, expected);
    }
}

#[test]
fn lint_refuses_lifetime_above_its_cap() {
    for (mut rule, expected) in [
        (json!({"default_ttl": "30d"}), "(1d by default) cuts this; write `max_ttl: 30d`"),
        (json!({"negative_ttl": "2h", "max_ttl": "1h"}), "write `max_ttl: 2h`"),
        (json!({"stale_if_error": "30d"}), "at most 7 days"),
        (json!({"default_ttl": "1d", "stale_if_error": "7d"}), ""),
        (json!({"default_ttl": "30d", "max_ttl": "30d"}), ""),
    ] {
        rule["name"] = json!("all");
        assert_lint(json!({"cache": {"rules": [rule]}}), expected);
    }
}

#[test]
fn lint_finds_duplicate_among_thousands_of_rules() {
    let shapes: [fn(usize) -> Value; 3] = [
        |index| json!({"path_prefix": "/api/", "host": format!("h{index}.test")}),
        |index| json!({"path_template": format!("/{{tenant}}/r{index}")}),
        |index| json!({"where": {"header:x-tenant": index}}),
    ];
    for shape in shapes {
        let matches = Vec::from_iter((0..5000).chain([4000]).map(shape));
        assert_lint(with_cache_rules(&matches), "`r4000` already");
    }
}
