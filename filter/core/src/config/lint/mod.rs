//! Finds rules that are valid, but cannot do what their author meant.
//!
//! `weirctl` refuses them. The module logs them and goes on, so that an upgrade never stops a gateway.

mod constraint;
mod coverage;
mod match_fields;
mod paths;
mod raw;
mod reachability;
mod regexes;
mod sources;
#[cfg(test)]
mod tests;
mod values;

use std::time::Duration;

use serde_json::Value;

use super::cache::{CacheRule, MAX_STALE};
use super::{Config, Invalid, Mode, Span};
use match_fields::lint_match;
pub use paths::suggest_path_pattern;
use raw::{get_field, get_items, lint_strings};
use sources::find_source_fault;

pub fn lint_config(config: &Config, document: &Value) -> Result<(), Invalid> {
    // Serde reads a list's items as a mapping's fields, in order.
    if document.is_array() {
        return Err(Invalid::new("expected a mapping with `limits`, `cache` or both, not a list"));
    }
    let rules = config.cache.rules.iter().zip(get_items(get_field(document, "cache"), "rules"));
    Invalid::merge([
        Invalid::each("exempt", get_items(document, "exempt"), lint_match),
        Invalid::each("limits", get_items(document, "limits"), lint_limit),
        Invalid::each("rules", rules, |(rule, raw_rule)| lint_cache_rule(rule, raw_rule))
            .map_err(|error| error.at("cache")),
        reachability::lint_reachability(config),
    ])
}

fn lint_match_field(rule: &Value) -> Result<(), Invalid> {
    lint_match(get_field(rule, "match")).map_err(|error| error.at("match"))
}

fn lint_limit(limit: &Value) -> Result<(), Invalid> {
    let lint_cost_sources = |stage| {
        lint_strings(get_field(get_field(limit, "cost"), stage), "from", &find_source_fault)
            .map_err(|error| error.at(stage).at("cost"))
    };
    Invalid::merge([
        lint_match_field(limit),
        Invalid::each("except", get_items(limit, "except"), lint_match),
        lint_strings(limit, "key", &find_source_fault),
        Invalid::each("overrides", get_items(limit, "overrides"), lint_match_field),
        lint_cost_sources("reserve"),
        lint_cost_sources("settle"),
    ])
}

fn lint_cache_rule(rule: &CacheRule, raw_rule: &Value) -> Result<(), Invalid> {
    Invalid::merge([
        lint_match_field(raw_rule),
        lint_strings(get_field(raw_rule, "known_ids"), "id", &find_source_fault)
            .map_err(|error| error.at("known_ids")),
        if rule.mode == Mode::Off { Ok(()) } else { lint_lifetimes(rule, raw_rule) },
    ])
}

fn lint_lifetimes(rule: &CacheRule, raw_rule: &Value) -> Result<(), Invalid> {
    let get_text = |field| get_field(raw_rule, field).as_str();
    let exceeds = |span: Option<Span>, cap: Duration| span.is_some_and(|span| span.0 > cap);
    let lint_ttl = |field, ttl| {
        if !exceeds(ttl, rule.max_ttl.0) {
            return Ok(());
        }
        let (ttl, cap) = (get_text(field).unwrap_or_default(), get_text("max_ttl"));
        let cap = cap.unwrap_or("1d by default");
        let message =
            format!("`max_ttl` ({cap}) cuts this; write `max_ttl: {ttl}`, or a shorter `{field}`");
        Err(Invalid::new(message).at(field))
    };
    let lint_stale_window = |field, window| {
        let message = "a response is served stale for at most 7 days; write 7d or less";
        Invalid::unless(!exceeds(window, MAX_STALE), field, message)
    };
    Invalid::merge([
        lint_ttl("default_ttl", rule.default_ttl),
        lint_ttl("negative_ttl", rule.negative_ttl),
        lint_stale_window("stale_while_revalidate", rule.stale_while_revalidate),
        lint_stale_window("stale_if_error", rule.stale_if_error),
        lint_stale_window("stale_if_unreachable", Some(rule.stale_if_unreachable)),
    ])
}
