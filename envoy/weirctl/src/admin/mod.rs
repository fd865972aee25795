//! A command for each call of the admin API.

mod batch;
mod bloom;
mod client;
mod explain;
mod limits;
mod purge;
mod status;
mod text;
mod token;

use anyhow::Result;
use clap::Subcommand;
use serde_json::Value;
use weir_core::config::admin::Call;

use client::Connection;
pub use client::Failure;

#[derive(Subcommand)]
pub enum Command {
    /// Make a token for the admin API, and print the configuration that accepts it
    Token(token::Options),
    /// Show hot subjects and URLs, overrides, and the state of each Redis shard
    Status(Connection),
    /// Show which limits and cache rule a request would meet, and why
    Explain(Box<explain::Options>),
    /// Remove responses from the cache, or mark them stale
    Purge(purge::Options),
    /// Load a cache rule's Bloom filter of the IDs that exist
    Bloom(bloom::Options),
    /// Show how much of a limit a subject has used
    Usage(limits::Subject),
    /// Forget what a subject has used of a limit
    Reset(limits::Subject),
    /// Give a subject more of a limit, once
    Grant(limits::Grant),
    /// Put a limit in shadow mode, turn it off or change its rate, for a while
    Override(limits::Override),
}

impl Command {
    /// Returns what to print.
    pub fn run(&self) -> Result<String> {
        match self {
            Self::Token(options) => token::create(options),
            Self::Status(gateway) => ask(gateway, Call::Status, &Value::Null, status::describe),
            Self::Explain(options) => explain::explain(options),
            Self::Purge(options) => purge::purge(options),
            Self::Bloom(options) => bloom::load(options),
            Self::Usage(subject) => subject.call(Call::Usage, None),
            Self::Reset(subject) => subject.call(Call::Reset, None),
            Self::Grant(grant) => grant.subject.call(Call::Grant, Some(grant.amount)),
            Self::Override(change) => change.call(),
        }
    }
}

type Describe = fn(&Value) -> String;

fn ask(gateway: &Connection, call: Call, body: &Value, describe: Describe) -> Result<String> {
    Ok(show(gateway, &gateway.open()?.call(call, body)?, describe))
}

fn show(gateway: &Connection, answer: &Value, describe: Describe) -> String {
    if gateway.json { format!("{answer:#}\n") } else { describe(answer) }
}
