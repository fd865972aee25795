//! Byte ranges of a stored body (RFC 9110, section 14).

use std::ops::Range;

use super::fields::{members, number, split_once};

#[derive(Debug, PartialEq, Eq)]
pub enum Selection {
    Whole,
    Part(Range<usize>),
    Unsatisfiable,
}

/// What a `Range` header selects of a body. One that is malformed or names several ranges selects it all.
pub fn select(header: &[u8], length: usize) -> Selection {
    match single_range(header, length) {
        None => Selection::Whole,
        Some(range) if range.is_empty() => Selection::Unsatisfiable,
        Some(range) => Selection::Part(range),
    }
}

/// The length of the whole body, from a 206's `Content-Range`.
pub fn complete_length(content_range: &[u8]) -> Option<u64> {
    split_once(content_range, b'/').1.and_then(number)
}

fn single_range(header: &[u8], length: usize) -> Option<Range<usize>> {
    let (unit, ranges) = split_once(header, b'=');
    let mut ranges = members(ranges.filter(|_| unit.eq_ignore_ascii_case(b"bytes") && length > 0)?);
    let (first, last) = split_once(ranges.next().filter(|_| ranges.next().is_none())?, b'-');
    let clamp = |position: u64| usize::try_from(position).unwrap_or(usize::MAX).min(length);
    match (first, last?) {
        (b"", suffix) => Some(length - clamp(number(suffix)?)..length),
        (first, b"") => Some(clamp(number(first)?)..length),
        (first, last) => {
            let (first, last) = (number(first)?, number(last)?);
            (first <= last).then(|| clamp(first)..clamp(last.saturating_add(1)))
        }
    }
}
