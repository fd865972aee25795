//! Whether a write may have taken effect at the origin.

use crate::request::Request;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOutcome {
    /// The origin refused the write, or never received it.
    Rejected,
    Succeeded,
    /// The origin has finished with an error, perhaps after a change.
    Failed,
    /// The origin may commit the write later.
    Pending,
}

/// A method that is not known to be safe counts as a write.
pub fn is_write(request: &Request) -> bool {
    !matches!(
        request.method(),
        b"GET" | b"HEAD" | b"OPTIONS" | b"TRACE" | b"QUERY" | b"PROPFIND" | b"REPORT" | b"SEARCH"
    )
}

impl WriteOutcome {
    /// `origin_status` is `None` if the stream has no response from the origin.
    pub fn determine(write: &Request, origin_status: Option<u16>) -> Self {
        let attempt_count = write.property("upstream\0request_attempt_count");
        let attempt_count =
            attempt_count.and_then(|bytes| bytes.try_into().ok()).map_or(1, u64::from_le_bytes);
        match origin_status {
            // The origin may still be running an earlier attempt, whatever it answered to the last.
            _ if attempt_count > 1 => Self::Pending,
            // With the last three, a proxy further upstream reports that it has no response.
            Some(202 | 502..=504) => Self::Pending,
            Some(200..400) => Self::Succeeded,
            Some(400..=499 | 501 | 505) => Self::Rejected,
            Some(_) => Self::Failed,
            // Envoy knows its own address once it has a connection to send the request on.
            None if write.property("upstream\0local_address").is_some() => Self::Pending,
            None => Self::Rejected,
        }
    }
}
