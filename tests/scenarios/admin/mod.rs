//! The admin API, its weirctl commands and the signals.

mod commands;
mod counters;
mod explain;
mod outbox;
mod overrides;
mod purges;
mod requests;
mod shards;
mod signals;

use std::process::{Command, Output};

use weir_tests::*;

pub const TOKEN: &str = "root-token";
const PURGE_TOKEN: &str = "purge-token";
const CACHED: &str = "cache: {rules: [{name: all}]}";
const LIMITED: &str = "limits: [{name: all, key: client_ip, rate: 2/h, on_failure: closed}]";

/// `config` with two tokens: one for every call, and one for purges.
pub fn with_admin(config: &str) -> String {
    let tokens =
        json!([admin_token("root", TOKEN, "all"), admin_token("outbox", PURGE_TOKEN, "purge")]);
    format!("{config}\nadmin: {{tokens: {tokens}}}")
}

/// An origin whose every response differs, and may be shared.
fn numbered(request: &Request) -> Reply {
    Reply::ok(request.number.to_string()).cache_control("public, max-age=600")
}

pub fn call(fleet: &Fleet, name: &str, body: Json) -> Call {
    fleet.post(&format!("/.weir/{name}")).header("weir-token", TOKEN).json(&body)
}

#[track_caller]
pub fn answer(call: Call) -> Json {
    let response = call.send();
    assert_eq!(response.status, 200, "{response:?}");
    response.json()
}

#[track_caller]
fn status(fleet: &Fleet) -> Json {
    answer(fleet.get("/.weir/status").header("weir-token", TOKEN).gateway(0))
}

/// The problem's `detail`.
#[track_caller]
fn refusal(call: Call, status: u16) -> String {
    let response = call.send();
    assert_eq!(response.status, status, "{response:?}");
    assert_eq!(response.header("content-type"), Some("application/problem+json"));
    response.json()["detail"].as_str().unwrap().to_owned()
}

/// weirctl, set up for the first gateway with the token for every call.
fn ctl_command(fleet: &Fleet) -> Command {
    let mut command = weirctl();
    command.env("WEIR_GATEWAY", format!("http://{}", fleet.gateway(0).address()));
    command.env("WEIR_TOKEN", TOKEN).env_remove("WEIR_TOKEN_FILE").env("NO_PROXY", "*");
    command
}

fn ctl(fleet: &Fleet, words: &str) -> Ran {
    Ran(ctl_command(fleet).args(words.split_whitespace()).output().unwrap())
}

struct Ran(Output);

impl Ran {
    #[track_caller]
    fn text(self) -> String {
        assert!(self.0.status.success(), "{:?}", self.0);
        String::from_utf8(self.0.stdout).unwrap()
    }

    #[track_caller]
    fn json(self) -> Json {
        self.text().parse().unwrap()
    }

    #[track_caller]
    fn assert_fails(self, code: i32, cause: &str) {
        let Output { status, stdout, stderr } = &self.0;
        let names_cause = String::from_utf8_lossy(stderr).contains(cause);
        assert!(status.code() == Some(code) && stdout.is_empty() && names_cause, "{:?}", self.0);
    }
}
