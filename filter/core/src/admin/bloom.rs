//! The `bloom` call: one step in loading a cache rule's filter of known IDs.

use serde::Deserialize;
use serde_json::json;

use super::body::{self, Word};
use super::problem::Kind;
use super::{Admin, Outcome};
use crate::config::Name;

/// Hashing them is work for the worker that serves requests.
pub const MAX_BLOOM_IDS: usize = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    rule: String,
    /// From the answer to the first step. Without it, a load begins.
    load: Option<String>,
    #[serde(default)]
    ids: Vec<Word>,
    #[serde(default)]
    finish: bool,
}

impl Admin {
    pub(super) async fn load_bloom(&self, caller: &Name, body: &[u8]) -> Outcome {
        let Body { rule, load, ids, finish } = body::parse(body)?;
        if ids.len() > MAX_BLOOM_IDS {
            return Err(Kind::TooLarge.because("ids: expected at most 10000 in one call"));
        }
        let load = match load {
            Some(load) => u64::from_str_radix(&load, 16).map_err(|_| {
                Kind::Invalid.because("load: expected what the first call answered")
            })?,
            None if finish && ids.is_empty() => {
                return Err(Kind::Invalid.because("ids: an empty filter would refuse every ID"));
            }
            None => self.cache.begin_known_ids(&rule).await?,
        };
        self.cache.add_known_ids(&rule, load, &ids).await?;
        if finish {
            self.cache.finish_known_ids(&rule, load).await?;
            log::info!("Admin call by {caller}: bloom put a new filter in force for {rule}");
        }
        Ok(
            json!({"rule": rule, "load": format!("{load:016x}"), "ids": ids.len(), "finished": finish}),
        )
    }
}
