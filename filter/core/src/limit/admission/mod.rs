//! The limits' part in one request: its decisions, and their correction by the response.

mod response;
mod settlement;
mod shadow;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use smallvec::SmallVec;

use super::Limiter;
use super::charge::Charge;
use super::charge_builder::{NoCharge, needs_body};
use super::denial_reply;
use super::key_reading::KeyReading;
use super::refusal::Refusal;
use super::rule::Rule;
use super::ruling::{Entry, Outcome, Ruling};
use crate::config::Mode;
use crate::http::Reply;
use crate::request::Request;
use crate::time::Instant;
use settlement::{Progress, Settlement};
use shadow::Shadows;

/// The most requests that leaky buckets hold back on one worker.
const MAX_DELAYED: usize = 20_000;
/// Envoy's timers are no finer than this.
const LEAST_DELAY: Duration = Duration::from_millis(1);

/// When a limit is asked. A request passes these in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Headers,
    /// The cache has no answer.
    Origin,
    Body,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BodyUse {
    Ignore,
    /// Only shadow limits read it, so it may pass meanwhile.
    Watch,
    Hold,
}

/// A limit whose `match` fits.
#[derive(Clone)]
pub(super) struct Candidate {
    rule: Rc<Rule>,
    is_shadow: bool,
    reading: KeyReading,
    /// `None` once it has been asked.
    phase: Cell<Option<Phase>>,
}

type Entries = SmallVec<[Entry; 1]>;

/// Dropped when the stream has ended, and with it any decision still on its way.
pub struct Admission {
    limiter: Rc<Limiter>,
    request: Rc<Request>,
    candidates: SmallVec<[Candidate; 2]>,
    entries: RefCell<Entries>,
    shadows: RefCell<Shadows>,
    /// What is left of the timeout.
    patience: Cell<Duration>,
    /// Asking again about the origin gets the same answer.
    origin_refusal: OnceCell<Box<Reply>>,
    /// When the request went to the origin. Set only if a limit settles.
    forwarded_at: Cell<Option<Instant>>,
    /// `None` until the response's headers arrive, or if no limit settles.
    settlement: RefCell<Option<Box<Settlement>>>,
    progress: Cell<Progress>,
    /// The gravest outcome so far.
    logged: Cell<Option<Outcome>>,
}

impl Candidate {
    pub fn new(rule: &Rc<Rule>, mode: Mode, reading: KeyReading, request: &Request) -> Self {
        let phase = match rule.limit.count.cache {
            _ if needs_body(rule, reading, request) => Phase::Body,
            Some(_) => Phase::Origin,
            None => Phase::Headers,
        };
        let (rule, phase) = (rule.clone(), Cell::new(Some(phase)));
        Self { rule, is_shadow: mode == Mode::Shadow, reading, phase }
    }
}

impl Admission {
    pub(super) fn new(
        limiter: &Rc<Limiter>,
        request: &Rc<Request>,
        candidates: SmallVec<[Candidate; 2]>,
    ) -> Rc<Self> {
        Rc::new(Self {
            limiter: limiter.clone(),
            request: request.clone(),
            candidates,
            entries: RefCell::default(),
            shadows: RefCell::default(),
            patience: Cell::new(
                limiter.client().map_or(Duration::ZERO, |client| client.patience()),
            ),
            origin_refusal: OnceCell::new(),
            forwarded_at: Cell::new(None),
            settlement: RefCell::default(),
            progress: Cell::new(Progress::Streaming),
            logged: Cell::new(None),
        })
    }

    pub async fn decide(self: &Rc<Self>, phase: Phase) -> Result<(), Reply> {
        if self.due(phase).next().is_none() {
            return self.origin_refusal.get().map_or(Ok(()), |reply| Err((**reply).clone()));
        }
        let (mut entries, mut shadows) = (Entries::new(), Vec::new());
        let mut verdict = self.charges(phase, &mut entries, &mut shadows);
        if verdict.is_ok() && !entries.is_empty() {
            verdict = self.enforce(entries).await;
        }
        match &verdict {
            Ok(()) => {
                shadows.into_iter().for_each(|(entry, label)| self.start_shadow(entry, label))
            }
            Err(reply) if phase == Phase::Origin => {
                drop(self.origin_refusal.set(Box::new(reply.clone())))
            }
            Err(_) => {}
        }
        verdict
    }

    /// The limits that count only origin requests, for a background refresh that this request starts.
    /// They are settled from the refresh's response, and not from the hit that the client gets.
    pub fn copy_for_refresh(&self) -> Rc<Self> {
        let admission =
            Self::new(&self.limiter, &self.request, self.due(Phase::Origin).cloned().collect());
        admission.logged.set(self.logged.get());
        admission
    }

    pub fn body_use(&self) -> BodyUse {
        let uses = self
            .due(Phase::Body)
            .map(|candidate| if candidate.is_shadow { BodyUse::Watch } else { BodyUse::Hold });
        uses.max().unwrap_or(BodyUse::Ignore)
    }

    pub fn refuse_large_body(&self) -> Reply {
        let refusal = Refusal::BodyTooLarge(self.limiter.config.max_request_body.0);
        let mut limit = "";
        for candidate in self.due(Phase::Body).filter(|candidate| candidate.rule.reads_body) {
            candidate.phase.set(None);
            self.note_refusal(candidate, &refusal);
            if !candidate.is_shadow {
                limit = candidate.rule.name();
            }
        }
        denial_reply::build_rejection(&refusal, limit, &self.request.headers)
    }

