//! The parts of gRPC, gRPC-Web and Connect that limits need.

mod status_reader;

use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::Headers;
pub use status_reader::StatusReader;

pub const UNKNOWN: u32 = 2;
pub const INVALID_ARGUMENT: u32 = 3;
pub const RESOURCE_EXHAUSTED: u32 = 8;
pub const UNAVAILABLE: u32 = 14;

/// Indexed by gRPC code: its name in Connect, and its HTTP status in `google.rpc.Code`.
const CODES: [(&str, u16); 17] = [
    ("ok", 200),
    ("canceled", 499),
    ("unknown", 500),
    ("invalid_argument", 400),
    ("deadline_exceeded", 504),
    ("not_found", 404),
    ("already_exists", 409),
    ("permission_denied", 403),
    ("resource_exhausted", 429),
    ("failed_precondition", 400),
    ("aborted", 409),
    ("out_of_range", 400),
    ("unimplemented", 501),
    ("internal", 500),
    ("unavailable", 503),
    ("data_loss", 500),
    ("unauthenticated", 401),
];
/// Clients treat an undefined code as `UNKNOWN`.
const UNDEFINED_CODE_STATUS: u16 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Grpc,
    GrpcWeb,
    /// gRPC-Web in base64.
    GrpcWebText,
    /// A unary Connect call is plain HTTP, with the mapped status.
    ConnectStream,
}

impl Protocol {
    /// By the `Content-Type` of a request or a response.
    pub fn detect(headers: &Headers) -> Option<Self> {
        let media_type = headers.get("content-type")?.split(|byte| b"+;".contains(byte)).next()?;
        let protocols = [
            ("application/grpc", Self::Grpc),
            ("application/grpc-web", Self::GrpcWeb),
            ("application/grpc-web-text", Self::GrpcWebText),
            ("application/connect", Self::ConnectStream),
        ];
        protocols.into_iter().find_map(|(name, protocol)| {
            media_type.trim_ascii().eq_ignore_ascii_case(name.as_bytes()).then_some(protocol)
        })
    }

    /// The request header that lets an origin compress the body frame that holds the status.
    pub fn status_compression_header(self) -> Option<&'static str> {
        match self {
            Self::Grpc => None,
            Self::GrpcWeb | Self::GrpcWebText => Some("grpc-accept-encoding"),
            Self::ConnectStream => Some("connect-accept-encoding"),
        }
    }
}

/// Whether the client of `request` reads errors from `grpc-status` and `grpc-message`.
pub fn expects_grpc_reply(request: &Headers) -> bool {
    // Envoy's `grpc_json_transcoder` sets this header when it converts a JSON client's request.
    Protocol::detect(request).is_some_and(|protocol| protocol != Protocol::ConnectStream)
        && request.get("x-envoy-original-method").is_none()
}

/// The HTTP status for the `grpc-status` in `fields`, which are headers or trailers.
pub fn get_http_status(fields: &Headers) -> Option<u16> {
    fields.get("grpc-status")?;
    let code = fields.number::<usize>("grpc-status").and_then(|code| CODES.get(code));
    Some(code.map_or(UNDEFINED_CODE_STATUS, |(_, status)| *status))
}

/// The value of `grpc-message` for `text`.
pub fn encode_message(text: &str) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// The `grpc-timeout` of `request`.
pub fn parse_timeout(request: &Headers) -> Option<Duration> {
    let (unit, digits) = request.get("grpc-timeout")?.split_last()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    let count: u64 = str::from_utf8(digits).ok()?.parse().ok()?;
    Some(Duration::from_nanos(count.saturating_mul(unit.as_nanos() as u64)))
}
