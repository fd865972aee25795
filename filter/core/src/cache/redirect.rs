//! Gives a redirect back the query parameters that `ignore_query` kept from the origin.

use super::rfc::fields::split_once;
use super::url::resolve;

pub fn is_redirect(status: u16) -> bool {
    matches!(status, 301..=303 | 307 | 308)
}

/// Returns `location` with the parameters that are in `received_target` and not in `forwarded_target`, if it gains any.
///
/// A redirect to another host gains them only if the origin passed on the query that it got: a signed URL must not change.
pub fn restore_parameters(
    location: &[u8],
    authority: &[u8],
    received_target: &[u8],
    forwarded_target: &[u8],
) -> Option<Vec<u8>> {
    let (reference, fragment) = split_once(location, b'#');
    let (forwarded, present) = (list_parameters(forwarded_target), list_parameters(reference));
    let (new_authority, _) = resolve(reference, authority, forwarded_target)?;
    if !new_authority.eq_ignore_ascii_case(authority) && present != forwarded {
        return None;
    }
    let mut ignored = list_parameters(received_target);
    // An ignored name is in no forwarded parameter.
    let taken_names: foldhash::HashSet<_> =
        forwarded.iter().chain(&present).map(|parameter| get_name(parameter)).collect();
    ignored.retain(|parameter| !taken_names.contains(get_name(parameter)));
    if ignored.is_empty() {
        return None;
    }
    let mut restored =
        [split_once(reference, b'?').0, &[present, ignored].concat().join(&b'&')].join(&b'?');
    restored.extend(fragment.into_iter().flat_map(|fragment| [b"#", fragment].concat()));
    Some(restored)
}

fn list_parameters(target: &[u8]) -> Vec<&[u8]> {
    let query = split_once(target, b'?').1.unwrap_or_default();
    query.split(|byte| *byte == b'&').filter(|parameter| !parameter.is_empty()).collect()
}

fn get_name(parameter: &[u8]) -> &[u8] {
    split_once(parameter, b'=').0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn a_redirect_regains_ignored_parameters_unless_it_is_another_hosts_own_url() {
        for (location, expected) in [
            ("/new?page=2", Some("/new?page=2&utm_a=1&utm_b")),
            ("new#top", Some("new?utm_a=1&utm_b#top")),
            ("/new?utm_a=site", Some("/new?utm_a=site&utm_b")),
            ("https://www.a.test/old?page=2", Some("https://www.a.test/old?page=2&utm_a=1&utm_b")),
            ("https://files.test/x?signature=1", None),
            ("mailto:a@a.test", None),
        ] {
            let restored = restore_parameters(
                location.as_bytes(),
                b"a.test",
                b"/old?utm_a=1&page=2&utm_b",
                b"/old?page=2",
            );
            assert_eq!(restored.as_deref(), expected.map(str::as_bytes), "{location}");
        }
    }
}
