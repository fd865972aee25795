//! Committed files that weirctl writes.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::{reference, weirctl};

const UPDATE: &str = "WEIR_UPDATE=1 cargo test -p weirctl generated";

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn assert_current(path: &str, expected: &str) {
    let file = in_checkout(path);
    if env::var_os("WEIR_UPDATE").is_some() {
        fs::write(&file, expected).unwrap();
    }
    assert!(
        fs::read_to_string(file).is_ok_and(|text| text == expected),
        "{path} is out of date; run {UPDATE}"
    );
}

#[test]
fn the_schema_is_current() {
    assert_current("envoy/weir.schema.json", &weirctl("schema", "").unwrap());
}

#[test]
fn the_configuration_reference_is_current() {
    let marker = format!(
        "<!-- The rest comes from the doc comments in filter/core/src/config. Run: {UPDATE} -->\n"
    );
    let page = fs::read_to_string(in_checkout("docs/configuration.md")).unwrap();
    let (introduction, _) = page.split_once(&marker).unwrap();
    let schema = serde_json::from_str(&weirctl("schema", "").unwrap()).unwrap();
    assert_current(
        "docs/configuration.md",
        &[introduction, &marker, &reference::markdown(&schema)].concat(),
    );
}

/// Each file starts with the command that prints the rest of it.
#[test]
fn the_rendered_references_are_current() {
    let config = fs::read(in_checkout("envoy/reference/weir.yaml")).unwrap();
    for name in ["envoy", "fragments", "istio", "envoy-gateway"] {
        let path = format!("envoy/reference/{name}.yaml");
        let text = fs::read_to_string(in_checkout(&path)).unwrap();
        let heading: String = text.split_inclusive('\n').take(3).collect();
        let command = heading.strip_prefix("# Printed by: weirctl").unwrap();
        let command = command.replace("\\\n#", "").replace(" weir.yaml ", " - ");
        assert_current(&path, &(heading + &weirctl(&command, &config).unwrap()));
    }
}
