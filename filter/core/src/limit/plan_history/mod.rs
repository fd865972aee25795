//! Detects changes of rate, by comparing a configuration with the one that the process had before, and
//! with the plans that other processes recorded in Redis.
//!
//! After a change, counters may hold counts of the former plans, and their TTLs may be too short for the new ones.

pub mod registry;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Limiter;
use super::plan::Plan;
use super::retention::Retention;
use super::rule::Rule;
use super::store::Store;
use crate::time::{Instant, micros};
use registry::{PlanSet, RegistryEntry};

/// How long other workers and gateways can go on using the former plans.
const ROLLOUT_TIME: Duration = Duration::from_secs(60);
/// The most limits kept from other configurations: former ones, and those of other listeners.
const MAX_OTHER_LIMITS: usize = 1024;
/// The pause before each read of the registry doubles from the first of these to the second.
const READ_DELAYS: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(2)];
const MAX_READ_ATTEMPTS: usize = 20;

thread_local! {
    /// Outlives a reload. It stays false on Envoy's main thread, which cannot reach Redis.
    static HAS_SERVED_REQUESTS: Cell<bool> = const { Cell::new(false) };
}

/// Shared by the workers of a process. Times are microseconds on its monotonic clock.
#[derive(Default, Serialize, Deserialize)]
struct History {
    /// By the limit's identity.
    limits: BTreeMap<u128, LimitHistory>,
    /// The retention pass that no worker has started yet.
    pending: Retention,
    /// A counter with too short a TTL starts no further pass before this.
    next_pass_at: u64,
}

#[derive(Serialize, Deserialize)]
struct LimitHistory {
    plans: PlanSet,
    max_lifetime: u64,
    /// Until then, counters may have tracks of former plans.
    shared_until: u64,
    /// Whether the plans that other processes recorded in Redis have been compared.
    is_registry_read: bool,
}

impl History {
    fn record_plans(&mut self, rule: &Rule, now: Instant) {
        let mut current = LimitHistory {
            plans: PlanSet::new(rule),
            max_lifetime: micros(rule.max_lifetime()),
            shared_until: 0,
            is_registry_read: false,
        };
        if let Some(former) = self.limits.get(&rule.identity) {
            current.shared_until = former.shared_until;
            current.is_registry_read = former.is_registry_read;
            if former.plans.tracks != current.plans.tracks {
                let lapses_at = now + ROLLOUT_TIME + Duration::from_micros(former.max_lifetime);
                current.shared_until = former.shared_until.max(lapses_at.as_micros());
            }
            self.pending.include_slower_plans(rule, &rule.tracked_plans, &former.plans);
        }
        self.limits.insert(rule.identity, current);
    }

    fn merge_registry_entries(&mut self, rule: &Rule, entries: &[RegistryEntry], now: Instant) {
        let limit = self.limits.get_mut(&rule.identity);
        let Some(limit) = limit.filter(|limit| !limit.is_registry_read) else { return };
        limit.is_registry_read = true;
        let tracks = PlanSet::new(rule).tracks;
        let (own, others): (Vec<_>, Vec<_>) =
            entries.iter().partition(|entry| entry.plans.tracks == tracks);
        for former in others {
            limit.shared_until = limit.shared_until.max((now + former.lifetime).as_micros());
            // If these plans were in use well after the former ones, their gateway has made the pass.
            if own.iter().all(|own| !own.is_checked || former.age <= own.age + ROLLOUT_TIME) {
                self.pending.include_slower_plans(rule, &rule.tracked_plans, &former.plans);
            }
        }
    }
}

impl Limiter {
    /// Records this configuration's plans, and starts the retention pass that they need, if any.
    pub(super) fn apply_plan_history(self: &Rc<Self>) {
        let is_registry_read = self.runtime.in_stream_callback(|| {
            let now = self.runtime.now();
            self.update_history(|history| {
                let mut others = std::mem::take(&mut history.limits);
                let identities = self.rules.iter().map(|rule| rule.identity);
                history.limits.extend(identities.filter_map(|id| others.remove_entry(&id)));
                history.limits.extend(others.into_iter().take(MAX_OTHER_LIMITS));
                self.rules.iter().for_each(|rule| history.record_plans(rule, now));
            });
            if HAS_SERVED_REQUESTS.get() {
                self.start_pending_retention();
            }
            self.share_former_counters()
        });
        if !is_registry_read && self.store.is_some() {
            self.runtime.spawn_after(READ_DELAYS[0], self.clone().read_registry());
        }
    }

