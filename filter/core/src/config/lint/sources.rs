//! Names of request and response values: several in one string, or in another path syntax than JSON Pointer.

use super::raw::{quote_text, suggest_list};

/// A JWT claim's name is often a domain, as in `kubernetes.io/serviceaccount/namespace`.
const TOP_LEVEL_DOMAINS: [&str; 4] = [".com", ".io", ".net", ".org"];

/// For a source that must name one value.
pub fn find_source_fault(source: &str) -> Option<String> {
    find_condition_source_fault(source).or_else(|| {
        let (kind, name) = source.split_once(':')?;
        (matches!(kind.trim(), "header" | "query" | "cookie" | "response_header")
            && name.ends_with('*'))
        .then(|| "a name with `*` works only in `where`; write the whole name".to_owned())
    })
}

/// For a key of `where`.
pub fn find_condition_source_fault(source: &str) -> Option<String> {
    let (kind, name) = source.split_once(':').map(|(kind, name)| (kind.trim(), name.trim()))?;
    if name.contains(',') {
        let names_kind = |item: &str| {
            item.contains(':')
                || matches!(
                    item,
                    "client_ip" | "client_cert" | "host" | "method" | "path" | "route"
                )
        };
        let items =
            Vec::from_iter(source.split(',').map(str::trim).map(|item| match names_kind(item) {
                true => item.to_owned(),
                false => format!("{kind}:{item}"),
            }));
        return Some(suggest_list(items.iter().map(String::as_str)));
    }
    match kind {
        "header" | "query" | "cookie" => find_name_fault(kind, name),
        "body" | "response_body" | "jwt" => find_pointer_fault(kind, name),
        "metadata" => {
            let (filter, field) = name.split_once(':')?;
            find_pointer_fault(&format!("{kind}:{filter}"), field)
        }
        _ => None,
    }
}

fn find_name_fault(kind: &str, name: &str) -> Option<String> {
    if let Some((name, value)) = name.split_once('=') {
        let (source, value) = (quote_text(&format!("{kind}:{name}")), quote_text(value));
        return Some(format!(
            "a name has no `=`; write {source}, or `where: {{{source}: {value}}}`"
        ));
    }
    if let Some(bare_name) = name.strip_prefix("$.").or_else(|| name.strip_prefix('/')) {
        return Some(format!(
            "expected a name, not a path; write {}",
            quote_text(&format!("{kind}:{bare_name}"))
        ));
    }
    name.strip_suffix('*').unwrap_or(name).contains('*').then(|| {
        format!("`*` works only at the end of a name in `where`, as in \"{kind}:start_*\"")
    })
}

/// `prefix` is the source up to the colon before `field`.
fn find_pointer_fault(prefix: &str, field: &str) -> Option<String> {
    let is_pointer = field.starts_with('/');
    let path = field.trim_start_matches('/');
    let is_json_path = path.starts_with("$.") || path.starts_with("$[") || path.starts_with("#/");
    // A request's form can have a field that is named `items[0]`.
    let has_index = path.split('[').skip(1).any(|rest| {
        rest.starts_with(|first: char| first.is_ascii_digit() || first == '*')
            && (prefix != "body" || rest.contains("]/") || rest.contains("]."))
    });
    let is_domain = |name: &str| {
        let host = name.split('/').next().unwrap_or_default();
        host.ends_with(':')
            || prefix == "jwt"
                && TOP_LEVEL_DOMAINS
                    .iter()
                    .any(|domain| host.ends_with(domain) && (host != name || *domain != ".org"))
    };
    let is_nested = !is_pointer && path.contains(['.', '/']) && !is_domain(path);
    let has_empty_step = is_pointer && field.ends_with('/') && !path.is_empty();
    let has_wildcard = path.split(['/', '.', '[', ']']).any(|step| step == "*");
    if !(is_json_path || has_index || is_nested || has_empty_step || has_wildcard) {
        return None;
    }
    let steps = path.trim_start_matches(['$', '#']).split(['/', '.', '[', ']', '\'', '"']);
    let steps =
        steps.filter(|step| !step.is_empty()).map(|step| if step == "*" { "0" } else { step });
    let pointer = quote_text(&format!("{prefix}:/{}", Vec::from_iter(steps).join("/")));
    let mut message = format!("expected a JSON Pointer to one value; write {pointer}");
    if is_nested && !is_json_path && !has_index && !has_wildcard {
        let literal = format!("{prefix}:/{}", field.replace('~', "~0").replace('/', "~1"));
        message += &format!(", or {} for one field of this name", quote_text(&literal));
    }
    Some(message)
}
