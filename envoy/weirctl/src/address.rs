//! `HOST:PORT` as people type it.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn parse(text: &str, default_port: Option<u16>) -> Result<Self> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok()),
            _ => (text, default_port),
        };
        let bracketed = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let valid = match bracketed {
            Some(ip) => ip.parse::<Ipv6Addr>().is_ok(),
            None => is_host_name(host),
        };
        ensure!(
            valid,
            "expected HOST:PORT, where HOST is a name, an IPv4 address or an IPv6 address in brackets"
        );
        let port = port
            .filter(|port| *port != 0)
            .context("expected HOST:PORT, with a port from 1 to 65535")?;
        Ok(Self { host: bracketed.unwrap_or(host).to_ascii_lowercase(), port })
    }

    pub fn is_ip(&self) -> bool {
        self.host.parse::<IpAddr>().is_ok()
    }

    pub fn to_envoy(&self) -> Value {
        json!({"socket_address": {"address": self.host, "port_value": self.port}})
    }
}

pub fn is_host_name(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, None)
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}