    /// Tells each rule how long it may meet counters of other plans. Returns whether that includes the registry's.
    fn share_former_counters(&self) -> bool {
        let is_registry_read = self.update_history(|history| {
            let mut is_registry_read = true;
            for rule in self.rules.iter() {
                let Some(limit) = history.limits.get(&rule.identity) else { continue };
                rule.share_counters_until(Instant::from_micros(limit.shared_until));
                is_registry_read &= limit.is_registry_read;
            }
            is_registry_read
        });
        self.store.iter().for_each(|store| store.registry.is_read.set(is_registry_read));
        is_registry_read
    }

    /// Needs no request, since idle counters expire meanwhile. It also runs on Envoy's main thread, where
    /// every read fails, until a worker has succeeded.
    async fn read_registry(self: Rc<Self>) {
        let ([mut delay, max_delay], Some(store)) = (READ_DELAYS, &self.store) else { return };
        for _ in 0..MAX_READ_ATTEMPTS {
            if self.share_former_counters() {
                return;
            }
            if let Some(entries) = store.registry.read_entries().await {
                let now = self.runtime.now();
                self.update_history(|history| {
                    for rule in self.rules.iter() {
                        let entries = entries.get(&rule.identity).map_or(&[][..], Vec::as_slice);
                        history.merge_registry_entries(rule, entries, now);
                    }
                });
                self.share_former_counters();
                return self.start_pending_retention();
            }
            delay = max_delay.min(delay * 2);
            self.runtime.sleep(delay).await;
        }
        store.registry.is_read_overdue.set(true);
    }

    /// To be called when Redis has decided a request, since it may have been down when the process started.
    pub(super) fn retry_registry_read(self: &Rc<Self>, store: &Store) {
        if store.registry.is_read_overdue.take() {
            self.runtime.spawn(self.clone().read_registry());
        }
    }

    /// To be called for each decision.
    pub(super) fn note_request(self: &Rc<Self>) {
        if !HAS_SERVED_REQUESTS.replace(true) {
            self.start_pending_retention();
        }
    }

    /// For a counter whose TTL was too short for `plan`, which shows an edit that the registry did not.
    pub(super) fn note_short_ttl(self: &Rc<Self>, rule: &Rule, plan: &Plan) {
        let now = self.runtime.now().as_micros();
        let is_due = self.update_history(|history| {
            let is_due = now >= history.next_pass_at;
            if is_due {
                history.pending.include(rule, plan);
            }
            is_due
        });
        if is_due {
            self.start_pending_retention();
        }
    }

    /// Starts the retention pass that the runtime override of `rule` needs, if any.
    pub(super) fn note_temporary_plan(self: &Rc<Self>, rule: &Rule, plan: &Plan) {
        let former = PlanSet::new(rule);
        self.update_history(|history| {
            history.pending.include_slower_plans(rule, &[*plan], &former)
        });
        self.start_pending_retention();
    }

    fn start_pending_retention(self: &Rc<Self>) {
        let next_pass_at = (self.runtime.now() + ROLLOUT_TIME).as_micros();
        let retention = self.update_history(|history| {
            if !history.pending.is_empty() {
                history.next_pass_at = next_pass_at;
            }
            std::mem::take(&mut history.pending)
        });
        if !retention.is_empty() {
            self.runtime.spawn(self.clone().retain_counters(retention));
        }
    }

    /// Atomic. `change` may run more than once.
    fn update_history<T: Default>(&self, change: impl Fn(&mut History) -> T) -> T {
        let key = format!("weir.plans.1.{}", self.config.namespace);
        let result = self.runtime.update_shared(&key, |bytes| {
            let mut history = postcard::from_bytes(&bytes).unwrap_or_default();
            let result = change(&mut history);
            (postcard::to_allocvec(&history).ok().filter(|changed| *changed != bytes), result)
        });
        result.unwrap_or_default()
    }
}
