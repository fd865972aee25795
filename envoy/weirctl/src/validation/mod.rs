//! Finds every fault of Weir's configuration in one run.

mod recovery;
mod suggestions;

use serde_json::Value;
use weir_core::config::{Config, ConfigError, Invalid};

use crate::diagnostics::Diagnostic;
use recovery::Recovery;

pub struct Validation {
    pub errors: Vec<Diagnostic>,
    /// Without the values that could not be read; `None` if one of those is outside all limits and rules.
    pub config: Option<Config>,
}

/// `document` has been normalized.
pub fn validate_config(document: &Value) -> Validation {
    let mut recovery = Recovery::new(document);
    let (config, repaired) = recovery.parse_config();
    let mut errors = Vec::new();
    if let Some(config) = &config {
        let faults = Invalid::merge([config.check(), config.lint(&repaired)]).err();
        let faults = faults.into_iter().flat_map(|faults| faults.locate(&repaired));
        errors
            .extend(faults.filter_map(|fault| recovery.restore_error(fault)).map(Diagnostic::from));
    }
    let config = config.filter(|_| !recovery.has_lost_setting());
    errors.extend(recovery.into_errors());
    Validation { errors, config }
}

/// `where` compares text, and an unquoted 1.10 has already become 1.1.
pub fn find_respelled_numbers(document: &Value) -> impl Iterator<Item = ConfigError> {
    let faults = check_numbers(document, false).err();
    faults.into_iter().flat_map(|faults| faults.locate(document))
}

fn check_numbers(value: &Value, is_compared: bool) -> Result<(), Invalid> {
    match value {
        Value::Object(fields) => Invalid::merge(
            fields.iter().filter(|(key, _)| !key.starts_with("x-")).map(|(key, field)| {
                check_numbers(field, is_compared || key == "where").map_err(|error| error.at(key))
            }),
        ),
        Value::Array(items) => Invalid::merge(items.iter().enumerate().map(|(index, item)| {
            check_numbers(item, is_compared).map_err(|error| error.at_index(index))
        })),
        _ if is_compared && value.is_f64() => {
            Err(Invalid::new("a number with a point may lose its spelling; put it in quotes"))
        }
        _ => Ok(()),
    }
}
