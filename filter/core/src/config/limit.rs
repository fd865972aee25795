//! The fields of a limit.

use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::Deserialize;
use serde::de::{self, Deserializer, IntoDeserializer};

use super::scalar::{deserialize_keyword, from_scalar};
use super::source::header_name;
use super::{Count, List, Match, Mode, Name, Rate, Source, Span, Zone};
use crate::json_scan::Pointer;

#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(
    deny_unknown_fields,
    expecting = "a limit, such as {name: api, key: [client_ip], rate: 10/s, on_failure: local}"
)]
pub struct Limit {
    /// Names the limit in replies and metrics. With `algorithm` and `key`, it identifies the counters.
    pub name: Name,
    /// `shadow` counts and logs what the limit would deny, and lets it pass. Default: `enforce`.
    #[serde(default)]
    pub mode: Mode,
    /// The requests that count. Default: all.
    #[serde(default, rename = "match")]
    pub matches: Match,
    /// Requests that do not count, although they match.
    #[serde(default)]
    pub except: List<Match>,
    /// Each combination of these values has its own counter. Default: `[]`, one counter for all.
    #[serde(default)]
    pub key: List<Source>,
    /// Values of the key that differ only in case or surrounding space share a counter. Default: false.
    #[serde(default)]
    pub ignore_case: bool,
    /// What happens to a request that lacks a value of the key. Default: `client_ip`.
    #[serde(default, deserialize_with = "deserialize_keyword")]
    pub on_missing: OnMissing,
    /// Default: `token_bucket`. It must be written for a period of a day or more.
    #[serde(default, deserialize_with = "deserialize_keyword")]
    pub algorithm: Option<Algorithm>,
    /// Required, except for `concurrency`.
    pub rate: Option<Rate>,
    /// `token_bucket`: the most that can be spent at once. Default: the count in `rate`.
    pub burst: Option<Count>,
    /// `token_bucket`: let a worker take a few tokens ahead for a busy subject. Default: true.
    pub lease: Option<bool>,
    /// `fixed_window`: where days, weeks and months begin. Default: `UTC`.
    pub timezone: Option<Zone>,
    /// `leaky_bucket`, required: the longest that a request is delayed. One that would wait longer is refused.
    pub max_wait: Option<Span>,
    /// `concurrency`, required: the most requests in progress at once.
    pub max: Option<Count>,
    /// `concurrency`: how long a slot outlives a gateway that crashed. Default: `30s`.
    pub slot_ttl: Option<Span>,
    /// Other rates on the same counter. The first that matches applies.
    #[serde(default)]
    pub overrides: Vec<Override>,
    /// What a request costs: a number, or an estimate that the response corrects. Default: 1.
    #[serde(default)]
    pub cost: Cost,
    /// Counts only some of the requests that match.
    #[serde(default)]
    pub count: Counting,
    /// What happens while Redis does not answer. Required, unless `redis` is `none`.
    #[serde(default, deserialize_with = "deserialize_keyword")]
    pub on_failure: Option<OnFailure>,
    /// Replaces the body of this limit's 429.
    pub reply: Option<CustomReply>,
}

impl Limit {
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm.unwrap_or(Algorithm::TokenBucket)
    }

    pub fn reads_body(&self) -> bool {
        let overrides = self.overrides.iter().map(|plan| &plan.matches);
        self.key.iter().chain(&self.cost.reserve.from).any(Source::reads_body)
            || overrides.chain(&self.except).chain([&self.matches]).any(Match::reads_body)
    }

    /// Whether the response can change what a request was charged.
    pub fn settles(&self) -> bool {
        self.cost.settle.is_some() || !self.count.statuses.is_empty()
    }
}

/// The numbers are part of the scripts' input and of each counter's key.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Algorithm {
    /// A steady rate, with a burst.
    TokenBucket = 1,
    /// A quota that resets at fixed times.
    FixedWindow = 2,
    /// This window's count, and a fading share of the last one's.
    SlidingWindow = 3,
    /// Exact: remembers each request.
    SlidingLog = 4,
    /// Spaces requests evenly by delaying them.
    LeakyBucket = 5,
    /// Requests in progress at once.
    Concurrency = 6,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnMissing {
    /// The client's address stands in for the value.
    #[default]
    ClientIp,
    /// The limit does not apply.
    Skip,
    /// The request gets 400.
    Deny,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    /// The request passes.
    Open,
    /// The request gets 503.
    Closed,
    /// Each Envoy process enforces its share of the limit.
    Local,
}

