//! A limit, prepared for the requests that it will judge.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

pub use super::plan::Plan;
use super::plan::{MIN_GRACE_PERIOD, PlanTag};
use super::ruling::Outcome;
use crate::config::{Algorithm, Config, Count, Limit, Mode, Rate};
use crate::matching::{Matcher, RuleIndex, Spelling};
use crate::runtime::{Metric, Runtime};
use crate::time::Instant;

/// The most tracks of the configuration that one request is charged to.
const MAX_TRACKED_PLANS: usize = 6;
/// Only the counters show the plans that the registry lacked when it was read, such as those of the first
/// release. A worker checks the counter of each of its first requests for them, and then one in each interval.
const INITIAL_PROBE_COUNT: u8 = 8;
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Rule {
    pub limit: Rc<Limit>,
    /// A hash of the name, the algorithm and the key.
    pub identity: u128,
    pub matcher: Matcher,
    pub except: RuleIndex<()>,
    /// A plan of `None` is unlimited.
    pub overrides: RuleIndex<Option<Plan>>,
    pub plan: Option<Plan>,
    /// The plans that count every request, whichever plan it has.
    pub tracked_plans: Vec<Plan>,
    pub reads_body: bool,
    pub dropped_lease_tokens: Metric,
    pub lost_adjustments: Metric,
    /// When its next use is to be recorded in the plan registry.
    pub next_registration_at: Cell<Instant>,
    mode: Mode,
    temporary: Cell<Option<(Temporary, Instant)>>,
    temporaries_so_far: Cell<u32>,
    /// Until then, counters may have plan records.
    shared_until: Cell<Instant>,
    next_probe_at: Cell<Instant>,
    probe_count: Cell<u8>,
    decisions: [Metric; Outcome::ALL.len()],
}

/// What an operator puts in place of a limit's settings for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Temporary {
    Shadow,
    Off,
    /// For every request, whatever `overrides` say.
    Amounts {
        rate: Option<Rate>,
        burst: Option<Count>,
        max: Option<Count>,
    },
}

impl Rule {
    pub fn new(runtime: &Runtime, config: &Config, limit: &Rc<Limit>) -> Self {
        let overrides = limit.overrides.iter().zip(1..).map(|(plan, number)| {
            (&plan.matches, Plan::new(limit, number, plan.rate, plan.burst, plan.max))
        });
        let counter = |name: &str| runtime.counter(format!("limit.{}.{name}", limit.name.0));
        let plan = Plan::new(limit, 0, limit.rate, limit.burst, limit.max);
        let plans: Vec<_> =
            plan.into_iter().chain(overrides.clone().filter_map(|(_, plan)| plan)).collect();
        let has_override_plan = plans.iter().any(|plan| plan.number != 0);
        Self {
            limit: limit.clone(),
            identity: identity(limit),
            matcher: Matcher::new(&limit.matches),
            except: RuleIndex::new(Spelling::Strict, limit.except.iter().map(|rule| (rule, ()))),
            overrides: RuleIndex::new(Spelling::Equivalent, overrides),
            plan,
            tracked_plans: select_tracked_plans(limit, plans),
            reads_body: limit.reads_body(),
            dropped_lease_tokens: counter("dropped_lease_tokens"),
            lost_adjustments: counter("lost_adjustments"),
            next_registration_at: Cell::default(),
            mode: config.mode.min(limit.mode),
            temporary: Cell::new(None),
            temporaries_so_far: Cell::new(0),
            shared_until: Cell::new(Instant::from_micros(if has_override_plan {
                u64::MAX
            } else {
                0
            })),
            next_probe_at: Cell::default(),
            probe_count: Cell::new(0),
            decisions: Outcome::ALL
                .map(|outcome| counter(&format!("outcome.{}.decisions", outcome.name()))),
        }
    }

    pub fn name(&self) -> &str {
        &self.limit.name.0
    }

    pub fn short_identity(&self) -> u32 {
        self.identity as u32
    }

    /// The limit's two bits in a Bloom filter of 31.
    pub fn mask(&self) -> u32 {
        1 << (self.short_identity() % 16) | 1 << (16 + self.short_identity() / 16 % 15)
    }

    pub fn algorithm(&self) -> Algorithm {
        self.limit.algorithm()
    }

    pub fn mode(&self, runtime: &Runtime) -> Mode {
        match self.temporary(runtime) {
            Some(Temporary::Shadow) => self.mode.min(Mode::Shadow),
            Some(Temporary::Off) => Mode::Off,
            _ => self.mode,
        }
    }

