//! A request to send: once, many times in turn, or many times at once.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};

use super::connection::Transport;
use super::{
    Body, Connection, Error, Pending, RUNTIME, Response, Responses, Steady, Stream, finish,
};
use crate::{BodyWriter, Certificate, HOST, Headers, Json, jwt};

type Variation = Arc<dyn Fn(Call, usize) -> Call + Send + Sync>;

/// Unless told otherwise, each request opens a new connection, to the next gateway in turn.
#[derive(Clone)]
#[must_use = "a call does nothing until it is sent"]
pub struct Call {
    targets: Vec<SocketAddr>,
    turn: Arc<AtomicUsize>,
    transport: Transport,
    connection: Option<Connection>,
    method: String,
    host: String,
    path: String,
    headers: Headers,
    body: Bytes,
    variations: Vec<Variation>,
}

impl Call {
    /// A request to any HTTP server. `path` is sent as it is written, with no normalisation.
    pub fn new(target: SocketAddr, method: &str, path: &str) -> Self {
        Self::in_turn(vec![target], Arc::default(), method, path)
    }

    pub(crate) fn in_turn(
        targets: Vec<SocketAddr>,
        turn: Arc<AtomicUsize>,
        method: &str,
        path: &str,
    ) -> Self {
        let (method, host, path) = (method.to_owned(), HOST.to_owned(), path.to_owned());
        let (transport, connection, headers, body, variations) = Default::default();
        Self { targets, turn, transport, connection, method, host, path, headers, body, variations }
    }

    /// Sends only to the fleet's gateway `index`.
    pub fn gateway(self, index: usize) -> Self {
        Self { targets: vec![self.targets[index]], turn: Arc::default(), ..self }
    }

    /// Sends on a connection from [`Call::connect`], and so always to the same worker.
    pub fn on(self, connection: &Connection) -> Self {
        Self { connection: Some(connection.clone()), ..self }
    }

    pub fn path(self, path: impl Into<String>) -> Self {
        Self { path: path.into(), ..self }
    }

    pub fn host(self, host: &str) -> Self {
        Self { host: host.to_owned(), ..self }
    }

