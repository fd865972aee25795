//! Extracts fields from a URL-encoded or multipart form as it streams past, in constant memory.

use memchr::memmem;

use super::charset::Charset;
use super::media_type::{FormType, MALFORMED_MULTIPART, get_content_type, parse_boundary};
use super::multipart::{check_preamble_or_epilogue, parse_part};
use super::{BodyError, Field, MAX_FIELD_BYTES};
use crate::http::Headers;
use crate::request::Value;
use crate::request::parameter::{NameMatch, decode_component, split_pair};

pub struct FormScanner {
    form_type: FormType,
    charset: Charset,
    delimiter: Vec<u8>,
    /// What follows the last delimiter. A long segment keeps only its start and its end.
    segment: Vec<u8>,
    is_in_preamble: bool,
}

impl FormScanner {
    /// Returns `None` unless an origin may read the body as a form.
    pub fn new(headers: &Headers) -> Option<Result<Self, BodyError>> {
        let (form_type, content_type) =
            (FormType::from_headers(headers)?, get_content_type(headers));
        let charset = Charset::from_content_type(&content_type, Charset::Utf8);
        let delimiter = charset.decode(b"").and_then(|_| match form_type {
            FormType::UrlEncoded => Ok(b"&".to_vec()),
            FormType::Multipart => Ok([b"--", parse_boundary(&content_type)?.as_bytes()].concat()),
        });
        let (segment, is_in_preamble) = (Vec::new(), true);
        Some(delimiter.map(|delimiter| Self {
            form_type,
            charset,
            delimiter,
            segment,
            is_in_preamble,
        }))
    }

    /// Returns whether an origin could find a field in `body`.
    pub fn can_find_fields(&self, body: &[u8]) -> bool {
        self.form_type == FormType::UrlEncoded || memmem::find(body, &self.delimiter).is_some()
    }

    /// Scans `chunk`, and keeps a bounded part of its unfinished segment.
    pub fn feed(&mut self, chunk: &[u8], fields: &mut [Field]) -> Result<(), BodyError> {
        self.scan_chunk(chunk, fields)?;
        // The end may hold a line break and the start of a delimiter.
        let tail_start = self.segment.len().saturating_sub(self.delimiter.len() + 2);
        if tail_start > MAX_FIELD_BYTES {
            self.segment.drain(MAX_FIELD_BYTES..tail_start);
            self.segment.shrink_to_fit();
            // PHP drops a name's leading spaces, so the real name may be in the discarded bytes.
            if self.form_type == FormType::UrlEncoded
                && decode_component(&self.segment).starts_with(b" ")
            {
                return Err(BodyError::Malformed("URL encoding"));
            }
        }
        Ok(())
    }

    fn scan_chunk(&mut self, chunk: &[u8], fields: &mut [Field]) -> Result<(), BodyError> {
        let mut bytes = std::mem::take(&mut self.segment);
        let search_start = bytes.len().saturating_sub(self.delimiter.len() - 1);
        bytes.extend_from_slice(chunk);
        let mut start = 0;
        for offset in
            memmem::find_iter(bytes.get(search_start..).unwrap_or_default(), &self.delimiter)
        {
            let segment = bytes.get(start..search_start + offset).unwrap_or_default();
            self.scan_segment(segment, fields)?;
            self.is_in_preamble = false;
            start = search_start + offset + self.delimiter.len();
        }
        self.segment = bytes.split_off(start.min(bytes.len()));
        Ok(())
    }

    pub fn finish(mut self, last_chunk: &[u8], fields: &mut [Field]) -> Result<(), BodyError> {
        self.scan_chunk(last_chunk, fields)?;
        match self.form_type {
            FormType::Multipart if self.is_in_preamble || !self.segment.starts_with(b"--") => {
                Err(MALFORMED_MULTIPART)
            }
            _ => self.scan_segment(&self.segment, fields),
        }
    }

    fn scan_segment(&self, segment: &[u8], fields: &mut [Field]) -> Result<(), BodyError> {
        let is_too_long = segment.len() > MAX_FIELD_BYTES;
        if self.form_type == FormType::UrlEncoded {
            let (name, value) = split_pair(segment);
            let name = decode_component(name);
            let name = self.charset.decode(&name).unwrap_or_default();
            return record_field(fields, &name, is_too_long, &|| {
                Ok(self.charset.decode(&decode_component(value))?.into_owned())
            });
        }
        if self.is_in_preamble || segment.starts_with(b"--") {
            return if is_too_long {
                Err(MALFORMED_MULTIPART)
            } else {
                check_preamble_or_epilogue(segment)
            };
        }
        let part = parse_part(segment, self.charset)?;
        part.names.iter().try_for_each(|name| {
            record_field(fields, name, is_too_long, &|| match part.has_transfer_encoding {
                true => Err(BodyError::UnsupportedEncoding),
                false => Ok(part.charset.decode(part.content)?.into_owned()),
            })
        })
    }
}

fn record_field(
    fields: &mut [Field],
    name: &str,
    is_too_long: bool,
    decode_value: &dyn Fn() -> Result<String, BodyError>,
) -> Result<(), BodyError> {
    for Field { pointer, values } in fields {
        let Some(name_match) = values.match_name(name, &pointer.0) else { continue };
        let value = if name_match == NameMatch::Member {
            Value::Unreadable
        } else if is_too_long {
            Value::Oversized
        } else {
            Value::One(decode_value()?.into_bytes().into())
        };
        values.record(value, name_match == NameMatch::Literal);
    }
    Ok(())
}
