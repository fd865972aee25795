//! The response headers that tell a client how its limits stand.

mod origin_quota;

use std::cmp::Reverse;
use std::time::Duration;

use super::charge::Charge;
use super::denial_reply::retry_after;
use super::ruling::Entry;
use crate::config::{Algorithm, ResponseHeaders};
use crate::http::Headers;
use crate::runtime::Runtime;
use crate::time::{Instant, micros};
use origin_quota::Quota;

/// The largest integer in a structured field.
const MAX_INTEGER: u64 = 999_999_999_999_999;
/// The fields that together describe one policy. Weir never sends the last, but GitHub's API does.
const X_RATELIMIT_FIELDS: [&str; 4] =
    ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset", "x-ratelimit-used"];
const IETF_FIELDS: [&str; 2] = ["ratelimit-policy", "ratelimit"];

/// A change to a response's headers. All removals come first.
pub enum Edit<'a> {
    Remove(&'a str),
    Add(&'a str, &'a [u8]),
}

pub type Apply<'a> = &'a mut dyn FnMut(Edit);

/// What a response says of the origin's own rate limits.
#[derive(Default)]
pub struct OriginHeaders {
    /// Its tightest policy.
    quota: Option<Quota>,
    is_throttled: bool,
    /// Which of the fields of Weir's styles it has.
    field_names: Vec<&'static str>,
}

struct Figure<'a> {
    charge: &'a Charge,
    remaining: u64,
    /// Seconds until the limit is full again or, if it denied the request, until it would not.
    reset: Option<u64>,
    retry_after: u64,
}

pub fn ceil_seconds(duration: Duration) -> u64 {
    micros(duration).div_ceil(1_000_000)
}

/// Whether [`write`] can have anything to write.
pub fn has_figures(style: ResponseHeaders, entries: &[Entry]) -> bool {
    style != ResponseHeaders::None && entries.iter().any(|entry| entry.level.is_some())
}

/// `None` for the usual response, which says nothing of rate limits.
pub fn parse_origin_headers(
    status: u16,
    response: &Headers,
    runtime: &Runtime,
) -> Option<OriginHeaders> {
    // The usual response takes one pass over its names.
    let is_relevant = |name: &[u8]| name == b"grpc-status" || origin_quota::is_quota_field(name);
    if status < 400 && !response.iter().any(|(name, _)| is_relevant(name)) {
        return None;
    }
    let is_throttled = origin_quota::is_throttled(status, response);
    let names = X_RATELIMIT_FIELDS.into_iter().chain(IETF_FIELDS);
    Some(OriginHeaders {
        quota: Quota::parse(response, runtime.wall_clock()),
        is_throttled,
        field_names: names.filter(|name| response.get(name).is_some()).collect(),
    })
}

/// Gives a response the figures of the tighter policy, Weir's or the origin's, in `style`.
pub fn write(
    style: ResponseHeaders,
    entries: &[Entry],
    origin_headers: Option<OriginHeaders>,
    now: Instant,
    apply: Apply,
) {
    let (fields, ietf_keys) = match style {
        ResponseHeaders::None => return,
        ResponseHeaders::XRatelimit => (&X_RATELIMIT_FIELDS[..], None),
        ResponseHeaders::IetfDraft11 => (&IETF_FIELDS[..], Some(["r", "t"])),
        ResponseHeaders::IetfDraft12 => (&IETF_FIELDS[..], Some(["a", "w"])),
    };
    let figures = || entries.iter().filter_map(|entry| Figure::of(entry, now));
    let Some(tightest) = figures().max_by_key(Figure::tightness) else { return };
    // On a refusal, the figures of a limit that has room would say that a retry will pass.
    if ietf_keys.is_none() && tightest.retry_after == 0 && entries.iter().any(Entry::stops_request)
    {
        return;
    }

    let OriginHeaders { quota, is_throttled, field_names } = origin_headers.unwrap_or_default();
    let origin = quota.filter(|quota| is_throttled || !tightest.is_tighter_than(quota));
    if origin.is_some() || is_throttled {
        // The second field of each style holds the remaining count.
        let has_style = fields.get(1).is_some_and(|name| field_names.contains(name));
        let remaining = origin.and_then(|quota| quota.remaining);
        let is_convertible = remaining.is_some_and(|remaining| remaining == 0 || !is_throttled);
        if has_style || !is_convertible {
            return;
        }
    }
    let replaced = field_names.into_iter().filter(|name| fields.contains(name));
    replaced.for_each(|name| apply(Edit::Remove(name)));
    match (origin, ietf_keys) {
        (Some(origin), None) => write_x_ratelimit(origin, apply),
        (None, None) => write_x_ratelimit(tightest.to_quota(), apply),
        (Some(origin), Some(keys)) => {
            let policy = origin.limit.map(|limit| format_policy("origin", limit, ""));
            write_ietf(policy.as_slice(), &[format_state("origin", origin, keys)], apply);
        }
        (None, Some(keys)) => {
            let format = |figure: Figure| {
                let state = format_state(figure.charge.rule.name(), figure.to_quota(), keys);
                (figure.format_policy(), state)
            };
            let (policies, states): (Vec<_>, Vec<_>) =
                select_tightest_per_limit(figures()).into_iter().map(format).unzip();
            write_ietf(&policies, &states, apply);
        }
    }
}

