//! Paths that use the pattern syntax of another router, or that are several paths.

use super::raw::{quote_text, suggest_list};
use super::regexes::is_literal;
use crate::config::condition::{compile_regex, translate_glob};

const LITERAL_HINT: &str = "; percent-encode the character if it is literal";

pub fn find_literal_path_fault(path: &str) -> Option<String> {
    split_paths(path).map(suggest_list).or_else(|| {
        let has_brackets = path.contains('<') && path.contains('>');
        let partial_segment = has_brackets.then(|| {
            "a `path_regex`, or a `path_template` with whole segments as {name}".to_owned()
        });
        let pattern = suggest_path_pattern(path).or(partial_segment)?;
        Some(format!("this is compared as literal text; write {pattern}{LITERAL_HINT}"))
    })
}

pub fn find_template_fault(template: &str) -> Option<String> {
    if let Some(paths) = split_paths(template) {
        return Some(suggest_list(paths));
    }
    let is_own_syntax = |segment: &str| match parse_parameter(segment) {
        Some(parameter) => parameter == segment,
        None => !has_regex_syntax(segment),
    };
    let pattern =
        suggest_path_pattern(template).filter(|_| !template.split('/').all(is_own_syntax))?;
    Some(format!(
        "a parameter is {{name}} or a final {{*name}}, with no type or pattern; write {pattern}"
    ))
}

/// Returns the paths in `text`, if it is several with commas, bars or spaces between them.
pub(super) fn split_paths(text: &str) -> Option<Vec<&str>> {
    let paths = Vec::from_iter(text.split([',', '|', ' ']).filter(|path| !path.is_empty()));
    let is_list = paths.iter().all(|path| path.starts_with('/')) || text.contains(", ");
    (is_list && (paths.len() > 1 || text.ends_with(','))).then_some(paths)
}

/// If `path` has parameters, wildcards or regex syntax, returns the field and value that mean the same.
pub fn suggest_path_pattern(path: &str) -> Option<String> {
    if path.contains(", ") {
        return None;
    }
    let format_field = |field: &str, value: &str| Some(format!("`{field}: {}`", quote_text(value)));
    if let Some(prefix) =
        path.strip_prefix('^').filter(|rest| rest.starts_with('/') && is_literal(rest))
    {
        return format_field("path_prefix", prefix);
    }
    let segments = Vec::from_iter(path.split('/'));
    let is_translatable = |segment: &&str| {
        parse_parameter(segment).is_some()
            || segment.trim_matches('*').is_empty()
            || !segment.contains(['*', '{']) && !has_regex_syntax(segment)
    };
    if path.starts_with('/') && segments.iter().all(is_translatable) {
        let prefix = path.trim_end_matches('*');
        if !prefix.contains('*')
            && segments.iter().all(|segment| parse_parameter(segment).is_none())
        {
            return format_field("path_prefix", prefix).filter(|_| prefix != path);
        }
        let translated = segments.iter().enumerate().map(|(index, segment)| {
            parse_parameter(segment).unwrap_or_else(|| match segment.starts_with('*') {
                true if index + 1 == segments.len() => "{*rest}".to_owned(),
                true => format!("{{segment{index}}}"),
                false => (*segment).to_owned(),
            })
        });
        return format_field("path_template", &Vec::from_iter(translated).join("/"));
    }
    if (has_regex_syntax(path) || path.contains("/.*")) && compile_regex(path).is_ok() {
        return format_field("path_regex", path);
    }
    match path.strip_suffix('*').filter(|prefix| prefix.starts_with('/') && !prefix.contains('*')) {
        Some(prefix) => format_field("path_prefix", prefix),
        None => format_field("path_regex", &translate_glob(path)).filter(|_| path.contains('*')),
    }
}

/// Returns `{name}` or `{*name}` for a segment that is a parameter in the syntax of a common router.
pub(super) fn parse_parameter(segment: &str) -> Option<String> {
    let strip_brackets = |open: &str, close: &str| segment.strip_prefix(open)?.strip_suffix(close);
    let (name, is_rest) = if let Some(inner) = strip_brackets("<", ">") {
        (inner.rsplit(':').next()?, inner.starts_with("path:"))
    } else if let Some(inner) = strip_brackets("[[", "]]").or_else(|| strip_brackets("[", "]")) {
        let name = inner.trim_start_matches('.');
        // `[a-z]` is a character class.
        (Some(name).filter(|name| name.split('-').all(|word| word.len() > 1))?, name != inner)
    } else if let Some(inner) = strip_brackets("{", "}").or_else(|| strip_brackets("${", "}")) {
        let name = inner.trim_start_matches('*').split([':', '=']).next()?;
        let is_rest = inner.starts_with('*')
            || ["+", "...", ":path", "**"].iter().any(|end| inner.ends_with(end));
        (
            name.trim_end_matches(['+', '.']),
            is_rest && (!inner.contains(':') || inner.ends_with(":path")),
        )
    } else if let Some(name) = segment.strip_prefix('$') {
        // OData and FHIR have literal segments such as `$count` and `$everything`.
        (Some(name).filter(|name| ["id", "Id", "ID"].iter().any(|end| name.ends_with(end)))?, false)
    } else {
        let inner = segment.strip_prefix([':', '*'])?;
        let name = inner.split(['(', '?', '*', '+', '.']).next()?;
        (name, segment.starts_with('*') || inner.ends_with(['*', '+']))
    };
    let is_name = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    is_name.then(|| format!("{{{}{name}}}", if is_rest { "*" } else { "" }))
}

/// Parentheses, `+` and `$` alone are common in real paths, such as `/Products(1)/$value`.
fn has_regex_syntax(text: &str) -> bool {
    text.starts_with('^')
        || text.ends_with('$')
        || text.contains('\\')
        || [".+", "(?", "]+", "]*", "[^", "0-9]", "a-z]"].iter().any(|syntax| text.contains(syntax))
        || text.contains('(') && text.contains('|')
}
