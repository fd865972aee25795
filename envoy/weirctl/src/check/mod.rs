//! `weirctl check`: Weir's configuration alone, or a whole Envoy file with Weir in it.

mod buffers;
mod cache_routes;
mod filters;
mod redis;
mod wiring;

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use weir_core::config::ConfigError;

use crate::diagnostics::{Diagnostic, report_diagnostics};
use crate::envoy_file::{EnvoyFile, Node};
use crate::plugin::Plugin;
use crate::yaml;

/// Returns the report on a file that passes.
pub fn check(path: &Path) -> Result<String> {
    let file = path.display();
    let (document, bytes) = yaml::load(path)?;
    let root = Node::root(&document);
    let summary = if root.get("static_resources").exists() || root.get("dynamic_resources").exists()
    {
        let report = examine_envoy_file(&bytes).with_context(|| file.to_string())?;
        report_diagnostics(path, &bytes, &report.errors, &report.warnings)?;
        report.summaries.join("; ")
    } else {
        Plugin::from_file(path, &bytes, document)?.summary
    };
    Ok(format!("{file}: ok: {summary}\n"))
}

fn examine_envoy_file(bytes: &[u8]) -> Result<Report> {
    let mut report = Report::default();
    let file = EnvoyFile::parse(bytes)?;
    for listener in file.listeners() {
        for manager in listener.connection_managers() {
            filters::check(&file, &listener, &manager, &mut report);
        }
    }
    if report.summaries.is_empty() && report.errors.is_empty() {
        bail!(
            "no listener in static_resources has an HTTP Wasm filter with \"weir\" in its name, vm_id or file name; \
             add what `weirctl render envoy --fragments` prints"
        );
    }
    Ok(report)
}

#[derive(Default)]
struct Report {
    summaries: Vec<String>,
    warnings: Vec<Diagnostic>,
    errors: Vec<Diagnostic>,
}

impl Report {
    fn refuse(&mut self, node: &Node, why: impl AsRef<str>) {
        self.errors.push(build_diagnostic(node, why.as_ref()));
    }

    fn warn(&mut self, node: &Node, why: impl AsRef<str>) {
        self.warnings.push(build_diagnostic(node, why.as_ref()));
    }
}

/// Only a scalar is quoted, since a mapping may hold a password.
fn build_diagnostic(node: &Node, message: &str) -> Diagnostic {
    let is_scalar = node.exists() && !node.value.is_object() && !node.value.is_array();
    let error = ConfigError::new(node.steps.clone(), message, &Value::Null);
    ConfigError { value: is_scalar.then(|| node.value.to_string()), ..error }.into()
}
