//! Polls tasks until none can go on.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use futures_channel::oneshot;
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;

type Task = LocalBoxFuture<'static, ()>;

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

#[derive(Default)]
pub struct Executor {
    tasks: RefCell<FuturesUnordered<Task>>,
    spawned: RefCell<Vec<Task>>,
    waiting_for_idle: RefCell<Vec<oneshot::Sender<()>>>,
    woken: Arc<Woken>,
    running: Cell<bool>,
}

impl Executor {
    pub fn spawn(&self, task: Task) {
        self.spawned.borrow_mut().push(task);
    }

    /// Resolves once no other task can make progress.
    pub async fn idle(&self) {
        let (sender, receiver) = oneshot::channel();
        self.waiting_for_idle.borrow_mut().push(sender);
        let _ = receiver.await;
    }

    pub fn is_running(&self) -> bool {
        self.running.get()
    }

    pub fn has_work(&self) -> bool {
        self.woken.0.load(Relaxed) || !self.spawned.borrow().is_empty()
    }

    pub fn task_count(&self) -> usize {
        self.tasks.borrow().len() + self.spawned.borrow().len()
    }

    pub fn run(&self) {
        let waker = Waker::from(self.woken.clone());
        let mut context = Context::from_waker(&waker);
        let mut tasks = self.tasks.borrow_mut();
        self.running.set(true);
        while self.has_work() || !self.waiting_for_idle.borrow().is_empty() {
            if !self.has_work() {
                self.waiting_for_idle.borrow_mut().clear();
            }
            self.woken.0.store(false, Relaxed);
            tasks.extend(self.spawned.borrow_mut().drain(..));
            while let Poll::Ready(Some(())) = tasks.poll_next_unpin(&mut context) {}
        }
        self.running.set(false);
    }

    pub fn clear(&self) {
        // Dropping a task can spawn another.
        while self.task_count() > 0 {
            drop((self.tasks.take(), self.spawned.take()));
        }
    }
}
