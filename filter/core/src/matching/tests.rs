use serde_json::{Value, json};

use super::*;
use crate::config::Match;
use crate::request::Request;
use crate::test;
use crate::testing::FakeHost;

fn request(target: &str, headers: &[(&str, &str)]) -> Request {
    let host = FakeHost::new();
    host.set_property("source\0address", b"203.0.113.9:4000");
    host.set_property("xds\0route_name", b"shop");
    host.request("GET", target, &[&[(":authority", "API.Example.com.:8443")], headers].concat())
}

/// Asks a plain matcher and a crowded index, which must agree.
fn fit(fields: &Value, spelling: Spelling, request: &Request) -> Fit {
    let decoys = (0..20).map(|number| json!({"path": format!("/decoy/{number}")}));
    let all: Vec<Match> =
        decoys.chain([fields.clone()]).map(|rule| serde_json::from_value(rule).unwrap()).collect();
    let index = RuleIndex::new(spelling, all.iter().map(|rule| (rule, ())));
    let fit = Matcher::new(all.last().unwrap()).fit(request, spelling);
    assert_eq!(index.fitting(request).next().map_or(Fit::No, |(fit, _)| fit), fit, "{fields}");
    fit
}

#[test]
fn fields_are_all_required_and_list_items_are_alternatives() {
    let request = request("/v1/users/7/files/a/b?plan=pro", &[("cookie", "a=1; tier=\"gold\"")]);
    for (fields, expected) in [
        (json!({}), Fit::Yes),
        (json!({"host": "api.example.com"}), Fit::Yes),
        (json!({"host": ["other.org", "*.example.com"]}), Fit::Yes),
        (json!({"host": "*.api.example.com"}), Fit::No),
        (json!({"path_prefix": "/v1/", "methods": ["post"]}), Fit::No),
        (json!({"path_prefix": ["/v2/", "/v1/"], "methods": ["get"]}), Fit::Yes),
        (json!({"path_template": "/v1/users/{id}/files/{*rest}"}), Fit::Yes),
        (json!({"path_template": ["/v1/users/{id}", "/{a}/{b}"]}), Fit::No),
        (json!({"path_template": "/v1/users/{id}/{*rest}", "where": {"path:id": 7}}), Fit::Yes),
        (json!({"path_regex": "/v[0-9]/users/.*"}), Fit::Yes),
        (json!({"path_regex": "/v1/users"}), Fit::No),
        (json!({"route": "shop"}), Fit::Yes),
        (json!({"client_ip": ["2001:db8::/32", "198.51.100.1", "203.0.113.0/25"]}), Fit::Yes),
        (json!({"client_ip": "::ffff:203.0.113.9"}), Fit::Yes),
        (json!({"client_ip": ["203.0.113.128/25", "::/0"]}), Fit::No),
        (json!({"where": {"query:plan": ["team", "pro"], "cookie:tier": "gold"}}), Fit::Yes),
        (json!({"where": {"query:plan": "pro", "header:x-absent": "1"}}), Fit::No),
    ] {
        assert_eq!(fit(&fields, Spelling::Any, &request), expected, "{fields}");
    }
}

#[test]
fn no_spelling_escapes_a_limit_or_earns_an_exemption() {
    let login = json!({"path": "/login"});
    for target in ["//login", "/a/../login", "/%6cogin", "/login;x", "/login/"] {
        assert_eq!(fit(&login, Spelling::Any, &request(target, &[])), Fit::Yes, "{target}");
        assert_eq!(fit(&login, Spelling::Both, &request(target, &[])), Fit::No, "{target}");
    }
    let leaving = request("/public/../admin", &[]);
    assert_eq!(fit(&json!({"path_prefix": "/public/"}), Spelling::Both, &leaving), Fit::No);
    assert_eq!(fit(&json!({"path_prefix": "/public/"}), Spelling::Any, &leaving), Fit::Yes);
    assert_eq!(fit(&login, Spelling::Both, &request("/login?x=1", &[])), Fit::Yes);
}

