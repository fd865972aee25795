//! The cache's fields.

use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use super::scalar::{deserialize_keyword, from_scalar};
use super::{
    Condition, Config, Count, Invalid, List, Match, Mode, Name, Size, Source, SourceKind, Span,
};

/// The longest that a response is served after it became stale.
pub const MAX_STALE: Duration = Duration::from_secs(7 * 86_400);
/// Request headers that are credentials under every configuration.
pub const CREDENTIAL_HEADERS: [&str; 5] =
    ["authorization", "proxy-authorization", "cookie", "x-api-key", "x-forwarded-client-cert"];
const MAX_BODY: usize = 16 << 20;
const MAX_KNOWN_IDS: u64 = 50_000_000;

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a mapping such as {rules: [{name: all}]}")]
pub struct Cache {
    /// Where responses are shared, or `none` to keep them inside each worker. A top-level `redis: none` implies `none`.
    #[serde(deserialize_with = "super::redis_or_none")]
    #[cfg_attr(feature = "schema", schemars(schema_with = "super::redis_schema::<CacheRedis>"))]
    pub redis: Option<CacheRedis>,
    /// How long a worker trusts its copy before it asks Redis again, and so how late a purge reaches other gateways. Default: `1s`.
    pub local_ttl: Span,
    /// The size of each worker's own cache. Default: `32MiB`.
    pub local_size: Size,
    /// The longest that a request waits for another's fetch of the same response. Default: `5s`.
    pub fill_wait: Span,
    /// More request headers that tell the origin who is asking.
    pub credential_headers: List<HeaderName>,
    /// More request headers that identify no caller and select no route, such as a load balancer's request ID.
    pub neutral_headers: List<HeaderName>,
    /// The first rule that matches a request applies. With none, nothing is cached.
    pub rules: Vec<CacheRule>,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            redis: Some(CacheRedis::default()),
            local_ttl: seconds(1),
            local_size: Size(32 << 20),
            fill_wait: seconds(5),
            credential_headers: List::default(),
            neutral_headers: List::default(),
            rules: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct CacheRedis {
    /// The Envoy cluster that leads to the cache's bridge. Default: `weir_cache`.
    pub cluster: String,
    /// The longest that a lookup waits for Redis. Default: `250ms`.
    pub timeout: Span,
    /// No limit keeps its counters in this Redis, so the cache may fill it and rely on eviction. `--cache-redis` sets it. Default: false.
    pub dedicated: bool,
}

impl Default for CacheRedis {
    fn default() -> Self {
        let timeout = Span(Duration::from_millis(250));
        Self { cluster: "weir_cache".to_owned(), timeout, dedicated: false }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a mapping such as {name: all}")]
pub struct CacheRule {
    /// Names the rule in metrics. Rules do not share entries, so a new name starts empty.
    pub name: Name,
    /// Which requests the rule is about. Default: all.
    #[serde(default, rename = "match")]
    pub matches: Match,
    /// `shadow` stores and counts, and serves nothing. `off` keeps matching requests out of the cache. Default: `enforce`.
    #[serde(default)]
    pub mode: Mode,
    /// Which responses are shared, and with whom. Default: `public`.
    #[serde(default, deserialize_with = "deserialize_keyword")]
    pub share: Share,
    /// Query parameters to remove from the key and from what the origin gets.
    #[serde(default)]
    pub ignore_query: List<NamePattern>,
    /// Cookies to remove from the key and from what the origin gets.
    #[serde(default)]
    pub ignore_cookies: List<NamePattern>,
    /// The lifetime of a successful response that states none. Default: a tenth of the time since `Last-Modified`.
    pub default_ttl: Option<Span>,
    /// The lifetime of a 404 or 410 that states none. Default: a tenth of the time since `Last-Modified`.
    pub negative_ttl: Option<Span>,
    /// Caps every lifetime. Default: `1d`.
    #[serde(default = "one_day")]
    pub max_ttl: Span,
    /// Shortens each lifetime by a random share up to this, so that entries do not expire together. Default: `5%`.
    #[serde(default = "five_percent")]
    pub jitter: Percent,
    /// How long a stale response is served while it is refreshed, where the origin does not say. Default: not at all.
    pub stale_while_revalidate: Option<Span>,
    /// How long a stale response stands in for a 500, 502, 503 or 504, where the origin does not say. Default: not at all.
    pub stale_if_error: Option<Span>,
    /// How long a stale response stands in for an origin that does not answer at all. Default: `1m`.
    #[serde(default = "one_minute")]
    pub stale_if_unreachable: Span,
    /// Larger bodies pass through and are not stored. Default: `1MiB`.
    #[serde(default = "one_mebibyte")]
    pub max_body: Size,
    /// Obey a client's `no-cache`, `max-age`, `min-fresh` and `max-stale`. Any client can then reach the origin at will. Default: false.
    #[serde(default)]
    pub honor_client_freshness: bool,
    /// What a write that may have taken effect does to its URL. Default: `invalidate`.
    #[serde(default, deserialize_with = "deserialize_keyword")]
    pub on_write: OnWrite,
    /// A Bloom filter of the IDs that exist. Others get a 404 that costs the origin nothing.
    pub known_ids: Option<KnownIds>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Share {
    /// Only what the origin marked `public`, `s-maxage`, `CDN-Cache-Control` or `Surrogate-Control`.
    #[default]
    Public,
    /// Also any other cacheable response, among requests without a credential that agree on every header that is not neutral.
    Anonymous,
    /// Any cacheable response, among all callers. Only for content that does not depend on who asks.
    Everyone,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnWrite {
    /// Deletes what is stored; the next GET fetches it.
    #[default]
    Invalidate,
    /// Deletes what is stored, and fetches it again in the background.
    Refill,
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a mapping such as {id: \"path:id\", capacity: 100000}")]
pub struct KnownIds {
    /// Where a URL has its ID: `path:PARAMETER`, `query:NAME` or `path`.
    pub id: Source,
    /// How many IDs the filter holds while letting 1% of unknown ones through. It takes 10 bits for each.
    pub capacity: Count,
    /// The filter is dropped this long after it was loaded, and then lets everything through. Default: `7d`.
    #[serde(default = "one_week")]
    pub ttl: Span,
}

const fn seconds(count: u64) -> Span {
    Span(Duration::from_secs(count))
}

fn one_minute() -> Span {
    seconds(60)
}

fn one_day() -> Span {
    seconds(86_400)
}

fn one_week() -> Span {
    seconds(7 * 86_400)
}

fn five_percent() -> Percent {
    Percent(0.05)
}

fn one_mebibyte() -> Size {
    Size(1 << 20)
}

/// A share, from 0 to 0.5.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percent(pub f64);

from_scalar!(Percent, {"description": "0% to 50%.", "type": ["string", "integer"], "examples": ["5%"]});

impl FromStr for Percent {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.strip_suffix('%').or((text == "0").then_some(text));
        let percent = number.and_then(|number| number.trim().parse::<f64>().ok());
        let percent = percent.filter(|percent| (0.0..=50.0).contains(percent));
        percent.map(|percent| Self(percent / 100.0)).ok_or("expected 0% to 50%, with the sign")
    }
}

/// In lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderName(pub String);

from_scalar!(HeaderName, {"description": "A header's name.", "type": "string"});

impl FromStr for HeaderName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        (!text.is_empty() && text.bytes().all(allowed))
            .then(|| Self(text.to_ascii_lowercase()))
            .ok_or("expected a header's name, such as x-session")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamePattern(String);

from_scalar!(NamePattern, {
    "description": "A name, or the start of one followed by `*`.",
    "type": "string", "examples": ["gclid", "utm_*"]
});

impl NamePattern {
    pub fn matches(&self, name: &[u8]) -> bool {
        match self.0.strip_suffix('*') {
            Some(start) => name.starts_with(start.as_bytes()),
            None => name == self.0.as_bytes(),
        }
    }
}

impl FromStr for NamePattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let start = text.strip_suffix('*').unwrap_or(text);
        (!text.is_empty() && !start.contains(['*', '=', '&', ';', ',', ' ']))
            .then(|| Self(text.to_owned()))
            .ok_or("expected one name, or the start of one followed by `*`")
    }
}

impl Cache {
    /// The cache's Redis, unless it or the whole configuration says `none`.
    pub fn redis_in_use(&self, config: &Config) -> Option<&CacheRedis> {
        self.redis.as_ref().filter(|_| config.redis.is_some() && !self.rules.is_empty())
    }

