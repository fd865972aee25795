//! What one limit asks of one request.

use std::rc::Rc;

use super::plan::{Plan, is_bucket};
use super::rule::Rule;
use super::subject::{self, CounterId, Subject};
use crate::config::Algorithm;
use crate::request::Request;

#[derive(Clone)]
pub struct Charge {
    pub rule: Rc<Rule>,
    pub plan: Plan,
    pub subject: Subject,
    pub cost: u64,
    /// Tells this charge from all others, if it may be corrected later. Otherwise 0.
    pub serial: u64,
}

/// Charges with the same likeness get the same answer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Likeness {
    pub counter: CounterId,
    pub plan: u32,
    pub cost: u64,
}

impl Charge {
    pub fn counter(&self) -> CounterId {
        self.subject.counter(&self.rule)
    }

    pub fn likeness(&self) -> Likeness {
        Likeness { counter: self.counter(), plan: self.plan.number, cost: self.cost }
    }

    /// Whether Redis keeps each unit of it by name.
    pub fn keeps_members(&self) -> bool {
        matches!(self.rule.algorithm(), Algorithm::SlidingLog | Algorithm::Concurrency)
    }

    /// The most that the counter may stand at. For a leaky bucket, the queue and the request being served.
    pub fn capacity(&self) -> f64 {
        self.plan.capacity_for(&self.rule.limit, self.cost)
    }

    /// The plans whose tracks are charged beside this plan's. An override's bucket that refills faster in
    /// the same period is left out: it can start from this plan's track, which is never lower.
    pub fn other_plans(&self) -> impl Iterator<Item = &Plan> {
        let Self { rule, plan: own, .. } = self;
        let is_implied = move |plan: &Plan| {
            is_bucket(&rule.limit)
                && plan.period == own.period
                && plan.count > own.count
                && rule.plan.is_none_or(|default| default.track != plan.track)
        };
        rule.tracked_plans.iter().filter(move |plan| plan.track != own.track && !is_implied(plan))
    }

    pub fn label(&self, request: &Request) -> String {
        subject::label(&subject::parts(&self.rule, request).ok().flatten().unwrap_or_default())
    }
}
