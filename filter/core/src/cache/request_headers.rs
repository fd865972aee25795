//! Classifies request headers by what they can tell an origin or a route about the caller.
//!
//! Any filter can exchange a credential for a header of any name, so the lists here name the headers that are
//! neutral. Every other header may identify the caller.

use smallvec::SmallVec;

use super::rfc::fields::members;
use super::rfc::vary::write_part;
use crate::config::cache::HeaderName;
use crate::http::Headers;

/// In increasing order of what the header can select.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HeaderClass {
    /// Part of the URL, of the connection, or of a cache's own protocol.
    Control,
    /// Identifies one request.
    Trace,
    /// Added by a proxy to describe the client's connection.
    Proxy,
    /// Sent by browsers. An origin that depends on one names it in `Vary`, but a route may also match on it.
    Browser,
    Unknown,
}

/// `neutral_headers` is the configuration's own list.
pub fn classify_header(name: &[u8], neutral_headers: &[HeaderName]) -> HeaderClass {
    match name {
        [b':', ..]
        | b"cache-control"
        | b"connection"
        | b"content-length"
        | b"if-modified-since"
        | b"if-none-match"
        | b"if-range"
        | b"keep-alive"
        | b"pragma"
        | b"priority"
        | b"proxy-connection"
        | b"range"
        | b"te" => HeaderClass::Control,
        b"b3"
        | b"cf-ray"
        | b"correlation-id"
        | b"elastic-apm-traceparent"
        | b"grpc-trace-bin"
        | b"newrelic"
        | b"ot-tracer-sampled"
        | b"ot-tracer-spanid"
        | b"ot-tracer-traceid"
        | b"req-num"
        | b"request-id"
        | b"sentry-trace"
        | b"sw8"
        | b"traceparent"
        | b"tracestate"
        | b"uber-trace-id"
        | b"x-amz-cf-id"
        | b"x-amzn-request-id"
        | b"x-amzn-trace-id"
        | b"x-appgw-trace-id"
        | b"x-arr-log-id"
        | b"x-azure-ref"
        | b"x-b3-flags"
        | b"x-b3-parentspanid"
        | b"x-b3-sampled"
        | b"x-b3-spanid"
        | b"x-b3-traceid"
        | b"x-client-trace-id"
        | b"x-cloud-trace-context"
        | b"x-correlation-id"
        | b"x-datadog-origin"
        | b"x-datadog-parent-id"
        | b"x-datadog-sampling-priority"
        | b"x-datadog-tags"
        | b"x-datadog-trace-id"
        | b"x-dynatrace"
        | b"x-envoy-attempt-count"
        | b"x-envoy-decorator-operation"
        | b"x-envoy-expected-rq-timeout-ms"
        | b"x-envoy-peer-metadata"
        | b"x-envoy-peer-metadata-id"
        | b"x-instana-l"
        | b"x-instana-s"
        | b"x-instana-t"
        | b"x-ot-span-context"
        | b"x-queue-start"
        | b"x-request-id"
        | b"x-request-start"
        | b"x-timer"
        | b"x-trace-id"
        | b"x-varnish" => HeaderClass::Trace,
        b"cdn-loop"
        | b"cf-connecting-ip"
        | b"cloudfront-viewer-address"
        | b"fastly-client-ip"
        | b"fastly-ff"
        | b"forwarded"
        | b"true-client-ip"
        | b"via"
        | b"x-azure-clientip"
        | b"x-azure-socketip"
        | b"x-client-ip"
        | b"x-envoy-external-address"
        | b"x-forwarded-for"
        | b"x-original-forwarded-for"
        | b"x-real-ip" => HeaderClass::Proxy,
        b"accept"
        | b"accept-charset"
        | b"accept-encoding"
        | b"accept-language"
        | b"alt-used"
        | b"dnt"
        | b"origin"
        | b"purpose"
        | b"referer"
        | b"save-data"
        | b"sec-gpc"
        | b"sec-purpose"
        | b"upgrade-insecure-requests"
        | b"user-agent" => HeaderClass::Browser,
        _ if name.starts_with(b"sec-ch-ua") || name.starts_with(b"sec-fetch-") => {
            HeaderClass::Browser
        }
        _ if neutral_headers.iter().any(|neutral| neutral.0.as_bytes() == name) => {
            HeaderClass::Trace
        }
        _ => HeaderClass::Unknown,
    }
}

/// Whether requests that differ in the header `name` can share a response under the default configuration.
pub fn is_neutral_header(name: &str) -> bool {
    !name.starts_with(':') && classify_header(name.as_bytes(), &[]) != HeaderClass::Unknown
}

/// Appends to `key` the fields of `headers` that `is_included` accepts, in an order that does not depend on theirs.
pub fn write_fingerprint(
    headers: &Headers,
    is_included: impl Fn(&[u8]) -> bool,
    key: &mut Vec<u8>,
) {
    let mut fields: SmallVec<[(&[u8], &[u8]); 8]> = SmallVec::new();
    for (name, value) in headers.iter().filter(|(name, _)| is_included(name)) {
        if name == b"baggage" {
            // Applications put user IDs here, beside the members that tracers generate for each request.
            let is_trace = |member: &[u8]| member.starts_with(b"sentry-");
            fields.extend(members(value).filter(|member| !is_trace(member)).map(|one| (name, one)));
        } else {
            fields.push((name, value));
        }
    }
    fields.sort_by_key(|(name, _)| *name);
    for (name, value) in fields {
        write_part(name, key);
        write_part(value, key);
    }
    write_part(b"", key);
}
