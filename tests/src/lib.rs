//! Weir's test harness: real Envoys, real Redis and a scripted origin, as local processes or in Docker.
//!
//! Start with [`Fleet`]. docs/testing.md has a tour.

mod client;
mod envoy;
mod fleet;
mod headers;
pub mod lab;
mod origin;
mod redis;
mod secrets;
mod table;
pub mod volume;
mod wait;

pub use ::redis::{RedisError, Value as RedisValue};
pub use serde_json::{Value as Json, json};

pub use crate::client::{
    Call, Connection, History, Pending, Record, Response, Responses, Steady, Stream,
};
pub use crate::envoy::{Bootstrap, Gateway, GatewaySetup, weirctl, yaml};
pub use crate::fleet::{Fleet, FleetSetup};
pub use crate::headers::Headers;
pub use crate::origin::{BodyWriter, Origin, Reply, Request};
pub use crate::redis::{FaultProxy, Redis, RedisNode, RedisSetup};
pub use crate::secrets::{Certificate, admin_token, jwt};
pub use crate::table::table;
pub use crate::wait::{Gate, PATIENCE, eventually, poll};

/// The `Host` of every request that names no other.
pub const HOST: &str = "weir.test";
