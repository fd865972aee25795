//! Reads `Content-Type`, and the parameters of similar headers.

use super::BodyError;
use crate::http::Headers;

pub const MALFORMED_MULTIPART: BodyError = BodyError::Malformed("multipart");
/// RFC 2046 allows 70.
const MAX_BOUNDARY_LENGTH: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FormType {
    UrlEncoded,
    Multipart,
}

impl FormType {
    /// Returns `None` unless an origin may read the body as a form.
    pub fn from_headers(headers: &Headers) -> Option<Self> {
        let content_type = headers.get("content-type").unwrap_or_default();
        if content_type.is_empty() {
            // Rack reads a POST with no type as a form.
            return (headers.get(":method") == Some(b"POST")).then_some(Self::UrlEncoded);
        }
        // Envoy joins repeated lines with commas.
        content_type.split(|byte| *byte == b',').find_map(|member| {
            let has_prefix = |prefix: &str| {
                let start = member.trim_ascii().get(..prefix.len());
                start.is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
            };
            if has_prefix("application/x-www-form-urlencoded") {
                Some(Self::UrlEncoded)
            } else {
                has_prefix("multipart/").then_some(Self::Multipart)
            }
        })
    }
}

/// Returns whether the body is JSON whose fields Rails and Laravel merge with the query's parameters.
pub fn has_json_parameters(headers: &Headers) -> bool {
    let content_type = get_content_type(headers).to_ascii_lowercase();
    let contains_any = |texts: &[&str]| texts.iter().any(|text| content_type.contains(text));
    // A stream of messages may not end until its response has begun.
    let is_stream = contains_any(&["/connect+json", "stream+json", "/json-seq", "/jsonl"])
        && headers.get("content-length").is_none();
    contains_any(&["/json", "+json", "/x-json"]) && !is_stream
}

pub fn get_content_type(headers: &Headers) -> String {
    String::from_utf8_lossy(headers.get("content-type").unwrap_or_default()).into_owned()
}

/// Returns each parameter's lower-case name and raw value.
///
/// A `;` inside quotes separates parameters too, as it does for some origins.
pub fn list_parameters(header: &str) -> impl Iterator<Item = (String, &str)> {
    let pairs = header.split(';').filter_map(|parameter| parameter.split_once('='));
    pairs.map(|(name, value)| (name.trim().to_ascii_lowercase(), value.trim()))
}

/// Fails unless every origin finds the same boundary in `content_type`.
pub fn parse_boundary(content_type: &str) -> Result<&str, BodyError> {
    // PHP searches the whole header for the word.
    let mut mentions =
        content_type.split(';').filter(|part| part.to_ascii_lowercase().contains("boundary"));
    let (Some(mention), None) = (mentions.next(), mentions.next()) else {
        return Err(MALFORMED_MULTIPART);
    };
    let parameter = list_parameters(mention).find(|(name, _)| name == "boundary");
    let (_, value) = parameter.ok_or(MALFORMED_MULTIPART)?;
    let (boundary, punctuation) = match value.strip_prefix('"').and_then(|v| v.strip_suffix('"')) {
        Some(quoted) => (quoted, "'()+_-./:=? *~$#!"),
        None => (value, "'+_-.*~$#!"),
    };
    let is_valid = (1..=MAX_BOUNDARY_LENGTH).contains(&boundary.len())
        && boundary.trim() == boundary
        && boundary.chars().all(|next| next.is_ascii_alphanumeric() || punctuation.contains(next));
    is_valid.then_some(boundary).ok_or(MALFORMED_MULTIPART)
}
