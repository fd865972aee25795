//! Computes what a request finally costs, from the response that its client gets.

use std::rc::Rc;
use std::time::Duration;

use crate::config::{Limit, Settle};
use crate::http::Headers;
use crate::http::grpc::{self, StatusReader};
use crate::limit::meter::Meter;

/// Request headers, besides `grpc-timeout`, with which a client sets a timeout in milliseconds.
/// Envoy removes its own from the requests of clients that it does not trust.
const TIMEOUT_HEADERS: [&str; 4] = [
    "connect-timeout-ms",
    "x-envoy-upstream-rq-timeout-ms",
    "x-envoy-upstream-rq-per-try-timeout-ms",
    "x-envoy-upstream-stream-duration-ms",
];

/// How far a response has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Streaming,
    Complete,
    /// The stream ended before the response did.
    Abandoned,
    /// A limit stopped the request.
    Refused,
}

/// Where a response came from.
#[derive(Clone, Copy)]
pub enum Source {
    /// The origin, Envoy or a later filter.
    Upstream,
    /// Weir's own reply, whose `Content-Length` Envoy has yet to set.
    Cache { body_length: usize },
}

pub struct Settlement {
    http_status: u16,
    rpc: Option<StatusReader>,
    /// One for each limit with `cost.settle`.
    meters: Vec<(Rc<Limit>, Meter)>,
    /// The response is a 304, or answers HEAD.
    omits_body: bool,
    is_from_cache: bool,
    announces_trailers: bool,
}

impl Settlement {
    pub fn new<'a>(
        limits: impl Iterator<Item = &'a Rc<Limit>>,
        method: &[u8],
        (http_status, headers): (u16, &Headers),
        source: Source,
    ) -> Self {
        let omits_body = method == b"HEAD" || http_status == 304;
        let content_length = match source {
            _ if omits_body || http_status == 204 => Some(0),
            Source::Cache { body_length } => Some(body_length as u64),
            Source::Upstream => None,
        };
        let meters = limits.filter_map(|limit| {
            Some((limit.clone(), Meter::new(limit.cost.settle.as_ref()?, headers, content_length)))
        });
        Self {
            http_status,
            rpc: StatusReader::new(headers),
            meters: meters.collect(),
            omits_body,
            is_from_cache: matches!(source, Source::Cache { .. }),
            announces_trailers: headers.get("trailer").is_some(),
        }
    }

    pub fn http_status(&self) -> u16 {
        self.http_status
    }

    /// Whether chunks must go to `feed`. Otherwise they go to `skip_chunk`.
    pub fn reads_body(&self) -> bool {
        match &self.rpc {
            Some(rpc) => rpc.reads_body(),
            None => !self.omits_body && self.meters.iter().any(|(_, meter)| meter.reads_body()),
        }
    }

    /// Records a chunk that is not empty, and was not read.
    pub fn skip_chunk(&mut self) {
        self.rpc.iter_mut().for_each(StatusReader::skip_chunk);
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        match &mut self.rpc {
            Some(rpc) => rpc.feed(chunk).iter().for_each(|trailers| self.read_trailers(trailers)),
            None => self.meters.iter_mut().for_each(|(_, meter)| meter.feed(chunk)),
        }
    }

    pub fn read_trailers(&mut self, trailers: &Headers) {
        self.rpc.iter_mut().for_each(|rpc| rpc.read_trailers(trailers));
        for (limit, meter) in &mut self.meters {
            let read = |settle: &Settle| meter.read_trailers(settle, trailers);
            limit.cost.settle.iter().for_each(read);
        }
    }

    /// The final cost under `limit`, or `None` while the rest of the response can change it.
    ///
    /// `is_past_client_timeout` is called only for an error.
    pub fn compute_cost(
        &self,
        limit: &Rc<Limit>,
        estimate: u64,
        progress: Progress,
        is_past_client_timeout: impl FnOnce() -> bool,
    ) -> Option<u64> {
        let status = self.rpc.as_ref().map_or(Some(self.http_status), StatusReader::status);
        if status.is_none() && progress == Progress::Streaming {
            return None;
        }
        let is_error = status.is_some_and(|status| status >= 400);
        // A client that sets a short timeout has disconnected by other means.
        let is_interrupted = status.is_none() || (is_error && is_past_client_timeout());
        let has_messages = self.rpc.as_ref().is_some_and(StatusReader::has_messages);

        let statuses = &limit.count.statuses;
        let is_listed = |status: u16| statuses.iter().any(|range| range.0.contains(&status));
        let is_counted = statuses.is_empty()
            || status.is_some_and(is_listed)
            || (is_interrupted && (!has_messages || is_listed(200)));
        if !is_counted {
            return Some(0);
        }
        let Some((_, meter)) = self.meters.iter().find(|(other, _)| Rc::ptr_eq(other, limit))
        else {
            return Some(estimate);
        };

        let stated_cost = meter.stated_cost();
        let is_free_error = is_error && !is_interrupted && !has_messages && statuses.is_empty();
        let is_free = is_free_error || (self.is_from_cache && self.omits_body);
        // HTTP/2 origins rarely announce trailers. The estimate is already charged, so waiting is free.
        let awaits_trailers = self.announces_trailers || (stated_cost.is_none() && !is_free);
        let is_final = status.is_some() && !awaits_trailers && !meter.reads_body();
        match progress {
            Progress::Streaming if !is_final => None,
            // Disconnecting before the last figure must not make a request cheaper.
            Progress::Abandoned if !is_final => Some(stated_cost.unwrap_or(0).max(estimate)),
            _ => Some(stated_cost.unwrap_or(if is_free { 0 } else { estimate })),
        }
    }
}

