//! A response that Weir sends itself.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Headers, grpc};
use crate::time::micros;

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    /// Without pseudo-headers.
    pub headers: Headers,
    pub body: Bytes,
    /// Envoy's `%RESPONSE_CODE_DETAILS%`.
    pub details: &'static str,
}

impl Reply {
    /// An RFC 9457 problem.
    pub fn problem(status: u16, details: &'static str, title: &str, detail: &str) -> Self {
        let body = json!({"title": title, "status": status, "detail": detail});
        let headers = Headers::from_iter([("content-type", "application/problem+json")]);
        Self { status, headers, body: body.to_string().into(), details }
    }

    /// The `detail` of a reply that [`Reply::problem`] built.
    pub fn problem_detail(&self) -> Option<String> {
        let problem: Value = serde_json::from_slice(&self.body).ok()?;
        problem.get("detail")?.as_str().map(str::to_owned)
    }

    /// The gRPC code for `status`. With `None`, Envoy's own mapping applies.
    pub fn grpc_status(&self) -> Option<u32> {
        match self.status {
            400 | 415 => Some(grpc::INVALID_ARGUMENT),
            413 | 429 => Some(grpc::RESOURCE_EXHAUSTED),
            503 => Some(grpc::UNAVAILABLE),
            _ => None,
        }
    }

    /// Converts an error to a trailers-only gRPC response. A `retry_delay` of `None` forbids retries.
    ///
    /// The body must be empty: Envoy, and its `grpc_web` filter, would copy it over `grpc-message`.
    pub fn into_grpc(mut self, message: &str, retry_delay: Option<Duration>) -> Self {
        let pushback_ms = retry_delay.map_or(-1, |delay| micros(delay).div_ceil(1000) as i64);
        let code = self.grpc_status().unwrap_or(grpc::UNKNOWN);
        self.headers.push("grpc-status", itoa::Buffer::new().format(code));
        self.headers.push("grpc-message", grpc::encode_message(message));
        self.headers.push("grpc-retry-pushback-ms", itoa::Buffer::new().format(pushback_ms));
        Self { body: Bytes::new(), ..self }
    }
}
