//! What the cache would do with a request, found without doing any of it.

use std::rc::Rc;
use std::time::Duration;

use super::Cache;
use super::origin_response::OriginResponse;
use super::reason::Reason;
use super::rfc::storable::Caller;
use super::storability::FetchContext;
use super::subject::Subject;
use super::survey::is_tunnel;
use super::variance::PSEUDO_PREFIX;
use crate::config::Mode;
use crate::config::cache::Share;
use crate::http::Headers;
use crate::request::Request;

pub struct Explanation {
    /// Names the rule, the URL and its Redis key.
    pub subject: Subject,
    pub mode: Mode,
    pub share: Share,
    pub has_credential: bool,
    /// Why the request would not be looked up.
    pub bypass: Option<Reason>,
}

/// How a response would be stored.
pub struct Storage {
    /// With one draw of the rule's jitter.
    pub fresh_for: Duration,
    pub stale_while_revalidate: Duration,
    pub stale_if_error: Duration,
    pub vary: Vec<String>,
}

impl Cache {
    /// `None` if no rule matches.
    pub fn explain(self: &Rc<Self>, request: &Rc<Request>) -> Option<Explanation> {
        let rule = self.select_rule(request)?;
        let subject = Subject::new(self, rule, request);
        let unseen = [(rule.mode == Mode::Off, Reason::Off), (is_tunnel(request), Reason::Stream)];
        let unseen = unseen.into_iter().find_map(|(applies, reason)| applies.then_some(reason));
        Some(Explanation {
            mode: rule.mode,
            share: rule.config.share,
            has_credential: subject.caller() == Caller::Credentialed,
            bypass: unseen.or(subject.survey.bypass),
            subject,
        })
    }
}

impl Explanation {
    /// What would become of this response to the request.
    pub fn storage(&self, status: u16, response: &Headers) -> Result<Storage, Reason> {
        self.bypass.or(self.subject.bar_to_storing()).map_or(Ok(()), Err)?;
        let response = OriginResponse::from_unedited(response);
        let entry = self.subject.build_entry(status, &response, &FetchContext::default())?;
        let header_names =
            entry.variant.vary.names().filter(|name| !name.starts_with(PSEUDO_PREFIX));
        Ok(Storage {
            fresh_for: entry.lifetime().saturating_sub(Duration::from_millis(entry.facts.age_ms)),
            stale_while_revalidate: entry.freshness.while_revalidating,
            stale_if_error: entry.freshness.if_error,
            vary: header_names.map(str::to_owned).collect(),
        })
    }
}
