//! What an operator can ask of the limits and do to them.

use std::fmt;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use super::Limiter;
use super::charge::Charge;
use super::charge_builder::NoCharge;
use super::plan::PlanTag;
use super::rule::{Rule, Temporary};
use super::ruling::Reading;
use super::script::Verb;
use super::subject::{Part, Subject};
use crate::config::{Algorithm, Count, Mode, SourceKind};
use crate::matching::{Fit, Spelling};
use crate::redis::RedisError;
use crate::request::{Request, network_of};
use crate::time::Instant;

pub enum SubjectName {
    /// One for each part of the limit's key.
    Values(Vec<String>),
    /// The address that stood in for every value of the key.
    ClientIp(IpAddr),
    Id(Subject),
}

/// One subject's count under one limit.
pub struct Counter {
    charge: Charge,
    /// The same subject with its path as written, if that differs. It is charged too.
    verbatim_subject: Option<Subject>,
    is_plan_known: bool,
}

#[derive(Debug)]
pub struct Usage {
    /// The index in the limit's `overrides` of the plan that it was read by, and that plan's rate.
    pub override_index: Option<usize>,
    pub rate: String,
    pub capacity: u64,
    /// Negative after a grant.
    pub used: i64,
    pub until_full: Duration,
    /// How long until a request would pass, if one would not now.
    pub wait: Option<Duration>,
}

#[derive(Debug)]
pub enum OperateError {
    NoSuchLimit,
    Invalid(String),
    Redis(RedisError),
}

/// What one limit makes of a request.
#[derive(Debug)]
pub struct Explanation {
    pub limit: String,
    pub mode: Mode,
    /// The subject and its label, if the limit applies.
    pub subject: Option<(Subject, String)>,
    pub reason: String,
}

impl Counter {
    pub fn subject(&self) -> Subject {
        self.charge.subject
    }

    fn list_charges(&self) -> impl Iterator<Item = Charge> {
        let subjects = [self.charge.subject].into_iter().chain(self.verbatim_subject);
        subjects.map(|subject| Charge { subject, ..self.charge.clone() })
    }
}

impl fmt::Display for OperateError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoSuchLimit => formatter.write_str("no limit has that name"),
            Self::Invalid(reason) => formatter.write_str(reason),
            Self::Redis(error) => write!(formatter, "Redis: {error}"),
        }
    }
}

fn invalid(reason: impl ToString) -> OperateError {
    OperateError::Invalid(reason.to_string())
}

impl Limiter {
    /// A counter is read by the override with the index `plan`. Without one, it is read by the runtime
    /// override in force, or else by the plan of the subject's latest request.
    pub fn counter(
        &self,
        limit: &str,
        name: &SubjectName,
        plan: Option<usize>,
    ) -> Result<Counter, OperateError> {
        let rule = self.rule(limit)?;
        let fixed_plan = match plan.map(|index| rule.overrides.iter().nth(index)) {
            Some(None) => return Err(invalid("the limit has no such override")),
            Some(Some(None)) => return Err(invalid("that rate is unlimited, and counts nothing")),
            Some(Some(plan)) => *plan,
            None => rule.temporary_plan(&self.runtime).flatten(),
        };
        let plan = (fixed_plan.or(rule.plan).or(rule.tracked_plans.first().copied()))
            .ok_or_else(|| invalid("every rate of the limit is unlimited, and counts nothing"))?;
        let (subject, cost) = (self.subject(rule, name, false)?, rule.limit.cost.reserve.default.0);
        let charge = Charge { rule: rule.clone(), plan, subject, cost, serial: 0 };
        let verbatim_subject =
            Some(self.subject(rule, name, true)?).filter(|other| *other != subject);
        Ok(Counter { charge, verbatim_subject, is_plan_known: fixed_plan.is_some() })
    }