#[test]
fn a_value_given_twice_fits_only_if_both_agree() {
    let pro = json!({"where": {"header:x-plan": "pro"}});
    assert_eq!(
        fit(&pro, Spelling::Any, &request("/", &[("x-plan", "pro"), ("x-plan", "pro")])),
        Fit::Yes
    );
    assert_eq!(
        fit(&pro, Spelling::Any, &request("/", &[("x-plan", "pro"), ("x-plan", "free")])),
        Fit::Unclear
    );
}

#[test]
fn equivalent_spelling_matches_path_variants_that_other_spellings_reject() {
    for (fields, target) in [
        (json!({"path": "/caf%C3%A9"}), "/CAF%C3%89.json"),
        (json!({"path": "/Users/"}), "/users"),
        (json!({"path": "/app/login"}), "/app/index.php/login"),
        (json!({"path": "/app/"}), "/app/index.php"),
        (json!({"path_regex": "/reports/[a-z]+"}), "/REPORTS/A"),
        (json!({"path_prefix": "/Api/"}), "/aPI/users"),
        (json!({"path_prefix": "/api/"}), "/api"),
        (json!({"path_template": "/users/{id}/Keys"}), "/Users/a%2Fb/keys.xml"),
        (json!({"path_template": "/users/{id}", "where": {"path:id": 7}}), "/users/7.json"),
        (json!({"path_regex": "/Reports/[0-9]+"}), "/reports/7.csv/"),
        (json!({"where": {"path": {"suffix": "/export"}}}), "/a/Export.csv"),
        (json!({"methods": "PUT"}), "/?_method=put"),
        (json!({"where": {"method": "PUT"}}), "/?_method=put"),
        (json!({"where": {"query:a_b": "c"}}), "/?A.b=c"),
    ] {
        let request = request(target, &[]);
        assert_eq!(fit(&fields, Spelling::Equivalent, &request), Fit::Yes, "{target}");
        for spelling in [Spelling::Any, Spelling::Both, Spelling::Strict] {
            assert_eq!(fit(&fields, spelling, &request), Fit::No, "{target}, {spelling:?}");
        }
    }
}

#[test]
fn read_key_value_keeps_the_configured_form_of_a_path() {
    for (fields, source, target, expected) in [
        (json!({"path": "/Users/"}), "path", "/Users/", "/Users/"),
        (json!({"path": "/Users/"}), "path", "/users.json", "/Users/"),
        (json!({"path": "/a.json"}), "path", "/A.json", "/a.json"),
        (json!({"path_template": "/Users/{id}/"}), "path", "/users/Ab", "/Users/Ab/"),
        (json!({"path_prefix": "/Api/"}), "path", "/API/Users.json", "/Api/users"),
        (json!({}), "path", "/", "/"),
        (json!({}), "path", "/files/caf%C3%A9.pdf", "/files/caf%C3%A9.pdf"),
        (json!({"path_template": "/u/{id}"}), "path:id", "/u/Ann@a.org", "Ann@a.org"),
        (json!({"path_template": "/u/{id}/x"}), "path:id", "/u/a.json/x", "a.json"),
    ] {
        let matcher = Matcher::new(&serde_json::from_value(fields).unwrap());
        let (request, source) = (request(target, &[]), source.parse().unwrap());
        let value = matcher.read_key_value(&request, &source);
        assert_eq!(value.members().collect::<Vec<_>>(), [expected.as_bytes()], "{target}");
        assert_eq!(matcher.canonicalize_key_value(&source, expected), expected.as_bytes());
    }
}

#[test]
fn path_regex_with_case_flag_off_rejects_another_case() {
    let fields = json!({"path_regex": "(?-i)/s/[a-z]+"});
    assert_eq!(fit(&fields, Spelling::Equivalent, &request("/s/ab", &[])), Fit::Yes);
    assert_eq!(fit(&fields, Spelling::Equivalent, &request("/s/Ab", &[])), Fit::No);
}
