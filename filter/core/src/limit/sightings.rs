//! A sample of the subjects that limits see, from which the busiest are found.

use std::cell::OnceCell;

use super::ruling::Entry;
use super::{Limiter, Subject};
use crate::runtime::{Runtime, Sampler};

pub struct Sighting<'a> {
    pub limit: &'a str,
    pub subject: Subject,
    /// The key's values, without what may be a credential.
    pub label: String,
    pub is_denied: bool,
    /// How many decisions this one stands for.
    pub weight: u32,
}

type Observer = Box<dyn Fn(Sighting)>;

#[derive(Default)]
pub struct Sightings {
    observer: OnceCell<Observer>,
    sampler: Sampler,
}

impl Limiter {
    pub fn observe_subjects(&self, observer: impl Fn(Sighting) + 'static) {
        let _ = self.sightings.observer.set(Box::new(observer));
    }
}

impl Sightings {
    pub fn note(&self, entry: &Entry, runtime: &Runtime, label: impl FnOnce() -> String) {
        let Some(observer) = self.observer.get() else { return };
        let Some(weight) = self.sampler.pick(runtime) else { return };
        let Entry { charge, .. } = entry;
        observer(Sighting {
            limit: charge.rule.name(),
            subject: charge.subject,
            label: label(),
            is_denied: entry.stops_request(),
            weight,
        });
    }
}
