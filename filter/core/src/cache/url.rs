//! What a purge or a write names: a host, a path and a query.

use percent_encoding::percent_decode;

use super::rfc::fields::split_once;
use crate::config::cache::NamePattern;
use crate::http::path;

/// 128 bits of BLAKE3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest([u8; 16]);

impl Digest {
    pub fn of(text: &[u8]) -> Self {
        Self(blake3::hash(text).as_bytes().first_chunk().copied().unwrap_or_default())
    }

    pub fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }
}

/// The same for every scheme, port and escaping, so that one purge covers them all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Url(Vec<u8>);

impl Url {
    pub fn new(host: &str, target: &[u8]) -> Self {
        let mut url = Vec::with_capacity(host.len() + target.len());
        url.extend_from_slice(host.as_bytes());
        url.extend(percent_decode(target));
        Self(url)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Splits `scheme://authority/path?query#fragment` into its authority and its target.
pub fn split_absolute(url: &[u8]) -> Option<(&[u8], Vec<u8>)> {
    let (scheme, rest) = split_once(split_once(url, b'#').0, b':');
    let is_http = scheme.eq_ignore_ascii_case(b"http") || scheme.eq_ignore_ascii_case(b"https");
    let rest = rest.filter(|_| is_http)?.strip_prefix(b"//")?;
    let end = rest.iter().position(|byte| matches!(byte, b'/' | b'?')).unwrap_or(rest.len());
    let (authority, target) = rest.split_at_checked(end)?;
    let slash: &[u8] = if target.starts_with(b"/") { b"" } else { b"/" };
    (!authority.is_empty() && !authority.contains(&b'@'))
        .then(|| (authority, [slash, target].concat()))
}

/// The authority and target that a `Location` means, in the response to a request for `base`.
pub fn resolve<'a>(
    reference: &'a [u8],
    authority: &'a [u8],
    base: &[u8],
) -> Option<(&'a [u8], Vec<u8>)> {
    let reference = split_once(reference.trim_ascii(), b'#').0;
    let (path, query) = split_once(reference, b'?');
    let base = split_once(base, b'?').0;
    let mut target = match path {
        [b'/', b'/', rest @ ..] => {
            let (authority, path) = split_once(rest, b'/');
            let start = reference.get(2 + authority.len()..)?;
            return Some((
                authority,
                if path.is_some() { start.to_vec() } else { [b"/", start].concat() },
            ));
        }
        [b'/', ..] => path.to_vec(),
        [] => base.to_vec(),
        _ if split_once(path, b'/').0.contains(&b':') => return split_absolute(reference),
        _ => [base.get(..=base.iter().rposition(|byte| *byte == b'/')?)?, path].concat(),
    };
    target = unambiguous(&target);
    target.extend(query.into_iter().flat_map(|query| [b"?", query].concat()));
    Some((authority, target))
}

/// The path that an origin would most likely take this one for.
pub fn unambiguous(path: &[u8]) -> Vec<u8> {
    if is_ambiguous(path) { path::normalise(path).as_bytes().to_vec() } else { path.to_vec() }
}

/// Whether an origin could take the path for another than the one that the rule was matched against.
pub fn is_ambiguous(path: &[u8]) -> bool {
    let decodes_to_separator =
        |escape: &[u8]| escape.eq_ignore_ascii_case(b"%2f") || escape.eq_ignore_ascii_case(b"%5c");
    let is_dots = |segment: &[u8]| {
        matches!(segment.first(), Some(b'.' | b'%')) && {
            let decoded: Vec<u8> = percent_decode(segment).collect();
            matches!(split_once(&decoded, b';').0, b"." | b"..")
        }
    };
    !path.starts_with(b"/")
        || path.windows(2).any(|pair| pair == b"//")
        || path.contains(&b'\\')
        || (path.contains(&b'%') && path.windows(3).any(decodes_to_separator))
        || path.split(|byte| *byte == b'/').any(is_dots)
}

/// The target without the ignored parameters, or `None` if it has none.
pub fn without_parameters(target: &[u8], ignored: &[NamePattern]) -> Option<Vec<u8>> {
    if ignored.is_empty() {
        return None;
    }
    let (path, query) = split_once(target, b'?');
    let (dropped, kept): (Vec<_>, Vec<_>) =
        query?.split(|byte| *byte == b'&').partition(|parameter| {
            ignored.iter().any(|pattern| pattern.matches(split_once(parameter, b'=').0))
        });
    let mark: &[u8] = if kept.is_empty() { b"" } else { b"?" };
    (!dropped.is_empty()).then(|| [path, mark, &kept.join(&b'&')].concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn a_location_is_resolved_against_the_request() {
        for (reference, expected) in [
            ("/x?q#f", Some("a/x?q")),
            ("7", Some("a/items/7")),
            ("../up/./7?x=../y", Some("a/up/7?x=../y")),
            ("?page=2", Some("a/items/new?page=2")),
            ("HTTPS://b:8443?q", Some("b:8443/?q")),
            ("//b/x", Some("b/x")),
            ("//b", Some("b/")),
            ("mailto:x@y", None),
        ] {
            let resolved = resolve(reference.as_bytes(), b"a", b"/items/new?old");
            let resolved = resolved.map(|(authority, target)| [authority, &target].concat());
            assert_eq!(resolved.as_deref(), expected.map(str::as_bytes), "{reference}");
        }
    }
}
