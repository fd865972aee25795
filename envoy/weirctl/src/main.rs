//! Checks, renders and operates Weir.

mod address;
mod admin;
mod check;
mod diagnostics;
mod envoy_file;
mod password;
mod plugin;
mod positions;
mod redis_url;
mod render;
mod validation;
mod yaml;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check Weir's configuration, or a whole Envoy file that runs Weir
    Check {
        /// YAML or JSON; - reads standard input
        file: PathBuf,
    },
    /// Print what a gateway needs to run Weir
    #[command(subcommand)]
    Render(Box<render::Target>),
    /// Print the JSON Schema of the configuration, for editors
    Schema,
    #[command(flatten)]
    Admin(Box<admin::Command>),
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            let failure = error.downcast_ref::<admin::Failure>();
            failure.map_or(ExitCode::FAILURE, |failure| failure.exit_code.into())
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Check { file } => print(&check::check(&file)?),
        Command::Schema => print(&format!("{:#}\n", plugin::schema())),
        Command::Admin(command) => print(&command.run()?),
        Command::Render(target) => print(&target.render()?),
    }
}

/// Unlike `print!`, this does not panic when the reader stops early, as `head` does.
fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
