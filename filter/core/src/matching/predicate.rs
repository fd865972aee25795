//! Tests one value of a request against `equals`, `prefix`, `suffix` or `regex`.

use std::borrow::Cow;

use foldhash::HashSet;
use regex_lite::Regex;

use crate::config::{Condition, Source, SourceKind, Text};
use crate::request::header_value;

pub enum Predicate {
    Equals(HashSet<Vec<u8>>),
    Prefix(Vec<Vec<u8>>),
    Suffix(Vec<Vec<u8>>),
    Regex { regexes: Vec<Regex>, has_auth_scheme: bool },
}

impl Predicate {
    /// `condition` must test a value. `present` does not, and gives a predicate that accepts none.
    pub fn new(source: &Source, condition: &Condition) -> Self {
        let has_auth_scheme = is_authorization(source);
        let to_bytes = |text: &Text| normalize_case(source, &text.0).into_owned();
        match condition {
            Condition::Plain(texts) | Condition::Equals(texts) => Self::Equals(
                texts.iter().map(|text| normalize_value(source, &text.0).into_owned()).collect(),
            ),
            Condition::Prefix(texts) => {
                let schemes = texts.iter().filter(|_| has_auth_scheme);
                let schemes = schemes.map(|text| lowercase_scheme(&text.0));
                Self::Prefix(texts.iter().map(to_bytes).chain(schemes).collect())
            }
            Condition::Suffix(texts) => Self::Suffix(texts.iter().map(to_bytes).collect()),
            Condition::Regex(regexes) => Self::Regex {
                regexes: regexes.iter().map(|regex| regex.whole.clone()).collect(),
                has_auth_scheme,
            },
            Condition::Present(_) => Self::Equals(HashSet::default()),
        }
    }

    pub fn accepts(&self, value: &[u8]) -> bool {
        match self {
            Self::Equals(values) => values.contains(value),
            Self::Prefix(prefixes) => prefixes.iter().any(|prefix| value.starts_with(prefix)),
            Self::Suffix(suffixes) => suffixes.iter().any(|suffix| value.ends_with(suffix)),
            Self::Regex { regexes, has_auth_scheme } => {
                let text = String::from_utf8_lossy(value);
                regexes.iter().any(|regex| {
                    regex.is_match(&text)
                        || *has_auth_scheme && is_match_with_own_scheme(regex, &text)
                })
            }
        }
    }
}

/// Retries `authorization`, whose scheme is in lower case, with the scheme as `regex` writes it.
fn is_match_with_own_scheme(regex: &Regex, authorization: &str) -> bool {
    let Some((scheme, credential)) = authorization.split_once(' ') else { return false };
    let words = regex.as_str().split(|next: char| !next.is_ascii_alphanumeric() && next != '-');
    words
        .filter(|word| word.eq_ignore_ascii_case(scheme))
        .any(|scheme| regex.is_match(&format!("{scheme} {credential}")))
}

fn is_authorization(source: &Source) -> bool {
    matches!(&source.kind, SourceKind::Header(name) if name == "authorization")
}

fn lowercase_scheme(prefix: &str) -> Vec<u8> {
    let mut bytes = prefix.as_bytes().to_vec();
    bytes.iter_mut().take_while(|byte| **byte != b' ').for_each(u8::make_ascii_lowercase);
    bytes
}

fn normalize_case<'t>(source: &Source, text: &'t str) -> Cow<'t, [u8]> {
    match source.kind {
        SourceKind::Host => text.as_bytes().to_ascii_lowercase().into(),
        SourceKind::Method => text.as_bytes().to_ascii_uppercase().into(),
        _ => text.as_bytes().into(),
    }
}

/// Returns the whole value `text` in the form in which a request's value of `source` is read.
pub fn normalize_value<'t>(source: &Source, text: &'t str) -> Cow<'t, [u8]> {
    match is_authorization(source) {
        true => header_value("authorization", text.as_bytes()),
        false => normalize_case(source, text),
    }
}
