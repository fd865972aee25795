//! Errors and warnings about a file, printed as `FILE:LINE:COLUMN: TEXT`.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, ensure};
use weir_core::config::{ConfigError, Step};

use crate::positions::{Position, PositionTree};
use crate::yaml;

pub struct Diagnostic {
    pub error: ConfigError,
    /// Whether the field's key is at fault, and not its value.
    pub is_about_key: bool,
    /// The path in the file of the document that `error` is about; empty if that is the file itself.
    pub document_path: Vec<Step>,
    /// That document's text, if the file holds it in a string.
    pub embedded_text: Option<std::rc::Rc<str>>,
}

impl From<ConfigError> for Diagnostic {
    fn from(error: ConfigError) -> Self {
        Self { error, is_about_key: false, document_path: Vec::new(), embedded_text: None }
    }
}

/// Prints `warnings`, and fails with all `errors` if there are any. `bytes` is the content of `file`.
pub fn report_diagnostics(
    file: &Path,
    bytes: &[u8],
    errors: &[Diagnostic],
    warnings: &[Diagnostic],
) -> Result<()> {
    if errors.is_empty() && warnings.is_empty() {
        return Ok(());
    }
    let text = String::from_utf8_lossy(bytes);
    let mut locator = Locator {
        tree: yaml::parse_positions(bytes),
        lines: text.lines().collect(),
        embedded_documents: HashMap::new(),
    };
    for warning in locator.format_diagnostics(file, warnings) {
        eprintln!("warning: {warning}");
    }
    ensure!(errors.is_empty(), "{}", locator.format_diagnostics(file, errors).join("\nerror: "));
    Ok(())
}

struct Locator<'a> {
    tree: PositionTree,
    lines: Vec<&'a str>,
    embedded_documents: HashMap<Vec<Step>, EmbeddedDocument>,
}

struct EmbeddedDocument {
    tree: PositionTree,
    /// Where each of its lines starts in the file, unless escapes or folding have changed the line.
    line_starts: Vec<Option<Position>>,
}

impl Locator<'_> {
    /// In the file's order. A fault in an anchor, or in a listener that several gateways share, appears once.
    fn format_diagnostics(&mut self, file: &Path, diagnostics: &[Diagnostic]) -> Vec<String> {
        let mut located = Vec::from_iter(
            diagnostics.iter().map(|diagnostic| (self.locate(diagnostic), diagnostic)),
        );
        located.sort_by_key(|(position, _)| *position);
        let mut seen = HashSet::new();
        located.retain(|(position, Diagnostic { error, embedded_text, .. })| {
            // Faults in an escaped string share its position.
            let path = if embedded_text.is_some() {
                &error.steps[..]
            } else {
                &error.steps[error.steps.len().saturating_sub(1)..]
            };
            seen.insert((*position, path, &error.message))
        });
        let lines = located.into_iter().map(|(Position { line, column }, diagnostic)| {
            format!("{}:{line}:{column}: {}", file.display(), diagnostic.error)
        });
        lines.collect()
    }

    fn locate(&mut self, diagnostic: &Diagnostic) -> Position {
        let Diagnostic { error, is_about_key, document_path, embedded_text } = diagnostic;
        let Some(text) = embedded_text else {
            return self
                .tree
                .find_position(&[&document_path[..], &error.steps].concat(), *is_about_key);
        };
        let string_start = self.tree.find_position(document_path, false);
        let document = self.embedded_documents.entry(document_path.clone()).or_insert_with(|| {
            EmbeddedDocument {
                tree: yaml::parse_positions(text.as_bytes()),
                line_starts: find_line_starts(&self.lines, string_start, text),
            }
        });
        let inner = document.tree.find_position(&error.steps, *is_about_key);
        let line_start = document.line_starts.get(inner.line.saturating_sub(1)).copied().flatten();
        line_start.map_or(string_start, |start| Position {
            line: start.line,
            column: start.column + inner.column - 1,
        })
    }
}

/// Finds each line of `text`, the value of the string at `string_start`, among `file_lines`.
fn find_line_starts(
    file_lines: &[&str],
    string_start: Position,
    text: &str,
) -> Vec<Option<Position>> {
    let find_line = |line: usize, content: &str| {
        let (indentation, _) = file_lines.get(line.checked_sub(1)?)?.split_once(content)?;
        Some(Position { line, column: indentation.chars().count() + 1 })
    };
    // A block scalar's text starts on the line after its `|`.
    let first_content = text.lines().next().unwrap_or_default();
    let first_line =
        string_start.line + usize::from(find_line(string_start.line, first_content).is_none());
    (first_line..).zip(text.lines()).map(|(line, content)| find_line(line, content)).collect()
}
