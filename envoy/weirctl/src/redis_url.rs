//! One URL says where a Redis is, how it is laid out and how to log in to it.
//!
//! No error here repeats the URL, which may hold a password by mistake.

use anyhow::{Context, Result, bail, ensure};

use crate::address::{Address, is_host_name};

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
const OPTIONS: &str =
    "password_file, password_env, ca_file, cert_file, key_file, tls_name or probe_user";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Topology {
    #[default]
    Standalone,
    Cluster,
    Sentinel,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Secret {
    File(String),
    Environment(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tls {
    pub ca_file: Option<String>,
    pub cert_file: Option<String>,
    pub key_file: Option<String>,
    /// Names to expect in the servers' certificates, in place of the URL's hosts.
    pub names: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RedisUrl {
    pub topology: Topology,
    pub nodes: Vec<Address>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub tls: Option<Tls>,
    /// The user without a password that asks each node for its role, under Sentinel.
    pub probe_user: Option<String>,
}

impl RedisUrl {
    pub fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) =
            text.split_once("://").context("expected a URL such as redis://HOST:6379")?;
        let mut url = Self::from_scheme(&scheme.to_ascii_lowercase())?;
        let rest = url.take_user(rest)?;
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (nodes, path) = location.split_once('/').unwrap_or((location, ""));
        for (index, node) in nodes.split(',').enumerate() {
            let node = Address::parse(node.trim(), Some(REDIS_PORT))
                .with_context(|| format!("server {}", index + 1))?;
            if !url.nodes.contains(&node) {
                url.nodes.push(node);
            }
        }
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option
                .split_once('=')
                .with_context(|| format!("expected NAME=VALUE for {OPTIONS}"))?;
            url.set_option(name, decode(value)?)?;
        }
        url.validate(path)?;
        Ok(url)
    }

    fn from_scheme(scheme: &str) -> Result<Self> {
        let (transport, topology) = match scheme.split_once('+') {
            None => (scheme, Topology::Standalone),
            Some((transport, "cluster")) => (transport, Topology::Cluster),
            Some((transport, "sentinel")) => (transport, Topology::Sentinel),
            Some(_) => ("", Topology::Standalone),
        };
        ensure!(
            matches!(transport, "redis" | "rediss"),
            "expected the scheme redis, redis+cluster or redis+sentinel; write rediss in place of redis for TLS"
        );
        Ok(Self { topology, tls: (transport == "rediss").then(Tls::default), ..Self::default() })
    }

    fn take_user<'a>(&mut self, text: &'a str) -> Result<&'a str> {
        let Some((user, rest)) = text.rsplit_once('@') else { return Ok(text) };
        ensure!(
            !user.contains(':'),
            "a password in the URL would be written into Envoy's file; remove it and add \
             ?password_file=PATH or ?password_env=NAME (write any other @ as %40)"
        );
        self.user = Some(decode(user)?).filter(|user| !user.is_empty());
        Ok(rest)
    }

    fn set_option(&mut self, name: &str, value: String) -> Result<()> {
        ensure!(!value.is_empty(), "{name} is empty");
        let tls = self
            .tls
            .as_mut()
            .with_context(|| format!("{name} needs TLS; write rediss in place of redis"));
        let repeated = match name {
            "password_file" => self.password.replace(Secret::File(value)).is_some(),
            "password_env" => self.password.replace(Secret::Environment(value)).is_some(),
            "ca_file" => tls?.ca_file.replace(value).is_some(),
            "cert_file" => tls?.cert_file.replace(value).is_some(),
            "key_file" => tls?.key_file.replace(value).is_some(),
            "tls_name" => {
                tls?.names.push(value);
                false
            }
            "probe_user" => {
                ensure!(
                    self.topology == Topology::Sentinel,
                    "probe_user is for redis+sentinel only"
                );
                ensure!(is_host_name(&value), "probe_user may hold only letters, digits and - . _");
                self.probe_user.replace(value).is_some()
            }
            _ => bail!("unknown option {name:?}; expected {OPTIONS}"),
        };
        ensure!(!repeated, "{name} repeats an earlier option; give one");
        Ok(())
    }

    fn validate(&self, path: &str) -> Result<()> {
        let has_path = !matches!(path, "" | "0");
        ensure!(
            self.topology != Topology::Sentinel
                || !(has_path || self.nodes.iter().any(|n| n.port == SENTINEL_PORT)),
            "list the primary and all its replicas, with no Sentinel (port {SENTINEL_PORT}) and no master name: \
             Envoy finds the primary by asking those servers"
        );
        ensure!(
            !has_path,
            "Envoy reaches only database 0; remove the path, and set `namespace` to keep keys apart"
        );
        ensure!(
            self.topology != Topology::Standalone || self.nodes.len() == 1,
            "a standalone Redis is one server; for several, use redis+cluster:// or redis+sentinel://"
        );
        ensure!(
            self.user.is_none() || self.password.is_some(),
            "a user needs a password; add ?password_file=PATH or ?password_env=NAME"
        );
        if let Some(Secret::File(path)) = &self.password {
            crate::password::check_file(path).with_context(|| format!("password_file {path}"))?;
        }
        if let Some(tls) = &self.tls {
            ensure!(
                tls.cert_file.is_some() == tls.key_file.is_some(),
                "cert_file and key_file go together"
            );
        }
        Ok(())
    }
}

fn decode(text: &str) -> Result<String> {
    Ok(percent_encoding::percent_decode_str(text)
        .decode_utf8()
        .context("a %XX escape is not UTF-8")?
        .into_owned())
}
