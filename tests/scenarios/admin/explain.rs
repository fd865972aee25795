//! `explain`, held against what real requests meet.

use super::*;

const CONFIG: &str = "
exempt: [{path: /healthz}]
limits:
  - name: org
    match: {path_prefix: /v1/, methods: [GET, POST]}
    key: 'jwt:org'
    rate: 10/h
    overrides: [{match: {where: {'jwt:/app/plan': pro}}, rate: 100/h}]
    on_failure: closed
  - {name: login, match: {path: /v1/login}, key: [client_ip, 'body:/user'], rate: 5/h, on_failure: closed}
  - {name: beta, mode: shadow, match: {where: {'header:x-beta': 1}}, rate: 1/h, on_failure: open}";

fn reasons(explanation: &Json) -> Vec<&str> {
    let limits = explanation["limits"].as_array().unwrap();
    limits.iter().map(|limit| limit["reason"].as_str().unwrap()).collect()
}

#[test]
fn explain_charges_nothing_and_names_the_counters_that_the_real_request_then_uses() {
    let fleet =
        Fleet::new(with_admin(CONFIG)).edit(|b| _ = b.jwt_authn("{payload_in_metadata: p}"));
    let fleet = fleet.start();
    let (claims, body) = (json!({"org": 7, "app": {"plan": "pro"}}), json!({"user": "ann"}));
    let described = json!({
        "url": format!("https://{HOST}//v1/login?x=1"),
        "client_ip": "203.0.113.7",
        "jwt": claims,
        "body": body.to_string(),
    });
    let admin = |name, body| answer(call(&fleet, name, body).jwt(json!({})));
    let explanation = admin("explain", described);
    assert_eq!(
        reasons(&explanation),
        [
            "costs 1 of 100/h, by overrides[0]",
            "costs 1 of 5/h",
            "`match` does not fit: where header:x-beta"
        ]
    );

    let login = fleet.post("//v1/login?x=1").from("203.0.113.7").jwt(claims).json(&body);
    assert_eq!(login.send().status, 200);
    for limit in &explanation["limits"].as_array().unwrap()[..2] {
        let usage = admin("usage", json!({"limit": limit["name"], "subject": limit["subject"]}));
        assert_eq!(usage["usage"]["used"], 1, "{limit}");
    }
}

#[test]
fn a_file_gives_the_same_answer_as_a_gateway_until_that_has_an_override() {
    let (fleet, file) = (Fleet::new(with_admin(CONFIG)).start(), lab::file("weir.yaml", CONFIG));
    let explain = |request: &str| ctl(&fleet, &format!("explain --json {request}")).json();
    for (request, reason) in [
        ("http://a/v2/x -X delete", "`match` does not fit: path_prefix, methods"),
        ("http://a/healthz -H X-Beta:1", "the request is exempt"),
        ("http://a/v1/ --jwt {\"org\":\"acme\"}", "costs 1 of 10/h"),
    ] {
        let online = explain(request);
        assert!(reasons(&online).contains(&reason), "{online}");
        assert_eq!(online, explain(&format!("{request} --config {file}")));
    }
    answer(call(&fleet, "override", yaml("{limit: org, to: 50/s, for: 1h}")));
    assert_eq!(reasons(&explain("http://a/v1/"))[0], "costs 1 of 50/s, by a temporary override");

    for (body, cause) in [
        ("{url: /v1/}", "absolute URL"),
        ("{url: 'http://a/', headers: {Host: b}}", "host and path in `url`"),
        ("{url: 'http://a/', client_ip: a}", "client_ip"),
    ] {
        assert!(refusal(call(&fleet, "explain", yaml(body)), 400).contains(cause), "{body}");
    }
}
