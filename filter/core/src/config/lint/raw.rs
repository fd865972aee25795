//! Reads the document as its author wrote it, before paths and names are normalized.

use serde_json::Value;

use crate::config::Invalid;

pub fn get_field<'v>(parent: &'v Value, field: &str) -> &'v Value {
    parent.get(field).unwrap_or(&Value::Null)
}

/// Returns the items of the list in `field`, which may be one item without brackets.
pub fn get_items<'v>(parent: &'v Value, field: &str) -> &'v [Value] {
    match get_field(parent, field) {
        Value::Null => &[],
        Value::Array(items) => items,
        item => std::slice::from_ref(item),
    }
}

/// Applies `find_fault`, which returns a message, to each string of the list in `field`.
pub fn lint_strings(
    parent: &Value,
    field: &str,
    find_fault: &dyn Fn(&str) -> Option<String>,
) -> Result<(), Invalid> {
    Invalid::each(field, get_items(parent, field), |item| {
        to_result(item.as_str().and_then(|text| find_fault(text.trim())))
    })
}

pub fn to_result(message: Option<String>) -> Result<(), Invalid> {
    message.map_or(Ok(()), |message| Err(Invalid::new(message)))
}

/// Returns `text` as a quoted YAML scalar.
pub fn quote_text(text: &str) -> String {
    match text.contains('\\') {
        true => format!("'{}'", text.replace('\'', "''")),
        false => Value::from(text).to_string(),
    }
}

/// Returns `items` as a YAML flow sequence.
pub fn quote_list<'t>(items: impl IntoIterator<Item = &'t str>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(quote_text)).join(", "))
}

/// Returns the message for `items` that were written as one comma-separated string.
pub fn suggest_list<'t>(items: impl IntoIterator<Item = &'t str>) -> String {
    let items = items.into_iter().map(str::trim).filter(|item| !item.is_empty());
    format!("this is one item, not several; write a list: {}", quote_list(items))
}