    pub(super) fn check(&self, config: &Config) -> Result<(), Invalid> {
        let timeout = self.redis.iter().try_for_each(|redis| redis.timeout.check_timeout());
        let has_redis = self.redis_in_use(config).is_some();
        Invalid::merge([
            timeout.map_err(|error| error.at("timeout").at("redis")),
            self.fill_wait.check_timeout().map_err(|error| error.at("fill_wait")),
            Invalid::unless(
                self.local_ttl.0 <= seconds(3600).0,
                "local_ttl",
                "expected at most 1h",
            ),
            Invalid::each("neutral_headers", &self.neutral_headers, |name| {
                self.check_neutral_header(name)
            }),
            Invalid::each("rules", &self.rules, |rule| rule.check(has_redis)),
            Invalid::unique_names("rules", self.rules.iter().map(|rule| &rule.name)),
        ])
    }

    fn check_neutral_header(&self, name: &HeaderName) -> Result<(), Invalid> {
        if CREDENTIAL_HEADERS.contains(&name.0.as_str()) || self.credential_headers.contains(name) {
            return Err(Invalid::new(
                "expected a header that is not a credential; callers would share their responses",
            ));
        }
        Ok(())
    }

    /// Reads a plain `*` in a `mode: off` rule as a wildcard: as a literal, it would let personal pages be cached.
    pub(super) fn expand_wildcards_in_off_rules(&mut self) {
        let rules = self.rules.iter_mut().filter(|rule| rule.mode == Mode::Off);
        let conditions = rules.flat_map(|rule| rule.matches.conditions.values_mut());
        conditions.for_each(Condition::expand_wildcards);
    }
}

impl CacheRule {
    fn check(&self, has_redis: bool) -> Result<(), Invalid> {
        let known_ids = self.known_ids.iter().try_for_each(|ids| ids.check(&self.matches));
        Invalid::merge([
            self.matches.check_without_body().map_err(|error| error.at("match")),
            Invalid::unless(self.max_body.0 <= MAX_BODY, "max_body", "expected at most 16MiB"),
            Invalid::unless(
                !self.max_ttl.0.is_zero(),
                "max_ttl",
                "expected more than 0; `mode: off` turns a rule off",
            ),
            Invalid::unless(
                has_redis || self.known_ids.is_none(),
                "known_ids",
                "expected a Redis to keep the filter in",
            ),
            known_ids.map_err(|error| error.at("known_ids")),
        ])
    }
}

impl KnownIds {
    fn check(&self, matches: &Match) -> Result<(), Invalid> {
        let is_in_url = match &self.id.kind {
            SourceKind::PathParameter(name) => matches.defines_parameter(name),
            kind => matches!(kind, SourceKind::Path | SourceKind::Query(_)),
        };
        let message = "expected path, query:NAME, or path:PARAMETER of the rule's `path_template`";
        Invalid::merge([
            Invalid::unless(is_in_url, "id", message),
            Invalid::unless(
                self.capacity.0 <= MAX_KNOWN_IDS,
                "capacity",
                "expected at most 50000000",
            ),
            Invalid::unless(self.ttl.0 >= one_minute().0, "ttl", "expected at least 1m"),
        ])
    }
}
