//! Weir's metrics as docs/signals.md lists them, so that a test cannot read a metric that does not exist.

use std::collections::BTreeMap;
use std::sync::Mutex;

const SIGNALS_PAGE: &str = include_str!("../../../docs/signals.md");
/// It lists the values of the cache's `reason` label.
const CACHE_PAGE: &str = include_str!("../../../docs/cache.md");

/// Whether `pattern` can match a metric that the docs list. Envoy's own metrics are not checked.
pub fn is_documented(pattern: &str) -> bool {
    if !pattern.starts_with("wasmcustom") && !pattern.starts_with('*') {
        return true;
    }
    // Tests poll, and a search takes milliseconds.
    static RESULTS: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());
    *RESULTS.lock().unwrap().entry(pattern.to_owned()).or_insert_with(|| matches_any_row(pattern))
}

fn matches_any_row(pattern: &str) -> bool {
    SIGNALS_PAGE.lines().filter(|line| line.starts_with("| `weir_")).any(|row| {
        let mut cells = row.split('|').skip(1).map(list_code_spans);
        let (metrics, labels) = (cells.next().unwrap(), cells.next().unwrap());
        let prefixes = labels.fold(vec!["wasmcustom.weir.".to_owned()], |prefixes, label| {
            let values = list_label_values(label, pattern);
            let extend =
                |prefix| values.iter().map(move |value| format!("{prefix}{label}.{value}."));
            prefixes.iter().flat_map(extend).collect()
        });
        metrics.filter_map(|metric| metric.strip_prefix("weir_")).any(|metric| {
            prefixes.iter().any(|prefix| matches_glob(pattern, &format!("{prefix}{metric}")))
        })
    })
}

/// The values of `label` that `pattern` may name, and one for a wildcard to match.
fn list_label_values<'a>(label: &str, pattern: &'a str) -> Vec<&'a str> {
    let find_value = |segment: &'a str| match label {
        "limit" | "rule" | "shard" => Some(segment),
        _ => [SIGNALS_PAGE, CACHE_PAGE]
            .into_iter()
            .flat_map(|page| page.lines().flat_map(list_code_spans))
            .find(|word| matches_glob(segment, word)),
    };
    pattern.split('.').filter_map(find_value).chain(["any"]).collect()
}

fn list_code_spans(markdown: &str) -> impl Iterator<Item = &str> {
    markdown.split('`').skip(1).step_by(2)
}

/// Each `*` in `pattern` matches any text.
fn matches_glob(pattern: &str, text: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == text };
    text.strip_prefix(prefix).is_some_and(|text| {
        (0..=text.len()).filter_map(|index| text.get(index..)).any(|tail| matches_glob(rest, tail))
    })
}
