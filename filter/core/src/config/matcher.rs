//! Which requests a limit, an exemption or a cache rule is about.

use std::net::IpAddr;
use std::str::FromStr;

use foldhash::HashMap;
use ipnet::IpNet;
use serde::Deserialize;

use super::condition::{compile_anchored_regex, compile_regex};
use super::scalar::from_scalar;
use super::{Condition, Invalid, List, Source, SourceKind, Text};
use crate::http::path::normalise;

/// Every field that is given must match. A list matches if any of its items does.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a mapping such as {path_prefix: /api/}")]
pub struct Match {
    /// A host without its port. `*.example.com` matches any name that ends in `.example.com`.
    #[serde(deserialize_with = "not_empty")]
    pub host: List<HostPattern>,
    /// A whole path, without the query.
    #[serde(deserialize_with = "not_empty")]
    pub path: List<PathText>,
    /// The start of a path.
    #[serde(deserialize_with = "not_empty")]
    pub path_prefix: List<PathText>,
    /// A path with parameters: `{name}` is one segment, and a final `{*name}` is the rest.
    #[serde(deserialize_with = "not_empty")]
    pub path_template: List<PathTemplate>,
    /// A regular expression that matches the whole path.
    #[serde(deserialize_with = "not_empty")]
    pub path_regex: List<PathRegex>,
    /// HTTP methods.
    #[serde(deserialize_with = "not_empty")]
    pub methods: List<Method>,
    /// The name of Envoy's route.
    #[serde(deserialize_with = "not_empty")]
    pub route: List<Text>,
    /// Client addresses or CIDR ranges.
    #[serde(deserialize_with = "not_empty")]
    pub client_ip: List<Network>,
    /// Values that the request must have, such as `{"jwt:plan": [pro, team]}` or `{"header:x-debug": {present: true}}`.
    #[serde(rename = "where")]
    #[cfg_attr(
        feature = "schema",
        schemars(with = "std::collections::BTreeMap<String, Condition>")
    )]
    pub conditions: HashMap<Source, Condition>,
}

/// An empty list would match nothing to one reader and everything to the next.
fn not_empty<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<List<T>, D::Error> {
    let list = List::deserialize(deserializer)?;
    if list.is_empty() {
        Err(serde::de::Error::custom(
            "expected at least one item; leave the field out to match all",
        ))
    } else {
        Ok(list)
    }
}

impl Match {
    /// Only the fields that a URL decides.
    pub fn of_url(&self) -> Self {
        let Self { methods, route, client_ip, conditions, .. } = Self::default();
        Self { methods, route, client_ip, conditions, ..self.clone() }
    }

    pub fn names_a_path(&self) -> bool {
        self.path.len() + self.path_prefix.len() + self.path_template.len() + self.path_regex.len()
            > 0
    }

    pub fn matches_everything(&self) -> bool {
        let others = self.host.len()
            + self.methods.len()
            + self.route.len()
            + self.client_ip.len()
            + self.conditions.len();
        others == 0 && !self.names_a_path()
    }

    pub fn reads_body(&self) -> bool {
        self.conditions.keys().any(Source::reads_body)
    }

    /// Whether every template has this parameter.
    pub fn defines_parameter(&self, name: &str) -> bool {
        let defines = |template: &PathTemplate| {
            template.0.iter().any(|segment| segment.parameter() == Some(name))
        };
        !self.path_template.is_empty() && self.path_template.iter().all(defines)
    }

    pub fn check(&self) -> Result<(), Invalid> {
        Invalid::merge(self.conditions.iter().map(|(source, condition)| {
            let fault = match &source.kind {
                SourceKind::ClientIp => {
                    "expected the field `client_ip` beside `where`, which takes ranges"
                }
                SourceKind::PathParameter(name) if !self.defines_parameter(name) => {
                    "expected a `path_template` with this parameter beside `where`"
                }
                _ if condition.has_empty_operand() => "expected at least one value, and none empty",
                _ => return Ok(()),
            };
            Err(Invalid::new(fault).at(source.as_str()).at("where"))
        }))
    }

    /// For matches that are decided before the body arrives.
    pub fn check_without_body(&self) -> Result<(), Invalid> {
        let message = "expected no `body:` value; only a limit can wait for the body";
        Invalid::merge([Invalid::unless(!self.reads_body(), "where", message), self.check()])
    }

    pub(super) fn check_exemption(&self) -> Result<(), Invalid> {
        if self.matches_everything() {
            Err(Invalid::new("expected at least one field; this would exempt every request"))
        } else {
            self.check()
        }
    }
}

/// In lower case. A wildcard is kept as its suffix, such as `.example.com`.
#[derive(Clone, Debug)]
pub enum HostPattern {
    Exact(String),
    Suffix(String),
}

from_scalar!(HostPattern, {"type": "string", "examples": ["api.example.com", "*.example.com"]});

