//! Purges, which wait for Redis, and the invalidations of writes, which are owed to it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{try_join, try_join_all};
use serde::Deserialize;

use super::budget::Budget;
use super::journal::{LONGEST_DEBT, Notice};
use super::purges::{Purge, Target};
use super::rfc::fields::split_once;
use super::rule::Rule;
use super::store::Store;
use super::tags::get_purge_targets;
use super::url::{Url, split_absolute, unambiguous, without_parameters};
use super::{Cache, CacheError};
use crate::host::StreamId;
use crate::http::Headers;
use crate::redis::RedisError;
use crate::request::Request;
use crate::runtime::{Metric, Runtime};

pub const MAX_PURGE_ITEMS: usize = 1000;
/// A tag may be a list, and each of its members is logged in two cases.
const MAX_TAG_TARGETS: usize = 8 * MAX_PURGE_ITEMS;
/// Past this many, a worker owes Redis one purge of everything.
const MAX_DEBTS: usize = 4096;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

/// URLs and prefixes are absolute, and cover every scheme, port and variant.
#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PurgeRequest {
    pub urls: Vec<String>,
    pub prefixes: Vec<String>,
    pub tags: Vec<String>,
    /// Makes the responses stale, in place of deleting them.
    pub soft: bool,
}

pub enum Debt {
    Url {
        url: Url,
        /// The origin may still commit the write.
        is_pending: bool,
        filter_update: Option<(Rc<Rule>, FilterUpdate)>,
    },
    Group(Target),
    Everything,
}

/// What a write does to a rule's Bloom filter.
pub enum FilterUpdate {
    Add(Vec<u8>),
    /// The write may have created an ID that Weir does not know.
    Drop,
}

pub struct Debts {
    room: Budget,
    /// Counts the times that everything was owed since it was last paid.
    overflows: Cell<u64>,
    paid: Metric,
    retried: Metric,
    overflowed: Metric,
}

impl Debts {
    pub fn new(runtime: &Runtime) -> Self {
        let counter = |outcome| runtime.counter(format!("outcome.{outcome}.cache_invalidations"));
        Self {
            room: Budget::new(MAX_DEBTS),
            overflows: Cell::new(0),
            paid: counter("done"),
            retried: counter("retried"),
            overflowed: counter("overflowed"),
        }
    }
}

impl Debt {
    fn target(&self) -> Target {
        match self {
            Self::Url { url, .. } => Target::url(url),
            Self::Group(group) => *group,
            Self::Everything => Target::everything(),
        }
    }
}

impl Cache {
    /// `Ok` once Redis has all of it. After an error, part of it may have been done; a repeat is harmless.
    pub async fn purge(&self, request: &PurgeRequest) -> Result<(), CacheError> {
        let PurgeRequest { urls, prefixes, tags, soft } = request;
        if urls.len() + prefixes.len() + tags.len() > MAX_PURGE_ITEMS {
            return Err(CacheError::TooManyItems);
        }
        let pages =
            urls.iter().map(|url| self.absolute_page(url)).collect::<Result<Vec<_>, _>>()?;
        let mut logged: Vec<_> =
            tags.iter().flat_map(|tag| get_purge_targets(tag.as_bytes())).collect();
        if logged.len() > MAX_TAG_TARGETS {
            return Err(CacheError::TooManyItems);
        }
        for prefix in prefixes {
            let page = self.absolute_page(prefix)?;
            logged.push(Target::prefix(Url::new(page.host(), page.target()).as_bytes()));
        }
        let purge = |target| Purge { target, soft: *soft };
        let logged: Vec<_> = logged.into_iter().map(purge).collect();
        let mut urls = Vec::new();
        for page in &pages {
            let rule_url_count = urls.len();
            urls.extend(self.urls_of(page).map(|(url, rule)| (page, url, Some(rule))));
            // Another gateway may have stored it under a rule that this one lacks.
            if urls.len() == rule_url_count {
                urls.push((page, Url::new(page.host(), page.target()), None));
            }
        }

        let mut outcome = Ok(());
        if let Some(store) = &self.store {
            let deadline = store.client.deadline();
            let purges = urls.iter().map(|(page, url, rule)| async move {
                if let Some(filter) = rule.as_ref().and_then(|rule| rule.known_ids.as_ref())
                    && let Some(id) = filter.id_in(page)
                {
                    filter.add(&id).await?;
                }
                store.purge(url, *soft, deadline).await
            });
            outcome =
                try_join(try_join_all(purges), store.log.append(&logged, deadline)).await.map(drop);
        }
        // Also after an error, since Redis may have done it all the same.
        let purges = urls.iter().map(|(_, url, _)| purge(Target::url(url))).chain(logged);
        purges.for_each(|purge| self.journal.publish(Notice::Purged(purge)));
        Ok(outcome?)
    }

    fn absolute_page(&self, url: &str) -> Result<Request, CacheError> {
        let (authority, target) = split_absolute(url.as_bytes())
            .ok_or_else(|| CacheError::NotAbsolute(url.to_owned()))?;
        let is_host_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_:[]".contains(byte);
        if !authority.iter().all(is_host_byte) {
            return Err(CacheError::InvalidHost(url.to_owned()));
        }
        Ok(self.page(authority, &target))
    }

