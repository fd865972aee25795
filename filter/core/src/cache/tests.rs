//! What is stored and for how long, from a rule, a request and a response.

use std::rc::Rc;

use serde_json::{Value, json};

use super::{Cache, Reason};
use crate::config::Config;
use crate::http::Headers;
use crate::test;
use crate::testing::FakeHost;

const NOW: &str = "date: Fri, 15 Jan 2027 08:00:00 GMT";

/// Headers from `name: value` fields that are parted by ` | `.
pub fn headers(fields: &str) -> Headers {
    fields.split(" | ").filter_map(|field| field.split_once(": ")).collect()
}

/// For how many seconds the response stays fresh, and may then be served while it is refreshed.
fn stored(
    mut rule: Value,
    request: &[(&str, &str)],
    status: u16,
    response: &str,
) -> Result<[u64; 2], Reason> {
    (rule["name"], rule["jitter"]) = (json!("all"), json!("0%"));
    let config = Config::from_value(json!({"redis": "none", "cache": {"rules": [rule]}})).unwrap();
    let request = Rc::new(FakeHost::new().request("GET", "/", request));
    let now = (request.runtime.wall_clock().as_micros() / 1_000_000) as i64;
    assert_eq!(super::rfc::fields::date_of(&headers(NOW), "date"), Some(now));
    let explanation = Cache::new(&request.runtime, &config).explain(&request).unwrap();
    let storage = explanation.storage(status, &headers(response))?;
    Ok([storage.fresh_for.as_secs(), storage.stale_while_revalidate.as_secs()])
}

fn fresh_for(status: u16, response: &str) -> Result<u64, Reason> {
    stored(json!({"share": "anonymous"}), &[], status, response).map(|[fresh, _]| fresh)
}

#[test]
fn the_origins_word_sets_the_lifetime() {
    const EXPIRES: &str = "expires: Fri, 15 Jan 2027 08:01:40 GMT";
    for (response, expected) in [
        ("cache-control: max-age=60", Ok(60)),
        ("cache-control: MaX-aGe=\"0060\", other=\"max-age=1, private\"", Ok(60)),
        ("cache-control: max-age=60 | cache-control: s-maxage=10", Ok(10)),
        ("cache-control: max-age=60, max-age=1", Ok(60)),
        ("cache-control: max-age=99999999999999999999999", Ok(86_400)),
        ("cache-control: max-age=0", Err(Reason::Expired)),
        ("cache-control: max-age=-60", Err(Reason::Expired)),
        ("cache-control: max-age='60'", Err(Reason::Expired)),
        ("cache-control: max-age=60, no-cache", Err(Reason::Expired)),
        ("cache-control: max-age=60, no-cache | etag: \"a\"", Ok(0)),
        ("cache-control: max-age=60, no-cache=\"x-user\"", Ok(60)),
        ("cache-control: max-age=60 | age: 25", Ok(35)),
        ("cache-control: max-age=60 | age: 25, 0", Ok(35)),
        ("cache-control: max-age=60 | age: -5", Ok(60)),
        ("cache-control: max-age=60 | age: 4294967296", Err(Reason::Expired)),
        ("cache-control: max-age=60 | date: Fri, 15 Jan 2027 07:59:29 GMT", Ok(30)),
        ("cache-control: max-age=60 | date: Fri, 15 Jan 2027 09:00:00 GMT", Ok(60)),
        (EXPIRES, Ok(100)),
        (&format!("{EXPIRES} | date: never"), Ok(100)),
        (&format!("{EXPIRES} | date: Fri, 15 Jan 2027 08:01:00 GMT"), Ok(40)),
        (&format!("{EXPIRES} | cache-control: max-age=5"), Ok(5)),
        (&format!("{EXPIRES} | {EXPIRES}"), Err(Reason::Expired)),
        ("expires: 0", Err(Reason::Expired)),
        ("last-modified: Fri, 15 Jan 2027 07:00:00 GMT", Ok(360)),
        ("pragma: no-cache | cache-control: max-age=60", Ok(60)),
        ("content-type: text/html", Err(Reason::NoFreshness)),
    ] {
        assert_eq!(fresh_for(200, response), expected, "{response}");
    }
}

