//! One spelling for the many that an origin may read as the same path.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

pub(super) const STAYS_ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'?').add(b'#');

/// Decodes escapes, drops `;parameters`, merges slashes (and backslashes) and resolves dot segments.
/// The result is ASCII.
pub fn normalise(path: &[u8]) -> Cow<'_, str> {
    if let Some(plain) = str::from_utf8(path).ok().filter(|_| is_plain(path)) {
        return Cow::Borrowed(plain);
    }
    let decoded: Cow<[u8]> = percent_decode(path).into();
    let mut segments = Vec::new();
    let mut names_a_directory = false;
    for segment in decoded.split(|byte| matches!(byte, b'/' | b'\\')) {
        let segment = segment.split(|byte| *byte == b';').next().unwrap_or_default();
        names_a_directory = matches!(segment, b"" | b"." | b"..");
        if segment == b".." {
            segments.pop();
        } else if !names_a_directory {
            segments.push(segment);
        }
    }
    let mut normal = String::with_capacity(path.len() + 1);
    for segment in segments {
        normal.push('/');
        normal.extend(percent_encode(segment, STAYS_ENCODED));
    }
    if names_a_directory {
        normal.push('/');
    }
    Cow::Owned(normal)
}

fn is_plain(path: &[u8]) -> bool {
    let mut after_slash = false;
    path.first() == Some(&b'/')
        && path.iter().all(|&byte| {
            let suspect = after_slash && matches!(byte, b'/' | b'.');
            after_slash = byte == b'/';
            byte.is_ascii_graphic()
                && !suspect
                && !matches!(byte, b'%' | b'\\' | b';' | b'?' | b'#')
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn every_spelling_of_a_path_has_one_normal_form() {
        for (raw, normal) in [
            ("/login", "/login"),
            ("//login", "/login"),
            ("/a/../login", "/login"),
            ("/a/%2e%2E/./login", "/login"),
            ("/a/..;x/login;v=1", "/login"),
            ("/a%2f..%5clogin", "/login"),
            ("/../../%6cogin", "/login"),
            ("/a/b/..", "/a/"),
            ("/a//", "/a/"),
            ("/.well-known/x", "/.well-known/x"),
            ("/café x", "/caf%C3%A9%20x"),
            ("/caf%c3%a9%20x", "/caf%C3%A9%20x"),
            ("/100%", "/100%25"),
            ("", "/"),
        ] {
            assert_eq!(normalise(raw.as_bytes()), normal, "{raw}");
            assert_eq!(normalise(normal.as_bytes()), normal, "{normal} again");
        }
    }
}
