//! Every decision that Weir makes, with no I/O and no clock of its own.
//!
//! A [`worker::Worker`] holds one worker thread's state, and an [`exchange::Exchange`] follows one
//! request. Both reach the outside only through [`host::Host`].

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::unreachable)]
#![deny(clippy::indexing_slicing, clippy::string_slice)]

pub mod admin;
pub mod bridge;
pub mod cache;
pub mod config;
mod detached;
pub mod exchange;
mod gathering;
pub mod host;
pub mod http;
pub mod json_scan;
pub mod limit;
pub mod matching;
pub mod redis;
pub mod request;
pub mod runtime;
#[cfg(test)]
mod testing;
pub mod time;
pub mod worker;

// Test modules import `crate::test`, so that the same tests run natively and on wasm32.
#[cfg(all(test, not(target_arch = "wasm32")))]
use core::prelude::v1::test;
#[cfg(all(test, target_arch = "wasm32"))]
use wasm_bindgen_test::wasm_bindgen_test as test;
