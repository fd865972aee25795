//! Parses one part of a multipart body. Syntax on which origins disagree is an error.

use percent_encoding::percent_decode_str;

use super::BodyError;
use super::charset::Charset;
use super::media_type::{MALFORMED_MULTIPART, list_parameters};

const MAX_PART_HEADERS: usize = 16;
const MAX_PART_NAMES: usize = 4;

pub struct Part<'a> {
    /// Every name that an origin may give it.
    pub names: Vec<String>,
    pub content: &'a [u8],
    pub charset: Charset,
    pub has_transfer_encoding: bool,
}

/// Parses the bytes between two delimiters. `charset` is that of the whole body.
pub fn parse_part(bytes: &[u8], mut charset: Charset) -> Result<Part<'_>, BodyError> {
    let padding = bytes.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
    let (line_break, rest) = match bytes.get(padding..) {
        Some([b'\r', b'\n', rest @ ..]) => ("\r\n", rest),
        Some([b'\n', rest @ ..]) if !rest.contains(&b'\r') => ("\n", rest),
        _ => return Err(MALFORMED_MULTIPART),
    };
    let mut headers = [httparse::EMPTY_HEADER; MAX_PART_HEADERS];
    let Ok(httparse::Status::Complete((head_length, headers))) =
        httparse::parse_headers(rest, &mut headers)
    else {
        return Err(MALFORMED_MULTIPART);
    };
    let (head, content) = rest.split_at_checked(head_length).unwrap_or_default();
    let mut lines = head.split_inclusive(|byte| *byte == b'\n');
    let content = content.strip_suffix(line_break.as_bytes()).or(content.is_empty().then_some(&[]));
    let content = content
        .filter(|_| lines.all(|line| line.ends_with(line_break.as_bytes())))
        .ok_or(MALFORMED_MULTIPART)?;

    let (mut names, mut has_transfer_encoding) = (Vec::new(), false);
    for header in headers {
        let value = String::from_utf8_lossy(header.value);
        match header.name.to_ascii_lowercase().as_str() {
            "content-type" => charset = Charset::from_content_type(&value, charset),
            "content-transfer-encoding" => {
                let is_identity = |name: &str| value.trim().eq_ignore_ascii_case(name);
                has_transfer_encoding |= !["7bit", "8bit", "binary"].into_iter().any(is_identity);
            }
            // Rack names a part by it when nothing else does.
            "content-id" => names.push(value.trim().to_owned()),
            _ => {}
        }
        // Rack finds `name` in any header that contains the text `Content-Disposition:`.
        for (parameter, text) in list_parameters(&value) {
            if parameter == "name" && names.len() < MAX_PART_NAMES {
                names.push(parse_name(text)?);
            } else if parameter == "name" || parameter.starts_with("name*") {
                return Err(MALFORMED_MULTIPART);
            }
        }
    }
    Ok(Part { names, content, charset, has_transfer_encoding })
}

fn parse_name(text: &str) -> Result<String, BodyError> {
    let mut characters = text.chars();
    let name = match characters.next() {
        Some(quote @ ('"' | '\'')) => characters.as_str().split(quote).next().unwrap_or_default(),
        _ if text.chars().all(|next| next.is_alphanumeric() || "_-.[]$%".contains(next)) => text,
        _ => return Err(MALFORMED_MULTIPART),
    };
    Ok(percent_decode_str(&name.replace('\\', "")).decode_utf8_lossy().into_owned())
}

/// Checks text outside the parts, in which some origins find a part.
pub fn check_preamble_or_epilogue(bytes: &[u8]) -> Result<(), BodyError> {
    let has_headers = memchr::memmem::find(&bytes.to_ascii_lowercase(), b"content-").is_some();
    if has_headers { Err(MALFORMED_MULTIPART) } else { Ok(()) }
}
