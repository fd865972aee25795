//! The API's answers as a person reads them.

use serde_json::Value;

/// Clients choose parts of URLs and subjects, which must not drive the terminal.
pub fn printable(text: &str) -> String {
    let escape = |letter: char| match letter.is_control() {
        true => letter.escape_default().to_string(),
        false => letter.to_string(),
    };
    text.chars().map(escape).collect()
}

pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => printable(text),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.to_owned(),
        other => other.to_string(),
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Whole seconds, such as `14m 59s`.
pub fn seconds(value: &Value) -> String {
    let span = value.as_u64().map(std::time::Duration::from_secs);
    span.map_or_else(|| cell(value), |span| humantime::format_duration(span).to_string())
}

/// Aligned columns. The rows are all of one length.
fn table(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(width));
    let line = |row: &Vec<String>| {
        let padded: String =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", padded.trim_end())
    };
    rows.iter().map(line).collect()
}

/// A heading, and how to get the column's cell from an item.
pub type Column = (&'static str, fn(&Value) -> String);

pub fn list(items: &[Value], columns: &[Column]) -> String {
    let headings = columns.iter().map(|(heading, _)| heading.to_uppercase()).collect();
    let rows = items.iter().map(|item| columns.iter().map(|(_, cell)| cell(item)).collect());
    table(&Vec::from_iter(std::iter::once(headings).chain(rows)))
}
