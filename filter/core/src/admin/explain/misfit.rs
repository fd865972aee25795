//! Names the fields of a `match` that a request fails.

use crate::config::Match;
use crate::matching::{Fit, Matcher, Spelling};
use crate::request::Request;

/// `None` if the request fits, or may fit.
pub fn misfit(whole: &Match, request: &Request, spelling: Spelling) -> Option<String> {
    describe_fit(whole, request, spelling, Fit::No, "`match` does not fit")
}

/// `None` unless the result depends on a value that is repeated or unreadable.
pub fn describe_ambiguity(whole: &Match, request: &Request, spelling: Spelling) -> Option<String> {
    describe_fit(whole, request, spelling, Fit::Unclear, "`match` reads an ambiguous value")
}

/// If the result of `whole` is `fit`, returns `summary` and the fields that have that result.
fn describe_fit(
    whole: &Match,
    request: &Request,
    spelling: Spelling,
    fit: Fit,
    summary: &str,
) -> Option<String> {
    let fails = |part: &Match| Matcher::new(part).fit(request, spelling) == fit;
    if !fails(whole) {
        return None;
    }
    let (all, none) = (whole.clone(), Match::default);
    let mut parts = vec![
        ("host".to_owned(), Match { host: all.host, ..none() }),
        ("path".to_owned(), Match { path: all.path, ..none() }),
        ("path_prefix".to_owned(), Match { path_prefix: all.path_prefix, ..none() }),
        ("path_template".to_owned(), Match { path_template: all.path_template, ..none() }),
        ("path_regex".to_owned(), Match { path_regex: all.path_regex, ..none() }),
        ("methods".to_owned(), Match { methods: all.methods, ..none() }),
        ("route".to_owned(), Match { route: all.route, ..none() }),
        ("client_ip".to_owned(), Match { client_ip: all.client_ip, ..none() }),
    ];
    parts.retain(|(_, part)| fails(part));
    if parts.is_empty() {
        // Conditions come last, since one on a path parameter needs its template to fit.
        parts.extend(all.conditions.into_iter().map(|(source, condition)| {
            let (name, conditions) = (format!("where {source}"), [(source, condition)]);
            let (conditions, path_template) =
                (conditions.into_iter().collect(), whole.path_template.clone());
            (name, Match { conditions, path_template, ..none() })
        }));
        parts.retain(|(_, part)| fails(part));
        parts.sort_by(|(one, _), (other, _)| one.cmp(other));
    }
    let names = Vec::from_iter(parts.into_iter().map(|(name, _)| name));
    Some(match names.as_slice() {
        [] => summary.to_owned(),
        names => format!("{summary}: {}", names.join(", ")),
    })
}
