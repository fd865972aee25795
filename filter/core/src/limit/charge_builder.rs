//! Reads from a request its plan, subject and estimated cost under one limit.

use std::rc::Rc;
use std::time::Duration;

use super::charge::Charge;
use super::key_reading::KeyReading;
use super::refusal::Refusal;
use super::rule::{Plan, Rule};
use super::subject::{self, Subject};
use crate::config::{Source, SourceKind};
use crate::matching::{Fit, Spelling, get_body_pointer};
use crate::request::{BodyDemand, BodyError, Request, Value, remove_wrapper};

/// What [`measure_plan`] gives for no plan.
const UNLIMITED: (u64, u64) = (u64::MAX, u64::MAX);

/// Why a limit charges nothing for a request.
#[derive(Debug)]
pub enum NoCharge {
    NoMatch,
    Excepted,
    Unlimited,
    KeyMissing,
    Refused(Refusal),
}

impl Charge {
    /// For a request that the rule's `match` fits, as far as that is known without the body.
    pub fn of(rule: &Rc<Rule>, request: &Request) -> Result<Self, NoCharge> {
        Self::build(rule, KeyReading::Primary, request)
    }

    /// As [`Charge::of`], for the subject of `reading`.
    pub fn build(
        rule: &Rc<Rule>,
        reading: KeyReading,
        request: &Request,
    ) -> Result<Self, NoCharge> {
        if reading == KeyReading::Alias && !reading.is_distinct(rule, request) {
            return Err(NoCharge::KeyMissing);
        }
        let fit = match rule.reads_body || request.has_decoded_body() {
            true => rule.matcher.fit(request, Spelling::Equivalent),
            false => Fit::Yes,
        };
        if fit == Fit::No {
            return Err(NoCharge::NoMatch);
        }
        if rule.except.first(request).is_some() {
            return Err(NoCharge::Excepted);
        }
        if fit == Fit::Unclear && rule.limit.matches.reads_body() {
            check_body(request).map_err(NoCharge::Refused)?;
        }
        let plan =
            select_plan(rule, request).map_err(NoCharge::Refused)?.ok_or(NoCharge::Unlimited)?;
        let parts = subject::read_parts(rule, reading, request).map_err(NoCharge::Refused)?;
        let subject = Subject::new(&parts.ok_or(NoCharge::KeyMissing)?, rule.limit.ignore_case);
        let cost = estimate_cost(rule, request).map_err(NoCharge::Refused)?;
        if cost > plan.capacity {
            return Err(NoCharge::Refused(Refusal::TooCostly { cost, capacity: plan.capacity }));
        }
        let mut charge = Self { rule: rule.clone(), plan, subject, cost, serial: 0 };
        if charge.keeps_members() || rule.limit.settles() {
            charge.serial = request.runtime.next_serial();
        }
        Ok(charge)
    }
}

/// Returns whether `rule` must wait for the body of `request` to charge the subject of `reading`.
pub fn needs_body(rule: &Rule, reading: KeyReading, request: &Request) -> bool {
    let is_query = |source: &Source| matches!(source.kind, SourceKind::Query(_));
    let depends_on_parameters = || {
        request.is_exemption_pending.get()
            || reading == KeyReading::Alias && rule.limit.key.iter().any(is_query)
            || rule.limit.cost.reserve.from.iter().any(is_query)
            || rule.matcher.reads_parameters()
                && rule.matcher.fit(request, Spelling::Equivalent) == Fit::Unclear
            || rule.except.depends_on_parameters(request)
            || can_parameters_change_plan(rule, request)
    };
    request.has_body
        && (rule.reads_body && request.has_readable_body()
            || request.has_pending_parameters() && depends_on_parameters())
        && rule.except.first(request).is_none()
}

/// Returns false if [`select_plan`] gives the same rate whatever parameters the pending body has.
fn can_parameters_change_plan(rule: &Rule, request: &Request) -> bool {
    if !rule.overrides.depends_on_parameters(request) {
        return false;
    }
    // The plan is between these bounds.
    let (mut lower_bound, mut upper_bound) = (UNLIMITED, UNLIMITED);
    let (mut certain_plan, mut loosest_uncertain) = (rule.plan, None);
    for (fit, matcher, plan) in rule.overrides.list_matches(request) {
        let amounts = measure_plan(*plan);
        match matcher.fit(request, Spelling::Strict) {
            Fit::Yes => {
                certain_plan = *plan;
                break;
            }
            Fit::Unclear => loosest_uncertain = loosest_uncertain.max(Some(amounts)),
            Fit::No => {}
        }
        lower_bound = lower_bound.min(amounts);
        if fit == Fit::Yes {
            upper_bound = upper_bound.min(amounts);
        }
    }
    let certain = measure_plan(certain_plan);
    Some(lower_bound.min(certain)) < loosest_uncertain.max(Some(upper_bound.min(certain)))
}

