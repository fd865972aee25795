use prost::Message;
use serde_json::{Value, json};

use super::*;
use crate::test;

fn with_limit(changes: Value) -> Result<Config, ConfigError> {
    let mut limit = json!({"name": "api", "rate": "10/s", "on_failure": "open"});
    let fields = limit.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    Config::from_value(json!({"limits": [limit]}))
}

#[test]
fn a_fault_is_named_by_path_value_and_expectation() {
    for (changes, start) in [
        (json!({"rate": "10/x"}), r#"limits[0].rate = "10/x": expected COUNT/PERIOD"#),
        (json!({"rate": "0.5/s"}), r#"limits[0].rate = "0.5/s": expected a whole count"#),
        (
            json!({"rate": "10k/h"}),
            r#"limits[0].rate = "10k/h": expected a whole count from 1 to 10^15 before the `/`, in digits"#,
        ),
        (
            json!({"match": {"where": {"jwt:a": {"prefix": "a", "suffix": "b"}}}}),
            r#"limits[0].match.where.jwt:a = {"prefix":"a","suffix":"b"}: expected exactly one"#,
        ),
        (
            json!({"match": {"where": {"jwt:a": {"prefix": ""}}}}),
            r#"limits[0].match.where.jwt:a = {"prefix":""}: expected at least one value"#,
        ),
        (json!({"rate": "10/M"}), r#"limits[0].rate = "10/M": expected `m` for minutes"#),
        (json!({"rate": "10/d"}), r#"limits[0].rate = "10/d": for a day or more"#),
        (json!({"rate": null}), "limits[0].rate: missing"),
        (
            json!({"on_failure": null}),
            "limits[0].on_failure: missing; expected open, closed or local",
        ),
        (
            json!({"on_failure": "allow"}),
            r#"limits[0].on_failure = "allow": unknown variant `allow`, expected one of"#,
        ),
        (json!({"brust": 5}), "limits[0].brust = 5: unknown field `brust`"),
        (json!({"burst": 2.5}), "limits[0].burst = 2.5: expected a whole number"),
        (json!({"cost": 11}), r#"limits[0].rate = "10/s": expected room for at least one request"#),
        (json!({"max": 5}), "limits[0].max = 5: expected only with `algorithm: concurrency`"),
        (json!({"key": ["client_ip", "ip"]}), r#"limits[0].key[1] = "ip": expected client_ip"#),
        (json!({"key": "path:id"}), r#"limits[0].key = "path:id": expected a parameter"#),
        (json!({"key": [{"header": "x"}]}), r#"limits[0].key[0] = {"header":"x"}: expected text"#),
        (
            json!({"match": {"path": "/a/*"}}),
            r#"limits[0].match.path = "/a/*": expected a literal path"#,
        ),
        (json!({"match": {"methods": []}}), "limits[0].match.methods = []: expected at least one"),
        (
            json!({"match": {"host": "a.com:80"}}),
            r#"limits[0].match.host = "a.com:80": expected an ASCII host"#,
        ),
        (
            json!({"match": {"path_regex": "a)|(b"}}),
            r#"limits[0].match.path_regex = "a)|(b": expected a regular"#,
        ),
        (json!({"except": {}}), "limits[0].except = {}: expected at least one field"),
        (json!({"overrides": [{"match": {"path": "/"}}]}), "limits[0].overrides[0].rate: missing"),
        (
            json!({"algorithm": "sliding_log", "rate": "20000/h"}),
            r#"limits[0].rate = "20000/h": expected a count of at most"#,
        ),
        (json!({"algorithm": "leaky_bucket"}), "limits[0].max_wait: expected the longest delay"),
        (json!({"name": "a\nb"}), r#"limits[0].name = "a\nb": expected 1 to 64"#),
    ] {
        let message = with_limit(changes).unwrap_err().to_string();
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn two_limits_cannot_share_a_name() {
    let limit = json!({"name": "api", "rate": "1/s"});
    let error = Config::from_value(json!({"redis": "none", "limits": [limit, limit]})).unwrap_err();
    assert_eq!(error.path, "limits[1].name");
}

#[test]
fn rates_mean_the_same_however_they_are_typed() {
    for (typed, clean) in [
        ("100 / s", "100/s"),
        ("100/min", "100/m"),
        ("100/60s", "100/m"),
        ("5/10 Minutes", "5/10m"),
        ("1_000/day", "1000/d"),
        ("1/week", "1/7d"),
        ("100 r/m", "100/m"),
        ("100r/s", "100/s"),
        ("100 Requests per Minute", "100/m"),
        ("5 per 10 min", "5/10m"),
        ("90000 tokens/min", "90000/m"),
        ("20 RPS", "20/s"),
        ("600rpm", "600/m"),
        ("Unlimited", "unlimited"),
        ("9/3 months", "9/3mo"),
    ] {
        assert_eq!(typed.parse::<Rate>().unwrap().to_string(), clean);
    }
}

#[test]
fn values_survive_what_a_yaml_reader_makes_of_them() {
    let config =
        with_limit(json!({"mode": false, "burst": 20.0, "cost": "2", "match": {"methods": "get"}}))
            .unwrap();
    let limit = &config.limits[0];
    assert_eq!(
        (limit.mode, limit.burst, limit.cost.reserve.default),
        (Mode::Off, Some(Count(20)), Count(2))
    );
    assert_eq!(limit.matches.methods[0].0, "GET");
}

#[test]
fn a_struct_that_begins_like_json_is_read_as_a_struct() {
    // A first entry of 123 bytes makes the message start with "\n{".
    let value = prost_types::Value::from("n".repeat(108));
    let bytes =
        prost_types::Struct { fields: [("namespace".to_owned(), value)].into() }.encode_to_vec();
    assert!(bytes.starts_with(b"\n{"));
    assert_eq!(Config::from_plugin_bytes(&bytes).unwrap_err().path, "namespace");
}

#[test]
fn text_that_is_not_json_is_refused_with_its_position() {
    let message = Config::from_plugin_bytes(b"limits:\n- name: a\n").unwrap_err().to_string();
    assert!(
        message.contains("expected JSON in a StringValue") && message.contains("line 1"),
        "{message}"
    );
}

#[test]
fn a_regex_is_indexed_only_by_text_that_every_match_starts_with() {
    for (pattern, prefix) in [
        ("^/v1/(a|b)", "/v1/"),
        ("/users?", "/user"),
        ("/a|/b", ""),
        ("/a[|]x", "/a"),
        ("(?i)/a", ""),
    ] {
        assert_eq!(pattern.parse::<PathRegex>().unwrap().prefix, prefix, "{pattern}");
    }
}

#[test]
fn parse_reads_keywords_in_any_case() {
    let config = Config::from_value(json!({
        "mode": "Shadow",
        "response_headers": "IETF_Draft_11",
        "limits": [{
            "name": "api", "rate": "1/s", "algorithm": "Fixed-Window", "on_failure": "CLOSED",
            "on_missing": "DENY", "count": {"cache": "MISS"},
        }],
        "cache": {"redis": "None", "rules": [{"name": "all", "share": "Anonymous", "on_write": "REFILL"}]},
        "admin": {"tokens": [{"name": "a", "sha256": "ab".repeat(32), "allow": ["PURGE", "All"]}]},
    }))
    .unwrap();
    let (limit, rule) = (&config.limits[0], &config.cache.rules[0]);
    assert_eq!(
        (config.mode, config.response_headers),
        (Mode::Shadow, ResponseHeaders::IetfDraft11)
    );
    assert_eq!(
        (limit.algorithm(), limit.on_failure, limit.on_missing),
        (Algorithm::FixedWindow, Some(OnFailure::Closed), OnMissing::Deny)
    );
    assert_eq!((rule.share, rule.on_write), (cache::Share::Anonymous, cache::OnWrite::Refill));
}

#[test]
fn load_expands_plain_wildcard_only_in_off_cache_rule() {
    let fields = json!({"where": {"header:x-user": "*"}});
    let rules =
        json!([{"name": "off", "mode": "off", "match": fields}, {"name": "on", "match": fields}]);
    let config = Config::from_value(json!({"exempt": fields, "cache": {"rules": rules}})).unwrap();
    let matches =
        [&config.cache.rules[0].matches, &config.cache.rules[1].matches, &config.exempt[0]];
    let conditions = matches.map(|fields| fields.conditions.values().next().unwrap());
    assert!(matches!(
        conditions,
        [Condition::Present(true), Condition::Plain(_), Condition::Plain(_)]
    ));
}

#[test]
fn check_refuses_credential_in_neutral_headers() {
    let cache = json!({"credential_headers": "x-session", "neutral_headers": ["x-trace", "Cookie", "X-Session"]});
    let document = json!({"cache": cache});
    let errors = Config::parse(&document).unwrap().check().unwrap_err().locate(&document);
    assert_eq!(
        Vec::from_iter(errors.map(|error| error.path)),
        ["cache.neutral_headers[1]", "cache.neutral_headers[2]"]
    );
}
