//! Says where a configuration is wrong, what stands there and what was expected.

use std::fmt::{self, Write};

use foldhash::HashSet;
use serde_json::Value;
use serde_path_to_error::Segment;

use super::{Name, Source};

const MAX_QUOTED_CHARS: usize = 120;
/// Kept at each end of a longer message.
const MESSAGE_END_CHARS: usize = 400;

#[derive(Debug, PartialEq, Eq)]
pub struct ConfigError {
    /// Such as `limits[0].rate`; empty for the whole document.
    pub path: String,
    /// The same path, outermost step first.
    pub steps: Vec<Step>,
    /// As JSON, shortened.
    pub value: Option<String>,
    pub message: String,
}

/// One or more faults, whose paths grow as they are returned towards the document's root.
#[derive(Debug)]
pub struct Invalid(Vec<Fault>);

#[derive(Debug)]
struct Fault {
    inner_first: Vec<Step>,
    message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Field(String),
    Index(usize),
}

impl Invalid {
    pub fn new(message: impl Into<String>) -> Self {
        Self(vec![Fault { inner_first: Vec::new(), message: message.into() }])
    }

    /// Fails at `field` unless `holds`.
    pub fn unless(holds: bool, field: &str, message: &str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::new(message).at(field)) }
    }

    pub fn at(self, field: &str) -> Self {
        self.prepend_step(&Step::Field(field.to_owned()))
    }

    pub fn at_index(self, index: usize) -> Self {
        self.prepend_step(&Step::Index(index))
    }

    fn prepend_step(mut self, step: &Step) -> Self {
        self.0.iter_mut().for_each(|fault| fault.inner_first.push(step.clone()));
        self
    }

    /// Keeps the faults of all `results`.
    pub fn merge(results: impl IntoIterator<Item = Result<(), Self>>) -> Result<(), Self> {
        let faults = results.into_iter().filter_map(Result::err).flat_map(|invalid| invalid.0);
        let faults = Vec::from_iter(faults);
        if faults.is_empty() { Ok(()) } else { Err(Self(faults)) }
    }

    /// Checks each item of the list in `field`.
    pub fn each<T>(
        field: &str,
        items: impl IntoIterator<Item = T>,
        mut check: impl FnMut(T) -> Result<(), Self>,
    ) -> Result<(), Self> {
        let items = items.into_iter().enumerate();
        Self::merge(items.map(|(index, item)| check(item).map_err(|error| error.at_index(index))))
            .map_err(|error| error.at(field))
    }

    pub fn unique_names<'a>(
        field: &str,
        names: impl Iterator<Item = &'a Name>,
    ) -> Result<(), Self> {
        let mut seen = HashSet::default();
        Self::each(field, names, |name| {
            Self::unless(
                seen.insert(name),
                "name",
                "expected a name that no other in this list has",
            )
        })
    }

    /// Returns each fault with the path and the value that it has in `document`.
    pub fn locate(self, document: &Value) -> impl Iterator<Item = ConfigError> {
        self.0.into_iter().map(|Fault { inner_first, message }| {
            ConfigError::new(inner_first.into_iter().rev(), &message, document)
        })
    }
}

/// Shows the first fault.
impl fmt::Display for Invalid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Some(fault) = self.0.first() else { return Ok(()) };
        if let Some(Step::Field(field)) = fault.inner_first.first() {
            write!(formatter, "{field}: ")?;
        }
        formatter.write_str(&fault.message)
    }
}

/// Truncates `text` to `max_chars`, and escapes the characters that a terminal or a log would act on.
fn sanitize_text(text: &str, max_chars: usize) -> String {
    let (mut characters, mut shown) = (text.chars(), String::new());
    for character in characters.by_ref().take(max_chars) {
        let is_bidi_or_separator =
            matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || is_bidi_or_separator {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown.extend(characters.next().map(|_| '…'));
    shown
}

/// Omits the middle of a long `message`: serde quotes the whole value before it says what was expected.
fn sanitize_message(message: &str) -> String {
    let tail_start =
        message.char_indices().nth_back(MESSAGE_END_CHARS - 1).map_or(0, |(index, _)| index);
    let (head, tail) = message.split_at_checked(tail_start).unwrap_or(("", message));
    sanitize_text(head, MESSAGE_END_CHARS) + &sanitize_text(tail, MESSAGE_END_CHARS)
}

/// Returns the key of the `where` mapping `conditions` whose canonical form is `canonical`.
fn find_source_key(conditions: &Value, canonical: &str) -> Option<String> {
    let is_same = |key: &&String| key.parse().is_ok_and(|key: Source| key.as_str() == canonical);
    conditions.as_object()?.keys().find(is_same).cloned()
}

impl ConfigError {
    pub fn new(steps: impl IntoIterator<Item = Step>, message: &str, document: &Value) -> Self {
        let (mut path, mut value, mut resolved) = (String::new(), Some(document), Vec::new());
        for mut step in steps {
            match &mut step {
                Step::Field(field) => {
                    if let Some(parent) = value.filter(|parent| parent.get(&*field).is_none())
                        && path.ends_with(".where")
                        && let Some(key) = find_source_key(parent, field)
                    {
                        *field = key;
                    }
                    let separator = if path.is_empty() { "" } else { "." };
                    let _ = write!(path, "{separator}{}", sanitize_text(field, MAX_QUOTED_CHARS));
                    value = value.and_then(|parent| parent.get(&*field));
                }
                // A list of one may be written without its brackets.
                Step::Index(_) if value.is_some_and(|parent| !parent.is_array()) => continue,
                Step::Index(index) => {
                    let _ = write!(path, "[{index}]");
                    value = value.and_then(|parent| parent.get(*index));
                }
            }
            resolved.push(step);
        }
        // A token may have been written in place of its hash, and a URL with a password in place of `redis`.
        let may_be_secret =
            path.starts_with("admin.token") || matches!(path.as_str(), "redis" | "cache.redis");
        let value = value.filter(|_| !path.is_empty() && !may_be_secret);
        Self {
            path,
            steps: resolved,
            value: value.map(|value| sanitize_text(&value.to_string(), MAX_QUOTED_CHARS)),
            message: sanitize_message(message),
        }
    }

    pub(super) fn whole(message: impl AsRef<str>) -> Self {
        Self::new([], message.as_ref(), &Value::Null)
    }

    pub(super) fn from_serde(
        error: &serde_path_to_error::Error<serde_json::Error>,
        document: &Value,
    ) -> Self {
        let steps = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(Step::Index(*index)),
            Segment::Map { key } => Some(Step::Field(key.clone())),
            Segment::Enum { .. } | Segment::Unknown => None,
        });
        Self::new(steps, &error.inner().to_string(), document)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match (self.path.as_str(), &self.value) {
            ("", _) => formatter.write_str(&self.message),
            (path, None) => write!(formatter, "{path}: {}", self.message),
            (path, Some(value)) => write!(formatter, "{path} = {value}: {}", self.message),
        }
    }
}

impl std::error::Error for ConfigError {}
