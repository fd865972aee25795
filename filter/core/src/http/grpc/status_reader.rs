//! Finds the status of an RPC in its response's headers, trailers or last body frame.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::{CODES, Protocol, UNDEFINED_CODE_STATUS, get_http_status};
use crate::http::Headers;

/// One byte of flags, then the payload's length as a big-endian `u32`.
const PREFIX_BYTES: usize = 5;
const GRPC_WEB_TRAILERS_FLAG: u8 = 0x80;
const CONNECT_END_STREAM_FLAG: u8 = 0x02;
/// A longer last frame is skipped, and the status stays unknown.
const MAX_END_FRAME_BYTES: usize = 64 << 10;

pub struct StatusReader {
    protocol: Protocol,
    status: Option<u16>,
    has_messages: bool,
    reads_body: bool,
    /// The current frame's prefix and, for the last frame, its payload so far.
    frame: Vec<u8>,
    /// What is left of a frame that is being skipped.
    skip_count: usize,
    /// Up to three base64 characters that the last chunk ended with.
    base64_remainder: Vec<u8>,
}

impl StatusReader {
    /// `None` unless `response` is the 200 response to an RPC.
    pub fn new(response: &Headers) -> Option<Self> {
        let status = get_http_status(response);
        let protocol = Protocol::detect(response).or(status.map(|_| Protocol::Grpc))?;
        (response.number(":status") == Some(200)).then(|| Self {
            protocol,
            status,
            has_messages: false,
            reads_body: protocol != Protocol::Grpc && response.is_identity_encoded(),
            frame: Vec::new(),
            skip_count: 0,
            base64_remainder: Vec::new(),
        })
    }

    /// The HTTP status that the RPC's code maps to, once that has arrived.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    pub fn has_messages(&self) -> bool {
        self.has_messages
    }

    /// Whether chunks must go to `feed`. Otherwise they go to `skip_chunk`.
    pub fn reads_body(&self) -> bool {
        self.reads_body
    }

    /// Records a chunk that is not empty, and was not read.
    pub fn skip_chunk(&mut self) {
        self.has_messages = true;
    }

    pub fn read_trailers(&mut self, trailers: &Headers) {
        self.status = get_http_status(trailers).or(self.status);
    }

    /// Returns the trailers, if `chunk` completes the frame that holds them.
    pub fn feed(&mut self, chunk: &[u8]) -> Option<Headers> {
        if self.protocol != Protocol::GrpcWebText {
            return self.read_frames(chunk);
        }
        // An origin may pad after each frame, so every group of four is decoded alone.
        let encoded = [&self.base64_remainder, chunk].concat();
        let (groups, remainder) = encoded.as_chunks::<4>();
        self.base64_remainder = remainder.to_vec();
        let mut decoded = Vec::with_capacity(encoded.len());
        self.reads_body &=
            groups.iter().all(|group| STANDARD.decode_vec(group, &mut decoded).is_ok());
        self.read_frames(&decoded)
    }

    fn read_frames(&mut self, mut bytes: &[u8]) -> Option<Headers> {
        let end_flag = match self.protocol {
            Protocol::ConnectStream => CONNECT_END_STREAM_FLAG,
            _ => GRPC_WEB_TRAILERS_FLAG,
        };
        while self.reads_body {
            self.skip_count -= take_prefix(&mut bytes, self.skip_count).len();
            let missing_count = PREFIX_BYTES.saturating_sub(self.frame.len());
            self.frame.extend(take_prefix(&mut bytes, missing_count));
            let [flags, length @ ..] = *self.frame.first_chunk::<PREFIX_BYTES>()?;
            let length = u32::from_be_bytes(length) as usize;
            if flags == end_flag && length <= MAX_END_FRAME_BYTES {
                let missing_count = PREFIX_BYTES + length - self.frame.len();
                self.frame.extend(take_prefix(&mut bytes, missing_count));
                return (self.frame.len() == PREFIX_BYTES + length).then(|| self.parse_end_frame());
            }
            self.has_messages |= flags & end_flag == 0;
            self.skip_count = length;
            self.frame.clear();
        }
        None
    }

    fn parse_end_frame(&mut self) -> Headers {
        self.reads_body = false;
        let frame = std::mem::take(&mut self.frame);
        let payload = frame.get(PREFIX_BYTES..).unwrap_or_default();
        if self.protocol == Protocol::ConnectStream {
            let (status, trailers) = parse_connect_end_stream(payload).unzip();
            self.status = status;
            return trailers.unwrap_or_default();
        }
        let text = String::from_utf8_lossy(payload);
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        let trailers =
            fields.map(|(name, value)| (name.to_ascii_lowercase(), value.trim())).collect();
        self.read_trailers(&trailers);
        trailers
    }
}

