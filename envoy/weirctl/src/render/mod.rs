//! Turns Weir's configuration into what a gateway loads.

mod bootstrap;
mod bridge;
mod envoy_gateway;
mod filter;
mod fragments;
mod istio;
mod kubernetes;
mod origin_headers;
mod proto;
mod redis;
mod refresh;
mod stats;
mod wiring;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};

use crate::plugin::Plugin;
use crate::redis_url::RedisUrl;
use bridge::Bridge;

#[derive(Subcommand)]
pub enum Target {
    /// A whole Envoy bootstrap, or the fragments for one that exists
    Envoy(bootstrap::Options),
    /// Manifests for an Istio gateway
    Istio(istio::Options),
    /// Manifests for Envoy Gateway
    EnvoyGateway(envoy_gateway::Options),
}

impl Target {
    pub fn render(&self) -> Result<String> {
        match self {
            Self::Envoy(options) => bootstrap::render(options),
            Self::Istio(options) => istio::render(options),
            Self::EnvoyGateway(options) => envoy_gateway::render(options),
        }
    }
}

/// What every target is rendered from.
#[derive(Args)]
struct Inputs {
    /// Weir's configuration, as YAML or JSON; - reads standard input
    file: PathBuf,
    /// redis://HOST:PORT, redis+cluster://H:P,H:P or redis+sentinel://H:P,H:P,H:P (the data nodes)
    ///
    /// Write rediss for TLS, and USER@HOST for an ACL user. Options follow a ?, joined by &:
    /// password_file, password_env, ca_file, cert_file, key_file, tls_name, probe_user.
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// Another Redis for the cache [default: the one in --redis]
    #[arg(long, value_name = "URL")]
    cache_redis: Option<String>,
}

impl Inputs {
    fn load(&self) -> Result<(Plugin, Vec<Bridge>)> {
        let mut plugin = Plugin::read(&self.file)?;
        let file = self.file.display();
        let parse = |url: &Option<String>, flag| {
            url.as_deref().map(RedisUrl::parse).transpose().context(flag)
        };
        let (redis, cache_redis) =
            (parse(&self.redis, "--redis")?, parse(&self.cache_redis, "--cache-redis")?);
        ensure!(
            redis.is_none() || plugin.limits_link.is_some(),
            "--redis: {file} says `redis: none`; remove one of the two"
        );
        ensure!(
            cache_redis.is_none() || plugin.cache_link.is_some(),
            "--cache-redis: {file} caches nothing in Redis; add a cache rule, or remove the option"
        );
        if cache_redis.is_some() && !share_a_server(&redis, &cache_redis) {
            let dedicated = &mut plugin.source["cache"]["redis"]["dedicated"];
            *dedicated = dedicated.as_bool().unwrap_or(true).into();
        }
        let mut bridges = Vec::new();
        let cache_redis = cache_redis.or_else(|| redis.clone());
        ensure!(
            !plugin.needs_two_redises || !share_a_server(&redis, &cache_redis),
            "{file}: cache.redis.dedicated = true: the cache would crowd out the limits' counters; \
             give --cache-redis another server, or remove the field"
        );
        for (link, url) in [(&plugin.limits_link, redis), (&plugin.cache_link, cache_redis)] {
            let Some(link) = link else { continue };
            let url = url.with_context(|| {
                format!(
                    "--redis is missing; give redis://HOST:PORT, or write `redis: none` in {file}"
                )
            })?;
            bridges.push(Bridge::new(link, url));
        }
        Ok((plugin, bridges))
    }
}

fn share_a_server(one: &Option<RedisUrl>, other: &Option<RedisUrl>) -> bool {
    let (Some(one), Some(other)) = (one, other) else { return false };
    one.nodes.iter().any(|node| other.nodes.contains(node))
}
