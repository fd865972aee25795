//! The cache's part of an explanation.

use std::rc::Rc;

use serde_json::{Value, json};

use super::misfit::{describe_ambiguity, misfit};
use crate::cache::{Cache, Explanation, Reason};
use crate::config::cache::Share;
use crate::config::{Config, Mode};
use crate::http::Headers;
use crate::matching::Spelling;
use crate::request::Request;

/// Why each rule is the request's, or is not.
pub fn rules(config: &Config, request: &Request) -> Value {
    let mut earlier_reason = None;
    let rules = config.cache.rules.iter().map(|rule| {
        let spelling = if rule.mode == Mode::Off { Spelling::Any } else { Spelling::Both };
        let misfit = misfit(&rule.matches, request, spelling);
        let (applies, reason) = match misfit.or_else(|| earlier_reason.map(str::to_owned)) {
            Some(reason) => (false, reason),
            None => match describe_ambiguity(&rule.matches, request, spelling) {
                Some(ambiguity) => {
                    earlier_reason = Some("an earlier rule may fit");
                    (rule.mode == Mode::Off, format!("{ambiguity}; the cache is bypassed"))
                }
                None => {
                    earlier_reason = Some("an earlier rule fits");
                    (true, "the first rule that fits".to_owned())
                }
            },
        };
        let mode = rule.mode.min(config.mode).name();
        json!({"name": rule.name.0, "mode": mode, "applies": applies, "reason": reason})
    });
    rules.collect()
}

/// What the request's rule does with it, and with the origin's response if one is given.
pub fn treatment(
    cache: &Rc<Cache>,
    request: &Rc<Request>,
    response: Option<(u16, Headers)>,
) -> Value {
    let Some(found) = cache.explain(request) else { return Value::Null };
    let Explanation { subject, share, has_credential, bypass, .. } = &found;
    let storage = response.map(|(status, headers)| found.storage(status, &headers));
    let stored = storage.as_ref().and_then(|storage| storage.as_ref().ok()).map(|storage| {
        json!({
            "fresh_for_seconds": storage.fresh_for.as_secs(),
            "stale_while_revalidate_seconds": storage.stale_while_revalidate.as_secs(),
            "stale_if_error_seconds": storage.stale_if_error.as_secs(),
            "vary": storage.vary,
        })
    });
    let describe =
        |reason: Reason| json!({"reason": reason.name(), "detail": reason.description()});
    json!({
        "rule": subject.rule_name(),
        "share": match share {
            Share::Public => "public",
            Share::Anonymous => "anonymous",
            Share::Everyone => "everyone",
        },
        "has_credential": has_credential,
        "url": format!("{}{}", subject.host(), String::from_utf8_lossy(subject.target())),
        "redis_key": subject.redis_key(),
        "bypass": bypass.map(describe),
        "stored": stored,
        "not_stored": storage.and_then(Result::err).map(describe),
    })
}
