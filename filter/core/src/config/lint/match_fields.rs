//! The fields of one `match`, each on its own.

use foldhash::HashSet;
use serde_json::Value;

use super::paths::{find_literal_path_fault, find_template_fault};
use super::raw::{get_field, lint_strings, quote_text, suggest_list, to_result};
use super::regexes::find_path_regex_fault;
use super::sources::find_condition_source_fault;
use super::values::{lint_operand, suggest_predicate};
use crate::config::{Invalid, Source};

const COMMON_METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub fn lint_match(fields: &Value) -> Result<(), Invalid> {
    if fields.is_array() {
        return Err(Invalid::new(
            "expected a mapping such as {path_prefix: [/a/, /b/]}, not a list",
        ));
    }
    Invalid::merge([
        lint_strings(fields, "host", &find_host_fault),
        lint_strings(fields, "path", &find_literal_path_fault),
        lint_strings(fields, "path_prefix", &find_literal_path_fault),
        lint_strings(fields, "path_template", &find_template_fault),
        lint_strings(fields, "path_regex", &find_path_regex_fault),
        lint_strings(fields, "methods", &find_method_fault),
        lint_strings(fields, "route", &find_route_fault),
        lint_conditions(get_field(fields, "where")).map_err(|error| error.at("where")),
    ])
}

fn lint_conditions(conditions: &Value) -> Result<(), Invalid> {
    let mut seen_sources = HashSet::default();
    Invalid::merge(conditions.as_object().into_iter().flatten().map(|(key, operand)| {
        let Ok(source) = key.trim().parse::<Source>() else { return Ok(()) };
        let is_repeated = !seen_sources.insert(source.clone());
        let repetition = is_repeated.then(|| {
            format!(
                "another key is {source} too, and only one of them applies; keep one, with a list"
            )
        });
        Invalid::merge([
            to_result(repetition.or_else(|| find_condition_source_fault(key.trim()))),
            lint_operand(&source, operand),
        ])
        .map_err(|error| error.at(key))
    }))
}

fn find_host_fault(host: &str) -> Option<String> {
    if let Some(domain) = host.strip_prefix('.') {
        return Some(format!("no host starts with a dot; write [{domain}, \"*.{domain}\"]"));
    }
    let domain = host.strip_prefix('*').filter(|rest| rest.starts_with(char::is_alphanumeric))?;
    (domain.matches('.').count() == 1).then(|| {
        format!("this also matches other domains, such as not-{domain}; write [{domain}, \"*.{domain}\"]")
    })
}

fn find_method_fault(method: &str) -> Option<String> {
    let method = method.to_ascii_uppercase();
    if matches!(method.as_str(), "ANY" | "ALL") {
        return Some("this is the name of no method; leave `methods` out to match all".to_owned());
    }
    let intended = COMMON_METHODS.into_iter().find(|common| is_misspelling(&method, common));
    let intended = intended.filter(|_| !COMMON_METHODS.contains(&method.as_str()))?;
    Some(format!("no request has this method; did you mean {intended}?"))
}

/// Whether `text` is `word` with its letters reordered, or with one letter more or less.
fn is_misspelling(text: &str, word: &str) -> bool {
    let (shorter, longer) = if text.len() < word.len() { (text, word) } else { (word, text) };
    let mut unmatched = longer.as_bytes().to_vec();
    let has_all_letters = shorter.bytes().all(|letter| {
        let index = unmatched.iter().position(|other| *other == letter);
        index.map(|index| unmatched.swap_remove(index)).is_some()
    });
    has_all_letters && unmatched.len() <= 1
}

fn find_route_fault(route: &str) -> Option<String> {
    if route.contains(',') {
        return Some(suggest_list(route.split(',')));
    }
    // Control planes put wildcard hosts into route names, as in `httproute/shop/*_example_com`.
    let is_pattern = route.starts_with('*') || route.ends_with('*');
    let predicate = suggest_predicate(&route.into()).filter(|_| is_pattern)?;
    Some(format!(
        "`route` takes whole names; write `where: {{route: {predicate}}}`, or {{equals: {}}} there for the literal text",
        quote_text(route)
    ))
}
