//! Evaluates the `where` field of a `match`.

use std::borrow::Cow;

use foldhash::HashMap;

use super::path_matcher::visit_paths;
use super::predicate::{Predicate, normalize_value};
use super::{Fit, Spelling};
use crate::config::{Condition, Match, Source, SourceKind};
use crate::http::path_variants::fold_path_case;
use crate::request::{Request, Value, decode_cookie_value, header_value};

pub struct Conditions(Vec<(Source, Test)>);

enum Test {
    Presence(bool),
    Value(Predicate),
}

impl Conditions {
    pub fn new(fields: &Match) -> Self {
        let conditions = fields.conditions.iter().map(|(source, condition)| {
            let test = match condition {
                Condition::Present(is_expected) => Test::Presence(*is_expected),
                _ => Test::Value(Predicate::new(source, condition)),
            };
            (source.clone(), test)
        });
        Self(conditions.collect())
    }

    pub fn evaluate<'r>(
        &self,
        request: &'r Request,
        spelling: Spelling,
        get_value: impl Fn(&Source) -> Value<'r>,
    ) -> Fit {
        let results = self.0.iter().map(|(source, test)| match test {
            Test::Presence(is_expected) => match detect_presence(request, source, &get_value) {
                Some(is_present) => to_fit(is_present == *is_expected),
                None => Fit::Unclear,
            },
            Test::Value(predicate) if source.name_prefix().is_some() => {
                evaluate_name_pattern(request, source, predicate)
            }
            Test::Value(predicate) if source.kind == SourceKind::Path => {
                evaluate_path(request, spelling, predicate)
            }
            Test::Value(predicate) => match get_value(source) {
                Value::Missing => Fit::No,
                value @ (Value::One(_) | Value::List(_)) => {
                    to_fit(value.members().any(|member| predicate.accepts(member)))
                }
                _ => Fit::Unclear,
            },
        });
        results.min().unwrap_or(Fit::Yes)
    }
}

fn to_fit(is_match: bool) -> Fit {
    if is_match { Fit::Yes } else { Fit::No }
}

/// Returns `None` if the value is in a body that has not arrived or is unreadable.
fn detect_presence<'r>(
    request: &Request,
    source: &Source,
    get_value: impl Fn(&Source) -> Value<'r>,
) -> Option<bool> {
    match source.kind {
        SourceKind::Header(_) | SourceKind::Query(_) | SourceKind::Cookie(_) => {
            let mut is_present = false;
            visit_fields(request, source, &mut |_, _| is_present = true);
            if is_present || source.name_prefix().is_some() {
                return Some(is_present);
            }
            let value = get_value(source);
            let is_pending = value == Value::Ambiguous && request.has_pending_parameters();
            (!is_pending).then_some(value != Value::Missing)
        }
        SourceKind::Body(_) | SourceKind::Jwt(_) | SourceKind::Metadata(..) => {
            let is_present = request.contains_field(source)?;
            Some(is_present || matches!(get_value(source), Value::One(_) | Value::List(_)))
        }
        _ => Some(get_value(source) != Value::Missing),
    }
}

/// Any one name may satisfy `predicate`. A repeated name does so only if all its values do.
fn evaluate_name_pattern(request: &Request, source: &Source, predicate: &Predicate) -> Fit {
    let mut fit_by_name = HashMap::<Vec<u8>, Fit>::default();
    visit_fields(request, source, &mut |name, value| {
        let fit = to_fit(!value.is_empty() && predicate.accepts(value));
        let earlier_fit = fit_by_name.entry(name.to_vec()).or_insert(fit);
        if *earlier_fit != fit {
            *earlier_fit = Fit::Unclear;
        }
    });
    fit_by_name.into_values().max().unwrap_or(Fit::No)
}

/// As for the path fields, the raw path can add a request to a limit, and deny it an exemption.
fn evaluate_path(request: &Request, spelling: Spelling, predicate: &Predicate) -> Fit {
    let accepts = |path: &str| predicate.accepts(path.as_bytes());
    if spelling == Spelling::Equivalent {
        let mut accepts_any_case =
            |path: &str| accepts(path) || predicate.accepts(&fold_path_case(path));
        return to_fit(visit_paths(request, spelling, &mut accepts_any_case));
    }
    let accepts_normal = accepts(request.path());
    match visit_paths(request, Spelling::Both, &mut |path| accepts(path) != accepts_normal) {
        false => to_fit(accepts_normal),
        true if spelling == Spelling::Strict => Fit::No,
        true => Fit::Unclear,
    }
}