/// A limit can charge one request to several subjects. Returns each limit's tightest figure, in their order.
fn select_tightest_per_limit<'a>(figures: impl Iterator<Item = Figure<'a>>) -> Vec<Figure<'a>> {
    let mut selected: Vec<Figure> = Vec::new();
    for figure in figures {
        let identity = figure.charge.rule.identity;
        match selected.iter_mut().find(|other| other.charge.rule.identity == identity) {
            Some(other) if figure.tightness() > other.tightness() => *other = figure,
            Some(_) => {}
            None => selected.push(figure),
        }
    }
    selected
}

impl<'a> Figure<'a> {
    fn of(entry: &'a Entry, now: Instant) -> Option<Self> {
        let (charge, level, retry_after) = (&entry.charge, entry.level?, retry_after(entry, now));
        let reset = match charge.rule.algorithm() {
            // A queue has no quota to speak of.
            Algorithm::LeakyBucket => return None,
            Algorithm::Concurrency => None,
            _ if retry_after > 0 => Some(retry_after),
            _ => Some(ceil_seconds(level.full_at - now)),
        };
        let remaining = charge.plan.capacity.saturating_sub_signed(level.used);
        Some(Self { charge, remaining, reset, retry_after })
    }

    /// Orders limits by how few more requests of this cost they admit, then by how late they reset.
    fn tightness(&self) -> (u64, Reverse<u64>, Option<u64>) {
        (self.retry_after, Reverse(self.remaining / self.charge.cost.max(1)), self.reset)
    }

    fn is_tighter_than(&self, origin: &Quota) -> bool {
        self.tightness() > (0, Reverse(origin.max_remaining()), origin.reset)
    }

    fn to_quota(&self) -> Quota {
        let limit = Some(self.charge.plan.capacity);
        Quota { limit, remaining: Some(self.remaining), reset: self.reset }
    }

    fn format_policy(&self) -> String {
        let period = self.charge.plan.period.length();
        let parameters = match self.reset {
            None => r#";qu="concurrent-requests""#.to_owned(),
            Some(_) if period.subsec_nanos() == 0 => format!(";w={}", period.as_secs()),
            Some(_) => String::new(),
        };
        format_policy(self.charge.rule.name(), self.charge.plan.count, &parameters)
    }
}

fn write_x_ratelimit(Quota { limit, remaining, reset }: Quota, apply: Apply) {
    for (name, value) in X_RATELIMIT_FIELDS.into_iter().zip([limit, remaining, reset]) {
        if let Some(value) = value {
            apply(Edit::Add(name, itoa::Buffer::new().format(value).as_bytes()));
        }
    }
}

fn write_ietf(policies: &[String], states: &[String], apply: Apply) {
    for (name, items) in IETF_FIELDS.into_iter().zip([policies, states]) {
        if !items.is_empty() {
            apply(Edit::Add(name, items.join(", ").as_bytes()));
        }
    }
}

fn format_policy(name: &str, count: u64, parameters: &str) -> String {
    format!(r#""{name}";q={}{parameters}"#, count.min(MAX_INTEGER))
}

fn format_state(name: &str, quota: Quota, [remaining_key, reset_key]: [&str; 2]) -> String {
    let remaining = quota.max_remaining().min(MAX_INTEGER);
    let reset = quota.reset.map(|reset| format!(";{reset_key}={}", reset.min(MAX_INTEGER)));
    format!(r#""{name}";{remaining_key}={remaining}{}"#, reset.unwrap_or_default())
}
