//! Every fault of a file in one run, with its position and the intended form.

use std::fs;
use std::path::Path;

use crate::{CONFIG, GATEWAY, assert_refused, weirctl};

const FAULTY: &str = "\
namespce: shop
limits:
  - name: a b
    rate: fast
    brust: 2.5
    on_failure: clsoed
  - name: second
    match: {path: /users/:id, methods: 'GET, POST'}
    key: [heder:x-key, 'body:$.user']
    algorithm: concurency
    max: 5
  - just text
  - {rate: 1/s, max_wait: 1s, on_failure: open}
cache:
  rules:
    - {name: broken, match: {path: /a/*}}
    - {name: all, default_ttl: 30d}
    - {name: late, share: anonymus}
";

const EXPECTED_ERRORS: [(usize, usize, &str); 19] = [
    (1, 1, "did you mean `namespace`?"),
    (3, 11, "limits[0].name"),
    (4, 11, "limits[0].rate"),
    (5, 5, "did you mean `burst`?"),
    (5, 12, "limits[0].brust = 2.5: expected a whole number"),
    (6, 17, "did you mean `closed`?"),
    (7, 5, "limits[1].on_failure: missing"),
    (8, 19, "/users/{id}"),
    (8, 40, r#"["GET", "POST"]"#),
    (9, 11, "did you mean `header:x-key`?"),
    (9, 24, "body:/user"),
    (10, 16, "did you mean `concurrency`?"),
    (12, 5, "limits[2]"),
    (13, 5, "missing field `name`"),
    (13, 27, "limits[3].max_wait"),
    (16, 36, r#"`path_prefix: "/a/"`"#),
    (17, 32, "max_ttl: 30d"),
    (18, 7, "`all` already matches"),
    (18, 27, "did you mean `anonymous`?"),
];

#[track_caller]
fn assert_errors(output: &str, expected: &[(usize, usize, &str)]) {
    let errors = Vec::from_iter(output.lines().filter(|line| line.starts_with("error: ")));
    assert_eq!(errors.len(), expected.len(), "{output}");
    for (error, (line, column, text)) in errors.iter().zip(expected) {
        let start = format!("error: -:{line}:{column}: ");
        assert!(
            error.starts_with(&start) && error.contains(text),
            "expected {start}…{text} in:\n{output}"
        );
    }
}

/// Returns an Envoy file with `value` as Weir's configuration, from line 16 and column 17.
fn build_envoy_file(message: &str, value: &str) -> String {
    let indented = String::from_iter(value.lines().map(|line| format!("{:16}{line}\n", "")));
    let block_indicator = if message == "StringValue" { " |" } else { "" };
    format!(
        "\
static_resources:
  listeners:
    filter_chains:
      filters:
        typed_config:
          '@type': envoy.HttpConnectionManager
          use_remote_address: true
          http_filters:
            name: weir
            typed_config:
             '@type': envoy.filters.http.wasm.v3.Wasm
             config:
              configuration:
               '@type': google.protobuf.{message}
               value:{block_indicator}
{indented}"
    )
}

#[test]
fn check_and_render_report_every_fault_once_with_its_position() {
    for command in [
        "check -",
        &format!("{GATEWAY} --redis redis://a"),
        "render envoy - --fragments --wasm w --redis redis://a",
        "render istio - --wasm oci://w --redis redis://a",
        "render envoy-gateway - --wasm /w --gateway g --listener a/g/h --redis redis://a",
    ] {
        assert_errors(&weirctl(command, FAULTY).unwrap_err(), &EXPECTED_ERRORS);
    }
    assert_errors(&weirctl("check -", FAULTY.replace('\n', "\r\n")).unwrap_err(), &EXPECTED_ERRORS);
}

#[test]
fn check_reports_positions_of_configuration_inside_envoy_file() {
    let file = build_envoy_file("Struct", &format!("{FAULTY}redis: none"));
    let expected = EXPECTED_ERRORS.into_iter().filter(|(.., text)| !text.contains("on_failure"));
    let expected =
        Vec::from_iter(expected.map(|(line, column, text)| (line + 15, column + 16, text)));
    assert_errors(&weirctl("check -", file).unwrap_err(), &expected);

    let json = "{\"redis\": \"none\",\n \"mode\": \"shadw\",\n \"limits\": [{\"name\": \"a\", \"rate\": 5}]}";
    assert_errors(
        &weirctl("check -", build_envoy_file("StringValue", json)).unwrap_err(),
        &[(17, 26, "`shadow`"), (18, 51, "limits[0].rate")],
    );
}

#[test]
fn check_reports_fault_in_anchor_once_where_it_is_defined() {
    let limits = (0..100).map(|index| format!("- {{<<: *defaults, name: l{index}}}\n"));
    let file = format!(
        "x-defaults: &defaults\n  rate: fast\n  on_failur: open\nlimits:\n{}",
        String::from_iter(limits)
    );
    assert_errors(
        &weirctl("check -", file).unwrap_err(),
        &[(2, 9, "fast"), (3, 3, "`on_failure`")],
    );
}

#[test]
fn check_reports_each_of_thousands_of_faults() {
    let overrides =
        (0..5000).map(|index| format!("  - {{match: {{path: /{index}}}, rate: fast}}\n"));
    let file = format!(
        "redis: none\nlimits:\n- name: a\n  rate: 1/s\n  overrides:\n{}",
        String::from_iter(overrides)
    );
    assert_errors(
        &weirctl("check -", file).unwrap_err(),
        &Vec::from_iter(
            (0..5000_usize).map(|index| (index + 6, 30 + index.to_string().len(), "fast")),
        ),
    );
}

#[test]
fn check_suggests_intended_form_of_unreadable_value() {
    for (fields, expected) in [
        ("match: {host: 'a.test, b.test'}", r#"["a.test", "b.test"]"#),
        ("match: {client_ip: ['10.0.0.0/8,10.1.0.1']}", r#"["10.0.0.0/8", "10.1.0.1"]"#),
        ("count: {statuses: '401, 403'}", r#"["401", "403"]"#),
        ("key: 'header:a, header:b'", r#"["header:a", "header:b"]"#),
        ("key: [{header: x-key}]", "`header:x-key`"),
        ("on_missing: null", "expected a value"),
        ("match: {path: login}", "`/login`"),
        ("key: ip", "`client_ip`"),
        ("match: {prefix: /a}", "`path_prefix`"),
        ("match: {pathPrefix: /a}", "`path_prefix`"),
        ("match: {path_template: '/users/:id'}", "/users/{id}"),
        ("match: {path: '/users/{id}'}", "`path_template: "),
        ("match: {path_regex: '*.php'}", r"'.*\.php'"),
        ("match: [{path: /a}, {path: /b}]", "one mapping, not a list"),
        ("match: {where: {'cokie:a': 1}}", "`cookie:a`"),
        ("match: {where: {'cookie:a': {presnt: true}}}", "`present`"),
        ("overrides: {match: {path: /a}, rate: 1/s}", "write a list"),
    ] {
        let file = format!("{{redis: none, limits: [{{name: a, rate: 1/s, {fields}}}]}}");
        let output = weirctl("check -", file).unwrap_err();
        assert!(output.lines().count() == 1 && output.contains(expected), "{fields}: {output}");
    }
}

#[test]
fn check_refuses_list_in_place_of_mapping() {
    for file in ["- name", "- {name: a, rate: 1/s}", "cache: [{name: all}]"] {
        assert_refused(weirctl("check -", file), &["mapping", "not a list"]);
    }
}

#[test]
fn explain_names_ambiguous_value_that_bypasses_cache() {
    let file = "cache: {rules: [{name: beta, match: {where: {'cookie:group': {prefix: beta}}}}, {name: all}]}";
    let explain = |cookie| {
        weirctl(&format!("explain http://a/ --config - -H cookie:{cookie}"), file).unwrap()
    };
    assert!(explain("group=other").contains("`match` does not fit: where cookie:group"));
    let output = explain("group=beta;group=other");
    assert!(
        output.contains("ambiguous value: where cookie:group; the cache is bypassed"),
        "{output}"
    );
    assert!(
        output.contains("an earlier rule may fit") && !output.contains("looked up"),
        "{output}"
    );
}

#[test]
fn check_refuses_fields_that_are_not_implemented() {
    let limit_fields = [
        "key: [{first_of: ['jwt:sub', client_ip]}]",
        "show_key_values: true",
        "rate_from: 'jwt:rate'",
        "overrides: [{match: {path: /a}, rate: 9/s, cost: 2}]",
        "overrides: [{match: {path: /a}, rate: 0/s}]",
        "ban_duration: 15m",
        "reply: {body: a, status: 429}",
        "reset_day: 1",
        "warn_threshold: 80%",
        "cost: llm",
    ];
    let rule_fields = [
        "except: {path: /a}",
        "keep_cookies: [a]",
        "keep_query: [a]",
        "sort_query: true",
        "force_ttl: 5m",
        "strip_set_cookie: [a]",
        "on_write: ignore",
        "key: ['jwt:org']",
        "share: same_key",
    ];
    let limits = limit_fields.map(|field| (CONFIG.replace("key: client_ip", field), field));
    let rules = rule_fields
        .map(|field| (CONFIG.replace("name: all", &format!("name: all, {field}")), field));
    let admin = (format!("{CONFIG}admin: {{purge_method: {{}}}}"), "purge_method:");
    for (file, field) in limits.into_iter().chain(rules).chain([admin]) {
        assert_refused(weirctl("check -", file), &[field.split_once(':').unwrap().0]);
    }
}

#[test]
fn check_escapes_control_characters_and_hides_tokens() {
    let file = r#"{"\e[31m\u202e": 1, exempt: {path: "/a\u009b, /b"}, admin: {tokens: [{name: a, allow: all, sha256: "hunter2, x"}]}, redis: "redis://:hunter2@a"}"#;
    let output = weirctl("check -", file).unwrap_err();
    assert_eq!(output.lines().count(), 4, "{output}");
    assert!(
        !output.contains(['\u{1b}', '\u{9b}', '\u{202e}']) && !output.contains("hunter2"),
        "{output:?}"
    );
}

#[test]
fn check_accepts_every_example() {
    let examples = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples"));
    let files =
        Vec::from_iter(examples.unwrap().map(|entry| entry.unwrap().path().join("weir.yaml")));
    assert!(files.len() >= 5);
    for file in files {
        weirctl("check -", fs::read(file).unwrap()).unwrap();
    }
}
