//! Why a body's fields cannot be read.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyError {
    /// The origin answered before the body arrived, or the stream is a tunnel.
    NeverReceived,
    /// The size limit, in bytes.
    TooLarge(usize),
    /// The limit on the decompressed size, in bytes.
    DecompressedTooLarge(usize),
    /// What the body claims to be.
    Malformed(&'static str),
    UnexpectedBody,
    UnsupportedFormat,
    UnsupportedEncoding,
    UnsupportedCharset,
}

/// Continues "the body, which …".
impl fmt::Display for BodyError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::TooLarge(max_size) => return write!(formatter, "is over {max_size} bytes"),
            Self::DecompressedTooLarge(max_size) => {
                return write!(formatter, "decompresses to over {max_size} bytes");
            }
            Self::Malformed(format) => return write!(formatter, "is not valid {format}"),
            Self::NeverReceived => "was not received",
            Self::UnexpectedBody => "is not accepted with GET or HEAD",
            Self::UnsupportedFormat => "is not JSON, a URL-encoded form or a multipart form",
            Self::UnsupportedEncoding => "has an unsupported encoding; use gzip, deflate or none",
            Self::UnsupportedCharset => "has an unsupported charset; use UTF-8",
        })
    }
}
