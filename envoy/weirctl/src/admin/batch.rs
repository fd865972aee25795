//! Lists from files, cut into calls that the API takes.

use std::fs::File;
use std::io::{Read, stdin};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use weir_core::admin::MAX_BODY;

const MAX_LIST_BYTES: u64 = 1 << 30;

/// A file, or standard input for `-`.
pub fn read_lines(path: &Path) -> Result<Vec<String>> {
    let read = || -> Result<_> {
        match path.to_str() {
            Some("-") => lines(stdin()),
            _ => lines(File::open(path).context("cannot be opened")?),
        }
    };
    read().with_context(|| path.display().to_string())
}

/// One item a line. Blank lines, space around an item and byte order marks do not count.
pub fn lines(source: impl Read) -> Result<Vec<String>> {
    let mut bytes = Vec::new();
    source.take(MAX_LIST_BYTES + 1).read_to_end(&mut bytes).context("cannot be read")?;
    ensure!(bytes.len() as u64 <= MAX_LIST_BYTES, "is larger than 1 GiB");
    // UTF-16 without a byte order mark is valid UTF-8.
    let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    let lines = text.context("is not UTF-8 text; save it as UTF-8")?.split(['\r', '\n']);
    let items = lines.map(|line| line.trim_start_matches('\u{feff}').trim());
    Ok(items.filter(|item| !item.is_empty()).map(str::to_owned).collect())
}

/// Runs of at most `max_items` whose JSON leaves room in a body for the call's other fields.
pub fn batches(mut items: &[String], max_items: usize) -> impl Iterator<Item = &[String]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = items.iter().take(max_items).take_while(|item| {
            bytes += json!(item).to_string().len() + 1;
            bytes <= MAX_BODY - 1024
        });
        // An item that fits no call goes alone, for the API to refuse.
        let count = fitting.count().max(1);
        items.split_off(..count)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_means_the_same_however_it_was_saved() {
        for text in ["a\nb c", "\u{feff}a\r\n\r\n b c\t\r\n", "a\rb c\r"] {
            assert_eq!(lines(text.as_bytes()).unwrap(), ["a", "b c"]);
        }
        for utf16 in [&b"\xff\xfea\0"[..], b"a\0\n\0"] {
            assert!(lines(utf16).unwrap_err().to_string().contains("UTF-8"));
        }
    }

    #[test]
    fn a_batch_ends_at_its_count_or_its_size() {
        let sizes = |items: &[String]| Vec::from_iter(batches(items, 3).map(<[_]>::len));
        assert_eq!(sizes(&vec!["a".into(); 7]), [3, 3, 1]);
        assert_eq!(sizes(&vec!["\"".repeat(MAX_BODY / 5); 3]), [2, 1]);
        assert_eq!(sizes(&vec!["a".repeat(MAX_BODY); 2]), [1, 1]);
        assert_eq!(sizes(&[]), [0; 0]);
    }
}
