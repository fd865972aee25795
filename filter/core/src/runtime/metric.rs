//! A counter, gauge or histogram in the host's stats.

use std::cell::OnceCell;
use std::rc::Rc;

use crate::host::{Host, MetricId, MetricKind};

/// Defined on first use, because Envoy never frees a metric.
pub struct Metric {
    host: Rc<dyn Host>,
    kind: MetricKind,
    name: String,
    id: OnceCell<Option<MetricId>>,
}

impl Metric {
    pub(super) fn new(host: Rc<dyn Host>, kind: MetricKind, name: String) -> Self {
        Self { host, kind, name, id: OnceCell::new() }
    }

    pub fn increment(&self) {
        self.add(1);
    }

    /// Adds to a counter or a gauge. Only a gauge takes a negative amount.
    pub fn add(&self, amount: i64) {
        if let Some(id) = self.id().filter(|_| amount != 0) {
            self.host.increment_metric(id, amount);
        }
    }

    /// Sets a gauge, or adds a sample to a histogram.
    pub fn record(&self, value: u64) {
        if let Some(id) = self.id() {
            self.host.record_metric(id, value);
        }
    }

    fn id(&self) -> Option<MetricId> {
        *self.id.get_or_init(|| self.host.define_metric(self.kind, &format!("weir.{}", self.name)))
    }
}