    fn due(&self, phase: Phase) -> impl Iterator<Item = &Candidate> {
        self.candidates.iter().filter(move |candidate| candidate.phase.get() == Some(phase))
    }

    fn charges(
        &self,
        phase: Phase,
        entries: &mut Entries,
        shadows: &mut Vec<(Entry, String)>,
    ) -> Result<(), Reply> {
        for candidate in self.due(phase) {
            candidate.phase.set(None);
            // An exemption by method is known only once a form's `_method` is.
            if phase == Phase::Body && self.limiter.is_exempt(&self.request) {
                continue;
            }
            match Charge::build(&candidate.rule, candidate.reading, &self.request) {
                Ok(charge) if candidate.is_shadow => {
                    // The stream may be gone by the time that Redis answers.
                    let label = charge.label(&self.request);
                    shadows.push((Entry::new(charge), label));
                }
                Ok(charge) => entries.push(Entry::new(charge)),
                Err(NoCharge::Refused(refusal)) => {
                    self.note_refusal(candidate, &refusal);
                    if !candidate.is_shadow {
                        let (name, headers) = (candidate.rule.name(), &self.request.headers);
                        return Err(denial_reply::build_rejection(&refusal, name, headers));
                    }
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    async fn enforce(&self, mut entries: Entries) -> Result<(), Reply> {
        let (limiter, runtime, patience) =
            (&self.limiter, &self.request.runtime, self.patience.get());
        let more_follow =
            self.candidates.iter().any(|other| !other.is_shadow && other.phase.get().is_some());
        let began = runtime.now();
        // A sick shard must leave time for the phases after this one.
        let mut is_admitted = limiter
            .decide(&mut entries, if more_follow { patience * 4 / 5 } else { patience })
            .await;
        self.patience.set(patience.saturating_sub(runtime.now() - began));

        let delay = entries.iter().map(Entry::delay).max().filter(|delay| *delay >= LEAST_DELAY);
        if let Some(delay) = delay.filter(|_| limiter.delayed.get() >= MAX_DELAYED) {
            is_admitted = false;
            for entry in &mut entries {
                let queues = !entry.delay().is_zero();
                limiter.refund(entry);
                if queues {
                    entry.ruling = Ruling::Blocked { retry_at: runtime.now() + delay };
                }
            }
        }
        self.report(&entries, is_admitted);
        let verdict = if is_admitted {
            Ok(())
        } else {
            Err(denial_reply::build_denial(&entries, &self.request.headers, runtime.now()))
        };
        self.entries.borrow_mut().extend(entries);

        if let Some(delay) = delay.filter(|_| is_admitted) {
            limiter.delayed.set(limiter.delayed.get() + 1);
            runtime.sleep(delay).await;
            limiter.delayed.set(limiter.delayed.get() - 1);
        }
        verdict
    }

    fn report(&self, entries: &[Entry], is_admitted: bool) {
        let counts = |entry: &&Entry| {
            is_admitted || entry.stops_request() || entry.ruling == Ruling::FailedOpen
        };
        // A limit has one entry for each of its subjects, and makes one decision.
        let list_decisions = || {
            let is_same = |one: &Entry, other: &Entry| {
                Rc::ptr_eq(&one.charge.rule, &other.charge.rule) && one.outcome() == other.outcome()
            };
            entries.chunk_by(is_same).filter_map(<[Entry]>::first)
        };
        for entry in list_decisions().filter(counts) {
            entry.outcome().into_iter().for_each(|outcome| entry.charge.rule.count(outcome));
            self.limiter
                .sightings
                .note(entry, &self.request.runtime, || entry.charge.label(&self.request));
        }
        if let Some(gravest) = entries.iter().filter_map(Entry::outcome).max() {
            let named = list_decisions()
                .filter(|entry| gravest != Outcome::Allowed && entry.outcome() == Some(gravest));
            self.log(gravest, named.map(|entry| entry.charge.rule.name()));
        }
    }

    fn note_refusal(&self, Candidate { rule, is_shadow, .. }: &Candidate, refusal: &Refusal) {
        if *is_shadow {
            self.note_shadowed(rule, || format!("would refuse a request: it {refusal}"));
        } else {
            rule.count(Outcome::Refused);
            self.log(Outcome::Refused, [rule.name()]);
        }
    }

    /// Writes `<outcome>:<limit>,<limit>` to the filter state, unless something graver is there.
    fn log<'a>(&self, outcome: Outcome, limits: impl IntoIterator<Item = &'a str>) {
        // Shadow limits are decided one by one, and each adds its name.
        let is_repeat = self.logged.get() == Some(outcome) && outcome != Outcome::Shadowed;
        if is_repeat || self.logged.get() > Some(outcome) {
            return;
        }
        self.logged.set(Some(outcome));
        let mut text = SmallVec::<[u8; 64]>::from_slice(outcome.name().as_bytes());
        for (index, limit) in limits.into_iter().enumerate() {
            text.push(if index == 0 { b':' } else { b',' });
            text.extend_from_slice(limit.as_bytes());
        }
        self.request.envoy().set_filter_state(self.request.stream, "weir.limit", &text);
    }
}
