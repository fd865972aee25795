//! The way from the HTTP filter to one Redis: a cluster, an internal listener, and Redis's own cluster.

use std::time::Duration;

use serde_json::{Value, json};

use super::{proto, redis};
use crate::address::Address;
use crate::plugin::Link;
use crate::redis_url::{RedisUrl, Topology};

/// The module gives a callout its timeout and one second more. redis_proxy must give up before that,
/// because a callout that times out takes its connection with it.
const OP_TIMEOUT_MARGIN: Duration = Duration::from_millis(400);

pub struct Bridge {
    cluster: String,
    op_timeout: Duration,
    url: RedisUrl,
}

impl Bridge {
    pub fn new(link: &Link, url: RedisUrl) -> Self {
        Self { cluster: link.cluster.clone(), op_timeout: link.timeout + OP_TIMEOUT_MARGIN, url }
    }

    /// `module` is the network filter that turns HTTP into RESP.
    pub fn listener(&self, module: &Value) -> Value {
        let proxy = proto::extension(
            "envoy.filters.network.redis_proxy",
            "envoy.extensions.filters.network.redis_proxy.v3.RedisProxy",
            json!({
                "stat_prefix": self.cluster,
                "settings": self.settings(),
                "prefix_routes": {"catch_all_route": {"cluster": self.servers_name()}},
            }),
        );
        proto::internal_listener(&self.listener_name(), &[module.clone(), proxy])
    }

    pub fn clusters(&self) -> [Value; 2] {
        [
            proto::internal_cluster(&self.cluster, &self.listener_name()),
            redis::cluster(&self.servers_name(), &self.url),
        ]
    }

    fn settings(&self) -> Value {
        let mut settings = json!({"op_timeout": proto::duration(self.op_timeout), "enable_hashtagging": true, "read_policy": "MASTER"});
        if self.url.topology == Topology::Cluster {
            settings["enable_redirection"] = json!(true);
            // A cluster that is reached by name may also redirect by name.
            if !self.url.nodes.iter().all(Address::is_ip) {
                settings["dns_cache_config"] =
                    json!({"name": "weir_redirects", "dns_lookup_family": "V4_PREFERRED"});
            }
        }
        settings
    }

    fn listener_name(&self) -> String {
        format!("{}_bridge", self.cluster)
    }

    fn servers_name(&self) -> String {
        format!("{}_servers", self.cluster)
    }
}
