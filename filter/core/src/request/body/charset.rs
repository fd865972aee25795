//! Decodes a body's text.

use std::borrow::Cow;

use super::BodyError;
use super::media_type::list_parameters;

/// Name prefixes, without punctuation, of charsets in which ASCII text is itself.
const ASCII_SUPERSETS: [&str; 11] = [
    "iso8859",
    "latin",
    "windows125",
    "cp125",
    "koi8",
    "euc",
    "gb",
    "big5",
    "shiftjis",
    "sjis",
    "windows31j",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Charset {
    Utf8,
    Latin1,
    /// Only its ASCII text is readable.
    AsciiSuperset,
    /// UTF-16 or UTF-32, which only JSON can use.
    Wide,
    Unsupported,
}

impl Charset {
    /// Returns the charset that `content_type` declares, or `default`.
    pub fn from_content_type(content_type: &str, default: Self) -> Self {
        let mut charsets = list_parameters(content_type).filter_map(|(name, value)| {
            let suffix = name.strip_prefix("charset")?;
            Some(if suffix.is_empty() { Self::from_name(value) } else { Self::Unsupported })
        });
        let first = charsets.next().unwrap_or(default);
        if charsets.all(|other| other == first) { first } else { Self::Unsupported }
    }

    fn from_name(name: &str) -> Self {
        let name = name.to_ascii_lowercase().replace(|next: char| !next.is_alphanumeric(), "");
        match name.as_str() {
            "" | "utf8" | "utf8mb4" | "ascii" | "usascii" => Self::Utf8,
            "iso88591" | "latin1" => Self::Latin1,
            name if name.starts_with("utf16") || name.starts_with("utf32") => Self::Wide,
            name if ASCII_SUPERSETS.iter().any(|prefix| name.starts_with(prefix)) => {
                Self::AsciiSuperset
            }
            _ => Self::Unsupported,
        }
    }

    pub fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>, BodyError> {
        match self {
            // Many origins ignore the declaration, so valid UTF-8 is read as UTF-8.
            Self::Latin1 if str::from_utf8(bytes).is_err() => {
                Ok(bytes.iter().copied().map(char::from).collect())
            }
            Self::Utf8 | Self::Latin1 => Ok(String::from_utf8_lossy(bytes)),
            Self::AsciiSuperset if bytes.is_ascii() => Ok(String::from_utf8_lossy(bytes)),
            _ => Err(BodyError::UnsupportedCharset),
        }
    }
}

/// Decodes JSON that is in UTF-16 or UTF-32, which its byte order mark or its first NUL bytes show.
pub fn decode_wide_json(bytes: &[u8]) -> Option<String> {
    let decode_utf16 = |read_unit: fn([u8; 2]) -> u16| {
        let units = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(read_unit));
        String::from_utf16_lossy(&units)
    };
    let decode_utf32 = |read_unit: fn([u8; 4]) -> u32| {
        let characters = bytes.as_chunks().0.iter().copied().map(read_unit).map(char::from_u32);
        characters.map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    };
    Some(match bytes {
        [0, 0, ..] => decode_utf32(u32::from_be_bytes),
        [0xff, 0xfe, 0, 0, ..] | [_, 0, 0, 0, ..] => decode_utf32(u32::from_le_bytes),
        [0xfe, 0xff, ..] | [0, ..] => decode_utf16(u16::from_be_bytes),
        [0xff, 0xfe, ..] | [_, 0, ..] => decode_utf16(u16::from_le_bytes),
        _ => return None,
    })
}
