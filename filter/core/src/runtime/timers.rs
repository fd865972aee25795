//! Deadlines that tasks wait for.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::Runtime;
use crate::time::Instant;

type Key = (Instant, u64);

#[derive(Default)]
pub struct Timers {
    waiting: RefCell<BTreeMap<Key, Waker>>,
    created: Cell<u64>,
}

impl Timers {
    pub fn sleep_until<'a>(&self, deadline: Instant, runtime: &'a Runtime) -> Sleep<'a> {
        self.created.set(self.created.get() + 1);
        Sleep { runtime, key: (deadline, self.created.get()), registered: false }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.waiting.borrow().first_key_value().map(|((deadline, _), _)| *deadline)
    }

    pub fn fire(&self, now: Instant) {
        let mut waiting = self.waiting.borrow_mut();
        while let Some(due) = waiting.first_entry().filter(|first| first.key().0 <= now) {
            due.remove().wake();
        }
    }
}

pub struct Sleep<'a> {
    runtime: &'a Runtime,
    key: Key,
    registered: bool,
}

impl Future for Sleep<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        if self.key.0 <= self.runtime.now() {
            return Poll::Ready(());
        }
        // A future's first poll, inside a stream's callback, has no waker worth keeping.
        if self.runtime.executor.is_running() {
            self.runtime.timers.waiting.borrow_mut().insert(self.key, context.waker().clone());
            self.registered = true;
        }
        Poll::Pending
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        if self.registered {
            self.runtime.timers.waiting.borrow_mut().remove(&self.key);
        }
    }
}
