//! Weir's configuration, and what it asks of the Envoy around it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use weir_core::config::{Config, Span, normalize_document};

use crate::diagnostics::{Diagnostic, report_diagnostics};
use crate::validation::{Validation, find_respelled_numbers, validate_config};
use crate::yaml;

/// The filter state in which the module looks for the direct peer's address.
pub const PEER_STATE: &str = "weir.peer";
pub const ORIGIN_HEADERS_FILTER: &str = "weir_origin_headers";
pub const REFRESH_CLUSTER: &str = "weir_refresh";
/// The field of a virtual host or a route that raises the buffer limit of its streams.
pub const BODY_BUFFER_FIELD: &str = "request_body_buffer_limit";
/// Envoy's default `per_connection_buffer_limit_bytes`.
pub const DEFAULT_BUFFER_BYTES: usize = 1 << 20;
/// How much longer than its own timeout the module lets a callout run.
pub const CALLOUT_MARGIN: Duration = Duration::from_secs(1);

pub struct Plugin {
    pub summary: String,
    /// The configuration as its author wrote it, with anchors resolved.
    pub source: Value,
    pub limits_link: Option<Link>,
    pub cache_link: Option<Link>,
    /// The cache may fill its Redis, which must therefore hold no counter.
    pub needs_two_redises: bool,
    pub has_cache_rules: bool,
    pub has_admin_tokens: bool,
    pub trusts_forwarded: bool,
    pub trusted_hops: Option<u8>,
    /// `max_request_body`, if a limit reads the body, which Envoy must then buffer.
    pub held_body_bytes: Option<usize>,
}

/// A cluster that the module calls to reach Redis.
pub struct Link {
    pub cluster: String,
    pub timeout: Duration,
}

impl Plugin {
    pub fn read(path: &Path) -> Result<Self> {
        let (source, bytes) = yaml::load(path)?;
        Self::from_file(path, &bytes, source)
    }

    /// `source` was parsed from `bytes`, the content of `path`. Fails with every fault in it.
    pub fn from_file(path: &Path, bytes: &[u8], mut source: Value) -> Result<Self> {
        let file = path.display();
        ensure!(
            source.get("apiVersion").is_none(),
            "{file}: is a Kubernetes manifest; give Weir's configuration alone"
        );
        // Normalizing turns 1.0 into 1.
        let number_errors = Vec::from_iter(find_respelled_numbers(&source).map(Diagnostic::from));
        normalize_document(&mut source);
        let Validation { mut errors, config } = validate_config(&source);
        errors.extend(number_errors);
        report_diagnostics(path, bytes, &errors, &[])?;
        Ok(Self::new(config.with_context(|| format!("{file}: is not a configuration"))?, source))
    }

    /// `config` was parsed from `source`.
    pub fn new(config: Config, source: Value) -> Self {
        let (rules, cache_redis) = (config.cache.rules.len(), config.cache.redis_in_use(&config));
        let link =
            |cluster: &str, timeout: Span| Link { cluster: cluster.to_owned(), timeout: timeout.0 };
        Self {
            summary: format!(
                "{}, {}",
                counted(config.limits.len(), "limit"),
                counted(rules, "cache rule")
            ),
            limits_link: config.redis.as_ref().map(|redis| link(&redis.cluster, redis.timeout)),
            cache_link: cache_redis.map(|redis| link(&redis.cluster, redis.timeout)),
            needs_two_redises: cache_redis.is_some_and(|redis| redis.dedicated)
                && !config.limits.is_empty(),
            has_cache_rules: rules > 0,
            has_admin_tokens: config.admin.is_some_and(|admin| !admin.tokens.is_empty()),
            trusts_forwarded: config.client_ip.trust_forwarded,
            trusted_hops: config.client_ip.trusted_hops,
            held_body_bytes: (config.limits.iter().any(|limit| limit.reads_body()))
                .then_some(config.max_request_body.0),
            source,
        }
    }

    /// Returns the buffer limit that routes need on a gateway whose streams buffer `default_bytes`, if that is too few.
    pub fn get_required_buffer(&self, default_bytes: usize) -> Option<usize> {
        self.held_body_bytes.filter(|body_bytes| *body_bytes > default_bytes)
    }
}

/// The JSON Schema of the configuration, in draft 7, which editors know best.
pub fn schema() -> Value {
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<Config>();
    schema.insert("title".to_owned(), "Weir".into());
    schema.insert("patternProperties".to_owned(), json!({"^x-": {}}));
    schema.to_value()
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
