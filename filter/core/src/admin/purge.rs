//! The `purge` call.

use serde::Deserialize;
use serde_json::json;

use super::body::{self, Word};
use super::problem::{Kind, Problem};
use super::{Admin, Outcome};
use crate::cache::{CacheError, PurgeRequest};
use crate::config::List;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    urls: Option<List<Word>>,
    prefixes: Option<List<Word>>,
    tags: Option<List<Word>>,
    soft: Option<bool>,
}

impl Admin {
    pub(super) async fn purge(&self, body: &[u8]) -> Outcome {
        let Body { urls, prefixes, tags, soft } = body::parse(body)?;
        if urls.is_none() && prefixes.is_none() && tags.is_none() {
            return Err(Kind::Invalid.because("expected urls, prefixes or tags"));
        }
        let [urls, prefixes, tags] = [urls, prefixes, tags]
            .map(|list| list.iter().flatten().map(|word| word.0.trim().to_owned()).collect());
        let request = PurgeRequest { urls, prefixes, tags, soft: soft.unwrap_or(false) };
        if let Some(problem) = wildcard(&request) {
            return Err(problem);
        }
        if self.config.cache.rules.is_empty() {
            return Err(Kind::Conflict.because("this gateway has no cache rule"));
        }
        self.cache.purge(&request).await.map_err(|error| match &error {
            CacheError::NotAbsolute(wrong) | CacheError::InvalidHost(wrong) => {
                fault(&request, |_, item| item == wrong, &error).unwrap_or_else(|| error.into())
            }
            _ => error.into(),
        })?;
        let PurgeRequest { urls, prefixes, tags, soft } = request;
        Ok(json!({
            "purged": {"urls": urls.len(), "prefixes": prefixes.len(), "tags": tags.len()},
            "soft": soft,
            "on": if self.cache.client().is_some() { "fleet" } else { "gateway" },
        }))
    }
}

/// Taken for a letter, it would purge nothing and report success.
fn wildcard(request: &PurgeRequest) -> Option<Problem> {
    let is_wildcard = |field: &str, item: &str| {
        item.ends_with(if field == "urls" { "/*" } else { "*" }) || item.contains("://*")
    };
    let why = "there are no wildcards; use a prefix without the `*`, or write a real one as %2A";
    fault(request, is_wildcard, &why).or_else(|| {
        let index = request.tags.iter().position(|tag| tag.ends_with('*'))?;
        Some(
            Kind::Invalid
                .because(format_args!("tags[{index}]: there are no wildcards; name each tag")),
        )
    })
}

/// Names the place of the first URL or prefix that is wrong.
fn fault(
    request: &PurgeRequest,
    is_wrong: impl Fn(&str, &str) -> bool,
    why: &dyn std::fmt::Display,
) -> Option<Problem> {
    let lists = [("urls", &request.urls), ("prefixes", &request.prefixes)];
    lists.into_iter().find_map(|(field, items)| {
        let index = items.iter().position(|item| is_wrong(field, item))?;
        Some(Kind::Invalid.because(format_args!("{field}[{index}]: {why}")))
    })
}
