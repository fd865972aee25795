//! `weirctl purge`, in as many calls as it takes.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use serde_json::{Value, json};
use weir_core::cache::MAX_PURGE_ITEMS;
use weir_core::config::admin::Call;

use super::batch::{batches, read_lines};
use super::client::Connection;

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true).multiple(true))]
pub struct Options {
    /// An absolute URL, in every scheme and variant
    #[arg(value_name = "URL", group = "what")]
    urls: Vec<String>,
    /// A file of URLs, one a line; - reads standard input
    #[arg(long, value_name = "FILE", group = "what")]
    urls_from: Option<PathBuf>,
    /// Every URL that starts so, such as https://example.com/products/
    #[arg(long, value_name = "URL", group = "what")]
    prefix: Vec<String>,
    /// Every response with this in Surrogate-Key, Cache-Tag or Cache-Groups
    #[arg(long, group = "what")]
    tag: Vec<String>,
    /// Mark the responses stale, and keep them for stale-while-revalidate and stale-if-error
    #[arg(long)]
    soft: bool,
    #[command(flatten)]
    gateway: Connection,
}

pub fn purge(options: &Options) -> Result<String> {
    let mut urls = options.urls.clone();
    urls.extend(options.urls_from.as_deref().map(read_lines).transpose()?.unwrap_or_default());
    let client = options.gateway.open()?;
    let (mut purged, mut on) = (json!({}), Value::Null);
    for (field, items) in [("urls", &urls), ("prefixes", &options.prefix), ("tags", &options.tag)] {
        let mut done = 0;
        for batch in batches(items, MAX_PURGE_ITEMS) {
            let answer = client.call(Call::Purge, &json!({field: batch, "soft": options.soft}));
            let progress = || format!("stopped after {done} of {} {field}", items.len());
            on = answer.with_context(progress)?["on"].take();
            done += batch.len();
        }
        purged[field] = done.into();
    }
    Ok(super::show(
        &options.gateway,
        &json!({"purged": purged, "soft": options.soft, "on": on}),
        describe,
    ))
}

fn describe(answer: &Value) -> String {
    let (purged, verb) =
        (&answer["purged"], if answer["soft"] == true { "marked stale" } else { "purged" });
    let place = if answer["on"] == "gateway" { " on this gateway alone" } else { "" };
    format!(
        "{verb}{place}: URLs {}, prefixes {}, tags {}\n",
        purged["urls"], purged["prefixes"], purged["tags"]
    )
}
