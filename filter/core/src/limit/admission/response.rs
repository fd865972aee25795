//! What the response changes: it settles costs, frees slots and gets the limits' headers.

use super::settlement::{self, Progress, Settlement, Source};
use super::{Admission, Candidate};
use crate::config::{Algorithm, ResponseSource};
use crate::host::Side;
use crate::http::grpc::Protocol;
use crate::http::{Headers, Reply};
use crate::limit::charge::Charge;
use crate::limit::denial_reply::is_refusal;
use crate::limit::headers::{self, Apply, Edit, OriginHeaders};
use crate::limit::ruling::{Entry, Ruling};

impl Admission {
    pub fn on_forward(&self) {
        if !self.settles() {
            return;
        }
        let request = &self.request;
        self.forwarded_at.set(Some(request.runtime.now()));
        let rpc_header =
            Protocol::detect(&request.headers).and_then(Protocol::status_compression_header);
        let reads_response = |Candidate { rule, is_shadow, .. }: &Candidate| {
            let mut sources = rule.limit.cost.settle.iter().flat_map(|settle| settle.from.iter());
            let has_pointer = sources.any(|source| matches!(source, ResponseSource::Body(_)));
            !is_shadow && (has_pointer || (rpc_header.is_some() && rule.limit.settles()))
        };
        // Otherwise a client could hide the true cost by asking for compression.
        if self.candidates.iter().any(reads_response) {
            for name in ["accept-encoding"].into_iter().chain(rpc_header) {
                request.envoy().set_header(
                    request.stream,
                    Side::Request,
                    name.as_bytes(),
                    b"identity",
                );
            }
        }
    }

    /// For a reply of Weir's own: a refusal, or a response from the cache.
    pub fn on_reply(&self, reply: &mut Reply) {
        let origin_headers = if is_refusal(reply) {
            self.settle(Progress::Refused);
            None
        } else {
            // The origin was not to be asked, but the cache had an answer.
            self.entries.borrow_mut().retain(|entry| !entry.stops_request());
            self.settle_from_cache(
                self.request.method(),
                reply.status,
                &reply.headers,
                &reply.body,
            );
            headers::parse_origin_headers(reply.status, &reply.headers, &self.request.runtime)
        };
        self.write_headers(origin_headers, &mut |edit| match edit {
            Edit::Add(name, value) => reply.headers.push(name, value),
            Edit::Remove(name) => {
                let others = reply.headers.iter().filter(|(other, _)| *other != name.as_bytes());
                reply.headers = others.collect();
            }
        });
    }

    /// Settles from a whole response that the cache has stored or fetched for a request with `method`.
    pub fn settle_from_cache(&self, method: &[u8], status: u16, headers: &Headers, body: &[u8]) {
        self.start_settlement(method, (status, headers), Source::Cache { body_length: body.len() });
        if let Some(settlement) =
            self.settlement.borrow_mut().as_mut().filter(|known| known.reads_body())
        {
            settlement.feed(body);
        }
        self.settle(Progress::Complete);
    }

    /// For a response that Envoy is forwarding, after the cache has had its turn.
    pub fn on_response_headers(&self, is_last: bool) {
        let progress = if is_last { Progress::Complete } else { Progress::Streaming };
        let style = self.limiter.config.response_headers;
        if !self.settles() && !headers::has_figures(style, &self.entries.borrow()) {
            return self.settle(progress);
        }
        let (envoy, stream) = (self.request.envoy(), self.request.stream);
        let response = envoy.headers(stream, Side::Response);
        let status = response.number(":status").unwrap_or(0);
        self.start_settlement(self.request.method(), (status, &response), Source::Upstream);
        self.settle(progress);
        let origin_headers =
            headers::parse_origin_headers(status, &response, &self.request.runtime);
        self.write_headers(origin_headers, &mut |edit| match edit {
            Edit::Add(name, value) => {
                envoy.add_header(stream, Side::Response, name.as_bytes(), value)
            }
            Edit::Remove(name) => envoy.remove_header(stream, Side::Response, name.as_bytes()),
        });
    }

