//! Extracts parameters from a form or from JSON as it streams past.

use super::compression::list_codings;
use super::form::FormScanner;
use super::media_type::has_json_parameters;
use super::{BodyError, Field};
use crate::http::Headers;
use crate::json_scan::{Found, Scanner};
use crate::request::Value;

pub enum ParameterScanner {
    Form(FormScanner),
    /// One scanner for each field.
    Json(Vec<Scanner<'static>>),
}

impl ParameterScanner {
    /// Returns `None` unless the body is a form with no content coding.
    pub fn new_form(headers: &Headers) -> Option<Result<Self, BodyError>> {
        let scanner = FormScanner::new(headers).filter(|_| list_codings(headers).next().is_none());
        scanner.map(|scanner| scanner.map(Self::Form))
    }

    /// Returns `None` unless the body is JSON. As the origins do, it ignores the declared charset and coding.
    pub fn new_json(headers: &Headers, fields: &[Field]) -> Option<Self> {
        let scanners = fields.iter().map(|field| Scanner::new(field.pointer.0.clone().into()));
        has_json_parameters(headers).then(|| Self::Json(scanners.collect()))
    }

    pub fn feed(&mut self, chunk: &[u8], fields: &mut [Field]) -> Result<(), BodyError> {
        let scanners = match self {
            Self::Form(scanner) => return scanner.feed(chunk, fields),
            Self::Json(scanners) => scanners,
        };
        for (scanner, field) in scanners.iter_mut().zip(fields) {
            scanner.feed(chunk, &mut |found| {
                if let Found::Text(text) = found {
                    field.values.record(Value::One(text.into_bytes().into()), false);
                }
            });
        }
        Ok(())
    }

    pub fn finish(self, fields: &mut [Field]) -> Result<(), BodyError> {
        match self {
            Self::Form(scanner) => scanner.finish(b"", fields),
            Self::Json(_) => Ok(()),
        }
    }
}
