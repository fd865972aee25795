//! Whether a shared cache may keep a response (RFC 9111, section 3), and who may then have it.

use super::{directives::Directives, fields::starts_with_any_case};
use crate::{cache::reason::Reason, config::cache::Share, http::Headers};

/// Whether a request carried anything that could tell the origin who is asking.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Caller {
    Anonymous,
    Credentialed,
}

/// Checks all that does not depend on the rule or on the caller.
pub fn check(status: u16, headers: &Headers, directives: &Directives) -> Result<(), Reason> {
    let is_registered = matches!(status, 200..=205 | 300..=303 | 307 | 308 | 400..=417 | 421 | 422 | 426 | 500..=505);
    let is_stream = |value| {
        starts_with_any_case(value, "text/event-stream")
            || starts_with_any_case(value, "multipart/x-mixed-replace")
    };
    // These answer one request's preconditions, range, credentials or pace, which are not part of the key.
    let is_about_the_request =
        matches!(status, 206 | 304 | 401 | 407 | 408 | 412 | 416 | 428 | 429 | 431 | 511);
    let refusals = [
        (!(200..600).contains(&status) || is_about_the_request, Reason::Status),
        (directives.must_understand && !is_registered, Reason::Status),
        (directives.no_store && !directives.must_understand, Reason::NoStore),
        (directives.private, Reason::Private),
        (headers.get("set-cookie").is_some(), Reason::SetCookie),
        (headers.get("content-type").is_some_and(is_stream), Reason::Stream),
    ];
    refusals.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, reason)| Err(reason))
}

/// Checks a caller against the rule's `share`, both to store a response and to be served one.
pub fn check_sharing(
    share: Share,
    marked_shared: bool,
    caller: impl FnOnce() -> Caller,
) -> Result<(), Reason> {
    match share {
        _ if marked_shared => Ok(()),
        Share::Public => Err(Reason::NotPublic),
        Share::Anonymous if caller() == Caller::Credentialed => Err(Reason::Credentials),
        Share::Anonymous | Share::Everyone => Ok(()),
    }
}
