//! weirctl as its users run it. What needs a running Envoy is in the scenarios.

mod diagnostics;
mod envoy_files;
mod files;
mod generated;
mod reference;
mod render;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

const GATEWAY: &str =
    "render envoy - --wasm weir.wasm --listen 127.0.0.1:8080 --upstream origin:80";
const CONFIG: &str = "\
limits: [{name: api, key: client_ip, rate: 9/s, on_failure: open}]
cache: {rules: [{name: all}]}
";

/// Runs weirctl with `input` as its standard input, and gives what it printed or its complaint.
fn weirctl(words: &str, input: impl AsRef<[u8]>) -> Result<String, String> {
    let mut child = Command::new(env!("CARGO_BIN_EXE_weirctl"))
        .args(words.split_whitespace())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A wrong argument ends it before it reads.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    if output.status.success() {
        return Ok(String::from_utf8(output.stdout).unwrap());
    }
    assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{output:?}");
    Err(String::from_utf8(output.stderr).unwrap())
}

/// The bootstrap rendered from `config` with more arguments.
fn bootstrap(config: impl AsRef<[u8]>, arguments: &str) -> Value {
    serde_saphyr::from_str(&weirctl(&format!("{GATEWAY} {arguments}"), config).unwrap()).unwrap()
}

/// The first listener, filter or cluster of a bootstrap that has this name.
#[track_caller]
fn named<'a>(envoy: &'a mut Value, name: &str) -> &'a mut Value {
    fn find<'a>(value: &'a mut Value, name: &str) -> Option<&'a mut Value> {
        if value["name"] == name {
            return Some(value);
        }
        match value {
            Value::Object(fields) => fields.values_mut().find_map(|field| find(field, name)),
            Value::Array(items) => items.iter_mut().find_map(|item| find(item, name)),
            _ => None,
        }
    }
    find(envoy, name).expect(name)
}

#[track_caller]
fn assert_refused(outcome: Result<String, String>, parts: &[&str]) {
    let complaint = outcome.expect_err(&format!("a refusal that says {parts:?}"));
    assert!(
        parts.iter().all(|part| complaint.contains(part)),
        "expected {parts:?} in:\n{complaint}"
    );
}
