//! Every reason for which a response is not stored. One name serves `Cache-Status`, metrics and `explain`.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reason {
    Off,
    Method,
    RequestBody,
    AmbiguousPath,
    LongUrl,
    Stream,
    Precondition,
    Head,
    RequestNoStore,
    Credentials,
    NotPublic,
    Status,
    OriginFailed,
    LocalReply,
    Rewritten,
    PerRequestHeader,
    NoStore,
    Private,
    SetCookie,
    NoFreshness,
    Expired,
    Vary,
    VaryRewritten,
    Rerouted,
    LargeHeaders,
    TooManyTags,
    LargeBody,
    Incomplete,
    Trailers,
    Busy,
    FillWait,
    RedisUnavailable,
    RedisFull,
    Superseded,
    PendingWrite,
    WasUncacheable,
    Shadow,
}

impl Reason {
    pub fn name(self) -> &'static str {
        self.text().0
    }

    pub fn description(self) -> &'static str {
        self.text().1
    }

    fn text(self) -> (&'static str, &'static str) {
        match self {
            Self::Off => ("off", "the rule is off"),
            Self::Method => ("method", "only GET and HEAD are served from the cache"),
            Self::RequestBody => ("request-body", "the request has a body"),
            Self::AmbiguousPath => {
                ("ambiguous-path", "the path has a dot segment, `//` or an encoded slash")
            }
            Self::LongUrl => ("long-url", "the URL is longer than 8 KiB"),
            Self::Stream => ("stream", "WebSockets, gRPC and event streams pass untouched"),
            Self::Precondition => {
                ("precondition", "If-Match and If-Unmodified-Since are for the origin")
            }
            Self::Head => ("head", "a response to HEAD has no body to store"),
            Self::RequestNoStore => ("request-no-store", "the request says no-store"),
            Self::Credentials => {
                ("credentials", "the request has a credential, and the response is not public")
            }
            Self::NotPublic => (
                "not-public",
                "the response lacks public, s-maxage, CDN-Cache-Control and Surrogate-Control",
            ),
            Self::Status => ("status", "a response with this status is never stored"),
            Self::OriginFailed => ("origin-failed", "the origin gave an error, or no answer"),
            Self::LocalReply => {
                ("local-reply", "Envoy or a filter made the response, and not the origin")
            }
            Self::Rewritten => {
                ("rewritten", "a filter after Weir changed the origin's status or body")
            }
            Self::PerRequestHeader => (
                "per-request-header",
                "a header that the response needs contains the request's ID or address",
            ),
            Self::NoStore => ("no-store", "the response says no-store"),
            Self::Private => ("private", "the response says private"),
            Self::SetCookie => ("set-cookie", "the response sets a cookie"),
            Self::NoFreshness => {
                ("no-freshness", "neither the origin nor the rule gives a lifetime")
            }
            Self::Expired => ("expired", "the response is stale already, and has no validator"),
            Self::Vary => ("vary", "Vary is `*`, malformed or names more than 16 headers"),
            Self::VaryRewritten => {
                ("vary-rewritten", "a header in Vary is changed after Weir sees the request")
            }
            Self::Rerouted => {
                ("rerouted", "the request took another route than the one that Weir saw")
            }
            Self::LargeHeaders => ("large-headers", "the response's headers exceed 32 KiB"),
            Self::TooManyTags => ("too-many-tags", "the response has more than 256 tags"),
            Self::LargeBody => ("large-body", "the body exceeds max_body"),
            Self::Incomplete => ("incomplete", "the response broke off, or the client hung up"),
            Self::Trailers => ("trailers", "the response has trailers"),
            Self::Busy => ("busy", "this worker is storing all the bytes that it may at once"),
            Self::FillWait => ("fill-wait", "another request was still filling after fill_wait"),
            Self::RedisUnavailable => ("redis-unavailable", "Redis did not answer"),
            Self::RedisFull => ("redis-full", "Redis has used 70% of its memory"),
            Self::Superseded => ("superseded", "a purge, a write or a newer response came first"),
            Self::PendingWrite => {
                ("pending-write", "the origin may still commit a recent write to this URL")
            }
            Self::WasUncacheable => {
                ("was-uncacheable", "the last response could not be stored; the next will be")
            }
            Self::Shadow => {
                ("shadow", "shadow mode let an ignored parameter or cookie reach the origin")
            }
        }
    }
}
