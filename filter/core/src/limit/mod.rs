//! Rate limits.
//!
//! A [`Limiter`] holds a worker's rules. For each request, an [`Admission`] turns the rules that
//! match into charges, has them decided, and corrects them once the response is known.

mod admission;
mod calendar;
mod charge;
mod charge_builder;
mod decide;
mod denial_reply;
mod denials;
mod headers;
mod key_reading;
mod lease;
mod local;
mod meter;
mod operate;
mod plan;
mod plan_history;
mod preflight;
mod refusal;
mod retention;
mod rule;
mod ruling;
mod script;
mod sightings;
mod slots;
mod store;
mod subject;

use std::cell::Cell;
use std::rc::Rc;

use smallvec::SmallVec;

use crate::config::{Config, Mode};
use crate::matching::{RuleIndex, Spelling};
use crate::redis::Client;
use crate::request::{BodyDemand, Request};
use crate::runtime::Runtime;
use admission::Candidate;
pub use admission::{Admission, BodyUse, Phase};
use denials::Denials;
use key_reading::KeyReading;
use local::Local;
pub use operate::{Counter, Explanation, OperateError, SubjectName, Usage};
pub use preflight::PreflightGuard;
use preflight::PreflightSuspects;
use rule::Rule;
pub use rule::Temporary;
pub use sightings::Sighting;
use sightings::Sightings;
use slots::Slots;
use store::Store;
pub use subject::Subject;

pub struct Limiter {
    runtime: Rc<Runtime>,
    config: Rc<Config>,
    rules: RuleIndex<Rc<Rule>>,
    exempt: RuleIndex<()>,
    /// `None` with `redis: none`.
    store: Option<Rc<Store>>,
    local: Local,
    denials: Denials,
    slots: Slots,
    sightings: Sightings,
    preflight_suspects: PreflightSuspects,
    /// Requests that a leaky bucket is holding back.
    delayed: Cell<usize>,
}

impl Limiter {
    pub fn new(runtime: &Rc<Runtime>, config: &Rc<Config>) -> Rc<Self> {
        let rules = config
            .limits
            .iter()
            .map(|limit| (&limit.matches, Rc::new(Rule::new(runtime, config, limit))));
        let limiter = Rc::new(Self {
            runtime: runtime.clone(),
            config: config.clone(),
            rules: RuleIndex::new(Spelling::Equivalent, rules),
            exempt: RuleIndex::new(Spelling::Strict, config.exempt.iter().map(|rule| (rule, ()))),
            store: config.redis.as_ref().map(|redis| Store::new(runtime, &config.namespace, redis)),
            local: Local::new(runtime, config),
            denials: Denials::new(runtime),
            slots: Slots::default(),
            sightings: Sightings::default(),
            preflight_suspects: PreflightSuspects::default(),
            delayed: Cell::new(0),
        });
        limiter.apply_plan_history();
        limiter
    }

    /// `None` when no limit concerns the request.
    pub fn begin(self: &Rc<Self>, request: &Rc<Request>) -> Option<Rc<Admission>> {
        let (mut rules, is_preflight) = (SmallVec::<[_; 2]>::new(), request.is_preflight());
        for (_, rule) in self.rules.fitting(request) {
            let mode = rule.mode(&self.runtime);
            if mode == Mode::Off {
                continue;
            }
            if is_preflight && !preflight::counts_preflights(rule) {
                let is_counted = self.suspects_preflight(rule, request);
                rules.extend(is_counted.then_some((rule, mode, KeyReading::Preflight)));
                continue;
            }
            rules.push((rule, mode, KeyReading::Primary));
            for reading in KeyReading::SECONDARY {
                if reading.is_distinct(rule, request) {
                    rules.push((rule, mode, reading));
                }
            }
        }
        if rules.is_empty() || self.is_exempt(request) {
            return None;
        }
        if request.has_body {
            self.expect_body(request, &rules);
        }
        let candidates = (rules.into_iter())
            .map(|(rule, mode, reading)| Candidate::new(rule, mode, reading, request));
        Some(Admission::new(self, request, candidates.collect()))
    }

    /// Tells `request` what `rules` need of its body.
    fn expect_body(&self, request: &Request, rules: &[(&Rc<Rule>, Mode, KeyReading)]) {
        let max_size = self.config.max_request_body.0;
        if request.has_pending_parameters() && self.exempt.depends_on_parameters(request) {
            request.is_exemption_pending.set(true);
            request.expect_body(
                BodyDemand::Parameters,
                max_size,
                self.exempt.body_pointers().iter(),
            );
        }
        for (rule, mode, _) in rules
            .iter()
            .filter(|(rule, _, reading)| charge_builder::needs_body(rule, *reading, request))
        {
            let demand = match rule.reads_body {
                true if *mode == Mode::Enforce && !request.is_exemption_pending.get() => {
                    BodyDemand::HeldFields
                }
                true => BodyDemand::Fields,
                false => BodyDemand::Parameters,
            };
            charge_builder::expect_body(rule, request, demand, max_size);
        }
    }

    /// Decodes `body` for every limit, so that [`Limiter::explain`] can read it.
    pub fn set_body(&self, request: &Request, body: &[u8]) {
        let rules =
            Vec::from_iter(self.rules.iter().map(|rule| (rule, Mode::Shadow, KeyReading::Alias)));
        self.expect_body(request, &rules);
        if let Some(mut reader) = request.body_reader() {
            reader.append(&request.headers, body);
        }
        request.finish_body();
    }

    fn is_exempt(&self, request: &Request) -> bool {
        self.exempt.first(request).is_some()
    }

    pub fn client(&self) -> Option<&Rc<Client>> {
        self.store.as_ref().map(|store| &store.client)
    }
}
