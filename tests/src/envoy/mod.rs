//! Real Envoys, configured by the real weirctl.

mod bootstrap;
mod gateway;
mod metric_catalog;
mod xds;

use std::process::Command;

pub use bootstrap::Bootstrap;
pub use gateway::{Gateway, GatewaySetup};

use crate::{Json, lab};

/// The weirctl that `./build.sh` made. [`lab::run`] gives its output.
pub fn weirctl() -> Command {
    Command::new(lab::built("weirctl"))
}

/// Parses YAML or JSON.
#[track_caller]
pub fn yaml(text: &str) -> Json {
    match serde_saphyr::from_str_with_options(
        text,
        serde_saphyr::options! { strict_booleans: true },
    ) {
        Ok(value) => value,
        Err(error) => panic!("bad YAML: {error}"),
    }
}
