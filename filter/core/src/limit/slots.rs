//! Renews the concurrency slots of requests that outlast them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::Limiter;
use super::charge::Charge;
use super::ruling::{Entry, Grant, Keeper, Ruling};
use super::script::Verb;
use crate::config::Algorithm;
use crate::time::Instant;

/// A quarter of the shortest `slot_ttl`.
const ROUND: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Slots {
    /// By the charge's serial.
    held: RefCell<BTreeMap<u64, Slot>>,
    is_renewing: Cell<bool>,
}

struct Slot {
    charge: Charge,
    grant: Grant,
    due: Instant,
}

impl Slots {
    /// Returns the slot's grant as last renewed.
    pub fn remove(&self, serial: u64) -> Option<Grant> {
        self.held.borrow_mut().remove(&serial).map(|slot| slot.grant)
    }
}

fn next_due(charge: &Charge, now: Instant) -> Instant {
    now + charge.plan.period.length() / 4
}

impl Limiter {
    pub(super) fn keep_slot(self: &Rc<Self>, Entry { charge, ruling, .. }: &Entry) {
        let (Algorithm::Concurrency, Ruling::Granted(grant)) = (charge.rule.algorithm(), *ruling)
        else {
            return;
        };
        let slot =
            Slot { charge: charge.clone(), grant, due: next_due(charge, self.runtime.now()) };
        self.slots.held.borrow_mut().insert(charge.serial, slot);
        if !self.slots.is_renewing.replace(true) {
            self.runtime.spawn(self.clone().renew_while_held());
        }
    }

    async fn renew_while_held(self: Rc<Self>) {
        while !self.slots.held.borrow().is_empty() {
            self.runtime.sleep(ROUND).await;
            let now = self.runtime.now();
            for slot in self.slots.held.borrow_mut().values_mut().filter(|slot| slot.due <= now) {
                slot.due = next_due(&slot.charge, now);
                if slot.grant.keeper == Keeper::Redis {
                    self.runtime.spawn(self.clone().renew(slot.charge.clone(), slot.grant));
                } else {
                    slot.grant = self.local.renew_slot(&slot.charge, slot.grant);
                }
            }
        }
        self.slots.is_renewing.set(false);
    }

    async fn renew(self: Rc<Self>, charge: Charge, grant: Grant) {
        let Some(store) = &self.store else { return };
        // A failure is counted, and the next renewal is due long before the slot ends.
        let _ =
            store.apply(Verb::Adjust { amount: 1, at: grant.at, mark: 0, once: 0 }, &charge).await;
        if !self.slots.held.borrow().contains_key(&charge.serial) {
            // The renewal may have overtaken the release.
            drop(store.adjust(&charge, grant, -1));
        }
    }
}
