//! `weirctl bloom`, in as many calls as it takes.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use serde_json::json;
use weir_core::admin::MAX_BLOOM_IDS;
use weir_core::config::admin::Call;

use super::batch::{batches, lines, read_lines};
use super::client::Connection;
use super::text::cell;

#[derive(Args)]
#[command(group = ArgGroup::new("ids").required(true))]
pub struct Options {
    /// The name of a cache rule with known_ids
    rule: String,
    /// A file of IDs, one a line; - reads standard input
    #[arg(long, value_name = "FILE", group = "ids")]
    from: Option<PathBuf>,
    /// A command that prints the IDs. It runs once the load has begun, so none made meanwhile is missed
    #[arg(last = true, group = "ids")]
    command: Vec<String>,
    #[command(flatten)]
    gateway: Connection,
}

pub fn load(options: &Options) -> Result<String> {
    let Options { rule, from, command, gateway } = options;
    let client = gateway.open()?;
    let listed = from.as_deref().map(|path| read_lines(path).and_then(not_empty)).transpose()?;
    let load = client.call(Call::Bloom, &json!({"rule": rule}))?["load"].take();
    let fill = || -> Result<usize> {
        let ids = listed.map_or_else(|| output_of(command).and_then(not_empty), Ok)?;
        for batch in batches(&ids, MAX_BLOOM_IDS) {
            client.call(Call::Bloom, &json!({"rule": rule, "load": load, "ids": batch}))?;
        }
        Ok(ids.len())
    };
    let ids = fill().context("the filter is not in force, and lets every ID through")?;
    let mut answer =
        client.call(Call::Bloom, &json!({"rule": rule, "load": load, "finish": true}))?;
    answer["ids"] = ids.into();
    Ok(super::show(gateway, &answer, |answer| {
        format!("loaded {} IDs for {}\n", answer["ids"], cell(&answer["rule"]))
    }))
}

/// A command that fails may have printed only some of the IDs.
fn output_of(words: &[String]) -> Result<Vec<String>> {
    let (program, arguments) = words.split_first().context("expected a command")?;
    let output = Command::new(program).args(arguments).stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("{program} cannot be run"))?;
    ensure!(output.status.success(), "{program} failed: {}", output.status);
    lines(output.stdout.as_slice()).with_context(|| format!("the output of {program}"))
}

fn not_empty(ids: Vec<String>) -> Result<Vec<String>> {
    ensure!(!ids.is_empty(), "there are no IDs, and an empty filter would refuse every one");
    Ok(ids)
}