    pub fn on_response_body(&self, size: usize, is_last: bool) {
        let (envoy, stream) = (self.request.envoy(), self.request.stream);
        match self.settlement.borrow_mut().as_deref_mut() {
            // `size` is out of date if the cache has replaced the chunk with a stale body.
            Some(settlement) if settlement.reads_body() => {
                settlement.feed(&envoy.body(stream, Side::Response, 0..usize::MAX));
            }
            Some(settlement) if size > 0 => settlement.skip_chunk(),
            _ => {}
        }
        if is_last {
            self.settle(Progress::Complete);
        }
    }

    pub fn on_response_trailers(&self) {
        if let Some(settlement) = self.settlement.borrow_mut().as_deref_mut() {
            settlement.read_trailers(&self.request.envoy().response_trailers(self.request.stream));
        }
        self.settle(Progress::Complete);
    }

    /// Settles from a reply that Envoy sent before the request was admitted, or in place of a paused response.
    pub fn on_log(&self) {
        if self.progress.get() != Progress::Streaming || !self.settles() {
            return;
        }
        let response = self.request.envoy().headers(self.request.stream, Side::Response);
        let known_status = self.settlement.borrow().as_deref().map(Settlement::http_status);
        // Envoy replaces a paused response only with an error of its own.
        let is_new =
            |status: &u16| known_status.is_none_or(|known| known != *status && *status >= 500);
        if let Some(status) = response.number(":status").filter(is_new) {
            self.start_settlement(self.request.method(), (status, &response), Source::Upstream);
            self.settle(Progress::Complete);
        }
    }

    fn settles(&self) -> bool {
        self.candidates.iter().any(|candidate| candidate.rule.limit.settles())
    }

    fn write_headers(&self, origin_headers: Option<OriginHeaders>, apply: Apply) {
        let (style, now) = (self.limiter.config.response_headers, self.request.runtime.lately());
        headers::write(style, &self.entries.borrow(), origin_headers, now, apply);
    }

    fn start_settlement(&self, method: &[u8], response: (u16, &Headers), source: Source) {
        if self.settles() {
            let limits = self.candidates.iter().map(|candidate| &candidate.rule.limit);
            let settlement = Settlement::new(limits, method, response, source);
            self.settlement.replace(Some(Box::new(settlement)));
        }
    }

    fn settle(&self, progress: Progress) {
        self.progress.set(progress);
        let settle_entry = |entry: &mut Entry| {
            if progress == Progress::Refused {
                drop(self.limiter.refund(entry));
            } else if let Ruling::Granted(grant) = entry.ruling
                && entry.charge.serial != 0
                && let Some(cost) = self.compute_cost(&entry.charge, progress)
            {
                entry.ruling = Ruling::Settled;
                self.limiter.correct(entry, grant, cost);
            }
        };
        let (mut entries, mut shadows) = (self.entries.borrow_mut(), self.shadows.borrow_mut());
        entries.iter_mut().chain(&mut shadows.entries).for_each(settle_entry);
    }

    fn compute_cost(&self, charge: &Charge, progress: Progress) -> Option<u64> {
        if charge.rule.algorithm() == Algorithm::Concurrency {
            return (progress != Progress::Streaming).then_some(0);
        }
        let is_past_client_timeout = || {
            self.forwarded_at.get().is_some_and(|forwarded_at| {
                let elapsed = self.request.runtime.now() - forwarded_at;
                settlement::is_past_client_timeout(&self.request.headers, elapsed)
            })
        };
        match self.settlement.borrow().as_deref() {
            Some(settlement) => settlement.compute_cost(
                &charge.rule.limit,
                charge.cost,
                progress,
                is_past_client_timeout,
            ),
            None => (progress != Progress::Streaming).then_some(charge.cost),
        }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.settle(match self.progress.get() {
            Progress::Streaming => Progress::Abandoned,
            ended => ended,
        });
    }
}
