//! Parses the rate-limit headers that an origin sends.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::http::{Headers, grpc};
use crate::time::UnixTime;

/// A reset of at least this many seconds (31 years) is a Unix timestamp.
const MIN_TIMESTAMP: u64 = 1_000_000_000;

/// The state of one policy.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quota {
    pub limit: Option<u64>,
    pub remaining: Option<u64>,
    /// In seconds from now.
    pub reset: Option<u64>,
}

/// Policies by name. For separate fields, the name is the text around `limit`, `remaining` or `reset`.
type Policies<'a> = BTreeMap<(&'a str, &'a str), Quota>;

pub fn is_quota_field(name: &[u8]) -> bool {
    name.len() >= "ratelimit".len() && find_suffix_index(name).is_some()
}

/// Whether the response tells the client to back off, with or without figures.
pub fn is_throttled(status: u16, response: &Headers) -> bool {
    match grpc::get_http_status(response).filter(|_| status == 200).unwrap_or(status) {
        429 => true,
        status => status >= 400 && response.get("retry-after").is_some(),
    }
}

impl Quota {
    /// The tightest of the policies in `response`.
    pub fn parse(response: &Headers, now: UnixTime) -> Option<Self> {
        let mut policies = Policies::new();
        for (name, value) in response.iter() {
            match (str::from_utf8(name), str::from_utf8(value)) {
                (Ok("ratelimit" | "ratelimit-policy"), Ok(value)) => {
                    parse_structured_field(value, name == b"ratelimit", &mut policies);
                }
                (Ok(name), Ok(value)) => _ = parse_separate_field(name, value, &mut policies),
                _ => {}
            }
        }
        let quotas =
            policies.into_values().filter(|quota| quota.remaining.or(quota.limit).is_some());
        quotas
            .map(|quota| Self { reset: quota.reset.map(|reset| to_delay(reset, now)), ..quota })
            .min_by_key(|quota| (quota.max_remaining(), Reverse(quota.reset)))
    }

    /// The upper bound of the remaining count.
    pub fn max_remaining(&self) -> u64 {
        self.remaining.or(self.limit).unwrap_or(u64::MAX)
    }

    /// Sets the member named `key`, if `text` is a number. Of repeated values, the lowest counts.
    fn set(&mut self, key: &str, text: &str) {
        let number = text.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
        let (member, number) = match key {
            "limit" | "q" => (&mut self.limit, number),
            "remaining" | "r" | "a" => (&mut self.remaining, number),
            "reset" | "t" | "w" => (&mut self.reset, number.map(f64::ceil)),
            _ => return,
        };
        *member = member.iter().copied().chain(number.map(|number| number as u64)).min();
    }
}

/// The index after `ratelimit` or `rate-limit` in a field's name.
fn find_suffix_index(name: &[u8]) -> Option<usize> {
    let start = name.array_windows().position(|window| window == b"rate")? + 4;
    let rest = name.get(start..)?;
    let suffix = rest.strip_prefix(b"-").unwrap_or(rest).strip_prefix(b"limit")?;
    Some(name.len() - suffix.len())
}

/// Parses `X-RateLimit-Remaining`, `X-Rate-Limit-Limit`, `X-RateLimit-Remaining-Minute` and the like.
fn parse_separate_field<'a>(name: &'a str, value: &str, policies: &mut Policies<'a>) -> Option<()> {
    let suffix_index = find_suffix_index(name.as_bytes())?;
    let suffix = name.get(suffix_index..)?;
    let (key, index) = ["remaining", "reset", "limit"]
        .into_iter()
        .find_map(|key| Some((key, suffix_index + suffix.find(key)?)))?;
    let quota = policies.entry((name.get(..index)?, name.get(index + key.len()..)?)).or_default();
    // In `100, 100;w=60, 5;w=1`, the items with parameters only list the policies.
    value.split(',').filter(|item| !item.contains(';')).for_each(|item| quota.set(key, item));
    Some(())
}

/// Parses `limit=100, remaining=1, reset=5` (draft 7) and `"name";r=1;t=5` (later drafts).
///
/// A strict RFC 9651 parser would drop the whole field for a space before a semicolon.
fn parse_structured_field<'a>(value: &'a str, is_state: bool, policies: &mut Policies<'a>) {
    for item in value.split(',') {
        let (name, parameters) = match item.split_once(';') {
            Some((name, parameters)) => (name.trim().trim_matches('"'), parameters),
            None => ("", item),
        };
        let quota = policies.entry(("", name)).or_default();
        let pairs = parameters.split(';').filter_map(|pair| pair.trim().split_once('='));
        // In `RateLimit-Policy`, `w` is the window's length and not the reset.
        pairs
            .filter(|(key, _)| is_state || *key == "q")
            .for_each(|(key, text)| quota.set(key, text));
    }
}

/// Converts `reset`, a delay in seconds or a Unix timestamp in seconds or milliseconds, to a delay.
fn to_delay(reset: u64, now: UnixTime) -> u64 {
    let timestamp = match reset / MIN_TIMESTAMP {
        0 => return reset,
        1..1000 => reset,
        _ => reset.div_ceil(1000),
    };
    timestamp.saturating_sub(now.as_micros() / 1_000_000)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    fn parse_lines(lines: &str) -> Option<Quota> {
        let headers = lines.lines().filter_map(|line| line.split_once(": ")).collect();
        Quota::parse(&headers, UnixTime::from_micros(1_800_000_000_000_000))
    }

    #[test]
    fn parse_returns_tightest_policy_for_each_header_format() {
        for lines in [
            "x-ratelimit-limit: 9\nx-ratelimit-remaining: 1.0\nx-ratelimit-reset: 4.2",
            "x-rate-limit-limit: 9\nx-rate-limit-remaining: 1\nx-rate-limit-reset: 1800000005",
            "x-ratelimit-limit: 9\nx-ratelimit-remaining: 7, 1\nx-ratelimit-reset: 1800000005000",
            "ratelimit-limit: 9, 9;w=60, 3;w=1\nratelimit-remaining: 1\nratelimit-reset: 5",
            "ratelimit: limit=9, remaining=1, reset=5\nratelimit-policy: 9;w=60",
            "ratelimit: \"d\";r=8;t=90, \"m\"; r=1; t=5\nratelimit-policy: \"m\";q=9;w=2",
            "ratelimit: m;a=1;w=5\nratelimit-policy: d;q=70, m;q=9",
            "x-ratelimit-limit-day: 90\nx-ratelimit-remaining-day: 8\nx-ratelimit-limit-minute: 9\n\
             x-ratelimit-remaining-minute: 1\nx-ratelimit-reset-minute: 5",
            "acme-ratelimit-requests-limit: 9\nacme-ratelimit-requests-remaining: 1\n\
             acme-ratelimit-requests-reset: 5",
        ] {
            let expected = Quota { limit: Some(9), remaining: Some(1), reset: Some(5) };
            assert_eq!(parse_lines(lines), Some(expected), "{lines}");
        }
    }

    #[test]
    fn parse_returns_none_without_a_numeric_count() {
        for lines in [
            "x-ratelimit-remaining: -1",
            "x-ratelimit-remaining: unlimited",
            "x-ratelimit-reset: 5",
            "ratelimit: ;;,=,\"",
            "x-bitrate-remaining: 1",
        ] {
            assert_eq!(parse_lines(lines), None, "{lines}");
        }
    }
}
