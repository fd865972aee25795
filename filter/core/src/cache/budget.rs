//! A cap on how much of something one worker has in use at once.

use std::cell::Cell;
use std::rc::Rc;

pub struct Budget(Rc<Cell<usize>>);

/// Returns its amount when it is dropped.
pub struct Reservation {
    left: Rc<Cell<usize>>,
    amount: usize,
}

impl Budget {
    pub fn new(amount: usize) -> Self {
        Self(Rc::new(Cell::new(amount)))
    }

    pub fn reserve(&self, amount: usize) -> Option<Reservation> {
        let mut reservation = Reservation { left: self.0.clone(), amount: 0 };
        reservation.grow_to(amount).then_some(reservation)
    }
}

impl Reservation {
    pub fn grow_to(&mut self, amount: usize) -> bool {
        let more = amount.saturating_sub(self.amount);
        let Some(left) = self.left.get().checked_sub(more) else { return false };
        self.left.set(left);
        self.amount += more;
        true
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.left.set(self.left.get() + self.amount);
    }
}
