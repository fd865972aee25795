//! One request's way through the filter: limits, then the cache, then the origin, and back.

use std::cell::Cell;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::Step;
use crate::cache::{Transaction, Verdict};
use crate::host::StreamId;
use crate::http::{Headers, Reply};
use crate::limit::{Admission, BodyUse, Phase};
use crate::request::Request;
use crate::worker::{Parts, Resolution};

/// The limits that count only what reaches the origin.
#[derive(Clone)]
pub struct OriginGate(Option<Rc<Admission>>);

impl OriginGate {
    /// Charges them for this request, once however often it is called.
    pub async fn pass(&self) -> Result<(), Reply> {
        decide(self.0.as_ref(), Phase::Origin).await
    }

    /// A gate for a background refresh that this request starts.
    pub fn copy_for_refresh(&self) -> Self {
        Self(self.0.as_deref().map(Admission::copy_for_refresh))
    }

    /// Settles the refresh's charges from the response that it fetched.
    pub fn settle_refresh(&self, status: u16, headers: &Headers, body: &[u8]) {
        if let Some(admission) = &self.0 {
            admission.settle_from_cache(b"GET", status, headers, body);
        }
    }
}

/// The part of an exchange that a waiting task shares.
pub(crate) struct Flow {
    pub(super) request: Rc<Request>,
    pub(super) admission: Option<Rc<Admission>>,
    pub(super) transaction: Option<Transaction>,
    pub(super) stage: Cell<Stage>,
    /// Whether the origin answered before the body was admitted, and with nothing but headers.
    held_response: Cell<Option<bool>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    AdmittingHeaders,
    /// Envoy shows a filter the body only once the headers have gone on.
    HoldingBody,
    AdmittingBody,
    Forwarded,
    /// Answered by Weir or by Envoy, or gone. Resuming or answering it now would crash Envoy.
    Over,
}

pub(super) async fn decide(admission: Option<&Rc<Admission>>, phase: Phase) -> Result<(), Reply> {
    match admission {
        Some(admission) => admission.decide(phase).await,
        None => Ok(()),
    }
}

impl Flow {
    pub(super) fn new(
        request: Rc<Request>,
        admission: Option<Rc<Admission>>,
        transaction: Option<Transaction>,
    ) -> Rc<Self> {
        Rc::new(Self {
            request,
            admission,
            transaction,
            stage: Cell::new(Stage::AdmittingHeaders),
            held_response: Cell::new(None),
        })
    }

    /// `Err` is Weir's own answer, be it a refusal or a cached response.
    pub(super) async fn admit(self: Rc<Self>) -> Result<(), Reply> {
        decide(self.admission.as_ref(), Phase::Headers).await?;
        let gate = OriginGate(self.admission.clone());
        if let Some(transaction) =
            self.transaction.as_ref().filter(|_| self.stage.get() != Stage::Over)
            && let Verdict::Reply(reply) = transaction.look_up(&gate).await
        {
            if let Some(shadow_wait) = self.take_shadow_wait() {
                shadow_wait.await;
            }
            return Err(reply);
        }
        if self.stage.get() == Stage::Over { Ok(()) } else { gate.pass().await }
    }

    /// For a request that was gathered.
    pub(crate) fn admit_paused(self: Rc<Self>, parts: &Rc<Parts>) {
        if self.stage.get() != Stage::Over
            && let Some(verdict) = self.start(parts, self.clone().admit())
        {
            parts.decided.borrow_mut().push_back((self, verdict.err()));
        }
    }

    /// Most verdicts need no wait, and then the stream is never paused.
    pub(super) fn await_verdict(
        self: &Rc<Self>,
        parts: &Rc<Parts>,
        verdict: impl Future<Output = Result<(), Reply>> + 'static,
    ) -> Step {
        let Some(verdict) = self.start(parts, verdict) else { return Step::Pause };
        if self.held_response.get().is_none() {
            return self.conclude(verdict.err()).map_or(Step::Continue, Step::Reply);
        }
        // A held response can only be resumed from outside this callback.
        parts.decided.borrow_mut().push_back((self.clone(), verdict.err()));
        parts.runtime.wake_soon();
        Step::Pause
    }

