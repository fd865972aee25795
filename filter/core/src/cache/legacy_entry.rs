//! Decides whether to serve a response that has no provenance in Redis.
//!
//! Earlier versions stored the route's headers with the origin's, and keyed neither unnamed routes nor a part's validator.
//! Their entries stay readable, but one that looks computed for a caller is a miss and is replaced.

use memchr::memmem;

use super::rfc::directives::Directives;
use super::rfc::storable;
use super::subject::Subject;
use crate::http::Headers;

/// Parts of the names of headers that describe a caller.
const CALLER_WORDS: [&str; 18] = [
    "account",
    "auth",
    "caller",
    "claim",
    "client",
    "csrf",
    "customer",
    "email",
    "forwarded",
    "identity",
    "jwt",
    "nonce",
    "session",
    "subject",
    "tenant",
    "token",
    "user",
    "xsrf",
];

pub fn is_safe_to_serve(subject: &Subject, status: u16, headers: &Headers) -> bool {
    let may_be_another_routes = subject.destination.route.is_empty()
        && subject.get_route_changes().is_some_and(|changes| changes.is_modified);
    !may_be_another_routes && is_shareable(status, headers)
}

fn is_shareable(status: u16, headers: &Headers) -> bool {
    !headers.iter().any(|(name, value)| describes_caller(name, value))
        && storable::check(status, headers, &Directives::of(headers)).is_ok()
}

fn describes_caller(name: &[u8], value: &[u8]) -> bool {
    match name {
        b"access-control-allow-origin" => value != b"*",
        b"content-security-policy" => memmem::find(value, b"nonce-").is_some(),
        _ => CALLER_WORDS.iter().any(|word| memmem::find(name, word.as_bytes()).is_some()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn entry_without_provenance_is_served_unless_a_header_describes_a_caller() {
        for (status, field, expected) in [
            (200, ("server", "nginx"), true),
            (200, ("access-control-allow-origin", "*"), true),
            (200, ("access-control-allow-origin", "https://alice.test"), false),
            (200, ("x-total-count", "7"), true),
            (200, ("content-security-policy", "script-src 'nonce-1'"), false),
            (200, ("x-csrf-token", "1"), false),
            (200, ("x-user", "alice"), false),
            (200, ("surrogate-control", "no-store"), false),
            (206, ("content-range", "bytes 0-0/9"), false),
        ] {
            let headers = Headers::from_iter([("cache-control", "public, max-age=60"), field]);
            assert_eq!(is_shareable(status, &headers), expected, "{field:?}");
        }
    }
}