/// Removes and returns the first `max_count` bytes, or all if there are fewer.
fn take_prefix<'a>(bytes: &mut &'a [u8], max_count: usize) -> &'a [u8] {
    bytes.split_off(..max_count.min(bytes.len())).unwrap_or_default()
}

/// Returns the HTTP status and the trailers.
fn parse_connect_end_stream(payload: &[u8]) -> Option<(u16, Headers)> {
    let message: Value = serde_json::from_slice(payload).ok()?;
    let status = message.get("error").filter(|error| !error.is_null()).map_or(200, |error| {
        let name = error.get("code").and_then(Value::as_str);
        let code = CODES.iter().find(|(known, _)| Some(*known) == name);
        code.map_or(UNDEFINED_CODE_STATUS, |(_, status)| *status)
    });
    let metadata = message.get("metadata").and_then(Value::as_object).into_iter().flatten();
    let trailers = metadata
        .filter_map(|(name, values)| Some((name.to_ascii_lowercase(), values.get(0)?.as_str()?)));
    Some((status, trailers.collect()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    fn build_frame(flags: u8, payload: &str) -> Vec<u8> {
        [&[flags][..], &(payload.len() as u32).to_be_bytes(), payload.as_bytes()].concat()
    }

    fn build_reader(content_type: &str) -> StatusReader {
        let headers = Headers::from_iter([(":status", "200"), ("content-type", content_type)]);
        StatusReader::new(&headers).unwrap()
    }

    #[test]
    fn feed_finds_status_and_trailers_for_any_chunk_size() {
        let messages = [build_frame(0, "grpc-status: 0"), build_frame(0, "")].concat();
        let web = [messages.clone(), build_frame(0x80, "Grpc-Status: 16\r\nx-cost:7\r\n")];
        let end_stream = r#"{"error": {"code": "unauthenticated"}, "metadata": {"X-Cost": ["7"]}}"#;
        for (content_type, body) in [
            ("application/grpc-web+proto", web.concat()),
            ("application/grpc-web-text", web.map(|part| STANDARD.encode(part)).concat().into()),
            ("application/connect+json", [messages, build_frame(2, end_stream)].concat()),
        ] {
            for chunk_size in 1..=body.len() {
                let mut reader = build_reader(content_type);
                let trailers =
                    body.chunks(chunk_size).find_map(|chunk| reader.feed(chunk)).unwrap();
                assert_eq!(
                    (reader.status(), reader.has_messages(), trailers.number("x-cost")),
                    (Some(401), true, Some(7)),
                    "{content_type} in chunks of {chunk_size}"
                );
            }
        }
    }

    #[test]
    fn feed_leaves_status_unknown_for_unreadable_end_frame() {
        let oversized = format!("grpc-status: 0\r\n{}", " ".repeat(MAX_END_FRAME_BYTES));
        for (content_type, body) in [
            ("application/grpc-web", build_frame(0x81, "grpc-status: 0")),
            ("application/grpc-web", build_frame(0x80, &oversized)),
            ("application/grpc-web", vec![0x80, 255, 255, 255, 255, 0]),
            ("application/grpc-web-text", b"!!!!".to_vec()),
            ("application/connect+proto", build_frame(2, "{")),
        ] {
            let mut reader = build_reader(content_type);
            reader.feed(&body);
            assert_eq!((reader.status(), reader.has_messages()), (None, false), "{content_type}");
        }
    }
}
