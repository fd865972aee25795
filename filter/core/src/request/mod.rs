//! A request as rules see it. Whatever costs a host call is fetched once, when first needed.

mod alias;
mod body;
mod client_ip;
mod metadata;
mod method;
mod parameter;
mod value;

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use bytes::Bytes;

use crate::config::ClientIp;
use crate::host::{Host, StreamId};
use crate::http::{Headers, path};
use crate::runtime::Runtime;
pub use alias::remove_wrapper;
pub use body::{BodyDemand, BodyError, MAX_FIELD_BYTES};
pub use client_ip::network_of;
pub use metadata::JWT_FILTER;
pub use method::get_handler_method;
pub use value::{Value, decode_cookie_value, header_value};

pub struct Request {
    pub runtime: Rc<Runtime>,
    pub stream: StreamId,
    /// As they arrived, before Weir changed any.
    pub headers: Headers,
    pub has_body: bool,
    /// Whether a body that has yet to arrive decides if the request is exempt from limits.
    pub is_exemption_pending: Cell<bool>,
    addressing: ClientIp,
    host: OnceCell<String>,
    path: OnceCell<String>,
    route: OnceCell<Vec<u8>>,
    client_ip: OnceCell<Option<client_ip::ClientAddress>>,
    metadata: OnceCell<Bytes>,
    body_reader: RefCell<Option<Box<body::BodyReader>>>,
    body: OnceCell<Box<body::DecodedBody>>,
}

impl Request {
    pub fn new(
        runtime: Rc<Runtime>,
        stream: StreamId,
        headers: Headers,
        has_body: bool,
        addressing: ClientIp,
    ) -> Self {
        Self {
            runtime,
            stream,
            headers,
            has_body,
            is_exemption_pending: Cell::new(false),
            addressing,
            host: OnceCell::new(),
            path: OnceCell::new(),
            route: OnceCell::new(),
            client_ip: OnceCell::new(),
            metadata: OnceCell::new(),
            body_reader: RefCell::new(None),
            body: OnceCell::new(),
        }
    }

    pub fn envoy(&self) -> &dyn Host {
        self.runtime.host()
    }

    pub fn method(&self) -> &[u8] {
        self.headers.get(":method").unwrap_or_default()
    }

    /// Host and port, as sent.
    pub fn authority(&self) -> &[u8] {
        self.headers.get(":authority").unwrap_or_default()
    }

    /// In lower case, without port or trailing dot.
    pub fn host(&self) -> &str {
        self.host.get_or_init(|| {
            let authority = String::from_utf8_lossy(self.authority());
            let port_cut = authority.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
            port_cut
                .map_or(&*authority, |(host, _)| host)
                .trim_end_matches('.')
                .to_ascii_lowercase()
        })
    }

    /// Path and query, as sent.
    pub fn target(&self) -> &[u8] {
        self.headers.get(":path").unwrap_or_default()
    }

    pub fn raw_path(&self) -> &[u8] {
        self.target().split(|byte| matches!(byte, b'?' | b'#')).next().unwrap_or_default()
    }

    /// See [`path::normalise`].
    pub fn path(&self) -> &str {
        self.path.get_or_init(|| Cow::into_owned(path::normalise(self.raw_path())))
    }

    /// What follows the `?`, if there is one.
    pub fn query(&self) -> Option<&[u8]> {
        self.target().splitn(2, |byte| *byte == b'?').nth(1)
    }

    /// Each cookie's name and value, as sent.
    pub fn cookies(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let pairs = self.headers.all("cookie").flat_map(|line| line.split(|byte| *byte == b';'));
        pairs.filter(|pair| !pair.trim_ascii().is_empty()).map(|pair| {
            let (name, value) = parameter::split_pair(pair);
            (name.trim_ascii(), value.trim_ascii())
        })
    }

    /// The name of Envoy's route; empty if it has none.
    pub fn route(&self) -> &[u8] {
        self.route.get_or_init(|| self.property("xds\0route_name").unwrap_or_default())
    }

    pub fn is_grpc(&self) -> bool {
        self.headers.has_content_type("application/grpc")
    }

    /// An Envoy attribute. Parts of the path are separated by NUL.
    pub fn property(&self, path: &str) -> Option<Vec<u8>> {
        self.envoy().property(self.stream, path)
    }

    /// Whether the response came from upstream, and not from Envoy or a filter.
    pub fn response_is_origins(&self) -> bool {
        self.property("response\0code_details").is_some_and(|details| details == b"via_upstream")
    }

    /// The first URI name, DNS name or subject of the client's certificate.
    pub fn client_certificate(&self) -> Option<Vec<u8>> {
        [
            "connection\0uri_san_peer_certificate",
            "connection\0dns_san_peer_certificate",
            "connection\0subject_peer_certificate",
        ]
        .into_iter()
        .find_map(|path| self.property(path).filter(|name| !name.is_empty()))
    }
}