/// Makes `request` extract from its body every field that `rule` reads.
pub fn expect_body(rule: &Rule, request: &Request, demand: BodyDemand, max_size: usize) {
    let list_key_pointers = || rule.limit.key.iter().filter_map(get_body_pointer);
    let own_pointers = Vec::from_iter(
        (list_key_pointers().chain(list_key_pointers().filter_map(|key| remove_wrapper(&key))))
            .chain(rule.limit.cost.reserve.from.iter().filter_map(get_body_pointer)),
    );
    let pointers = [
        &own_pointers,
        rule.matcher.body_pointers(),
        rule.except.body_pointers(),
        rule.overrides.body_pointers(),
    ];
    request.expect_body(demand, max_size, pointers.into_iter().flatten());
}

fn check_body(request: &Request) -> Result<(), Refusal> {
    Refusal::from_body_error(request).map_or(Ok(()), Err)
}

/// Returns `None` if the request is unlimited.
///
/// An override that only some origins would see as matching applies only if it is stricter than the alternatives.
fn select_plan(rule: &Rule, request: &Request) -> Result<Option<Plan>, Refusal> {
    if let Some(plan) = rule.temporary_plan(&request.runtime) {
        return Ok(plan);
    }
    let (mut certain_plan, mut strictest_plan) = (rule.plan, None);
    for (fit, matcher, plan) in rule.overrides.list_matches(request) {
        let strict_fit = matcher.fit(request, Spelling::Strict);
        if fit == Fit::Unclear && matcher.reads_body() {
            check_body(request)?;
        }
        match strict_fit {
            Fit::Yes => {
                certain_plan = *plan;
                break;
            }
            Fit::Unclear
                if request.get_body_error() != Some(BodyError::NeverReceived)
                    && !(matcher.reads_parameters() && request.has_pending_parameters()) =>
            {
                return Err(Refusal::Ambiguous("a value that selects its rate".to_owned()));
            }
            _ => strictest_plan = select_stricter_plan(strictest_plan, *plan),
        }
    }
    Ok(select_stricter_plan(certain_plan, strictest_plan))
}

/// Returns a value that orders plans by rate, then by capacity. `None` is unlimited.
fn measure_plan(plan: Option<Plan>) -> (u64, u64) {
    // The bits of positive floats have the order of their values.
    plan.map_or(UNLIMITED, |plan| (plan.accrued(Duration::from_secs(1)).to_bits(), plan.capacity))
}

fn select_stricter_plan(left: Option<Plan>, right: Option<Plan>) -> Option<Plan> {
    if measure_plan(right) < measure_plan(left) { right } else { left }
}

/// Returns the largest estimate. One that some origins ignore cannot lower the default.
fn estimate_cost(rule: &Rule, request: &Request) -> Result<u64, Refusal> {
    let reserve = &rule.limit.cost.reserve;
    let parse_cost = |value: Value| match value {
        // Python and Ruby allow `_` between digits.
        Value::One(text) => {
            amount(&Vec::from_iter(text.iter().copied().filter(|byte| *byte != b'_')))
        }
        _ => None,
    };
    let (mut largest_cost, mut has_literal_cost) = (0, false);
    for source in reserve.from.iter() {
        match rule.matcher.read_equivalent_value(request, source) {
            Value::Ambiguous => return Err(Refusal::Ambiguous(source.to_string())),
            Value::Oversized => return Err(Refusal::UnreadableField(source.to_string())),
            Value::Unreadable => check_body(request)?,
            value => largest_cost = largest_cost.max(parse_cost(value).unwrap_or(0)),
        }
        has_literal_cost |= parse_cost(rule.matcher.value(request, source)) > Some(0);
    }
    Ok(if has_literal_cost { largest_cost } else { largest_cost.max(reserve.default.0) })
}

/// A number that is not negative, rounded up.
pub fn amount(text: &[u8]) -> Option<u64> {
    let number: f64 = str::from_utf8(text).ok()?.trim().parse().ok()?;
    (number >= 0.0).then(|| number.ceil() as u64)
}
