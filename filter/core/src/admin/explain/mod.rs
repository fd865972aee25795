//! `explain`: which limits and cache rule a request would meet, and why. It charges and stores nothing.

mod cache;
mod misfit;
mod request;

use std::rc::Rc;

use serde_json::{Value, json};

use super::{Outcome, body};
use crate::cache::Cache;
use crate::config::Config;
use crate::detached::DetachedHost;
use crate::limit::Limiter;
use crate::matching::Spelling;
use crate::runtime::Runtime;
use crate::time::Instant;
use misfit::misfit;
use request::Description;

/// The answer that a gateway with this configuration, and no override, gives to `body`.
pub fn explain_offline(config: Config, body: &[u8]) -> Outcome {
    let (runtime, config) = (Runtime::new(DetachedHost::new()), Rc::new(config));
    let (limiter, cache) = (Limiter::new(&runtime, &config), Cache::new(&runtime, &config));
    explain(&config, &limiter, &cache, runtime.now(), body)
}

pub fn explain(
    config: &Config,
    limiter: &Limiter,
    cache: &Rc<Cache>,
    now: Instant,
    body: &[u8],
) -> Outcome {
    let description: Description = body::parse(body)?;
    let response = description.response()?;
    let request = Rc::new(description.into_request(config, limiter, now)?);
    let explanations = config.limits.iter().zip(limiter.explain(&request)).enumerate();
    let limits = explanations.map(|(index, (limit, mut found))| {
        if limiter.skips_preflight(index, &request) {
            (found.subject, found.reason) = (None, "a CORS preflight is not counted".to_owned());
        }
        let (subject, label) = found.subject.unzip();
        json!({
            "name": found.limit,
            "mode": found.mode.name(),
            "applies": subject.is_some(),
            "subject": subject.map(|subject| subject.to_string()),
            "label": label,
            "reason": misfit(&limit.matches, &request, Spelling::Equivalent).unwrap_or(found.reason),
        })
    });
    Ok(json!({
        "limits": Value::from_iter(limits),
        "cache_rules": cache::rules(config, &request),
        "cache": cache::treatment(cache, &request, response),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    fn explain_limit(request: &Value) -> Value {
        let limit = json!({
            "name": "login", "match": {"path": "/login", "methods": ["PUT"]}, "key": ["client_ip", "body:/user/name"],
            "rate": "5/m", "on_failure": "closed",
        });
        let any = json!({"name": "any", "match": {"path": "/any"}, "rate": "5/m", "on_failure": "closed"});
        let config = json!({"client_ip": {"trust_forwarded": true}, "limits": [limit, any]});
        let answer =
            explain_offline(Config::from_value(config).unwrap(), request.to_string().as_bytes());
        let index = usize::from(request["url"] == "http://a/any");
        answer.ok().unwrap()["limits"][index].clone()
    }

    #[test]
    fn explain_gives_equivalent_requests_one_subject() {
        let expected = explain_limit(&json!({
            "url": "http://a/login", "method": "PUT", "client_ip": "203.0.113.7", "body": r#"{"user": {"name": "a"}}"#,
        }));
        assert_eq!(expected["applies"], true);
        let actual = explain_limit(&json!({
            "url": "http://a/Login.json", "body": "_method=put&user[name]=a",
            "headers": {"x-forwarded-for": "192.0.2.9, 203.0.113.7:50001"},
        }));
        assert_eq!(actual, expected);
    }

    #[test]
    fn explain_names_the_reason_for_an_uncounted_request() {
        let cors_headers = json!({"origin": "https://b", "access-control-request-method": "PUT"});
        for (request, expected) in [
            (json!({"url": "http://a/login", "body": "_method=patch"}), "does not fit: methods"),
            (json!({"url": "http://a/login", "method": "PUT", "body": "<a/>"}), "is not JSON"),
            (
                json!({"url": "http://a/any", "method": "OPTIONS", "headers": cors_headers}),
                "preflight",
            ),
        ] {
            let limit = explain_limit(&request);
            assert_eq!(limit["applies"], false, "{request}");
            assert!(limit["reason"].as_str().unwrap().contains(expected), "{limit}");
        }
    }
}