/// Whether a timeout that the client set in `request` has expired, `elapsed` after it was forwarded.
pub fn is_past_client_timeout(request: &Headers, elapsed: Duration) -> bool {
    let timeouts = TIMEOUT_HEADERS.into_iter().filter_map(|name| request.number(name));
    let mut timeouts = timeouts.map(Duration::from_millis).chain(grpc::parse_timeout(request));
    // Zero disables a timeout. Origins pass a slightly shorter one on to their own back ends.
    timeouts.any(|timeout| !timeout.is_zero() && elapsed >= timeout - timeout / 5)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::Progress::{Abandoned, Complete, Streaming};
    use super::*;
    use crate::test;

    const ESTIMATE: u64 = 50;
    const GRPC: &[(&str, &str)] = &[(":status", "200"), ("content-type", "application/grpc")];

    fn build_settlement(statuses: Value, headers: &[(&str, &str)]) -> (Rc<Limit>, Settlement) {
        let settle = json!({"from": ["response_header:x-cost", "response_body:/n"]});
        let cost = json!({"reserve": {"default": ESTIMATE}, "settle": settle});
        let limit = json!({"name": "a", "cost": cost, "count": {"statuses": statuses}});
        let limit = serde_json::from_value(limit).unwrap();
        let headers: Headers = headers.iter().copied().collect();
        let response = (headers.number(":status").unwrap(), &headers);
        let settlement = Settlement::new([&limit].into_iter(), b"POST", response, Source::Upstream);
        (limit, settlement)
    }

    #[test]
    fn unfinished_body_raises_cost_but_never_lowers_it() {
        for status in ["200", "500"] {
            let (limit, mut settlement) = build_settlement(json!([]), &[(":status", status)]);
            settlement.feed(br#"{"n": 20,"#);
            let compute =
                |estimate, progress| settlement.compute_cost(&limit, estimate, progress, || false);
            assert_eq!(compute(50, Streaming), None);
            assert_eq!(compute(50, Abandoned), Some(50));
            assert_eq!(compute(10, Abandoned), Some(20));
        }
    }

    #[test]
    fn header_listed_first_settles_before_body_unless_invalid() {
        for (value, progress, expected) in [("2.5", Streaming, 3), ("-4", Complete, ESTIMATE)] {
            let (limit, settlement) =
                build_settlement(json!([]), &[(":status", "200"), ("x-cost", value)]);
            let cost = settlement.compute_cost(&limit, ESTIMATE, progress, || false);
            assert_eq!(cost, Some(expected), "{value}");
        }
    }

    #[test]
    fn rpc_cost_depends_on_code_messages_and_interruption() {
        for (statuses, code, has_messages, is_timed_out, expected) in [
            (json!([]), Some("13"), false, false, 0),
            (json!([]), Some("13"), true, false, ESTIMATE),
            (json!([]), Some("4"), false, true, ESTIMATE),
            (json!([]), None, false, false, ESTIMATE),
            (json!([401]), Some("16"), false, false, ESTIMATE),
            (json!([401]), Some("16"), true, true, ESTIMATE),
            (json!([401]), Some("4"), false, false, 0),
            (json!([401]), Some("4"), false, true, ESTIMATE),
            (json!([401]), None, false, false, ESTIMATE),
            (json!([401]), None, true, false, 0),
            (json!(["2xx"]), Some("13"), true, false, 0),
            (json!(["2xx"]), Some("4"), true, true, ESTIMATE),
            (json!(["2xx"]), None, true, false, ESTIMATE),
            (json!([500]), Some("99"), false, false, ESTIMATE),
        ] {
            let case = format!("{statuses} {code:?} {has_messages} {is_timed_out}");
            let (limit, mut settlement) = build_settlement(statuses, GRPC);
            if has_messages {
                settlement.skip_chunk();
            }
            assert_eq!(settlement.compute_cost(&limit, ESTIMATE, Streaming, || false), None);
            settlement.read_trailers(&code.iter().map(|code| ("grpc-status", code)).collect());
            let progress = if code.is_some() { Complete } else { Abandoned };
            let cost = settlement.compute_cost(&limit, ESTIMATE, progress, || is_timed_out);
            assert_eq!(cost, Some(expected), "{case}");
        }
    }

    #[test]
    fn client_timeout_is_past_only_if_positive_and_nearly_elapsed() {
        for (name, value, expected) in [
            ("grpc-timeout", "1S", true),
            ("grpc-timeout", "1100000u", true),
            ("grpc-timeout", "1M", false),
            ("grpc-timeout", "18446744073709551615H", false),
            ("grpc-timeout", "0m", false),
            ("grpc-timeout", "", false),
            ("connect-timeout-ms", "900", true),
            ("x-envoy-upstream-rq-timeout-ms", "5000", false),
        ] {
            let request = Headers::from_iter([(name, value)]);
            assert_eq!(
                is_past_client_timeout(&request, Duration::from_secs(1)),
                expected,
                "{value}"
            );
        }
    }
}
