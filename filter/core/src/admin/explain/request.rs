//! Turns the description of a request into one that rules can read, with what Envoy would have known of it.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use prost::Message;
use prost_types::value::Kind as ProtoKind;
use prost_types::{ListValue, Struct};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::admin::problem::{Kind, Problem};
use crate::config::{Config, List, Method, Text};
use crate::detached::DetachedHost;
use crate::host::StreamId;
use crate::http::Headers;
use crate::limit::Limiter;
use crate::request::{JWT_FILTER, Request};
use crate::runtime::Runtime;
use crate::time::Instant;

/// Reserved for documentation, so that no real client has it.
const SOME_CLIENT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// Envoy's own default.
const MAX_HEADERS: usize = 100;

type Object = Map<String, Value>;
type Fields = Option<BTreeMap<String, List<Text>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    url: String,
    method: Option<Method>,
    headers: Fields,
    body: Option<String>,
    client_ip: Option<IpAddr>,
    client_cert: Option<String>,
    route: Option<String>,
    /// The claims of a verified token.
    jwt: Option<Object>,
    /// Dynamic metadata, by the filter that leaves it.
    metadata: Option<BTreeMap<String, Object>>,
    response: Option<Response>,
}

/// What the origin would answer.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Response {
    status: Option<u16>,
    headers: Fields,
}

/// Envoy's `Metadata`.
#[derive(Message)]
struct Metadata {
    #[prost(btree_map = "string, message", tag = "1")]
    filters: BTreeMap<String, Struct>,
}

impl Description {
    pub fn into_request(
        self,
        config: &Config,
        limiter: &Limiter,
        now: Instant,
    ) -> Result<Request, Problem> {
        let (mut headers, host) = (self.headers()?, DetachedHost::new());
        host.advance(Duration::from_micros(now.as_micros()));
        let mut addressing = config.client_ip;
        if addressing.trust_forwarded && self.client_ip.is_none() {
            // Envoy appends its peer, and the module then finds the client's entry.
            addressing.trusted_hops.get_or_insert(1);
            if headers.get("x-forwarded-for").is_some() {
                headers.push("x-forwarded-for", SOME_CLIENT.to_string());
            }
        }
        // Port 0 marks an address that Envoy took from a header.
        let port = u16::from(!addressing.trust_forwarded || self.client_ip.is_none());
        let client = SocketAddr::new(self.client_ip.unwrap_or(SOME_CLIENT.into()), port);
        host.set_property("source\0address", client.to_string().as_bytes());
        host.set_property("xds\0route_name", self.route.unwrap_or_default().as_bytes());
        if let Some(name) = self.client_cert {
            host.set_property("connection\0uri_san_peer_certificate", name.as_bytes());
            host.set_property("connection\0mtls", &[1]);
        }
        let mut filters = self.metadata.unwrap_or_default();
        if let Some(claims) = self.jwt {
            filters.entry(JWT_FILTER.to_owned()).or_default().insert("jwt".into(), claims.into());
        }
        let filters = filters.into_iter().map(|(name, fields)| (name, to_struct(fields))).collect();
        host.set_property("metadata", &Metadata { filters }.encode_to_vec());

        let body = self.body.unwrap_or_default();
        if !body.is_empty() && headers.get("content-length").is_none() {
            headers.push("content-length", body.len().to_string());
        }
        let request =
            Request::new(Runtime::new(host), StreamId(0), headers, !body.is_empty(), addressing);
        limiter.set_body(&request, body.as_bytes());
        Ok(request)
    }

    fn headers(&self) -> Result<Headers, Problem> {
        let (scheme, authority, target) = split(self.url.trim()).ok_or_else(|| {
            Kind::Invalid.because("url: expected an absolute URL, such as https://example.com/a")
        })?;
        let usual = if self.body.is_some() { "POST" } else { "GET" };
        let method = self.method.as_ref().map_or(usual, |method| &method.0);
        let mut headers = Headers::from_iter([
            (":method", method),
            (":scheme", &scheme),
            (":authority", authority),
            (":path", &target),
        ]);
        add_fields(&mut headers, &self.headers)?;
        Ok(headers)
    }

    pub fn response(&self) -> Result<Option<(u16, Headers)>, Problem> {
        let Some(response) = &self.response else { return Ok(None) };
        let status = response.status.unwrap_or(200);
        if !(200..600).contains(&status) {
            return Err(Kind::Invalid.because("response.status: expected 200 to 599"));
        }
        let mut headers = Headers::from_iter([(":status", status.to_string())]);
        add_fields(&mut headers, &response.headers)?;
        Ok(Some((status, headers)))
    }
}

fn add_fields(headers: &mut Headers, fields: &Fields) -> Result<(), Problem> {
    for (name, values) in fields.iter().flatten() {
        let name = name.to_ascii_lowercase();
        if name == "host" || name.starts_with(':') {
            return Err(Kind::Invalid.because("headers: expected the host and path in `url`"));
        }
        if headers.len() + values.len() > MAX_HEADERS {
            return Err(Kind::Invalid.because("headers: expected at most 100"));
        }
        headers.extend(values.iter().map(|value| (&name, value.0.trim())));
    }
    Ok(())
}

/// The scheme, the authority and the target.
fn split(url: &str) -> Option<(String, &str, String)> {
    let (scheme, rest) = url.split('#').next()?.split_once("://")?;
    let (authority, target) = rest.split_at_checked(rest.find(['/', '?']).unwrap_or(rest.len()))?;
    let (scheme, slash) =
        (scheme.to_ascii_lowercase(), if target.starts_with('/') { "" } else { "/" });
    (matches!(scheme.as_str(), "http" | "https") && !authority.is_empty())
        .then(|| (scheme, authority, [slash, target].concat()))
}

fn to_struct(fields: Object) -> Struct {
    Struct { fields: fields.into_iter().map(|(name, value)| (name, to_proto(value))).collect() }
}

fn to_proto(value: Value) -> prost_types::Value {
    let kind = match value {
        Value::Null => ProtoKind::NullValue(0),
        Value::Bool(flag) => ProtoKind::BoolValue(flag),
        Value::Number(number) => ProtoKind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => ProtoKind::StringValue(text),
        Value::Array(items) => {
            ProtoKind::ListValue(ListValue { values: items.into_iter().map(to_proto).collect() })
        }
        Value::Object(fields) => ProtoKind::StructValue(to_struct(fields)),
    };
    prost_types::Value { kind: Some(kind) }
}
