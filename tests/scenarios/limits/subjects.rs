//! Who is limited: each source of a key, and ways to pose as someone new.

use super::*;
use weir_tests::{Certificate, jwt};

const BY_ADDRESS: &str = "limits: [{name: api, key: client_ip, rate: 2/h}]\n";

#[test]
fn a_forwarded_header_buys_no_fresh_bucket() {
    for use_remote_address in [true, false] {
        let fleet = fleet(BY_ADDRESS)
            .edit(move |envoy| {
                envoy.connection_manager()["use_remote_address"] = json!(use_remote_address)
            })
            .start();
        let forging = |address: &str| fleet.get("/").header("x-forwarded-for", address);
        if use_remote_address {
            assert_eq!(
                statuses([fleet.get("/"), forging("203.0.113.1"), forging("<junk>")]),
                [200, 200, 429]
            );
        } else {
            let calls = ["203.0.113.1", "203.0.113.2", "2001:db8::1"].map(forging);
            assert_eq!(statuses(calls), [200, 200, 429]);
            fleet.gateway(0).wait_for_log("use_remote_address");
        }
    }
}

#[test]
fn an_ipv6_client_is_its_prefix_and_a_mapped_address_its_ipv4_one() {
    let fleet = fleet(BY_ADDRESS).reloadable().start();
    let from = |addresses: [&str; 4]| statuses(addresses.map(|ip| fleet.get("/").from(ip)));
    let expected = [200, 200, 429, 200];
    assert_eq!(
        from(["2001:db8::1", "2001:db8::2", "2001:db8::ffff:0:0:3", "2001:db8:0:1::1"]),
        expected
    );
    assert_eq!(from(["192.0.2.1", "::ffff:192.0.2.1", "192.0.2.1", "::ffff:192.0.2.2"]), expected);

    fleet.reload(config(format!("{BY_ADDRESS}client_ip: {{ipv6_prefix: 48}}")));
    assert_eq!(
        from(["2001:db8:1:1::", "2001:db8:1:2::", "2001:db8:1:3::", "2001:db8:2::"]),
        expected
    );
}

#[test]
fn each_source_tells_subjects_apart() {
    type Give = fn(Call, &str) -> Call;
    let sources: [(&str, Give); 11] = [
        ("header:X-Key", |call, who| call.header("x-key", who)),
        ("query:key", |call, who| call.path(format!("/x?other=1&key={who}"))),
        ("cookie:key", |call, who| call.header("cookie", format!("other=1; key={who}"))),
        ("path:id", |call, who| call.path(format!("/{who}"))),
        ("path", |call, who| call.path(format!("/{who}"))),
        ("host", |call, who| call.host(&format!("{who}.test"))),
        ("body:/user/name", |call, who| call.json(&json!({"user": {"name": who}}))),
        ("jwt:sub", |call, who| call.jwt(json!({"sub": who}))),
        ("jwt:/app/org", |call, who| call.jwt(json!({"app": {"org": who.as_bytes()[0]}}))),
        ("metadata:envoy.filters.http.jwt_authn:/jwt/sub", |call, who| {
            call.jwt(json!({"sub": who}))
        }),
        ("client_cert", |call, who| {
            call.certificate(&Certificate::issue("client", &format!("URI:spiffe://acme/{who}")))
        }),
    ];
    let limit = |(index, (source, _)): (usize, &(&str, Give))| {
        let only = json!({"path_template": "/{id}", "where": {"header:x-case": index}});
        json!({"name": format!("case-{index}"), "match": only, "key": source, "on_missing": "deny", "rate": "1/h"})
    };
    let limits: Vec<_> = sources.iter().enumerate().map(limit).collect();
    let fleet = fleet(json!({"limits": limits}).to_string())
        .edit(|envoy| _ = envoy.jwt_authn("{payload_in_metadata: jwt}").tls())
        .start();
    for (index, (source, give)) in sources.iter().enumerate() {
        let call = |who| give(fleet.post("/x").header("x-case", index.to_string()), who);
        assert_eq!(statuses(["a", "a", "b"].map(call)), [200, 429, 200], "{source}");
    }
}

#[test]
fn a_token_that_no_filter_verified_names_nobody() {
    let fleet = fleet("limits: [{name: api, key: 'jwt:sub', rate: 2/h}]").start();
    let call = fleet
        .get("/")
        .each(|call, n| call.header("authorization", format!("Bearer {}", jwt(json!({"sub": n})))));
    assert_eq!(call.times(3).statuses(), [200, 200, 429]);
}

#[test]
fn the_parts_of_a_key_never_run_together() {
    let fleet =
        fleet("limits: [{name: api, key: ['header:x-a', 'header:x-b'], rate: 1/h}]").start();
    let pairs = [("ab", "c"), ("a", "bc"), ("c", "ab"), ("a:b", "c"), ("a", "b:c"), ("ab", "c")];
    let calls = pairs.map(|(a, b)| fleet.get("/").header("x-a", a).header("x-b", b));
    assert_eq!(statuses(calls), [200, 200, 200, 200, 200, 429]);
}

