//! The syntax that header values share: lists, counts of seconds and dates (RFC 9110, section 5.6).

use std::time::Duration;

use jiff::{Timestamp, civil::DateTime, fmt::rfc2822::DateTimePrinter, tz::Offset};

use crate::http::Headers;

/// Larger counts of seconds mean this one. RFC 9111, section 1.2.2, requires at least 2^31.
const MOST_SECONDS: u64 = 1 << 32;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// What follows the weekday in each date format. Capitals stand for digits, but `N` for the month's name.
const DATE_FORMATS: [&str; 4] = [
    ", DD NNN YYYY HH:MM:SS gmt",
    ", DD-NNN-YY HH:MM:SS gmt",
    " NNN DD HH:MM:SS YYYY",
    " NNN  D HH:MM:SS YYYY",
];

/// The members of a comma-separated list. Commas inside quotes are text.
pub fn members(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut quoted, mut escaped) = (false, false);
    value
        .split(move |&byte| {
            let is_text = std::mem::take(&mut escaped);
            match byte {
                b'\\' if quoted && !is_text => escaped = true,
                b'"' if !is_text => quoted = !quoted,
                _ => {}
            }
            byte == b',' && !quoted
        })
        .map(<[u8]>::trim_ascii)
        .filter(|member| !member.is_empty())
}

/// The members of every line of the header `name`.
pub fn list<'a>(headers: &'a Headers, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    headers.all(name).flat_map(members)
}

/// Every line of the header `name` as one value, or `None` if there is none.
pub fn joined(headers: &Headers, name: &str) -> Option<Vec<u8>> {
    let lines: Vec<_> = headers.all(name).collect();
    (!lines.is_empty()).then(|| lines.join(&b','))
}

/// The text before the first `separator`, and the text after it if there is one.
pub fn split_once(text: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    let mut parts = text.splitn(2, |&byte| byte == separator);
    (parts.next().unwrap_or_default(), parts.next())
}

pub fn unquoted(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(text)
}

pub fn starts_with_any_case(value: &[u8], prefix: &str) -> bool {
    value.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

/// A run of digits. A number too large to hold becomes the largest.
pub fn number(digits: &[u8]) -> Option<u64> {
    let push = |sum: u64, digit: &u8| {
        digit
            .is_ascii_digit()
            .then(|| sum.saturating_mul(10).saturating_add(u64::from(digit - b'0')))
    };
    digits.iter().try_fold(0, push).filter(|_| !digits.is_empty())
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count.min(MOST_SECONDS))
}

pub fn status(headers: &Headers) -> Option<u16> {
    headers.get(":status").and_then(number)?.try_into().ok()
}

pub fn content_length(headers: &Headers) -> Option<u64> {
    headers.get("content-length").and_then(number)
}

/// The header `name` as seconds since 1970, if it is there once and is a date.
pub fn date_of(headers: &Headers, name: &str) -> Option<i64> {
    let mut lines = headers.all(name);
    lines.next().filter(|_| lines.next().is_none()).and_then(parse_date)
}

/// Reads the three formats of an HTTP date. As RFC 9111 asks, case is ignored; so is a wrong weekday.
pub fn parse_date(text: &[u8]) -> Option<i64> {
    let text = text.trim_ascii();
    let weekday = text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let text = text.get(weekday..).filter(|_| weekday >= 3)?;
    let format = DATE_FORMATS.into_iter().find(|format| {
        let fits = |(wanted, found): (u8, &u8)| match wanted {
            b'N' => found.is_ascii_alphabetic(),
            b'A'..=b'Z' => found.is_ascii_digit(),
            _ => wanted.eq_ignore_ascii_case(found),
        };
        format.len() == text.len() && format.bytes().zip(text).all(fits)
    })?;
    let part = |letter: char| text.get(format.find(letter)?..=format.rfind(letter)?);
    let small = |letter: char| i8::try_from(number(part(letter)?)?).ok();

    let month = part('N')?;
    let (_, month) =
        MONTHS.iter().zip(1..).find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(month))?;
    let year = match (part('Y')?.len(), i16::try_from(number(part('Y')?)?).ok()?) {
        (2, year @ ..70) => year + 2000,
        (2, year) => year + 1900,
        // The last days of 9999 are beyond a timestamp, and as good as never either way.
        (_, year) => year.min(9996),
    };
    let time =
        DateTime::new(year, month, small('D')?, small('H')?, small('M')?, small('S')?.min(59), 0)
            .ok()?;
    Some(Offset::UTC.to_timestamp(time).ok()?.as_second())
}

pub fn format_date(seconds: i64) -> Option<String> {
    DateTimePrinter::new().timestamp_to_rfc9110_string(&Timestamp::from_second(seconds).ok()?).ok()
}
