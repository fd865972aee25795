//! Holds a busy worker's streams until the end of the event loop's turn.
//!
//! One request's way through Envoy and the module runs more code than a core's caches hold. Taking a
//! turn's streams through each stretch together saves more than pausing them costs.

use std::cell::{Cell, RefCell};

/// A turn with fewer streams is not worth the wait.
const ENOUGH: usize = 4;
/// After this many such turns in a row, `RESPITE` streams go straight on before gathering is tried again.
const MAX_LEAN_TURNS: u32 = 4;
const RESPITE: u32 = 512;

pub struct Gathering<T> {
    gathered: RefCell<Vec<T>>,
    lean_turns: Cell<u32>,
    respite: Cell<u32>,
}

impl<T> Gathering<T> {
    pub fn new() -> Self {
        Self { gathered: RefCell::default(), lean_turns: Cell::new(0), respite: Cell::new(0) }
    }

    /// Returns whether the stream is to wait for `take`.
    pub fn offer(&self, stream: impl FnOnce() -> T) -> bool {
        let respite = self.respite.replace(self.respite.get().saturating_sub(1));
        if respite == 0 {
            self.gathered.borrow_mut().push(stream());
        }
        respite == 0
    }

    pub fn take(&self) -> Vec<T> {
        let gathered = self.gathered.take();
        match gathered.len() {
            0 => {}
            ENOUGH.. => self.lean_turns.set(0),
            _ if self.lean_turns.replace(self.lean_turns.get() + 1) + 1 < MAX_LEAN_TURNS => {}
            _ => {
                self.lean_turns.set(0);
                self.respite.set(RESPITE);
            }
        }
        gathered
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn a_busy_worker_gathers_every_stream_and_a_quiet_one_hardly_any() {
        let gathering = Gathering::new();
        let gathered_in = |turns: usize, streams: usize| -> usize {
            let turn = |_| {
                let waiting = (0..streams).filter(|stream| gathering.offer(|| *stream)).count();
                assert_eq!(gathering.take().len(), waiting);
                waiting
            };
            (0..turns).map(turn).sum()
        };
        assert_eq!(gathered_in(100, 10), 1000);
        assert_eq!(gathered_in(1000, 1), 8);
        gathered_in(60, 10);
        assert_eq!(gathered_in(100, 10), 1000);
    }
}