    /// Changes nothing that is stored. It tells `counter` the subject's plan.
    pub async fn usage(&self, counter: &mut Counter) -> Result<Usage, OperateError> {
        let Counter { charge, verbatim_subject, is_plan_known } = counter;
        let mut reading = self.inspect(charge).await?;
        if !std::mem::replace(is_plan_known, true)
            && let Some(plan) = charge.rule.find_plan(PlanTag(reading.mark))
            && plan.number != charge.plan.number
        {
            charge.plan = plan;
            reading = self.inspect(charge).await?;
        }
        if let Some(subject) = *verbatim_subject {
            let verbatim_reading = self.inspect(&Charge { subject, ..charge.clone() }).await?;
            if verbatim_reading.used > reading.used {
                reading = verbatim_reading;
            }
        }
        let index = (charge.plan.number as usize).checked_sub(1);
        Ok(Usage {
            override_index: index.filter(|index| *index < charge.rule.limit.overrides.len()),
            rate: describe_amount(charge),
            capacity: charge.capacity() as u64,
            used: reading.used,
            until_full: reading.until_full,
            wait: Some(reading.wait).filter(|wait| !wait.is_zero()),
        })
    }

    async fn inspect(&self, charge: &Charge) -> Result<Reading, OperateError> {
        let Some(store) = &self.store else { return Ok(self.local.inspect(charge)) };
        let answer = store.apply(Verb::Inspect, charge).await.map_err(OperateError::Redis)?;
        answer.readings.first().copied().ok_or(OperateError::Redis(RedisError::BadReply))
    }

    /// Other workers see it within a second.
    pub async fn reset(&self, counter: &Counter) -> Result<(), OperateError> {
        for charge in counter.list_charges() {
            self.apply(Verb::Reset, &charge).await?;
            self.local.reset(&charge);
        }
        Ok(())
    }

    /// Lets the subject spend `amount` more. A log and a leaky bucket can only be emptied by it.
    pub async fn grant(&self, counter: &Counter, amount: u64) -> Result<(), OperateError> {
        if counter.charge.rule.algorithm() == Algorithm::Concurrency {
            return Err(invalid("a concurrency limit has nothing to grant; override its `max`"));
        }
        if !(1..=Count::MAX).contains(&amount) {
            return Err(invalid("expected an amount from 1 to 10^15"));
        }
        for charge in counter.list_charges() {
            self.apply(Verb::Grant(amount), &charge).await?;
            if self.store.is_none() {
                self.local.grant(&charge, amount);
            }
        }
        Ok(())
    }

    /// Whether `set_override` would take it.
    pub fn check_override(&self, limit: &str, temporary: Temporary) -> Result<(), OperateError> {
        match (self.rule(limit)?, temporary) {
            (rule, Temporary::Amounts { rate, burst, max }) => {
                rule.limit.check_amounts(rate, burst, max).map_err(invalid)
            }
            _ => Ok(()),
        }
    }

    /// For this worker alone, until the given time.
    pub fn set_override(
        &self,
        limit: &str,
        temporary: Option<(Temporary, Instant)>,
    ) -> Result<(), OperateError> {
        temporary.map_or(Ok(()), |(temporary, _)| self.check_override(limit, temporary))?;
        self.rule(limit)?.set_temporary(temporary);
        Ok(())
    }

    /// Keeps existing counters for as long as the limit's runtime override needs them. For the one worker that set it.
    pub fn retain_for_override(self: &Rc<Self>, limit: &str) {
        if let Ok(rule) = self.rule(limit)
            && let Some(Some(plan)) = rule.temporary_plan(&self.runtime)
        {
            self.note_temporary_plan(rule, &plan);
        }
    }

