//! The listeners and clusters that the HTTP filter calls, whichever gateway they are added to.

use std::collections::HashSet;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::bridge::Bridge;
use super::{proto, refresh, stats};

pub struct Wiring {
    pub listeners: Vec<Value>,
    pub clusters: Vec<Value>,
}

impl Wiring {
    /// `module` is the bridge's network filter. With `refresh_routes`, the cache gets its own way to the origin.
    pub fn new(bridges: &[Bridge], module: &Value, refresh_routes: Option<Value>) -> Result<Self> {
        let mut listeners: Vec<_> = bridges.iter().map(|bridge| bridge.listener(module)).collect();
        let mut clusters: Vec<_> = bridges.iter().flat_map(Bridge::clusters).collect();
        if let Some(routes) = refresh_routes {
            listeners.push(refresh::listener(routes));
            clusters.push(refresh::cluster());
        }
        let wiring = Self { listeners, clusters };
        wiring.check_names()?;
        Ok(wiring)
    }

    /// A control plane would quietly keep one of two clusters that share a name.
    pub fn check_names(&self) -> Result<()> {
        let mut seen = HashSet::new();
        match self.clusters.iter().map(|cluster| &cluster["name"]).find(|name| !seen.insert(*name))
        {
            Some(name) => bail!(
                "two clusters would be named {name}; change redis.cluster or cache.redis.cluster"
            ),
            None => Ok(()),
        }
    }

    /// The top-level fields that Envoy's bootstrap needs.
    pub fn bootstrap(&self) -> Value {
        let mut fields = json!({});
        if !self.listeners.is_empty() {
            fields["bootstrap_extensions"] = json!([proto::internal_listener_extension()]);
        }
        fields["stats_config"] = stats::config();
        fields
    }
}

/// A route configuration that the control plane serves.
pub fn discovered_routes(name: &str) -> Value {
    json!({"rds": {"route_config_name": name, "config_source": control_plane()}})
}

pub fn control_plane() -> Value {
    json!({"ads": {}, "resource_api_version": "V3"})
}
