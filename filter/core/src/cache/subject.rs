//! A request as the cache sees it: which response it asks for, and who is asking.

use std::cell::OnceCell;
use std::rc::Rc;

use super::Cache;
use super::entry::{Entry, Variant};
use super::metadata_summary::MetadataSummary;
use super::reason::Reason;
use super::redirect;
use super::rfc::directives::Wishes;
use super::rfc::fields::split_once;
use super::rfc::storable::{Caller, check_sharing};
use super::rfc::vary::{Vary, write_part};
use super::route_changes::RequestChanges;
use super::rule::Rule;
use super::survey::Survey;
use super::url::{Digest, Url, without_parameters};
use crate::config::Mode;
use crate::config::cache::CacheRule;
use crate::host::Side;
use crate::http::Headers;
use crate::redis::slot_of;
use crate::request::Request;

pub struct Subject {
    pub(super) cache: Rc<Cache>,
    pub(super) rule: Rc<Rule>,
    pub(super) request: Rc<Request>,
    /// The headers without ignored parameters and cookies, if the request has any.
    trimmed: Option<Headers>,
    pub(super) survey: Survey,
    pub(super) wishes: Wishes,
    pub(super) destination: Destination,
    /// A digest of all that chooses the response, apart from `Vary`.
    pub(super) selector: Digest,
    url: OnceCell<Url>,
    hidden_identity: OnceCell<HiddenIdentity>,
}

/// What Envoy knows about a caller apart from the request's headers. A callout cannot carry it.
pub struct HiddenIdentity {
    pub metadata: MetadataSummary,
    /// The digest of the client's certificate.
    pub certificate: Option<Vec<u8>>,
}

/// Where Envoy sends a request.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Destination {
    pub route: Vec<u8>,
    pub cluster: Vec<u8>,
}

impl Destination {
    pub fn of(request: &Request) -> Self {
        let name = |path| request.property(path).unwrap_or_default();
        Self { route: name("xds\0route_name"), cluster: name("xds\0cluster_name") }
    }
}

impl Subject {
    /// Changes nothing in Envoy.
    pub(super) fn new(cache: &Rc<Cache>, rule: &Rc<Rule>, request: &Rc<Request>) -> Self {
        Self::after(cache, rule, request, |_| {})
    }

    /// Also keeps what the rule ignores from the origin.
    pub(super) fn trimming(cache: &Rc<Cache>, rule: &Rc<Rule>, request: &Rc<Request>) -> Self {
        Self::after(cache, rule, request, |trimmed| {
            let (envoy, stream) = (request.envoy(), request.stream);
            for name in [":path", "cookie"].into_iter().filter(|_| rule.mode == Mode::Enforce) {
                match trimmed.get(name) {
                    Some(value) => envoy.set_header(stream, Side::Request, name.as_bytes(), value),
                    None => envoy.remove_header(stream, Side::Request, name.as_bytes()),
                }
            }
        })
    }

    /// Trimming comes first, since it can change the route.
    fn after(
        cache: &Rc<Cache>,
        rule: &Rc<Rule>,
        request: &Rc<Request>,
        trim: impl FnOnce(&Headers),
    ) -> Self {
        let trimmed = trimmed(request, &rule.config);
        let headers = trimmed.as_ref().unwrap_or(&request.headers);
        let mut survey = Survey::of(headers, request.has_body, &cache.config.credential_headers);
        trimmed.as_ref().filter(|_| survey.bypass.is_none()).map(trim);
        let destination = Destination::of(request);
        for part in [rule.config.name.0.as_bytes(), &destination.route, &destination.cluster] {
            write_part(part, &mut survey.identity);
        }
        let wishes = || Wishes::of(headers, rule.config.honor_client_freshness);
        Self {
            cache: cache.clone(),
            rule: rule.clone(),
            request: request.clone(),
            wishes: survey.has_cache_control.then(wishes).unwrap_or_default(),
            selector: Digest::of(&survey.identity),
            trimmed,
            survey,
            destination,
            url: OnceCell::new(),
            hidden_identity: OnceCell::new(),
        }
    }

    pub fn rule_name(&self) -> &str {
        &self.rule.config.name.0
    }

    pub fn host(&self) -> &str {
        self.request.host()
    }

    /// Path and query, without ignored parameters.
    pub fn target(&self) -> &[u8] {
        self.headers().get(":path").unwrap_or_default()
    }

    /// The key of the URL's hash, if the cache has a Redis.
    pub fn redis_key(&self) -> Option<String> {
        self.cache.store.as_ref().map(|store| store.key(self.url()))
    }

    pub fn slot(&self) -> Option<u16> {
        self.redis_key().map(|key| slot_of(key.as_bytes()))
    }

    pub(super) fn headers(&self) -> &Headers {
        self.trimmed.as_ref().unwrap_or(&self.request.headers)
    }

    pub(super) fn url(&self) -> &Url {
        self.url.get_or_init(|| Url::new(self.host(), self.target()))
    }

