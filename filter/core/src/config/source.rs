//! Names for the values in a request: `client_ip`, `header:x-api-key`, `jwt:/app/plan` and so on.

use std::fmt;
use std::str::FromStr;

use super::scalar::from_scalar;
use crate::json_scan::Pointer;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub kind: SourceKind,
    /// Part of a counter's identity in Redis, so it must never change for a given `kind`.
    canonical: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SourceKind {
    ClientIp,
    ClientCert,
    Host,
    Method,
    Path,
    Route,
    Header(String),
    Query(String),
    Cookie(String),
    PathParameter(String),
    Body(Pointer),
    Jwt(Pointer),
    Metadata(String, Pointer),
}

from_scalar!(Source, {
    "description": "A value of the request: `client_ip`, `client_cert`, `host`, `method`, `path`, `route`, `header:NAME`, \
        `query:NAME`, `cookie:NAME`, `path:PARAMETER`, `body:/POINTER`, `jwt:CLAIM` or `metadata:FILTER:/POINTER`.",
    "type": "string", "examples": ["client_ip", "header:x-api-key", "jwt:sub", "body:/username"]
});

const EXPECTED: &str = "expected client_ip, client_cert, host, method, path, route, header:NAME, query:NAME, \
                        cookie:NAME, path:PARAMETER, body:/POINTER, jwt:CLAIM or metadata:FILTER:/POINTER";

impl Source {
    pub fn as_str(&self) -> &str {
        &self.canonical
    }

    pub fn reads_body(&self) -> bool {
        matches!(self.kind, SourceKind::Body(_))
    }

    /// For a header, parameter or cookie whose name ends in `*`, returns the text before the `*`.
    pub fn name_prefix(&self) -> Option<&str> {
        match &self.kind {
            SourceKind::Header(name) | SourceKind::Query(name) | SourceKind::Cookie(name) => {
                name.strip_suffix('*')
            }
            _ => None,
        }
    }
}

impl FromStr for Source {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some((prefix, name)) =
            text.split_once(':').map(|(prefix, name)| (prefix.trim(), name.trim()))
        else {
            let kind = match text {
                "client_ip" => SourceKind::ClientIp,
                "client_cert" => SourceKind::ClientCert,
                "host" => SourceKind::Host,
                "method" => SourceKind::Method,
                "path" => SourceKind::Path,
                "route" => SourceKind::Route,
                _ => return Err(EXPECTED),
            };
            return Ok(Self { kind, canonical: text.to_owned() });
        };
        let (kind, name) = match prefix {
            _ if name.is_empty() || name.contains(char::is_control) => return Err(EXPECTED),
            "header" if name.eq_ignore_ascii_case("host") => return "host".parse(),
            "header" => (SourceKind::Header(header_name(name)?), name.to_ascii_lowercase()),
            "query" => (SourceKind::Query(name.to_owned()), name.to_owned()),
            "cookie" => (SourceKind::Cookie(name.to_owned()), name.to_owned()),
            "path" => (SourceKind::PathParameter(name.to_owned()), name.to_owned()),
            "body" => (SourceKind::Body(Pointer::parse(name)), as_pointer(name)),
            "jwt" => (SourceKind::Jwt(Pointer::parse(name)), as_pointer(name)),
            "metadata" => {
                let (filter, field) =
                    name.split_once(':').ok_or("expected metadata:FILTER:/POINTER")?;
                (
                    SourceKind::Metadata(filter.to_owned(), Pointer::parse(field)),
                    format!("{filter}:{}", as_pointer(field)),
                )
            }
            _ => return Err(EXPECTED),
        };
        Ok(Self { kind, canonical: format!("{prefix}:{name}") })
    }
}

fn as_pointer(name: &str) -> String {
    if name.starts_with('/') {
        name.to_owned()
    } else {
        format!("/{}", name.replace('~', "~0").replace('/', "~1"))
    }
}

/// In lower case.
pub(super) fn header_name(name: &str) -> Result<String, &'static str> {
    let is_token = !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte));
    is_token
        .then(|| name.to_ascii_lowercase())
        .ok_or("expected a header's name, without spaces or colons")
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.canonical)
    }
}