    /// A GET that belongs to no stream.
    pub(super) fn page(&self, authority: &[u8], target: &[u8]) -> Request {
        let (path, query) = split_once(target, b'?');
        let target =
            [&unambiguous(path)[..], query.map_or(b"", |_| b"?"), query.unwrap_or_default()]
                .concat();
        let headers = Headers::from_iter([
            (":method", &b"GET"[..]),
            (":authority", authority),
            (":path", &target),
        ]);
        Request::new(self.runtime.clone(), StreamId(0), headers, false, self.addressing)
    }

    /// The URL under which each rule that could have stored the page would have done so.
    pub(super) fn urls_of(&self, page: &Request) -> impl Iterator<Item = (Url, Rc<Rule>)> {
        let mut found: Vec<(Url, Rc<Rule>)> = Vec::new();
        for (_, rule) in self.rules_by_url.fitting(page) {
            let trimmed = without_parameters(page.target(), &rule.config.ignore_query);
            let url = Url::new(page.host(), trimmed.as_deref().unwrap_or(page.target()));
            if rule.known_ids.is_some() || found.iter().all(|(known, _)| *known != url) {
                found.push((url, rule.clone()));
            }
        }
        found.into_iter()
    }

    /// Hides the target from this gateway at once, and tells Redis until it has heard.
    pub(super) fn owe(self: &Rc<Self>, debt: Debt) {
        if matches!(debt, Debt::Url { is_pending: true, .. }) {
            self.journal.publish(Notice::WritePending(debt.target()));
        }
        let Some(store) = self.store.clone() else {
            self.journal.publish(Notice::Purged(Purge { target: debt.target(), soft: false }));
            return self.debts.paid.increment();
        };
        let Some(room) = self.debts.room.reserve(1) else { return self.owe_everything() };
        let (cache, id) = (self.clone(), self.runtime.random());
        self.journal.publish(Notice::Owed(debt.target(), id));
        self.runtime.spawn(async move {
            cache.settle(&store, debt, id).await;
            drop(room);
        });
    }

    pub(super) fn owe_everything(self: &Rc<Self>) {
        let Some(store) = self.store.clone() else { return self.owe(Debt::Everything) };
        let overflows = &self.debts.overflows;
        self.debts.overflowed.increment();
        if overflows.replace(overflows.get() + 1) > 0 {
            return self
                .journal
                .publish(Notice::Purged(Purge { target: Target::everything(), soft: false }));
        }
        self.runtime.warn("cache debts", || {
            "the cache has more invalidations than it can track, so it will purge everything"
                .to_owned()
        });
        let (cache, id) = (self.clone(), self.runtime.random());
        self.journal.publish(Notice::Owed(Target::everything(), id));
        self.runtime.spawn(async move { cache.settle(&store, Debt::Everything, id).await });
    }

    async fn settle(self: &Rc<Self>, store: &Store, debt: Debt, id: u64) {
        let (gives_up, mut pause) = (self.runtime.now() + LONGEST_DEBT, FIRST_RETRY);
        while self.pay(store, &debt, id).await.is_err() {
            if self.runtime.now() >= gives_up && !matches!(debt, Debt::Everything) {
                return self.owe_everything();
            }
            self.debts.retried.increment();
            self.runtime.sleep(pause).await;
            pause = SLOWEST_RETRY.min(pause * 2);
        }
        let target = debt.target();
        if !matches!(target, Target::Url(_)) {
            // Workers must read the log again before they stop hiding the target.
            self.journal.publish(Notice::Purged(Purge { target, soft: false }));
        }
        self.journal.publish(Notice::Settled(target, id));
        self.debts.paid.increment();
    }

    async fn pay(&self, store: &Store, debt: &Debt, id: u64) -> Result<(), RedisError> {
        let append = async || {
            store
                .log
                .append(&[Purge { target: debt.target(), soft: false }], store.client.deadline())
                .await
        };
        match debt {
            Debt::Url { url, is_pending, filter_update } => {
                let update_filter = async {
                    let Some((rule, update)) = filter_update else { return Ok(()) };
                    match (&rule.known_ids, update) {
                        (Some(filter), FilterUpdate::Add(id)) => filter.add(id).await,
                        (Some(filter), FilterUpdate::Drop) => filter.forget_all().await,
                        (None, _) => Ok(()),
                    }
                };
                try_join(update_filter, store.invalidate(url, id, *is_pending)).await.map(drop)
            }
            Debt::Group(_) => append().await,
            Debt::Everything => loop {
                let overflows = self.debts.overflows.get();
                try_join_all(
                    self.rules
                        .iter()
                        .filter_map(|rule| Some(rule.known_ids.as_ref()?.forget_all())),
                )
                .await?;
                append().await?;
                if self.debts.overflows.get() == overflows {
                    self.debts.overflows.set(0);
                    return Ok(());
                }
            },
        }
    }
}
