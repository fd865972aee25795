//! What the manifests for Istio and for Envoy Gateway have in common.

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::{proto, wiring};
use crate::address::is_host_name;
use crate::plugin::Plugin;
use crate::yaml;

pub const NAME: &str = "weir";

#[derive(Args)]
pub struct RefreshRoutes {
    /// The gateway's route configuration, as Envoy names it; turns on background refresh and revalidation
    #[arg(long, value_name = "NAME")]
    refresh_routes: Option<String>,
}

impl RefreshRoutes {
    pub fn routes(&self, plugin: &Plugin) -> Option<Value> {
        self.refresh_routes
            .as_deref()
            .filter(|_| plugin.has_cache_rules)
            .map(wiring::discovered_routes)
    }
}

pub fn object(api_version: &str, kind: &str, name: &str, namespace: &str, body: Value) -> Value {
    let metadata = json!({"name": name, "namespace": namespace});
    proto::merged(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}), body)
}

/// One YAML document for each object, under its comment.
pub fn write(objects: &[(&str, Value)]) -> Result<String> {
    let documents = objects
        .iter()
        .map(|(comment, object)| Ok(format!("# {comment}\n{}", yaml::write_manifest(object)?)));
    Ok(documents.collect::<Result<Vec<_>>>()?.join("---\n"))
}

pub fn parse_name(text: &str) -> Result<String> {
    let valid = is_host_name(text) && !text.contains(|c: char| c == '_' || c.is_ascii_uppercase());
    ensure!(valid, "expected a Kubernetes name: lower-case letters, digits, - and .");
    Ok(text.to_owned())
}
