//! Makes an admin token, and the configuration that accepts it.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use weir_core::config::Name;
use weir_core::config::admin::{Scope, TokenHash};

use crate::yaml;

#[derive(Args)]
pub struct Options {
    /// Names the token's holder in logs
    name: Name,
    /// The calls that it may make: purge, bloom, usage, reset, grant, override, explain, status or all
    #[arg(long, required = true, value_name = "CALL", value_delimiter = ',')]
    allow: Vec<Scope>,
    /// A new file for the token, which only you can read
    #[arg(long, value_name = "FILE")]
    save: PathBuf,
}

pub fn create(options: &Options) -> Result<String> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret)?;
    let token = format!("weir_{}", hex::encode(secret));
    let mut file = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
    let saved = file.write(true).create_new(true).open(&options.save);
    saved
        .and_then(|mut file| file.write_all(token.as_bytes()))
        .with_context(|| format!("--save {}", options.save.display()))?;
    let section = yaml::write(&json!({"admin": {"tokens": [{
        "name": options.name.0,
        "sha256": hex::encode(TokenHash::of(token.as_bytes()).0),
        "allow": Vec::from_iter(options.allow.iter().map(|scope| scope.name())),
    }]}}))?;
    // It gets appended to files whose last line has no end.
    Ok(format!("\n{section}"))
}
