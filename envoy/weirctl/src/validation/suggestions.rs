//! Candidates for what the author meant by a field name or a value that is invalid.

use serde_json::Value;
use weir_core::config::suggest_path_pattern;

/// A longer text is not a misspelled keyword, and edit distance is quadratic in its length.
const MAX_WORD_BYTES: usize = 64;

/// Returns the words that `message` lists after "expected" and that resemble `word`, nearest first.
pub fn list_similar_words<'m>(word: &str, message: &'m str) -> Vec<&'m str> {
    let expected = message.rsplit_once("expected").map_or("", |(_, expected)| expected);
    let candidates = expected.split(|next: char| !next.is_ascii_alphanumeric() && next != '_');
    let mut scored = Vec::from_iter(
        candidates.filter_map(|candidate| Some((measure_distance(word, candidate)?, candidate))),
    );
    scored.sort_by_key(|(distance, _)| *distance);
    scored.into_iter().map(|(_, candidate)| candidate).collect()
}

/// Returns `None` if the two are too different. Case and separators do not count.
fn measure_distance(word: &str, candidate: &str) -> Option<usize> {
    if word.len() > MAX_WORD_BYTES || candidate.len() < 2 {
        return None;
    }
    let normalize = |text: &str| text.to_lowercase().replace(['_', '-', ' '], "");
    let (word, whole) = (normalize(word), normalize(candidate));
    let distance = strsim::damerau_levenshtein(&word, &whole);
    let is_part =
        candidate.split('_').any(|part| part == word) || word.len() > 2 && whole.starts_with(&word);
    let max_distance = (word.len().max(whole.len()) / 3).clamp(1, 3);
    (distance <= max_distance).then_some(distance).or(is_part.then_some(MAX_WORD_BYTES))
}

/// Returns values that may have been meant by `value`, which was refused with `message`.
pub fn list_value_candidates(value: &Value, message: &str) -> Vec<Value> {
    match value {
        Value::String(text) => {
            let mut candidates =
                Vec::from_iter(list_text_candidates(text, message).map(Value::from));
            if message.contains("starts with `/`")
                && text.starts_with(char::is_alphanumeric)
                && !text.contains(':')
            {
                candidates.push(format!("/{text}").into());
            }
            let items = text.split([',', '|', ' ']).filter(|item| !item.is_empty());
            candidates
                .extend(Some(Value::from_iter(items)).filter(|_| text.contains([',', '|', ' '])));
            candidates
        }
        // YAML reads `header: x-api-key` as a mapping.
        Value::Object(fields) if fields.len() == 1 => {
            let texts =
                fields.iter().filter_map(|(key, field)| Some(format!("{key}:{}", field.as_str()?)));
            texts.map(Value::from).chain([Value::from_iter([value.clone()])]).collect()
        }
        Value::Object(_) => vec![Value::from_iter([value.clone()])],
        _ => Vec::new(),
    }
}

/// Corrects a keyword, or the part of a source before its colon.
pub fn list_text_candidates(text: &str, message: &str) -> impl Iterator<Item = String> {
    let (word, rest) = text.split_at(text.find(':').unwrap_or(text.len()));
    list_similar_words(word, message).into_iter().map(move |word| format!("{word}{rest}"))
}

/// Returns the field and value that mean what the refused path `value` in `field` looks like.
pub fn suggest_path_field(field: &str, value: &Value) -> Option<String> {
    let text = value
        .as_str()
        .filter(|_| matches!(field, "path" | "path_prefix" | "path_template" | "path_regex"))?;
    suggest_path_pattern(text)
}
