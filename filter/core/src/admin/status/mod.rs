//! What the gateway and its Redis are doing: hot subjects and URLs, and each shard's figures.

mod hot;
mod info;
mod ranking;
mod shards;
mod sketch;
mod warnings;

use std::rc::Rc;

use futures_util::future::{join, join_all};
use serde_json::{Value, json};

use crate::config::Name;
use crate::redis::Client;
use crate::runtime::Runtime;
use hot::Hot;
use shards::Shards;

const HOT_SHOWN: usize = 20;

pub struct Status {
    pub subjects: Rc<Hot>,
    pub urls: Rc<Hot>,
    deployments: Vec<Rc<Shards>>,
}

impl Status {
    pub fn new(
        runtime: &Rc<Runtime>,
        namespace: &Name,
        limits: Option<&Rc<Client>>,
        cache: Option<&Rc<Client>>,
    ) -> Self {
        let deployments = limits.into_iter().chain(cache);
        Self {
            subjects: Rc::new(Hot::new(runtime, namespace, "subjects", limits)),
            urls: Rc::new(Hot::new(runtime, namespace, "urls", cache)),
            deployments: deployments
                .map(|client| Rc::new(Shards::new(client, namespace)))
                .collect(),
        }
    }

    /// Starts the background work that is due. Called about once a second.
    pub fn start_chores(&self, runtime: &Runtime) {
        for hot in [&self.subjects, &self.urls].into_iter().filter(|hot| hot.ranking.has_news()) {
            let hot = hot.clone();
            runtime.spawn(async move { hot.ranking.report().await });
        }
        for shards in &self.deployments {
            if shards.rota.take_turn() || shards.has_open_breaker() {
                let shards = shards.clone();
                runtime.spawn(async move { drop(shards.survey().await) });
            }
        }
    }

    /// A Redis that does not answer is part of the report, not a failure of it.
    pub async fn report(&self, overrides: Value) -> Value {
        let surveys = join_all(self.deployments.iter().map(|shards| shards.survey()));
        let rankings = join(self.subjects.ranking.read(), self.urls.ranking.read());
        let (surveys, (subjects, urls)) = join(surveys, rankings).await;
        let mut warnings: Vec<_> = surveys.iter().flatten().flat_map(warnings::warnings).collect();
        let [subjects, urls] = [(&self.subjects, subjects, "subjects"), (&self.urls, urls, "URLs")]
            .map(|(hot, ranking, what)| {
                let unknown = |error| warnings.push(format!("Hot {what} are unknown: {error}"));
                hot.entries(&ranking.map_err(unknown).unwrap_or_default())
            });
        let shards = surveys.iter().flatten().map(|report| {
            let hot = if report.redis == "limits" { &subjects } else { &urls };
            let on_shard = hot.iter().filter(|entry| entry.shard == Some(report.shard));
            let requests = on_shard.fold(0u64, |sum, entry| sum.saturating_add(entry.requests));
            let mut shard = json!(report);
            if let Some(fields) = shard.as_object_mut() {
                fields.insert("hot_requests".into(), requests.into());
            }
            shard
        });
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "warnings": warnings,
            "overrides": overrides,
            "hot_subjects": Vec::from_iter(subjects.iter().take(HOT_SHOWN).map(|entry| json!({
                "limit": entry.policy,
                "subject": entry.id,
                "label": entry.label,
                "requests": entry.requests,
                "denied": entry.denied,
                "shard": entry.shard,
            }))),
            "hot_urls": Vec::from_iter(urls.iter().take(HOT_SHOWN).map(|entry| json!({
                "rule": entry.policy,
                "url": entry.label,
                "requests": entry.requests,
                "shard": entry.shard,
            }))),
            "shards": Vec::from_iter(shards),
        })
    }
}