    /// Whether a response with `status` needs [`Self::restore_location`].
    pub(super) fn needs_own_location(&self, status: u16) -> bool {
        self.trimmed.is_some() && redirect::is_redirect(status) && !self.is_shadow()
    }

    /// Returns a redirect's `Location` with this request's ignored parameters, if it gains any.
    pub(super) fn restore_location(&self, status: u16, response: &Headers) -> Option<Vec<u8>> {
        let location = response.get("location").filter(|_| self.needs_own_location(status))?;
        redirect::restore_parameters(
            location,
            self.request.authority(),
            self.request.target(),
            self.target(),
        )
    }

    /// Returns what the route has recently done to requests, if this worker has seen one.
    pub(super) fn get_route_changes(&self) -> Option<RequestChanges> {
        self.cache.route_changes.get(&self.destination, self.cache.runtime.now())
    }

    pub(super) fn is_shadow(&self) -> bool {
        self.rule.mode == Mode::Shadow
    }

    /// Why no response to this request can be stored, if none can.
    pub(super) fn bar_to_storing(&self) -> Option<Reason> {
        let bars = [
            (self.survey.is_head, Reason::Head),
            (self.wishes.no_store, Reason::RequestNoStore),
            (self.is_shadow() && self.trimmed.is_some(), Reason::Shadow),
        ];
        bars.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }

    pub(super) fn caller(&self) -> Caller {
        let is_known = self.survey.has_credential || self.has_hidden_credential();
        if is_known { Caller::Credentialed } else { Caller::Anonymous }
    }

    /// Whether the request has a client certificate or an auth filter's metadata.
    pub(super) fn has_hidden_credential(&self) -> bool {
        let HiddenIdentity { metadata, certificate } = self.get_hidden_identity();
        certificate.is_some() || metadata.has_auth_namespace
    }

    pub(super) fn get_hidden_identity(&self) -> &HiddenIdentity {
        self.hidden_identity.get_or_init(|| {
            let get_property = |path| self.request.property(path).unwrap_or_default();
            let has_certificate = get_property("connection\0mtls") == [1];
            HiddenIdentity {
                metadata: MetadataSummary::parse(&get_property("metadata")),
                certificate: has_certificate
                    .then(|| get_property("connection\0sha256_peer_certificate_digest")),
            }
        })
    }

    /// Asks Envoy now what it could no longer say once the stream has ended.
    pub(super) fn outlive_stream(&self) {
        self.get_hidden_identity();
    }

    pub(super) fn may_have(&self, entry: &Entry) -> bool {
        check_sharing(self.rule.config.share, entry.marked_shared, || self.caller()).is_ok()
    }

    pub(super) fn uncacheable_streak(&self, variant: &Variant) -> u8 {
        self.cache.local.uncacheable_streak(variant.digest, self.caller(), self.cache.runtime.now())
    }

    pub(super) fn variant(&self, vary: &Vary) -> Variant {
        Variant { vary: vary.clone(), digest: self.digest(vary, None) }
    }

    /// The variant of a client that reads only `language`, unless this is that client.
    pub(super) fn alias(&self, variant: &Variant, language: Option<Vec<u8>>) -> Option<Digest> {
        Some(self.digest(&variant.vary, Some(&language?))).filter(|alias| *alias != variant.digest)
    }

    fn digest(&self, vary: &Vary, language: Option<&[u8]>) -> Digest {
        if vary.is_empty() {
            return self.selector;
        }
        let mut key = Vec::with_capacity(128);
        key.extend_from_slice(self.selector.as_bytes());
        vary.write_values(self.headers(), language, || self.caller(), &mut key);
        self.write_pseudo_values(vary, &mut key);
        Digest::of(&key)
    }
}

fn trimmed(request: &Request, rule: &CacheRule) -> Option<Headers> {
    if rule.ignore_query.is_empty() && rule.ignore_cookies.is_empty() {
        return None;
    }
    let target = without_parameters(request.target(), &rule.ignore_query);
    let cookies = request.headers.all("cookie").flat_map(|line| line.split(|byte| *byte == b';'));
    let cookies = cookies.map(<[u8]>::trim_ascii).filter(|cookie| !cookie.is_empty());
    let (ignored, kept): (Vec<_>, Vec<_>) = cookies.partition(|cookie| {
        rule.ignore_cookies.iter().any(|pattern| pattern.matches(split_once(cookie, b'=').0))
    });
    if target.is_none() && ignored.is_empty() {
        return None;
    }
    let fields = request.headers.iter().filter_map(|(name, value)| match name {
        b"cookie" => None,
        b":path" => Some((name, target.as_deref().unwrap_or(value))),
        _ => Some((name, value)),
    });
    let mut headers: Headers = fields.collect();
    if !kept.is_empty() {
        headers.push("cookie", kept.join(&b"; "[..]));
    }
    Some(headers)
}
