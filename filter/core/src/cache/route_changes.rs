//! What each route has done to the requests that this worker forwarded. Envoy shows that only when a stream is logged.

use std::cell::RefCell;
use std::time::Duration;

use quick_cache::unsync;

use super::subject::Destination;
use crate::time::Instant;

pub const MAX_ROUTE_COUNT: usize = 4096;
/// A route may change only some requests, so one change counts for this long.
const CHANGE_TTL: Duration = Duration::from_secs(600);

/// What the route and later filters did to a request after Weir saw it.
#[derive(Clone, Copy, Default)]
pub struct RequestChanges {
    /// The URL or a header has changed.
    pub is_modified: bool,
    /// The refresh listener is not known to make the same changes to the headers.
    pub is_unrepeatable: bool,
}

impl RequestChanges {
    /// What is assumed of a request that Envoy does not show.
    pub const ALL: Self = Self { is_modified: true, is_unrepeatable: true };
}

#[derive(Clone, Copy, Default)]
struct ChangeExpiries {
    modified: Instant,
    unrepeatable: Instant,
}

pub struct RouteChanges(RefCell<unsync::Cache<Destination, ChangeExpiries>>);

impl RouteChanges {
    pub fn new() -> Self {
        Self(RefCell::new(unsync::Cache::new(MAX_ROUTE_COUNT)))
    }

    pub fn record(&self, destination: &Destination, changes: RequestChanges, now: Instant) {
        let mut routes = self.0.borrow_mut();
        let known = routes.get(destination).copied();
        if known.is_none() || changes.is_modified {
            let known = known.unwrap_or_default();
            let renew = |is_changed, expiry| if is_changed { now + CHANGE_TTL } else { expiry };
            let expiries = ChangeExpiries {
                modified: renew(changes.is_modified, known.modified),
                unrepeatable: renew(changes.is_unrepeatable, known.unrepeatable),
            };
            routes.insert(destination.clone(), expiries);
        }
    }

    /// Returns the recent changes, or `None` if no request to `destination` has been recorded.
    pub fn get(&self, destination: &Destination, now: Instant) -> Option<RequestChanges> {
        let ChangeExpiries { modified, unrepeatable } = *self.0.borrow().get(destination)?;
        Some(RequestChanges { is_modified: now < modified, is_unrepeatable: now < unrepeatable })
    }
}
