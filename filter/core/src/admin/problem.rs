//! Why a call was refused or failed. One enum gives the status, the metric and the title.

use std::fmt::Display;

use crate::cache::CacheError;
use crate::http::Reply;
use crate::limit::OperateError;
use crate::redis::RedisError;

const MAX_DETAIL_CHARS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Invalid,
    Unauthorized,
    Forbidden,
    NotFound,
    WrongMethod { allowed: &'static str },
    Conflict,
    TooLarge,
    Encoded,
    Busy,
    Unavailable,
}

#[derive(Debug)]
pub struct Problem {
    pub kind: Kind,
    pub detail: String,
}

impl Kind {
    pub fn because(self, detail: impl Display) -> Problem {
        // The detail may quote the caller, at any length.
        Problem { kind: self, detail: detail.to_string().chars().take(MAX_DETAIL_CHARS).collect() }
    }

    /// The status, its title and the metric's `outcome`.
    fn describe(self) -> (u16, &'static str, &'static str) {
        match self {
            Self::Invalid => (400, "Bad Request", "invalid"),
            Self::Unauthorized => (401, "Unauthorized", "unauthorized"),
            Self::Forbidden => (403, "Forbidden", "forbidden"),
            Self::NotFound => (404, "Not Found", "invalid"),
            Self::WrongMethod { .. } => (405, "Method Not Allowed", "invalid"),
            Self::Conflict => (409, "Conflict", "invalid"),
            Self::TooLarge => (413, "Content Too Large", "invalid"),
            Self::Encoded => (415, "Unsupported Media Type", "invalid"),
            Self::Busy => (429, "Too Many Requests", "failed"),
            Self::Unavailable => (503, "Service Unavailable", "failed"),
        }
    }

    pub fn outcome(self) -> &'static str {
        self.describe().2
    }
}

impl Problem {
    pub fn to_reply(&self) -> Reply {
        let (status, title, _) = self.kind.describe();
        let mut reply = Reply::problem(status, "weir_admin", title, &self.detail);
        match self.kind {
            Kind::Unauthorized => reply.headers.push("www-authenticate", "Bearer realm=\"weir\""),
            Kind::WrongMethod { allowed } => reply.headers.push("allow", allowed),
            Kind::Busy | Kind::Unavailable => reply.headers.push("retry-after", "1"),
            _ => {}
        }
        reply
    }
}

impl From<RedisError> for Problem {
    fn from(error: RedisError) -> Self {
        Kind::Unavailable.because(format_args!("Redis did not confirm the call: {error}"))
    }
}

impl From<OperateError> for Problem {
    fn from(error: OperateError) -> Self {
        match error {
            OperateError::Redis(error) => error.into(),
            OperateError::NoSuchLimit => Kind::NotFound.because(format_args!("limit: {error}")),
            OperateError::Invalid(reason) => Kind::Invalid.because(reason),
        }
    }
}

impl From<CacheError> for Problem {
    fn from(error: CacheError) -> Self {
        let kind = match error {
            CacheError::Redis(error) => return error.into(),
            CacheError::NotAbsolute(_) | CacheError::InvalidHost(_) => Kind::Invalid,
            CacheError::TooManyItems => Kind::TooLarge,
            CacheError::NoKnownIds(_) => Kind::NotFound,
            CacheError::LoadLost => Kind::Conflict,
        };
        kind.because(error)
    }
}

impl Display for Problem {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.detail)
    }
}

impl std::error::Error for Problem {}
