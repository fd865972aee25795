//! The replies to requests that a limit cannot evaluate.

use std::fmt;

use crate::config::Source;
use crate::http::Reply;
use crate::request::{BodyError, MAX_FIELD_BYTES, Request};

pub const BAD_REQUEST: &str = "weir_limit_bad_request";

/// Why a limit cannot even be asked about a request. It never repeats the client's text.
#[derive(Clone, Debug)]
pub enum Refusal {
    Missing(String),
    Ambiguous(String),
    TooCostly {
        cost: u64,
        capacity: u64,
    },
    BodyTooLarge(usize),
    UnreadableBody(BodyError),
    /// The field is an object, an array or too long.
    UnreadableField(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Missing(source) => {
                write!(formatter, "needs {source}, which is missing")
            }
            Self::Ambiguous(source) => {
                write!(
                    formatter,
                    "reads {source}, which is given more than once with different values"
                )
            }
            Self::TooCostly { cost, capacity } => {
                write!(
                    formatter,
                    "allows at most {capacity} at once, and this request costs {cost}"
                )
            }
            Self::BodyTooLarge(max_size) => {
                Self::UnreadableBody(BodyError::TooLarge(*max_size)).fmt(formatter)
            }
            Self::UnreadableBody(error) => write!(formatter, "reads the body, which {error}"),
            Self::UnreadableField(source) => {
                write!(
                    formatter,
                    "reads {source}, which is not a single value of at most {MAX_FIELD_BYTES} bytes"
                )
            }
        }
    }
}

impl Refusal {
    /// Returns `None` if the body is readable, or if the origin did not receive it either.
    pub fn from_body_error(request: &Request) -> Option<Self> {
        let error = request.get_body_error().filter(|error| *error != BodyError::NeverReceived);
        error.map(Self::UnreadableBody)
    }

    /// As [`Refusal::from_body_error`], for a `source` whose value is unreadable.
    pub fn from_unreadable(request: &Request, source: &Source) -> Option<Self> {
        match request.get_body_error() {
            Some(_) => Self::from_body_error(request),
            None => Some(Self::UnreadableField(source.to_string())),
        }
    }

    pub fn reply(&self, limit: &str) -> Reply {
        let (status, title) = match self {
            Self::BodyTooLarge(_)
            | Self::UnreadableBody(BodyError::TooLarge(_) | BodyError::DecompressedTooLarge(_)) => {
                (413, "Content Too Large")
            }
            Self::UnreadableBody(
                BodyError::UnsupportedFormat
                | BodyError::UnsupportedEncoding
                | BodyError::UnsupportedCharset,
            ) => (415, "Unsupported Media Type"),
            _ => (400, "Bad Request"),
        };
        Reply::problem(status, BAD_REQUEST, title, &format!("The limit {limit} {self}."))
    }
}
