//! Random fleets under random faults, whose histories are checked against the promises.

mod cache;
mod faults;
mod limits;
