//! Kuadrant's Limitador, as the service behind Envoy's `ratelimit` filter.

use std::fs;
use std::net::SocketAddr;

use weir_tests::volume::Service;
use weir_tests::{Bootstrap, json, lab};

/// Names the `limitador-server` program. Without it, Limitador's rows are left out.
pub const VARIABLE: &str = "WEIR_LIMITADOR";
const NAME: &str = "limitador";

/// A limit for each `x-user`.
#[derive(Clone, Copy)]
pub struct Limitador {
    /// Its `redis_cached` mode, which counts in memory and writes to Redis once a second.
    pub cached: bool,
    pub count: u64,
    pub seconds: u64,
}

pub fn is_available() -> bool {
    std::env::var_os(VARIABLE).is_some_and(|path| !path.is_empty())
}

impl Limitador {
    pub fn mode(self) -> &'static str {
        if self.cached { "redis_cached" } else { "redis" }
    }

    pub fn start(self, redis_url: &str) -> Service {
        Service::start(NAME, |address, dir| {
            let limits = json!([{
                "namespace": NAME,
                "max_value": self.count,
                "seconds": self.seconds,
                "conditions": [],
                "variables": ["descriptors[0].user"],
            }]);
            // It watches the file's directory, which therefore must not hold its log.
            fs::create_dir(dir.join("limits")).unwrap();
            fs::write(dir.join("limits/limits.yaml"), limits.to_string()).unwrap();
            let http = lab::own_address();
            // The cache has room for every key of every workload.
            let options =
                if self.cached { "--max-cached 200000 --response-timeout 10000" } else { "" };
            let arguments = format!(
                "--rls-ip {} --rls-port {} --http-ip {} --http-port {} --rate-limit-headers DRAFT_VERSION_03 \
                 limits/limits.yaml {} {options} {redis_url}",
                address.ip(),
                address.port(),
                http.ip(),
                http.port(),
                self.mode()
            );
            arguments.split_whitespace().map(String::from).collect()
        })
    }
}

/// Makes Envoy ask the Limitador at `address` about each request, ahead of Weir's place.
pub fn wire(bootstrap: &mut Bootstrap, address: SocketAddr) {
    let actions = json!([{"actions": [{"request_headers": {"header_name": "x-user", "descriptor_key": "user"}}]}]);
    bootstrap
        .add_cluster(NAME, address)
        .cluster_http2(NAME)
        .virtual_host(|host| host["rate_limits"] = actions.clone())
        .filter_before(&super::envoy::ratelimit(NAME, NAME).to_string());
}