    /// It charges nothing. A body must have been set on the request.
    pub fn explain(&self, request: &Request) -> Vec<Explanation> {
        let is_exempt = self.exempt.first(request).is_some();
        let explain = |rule: &Rc<Rule>| {
            let mode = rule.mode(&self.runtime);
            let charge = match rule.matcher.fit(request, Spelling::Equivalent) {
                Fit::No => Err(NoCharge::NoMatch),
                _ => Charge::of(rule, request),
            };
            let (subject, reason) = match charge {
                Err(NoCharge::NoMatch) => (None, "`match` does not fit".to_owned()),
                _ if is_exempt => (None, "the request is exempt".to_owned()),
                _ if mode == Mode::Off => (None, "the limit is off".to_owned()),
                Err(NoCharge::Excepted) => (None, "`except` fits".to_owned()),
                Err(NoCharge::Unlimited) => (None, "its rate is unlimited".to_owned()),
                Err(NoCharge::KeyMissing) => {
                    (None, "a value of the key is missing, and `on_missing` is skip".to_owned())
                }
                Err(NoCharge::Refused(refusal)) => {
                    (None, format!("refuses the request: it {refusal}"))
                }
                Ok(charge) => (Some((charge.subject, charge.label(request))), describe(&charge)),
            };
            Explanation { limit: rule.name().to_owned(), mode, subject, reason }
        };
        self.rules.iter().map(explain).collect()
    }

    fn rule(&self, name: &str) -> Result<&Rc<Rule>, OperateError> {
        self.rules.iter().find(|rule| rule.name() == name).ok_or(OperateError::NoSuchLimit)
    }

    fn subject(
        &self,
        rule: &Rule,
        name: &SubjectName,
        keeps_path: bool,
    ) -> Result<Subject, OperateError> {
        let key = &rule.limit.key;
        let network = |address| network_of(address, self.config.client_ip).to_string().into_bytes();
        let parts: Result<Vec<_>, _> = match name {
            SubjectName::Id(subject) => return Ok(*subject),
            SubjectName::ClientIp(address) => Ok(key
                .iter()
                .map(|_| Part { source: None, value: network(*address).into() })
                .collect()),
            SubjectName::Values(values) if values.len() == key.len() => (key.iter().zip(values))
                .map(|(source, text)| {
                    let value = match &source.kind {
                        SourceKind::ClientIp => network(
                            text.parse()
                                .map_err(|_| invalid("expected an IP address for client_ip"))?,
                        )
                        .into(),
                        SourceKind::Header(name) => {
                            crate::request::header_value(name, text.as_bytes())
                        }
                        SourceKind::Path | SourceKind::PathParameter(_) if keeps_path => {
                            text.as_bytes().into()
                        }
                        _ => rule.matcher.canonicalize_key_value(source, text).into(),
                    };
                    Ok(Part { source: Some(source), value })
                })
                .collect(),
            SubjectName::Values(_) => {
                let sources: Vec<_> = key.iter().map(|source| source.as_str()).collect();
                Err(invalid(format!(
                    "expected one value for each part of the key [{}]",
                    sources.join(", ")
                )))
            }
        };
        Ok(Subject::new(&parts?, rule.limit.ignore_case))
    }

    async fn apply(&self, verb: Verb, charge: &Charge) -> Result<(), OperateError> {
        if let Some(store) = &self.store {
            store.apply(verb, charge).await.map_err(OperateError::Redis)?;
        }
        self.denials.forget(charge.counter());
        Ok(())
    }
}

fn describe_amount(Charge { rule, plan, .. }: &Charge) -> String {
    match rule.algorithm() {
        Algorithm::Concurrency => format!("{} at once", plan.count),
        _ => crate::config::Rate::Per(plan.count, plan.period).to_string(),
    }
}

fn describe(charge @ Charge { rule, plan, cost, .. }: &Charge) -> String {
    let (number, amount) = (plan.number, describe_amount(charge));
    let source = match (number as usize).checked_sub(1) {
        None => String::new(),
        Some(index) if index < rule.limit.overrides.len() => format!(", by overrides[{index}]"),
        Some(_) => ", by a temporary override".to_owned(),
    };
    let when = if rule.limit.count.cache.is_some() { ", on a cache miss" } else { "" };
    format!("costs {cost} of {amount}{source}{when}")
}
