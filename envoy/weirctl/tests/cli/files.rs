//! Configuration files as people save them.

use crate::{assert_refused, bootstrap, weirctl};

const CLEAN: &str = "\
limits:
  - name: a
    key: [client_ip]
    rate: 100/m
    on_failure: open
  - name: b
    key: [client_ip]
    rate: 100/m
    on_failure: open
";

fn check(file: impl AsRef<[u8]>) -> Result<String, String> {
    weirctl("check -", file)
}

#[test]
fn other_ways_to_save_a_file_render_the_same() {
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let fields = r#""key": ["client_ip"], "rate": "100/m", "on_failure": "open""#;
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("# Limits\n---\n{CLEAN}...\n"),
        format!("{CLEAN}---\n"),
        CLEAN.trim_end().to_owned(),
        format!("limits:\n- &first {{name: a, {fields}}}\n- {{<<: *first, name: b}}"),
        format!(
            "\u{feff}{{\r\n\t\"limits\": [\r\n\t\t{{\"name\": \"a\", {fields}}},\r\n\t\t{{\"name\":\"b\", {fields}}}]}}"
        ),
    ];
    let expected = bootstrap(CLEAN, "--redis redis://a");
    for file in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(
            bootstrap(&file, "--redis redis://a"),
            expected,
            "{}",
            String::from_utf8_lossy(&file)
        );
    }
}

#[test]
fn other_spellings_of_a_value_pass() {
    for spelling in
        ["100 / s", "100/min", "100/m\n    burst: 20.0", "100/m\n    match: {methods: [get]}"]
    {
        assert_eq!(
            check(CLEAN.replace("100/m", spelling)).unwrap(),
            "-: ok: 2 limits, 0 cache rules\n"
        );
    }
}

#[test]
fn off_stays_a_word_for_envoy_which_would_read_it_as_false() {
    let fragments = weirctl(
        "render envoy - --fragments --wasm w --redis redis://a",
        format!("{CLEAN}mode: off"),
    );
    assert!(fragments.unwrap().contains("mode: \"off\""));
}

#[test]
fn a_value_that_is_compared_as_text_keeps_its_spelling_or_is_refused() {
    let file = |value| format!("{CLEAN}exempt: {{where: {{'header:x-version': [{value}]}}}}");
    assert!(bootstrap(file("007"), "--redis redis://a").to_string().contains(r#"["007"]"#));
    assert_refused(check(file("1.10")), &["exempt.where.header:x-version[0]", "quotes"]);
}

#[test]
fn a_broken_file_is_refused_with_its_line_and_cause() {
    assert_refused(check(format!("{CLEAN}    rate: 5/s\n")), &["line 10", "duplicate", "`rate`"]);
    assert_refused(check(r#"{"limits": [], "limits": []}"#), &["duplicate", "`limits`"]);
    assert_refused(check("limits:\n\t- name: a"), &["line 2", "tab"]);
    assert_refused(check("limits: [*missing]"), &["line 1", "quote a value that starts with *"]);
    assert_refused(check(format!("{CLEAN}---\n{CLEAN}")), &["several YAML documents"]);
    assert_refused(check(b"namespace: caf\xe9\n"), &["UTF-8"]);
    assert_refused(check("namespace:\u{a0}a\nmode: off"), &["line 1 has a no-break space"]);
    assert_refused(check("// Limits\n{\n  \"limits\": []\n}"), &["a comment starts with #"]);
    assert_refused(check("# nothing yet\n"), &["is empty"]);
    assert_refused(check("apiVersion: v1\nkind: ConfigMap"), &["Kubernetes manifest"]);
    assert_refused(weirctl("check no-such.yaml", ""), &["no-such.yaml", "cannot be opened"]);
}

#[test]
fn a_wrong_value_is_refused_with_its_path() {
    assert_refused(
        check(CLEAN.replace("100/m", "fast")),
        &["-:4:11: limits[0].rate", "fast", "expected"],
    );
    assert_refused(check(CLEAN.replace("rate:", "rates:")), &["limits[0]", "rates"]);
}

#[test]
fn a_file_that_would_exhaust_memory_is_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10));
    let aliases = "a0: &a0 [x]\n".to_owned() + &(1..12).map(level).collect::<String>();
    assert_refused(check(aliases), &["line"]);
    let long_text = format!("x-a: &a {}\nx-b: [{}]", "a".repeat(1 << 20), "*a,".repeat(10_000));
    assert_refused(check(long_text), &["line 2"]);
    assert_refused(check("[".repeat(100_000)), &["line 1"]);
    assert_refused(check(vec![b' '; 17 << 20]), &["larger than 16 MiB"]);
}

#[test]
fn render_expands_anchor_under_extension_key_in_thousands_of_limits() {
    let limits = (0..5000).map(|index| format!("- {{<<: *d, name: l{index}, key: *k}}\n"));
    let anchors = "x-defaults: &d {rate: 100 r/m, on_failure: CLOSED}\nx-key: &k [client_ip]\n";
    let file = format!("{anchors}limits:\n{}", String::from_iter(limits));
    let rendered = weirctl("render envoy - --fragments --wasm w --redis redis://a", file).unwrap();
    assert_eq!(rendered.matches("rate: 100 r/m").count(), 5000);
    assert!(!rendered.contains("x-defaults"));
}
