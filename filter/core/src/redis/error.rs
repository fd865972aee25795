//! Why Redis gave no answer. One enum feeds retries, the breaker, metrics and logs.

use std::fmt;
use std::rc::Rc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RedisError {
    Timeout,
    BreakerOpen,
    /// Too many requests already wait for this shard.
    Overloaded,
    /// Envoy has no cluster by the configured name.
    NoBridge,
    /// The connection failed, or the server cannot serve just now.
    Unavailable(Rc<str>),
    Auth(Rc<str>),
    OutOfMemory,
    NoScript,
    /// Any other error from the server.
    Rejected(Rc<str>),
    BadReply,
}

impl RedisError {
    pub(super) fn from_reply(message: &str) -> Self {
        let has = |words: &[&str]| words.iter().any(|word| message.contains(word));
        // Inside a script, Redis wraps an error in other text.
        if message.starts_with("NOSCRIPT") {
            Self::NoScript
        } else if has(&[
            "NOAUTH",
            "unauthenticated",
            "WRONGPASS",
            "NOPERM",
            "ACL failure",
            "can't run this command",
            "can't access",
        ]) {
            Self::Auth(message.into())
        } else if has(&["OOM "]) {
            Self::OutOfMemory
        } else if has(&[
            "upstream",
            "TRYAGAIN",
            "CLUSTERDOWN",
            "LOADING",
            "READONLY",
            "MASTERDOWN",
            "BUSY ",
            "MOVED ",
            "ASK ",
        ]) {
            Self::Unavailable(message.into())
        } else {
            Self::Rejected(message.into())
        }
    }

    /// The metric's `reason`.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::BreakerOpen => "breaker_open",
            Self::Overloaded => "overloaded",
            Self::NoBridge => "no_bridge",
            Self::Unavailable(_) => "unavailable",
            Self::Auth(_) => "auth",
            Self::OutOfMemory => "out_of_memory",
            Self::NoScript | Self::Rejected(_) => "rejected",
            Self::BadReply => "bad_reply",
        }
    }
}

impl fmt::Display for RedisError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Timeout => formatter.write_str("no answer within the timeout"),
            Self::BreakerOpen => formatter.write_str("not asked, because the last calls failed"),
            Self::Overloaded => {
                formatter.write_str("not asked, because too many requests are waiting")
            }
            Self::NoBridge => formatter.write_str(
                "Envoy has no such cluster; `weirctl render envoy --fragments` prints it",
            ),
            Self::Unavailable(message) => write!(formatter, "unavailable: {message:?}"),
            Self::Auth(message) => write!(
                formatter,
                "authentication failed; check the password and the ACL: {message:?}"
            ),
            Self::OutOfMemory => formatter.write_str("out of memory: Redis is at maxmemory"),
            Self::NoScript => formatter.write_str("the script was not kept"),
            Self::Rejected(message) => write!(formatter, "rejected: {message:?}"),
            Self::BadReply => formatter.write_str(
                "the reply was not what was asked for; does the cluster lead to Weir's bridge?",
            ),
        }
    }
}
