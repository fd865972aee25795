//! Runs scripts on Redis through the bridge: batched per shard, retried, and cut off when sick.

mod batcher;
mod breaker;
mod client;
mod clock;
mod command;
mod error;
pub mod resp;
mod shard;
mod topology;

pub use batcher::{Batch, Batcher};
pub use client::{Client, Settings};
pub use command::{Command, Script};
pub use error::RedisError;
pub use resp::Value;
pub use shard::Shard;
pub use topology::slot_of;
