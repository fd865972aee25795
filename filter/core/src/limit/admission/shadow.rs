//! Decides shadow limits in the background, and gets their outcomes into the access log.

use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::Admission;
use crate::limit::charge::Charge;
use crate::limit::rule::Rule;
use crate::limit::ruling::{Entry, Outcome};
use crate::redis::Shard;
use crate::time::Instant;

/// How long after a shadow decision began a response may still wait for it.
const MAX_RESPONSE_WAIT: Duration = Duration::from_millis(50);

/// The shadow limits of one request.
#[derive(Default)]
pub struct Shadows {
    /// Those that have been decided.
    pub entries: Vec<Entry>,
    pending: Vec<PendingDecision>,
    /// The limits that would have stopped the request, sorted by name.
    denying_rules: Vec<Rc<Rule>>,
}

struct PendingDecision {
    shard: Rc<Shard>,
    deadline: Instant,
    /// Canceled when the decision has been logged.
    completion: oneshot::Receiver<()>,
}

impl Admission {
    /// Decides `entry` alone, so that it neither delays the request nor costs another limit.
    pub(super) fn start_shadow(self: &Rc<Self>, entry: Entry, label: String) {
        let (runtime, slot) = (self.request.runtime.clone(), entry.charge.subject.slot());
        let mut decision = Box::pin(self.clone().decide_shadow(entry, label));
        // A lease, a cached denial or a local counter decides at the first poll.
        if decision.as_mut().now_or_never().is_some() {
            return;
        }
        let (sender, completion) = oneshot::channel();
        let deadline = runtime.now() + MAX_RESPONSE_WAIT;
        let shard = self.limiter.client().map(|client| client.shard_of(slot));
        let awaited = shard.clone().filter(|shard| !shard.shadow_breaker.is_open());
        let pending = awaited.map(|shard| PendingDecision { shard, deadline, completion });
        self.shadows.borrow_mut().pending.extend(pending);
        self.request.runtime.spawn(async move {
            let (is_from_redis, now) = (decision.await, runtime.now());
            match shard {
                Some(shard) if !is_from_redis => shard.shadow_breaker.record_failure(now),
                Some(shard) if now <= deadline => shard.shadow_breaker.record_answer(),
                _ => {}
            }
            drop(sender);
        });
    }

    /// What the response must await so that the access log, which Envoy writes when the stream ends, has
    /// every shadow decision. `None` if none is pending on a shard that has lately answered in time.
    pub fn take_shadow_wait(&self) -> Option<LocalBoxFuture<'static, ()>> {
        let runtime = &self.request.runtime;
        let mut pending = std::mem::take(&mut self.shadows.borrow_mut().pending);
        pending.retain_mut(|decision| {
            decision.completion.try_recv().is_ok() && runtime.now() < decision.deadline
        });
        if pending.is_empty() {
            return None;
        }
        let runtime = runtime.clone();
        Some(Box::pin(async move {
            for PendingDecision { shard, deadline, completion } in pending {
                if runtime.timeout_at(deadline, completion).await.is_none() {
                    shard.shadow_breaker.record_failure(runtime.now());
                }
            }
        }))
    }

    /// Returns `false` if Redis failed, so that `on_failure` decided.
    async fn decide_shadow(self: Rc<Self>, mut entry: Entry, label: String) -> bool {
        let timeout = self.limiter.client().map_or(Duration::ZERO, |client| client.patience());
        self.limiter.decide(std::slice::from_mut(&mut entry), timeout).await;
        let (Charge { rule, subject, .. }, outcome) = (&entry.charge, entry.outcome());
        match outcome {
            Some(Outcome::Denied | Outcome::LocalDenied) => {
                self.note_shadowed(rule, || format!("would deny subject {subject} ({label})"));
            }
            Some(Outcome::FailedClosed) => rule.count(Outcome::FailedOpen),
            outcome => outcome.into_iter().for_each(|outcome| rule.count(outcome)),
        }
        self.log(Outcome::Allowed, []);
        self.limiter.sightings.note(&entry, &self.request.runtime, || label);
        self.shadows.borrow_mut().entries.push(entry);
        matches!(outcome, Some(Outcome::Allowed | Outcome::Denied))
    }

    pub(super) fn note_shadowed(&self, rule: &Rc<Rule>, describe: impl FnOnce() -> String) {
        rule.count(Outcome::Shadowed);
        let rules = &mut self.shadows.borrow_mut().denying_rules;
        rules.insert(rules.partition_point(|other| other.name() < rule.name()), rule.clone());
        self.log(Outcome::Shadowed, rules.iter().map(|rule| rule.name()));
        self.request
            .runtime
            .warn(rule.name(), || format!("The shadow limit {} {}", rule.name(), describe()));
    }
}