    /// Adds a header line. A name may be repeated, and a value need not be UTF-8.
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.append(name, value.as_ref());
        self
    }

    /// Sets `x-user`.
    pub fn user(self, user: impl AsRef<[u8]>) -> Self {
        self.header("x-user", user)
    }

    /// Gives each request an `x-user` that no other has had.
    pub fn distinct_users(self) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        self.each(|call, _| call.user(format!("user-{}", NEXT.fetch_add(1, Ordering::Relaxed))))
    }

    /// Changes each request of a series, given its place from 0.
    pub fn each(mut self, vary: impl Fn(Call, usize) -> Call + Send + Sync + 'static) -> Self {
        self.variations.push(Arc::new(vary));
        self
    }

    /// Sends a bearer token with `claims` that [`crate::Bootstrap::jwt_authn`] accepts.
    pub fn jwt(self, claims: Json) -> Self {
        self.header("authorization", format!("Bearer {}", jwt(claims)))
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn json(self, body: &Json) -> Self {
        self.header("content-type", "application/json").body(body.to_string())
    }

    pub fn http2(mut self) -> Self {
        self.transport.http2 = true;
        self
    }

    /// Connects from any IPv4 or IPv6 address, which the gateway learns by the PROXY protocol.
    pub fn from(mut self, ip: &str) -> Self {
        self.transport.source = Some(ip.parse().expect("an IP address"));
        self
    }

    /// Connects over TLS: see [`crate::Bootstrap::tls`].
    pub fn tls(mut self) -> Self {
        self.transport.tls = true;
        self
    }

    /// Connects over TLS with a client certificate.
    pub fn certificate(mut self, certificate: &Certificate) -> Self {
        self.transport.certificate = Some(certificate.clone());
        self.tls()
    }

    /// Opens the connection that this call would use, and sends nothing.
    #[track_caller]
    pub fn connect(&self) -> Connection {
        finish(self.dial()).expect("a connection")
    }

    /// Sends it and reads the whole response. Fails the test if the connection breaks.
    #[track_caller]
    pub fn send(&self) -> Response {
        self.start().wait()
    }

    /// As [`Call::send`], but a refused or broken connection is an `Err`.
    #[track_caller]
    pub fn try_send(&self) -> Result<Response, String> {
        self.start().try_wait()
    }

    /// Sends it and waits for the headers only.
    #[track_caller]
    pub fn open(&self) -> Stream {
        self.start().open()
    }

    /// Sends it in the background. Dropping the result hangs up.
    pub fn start(&self) -> Pending {
        self.nth(0).spawn(None)
    }

    /// Sends the headers in the background, and leaves the body to the test.
    pub fn upload(&self) -> (BodyWriter, Pending) {
        let (writer, body) = BodyWriter::new();
        (writer, self.nth(0).spawn(Some(body)))
    }

    /// Sends it `count` times, each after the last has been answered.
    #[track_caller]
    pub fn times(&self, count: usize) -> Responses {
        (0..count).map(|index| self.nth(index).send()).collect()
    }

    /// Sends it `count` times at once, and waits for every response.
    #[track_caller]
    pub fn at_once(&self, count: usize) -> Responses {
        self.start_many(count).into_iter().map(Pending::wait).collect()
    }

    /// Connects first, then sends it `count` times at once in the background: each on a connection of its own,
    /// or over HTTP/2 up to a hundred to a connection.
    #[track_caller]
    pub fn start_many(&self, count: usize) -> Vec<Pending> {
        let mut calls: Vec<_> = (0..count).map(|index| self.nth(index)).collect();
        let lanes = if self.transport.http2 {
            count.div_ceil(100).next_multiple_of(self.targets.len())
        } else {
            count
        };
        let connections: Vec<_> = calls.iter().take(lanes).map(Self::connect).collect();
        for (call, connection) in calls.iter_mut().zip(connections.iter().cycle()) {
            call.connection = Some(connection.clone());
        }
        calls.into_iter().map(|call| call.spawn(None)).collect()
    }

    /// Sends it `count` times as fast as 32 kept-alive connections allow. Responses are in no particular order.
    #[track_caller]
    pub fn flood(&self, count: usize) -> Responses {
        const LANES: usize = 32;
        let lane = |first| {
            let call = self.clone().on(&self.connect());
            RUNTIME.spawn(async move {
                let mut responses = Vec::new();
                for index in (first..count).step_by(LANES) {
                    let exchange =
                        async { call.nth(index).exchange(None).await?.read_to_end().await };
                    responses.push(tokio::time::timeout(crate::PATIENCE, exchange).await??);
                }
                Ok::<_, Error>(responses)
            })
        };
        let lanes: Vec<_> = (0..LANES).map(lane).collect();
        lanes
            .into_iter()
            .flat_map(|lane| RUNTIME.block_on(lane).unwrap().expect("a response"))
            .collect()
    }

    /// Sends it `per_second` times a second in the background, however slowly it is answered.
    pub fn steadily(&self, per_second: u32) -> Steady {
        Steady::start(self.clone(), self.targets.len(), per_second)
    }

    pub(super) fn nth(&self, index: usize) -> Self {
        let plain = Self { variations: Vec::new(), ..self.clone() };
        self.variations.iter().fold(plain, |call, vary| vary(call, index))
    }

    fn spawn(self, body: Option<Body>) -> Pending {
        Pending::new(RUNTIME.spawn(self.exchange(body)))
    }

    /// Takes its turn now, so that requests go to the gateways in the order in which the test made them.
    pub(super) fn dial(&self) -> impl Future<Output = Result<Connection, Error>> + use<> {
        let (kept, transport) = (self.connection.clone(), self.transport.clone());
        let turn = self.turn.fetch_add(usize::from(kept.is_none()), Ordering::Relaxed);
        let target = self.targets[turn % self.targets.len()];
        async move {
            match kept {
                Some(connection) => Ok(connection),
                None => Connection::open(target, &transport).await,
            }
        }
    }

    pub(super) fn exchange(
        self,
        body: Option<Body>,
    ) -> impl Future<Output = Result<Stream, Error>> {
        let connection = self.dial();
        async move {
            let connection = connection.await?;
            let request = hyper::Request::builder().method(self.method.as_str());
            let scheme = if self.transport.tls { "https" } else { "http" };
            let request = match connection.is_http2() {
                true => request.uri(format!("{scheme}://{}{}", self.host, self.path)),
                false => request.uri(self.path).header("host", self.host),
            };
            let mut request = request
                .body(body.unwrap_or_else(|| Full::new(self.body).map_err(Error::from).boxed()))?;
            request.headers_mut().extend(self.headers.0);
            Ok(Stream::new(connection.send(request).await?, connection))
        }
    }
}
