//! The values in `where`.

use serde::Deserialize;
use serde_json::Value;

use super::raw::{lint_strings, quote_list, quote_text, suggest_list, to_result};
use super::regexes::find_value_regex_fault;
use crate::config::{Condition, HostPattern, Invalid, PathText, Source, SourceKind};

/// Starts of the names of headers whose one value is a comma-separated list.
const LIST_HEADER_PREFIXES: [&str; 10] = [
    "accept",
    "access-control-",
    "cache-control",
    "connection",
    "content-",
    "grpc-accept-",
    "sec-",
    "transfer-encoding",
    "via",
    "x-forwarded-",
];

pub fn lint_operand(source: &Source, operand: &Value) -> Result<(), Invalid> {
    let find_affix_fault = |field: &str, affix: &str, bare_affix: Option<&str>| {
        let wildcard = bare_affix.map(|bare_affix| {
            format!("`*` is not a wildcard here; write {{{field}: {}}}", quote_text(bare_affix))
        });
        wildcard.or_else(|| split_list(source, affix).map(suggest_list))
    };
    match operand {
        Value::Object(_) => Invalid::merge([
            lint_strings(operand, "prefix", &|text| {
                find_affix_fault("prefix", text, text.strip_suffix('*'))
            }),
            lint_strings(operand, "suffix", &|text| {
                find_affix_fault("suffix", text, text.strip_prefix('*'))
            }),
            lint_strings(operand, "regex", &|pattern| find_value_regex_fault(source, pattern)),
        ]),
        _ => to_result(find_plain_value_fault(source, operand)),
    }
}

fn find_plain_value_fault(source: &Source, operand: &Value) -> Option<String> {
    let items = operand.as_array().map_or(std::slice::from_ref(operand), Vec::as_slice);
    let texts = Vec::from_iter(items.iter().filter_map(Value::as_str));
    let fault = if let Some(predicate) = suggest_predicate(operand) {
        format!("`*` in a plain value is not a wildcard; write {predicate}")
    } else if let Some(text) =
        texts.iter().find(|text| text.starts_with('^') || text.starts_with("(?i)"))
    {
        format!("a plain value is not a regular expression; write {{regex: {}}}", quote_text(text))
    } else if texts.iter().any(|text| split_list(source, text).is_some()) {
        suggest_list(texts.iter().flat_map(|text| split_list(source, text).unwrap_or(vec![text])))
    } else {
        return texts.iter().find_map(|text| find_impossible_value(source, text));
    };
    Some(format!("{fault}, or {{equals: {}}} for the literal text", format_operand(operand)))
}

fn find_impossible_value(source: &Source, text: &str) -> Option<String> {
    match source.kind {
        SourceKind::Host => text.parse::<HostPattern>().err().map(str::to_owned),
        SourceKind::Path => text.parse::<PathText>().err().map(str::to_owned),
        _ => None,
    }
}

/// Returns the items of `text`, if it reads as a list and one value of `source` is not usually a list.
fn split_list<'t>(source: &Source, text: &'t str) -> Option<Vec<&'t str>> {
    let is_one_value = match &source.kind {
        SourceKind::Header(name) => {
            LIST_HEADER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        }
        SourceKind::Query(_) => !text.contains(", "),
        _ => false,
    };
    let items = Vec::from_iter(text.split(',').map(str::trim));
    let is_word = |item: &&str| !item.is_empty() && !item.contains([' ', '=', ';', '(', '"']);
    (!is_one_value && items.len() > 1 && items.iter().all(is_word)).then_some(items)
}

/// If the plain value or list `operand` has a `*`, returns the predicate that was meant, as YAML.
pub fn suggest_predicate(operand: &Value) -> Option<String> {
    let (name, operand) = Condition::deserialize(operand).ok()?.translate_wildcards()?;
    Some(format!("{{{name}: {}}}", format_operand(&operand)))
}

fn format_operand(operand: &Value) -> String {
    match operand {
        Value::String(text) => quote_text(text),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            quote_list(items.iter().filter_map(Value::as_str))
        }
        other => other.to_string(),
    }
}
