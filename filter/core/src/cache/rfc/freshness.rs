//! How old a response is, and how long it may be used (RFC 9111, section 4.2; RFC 5861).

use std::time::Duration;

use super::{
    directives::Directives,
    fields::{date_of, list, number, seconds},
};
use crate::{
    config::{
        Span,
        cache::{CacheRule, MAX_STALE},
    },
    http::Headers,
};

/// A stale response with a validator is kept this long, since a 304 can revive it.
const KEPT_FOR_REVALIDATION: Duration = Duration::from_secs(600);

/// How the origin failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// It answered 500, 502, 503 or 504.
    Error,
    /// It did not answer, and Envoy made up the error.
    Unreachable,
}

impl Failure {
    pub fn of(status: u16, from_origin: bool) -> Option<Self> {
        matches!(status, 500 | 502..=504).then_some(if from_origin {
            Self::Error
        } else {
            Self::Unreachable
        })
    }
}

/// The age up to which a response is fresh, and for how much longer it has each other use.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Freshness {
    pub lifetime: Duration,
    pub while_revalidating: Duration,
    pub if_error: Duration,
    pub if_unreachable: Duration,
    pub for_revalidation: Duration,
    /// The origin forbids any use of it once it is stale.
    pub must_revalidate: bool,
}

impl Freshness {
    /// `None` if neither the origin nor the rule gives the response a lifetime.
    /// `chance`, from 0 to 1, is the share of the rule's jitter that applies.
    pub fn of(
        status: u16,
        headers: &Headers,
        directives: &Directives,
        rule: &CacheRule,
        initial_age: Duration,
        chance: f64,
    ) -> Option<Self> {
        let stated = if directives.no_cache {
            Some(Duration::ZERO)
        } else {
            stated_lifetime(headers, directives)
        };
        let lifetime =
            stated.or_else(|| assumed_lifetime(status, headers, directives, rule, initial_age))?;
        let remaining = lifetime.saturating_sub(initial_age);
        let shortened =
            remaining.min(rule.max_ttl.0).mul_f64(1.0 - rule.jitter.0 * chance.clamp(0.0, 1.0));
        let lifetime = lifetime - remaining.saturating_sub(shortened);

        let must_revalidate = directives.must_revalidate || directives.no_cache;
        // `s-maxage` forbids stale responses too, unless the origin allows them in the same breath.
        let rule_may_extend = directives.s_maxage.is_none() && !lifetime.is_zero();
        let window = |origins: Option<Duration>, rules: Option<Span>| {
            let window = origins
                .or(rules.map(|span| span.0).filter(|_| rule_may_extend))
                .filter(|_| !must_revalidate);
            window.unwrap_or_default().min(MAX_STALE)
        };
        let has_validator = headers.get("etag").is_some() || headers.get("last-modified").is_some();
        Some(Self {
            lifetime,
            while_revalidating: window(
                directives.stale_while_revalidate,
                rule.stale_while_revalidate,
            ),
            if_error: window(directives.stale_if_error, rule.stale_if_error),
            if_unreachable: window(directives.stale_if_error, Some(rule.stale_if_unreachable)),
            for_revalidation: if has_validator {
                KEPT_FOR_REVALIDATION.min(rule.max_ttl.0)
            } else {
                Duration::ZERO
            },
            must_revalidate: must_revalidate || directives.s_maxage.is_some(),
        })
    }

    pub fn after(&self, failure: Failure) -> Duration {
        match failure {
            Failure::Error => self.if_error,
            Failure::Unreachable => self.if_unreachable.max(self.if_error),
        }
    }

    /// For how long a response of this age is still worth keeping.
    pub fn retention(&self, age: Duration) -> Duration {
        let stale_use = self.while_revalidating.max(self.after(Failure::Unreachable));
        let to_revalidate = self.lifetime.saturating_sub(age) + self.for_revalidation;
        (self.lifetime + stale_use).saturating_sub(age).max(to_revalidate)
    }
}

/// The age of a response as it arrives, `delay` after it was asked for. `now` is in seconds since 1970.
pub fn initial_age(headers: &Headers, now: i64, delay: Duration) -> Duration {
    // A date is cut to the second, so a difference of one second says nothing.
    let apparent = date_of(headers, "date").map(|date| between(date + 1, now)).unwrap_or_default();
    let stated = list(headers, "age").next().and_then(number).map(seconds).unwrap_or_default();
    apparent.max(stated + delay)
}

fn stated_lifetime(headers: &Headers, directives: &Directives) -> Option<Duration> {
    directives.s_maxage.or(directives.max_age).or_else(|| {
        headers.get("expires").filter(|_| !directives.targeted)?;
        let dates = date_of(headers, "date").zip(date_of(headers, "expires"));
        Some(dates.map(|(date, expires)| between(date, expires)).unwrap_or_default())
    })
}

fn assumed_lifetime(
    status: u16,
    headers: &Headers,
    directives: &Directives,
    rule: &CacheRule,
    initial_age: Duration,
) -> Option<Duration> {
    let configured = match status {
        404 | 410 => rule.negative_ttl,
        200 | 203 | 204 | 206 | 300 | 301 | 308 => rule.default_ttl,
        405 | 414 | 501 => None,
        _ if directives.public => None,
        _ => return None,
    };
    match configured.map(|span| span.0) {
        Some(Duration::ZERO) => None,
        Some(ttl) => Some(ttl + initial_age),
        None => Some(between(date_of(headers, "last-modified")?, date_of(headers, "date")?) / 10),
    }
}

fn between(earlier: i64, later: i64) -> Duration {
    seconds(later.saturating_sub(earlier).try_into().unwrap_or(0))
}