/// Calls `visit` with the name and decoded value of each header, parameter or cookie that `source` names.
fn visit_fields(request: &Request, source: &Source, visit: &mut dyn FnMut(&[u8], &[u8])) {
    let is_named = |name: &[u8], expected: &str| match source.name_prefix() {
        Some(prefix) => name.starts_with(prefix.as_bytes()),
        None => name == expected.as_bytes(),
    };
    match &source.kind {
        SourceKind::Header(expected) => (request.headers.iter())
            .filter(|(name, _)| is_named(name, expected) && !name.starts_with(b":"))
            .for_each(|(name, line)| {
                visit(name, &header_value(&String::from_utf8_lossy(name), line));
            }),
        SourceKind::Query(expected) => form_urlencoded::parse(request.query().unwrap_or_default())
            .filter(|(name, _)| is_named(name.as_bytes(), expected))
            .for_each(|(name, value)| visit(name.as_bytes(), value.as_bytes())),
        SourceKind::Cookie(expected) => (request.cookies())
            .filter(|(name, _)| is_named(name, expected))
            .for_each(|(name, value)| visit(name, &decode_cookie_value(value))),
        _ => {}
    }
}

/// Returns each condition that only a finite set of values satisfies, with those values.
pub fn list_indexable_conditions(
    fields: &Match,
) -> impl Iterator<Item = (&Source, impl Iterator<Item = &str>)> {
    fields.conditions.iter().filter_map(|(source, condition)| {
        let (Condition::Plain(texts) | Condition::Equals(texts)) = condition else { return None };
        let texts = texts.iter().map(|text| text.0.as_str());
        let is_normal =
            |text: &str| normalize_value(source, text) == Cow::Borrowed(text.as_bytes());
        let is_indexable = !matches!(source.kind, SourceKind::PathParameter(_) | SourceKind::Path)
            && source.name_prefix().is_none()
            && texts.clone().all(is_normal);
        is_indexable.then_some((source, texts))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::matching::{Fit, RuleIndex, Spelling};
    use crate::test;
    use crate::testing::FakeHost;

    /// Evaluates `conditions` through an index with enough rules to use its tables.
    fn evaluate(conditions: &serde_json::Value, target: &str, headers: &[(&str, &str)]) -> Fit {
        let decoys = (0..8).map(|index| json!({"path": format!("/decoy/{index}")}));
        let rules = decoys.chain([json!({"where": conditions})]);
        let rules = Vec::from_iter(rules.map(|rule| serde_json::from_value(rule).unwrap()));
        let index = RuleIndex::new(Spelling::Both, rules.iter().map(|rule| (rule, ())));
        let request = FakeHost::new().request("GET", target, headers);
        index.fitting(&request).next().map_or(Fit::No, |(fit, _)| fit)
    }

    #[test]
    fn evaluate_query_conditions_returns_expected_fit() {
        for (conditions, target, expected) in [
            (json!({"query:preview": {"present": true}}), "/?preview", Fit::Yes),
            (json!({"query:preview": {"present": true}}), "/?preview=1&preview=2", Fit::Yes),
            (json!({"query:preview": {"present": true}}), "/?previews=1", Fit::No),
            (json!({"query:utm_*": {"present": false}}), "/?%75tm_id=1", Fit::No),
            (json!({"query:utm_*": {"present": false}}), "/?id=utm_", Fit::Yes),
            (json!({"query:a*": "x"}), "/?a1=y&a2=x", Fit::Yes),
            (json!({"query:a*": "x"}), "/?a1=y&a1=x", Fit::Unclear),
            (json!({"query:a": {"regex": ".*bot.*"}}), "/?a=%0Abot%0A", Fit::Yes),
            (json!({"query:a": {"regex": "bot"}}), "/?a=bot%0A", Fit::No),
            (json!({"query:a": {"regex": ".*"}}), "/", Fit::No),
            (json!({"query:a": {"prefix": ["x", 1]}}), "/?a=12", Fit::Yes),
            (json!({"query:a": {"suffix": "x"}}), "/?a=x&a=y", Fit::Unclear),
            (json!({"query:a": "*"}), "/?a=x", Fit::No),
            (json!({"path": {"prefix": "/static/"}}), "/static/a", Fit::Yes),
            (json!({"path": {"prefix": "/static/"}}), "/admin/../static/a", Fit::Unclear),
            (json!({"method": "get"}), "/", Fit::Yes),
        ] {
            assert_eq!(evaluate(&conditions, target, &[]), expected, "{conditions} {target}");
        }
    }

    #[test]
    fn evaluate_authorization_condition_ignores_case_of_scheme_only() {
        for condition in
            [json!("ApiKey Ab"), json!({"prefix": "ApiKey A"}), json!({"regex": "ApiKey A.+"})]
        {
            let conditions = json!({"header:authorization": condition});
            for (value, expected) in
                [("ApiKey Ab", Fit::Yes), ("APIKEY  Ab", Fit::Yes), ("ApiKey ab", Fit::No)]
            {
                let fit = evaluate(&conditions, "/", &[("authorization", value)]);
                assert_eq!(fit, expected, "{conditions} {value}");
            }
        }
    }
}