    /// `None` if the verdict must wait. It then goes on as a task.
    fn start(
        self: &Rc<Self>,
        parts: &Rc<Parts>,
        verdict: impl Future<Output = Result<(), Reply>> + 'static,
    ) -> Option<Result<(), Reply>> {
        let mut verdict = Box::pin(verdict);
        if let Some(verdict) = verdict.as_mut().now_or_never() {
            return Some(verdict);
        }
        let (flow, shared) = (self.clone(), parts.clone());
        parts.runtime.spawn(async move {
            let reply = verdict.await.err();
            shared.decided.borrow_mut().push_back((flow, reply));
        });
        None
    }

    fn conclude(&self, reply: Option<Reply>) -> Option<Reply> {
        let holds_body =
            self.stage.get() == Stage::AdmittingHeaders && self.body_use() == BodyUse::Hold;
        self.stage.set(match reply {
            Some(_) => Stage::Over,
            None if holds_body => Stage::HoldingBody,
            None => Stage::Forwarded,
        });
        match reply {
            Some(reply) => Some(self.with_limit_headers(reply)),
            None => {
                self.admission.iter().for_each(|admission| admission.on_forward());
                None
            }
        }
    }

    pub(crate) fn resolve(&self, reply: Option<Reply>) -> Option<(StreamId, Resolution)> {
        // Envoy can put its own error in place of a held response without telling any filter.
        if self.held_response.get().is_some() && !self.request.response_is_origins() {
            self.stage.set(Stage::Over);
        }
        let resume = |request, response| Resolution::Resume { request, response };
        let resolution = match self.stage.get() {
            Stage::Over => return None,
            Stage::Forwarded => resume(false, true),
            _ => match (self.conclude(reply), self.held_response.take()) {
                (Some(reply), _) => Resolution::Reply(reply),
                (None, None) => resume(true, false),
                (None, Some(is_last)) => match self.on_response_headers(is_last) {
                    Step::Reply(reply) => Resolution::Reply(reply),
                    _ => resume(true, true),
                },
            },
        };
        Some((self.request.stream, resolution))
    }

    /// See [`Admission::take_shadow_wait`].
    pub(super) fn take_shadow_wait(&self) -> Option<LocalBoxFuture<'static, ()>> {
        self.admission.as_ref()?.take_shadow_wait()
    }

    pub(super) fn body_use(&self) -> BodyUse {
        self.admission.as_ref().map_or(BodyUse::Ignore, |admission| admission.body_use())
    }

    pub(super) fn on_response_headers(&self, is_last: bool) -> Step {
        match self.stage.get() {
            Stage::Forwarded => {}
            Stage::HoldingBody | Stage::AdmittingBody if self.request.response_is_origins() => {
                self.held_response.set(Some(is_last));
                return Step::Pause;
            }
            _ => {
                self.stage.set(Stage::Over);
                self.transaction.iter().for_each(Transaction::on_reply_headers);
                return Step::Continue;
            }
        }
        // The cache goes first: it may substitute a stale response, and must not store the limits' headers.
        if let Some(Step::Reply(reply)) =
            self.transaction.as_ref().map(|transaction| transaction.on_response_headers(is_last))
        {
            self.stage.set(Stage::Over);
            return Step::Reply(self.with_limit_headers(reply));
        }
        self.admission.iter().for_each(|admission| admission.on_response_headers(is_last));
        Step::Continue
    }

    fn with_limit_headers(&self, mut reply: Reply) -> Reply {
        if let Some(admission) = &self.admission {
            admission.on_reply(&mut reply);
        }
        reply
    }
}