#[test]
fn a_request_without_the_key_follows_on_missing() {
    let fleet = fleet(
        "limits:
          - {name: default, match: {path: /}, key: 'header:x-user', rate: 2/h}
          - {name: skip, match: {path: /skip}, key: 'header:x-user', rate: 1/h, on_missing: skip}
          - {name: deny, match: {path: /deny}, key: 'header:x-user', rate: 1/h, on_missing: deny}",
    )
    .start();
    let from = |address| fleet.get("/").from(address);
    assert_eq!(
        statuses([from("192.0.2.1"), from("192.0.2.1").user(""), from("192.0.2.1")]),
        [200, 200, 429]
    );
    // Naming an address as the value must not spend that address's bucket.
    assert_eq!(from("192.0.2.1").user("192.0.2.2").times(3).admitted(), 2);
    assert_eq!(from("192.0.2.2").send().status, 200);

    assert_eq!(fleet.get("/skip").times(3).admitted(), 3);
    let refusal = fleet.get("/deny").send();
    assert!(refusal.status == 400 && refusal.text().contains("x-user"), "{refusal:?}");
    assert_eq!(decisions(&fleet, "deny", "refused"), 1);
}

#[test]
fn another_spelling_of_a_value_buys_no_fresh_bucket_and_differing_repeats_get_400() {
    let fleet = fleet(
        "limits:
          - {name: header, match: {path: /header}, key: 'header:x-user', rate: 1/h}
          - {name: bearer, match: {path: /bearer}, key: 'header:authorization', rate: 1/h}
          - {name: query, match: {path: /query}, key: 'query:key', rate: 1/h}
          - {name: cookie, match: {path: /cookie}, key: 'cookie:key', rate: 1/h}
          - {name: path, match: {path_template: '/users/{id}'}, key: 'path:id', rate: 1/h}
          - {name: folded, match: {path: /folded}, key: 'query:key', ignore_case: true, rate: 1/h}",
    )
    .start();
    let header = |path, name: &'static str| {
        let call = fleet.get(path);
        move |lines: &[&str]| lines.iter().fold(call.clone(), |call, line| call.header(name, line))
    };
    let (user, bearer, cookie) = (
        header("/header", "x-user"),
        header("/bearer", "authorization"),
        header("/cookie", "cookie"),
    );
    let get = |path| fleet.get(path);
    for spellings in [
        [user(&["a"]), user(&["a", "a"]), user(&["a, a"]), user(&["a\t"])],
        [
            bearer(&["Bearer t"]),
            bearer(&["bearer   t"]),
            bearer(&["BEARER t"]),
            bearer(&["Bearer t", "Bearer u"]),
        ],
        [
            cookie(&["key=a"]),
            cookie(&["key=\"a\""]),
            cookie(&["x=1;key=%61"]),
            cookie(&["key=a", "key=a"]),
        ],
        ["/query?key=a+b", "/query?key=%61%20b", "/query?%6bey=a+b", "/query?key=a+b&key=a%20b"]
            .map(get),
        ["/query?key=%FF", "/query?key=%ff", "/query?key=%fF&x", "/query?x=%FE&key=%FF"].map(get),
        ["/users/a", "/users/%61", "//users/b/../a", "/users/a/"].map(get),
        [
            "/folded?key=%C3%A9a",
            "/folded?key=%C3%89A",
            "/folded?key=+%C3%A9a+",
            "/folded?key=%C3%A9A",
        ]
        .map(get),
    ] {
        assert_eq!(statuses(spellings), [200, 429, 429, 429]);
    }
    let repeats = [
        user(&["b", "c"]),
        get("/query?key=b&key=c"),
        get("/query?key=&key=c"),
        cookie(&["key=b; key=c"]),
    ];
    assert_eq!(statuses(repeats), [400; 4]);
    assert_eq!(fleet.origin().requests(), 7);
}

#[test]
fn any_bytes_are_a_subject_and_none_reach_keys_replies_or_logs() {
    let fleet =
        fleet("limits: [{name: api, key: 'header:x-user', rate: 1/h}]").redis_cluster().start();
    let long = format!("s3cret{}", "x".repeat(30_000));
    for user in [b"s3cret\xff".as_slice(), b"s3cret\xfe", b"}{s3cret}\"<b>%s", long.as_bytes()] {
        let responses = fleet.get("/").user(user).times(2);
        assert_eq!(responses.statuses(), [200, 429]);
        assert!(!format!("{:?}", responses[1]).contains("s3cret"));
    }
    for key in fleet.redis().keys() {
        assert!(key.len() < 100 && !String::from_utf8_lossy(&key).contains("s3cret"));
    }
    assert!(!fleet.log().contains("s3cret"));
}
