//! A local counter that several plans share, by the rules of `lua/limit/plans.lua`.

use smallvec::SmallVec;

use super::counter::Counter;
use super::record::{Record, Records};
use crate::limit::charge::Charge;
use crate::limit::plan::{Plan, PlanTag};
use crate::limit::ruling::{Grant, Reading};
use crate::time::UnixTime;

const MAX_TRACKS: usize = 12;

pub struct Tracks<'a> {
    records: &'a mut Records,
    /// The track of the charge's plan.
    own: Counter,
    others: SmallVec<[Counter; 1]>,
    has_own_record: bool,
    now: u64,
}

impl<'a> Tracks<'a> {
    pub fn load(charge: &Charge, gateways: u64, records: &'a mut Records, now: UnixTime) -> Self {
        let find_current = |plan: &Plan| {
            records.iter().find(|record| record.is_current && record.track == plan.track)
        };
        let load_track = |plan: &Plan| {
            let load = |record: Option<Record>| Counter::load(charge, plan, gateways, record, now);
            if let Some(record) = find_current(plan) {
                return load(Some(*record));
            }
            let seeds =
                records.iter().map(|record| load(Some(Record { is_current: false, ..*record })));
            let fullest = seeds.max_by(|one, other| one.used().total_cmp(&other.used()));
            fullest.unwrap_or_else(|| load(None))
        };
        Self {
            own: load_track(&charge.plan),
            others: charge.other_plans().map(load_track).collect(),
            has_own_record: find_current(&charge.plan).is_some(),
            now: now.as_micros(),
            records,
        }
    }

    /// Returns the reading, and whether the charge was granted. A denial keeps the count for as long as its plan needs it.
    pub fn take(mut self, cost: u64, may_take: bool) -> (Reading, bool) {
        let (reading, is_granted) = self.own.take(may_take);
        if is_granted {
            self.others.iter_mut().for_each(|other| other.add_shared(cost as f64));
        }
        if is_granted || may_take && !self.has_own_record {
            self.save();
        }
        (reading, is_granted)
    }

    pub fn adjust(mut self, amount: f64, grant: Grant) {
        if amount >= 0.0 {
            self.own.add(amount);
            self.others.iter_mut().for_each(|other| other.add_shared(amount));
        } else if self.own.undo(-amount, grant.at, Some(grant.mark)) {
            self.others.iter_mut().for_each(|other| _ = other.undo(-amount, grant.at, None));
        }
        self.save();
    }

    pub fn grant(mut self, amount: f64) {
        self.others.iter_mut().chain([&mut self.own]).for_each(|track| track.grant(amount));
        self.records.iter_mut().for_each(|record| self.own.grant_stored(record, amount));
        self.save();
    }

    fn save(self) {
        let tag = self.records.first().map_or_else(PlanTag::default, |record| record.tag);
        let current: Records =
            [self.own].into_iter().chain(self.others).map(Counter::save).collect();
        self.records.retain(|record| {
            record.is_current = false;
            record.expires > self.now && current.iter().all(|other| other.track != record.track)
        });
        self.records.sort_by_key(|record| std::cmp::Reverse(record.expires));
        self.records.insert_many(0, current.into_iter().map(|record| Record { tag, ..record }));
        self.records.truncate(MAX_TRACKS);
    }
}
