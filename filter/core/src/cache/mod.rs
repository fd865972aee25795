//! The shared HTTP cache.
//!
//! A [`Transaction`] follows one request. It asks `search` for a stored response, and on a miss gets
//! a `Fill`: the right to store what the origin sends.

mod budget;
mod echoed_headers;
mod entry;
mod explain;
mod fill;
mod flights;
mod head;
mod invalidation;
mod journal;
mod known_ids;
mod legacy_entry;
mod local;
mod local_reply;
mod metadata_summary;
mod origin_response;
mod provenance;
mod purge_log;
mod purges;
mod reason;
mod redirect;
mod refresh;
mod replies;
mod request_headers;
mod rfc;
mod route_changes;
mod route_headers;
mod route_probe;
mod rule;
mod search;
mod storability;
mod store;
mod subject;
mod survey;
mod tags;
#[cfg(test)]
mod tests;
mod transaction;
mod url;
mod variance;
mod verify;
mod write;
mod write_outcome;

use std::cell::{Cell, OnceCell};
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use crate::config::{ClientIp, Config, Match, Mode, cache};
use crate::matching::{Fit, RuleIndex, Spelling};
use crate::redis::{Client, RedisError};
use crate::request::Request;
use crate::runtime::Runtime;
use crate::time::Instant;
use budget::Budget;
pub use explain::{Explanation, Storage};
use flights::Flights;
use invalidation::Debts;
pub use invalidation::{MAX_PURGE_ITEMS, PurgeRequest};
use journal::Journal;
use local::Local;
pub use origin_response::{SNAPSHOT_HEADER, SNAPSHOT_STATE};
pub use reason::Reason;
pub use request_headers::is_neutral_header;
use route_changes::RouteChanges;
pub use route_probe::PROBE_HEADER;
use route_probe::RouteProbes;
use rule::Rule;
use store::Store;
pub use subject::Subject;
pub use transaction::{Transaction, Verdict};

/// The bodies that one worker may be collecting or sending to Redis at once.
const BYTES_BEING_STORED: usize = 16 << 20;
/// The background fetches that one worker may have under way.
const MAX_REFRESHES: usize = 64;

type Observer = Box<dyn Fn(&Subject)>;

pub struct Cache {
    runtime: Rc<Runtime>,
    config: cache::Cache,
    addressing: ClientIp,
    /// Purges and writes invalidate even while it is not, since other gateways may still serve the entries.
    is_on: bool,
    rules: RuleIndex<Rc<Rule>>,
    /// The rules with `mode: off`, which match every representation of their paths.
    off_rules: RuleIndex<Rc<Rule>>,
    /// The rules by host and path alone, which is all that a write or a purge says about a GET.
    rules_by_url: RuleIndex<Rc<Rule>>,
    local: Local,
    store: Option<Rc<Store>>,
    journal: Journal,
    flights: Flights,
    debts: Debts,
    route_changes: RouteChanges,
    route_probes: RouteProbes,
    storing: Budget,
    refreshing: Budget,
    /// Set for a while when Envoy turns out to have no refresh cluster.
    no_callouts_until: Cell<Instant>,
    replies_are_formatted: Cell<bool>,
    observer: OnceCell<Observer>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CacheError {
    /// Trying again may help.
    Redis(RedisError),
    NotAbsolute(String),
    /// The URL's host is not as clients send it.
    InvalidHost(String),
    TooManyItems,
    NoKnownIds(String),
    LoadLost,
}

impl Cache {
    pub fn new(runtime: &Rc<Runtime>, config: &Config) -> Rc<Self> {
        let namespace = &config.namespace.0;
        let redis = config.cache.redis_in_use(config);
        let store = redis.map(|redis| Store::new(runtime, namespace, redis));
        let build_rule =
            |(index, rule)| Rc::new(Rule::new(runtime, index, rule, config.mode, store.as_ref()));
        let rules: Vec<_> = config.cache.rules.iter().enumerate().map(build_rule).collect();
        let urls: Vec<Match> = rules.iter().map(|rule| rule.config.matches.of_url()).collect();
        let matches = rules.iter().map(|rule| (&rule.config.matches, rule.clone()));
        let off_matches = matches.clone().filter(|(_, rule)| rule.config.mode == Mode::Off);
        Rc::new(Self {
            off_rules: RuleIndex::new(Spelling::Any, off_matches),
            runtime: runtime.clone(),
            config: config.cache.clone(),
            addressing: config.client_ip,
            is_on: config.mode != Mode::Off,
            rules: RuleIndex::new(Spelling::Both, matches),
            rules_by_url: RuleIndex::new(Spelling::Any, urls.iter().zip(rules.iter().cloned())),
            local: Local::new(runtime, config.cache.local_size.0),
            store,
            journal: Journal::new(runtime, namespace),
            flights: Flights::default(),
            debts: Debts::new(runtime),
            route_changes: RouteChanges::new(),
            route_probes: RouteProbes::new(),
            storing: Budget::new(BYTES_BEING_STORED),
            refreshing: Budget::new(MAX_REFRESHES),
            no_callouts_until: Cell::default(),
            replies_are_formatted: Cell::new(false),
            observer: OnceCell::new(),
        })
    }