#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a mapping with `match` and `rate`")]
pub struct Override {
    /// The requests that get this rate.
    #[serde(rename = "match")]
    pub matches: Match,
    /// A rate, or `unlimited`.
    pub rate: Option<Rate>,
    /// `token_bucket`. Default: the count in this override's `rate`.
    pub burst: Option<Count>,
    /// `concurrency`, in place of `rate`.
    pub max: Option<Count>,
}

#[derive(Debug)]
pub struct Cost {
    pub reserve: Reserve,
    pub settle: Option<Settle>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct VariableCost {
    /// What is charged when the request arrives.
    reserve: Reserve,
    /// Where the response states the true cost. The difference is refunded, or charged even into debt.
    settle: Option<Settle>,
}

#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(
    deny_unknown_fields,
    expecting = "a mapping such as {from: [\"body:/max_tokens\"], default: 4000}"
)]
pub struct Reserve {
    /// Values of the request. The largest that is a positive number is the estimate.
    #[serde(default)]
    pub from: List<Source>,
    /// The estimate when there is none.
    pub default: Count,
}

#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(
    deny_unknown_fields,
    expecting = "a mapping such as {from: [\"response_body:/usage/total_tokens\"]}"
)]
pub struct Settle {
    /// `response_header:NAME`, or `response_body:/POINTER` in JSON or server-sent events. The first that is present counts.
    pub from: List<ResponseSource>,
    /// Add up all that are present instead. Default: false.
    #[serde(default)]
    pub sum: bool,
}

impl Cost {
    fn fixed(cost: Count) -> Self {
        Self { reserve: Reserve { from: List::default(), default: cost }, settle: None }
    }
}

impl Default for Cost {
    fn default() -> Self {
        Self::fixed(Count(1))
    }
}

impl<'de> Deserialize<'de> for Cost {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Cost;

            fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter
                    .write_str("a positive whole number, or a mapping with `reserve` and `settle`")
            }

            fn visit_u64<E: de::Error>(self, cost: u64) -> Result<Cost, E> {
                self.visit_str(&cost.to_string())
            }

            fn visit_str<E: de::Error>(self, cost: &str) -> Result<Cost, E> {
                Count::deserialize(cost.into_deserializer()).map(Cost::fixed)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Cost, A::Error> {
                let VariableCost { reserve, settle } =
                    Deserialize::deserialize(de::value::MapAccessDeserializer::new(map))?;
                Ok(Cost { reserve, settle })
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

#[cfg(feature = "schema")]
impl schemars::JsonSchema for Cost {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Cost".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"anyOf": [generator.subschema_for::<Count>(), generator.subschema_for::<VariableCost>()]})
    }
}

#[derive(Clone, Debug)]
pub enum ResponseSource {
    Header(String),
    Body(Pointer),
}

from_scalar!(ResponseSource, {"type": "string", "pattern": "^response_(header|body):"});

impl FromStr for ResponseSource {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':').map(|(prefix, name)| (prefix, name.trim())) {
            Some(("response_header", name)) => header_name(name).map(Self::Header),
            Some(("response_body", name)) if !name.is_empty() => {
                Ok(Self::Body(Pointer::parse(name)))
            }
            _ => Err("expected response_header:NAME or response_body:/POINTER"),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a mapping such as {statuses: [401]} or {cache: miss}"
)]
pub struct Counting {
    /// Only responses with these statuses count, such as `[401, 5xx]`. The others are refunded.
    pub statuses: List<Statuses>,
    /// `miss`: only requests that go on to the origin count.
    #[serde(default, deserialize_with = "deserialize_keyword")]
    pub cache: Option<CacheCounting>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum CacheCounting {
    Miss,
}

#[derive(Clone, Debug)]
pub struct Statuses(pub RangeInclusive<u16>);

from_scalar!(Statuses, {"type": ["integer", "string"], "examples": [401, "5xx"]});

impl FromStr for Statuses {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_ascii_lowercase();
        let bound = |digits| {
            text.replace("xx", digits)
                .parse::<u16>()
                .ok()
                .filter(|status| (100..600).contains(status))
        };
        bound("00")
            .zip(bound("99"))
            .map(|(low, high)| Self(low..=high))
            .ok_or("expected a status such as 401, or a class such as 5xx")
    }
}

#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a mapping with `body` and `content_type`")]
pub struct CustomReply {
    /// Sent as it is.
    pub body: String,
    /// Default: `text/plain; charset=utf-8`.
    pub content_type: Option<String>,
}
