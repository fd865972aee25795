//! Ways to order a test without sleeping.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use crate::{Reply, Request};

/// How long the harness waits for anything. It only decides how soon a broken test fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value, and fails the test, naming `what`, if it never does.
#[track_caller]
pub fn poll<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(5), Duration::from_millis(100)),
        );
    }
}

/// Polls until `holds`, and fails the test, naming `what`, if it never does.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    poll(what, || holds().then_some(()));
}

/// Holds threads, usually the origin's, until the test opens it. Clones are the same gate.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<GateState>, Condvar)>);

#[derive(Default)]
struct GateState {
    open: bool,
    arrivals: usize,
}

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    /// Blocks until the gate is open. It gives way only well after the test has lost its patience.
    pub fn wait(&self) {
        let (state, changed) = &*self.0;
        let mut state = state.lock().unwrap();
        state.arrivals += 1;
        drop(changed.wait_timeout_while(state, PATIENCE * 2, |state| !state.open));
    }

    /// An origin's script that makes its reply, then waits here before sending it.
    pub fn hold<S: Fn(&Request) -> Reply>(&self, script: S) -> impl Fn(&Request) -> Reply + use<S> {
        let gate = self.clone();
        move |request| {
            let reply = script(request);
            gate.wait();
            reply
        }
    }

    /// Lets through all that wait, and all that come later.
    pub fn open(&self) {
        self.0.0.lock().unwrap().open = true;
        self.0.1.notify_all();
    }

    pub fn close(&self) {
        self.0.0.lock().unwrap().open = false;
    }

    /// How many calls to [`Gate::wait`] there have been.
    pub fn arrivals(&self) -> usize {
        self.0.0.lock().unwrap().arrivals
    }

    #[track_caller]
    pub fn wait_for_arrivals(&self, count: usize) {
        eventually(&format!("{count} arrive at the gate"), || self.arrivals() >= count);
    }
}
