//! `weirctl usage`, `reset`, `grant` and `override`.

use std::net::IpAddr;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use weir_core::config::admin::Call;

use super::ask;
use super::client::Connection;
use super::status::OVERRIDES;
use super::text::{Column, cell, items, list, seconds};

const USAGE: &[Column] = &[
    ("", |item| cell(&item["when"])),
    ("used", |item| cell(&item["used"])),
    ("of", |item| cell(&item["capacity"])),
    ("remaining", |item| cell(&item["remaining"])),
    ("blocked for", |item| seconds(&item["retry_after_seconds"])),
    ("full in", |item| seconds(&item["full_in_seconds"])),
    ("rate", |item| cell(&item["rate"])),
];

#[derive(Args)]
pub struct Subject {
    /// The limit's name
    limit: String,
    /// A value for each part of the limit's key, in order, such as 203.0.113.7
    #[arg(value_name = "VALUE", group = "who")]
    key: Vec<String>,
    /// In place of the values: the subject's ID, as `status` and `explain` show it
    #[arg(long, value_name = "ID", group = "who")]
    subject: Option<String>,
    /// In place of the values: the address of a client whose requests lack them
    #[arg(long, value_name = "IP", group = "who")]
    client_ip: Option<IpAddr>,
    /// Reads by the override at this index, from 0, and not by the plan of the subject's latest request
    #[arg(long, value_name = "INDEX")]
    plan: Option<usize>,
    #[command(flatten)]
    gateway: Connection,
}

#[derive(Args)]
pub struct Grant {
    /// How many more requests, or units of cost
    #[arg(long, value_name = "N")]
    pub amount: u64,
    #[command(flatten)]
    pub subject: Subject,
}

#[derive(Args)]
pub struct Override {
    /// The limit's name, or '*' for all limits
    limit: String,
    /// shadow, off, 200/s, 200/s burst 400 or max 50; clear ends an override early
    #[arg(value_name = "SETTING", required = true)]
    to: Vec<String>,
    /// How long it lasts, such as 15m; required, except to clear
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<String>,
    /// Only on the Envoy process that gets the call. This works while Redis is down
    #[arg(long)]
    this_gateway: bool,
    #[command(flatten)]
    gateway: Connection,
}

impl Subject {
    pub fn call(&self, call: Call, amount: Option<u64>) -> Result<String> {
        let Self { limit, key, subject, client_ip, plan, gateway } = self;
        let body = json!({
            "limit": limit,
            "key": Some(key).filter(|key| !key.is_empty()),
            "subject": subject,
            "client_ip": client_ip,
            "plan": plan,
            "amount": amount,
        });
        ask(gateway, call, &body, describe_usage)
    }
}

impl Override {
    pub fn call(&self) -> Result<String> {
        let Self { limit, to, duration, this_gateway, gateway } = self;
        let to = to.join(" ");
        let body = json!({"limit": limit, "to": to, "for": duration, "this_gateway": this_gateway});
        ask(gateway, Call::Override, &body, |answer| match items(&answer["overrides"]) {
            [] => "no overrides are in force\n".to_owned(),
            overrides => list(overrides, OVERRIDES),
        })
    }
}

fn describe_usage(answer: &Value) -> String {
    let rows = [("before", "before"), ("usage", "now")].into_iter().filter_map(|(field, when)| {
        let mut row = answer.get(field)?.clone();
        row["when"] = when.into();
        Some(row)
    });
    let rows = Vec::from_iter(rows);
    // Any values name some subject, so a slip in them looks just like this.
    let note = match rows.first() {
        Some(first) if first["used"] == 0 => {
            "note: this subject had used nothing; if that surprises you, check the key's values\n"
        }
        _ => "",
    };
    let (limit, subject) = (cell(&answer["limit"]), cell(&answer["subject"]));
    format!("limit {limit}, subject {subject}\n{}{note}", list(&rows, USAGE))
}