    /// `None` when no rule concerns the request. Called before limits are decided, so it has no effects.
    pub fn begin(self: &Rc<Self>, request: &Rc<Request>) -> Option<Transaction> {
        if self.config.rules.is_empty() {
            return None;
        }
        let rule = self.is_on.then(|| self.select_rule(request)).flatten();
        let rule = rule.filter(|rule| rule.mode != Mode::Off);
        // A write that meets no rule can still name cached URLs or groups in its response.
        let is_concerned = rule.is_some() || write_outcome::is_write(request);
        (is_concerned && !survey::is_tunnel(request))
            .then(|| Transaction::new(self.clone(), rule.cloned(), request.clone()))
    }

    /// Returns the first rule that matches, or `None` if an ambiguous value leaves open which rule that is.
    fn select_rule(&self, request: &Request) -> Option<&Rc<Rule>> {
        let (fit, rule) = self.rules.fitting(request).next()?;
        let off_rule = self.off_rules.fitting(request).next().map(|(_, off_rule)| off_rule);
        off_rule
            .filter(|off_rule| off_rule.index <= rule.index)
            .or((fit == Fit::Yes).then_some(rule))
    }

    /// The connection to the cache's Redis, if it has one.
    pub fn client(&self) -> Option<&Rc<Client>> {
        self.store.as_ref().map(|store| &store.client)
    }

    /// Shows `observer` every request that is looked up. It runs on the hot path, so it should sample.
    /// There is one observer: the first.
    pub fn observe(&self, observer: impl Fn(&Subject) + 'static) {
        self.observer.get_or_init(|| Box::new(observer));
    }

    fn fill_wait(&self) -> Duration {
        self.config.fill_wait.0
    }
}

impl From<RedisError> for CacheError {
    fn from(error: RedisError) -> Self {
        Self::Redis(error)
    }
}

impl fmt::Display for CacheError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Redis(error) => write!(formatter, "the cache's Redis: {error}"),
            Self::NotAbsolute(url) => {
                write!(formatter, "{url:?}: expected an absolute URL, such as https://host/path")
            }
            Self::InvalidHost(url) => write!(
                formatter,
                "{url:?}: expected an ASCII host name; write an internationalized one in punycode (xn--…)"
            ),
            Self::TooManyItems => {
                write!(formatter, "expected at most {MAX_PURGE_ITEMS} URLs, prefixes and tags")
            }
            Self::NoKnownIds(rule) => write!(formatter, "no cache rule {rule:?} has known_ids"),
            Self::LoadLost => formatter
                .write_str("the filter was evicted or another load has begun; load it again"),
        }
    }
}
