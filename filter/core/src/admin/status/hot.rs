//! Busy subjects and URLs, as a ranking holds them and as `status` shows them.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::ranking::Ranking;
use crate::cache::Subject;
use crate::config::Name;
use crate::limit::Sighting;
use crate::redis::Client;
use crate::runtime::{Runtime, Sampler};

const MAX_LABEL_CHARS: usize = 200;
const PASSED: char = '+';
const DENIED: char = '-';

/// Each item is `<PASSED or DENIED><slot> <policy> <id> <label>`. Only the label may hold a space.
pub struct Hot {
    pub(super) ranking: Ranking,
    client: Option<Rc<Client>>,
    runtime: Rc<Runtime>,
    sampler: Sampler,
}

pub struct Entry {
    /// The limit or the cache rule.
    pub policy: String,
    pub id: String,
    pub label: String,
    pub shard: Option<usize>,
    pub requests: u64,
    pub denied: u64,
}

impl Hot {
    pub fn new(
        runtime: &Rc<Runtime>,
        namespace: &Name,
        name: &str,
        client: Option<&Rc<Client>>,
    ) -> Self {
        Self {
            ranking: Ranking::new(runtime, namespace, name, client),
            client: client.cloned(),
            runtime: runtime.clone(),
            sampler: Sampler::default(),
        }
    }

    pub fn observe_subject(&self, sighting: &Sighting) {
        let Sighting { limit, subject, label, is_denied, weight } = sighting;
        let (sign, slot) = (if *is_denied { DENIED } else { PASSED }, subject.slot());
        let item = format!("{sign}{slot} {limit} {subject} {label:.MAX_LABEL_CHARS$}");
        self.ranking.add(item, (*weight).into());
    }

    pub fn observe_url(&self, subject: &Subject) {
        let Some(weight) = self.sampler.pick(&self.runtime) else { return };
        let (rule, host, target) = (subject.rule_name(), subject.host(), subject.target());
        // URLs that differ only in what the label hides are still counted apart.
        let id = blake3::Hasher::new().update(host.as_bytes()).update(target).finalize().to_hex();
        let (slot, label) = (subject.slot().unwrap_or(0), url_label(host, target));
        let item = format!("{PASSED}{slot} {rule} {id:.16} {label:.MAX_LABEL_CHARS$}");
        self.ranking.add(item, weight.into());
    }

    /// The busiest first.
    pub(super) fn entries(&self, ranking: &[(String, u64)]) -> Vec<Entry> {
        let mut merged = BTreeMap::new();
        for (item, count) in ranking {
            let Some(new) = item.get(1..).and_then(|item| self.entry(item)) else { continue };
            // With `ignore_case`, one subject has several labels. The most frequent comes first.
            let entry = merged.entry((new.policy.clone(), new.id.clone())).or_insert(new);
            entry.requests = entry.requests.saturating_add(*count);
            if item.starts_with(DENIED) {
                entry.denied = entry.denied.saturating_add(*count);
            }
        }
        let mut entries = Vec::from_iter(merged.into_values());
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.requests));
        entries
    }

    fn entry(&self, item: &str) -> Option<Entry> {
        let mut words = item.splitn(4, ' ').map(str::to_owned);
        let slot = words.next()?.parse().ok()?;
        Some(Entry {
            policy: words.next()?,
            id: words.next()?,
            label: words.next()?,
            shard: self.client.as_ref().map(|client| client.shard_of(slot).number),
            requests: 0,
            denied: 0,
        })
    }
}

/// Any value in a query may be a credential, and so may a parameter without one.
fn url_label(host: &str, target: &[u8]) -> String {
    let target = String::from_utf8_lossy(target);
    let Some((path, query)) = target.split_once('?') else { return format!("{host}{target}") };
    let hide = |parameter: &str| match parameter.split_once('=') {
        Some((name, value)) if !value.trim_matches('=').is_empty() => format!("{name}=***"),
        _ => "***".to_owned(),
    };
    format!("{host}{path}?{}", Vec::from_iter(query.split('&').map(hide)).join("&"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn a_label_keeps_only_the_names_in_a_query() {
        assert_eq!(url_label("a", b"/x"), "a/x");
        assert_eq!(url_label("a", b"/x?sig=a=b&secret&c2VjcmV0=="), "a/x?sig=***&***&***");
    }
}
