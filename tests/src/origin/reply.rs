//! What the origin's script answers.

use bytes::Bytes;
use http_body_util::channel::{Channel, Sender};
use http_body_util::{BodyExt, Full};
use hyper::StatusCode;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use crate::client::{Body, Error, RUNTIME};
use crate::{Headers, Json};

pub struct Reply {
    status: u16,
    headers: Headers,
    content: Content,
}

enum Content {
    Whole(Bytes),
    Streamed(Box<dyn FnOnce(BodyWriter) + Send>),
    Echo,
    HangUp,
}

impl Reply {
    /// A 200 with a body.
    pub fn ok(body: impl Into<Bytes>) -> Self {
        Self::status(200).body(body)
    }

    pub fn status(status: u16) -> Self {
        Self { status, headers: Headers::default(), content: Content::Whole(Bytes::new()) }
    }

    pub fn json(body: &Json) -> Self {
        Self::ok(body.to_string()).header("content-type", "application/json")
    }

    /// Closes the connection without answering.
    pub fn hang_up() -> Self {
        Self { content: Content::HangUp, ..Self::status(200) }
    }

    /// Switches to `protocol`, then echoes every byte.
    pub fn upgrade(protocol: &str) -> Self {
        Self { content: Content::Echo, ..Self::status(101) }
            .header("connection", "upgrade")
            .header("upgrade", protocol)
    }

    /// Adds a header line; a name may be repeated.
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.append(name, value.as_ref());
        self
    }

    pub fn cache_control(self, directives: &str) -> Self {
        self.header("cache-control", directives)
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { content: Content::Whole(body.into()), ..self }
    }

    /// Sends the headers at once, and the body as `write` produces it: chunked, unless `content-length` is set.
    pub fn stream(self, write: impl FnOnce(BodyWriter) + Send + 'static) -> Self {
        Self { content: Content::Streamed(Box::new(write)), ..self }
    }

    pub(super) fn into_response(self, upgrade: OnUpgrade) -> Result<hyper::Response<Body>, Error> {
        let whole = |bytes| Full::new(bytes).map_err(Error::from).boxed();
        let body = match self.content {
            Content::Whole(bytes) => whole(bytes),
            Content::Streamed(write) => {
                let (writer, body) = BodyWriter::new();
                tokio::task::spawn_blocking(|| write(writer));
                body
            }
            Content::Echo => {
                tokio::spawn(echo(upgrade));
                whole(Bytes::new())
            }
            Content::HangUp => return Err("the script hung up".into()),
        };
        let mut response = hyper::Response::new(body);
        *response.status_mut() = StatusCode::from_u16(self.status)?;
        *response.headers_mut() = self.headers.0;
        Ok(response)
    }
}

async fn echo(upgrade: OnUpgrade) -> Result<u64, Error> {
    let (mut input, mut output) = tokio::io::split(TokioIo::new(upgrade.await?));
    Ok(tokio::io::copy(&mut input, &mut output).await?)
}

/// Writes a body piece by piece. Dropping it ends the body cleanly.
pub struct BodyWriter(Sender<Bytes, Error>);

impl BodyWriter {
    pub(crate) fn new() -> (Self, Body) {
        let (sender, body) = Channel::new(1);
        (Self(sender), body.boxed())
    }

    /// Sends a chunk, and says whether the peer is still there.
    pub fn send(&mut self, chunk: impl Into<Bytes>) -> bool {
        RUNTIME.block_on(self.0.send_data(chunk.into())).is_ok()
    }

    /// Ends with trailers. They need HTTP/2: see [`crate::Bootstrap::upstream_http2`].
    pub fn trailers(mut self, fields: &[(&str, &str)]) {
        let mut trailers = Headers::default();
        fields.iter().for_each(|(name, value)| trailers.append(name, value.as_bytes()));
        let _peer_has_gone = RUNTIME.block_on(self.0.send_trailers(trailers.0));
    }

    /// Breaks the connection in mid-body. Wait at a gate first if the peer must have seen what was sent.
    pub fn abort(self) {
        // Gives the chunks already sent time to leave, since an error discards those still buffered.
        std::thread::sleep(std::time::Duration::from_millis(50));
        self.0.abort("the script broke off".into());
    }
}
