//! Gathers work for each shard, so that many requests share one call.
//!
//! A batch leaves at the end of the event loop's turn. While a shard has one in flight the next
//! keeps growing, until it is large or has waited long enough.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::LocalBoxFuture;

use super::{Client, RedisError, Shard};
use crate::time::Instant;

const MAX_WAITING: usize = 20_000;
const MAX_IN_FLIGHT: usize = 4;
const MAX_ITEMS: usize = 256;
const MAX_BYTES: usize = 4 << 20;
/// A batch this large is worth a call of its own.
const ENOUGH_ITEMS: usize = 48;
const MAX_LINGER: Duration = Duration::from_millis(2);

/// Work for one shard, with the latest of its deadlines.
pub struct Batch<T> {
    pub shard: Rc<Shard>,
    pub items: Vec<T>,
    pub deadline: Instant,
}

type Outcome<R> = Result<R, RedisError>;
/// Returns an outcome for each item, in order.
type Send<T, R> = Box<dyn Fn(Rc<Client>, Batch<T>) -> LocalBoxFuture<'static, Vec<Outcome<R>>>>;

pub struct Batcher<T, R> {
    send: Send<T, R>,
    lanes: RefCell<Vec<Rc<Lane<T, R>>>>,
}

struct Lane<T, R> {
    queue: RefCell<VecDeque<Waiting<T, R>>>,
    in_flight: Cell<usize>,
    is_pumping: Cell<bool>,
    /// Dropped to make the pump look again.
    nudge: Cell<Option<oneshot::Sender<()>>>,
}

struct Waiting<T, R> {
    item: T,
    size: usize,
    deadline: Instant,
    outcome: oneshot::Sender<Outcome<R>>,
}

impl<T: 'static, R: 'static> Batcher<T, R> {
    pub fn new(send: Send<T, R>) -> Rc<Self> {
        Rc::new(Self { send, lanes: RefCell::default() })
    }

    /// Ends by the deadline. Every failure is counted and logged here.
    pub async fn submit(
        self: &Rc<Self>,
        client: &Rc<Client>,
        slot: u16,
        item: T,
        size: usize,
        deadline: Instant,
    ) -> Outcome<R> {
        let (shard, runtime) = (client.shard_of(slot), &client.runtime);
        let lane = self.lane(shard.number);
        let outcome = if deadline <= runtime.now() {
            Err(RedisError::Timeout)
        } else if !shard.breaker.admits(runtime.now()) {
            Err(RedisError::BreakerOpen)
        } else if !lane.has_room() {
            Err(RedisError::Overloaded)
        } else {
            let (outcome, receiver) = oneshot::channel();
            lane.queue.borrow_mut().push_back(Waiting { item, size, deadline, outcome });
            if !lane.is_pumping.replace(true) {
                runtime.spawn(self.clone().pump(client.clone(), shard.clone(), lane));
            } else if lane.queue.borrow().len() == ENOUGH_ITEMS {
                lane.nudge.take();
            }
            runtime
                .timeout_at(deadline, receiver)
                .await
                .and_then(Result::ok)
                .unwrap_or(Err(RedisError::Timeout))
        };
        outcome.inspect_err(|error| client.report(&shard, error))
    }

    fn lane(&self, number: usize) -> Rc<Lane<T, R>> {
        let mut lanes = self.lanes.borrow_mut();
        let length = lanes.len().max(number + 1);
        lanes.resize_with(length, Lane::new);
        lanes.get(number).cloned().unwrap_or_else(Lane::new)
    }

    async fn pump(self: Rc<Self>, client: Rc<Client>, shard: Rc<Shard>, lane: Rc<Lane<T, R>>) {
        let runtime = &client.runtime;
        while !lane.queue.borrow().is_empty() {
            let linger_until = runtime.now() + MAX_LINGER;
            while lane.in_flight.get() > 0
                && lane.queue.borrow().len() < ENOUGH_ITEMS
                && runtime.now() < linger_until
            {
                runtime.timeout_at(linger_until, lane.changed()).await;
            }
            while lane.in_flight.get() >= MAX_IN_FLIGHT {
                lane.changed().await;
            }
            runtime.end_of_turn().await;
            while lane.in_flight.get() < MAX_IN_FLIGHT
                && let Some((batch, senders)) = lane.take_batch(&shard)
            {
                lane.in_flight.set(lane.in_flight.get() + 1);
                let (outcomes, lane) = ((self.send)(client.clone(), batch), lane.clone());
                runtime.spawn(async move {
                    senders
                        .into_iter()
                        .zip(outcomes.await)
                        .for_each(|(sender, outcome)| drop(sender.send(outcome)));
                    lane.in_flight.set(lane.in_flight.get() - 1);
                    lane.nudge.take();
                });
            }
        }
        lane.is_pumping.set(false);
    }
}

type Senders<R> = Vec<oneshot::Sender<Outcome<R>>>;

impl<T, R> Lane<T, R> {
    fn new() -> Rc<Self> {
        Rc::new(Self {
            queue: RefCell::default(),
            in_flight: Cell::new(0),
            is_pumping: Cell::new(false),
            nudge: Cell::new(None),
        })
    }

    fn has_room(&self) -> bool {
        let mut queue = self.queue.borrow_mut();
        while queue.pop_front_if(|oldest| oldest.outcome.is_canceled()).is_some() {}
        queue.len() < MAX_WAITING
    }

    async fn changed(&self) {
        let (sender, receiver) = oneshot::channel();
        self.nudge.set(Some(sender));
        let _ = receiver.await;
    }

    /// Leaves out what has timed out while it waited.
    fn take_batch(&self, shard: &Rc<Shard>) -> Option<(Batch<T>, Senders<R>)> {
        let mut queue = self.queue.borrow_mut();
        let expected = queue.len().min(MAX_ITEMS);
        let mut batch = Batch {
            shard: shard.clone(),
            items: Vec::with_capacity(expected),
            deadline: Instant::default(),
        };
        let (mut senders, mut size) = (Vec::with_capacity(expected), 0);
        while senders.len() < MAX_ITEMS
            && size < MAX_BYTES
            && let Some(waiting) = queue.pop_front()
        {
            if !waiting.outcome.is_canceled() {
                size += waiting.size;
                batch.deadline = batch.deadline.max(waiting.deadline);
                batch.items.push(waiting.item);
                senders.push(waiting.outcome);
            }
        }
        (!senders.is_empty()).then_some((batch, senders))
    }
}
