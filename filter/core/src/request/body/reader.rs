//! Collects a body's chunks, and decodes it once for all limits.

use super::charset::{Charset, decode_wide_json};
use super::compression::decompress;
use super::form::FormScanner;
use super::json::scan_json;
use super::media_type::{FormType, get_content_type};
use super::parameter_scanner::ParameterScanner;
use super::{BodyDemand, BodyError, DecodedBody, Field};
use crate::http::Headers;
use crate::json_scan::Pointer;
use crate::request::parameter::{FieldValues, split_pair};

/// How much is buffered of a body that is read only for parameters. The rest is scanned as it passes.
const MAX_PARAMETER_BUFFER: usize = 64 << 10;

#[derive(Default)]
pub struct BodyReader {
    pub demand: BodyDemand,
    /// Whether a limit needs parameters, which it reads even from a body that has an error.
    pub reads_parameters: bool,
    pub max_size: usize,
    pub received_size: usize,
    /// How many of the received bytes Envoy is buffering.
    pub held_size: usize,
    fields: Vec<Field>,
    buffer: Vec<u8>,
    /// Set once the body has outgrown the buffer.
    overflow_scanner: Option<Result<ParameterScanner, BodyError>>,
}

impl BodyReader {
    pub fn add_field(&mut self, pointer: &Pointer) {
        if !self.fields.iter().any(|field| field.pointer == *pointer) {
            self.fields.push(Field { pointer: pointer.clone(), values: FieldValues::default() });
        }
    }

    pub fn append(&mut self, headers: &Headers, chunk: &[u8]) {
        self.received_size = self.received_size.saturating_add(chunk.len());
        let capacity = match self.demand {
            BodyDemand::Parameters => self.max_size.min(MAX_PARAMETER_BUFFER),
            _ => self.max_size,
        };
        if self.received_size <= capacity {
            return self.buffer.extend_from_slice(chunk);
        }
        let scanner = self.overflow_scanner.get_or_insert_with(|| {
            let new_json = || {
                ParameterScanner::new_json(headers, &self.fields).filter(|_| self.reads_parameters)
            };
            let scanner = ParameterScanner::new_form(headers).or_else(|| new_json().map(Ok));
            scanner.unwrap_or(Err(BodyError::TooLarge(capacity)))
        });
        for bytes in [&std::mem::take(&mut self.buffer), chunk] {
            if let Ok(parameters) = scanner
                && let Err(error) = parameters.feed(bytes, &mut self.fields)
            {
                *scanner = Err(error);
            }
        }
    }

    pub fn finish(self, headers: &Headers) -> DecodedBody {
        let mut body = DecodedBody { fields: self.fields, error: None, is_form_complete: true };
        if let Some(scanner) = self.overflow_scanner {
            body.is_form_complete =
                scanner.and_then(|scanner| scanner.finish(&mut body.fields)).is_ok();
            body.error = Some(BodyError::TooLarge(self.max_size));
        } else if !self.buffer.is_empty() {
            body.error = body.decode(headers, &self.buffer, self.max_size).err();
            if body.error.is_some()
                && self.reads_parameters
                && let Some(mut scanner) = ParameterScanner::new_json(headers, &body.fields)
            {
                let _ = scanner.feed(&self.buffer, &mut body.fields);
            }
        }
        body
    }
}

impl DecodedBody {
    /// Reads `bytes` in every way that an origin may, so that readings which disagree make a field ambiguous.
    fn decode(
        &mut self,
        headers: &Headers,
        bytes: &[u8],
        max_size: usize,
    ) -> Result<(), BodyError> {
        self.is_form_complete = false;
        let decompressed = decompress(headers, bytes, max_size)?;
        if decompressed.is_some() {
            // Most origins ignore Content-Encoding, and a gzip header can hold any text.
            self.scan_form(headers, bytes, false)?;
        }
        let bytes = decompressed.as_deref().unwrap_or(bytes);
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let wide_text = decode_wide_json(bytes);
        let json =
            wide_text.as_ref().map_or(bytes, |text| text.trim_start_matches('\u{feff}').as_bytes());
        let is_json = matches!(json.trim_ascii_start(), [b'{' | b'[', ..]);
        self.scan_form(headers, bytes, !is_json)?;
        self.is_form_complete = true;

        let content_type = get_content_type(headers);
        match FormType::from_headers(headers) {
            _ if is_json => {}
            Some(FormType::UrlEncoded) if !starts_with_form_name(bytes) => {
                return Err(BodyError::UnsupportedFormat);
            }
            Some(_) => return Ok(()),
            None if content_type.to_ascii_lowercase().contains("json") => {}
            None => return Err(BodyError::UnsupportedFormat),
        }
        let text = match Charset::from_content_type(&content_type, Charset::Utf8) {
            Charset::Unsupported => return Err(BodyError::UnsupportedCharset),
            charset if charset != Charset::Wide && wide_text.is_none() => charset.decode(json)?,
            _ => String::from_utf8_lossy(json),
        };
        scan_json(&text, &mut self.fields)
    }

    /// Unless `is_required`, a body that lacks the multipart boundary is not an error.
    fn scan_form(
        &mut self,
        headers: &Headers,
        bytes: &[u8],
        is_required: bool,
    ) -> Result<(), BodyError> {
        let Some(scanner) = FormScanner::new(headers).transpose()? else { return Ok(()) };
        if !is_required && !scanner.can_find_fields(bytes) {
            return Ok(());
        }
        scanner.finish(bytes, &mut self.fields)
    }
}

/// Clients label any body as a form, or give it no type: XML, MessagePack, JSON that starts with a comment.
fn starts_with_form_name(bytes: &[u8]) -> bool {
    let first_pair = bytes.trim_ascii().split(|byte| *byte == b'&').next().unwrap_or_default();
    str::from_utf8(split_pair(first_pair).0)
        .is_ok_and(|name| !name.contains(|next: char| next.is_control() || "<{\"/#".contains(next)))
}
