//! Decodes a body's `Content-Encoding`, with limits on size and ratio.

use std::io::Read;

use flate2::bufread::{DeflateDecoder, GzDecoder, ZlibDecoder};

use super::BodyError;
use crate::http::Headers;

const MAX_RATIO: usize = 100;
/// Output up to this size is accepted at any ratio.
const RATIO_EXEMPT_BYTES: usize = 64 << 10;

pub fn list_codings(headers: &Headers) -> impl Iterator<Item = &[u8]> {
    (headers.all("content-encoding").flat_map(|line| line.split(|byte| *byte == b',')))
        .map(<[u8]>::trim_ascii)
        .filter(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"))
}

/// Returns `None` if the body has no content coding.
pub fn decompress(
    headers: &Headers,
    body: &[u8],
    max_size: usize,
) -> Result<Option<Vec<u8>>, BodyError> {
    let mut codings = list_codings(headers);
    let Some(coding) = codings.next() else { return Ok(None) };
    let max_size = max_size.min(body.len().saturating_mul(MAX_RATIO).max(RATIO_EXEMPT_BYTES));
    let (mut input, mut output) = (body, Vec::new());
    let mut read_all =
        |decoder: &mut dyn Read| decoder.take(max_size as u64 + 1).read_to_end(&mut output).is_ok();
    let (format, is_valid) = match (coding.to_ascii_lowercase().as_slice(), codings.next()) {
        (b"gzip" | b"x-gzip", None) => ("gzip", read_all(&mut GzDecoder::new(&mut input))),
        (b"deflate", None) if has_zlib_header(body) => {
            ("deflate", read_all(&mut ZlibDecoder::new(&mut input)))
        }
        (b"deflate", None) => ("deflate", read_all(&mut DeflateDecoder::new(&mut input))),
        _ => return Err(BodyError::UnsupportedEncoding),
    };
    if output.len() > max_size {
        Err(BodyError::DecompressedTooLarge(max_size))
    } else if is_valid && input.is_empty() {
        Ok(Some(output))
    } else {
        // Origins differ in whether they read a second gzip member.
        Err(BodyError::Malformed(format))
    }
}

/// Some clients send `deflate` without the header that RFC 1950 defines.
fn has_zlib_header(body: &[u8]) -> bool {
    matches!(*body, [method, flags, ..] if method & 0x0f == 8 && u16::from_be_bytes([method, flags]) % 31 == 0)
}
