//! Passes a request's body to the limits that read it, and holds it until they have decided.

use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;

use super::Step;
use super::flow::{Flow, Stage, decide};
use crate::host::Side;
use crate::limit::{BodyUse, Phase};
use crate::request::BodyDemand;
use crate::worker::Parts;

/// A body that no limit reads by `body:` is held up to this size, which fits the smallest buffer that gateways use.
/// A larger one streams to the origin, and only its end waits for the decision.
const MAX_HELD_PARAMETER_BYTES: u64 = 16 << 10;
/// The shortest and longest pause between looks at whether an early response has ended.
const EARLY_RESPONSE_PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(250)];

impl Flow {
    pub(super) fn on_request_body(
        self: &Rc<Self>,
        parts: &Rc<Parts>,
        size: usize,
        is_last: bool,
    ) -> Step {
        let is_awaited = match (self.stage.get(), self.body_use()) {
            (Stage::HoldingBody, _) => true,
            (Stage::Forwarded, BodyUse::Watch) => false,
            (Stage::AdmittingBody, _) => return Step::Pause,
            _ => return Step::Continue,
        };
        let request = &self.request;
        let (Some(admission), Some(mut reader)) = (&self.admission, request.body_reader()) else {
            return Step::Continue;
        };
        let is_held = reader.demand == BodyDemand::HeldFields;
        let content_length = request.headers.number::<u64>("content-length");
        // While the body is paused, `size` counts all that Envoy buffers.
        let start = reader.held_size.min(size);
        let received_size = reader.received_size.saturating_add(size - start) as u64;
        if is_held && received_size.max(content_length.unwrap_or(0)) > reader.max_size as u64 {
            drop(reader);
            request.lose_body();
            let refusal = admission.refuse_large_body();
            return self.await_verdict(parts, async { Err(refusal) });
        }
        if start < size {
            reader.append(
                &request.headers,
                &request.envoy().body(request.stream, Side::Request, start..size),
            );
        }
        let is_paused = is_held || is_awaited && received_size <= MAX_HELD_PARAMETER_BYTES;
        reader.held_size = if is_paused { size } else { 0 };
        drop(reader);
        // Over HTTP/1, the end of the stream follows the chunk that completes the request for the origin.
        if is_last || !is_paused && Some(received_size) == content_length {
            self.end_body(parts)
        } else if is_paused {
            Step::Pause
        } else {
            Step::Continue
        }
    }

    pub(super) fn end_body(self: &Rc<Self>, parts: &Rc<Parts>) -> Step {
        if self.stage.get() == Stage::AdmittingBody {
            return Step::Pause;
        }
        let is_due = self.body_use() != BodyUse::Ignore && self.request.body_reader().is_some();
        let Some(admission) = self.admission.clone().filter(|_| is_due) else {
            return Step::Continue;
        };
        self.request.finish_body();
        let verdict = async move { admission.decide(Phase::Body).await };
        if self.stage.get() != Stage::HoldingBody {
            parts.runtime.spawn(verdict.map(drop));
            return Step::Continue;
        }
        self.stage.set(Stage::AdmittingBody);
        self.await_verdict(parts, verdict)
    }

    /// Once the origin's response has ended, Envoy discards the rest of the request and tells no filter.
    pub(super) async fn decide_if_body_is_lost(self: Rc<Self>, parts: Rc<Parts>) {
        let [mut pause, longest] = EARLY_RESPONSE_PAUSES;
        while self.stage.get() == Stage::HoldingBody {
            // Envoy knows this only from the response's last byte on.
            if self.request.property("response\0backend_latency").is_some() {
                self.request.lose_body();
                self.stage.set(Stage::AdmittingBody);
                let reply = decide(self.admission.as_ref(), Phase::Body).await.err();
                return parts.decided.borrow_mut().push_back((self, reply));
            }
            parts.runtime.sleep(pause).await;
            pause = longest.min(pause * 2);
        }
    }
}
