//! YAML and JSON files in, YAML out.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use serde_saphyr::{Error, MergeKeyPolicy, Options, UserMessageFormatter};

use crate::positions::PositionTree;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Reads a file, or standard input for `-`.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).context("cannot be opened")?)
    };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).context("cannot be read")?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "is larger than {} MiB", MAX_FILE_BYTES >> 20);
    Ok(bytes)
}

/// Returns the document in the file at `path`, and the file's bytes. An error names the file.
pub fn load(path: &Path) -> Result<(Value, Vec<u8>)> {
    let loaded = read(path).and_then(|bytes| Ok((parse(&bytes)?, bytes)));
    loaded.with_context(|| path.display().to_string())
}

/// Parses YAML 1.2, and so JSON, with anchors and merge keys resolved. `off` and `007` are text.
pub fn parse(bytes: &[u8]) -> Result<Value> {
    parse_with(bytes, build_yaml_1_2_options())
}

fn build_yaml_1_2_options() -> Options {
    serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true }
}

/// Returns the positions of the nodes that [`parse`] returns; none if `bytes` is not valid.
pub fn parse_positions(mut bytes: &[u8]) -> PositionTree {
    let options = allow_repeated_aliases(build_yaml_1_2_options());
    let mut documents = serde_saphyr::read_with_options(&mut bytes, options).map_while(Result::ok);
    documents.next().unwrap_or_default()
}

/// An anchor may be used any number of times. The caps on expanded nodes and bytes still bound the result.
fn allow_repeated_aliases(mut options: Options) -> Options {
    if let Some(budget) = &mut options.budget {
        budget.enforce_alias_anchor_ratio = false;
        budget.max_aliases = budget.max_nodes;
        budget.max_merge_keys = budget.max_nodes;
    }
    options
}

/// Parses as Envoy does: `off` and `no` are booleans, and `<<` merges nothing.
pub fn parse_as_envoy(bytes: &[u8]) -> Result<Value> {
    parse_with(bytes, serde_saphyr::options! { merge_keys: MergeKeyPolicy::Error })
}

/// A stray `---` makes an empty document, which does not count.
fn parse_with(bytes: &[u8], options: Options) -> Result<Value> {
    let mut reader = bytes;
    let documents =
        serde_saphyr::read_with_options::<_, Value>(&mut reader, allow_repeated_aliases(options));
    let documents = documents.map(|read| read.map_err(|error| explain(&error, bytes)));
    let mut documents = documents.filter(|document| !matches!(document, Ok(Value::Null)));
    let first = documents.next().context("is empty; expected `limits`, `cache` or both")??;
    let has_more = documents.next().transpose()?.is_some();
    ensure!(
        !has_more,
        "holds several YAML documents; expected Weir's configuration or an Envoy file, alone"
    );
    Ok(first)
}

fn explain(error: &Error, bytes: &[u8]) -> anyhow::Error {
    let remedy = match error.without_snippet() {
        Error::MergeKeyNotAllowed { .. } => {
            "; Envoy does not read merge keys, so write the fields out"
        }
        Error::DuplicateMappingKey { .. } => "; keep one of the two",
        Error::UnknownAnchor { .. } => {
            "; define the anchor above, or quote a value that starts with *"
        }
        // The bytes are already in memory, so only decoding can fail.
        Error::IOError { .. } => return anyhow!("is not UTF-8 text; save it as UTF-8"),
        _ => &invisible_cause(bytes).unwrap_or_default(),
    };
    anyhow!("{}{remedy}", error.without_snippet().render_with_formatter(&UserMessageFormatter))
}

/// The parser reads these as text, and stumbles only on a later line.
fn invisible_cause(bytes: &[u8]) -> Option<String> {
    String::from_utf8_lossy(bytes).lines().zip(1..).find_map(|(line, number)| {
        if line.trim_start().starts_with("//") {
            Some(format!("; line {number} starts with //, but a comment starts with #"))
        } else {
            line.contains('\u{a0}').then(|| {
                format!("; line {number} has a no-break space, which YAML takes for a letter")
            })
        }
    })
}

/// Writes YAML that means the same to Envoy's YAML 1.1 reader.
pub fn write(value: &Value) -> Result<String> {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    Ok(serde_saphyr::to_string_with_options(value, options)?)
}

/// As [`write`], with text of several lines as a block, which is how manifests embed a file.
pub fn write_manifest(value: &Value) -> Result<String> {
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    Ok(serde_saphyr::to_string_with_options(value, options)?)
}
