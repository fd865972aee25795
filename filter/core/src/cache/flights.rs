//! Within one worker, one request leads the search for a response and the others wait for what it finds.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use futures_channel::oneshot;

use super::entry::Entry;
use super::rfc::storable::Caller;
use super::url::Digest;
use crate::time::Instant;

/// Callers with credentials fly apart, so that their private pages hold up nobody else.
type Key = (Digest, Caller);

#[derive(Default)]
pub struct Flights(Rc<RefCell<HashMap<Key, Flight>>>);

struct Flight {
    id: u64,
    expires: Instant,
    waiters: Vec<oneshot::Sender<Rc<Entry>>>,
}

pub enum Seat {
    Lead(Lead),
    /// Cancelled if the leader finds nothing. After the instant, another may take the lead.
    Wait(oneshot::Receiver<Rc<Entry>>, Instant),
}

/// Dropping it wakes the waiters.
pub struct Lead {
    flights: Rc<RefCell<HashMap<Key, Flight>>>,
    key: Key,
    id: u64,
}

impl Flights {
    pub fn join(&self, key: Key, id: u64, now: Instant, expires: Instant) -> Seat {
        let mut flights = self.0.borrow_mut();
        if let Some(flight) = flights.get_mut(&key).filter(|flight| now < flight.expires) {
            let (waiter, found) = oneshot::channel();
            flight.waiters.push(waiter);
            return Seat::Wait(found, flight.expires);
        }
        flights.insert(key, Flight { id, expires, waiters: Vec::new() });
        Seat::Lead(Lead { flights: self.0.clone(), key, id })
    }
}

impl Lead {
    pub fn extend(&self, expires: Instant) {
        if let Some(flight) =
            self.flights.borrow_mut().get_mut(&self.key).filter(|flight| flight.id == self.id)
        {
            flight.expires = expires;
        }
    }

    pub fn land(self, entry: &Rc<Entry>) {
        for waiter in self.end().into_iter().flat_map(|flight| flight.waiters) {
            drop(waiter.send(entry.clone()));
        }
    }

    fn end(&self) -> Option<Flight> {
        let mut flights = self.flights.borrow_mut();
        flights.get(&self.key).filter(|flight| flight.id == self.id)?;
        flights.remove(&self.key)
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        self.end();
    }
}
