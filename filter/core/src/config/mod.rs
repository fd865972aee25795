//! The plugin's configuration: its shape, its defaults and what makes it valid.

pub mod admin;
pub mod cache;
mod condition;
mod decode;
mod error;
mod limit;
mod limit_check;
mod lint;
mod matcher;
mod rate;
mod scalar;
mod source;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{self, Deserializer};
use serde_json::Value;

pub use condition::{Condition, ValueRegex};
pub use decode::normalize_document;
pub use error::{ConfigError, Invalid, Step};
pub use limit::*;
pub use lint::suggest_path_pattern;
pub use matcher::{
    HostPattern, Match, Method, Network, PathRegex, PathTemplate, PathText, Segment,
};
pub use rate::{Period, Rate, Zone};
use scalar::deserialize_keyword;
pub use scalar::{Count, List, Mode, Name, Size, Span, Text};
pub use source::{Source, SourceKind};

/// Envoy loads the configuration once for each worker, and each load logs its warnings.
const MAX_LOGGED_WARNINGS: usize = 20;

/// Weir's configuration.
#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a mapping with `limits`, `cache` or both")]
pub struct Config {
    /// Prefixes every Redis key. Gateways that share a namespace share counters and cache. Default: `weir`.
    pub namespace: Name,
    /// The mode of all limits and cache rules. One of them can only be less strict than this. Default: `enforce`.
    pub mode: Mode,
    /// Where counters live, or `none` to keep everything inside each Envoy process.
    #[serde(deserialize_with = "redis_or_none")]
    #[cfg_attr(feature = "schema", schemars(schema_with = "redis_schema::<Redis>"))]
    pub redis: Option<Redis>,
    /// How the client's address is found.
    pub client_ip: ClientIp,
    /// Which rate-limit headers responses carry. Default: `x_ratelimit`.
    #[serde(deserialize_with = "deserialize_keyword")]
    pub response_headers: ResponseHeaders,
    /// The largest request body that a limit reads, before and after decompression; a larger one gets 413. Default: `1MiB`.
    pub max_request_body: Size,
    /// Requests that skip all limits.
    pub exempt: List<Match>,
    /// Every limit that matches a request applies to it.
    pub limits: Vec<Rc<Limit>>,
    /// The shared HTTP cache.
    pub cache: cache::Cache,
    /// The admin API, and the metrics of Redis's shards. Off unless present.
    pub admin: Option<admin::Admin>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            namespace: Name("weir".to_owned()),
            mode: Mode::Enforce,
            redis: Some(Redis::default()),
            client_ip: ClientIp::default(),
            response_headers: ResponseHeaders::default(),
            max_request_body: Size(1 << 20),
            exempt: List::default(),
            limits: Vec::new(),
            cache: cache::Cache::default(),
            admin: None,
        }
    }
}

#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Redis {
    /// The Envoy cluster that leads to the bridge. Default: `weir_redis`.
    pub cluster: String,
    /// The longest that a request waits for its limits, queueing and retries included. Default: `100ms`.
    pub timeout: Span,
    /// How many Envoy processes share the limits. `on_failure: local` divides each limit by it. Default: 1.
    pub gateways: Count,
}

