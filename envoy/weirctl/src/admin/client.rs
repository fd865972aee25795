//! One call to a gateway's admin API, and what its failure means for the exit code.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::Value;
use ureq::Agent;
use ureq::http::{HeaderName, HeaderValue, Request, Uri};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use weir_core::config::admin::Call;

use super::batch::read_lines;
use super::text::printable;

const TOKEN_VARIABLE: &str = "WEIR_TOKEN";
const DEFAULT_PREFIX: &str = "/.weir";

#[derive(Args)]
#[command(next_help_heading = "Gateway")]
pub struct Connection {
    /// Any gateway of the fleet, such as https://api.example.com; add admin.path_prefix unless it is /.weir/
    #[arg(long, env = "WEIR_GATEWAY", value_name = "URL", value_parser = parse_gateway)]
    gateway: Option<String>,
    /// A file that holds the token. Without it, the token is read from WEIR_TOKEN
    #[arg(long, env = "WEIR_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A header for the gateway, such as Host, or a credential for a filter ahead of Weir
    #[arg(long, value_name = "NAME: VALUE", value_parser = parse_header)]
    gateway_header: Vec<(HeaderName, HeaderValue)>,
    /// How long to wait for each answer
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Print the API's answer as JSON
    #[arg(long)]
    pub json: bool,
}

/// A failure that has an exit code of its own.
#[derive(Debug)]
pub struct Failure {
    pub exit_code: u8,
    message: String,
}

impl Failure {
    const REFUSED: u8 = 1;
    const USAGE: u8 = 2;
    const UNAUTHORIZED: u8 = 3;
    const UNAVAILABLE: u8 = 4;

    fn new(exit_code: u8, message: impl fmt::Display) -> Self {
        Self { exit_code, message: printable(&message.to_string()) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

pub struct Client<'a> {
    connection: &'a Connection,
    agent: Agent,
    base: &'a str,
    token: HeaderValue,
}

impl Connection {
    #[allow(deprecated, reason = "the other provider adds a large C library to every build")]
    pub fn open(&self) -> Result<Client<'_>> {
        let missing =
            || Failure::new(Failure::USAGE, "name a gateway in --gateway or WEIR_GATEWAY");
        let base = self.gateway.as_deref().ok_or_else(missing)?;
        let tls = TlsConfig::builder()
            .provider(TlsProvider::Rustls)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .root_certs(RootCerts::PlatformVerifier);
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(self.timeout))
            .http_status_as_error(false)
            // A redirect would take the token elsewhere.
            .max_redirects(0)
            .user_agent(concat!("weirctl/", env!("CARGO_PKG_VERSION")));
        Ok(Client { connection: self, agent: agent.build().into(), base, token: self.token()? })
    }

    fn token(&self) -> Result<HeaderValue> {
        let text = match &self.token_file {
            Some(path) => read_lines(path)?.join("\n"),
            None => std::env::var(TOKEN_VARIABLE).unwrap_or_default(),
        };
        let missing = "the token is missing or empty; give it in --token-file or WEIR_TOKEN";
        ensure!(!text.trim().is_empty(), Failure::new(Failure::USAGE, missing));
        text.trim().parse().ok().context("the token has a line break or a control character in it")
    }
}

impl Client<'_> {
    pub fn call(&self, call: Call, body: &Value) -> Result<Value> {
        let url = format!("{}/{}", self.base, call.name());
        let mut request = Request::builder().method(call.method()).uri(&url);
        for (name, value) in &self.connection.gateway_header {
            request = request.header(name, value);
        }
        request = request.header("weir-token", &self.token);
        let response = match call {
            Call::Status => self.agent.run(request.body(())?),
            _ => self
                .agent
                .run(request.header("content-type", "application/json").body(body.to_string())?),
        };
        let unreachable = |error| Failure::new(Failure::UNAVAILABLE, format!("{url}: {error}"));
        let mut response = response.map_err(unreachable)?;
        let bytes = response.body_mut().read_to_vec().map_err(unreachable)?;
        let (status, is_weirs) = (response.status(), response.headers().contains_key("weir-api"));
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if is_weirs && status == 200 {
            return Ok(answer);
        }
        let exit_code = match status.as_u16() {
            401 | 403 => Failure::UNAUTHORIZED,
            408 | 429 | 500.. => Failure::UNAVAILABLE,
            _ => Failure::REFUSED,
        };
        let cause = answer["detail"].as_str().filter(|_| is_weirs).map(str::to_owned).unwrap_or(format!(
            "the answer from {url} is not Weir's; check that the gateway has `admin` with this path_prefix, \
             and that the filters ahead of Weir let the call pass"
        ));
        Err(Failure::new(exit_code, format!("{status}: {cause}")).into())
    }
}

/// The API's base, without a final slash.
fn parse_gateway(text: &str) -> Result<String> {
    let url = text.parse::<Uri>().ok().filter(|url| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.query().is_none()
            && !text.contains('#')
    });
    let url =
        url.context("expected http://HOST[:PORT] or https://HOST[:PORT], and perhaps a path")?;
    let prefix = if url.path() == "/" { DEFAULT_PREFIX } else { "" };
    Ok(format!("{}{prefix}", text.trim_end_matches('/')))
}

pub fn parse_header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("expected NAME: VALUE")?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}
