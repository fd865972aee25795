//! An ordered list of header fields.

use std::fmt;

/// Fields with lower-case names, pseudo-headers included.
///
/// They are kept as proxy-wasm sends them, so they cross to and from the host without conversion:
/// a count, each field's two lengths, then each name and value with a NUL after it.
#[derive(Clone, PartialEq, Eq)]
pub struct Headers(Vec<u8>);

impl Default for Headers {
    fn default() -> Self {
        Self::with_capacity(128)
    }
}

impl Headers {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut wire = Vec::with_capacity(bytes + 4);
        wire.extend_from_slice(&[0; 4]);
        Self(wire)
    }

    /// `None` unless `wire` is exactly a list of fields.
    pub fn from_wire(wire: Vec<u8>) -> Option<Self> {
        let (count, rest) = wire.split_first_chunk()?;
        let count = u32::from_le_bytes(*count) as usize;
        let (lengths, text) = rest.split_at_checked(count.checked_mul(8)?)?;
        // Each name and value has a NUL after it.
        let sizes =
            lengths.as_chunks().0.iter().map(|length| u64::from(u32::from_le_bytes(*length)) + 1);
        (sizes.sum::<u64>() == text.len() as u64).then_some(Self(wire))
    }

    pub fn as_wire(&self) -> &[u8] {
        &self.0
    }

    pub fn len(&self) -> usize {
        self.0.first_chunk().map_or(0, |count| u32::from_le_bytes(*count) as usize)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let after_count = self.0.get(4..).unwrap_or_default();
        let (lengths, text) =
            after_count.split_at_checked(self.len().saturating_mul(8)).unwrap_or_default();
        Fields { lengths: lengths.as_chunks().0.iter(), text }
    }

    /// The first value of `name`.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.iter().find_map(|(field, value)| (field == name.as_bytes()).then_some(value))
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.iter().filter_map(move |(field, value)| (field == name.as_bytes()).then_some(value))
    }

    /// The first value of `name`, if it is a number.
    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        str::from_utf8(self.get(name)?).ok()?.parse().ok()
    }

    /// Whether `Content-Type` starts with `prefix`, in any case.
    pub fn has_content_type(&self, prefix: &str) -> bool {
        let start = self.get("content-type").and_then(|value| value.get(..prefix.len()));
        start.is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
    }

    /// Whether the body has no content coding.
    pub fn is_identity_encoded(&self) -> bool {
        self.get("content-encoding").is_none_or(|coding| coding.eq_ignore_ascii_case(b"identity"))
    }

    pub fn push(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (name, value, count) = (name.as_ref(), value.as_ref(), self.len());
        let lengths = name.len() as u64 | (value.len() as u64) << 32;
        self.0.reserve(name.len() + value.len() + 10);
        self.0.splice(4 + count * 8..4 + count * 8, lengths.to_le_bytes());
        for text in [name, value] {
            self.0.extend_from_slice(text);
            self.0.push(0);
        }
        if let Some(stored) = self.0.first_chunk_mut() {
            *stored = (count as u32 + 1).to_le_bytes();
        }
    }
}

struct Fields<'a> {
    lengths: std::slice::Iter<'a, [u8; 8]>,
    text: &'a [u8],
}

impl<'a> Iterator for Fields<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let lengths = u64::from_le_bytes(*self.lengths.next()?);
        let (name, rest) = self.text.split_at_checked(lengths as u32 as usize)?;
        let (value, rest) = rest.get(1..)?.split_at_checked((lengths >> 32) as usize)?;
        self.text = rest.get(1..)?;
        Some((name, value))
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> Extend<(N, V)> for Headers {
    fn extend<I: IntoIterator<Item = (N, V)>>(&mut self, fields: I) {
        for (name, value) in fields {
            self.push(name, value);
        }
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(fields: I) -> Self {
        let mut headers = Self::default();
        headers.extend(fields);
        headers
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let text = String::from_utf8_lossy;
        formatter
            .debug_map()
            .entries(self.iter().map(|(name, value)| (text(name), text(value))))
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn fields_keep_their_order_and_repeats_through_the_wire_format() {
        let headers = Headers::from_iter([("a", "1"), ("bb", ""), ("a", "3")]);
        let read = Headers::from_wire(headers.as_wire().to_vec()).unwrap();
        assert_eq!(read.all("a").collect::<Vec<_>>(), [b"1", b"3"]);
        assert_eq!(read.get("bb"), Some(&b""[..]));
        assert_eq!(read.get("c"), None);
    }

    #[test]
    fn a_cut_or_overstated_list_is_refused() {
        let wire = Headers::from_iter([("name", "value")]).as_wire().to_vec();
        for length in 0..wire.len() {
            assert_eq!(Headers::from_wire(wire[..length].to_vec()), None);
        }
        assert_eq!(Headers::from_wire(vec![255; 12]), None);
    }
}
