//! Reads a call's body, which is one JSON object.

use std::fmt;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer};

use super::problem::{Kind, Problem};

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    // Serde would also take a list, as the fields in their order.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Kind::Invalid.because("expected a JSON object as the body"));
    }
    let mut json = serde_json::Deserializer::from_slice(body);
    let parsed = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        if error.inner().is_data() {
            Kind::Invalid.because(error)
        } else {
            Kind::Invalid.because(format_args!("the body is not JSON: {}", error.inner()))
        }
    })?;
    json.end()
        .map_err(|_| Kind::Invalid.because("expected one JSON object, and nothing after it"))?;
    Ok(parsed)
}

/// Text that is not empty, or an integer as it is spelled. Any other number may have lost its spelling.
pub struct Word(pub String);

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WordVisitor)
    }
}

impl AsRef<[u8]> for Word {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

struct WordVisitor;

impl de::Visitor<'_> for WordVisitor {
    type Value = Word;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("text in quotes, or an integer")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Word, E> {
        if text.is_empty() {
            return Err(E::custom("expected text that is not empty"));
        }
        Ok(Word(text.to_owned()))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Word, E> {
        Ok(Word(number.to_string()))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Word, E> {
        Ok(Word(number.to_string()))
    }
}