#[test]
fn cdn_cache_control_overrides_the_rest_unless_it_is_malformed() {
    for (targeted, other, expected) in [
        ("max-age=60", "no-store", Ok(60)),
        ("max-age=60, unknown=(1 2)", "max-age=5", Ok(60)),
        ("no-store", "max-age=5", Err(Reason::NoStore)),
        ("private", "public, max-age=5", Err(Reason::Private)),
        ("max-age=60, no-cache", "max-age=5", Err(Reason::Expired)),
        ("max-age=\"60\"", "max-age=5", Ok(5)),
        ("max-age=60, &&", "max-age=5", Ok(5)),
    ] {
        let response = format!("cdn-cache-control: {targeted} | cache-control: {other}");
        assert_eq!(fresh_for(200, &response), expected, "{response}");
    }
}

#[test]
fn some_responses_are_never_stored() {
    for (status, more, reason) in [
        (200, ", No-Store", Reason::NoStore),
        (200, ", private=\"x\"", Reason::Private),
        (200, " | set-cookie: a=1", Reason::SetCookie),
        (200, " | vary: accept | vary: , *", Reason::Vary),
        (200, " | content-type: Text/Event-Stream; charset=utf-8", Reason::Stream),
        (200, " | content-length: 1048577", Reason::LargeBody),
        (206, "", Reason::Status),
        (401, "", Reason::Status),
        (429, "", Reason::Status),
        (599, ", must-understand", Reason::Status),
    ] {
        let response = format!("cache-control: public, max-age=60{more}");
        assert_eq!(fresh_for(status, &response), Err(reason), "{status} {response}");
    }
    assert_eq!(fresh_for(200, "cache-control: max-age=60, no-store, must-understand"), Ok(60));
    assert_eq!(fresh_for(599, "cache-control: max-age=60"), Ok(60));
}

#[test]
fn the_rule_fills_in_only_what_the_origin_left_unsaid() {
    let rule = json!({"share": "anonymous", "default_ttl": "20s", "negative_ttl": "5s", "max_ttl": "100s", "stale_while_revalidate": "7s"});
    for (status, response, expected) in [
        (200, "", Ok([20, 7])),
        (301, "age: 500", Ok([20, 7])),
        (410, "", Ok([5, 7])),
        (302, "", Err(Reason::NoFreshness)),
        (500, "last-modified: Fri, 15 Jan 2027 07:00:00 GMT", Err(Reason::NoFreshness)),
        (404, "cache-control: max-age=60", Ok([60, 7])),
        (200, "cache-control: max-age=600, stale-while-revalidate=9", Ok([100, 9])),
        (200, "cache-control: max-age=60, must-revalidate, stale-while-revalidate=9", Ok([60, 0])),
        (200, "cache-control: s-maxage=60", Ok([60, 0])),
        (200, "cache-control: max-age=0", Err(Reason::Expired)),
    ] {
        assert_eq!(stored(rule.clone(), &[], status, response), expected, "{status} {response}");
    }
}

#[test]
fn share_decides_whose_responses_are_stored() {
    for (share, directives, anonymous, credentialed) in [
        ("public", "max-age=60", Some(Reason::NotPublic), Some(Reason::NotPublic)),
        ("public", "s-maxage=60", None, None),
        ("anonymous", "max-age=60, must-revalidate", None, Some(Reason::Credentials)),
        ("anonymous", "max-age=60, public", None, None),
        ("everyone", "max-age=60", None, None),
        ("everyone", "max-age=60, private", Some(Reason::Private), Some(Reason::Private)),
    ] {
        let refusal = |request| {
            stored(json!({"share": share}), request, 200, &format!("cache-control: {directives}"))
                .err()
        };
        assert_eq!(
            [refusal(&[]), refusal(&[("authorization", "a")])],
            [anonymous, credentialed],
            "{share}: {directives}"
        );
    }
}

#[test]
fn a_clients_address_in_forwarded_is_not_part_of_the_key_but_its_host_is() {
    let identity = |value| {
        super::survey::Survey::of(&Headers::from_iter([("forwarded", value)]), false, &[]).identity
    };
    assert_eq!(identity("for=192.0.2.1;host=a"), identity("host=a; For=\"[::1]\""));
    assert_ne!(identity("for=192.0.2.1;host=a"), identity("for=192.0.2.1;host=b"));
}