impl FromStr for HostPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let host = text.trim_end_matches('.').to_ascii_lowercase();
        let is_name = |name: &str| {
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        };
        match host.strip_prefix('*') {
            Some(suffix) if is_name(suffix) => Ok(Self::Suffix(suffix.to_owned())),
            None if !host.is_empty() && is_name(&host)
                || host.starts_with('[') && host.ends_with(']') =>
            {
                Ok(Self::Exact(host))
            }
            _ => Err(
                "expected an ASCII host name without scheme or port, such as api.example.com or *.example.com",
            ),
        }
    }
}

/// In normal form.
#[derive(Clone, Debug)]
pub struct PathText(pub String);

from_scalar!(PathText, {"type": "string", "pattern": "^/"});

impl FromStr for PathText {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !text.starts_with('/') || text.contains(['?', '#', ';']) {
            Err("expected a path that starts with `/` and has no `?`, `#` or `;`")
        } else if text.contains(['*', '{']) {
            Err(
                "expected a literal path; use path_prefix or path_template for patterns, or %2A and %7B for the characters",
            )
        } else {
            // A prefix such as `/.` ends in part of a name, not in a dot segment.
            let mut normal = normalise(format!("{text}_").as_bytes()).into_owned();
            normal.pop();
            Ok(Self(normal))
        }
    }
}

/// The segments after the leading slash.
#[derive(Clone, Debug)]
pub struct PathTemplate(pub Vec<Segment>);

#[derive(Clone, Debug)]
pub enum Segment {
    Literal(String),
    One(String),
    Rest(String),
}

impl Segment {
    pub fn parameter(&self) -> Option<&str> {
        match self {
            Self::Literal(_) => None,
            Self::One(name) | Self::Rest(name) => Some(name),
        }
    }
}

from_scalar!(PathTemplate, {"type": "string", "pattern": "^/", "examples": ["/users/{id}/files/{*rest}"]});

impl FromStr for PathTemplate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a template such as /users/{id}/files/{*rest}, in which a parameter is a whole segment";
        let is_name = |name: &str| !name.is_empty() && !name.contains(['{', '}', '*']);
        let normal = normalise(text.as_bytes());
        let inside = normal
            .strip_prefix('/')
            .filter(|_| text.starts_with('/') && !text.contains(['?', '#']))
            .ok_or(EXPECTED)?;
        let mut parts = inside.split('/').peekable();
        let mut segments = Vec::new();
        while let Some(part) = parts.next() {
            let braced = part.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            segments.push(match (braced, braced.and_then(|name| name.strip_prefix('*'))) {
                (_, Some(name)) if is_name(name) && parts.peek().is_none() => {
                    Segment::Rest(name.to_owned())
                }
                (Some(name), None) if is_name(name) => Segment::One(name.to_owned()),
                (None, _) if part.is_empty() || is_name(part) && !part.starts_with(':') => {
                    Segment::Literal(part.to_owned())
                }
                _ => return Err(EXPECTED),
            });
        }
        Ok(Self(segments))
    }
}

#[derive(Clone, Debug)]
pub struct PathRegex {
    pub whole: regex_lite::Regex,
    /// Text that every match starts with.
    pub prefix: String,
}

from_scalar!(PathRegex, {"type": "string", "examples": ["/v[12]/search"]});

impl FromStr for PathRegex {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let whole = compile_anchored_regex(text)?;
        let body = text.strip_prefix('^').unwrap_or(text);
        let mut prefix: String = body
            .chars()
            .take_while(|next| next.is_ascii_alphanumeric() || "/-_".contains(*next))
            .collect();
        if body.get(prefix.len()..).is_some_and(|rest| rest.starts_with(['?', '*', '{'])) {
            prefix.pop();
        }
        // A bar outside all groups offers another start. Cutting there leaves a valid expression.
        if body
            .match_indices('|')
            .any(|(bar, _)| body.get(..bar).is_some_and(|left| compile_regex(left).is_ok()))
        {
            prefix.clear();
        }
        Ok(Self { whole, prefix })
    }
}

/// In upper case.
#[derive(Clone, Debug)]
pub struct Method(pub String);

from_scalar!(Method, {"type": "string", "examples": ["GET", "POST"]});

impl FromStr for Method {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_valid =
            !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
        is_valid
            .then(|| Self(text.to_ascii_uppercase()))
            .ok_or("expected one method, such as GET; write several as [GET, POST]")
    }
}

#[derive(Clone, Debug)]
pub struct Network(pub IpNet);

from_scalar!(Network, {"type": "string", "examples": ["203.0.113.0/24", "2001:db8::1"]});

impl FromStr for Network {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let network = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let network = network
            .map_err(|_| "expected an address or a CIDR range, such as 203.0.113.0/24")?
            .trunc();
        // Clients' IPv4-mapped addresses are read as IPv4.
        let mapped =
            Some(network.addr().to_canonical()).filter(|address| *address != network.addr());
        Ok(Self(
            mapped
                .and_then(|address| IpNet::new(address, network.prefix_len().checked_sub(96)?).ok())
                .unwrap_or(network),
        ))
    }
}
