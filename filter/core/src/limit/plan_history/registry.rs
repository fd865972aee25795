//! Records in Redis the plans under which counters were written, so that a new process detects a change of rate.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::limit::rule::Rule;
use crate::redis::{Client, Command, Script, Value};
use crate::time::Instant;

const SOURCE: &str = include_str!("../../../../../lua/limit/plan_registry.lua");
/// The least time between two calls of a worker that renew entries, however many limits are in use.
const RENEWAL_INTERVAL: Duration = Duration::from_millis(250);

/// The plans of a limit in one configuration. Its layout is part of the stored format.
#[derive(Serialize, Deserialize)]
pub struct PlanSet {
    pub tracks: Vec<u32>,
    /// The longest `unit_lifetime` of the plans.
    pub unit_lifetime: f64,
}

impl PlanSet {
    pub fn new(rule: &Rule) -> Self {
        let tracks = rule.tracked_plans.iter().map(|plan| plan.track).collect();
        Self { tracks, unit_lifetime: rule.max_unit_lifetime() }
    }
}

pub struct RegistryEntry {
    pub plans: PlanSet,
    /// Whether the gateway had read the registry, and so started the retention pass that these plans needed.
    pub is_checked: bool,
    /// How long ago a gateway last recorded these plans.
    pub age: Duration,
    /// How much longer their counters can exist.
    pub lifetime: Duration,
}

pub struct PlanRegistry {
    /// Whether this process has compared its plans with the entries.
    pub is_read: Cell<bool>,
    /// Whether every attempt to read it has failed, and none is in progress.
    pub is_read_overdue: Cell<bool>,
    client: Rc<Client>,
    script: Script,
    /// Limits in their first use. They do not wait, since the process may stop at any time.
    first_uses: Rc<WriteQueue>,
    renewals: Rc<WriteQueue>,
}

/// Has one call in flight at most.
#[derive(Default)]
struct WriteQueue {
    rules: RefCell<Vec<Rc<Rule>>>,
    is_writing: Cell<bool>,
    interval: Duration,
}

impl PlanRegistry {
    pub fn new(client: &Rc<Client>) -> Rc<Self> {
        Rc::new(Self {
            is_read: Cell::new(false),
            is_read_overdue: Cell::new(false),
            client: client.clone(),
            script: Script::new(SOURCE),
            first_uses: Rc::default(),
            renewals: Rc::new(WriteQueue { interval: RENEWAL_INTERVAL, ..WriteQueue::default() }),
        })
    }

    /// To be called when Redis has decided a charge of `rule`. It writes once in each grace period.
    pub fn record_use(self: &Rc<Self>, rule: &Rc<Rule>) {
        let runtime = &self.client.runtime;
        if runtime.lately() < rule.next_registration_at.get() {
            return;
        }
        let due_at = rule.next_registration_at.replace(Instant::from_micros(u64::MAX));
        let queue = if due_at == Instant::default() { &self.first_uses } else { &self.renewals };
        queue.rules.borrow_mut().push(rule.clone());
        if !queue.is_writing.replace(true) {
            runtime.spawn(self.clone().write_queue(queue.clone()));
        }
    }

    /// The entries by their limit's identity, or `None` if Redis did not answer.
    pub async fn read_entries(&self) -> Option<BTreeMap<u128, Vec<RegistryEntry>>> {
        let reply = self.run_script(&[]).await?;
        let mut entries = BTreeMap::<_, Vec<_>>::new();
        for (identity, entry) in reply.as_array()?.iter().filter_map(parse_entry) {
            entries.entry(identity).or_default().push(entry);
        }
        Some(entries)
    }

    async fn write_queue(self: Rc<Self>, queue: Rc<WriteQueue>) {
        let runtime = &self.client.runtime;
        while !queue.rules.borrow().is_empty() {
            let (rules, sent_at) = (queue.rules.take(), runtime.now());
            let arguments = Vec::from_iter(
                rules.iter().flat_map(|rule| encode_entry(rule, self.is_read.get())),
            );
            let arguments = Vec::from_iter(arguments.iter().map(Vec::as_slice));
            let is_written = self.run_script(&arguments).await.is_some();
            for rule in rules {
                let delay = if is_written { rule.max_grace_period() } else { Duration::ZERO };
                rule.next_registration_at.set(sent_at + delay);
            }
            runtime.sleep(queue.interval).await;
        }
        queue.is_writing.set(false);
    }

    async fn run_script(&self, arguments: &[&[u8]]) -> Option<Value> {
        let key = format!("{}:plans1", self.client.settings.namespace);
        self.client.eval_unreported(Command::new(&self.script, &[key], arguments)).await.ok()
    }
}

/// The field and its lifetime. A counter can be written until the next registration, and has its own grace period.
fn encode_entry(rule: &Rule, is_checked: bool) -> [Vec<u8>; 2] {
    let field =
        postcard::to_allocvec(&(rule.identity, PlanSet::new(rule), is_checked)).unwrap_or_default();
    let lifetime = rule.max_lifetime() + rule.max_grace_period() * 2;
    [field, lifetime.as_millis().to_string().into_bytes()]
}

fn parse_entry(entry: &Value) -> Option<(u128, RegistryEntry)> {
    let [Value::Bytes(field), Value::Integer(age), Value::Integer(lifetime)] = entry.as_array()?
    else {
        return None;
    };
    let (identity, plans, is_checked) = postcard::from_bytes(field).ok()?;
    let [age, lifetime] = [age, lifetime].map(|ms| Duration::from_millis(ms.unsigned_abs()));
    Some((identity, RegistryEntry { plans, is_checked, age, lifetime }))
}
