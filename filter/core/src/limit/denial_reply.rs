//! The replies to requests that limits stop, in HTTP or gRPC form.

use std::time::Duration;

use bytes::Bytes;

use super::headers::ceil_seconds;
use super::refusal::{BAD_REQUEST, Refusal};
use super::ruling::{Entry, Ruling};
use crate::config::{Algorithm, CustomReply};
use crate::http::{Headers, Reply, grpc};
use crate::time::Instant;

/// Used when the wait is unknown: until Redis recovers, or until another request frees its slot.
const DEFAULT_RETRY_DELAY: Duration = Duration::from_secs(1);
/// Percent-encoding can triple it, and gRPC clients accept 8 KiB of metadata by default.
const MAX_GRPC_MESSAGE_BYTES: usize = 1024;

struct Denial {
    status: u16,
    details: &'static str,
    problem_type: &'static str,
    title: &'static str,
    grpc_message: &'static str,
}

const QUOTA_EXCEEDED: Denial = Denial {
    status: 429,
    details: "weir_rate_limited",
    problem_type: "quota-exceeded",
    title: "Too Many Requests",
    grpc_message: "Rate limit exceeded",
};
const REDIS_FAILED: Denial = Denial {
    status: 503,
    details: "weir_limits_unavailable",
    problem_type: "temporary-reduced-capacity",
    title: "Service Unavailable",
    grpc_message: "Rate limit cannot be checked",
};

pub fn is_refusal(reply: &Reply) -> bool {
    [QUOTA_EXCEEDED.details, REDIS_FAILED.details, BAD_REQUEST].contains(&reply.details)
}

/// 429 if a limit has run out; else 503, for one that fails closed.
pub fn build_denial(entries: &[Entry], request: &Headers, now: Instant) -> Reply {
    let slowest = entries
        .iter()
        .filter_map(|entry| Some((entry, get_retry_delay(entry, now)?)))
        .max_by_key(|(_, delay)| *delay);
    let (denial, retry_delay) = match slowest {
        Some((_, delay)) => (&QUOTA_EXCEEDED, delay),
        None => (&REDIS_FAILED, DEFAULT_RETRY_DELAY),
    };
    let custom_reply = slowest.and_then(|(entry, _)| entry.charge.rule.limit.reply.as_ref());
    let violated = entries.iter().filter(|entry| match slowest {
        Some(_) => entry.retry_at().is_some(),
        None => entry.ruling == Ruling::FailedClosed,
    });
    let mut limit_names: Vec<_> = violated.map(|entry| entry.charge.rule.name()).collect();
    limit_names.sort_unstable();
    limit_names.dedup();

    let mut headers = Headers::with_capacity(256);
    headers.push("content-type", custom_reply.map_or("application/problem+json", get_content_type));
    headers.push("retry-after", itoa::Buffer::new().format(ceil_seconds(retry_delay)));
    let reply =
        Reply { status: denial.status, headers, body: Bytes::new(), details: denial.details };
    if grpc::expects_grpc_reply(request) {
        let message = format_grpc_message(denial, custom_reply, &limit_names);
        return reply.into_grpc(&message, Some(retry_delay));
    }
    let body = custom_reply
        .map_or_else(|| format_problem(denial, &limit_names), |custom| custom.body.clone());
    Reply { body: body.into(), ..reply }
}

/// The reply to a request that `limit_name` cannot evaluate. A retry would get the same one.
pub fn build_rejection(refusal: &Refusal, limit_name: &str, request: &Headers) -> Reply {
    let reply = refusal.reply(limit_name);
    if !grpc::expects_grpc_reply(request) {
        return reply;
    }
    let message = reply.problem_detail().unwrap_or_default();
    reply.into_grpc(&message, None)
}

/// In seconds; 0 unless `entry` denied the request.
pub fn retry_after(entry: &Entry, now: Instant) -> u64 {
    get_retry_delay(entry, now).map_or(0, ceil_seconds)
}

fn get_retry_delay(entry: &Entry, now: Instant) -> Option<Duration> {
    let retry_at = entry.retry_at()?;
    Some(match entry.charge.rule.algorithm() {
        Algorithm::Concurrency => DEFAULT_RETRY_DELAY,
        _ => (retry_at - now).max(Duration::from_millis(1)),
    })
}

fn get_content_type(custom_reply: &CustomReply) -> &str {
    custom_reply.content_type.as_deref().unwrap_or("text/plain; charset=utf-8")
}

/// A custom body is the message only if it is short plain text. Otherwise it still hides the limits' names.
fn format_grpc_message(
    denial: &Denial,
    custom_reply: Option<&CustomReply>,
    limit_names: &[&str],
) -> String {
    let Some(custom) = custom_reply else {
        return format!("{}: {}", denial.grpc_message, limit_names.join(", "));
    };
    let is_plain_text = get_content_type(custom).to_ascii_lowercase().starts_with("text/plain");
    let text = custom.body.trim();
    let is_usable = is_plain_text && (1..=MAX_GRPC_MESSAGE_BYTES).contains(&text.len());
    if is_usable { text } else { denial.grpc_message }.to_owned()
}

/// Concatenates the JSON, which is faster under a flood than serializing it. A limit's name needs no escaping.
fn format_problem(denial: &Denial, limit_names: &[&str]) -> String {
    [
        r#"{"type":"https://iana.org/assignments/http-problem-types#"#,
        denial.problem_type,
        r#"","title":""#,
        denial.title,
        r#"","status":"#,
        itoa::Buffer::new().format(denial.status),
        r#","violated-policies":[""#,
        &limit_names.join(r#"",""#),
        r#""]}"#,
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn rejection_is_in_grpc_form_only_for_grpc_and_grpc_web_clients() {
        let grpc_request = ("content-type", "application/grpc");
        for (request, is_grpc) in [
            (&[grpc_request][..], true),
            (&[("content-type", "application/grpc-web-text+proto")], true),
            (&[grpc_request, ("x-envoy-original-method", "GET")], false),
            (&[("content-type", "application/grpcish")], false),
        ] {
            let request = request.iter().copied().collect();
            let reply = build_rejection(&Refusal::BodyTooLarge(9), "api", &request);
            let fields = ["grpc-status", "grpc-retry-pushback-ms"];
            let expected = [8, -1].map(|number| is_grpc.then_some(number));
            assert_eq!(fields.map(|name| reply.headers.number(name)), expected, "{request:?}");
            let message = reply.headers.get("grpc-message");
            assert_eq!(message.is_some_and(|text| text.starts_with(b"The limit api ")), is_grpc);
            assert_eq!(reply.body.is_empty(), is_grpc);
        }
    }
}