    /// The plan that an operator has put in place of all others, if any.
    pub fn temporary_plan(&self, runtime: &Runtime) -> Option<Option<Plan>> {
        let Temporary::Amounts { rate, burst, max } = self.temporary(runtime)? else { return None };
        let number = u32::MAX - self.temporaries_so_far.get();
        Some(Plan::new(&self.limit, number, rate, burst, max))
    }

    pub fn set_temporary(&self, temporary: Option<(Temporary, Instant)>) {
        if self.temporary.replace(temporary).unzip().0 != temporary.unzip().0 {
            self.temporaries_so_far.set((self.temporaries_so_far.get() + 1) % (1 << 31));
        }
        if let Some((Temporary::Amounts { rate, burst, max }, until)) = temporary {
            let plan = Plan::new(&self.limit, 0, rate, burst, max);
            let lifetime = plan.map(|plan| plan.max_lifetime(&self.limit)).unwrap_or_default();
            self.share_counters_until(until + lifetime.max(self.max_lifetime()));
        }
    }

    pub fn share_counters_until(&self, until: Instant) {
        self.shared_until.set(self.shared_until.get().max(until));
    }

    /// Whether the script must read a counter's plan record. Each call may use up a probe.
    pub fn needs_plan_record(&self, now: Instant) -> bool {
        if now < self.shared_until.get() {
            return true;
        }
        if now < self.next_probe_at.get() {
            return false;
        }
        self.probe_count.set(self.probe_count.get().saturating_add(1));
        if self.probe_count.get() >= INITIAL_PROBE_COUNT {
            self.next_probe_at.set(now + PROBE_INTERVAL);
        }
        true
    }

    /// The longest `max_lifetime` of the configured plans.
    pub fn max_lifetime(&self) -> Duration {
        let lifetimes = self.tracked_plans.iter().map(|plan| plan.max_lifetime(&self.limit));
        lifetimes.max().unwrap_or_default()
    }

    pub fn max_grace_period(&self) -> Duration {
        self.tracked_plans.iter().map(Plan::grace_period).max().unwrap_or(MIN_GRACE_PERIOD)
    }

    /// The longest `unit_lifetime` of the configured plans.
    pub fn max_unit_lifetime(&self) -> f64 {
        self.tracked_plans.iter().map(|plan| plan.unit_lifetime(&self.limit)).fold(0.0, f64::max)
    }

    /// The configured plan that `tag` names. After an edit, that is the override with the same amounts,
    /// or else the one at the same index.
    pub fn find_plan(&self, tag: PlanTag) -> Option<Plan> {
        let plans = || self.overrides.iter().flatten().copied();
        (plans().find(|plan| plan.tag() == tag))
            .or_else(|| plans().find(|plan| tag.number() != 0 && plan.tag().has_same_amounts(tag)))
            .or_else(|| plans().find(|plan| plan.number == tag.number()))
            .or(self.plan)
    }

    fn temporary(&self, runtime: &Runtime) -> Option<Temporary> {
        self.temporary.get().filter(|(_, until)| runtime.now() < *until).unzip().0
    }

    pub fn count(&self, outcome: Outcome) {
        self.decisions.get(outcome as usize).into_iter().for_each(Metric::increment);
    }
}

/// One plan for each track, with the track's largest capacity. Past the cap, the limit's own plan and the
/// slowest of each period come first.
fn select_tracked_plans(limit: &Limit, mut plans: Vec<Plan>) -> Vec<Plan> {
    let own_track = plans.first().filter(|plan| plan.number == 0).map(|plan| plan.track);
    plans.sort_by(|one, other| {
        let order = other.unit_lifetime(limit).total_cmp(&one.unit_lifetime(limit));
        order.then(one.track.cmp(&other.track)).then(other.capacity.cmp(&one.capacity))
    });
    plans.dedup_by_key(|plan| plan.track);
    let mut periods = BTreeSet::new();
    let mut ranked: Vec<_> = (plans.into_iter())
        .map(|plan| (Some(plan.track) != own_track, !periods.insert(plan.period.length()), plan))
        .collect();
    ranked.sort_by_key(|(is_override, is_repeated_period, _)| (*is_override, *is_repeated_period));
    ranked.into_iter().map(|(.., plan)| plan).take(MAX_TRACKED_PLANS).collect()
}

fn identity(limit: &Limit) -> u128 {
    let sources = limit.key.iter().map(|source| source.as_str());
    let key = sources.collect::<Vec<_>>().join("\n");
    let text = format!("{}\n{}\n{key}", limit.name.0, limit.algorithm() as u8);
    super::subject::digest(text.as_bytes())
}
