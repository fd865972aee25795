//! The counters in Redis.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use smallvec::smallvec;

use super::charge::Charge;
use super::lease::Leases;
use super::plan_history::registry::PlanRegistry;
use super::ruling::{Entry, Grant, Keeper};
use super::script::{self, ADJUSTMENT_HORIZON, Answer, Operation, Verb};
use crate::config::{self, Name};
use crate::redis::{Batcher, Client, RedisError, Script, Settings};
use crate::runtime::Runtime;
use crate::time::Instant;

const MAX_RETRYING: usize = 10_000;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// What a counter weighs in a batch, and what each member of a log adds. They bound a run's work.
const COUNTER_WEIGHT: usize = 2048;
const MEMBER_WEIGHT: usize = 1024;

pub struct Store {
    pub client: Rc<Client>,
    pub leases: Rc<Leases>,
    pub registry: Rc<PlanRegistry>,
    batcher: Rc<Batcher<Operation, Answer>>,
    retrying: Cell<usize>,
}

impl Store {
    pub fn new(runtime: &Rc<Runtime>, namespace: &Name, redis: &config::Redis) -> Rc<Self> {
        let settings = Settings {
            role: "limits",
            cluster: redis.cluster.clone(),
            namespace: namespace.0.clone(),
            timeout: redis.timeout.0,
        };
        let script = Script::new(script::SOURCE);
        let client = Client::new(runtime.clone(), settings);
        Rc::new(Self {
            registry: PlanRegistry::new(&client),
            client,
            leases: Leases::new(runtime, redis.timeout.0),
            batcher: Batcher::new(Box::new(move |client, batch| {
                Box::pin(script::send(client, script.clone(), batch))
            })),
            retrying: Cell::new(0),
        })
    }

    /// Takes all of a stage's charges or none, or only reads them. Returns the answer's `short_ttl_index`.
    pub async fn rule_on(
        &self,
        stage: &mut [Entry],
        verb: Verb,
        deadline: Instant,
    ) -> Result<Option<usize>, RedisError> {
        let runtime = &self.client.runtime;
        let asked = runtime.now();
        let charges = stage.iter().map(|entry| entry.charge.clone()).collect();
        let answer = self.submit(Operation { verb, charges }, deadline).await?;
        let grant = answer.granted.map(|behind| (Keeper::Redis, answer.at, behind));
        for (entry, reading) in stage.iter_mut().zip(&answer.readings) {
            entry.record(*reading, grant, runtime.now());
            self.registry.record_use(&entry.charge.rule);
        }
        if matches!(verb, Verb::Take { lease: 1.. }) {
            self.leases.keep(stage, &answer, asked);
        }
        Ok(answer.short_ttl_index)
    }

    pub async fn apply(&self, verb: Verb, charge: &Charge) -> Result<Answer, RedisError> {
        let operation = Operation { verb, charges: smallvec![charge.clone()] };
        self.submit(operation, self.client.deadline()).await
    }

    async fn submit(&self, operation: Operation, deadline: Instant) -> Result<Answer, RedisError> {
        let weight = |charge: &Charge| {
            let units = match operation.verb {
                _ if !charge.keeps_members() => 0,
                Verb::Adjust { amount, .. } => amount.unsigned_abs().min(charge.plan.capacity),
                _ => charge.cost,
            };
            COUNTER_WEIGHT + MEMBER_WEIGHT * units as usize
        };
        let size = operation.charges.iter().map(weight).sum();
        let slot = operation.charges.first().map_or(0, |charge| charge.subject.slot());
        self.batcher.submit(&self.client, slot, operation, size, deadline).await
    }

    /// Corrects a charge in the background, once. The receiver ends when the first try has.
    pub fn adjust(
        self: &Rc<Self>,
        charge: &Charge,
        grant: Grant,
        amount: i64,
    ) -> oneshot::Receiver<()> {
        let runtime = &self.client.runtime;
        // Members have names, so removing or adding them twice does no harm.
        let once = if charge.keeps_members() { 0 } else { runtime.next_serial() };
        let verb = Verb::Adjust { amount, at: grant.at, mark: grant.mark, once };
        let (store, charge, give_up) =
            (self.clone(), charge.clone(), runtime.now() + ADJUSTMENT_HORIZON);
        let (tried, receiver) = oneshot::channel();
        runtime.spawn(async move {
            let is_done = store.apply(verb, &charge).await.is_ok();
            drop(tried);
            if !is_done && !store.retry(verb, &charge, give_up).await {
                charge.rule.lost_adjustments.increment();
            }
        });
        receiver
    }

    async fn retry(&self, verb: Verb, charge: &Charge, give_up: Instant) -> bool {
        if self.retrying.get() >= MAX_RETRYING {
            return false;
        }
        self.retrying.set(self.retrying.get() + 1);
        let (runtime, mut is_done) = (&self.client.runtime, false);
        while !is_done {
            runtime.sleep(RETRY_PAUSE).await;
            if runtime.now() >= give_up {
                break;
            }
            is_done = self.apply(verb, charge).await.is_ok();
        }
        self.retrying.set(self.retrying.get() - 1);
        is_done
    }
}
