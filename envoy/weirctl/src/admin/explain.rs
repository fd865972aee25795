//! `weirctl explain`, of a gateway or of a file.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Map, Value, json};
use ureq::http::{HeaderName, HeaderValue};
use weir_core::admin::explain_offline;
use weir_core::config::Config;
use weir_core::config::admin::Call;

use super::client::{Connection, parse_header};
use super::text::{Column, cell, items, list, seconds};
use crate::plugin::Plugin;

const VERDICT: [Column; 3] = [
    ("applies", |item| cell(&item["applies"])),
    ("mode", |item| cell(&item["mode"])),
    ("why", |item| cell(&item["reason"])),
];
const SUBJECTS: &[Column] = &[
    ("limit", |item| cell(&item["name"])),
    ("subject", |item| cell(&item["subject"])),
    ("key", |item| cell(&item["label"])),
];

#[derive(Args)]
pub struct Options {
    /// The request's absolute URL
    url: String,
    /// Answer from this configuration, and ask no gateway
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Default: GET, or POST with --body
    #[arg(long, short = 'X')]
    method: Option<String>,
    /// A header of the request
    #[arg(long, short = 'H', value_name = "NAME: VALUE", value_parser = parse_header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The request's body
    #[arg(long, value_name = "TEXT")]
    body: Option<String>,
    /// The client's address. Default: 192.0.2.1
    #[arg(long, value_name = "IP")]
    client_ip: Option<IpAddr>,
    /// The name in the client's certificate
    #[arg(long, value_name = "NAME")]
    client_cert: Option<String>,
    /// The name of the route that Envoy would choose
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// The claims that jwt_authn would verify, such as '{"org": "acme"}'
    #[arg(long, value_name = "JSON", value_parser = parse_object)]
    jwt: Option<Value>,
    /// What other filters would leave, such as '{"envoy.filters.http.ext_authz": {"user": "a"}}'
    #[arg(long, value_name = "JSON", value_parser = parse_object)]
    metadata: Option<Value>,
    /// A header of the origin's response, to learn whether that would be stored
    #[arg(long, value_name = "NAME: VALUE", value_parser = parse_header)]
    response_header: Vec<(HeaderName, HeaderValue)>,
    /// The status of that response. Default: 200
    #[arg(long, value_name = "CODE")]
    response_status: Option<u16>,
    #[command(flatten)]
    gateway: Connection,
}

pub fn explain(options: &Options) -> Result<String> {
    let response = (options.response_status.is_some() || !options.response_header.is_empty()).then(
        || json!({"status": options.response_status, "headers": by_name(&options.response_header)}),
    );
    let request = json!({
        "url": options.url,
        "method": options.method,
        "headers": by_name(&options.header),
        "body": options.body,
        "client_ip": options.client_ip,
        "client_cert": options.client_cert,
        "route": options.route,
        "jwt": options.jwt,
        "metadata": options.metadata,
        "response": response,
    });
    let Some(path) = &options.config else {
        return super::ask(&options.gateway, Call::Explain, &request, describe);
    };
    let config = Config::from_value(Plugin::read(path)?.source)?;
    let answer = explain_offline(config, request.to_string().as_bytes())?;
    Ok(super::show(&options.gateway, &answer, describe))
}

fn by_name(fields: &[(HeaderName, HeaderValue)]) -> Map<String, Value> {
    let mut headers = Map::new();
    for (name, value) in fields {
        if let Value::Array(values) = headers.entry(name.as_str()).or_insert(json!([])) {
            values.push(String::from_utf8_lossy(value.as_bytes()).into());
        }
    }
    headers
}

fn parse_object(text: &str) -> Result<Value> {
    serde_json::from_str(text).ok().filter(Value::is_object).context("expected a JSON object")
}

fn describe(answer: &Value) -> String {
    let verdicts = |heading: &'static str, field: &str| match items(&answer[field]) {
        [] => format!("no {heading}s\n"),
        rules => {
            let name: Column = (heading, |item| cell(&item["name"]));
            list(rules, &[&[name][..], &VERDICT].concat())
        }
    };
    let applying = items(&answer["limits"]).iter().filter(|limit| limit["applies"] == true);
    let applying = Vec::from_iter(applying.cloned());
    let parts = [
        Some(verdicts("limit", "limits")),
        (!applying.is_empty()).then(|| list(&applying, SUBJECTS)),
        Some(verdicts("cache rule", "cache_rules")),
        answer["cache"].is_object().then(|| describe_cache(&answer["cache"])),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("\n")
}

fn describe_cache(cache: &Value) -> String {
    let why = |field: &str| {
        format!("{} ({})", cell(&cache[field]["detail"]), cell(&cache[field]["reason"]))
    };
    let caller = if cache["has_credential"] == true { "with a credential" } else { "anonymous" };
    let outcome = match &cache["stored"] {
        _ if cache["bypass"].is_object() => format!("bypassed: {}", why("bypass")),
        _ if cache["not_stored"].is_object() => format!("not stored: {}", why("not_stored")),
        Value::Null => {
            "looked up; add --response-header to learn whether a response is stored".into()
        }
        stored => format!(
            "stored: fresh for {}, stale-while-revalidate {}, stale-if-error {}, varies on {}",
            seconds(&stored["fresh_for_seconds"]),
            seconds(&stored["stale_while_revalidate_seconds"]),
            seconds(&stored["stale_if_error_seconds"]),
            cell(&stored["vary"]),
        ),
    };
    format!(
        "{}, {caller}, under share: {}\n{outcome}\n",
        cell(&cache["url"]),
        cell(&cache["share"])
    )
}
