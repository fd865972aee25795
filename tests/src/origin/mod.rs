//! A scripted origin that records what it is asked. It speaks HTTP/1.1 and cleartext HTTP/2.

mod reply;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{JoinHandle, JoinSet};

pub use reply::{BodyWriter, Reply};

use crate::client::{Body, Error, RUNTIME};
use crate::{Headers, eventually, lab};

/// A request as the origin received it.
#[derive(Clone, Debug)]
pub struct Request {
    /// Its place among this origin's requests, from 1.
    pub number: usize,
    pub method: String,
    pub host: String,
    /// With the query, exactly as it arrived.
    pub path: String,
    pub headers: Headers,
    pub body: Bytes,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)
    }
}

pub(crate) type Script = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

struct State {
    script: Script,
    seen: Vec<Request>,
}

pub struct Origin {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    server: Mutex<Option<JoinHandle<()>>>,
}

impl Origin {
    /// Answers each request with `script`, on a thread of its own, so a script may sleep or wait at a gate.
    pub fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let state = Arc::new(Mutex::new(State { script: Arc::new(script), seen: Vec::new() }));
        let origin = Self { address: lab::own_address(), state, server: Mutex::new(None) };
        origin.restart();
        origin
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Replaces the script for later requests.
    pub fn respond(&self, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        self.state.lock().unwrap().script = Arc::new(script);
    }

    /// How many requests have arrived, answered or not.
    pub fn requests(&self) -> usize {
        self.state.lock().unwrap().seen.len()
    }

    pub fn seen(&self) -> Vec<Request> {
        self.state.lock().unwrap().seen.clone()
    }

    #[track_caller]
    pub fn last(&self) -> Request {
        let last = self.state.lock().unwrap().seen.last().cloned();
        last.expect("a request at the origin")
    }

    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) {
        eventually(&format!("the origin has had {count} requests"), || self.requests() >= count);
    }

    /// Closes its connections and refuses new ones.
    pub fn stop(&self) {
        if let Some(server) = self.server.lock().unwrap().take() {
            server.abort();
            let _cancelled = RUNTIME.block_on(server);
        }
    }

    pub fn restart(&self) {
        self.stop();
        let _runtime = RUNTIME.enter();
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(self.address).unwrap();
        let server = RUNTIME.spawn(serve(socket.listen(4096).unwrap(), self.state.clone()));
        *self.server.lock().unwrap() = Some(server);
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn serve(listener: TcpListener, state: Arc<Mutex<State>>) {
    let mut connections = JoinSet::new();
    loop {
        let (socket, _) =
            listener.accept().await.expect("the origin can accept; is `ulimit -n` too low?");
        let _ = socket.set_nodelay(true);
        let state = state.clone();
        connections.spawn(async move {
            let service = service_fn(|request| answer(request, state.clone()));
            let mut server = auto::Builder::new(TokioExecutor::new());
            server.http1().max_headers(1000);
            let _ = server.serve_connection_with_upgrades(TokioIo::new(socket), service).await;
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn answer(
    mut request: hyper::Request<Incoming>,
    state: Arc<Mutex<State>>,
) -> Result<hyper::Response<Body>, Error> {
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let headers = Headers(head.headers);
    let mut request = Request {
        number: 0,
        method: head.method.to_string(),
        host: head.uri.host().or(headers.get("host")).unwrap_or_default().to_owned(),
        path: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
        headers,
        body: body.collect().await?.to_bytes(),
    };
    let script = {
        let mut state = state.lock().unwrap();
        request.number = state.seen.len() + 1;
        state.seen.push(request.clone());
        state.script.clone()
    };
    tokio::task::spawn_blocking(move || script(&request)).await?.into_response(upgrade)
}