impl Default for Redis {
    fn default() -> Self {
        Self {
            cluster: "weir_redis".to_owned(),
            timeout: Span(Duration::from_millis(100)),
            gateways: Count(1),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a mapping such as {trust_forwarded: true}")]
pub struct ClientIp {
    /// Use an address that Envoy took from `X-Forwarded-For`. Set it only if Envoy's trusted hops are right. Default: false.
    pub trust_forwarded: bool,
    /// With `trust_forwarded`: Envoy's `xff_num_trusted_hops`, so that Weir finds an entry that Envoy cannot parse, such as `203.0.113.7:50001`. `weirctl render envoy` sets it.
    pub trusted_hops: Option<u8>,
    /// IPv6 clients that share this many leading bits are one client. Default: 64.
    pub ipv6_prefix: u8,
}

impl Default for ClientIp {
    fn default() -> Self {
        Self { trust_forwarded: false, trusted_hops: None, ipv6_prefix: 64 }
    }
}

impl ClientIp {
    fn check(self) -> Result<(), Invalid> {
        Invalid::merge([
            Invalid::unless(
                (1..=128).contains(&self.ipv6_prefix),
                "ipv6_prefix",
                "expected 1 to 128",
            ),
            Invalid::unless(
                self.trusted_hops.is_none_or(|hop_count| hop_count > 0 && self.trust_forwarded),
                "trusted_hops",
                "expected 1 or more, and only with `trust_forwarded: true`",
            ),
        ])
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ResponseHeaders {
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset`, for the limit that is nearest to running out.
    #[default]
    XRatelimit,
    /// `RateLimit-Policy`, and `RateLimit` with the parameters `r` and `t`.
    #[serde(rename = "ietf_draft_11")]
    IetfDraft11,
    /// `RateLimit-Policy`, and `RateLimit` with the parameters `a` and `w`.
    #[serde(rename = "ietf_draft_12")]
    IetfDraft12,
    /// Only `Retry-After`, on refusals.
    None,
}

impl Config {
    /// Reads what Envoy passes: JSON from a `StringValue`, or protobuf from a `Struct`.
    /// Logs a warning for what [`Config::lint`] finds.
    pub fn from_plugin_bytes(bytes: &[u8]) -> Result<Self, ConfigError> {
        let mut document = decode::plugin_bytes(bytes)?;
        normalize_document(&mut document);
        let config = Self::parse_and_check(&document)?;
        if let Err(invalid) = config.lint(&document) {
            let mut warnings = invalid.locate(&document);
            for warning in warnings.by_ref().take(MAX_LOGGED_WARNINGS) {
                log::warn!(
                    "Weir's configuration is loaded, but `weirctl check` refuses it: {warning}"
                );
            }
            if let omitted_count @ 1.. = warnings.count() {
                log::warn!(
                    "Weir's configuration has {omitted_count} more warnings; run `weirctl check`"
                );
            }
        }
        Ok(config.expand_wildcards())
    }

    pub fn from_value(mut document: Value) -> Result<Self, ConfigError> {
        normalize_document(&mut document);
        Self::parse_and_check(&document).map(Self::expand_wildcards)
    }

    /// Reads each field of a normalized `document`. The result is valid only if [`Config::check`] passes.
    pub fn parse(document: &Value) -> Result<Self, ConfigError> {
        serde_path_to_error::deserialize(document)
            .map_err(|error| ConfigError::from_serde(&error, document))
    }

    fn parse_and_check(document: &Value) -> Result<Self, ConfigError> {
        let config = Self::parse(document)?;
        let first_error = config.check().err().and_then(|invalid| invalid.locate(document).next());
        first_error.map_or(Ok(config), Err)
    }

    fn expand_wildcards(mut self) -> Self {
        self.cache.expand_wildcards_in_off_rules();
        self
    }

    /// Returns every fault for which the module refuses the configuration.
    pub fn check(&self) -> Result<(), Invalid> {
        let timeout = self.redis.iter().try_for_each(|redis| redis.timeout.check_timeout());
        Invalid::merge([
            timeout.map_err(|error| error.at("timeout").at("redis")),
            self.client_ip.check().map_err(|error| error.at("client_ip")),
            Invalid::unless(
                (1..=64 << 20).contains(&self.max_request_body.0),
                "max_request_body",
                "expected at most 64MiB, and more than 0",
            ),
            Invalid::each("exempt", &self.exempt, |exemption| {
                exemption.check_exemption().and(exemption.check_without_body())
            }),
            Invalid::each("limits", &self.limits, |limit| limit.check(self.redis.is_some())),
            Invalid::unique_names("limits", self.limits.iter().map(|limit| &limit.name)),
            self.admin.iter().try_for_each(admin::Admin::check).map_err(|error| error.at("admin")),
            self.cache.check(self).map_err(|error| error.at("cache")),
        ])
    }

    /// Returns every rule that is valid, but cannot do what its author meant. `self` was parsed from `document`.
    pub fn lint(&self, document: &Value) -> Result<(), Invalid> {
        lint::lint_config(self, document)
    }
}

fn redis_or_none<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    struct Visitor<T>(std::marker::PhantomData<T>);
    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
        type Value = Option<T>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("`none` or a mapping such as {timeout: 100ms}; Redis's address goes to `weirctl render --redis`")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
            match text.to_ascii_lowercase().as_str() {
                "none" => Ok(None),
                _ => Err(E::invalid_type(de::Unexpected::Other("text"), &self)),
            }
        }

        fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
            T::deserialize(de::value::MapAccessDeserializer::new(map)).map(Some)
        }
    }
    deserializer.deserialize_any(Visitor(std::marker::PhantomData))
}

#[cfg(feature = "schema")]
fn redis_schema<T: schemars::JsonSchema>(
    generator: &mut schemars::SchemaGenerator,
) -> schemars::Schema {
    schemars::json_schema!({"anyOf": [generator.subschema_for::<T>(), {"const": "none"}]})
}
