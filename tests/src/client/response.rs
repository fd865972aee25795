//! Responses: awaited, streaming, whole, and in series.

use std::fmt;
use std::ops::Deref;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinHandle;

use super::{Connection, Error, finish};
use crate::{Headers, Json};

#[derive(Clone)]
pub struct Response {
    pub status: u16,
    pub headers: Headers,
    pub body: Bytes,
    pub trailers: Headers,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)
    }

    /// A header that must be there and hold a whole number, such as `retry-after` or `age`.
    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        let Some(Ok(number)) = self.header(name).map(str::parse) else {
            panic!("no number in {name}: {self:?}")
        };
        number
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("a UTF-8 body")
    }

    #[track_caller]
    pub fn json(&self) -> Json {
        let Ok(json) = serde_json::from_slice(&self.body) else { panic!("not JSON: {self:?}") };
        json
    }

    /// `Cache-Status`, or nothing where no cache rule matched.
    pub fn cache_status(&self) -> String {
        self.headers.all("cache-status").join(", ")
    }

    /// Whether Weir says that this came from its cache.
    pub fn is_hit(&self) -> bool {
        let status = self.cache_status();
        let mut ours = status.split(',').filter_map(|member| member.trim().strip_prefix("weir;"));
        ours.any(|parameters| parameters.split(';').any(|parameter| parameter.trim() == "hit"))
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let start = self.body.slice(..self.body.len().min(300));
        write!(f, "{} {:?} with {} bytes: {start:?}", self.status, self.headers.0, self.body.len())
    }
}

/// The responses to a series of requests. It is a slice of [`Response`] too.
#[derive(Clone, Debug)]
pub struct Responses(Vec<Response>);

impl Responses {
    /// How many have a 2xx status.
    pub fn admitted(&self) -> usize {
        self.iter().filter(|response| (200..300).contains(&response.status)).count()
    }

    /// How many have status 429.
    pub fn denied(&self) -> usize {
        self.with_status(429)
    }

    pub fn with_status(&self, status: u16) -> usize {
        self.iter().filter(|response| response.status == status).count()
    }

    pub fn hits(&self) -> usize {
        self.iter().filter(|response| response.is_hit()).count()
    }

    pub fn statuses(&self) -> Vec<u16> {
        self.iter().map(|response| response.status).collect()
    }

    pub fn texts(&self) -> Vec<&str> {
        self.iter().map(Response::text).collect()
    }
}

impl Deref for Responses {
    type Target = [Response];

    fn deref(&self) -> &[Response] {
        &self.0
    }
}

impl FromIterator<Response> for Responses {
    fn from_iter<I: IntoIterator<Item = Response>>(responses: I) -> Self {
        Self(responses.into_iter().collect())
    }
}

/// A request under way. Dropping it hangs up.
#[must_use = "dropping it hangs up"]
pub struct Pending(JoinHandle<Result<Stream, Error>>);

impl Pending {
    pub(super) fn new(task: JoinHandle<Result<Stream, Error>>) -> Self {
        Self(task)
    }

    /// Whether the response's headers, or an error, have arrived.
    pub fn is_answered(&self) -> bool {
        self.0.is_finished()
    }

    /// Waits for the whole response. Fails the test if the connection breaks.
    #[track_caller]
    pub fn wait(self) -> Response {
        self.try_wait().expect("a whole response")
    }

    #[track_caller]
    pub fn try_wait(self) -> Result<Response, String> {
        self.try_open()?.try_finish()
    }

    /// Waits for the headers.
    #[track_caller]
    pub fn open(self) -> Stream {
        self.try_open().expect("a response")
    }

    /// Closes its connection, or resets its stream if that is shared.
    pub fn hang_up(self) {}

    #[track_caller]
    fn try_open(mut self) -> Result<Stream, String> {
        finish(&mut self.0).unwrap().map_err(|error| format!("{error:?}"))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A response whose body is still arriving. It derefs to its status and headers. Dropping it hangs up.
pub struct Stream {
    head: Response,
    body: Incoming,
    upgrade: OnUpgrade,
    tunnel: Option<TokioIo<Upgraded>>,
    _connection: Connection,
}

impl Stream {
    pub(super) fn new(mut response: hyper::Response<Incoming>, connection: Connection) -> Self {
        let upgrade = hyper::upgrade::on(&mut response);
        let (head, body) = response.into_parts();
        let (status, headers) = (head.status.as_u16(), Headers(head.headers));
        let head = Response { status, headers, body: Bytes::new(), trailers: Headers::default() };
        Self { head, body, upgrade, tunnel: None, _connection: connection }
    }

    /// The next piece of the body, or `None` at its end. Fails the test if the connection breaks.
    #[track_caller]
    pub fn chunk(&mut self) -> Option<Bytes> {
        finish(self.next_chunk()).expect("more of the body")
    }

    /// Reads until what it has read contains `marker`, and gives that.
    #[track_caller]
    pub fn read_until(&mut self, marker: &str) -> String {
        let mut read = Vec::new();
        while !String::from_utf8_lossy(&read).contains(marker) {
            read.extend(self.chunk().expect("the marker before the end of the body"));
        }
        String::from_utf8_lossy(&read).into_owned()
    }

    /// The response, with what was left of its body.
    #[track_caller]
    pub fn finish(self) -> Response {
        self.try_finish().expect("a whole response")
    }

    #[track_caller]
    pub fn try_finish(self) -> Result<Response, String> {
        finish(self.read_to_end()).map_err(|error| format!("{error:?}"))
    }

    /// After a 101, writes `message` and reads as many bytes back.
    #[track_caller]
    pub fn round_trip(&mut self, message: &[u8]) -> Vec<u8> {
        let exchange = async {
            let tunnel = match &mut self.tunnel {
                Some(tunnel) => tunnel,
                none => none.insert(TokioIo::new((&mut self.upgrade).await?)),
            };
            let mut answer = vec![0; message.len()];
            tunnel.write_all(message).await?;
            tunnel.read_exact(&mut answer).await?;
            Ok::<_, Error>(answer)
        };
        finish(exchange).expect("an upgraded connection")
    }

    /// Closes its connection, or resets its stream if that is shared.
    pub fn hang_up(self) {}

    pub(super) async fn read_to_end(mut self) -> Result<Response, Error> {
        let mut body = Vec::new();
        while let Some(chunk) = self.next_chunk().await? {
            body.extend_from_slice(&chunk);
        }
        Ok(Response { body: body.into(), ..self.head })
    }

    async fn next_chunk(&mut self) -> Result<Option<Bytes>, Error> {
        while let Some(frame) = self.body.frame().await {
            match frame?.into_data() {
                Ok(chunk) if chunk.is_empty() => {}
                Ok(chunk) => return Ok(Some(chunk)),
                Err(frame) => {
                    self.head.trailers = Headers(frame.into_trailers().unwrap_or_default())
                }
            }
        }
        Ok(None)
    }
}

impl Deref for Stream {
    type Target = Response;

    fn deref(&self) -> &Response {
        &self.head
    }
}
