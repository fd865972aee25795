//! The values of `where`: plain values, or one predicate.

use std::fmt;

use regex_lite::{Regex, RegexBuilder};
use serde::Deserialize;
use serde::de::{self, Deserializer, IntoDeserializer};
use serde_json::{Value, json};

use super::scalar::schema;
use super::{List, Text};

const MAX_COMPILED_REGEX_BYTES: usize = 256 << 10;

/// What a value of the request must satisfy. A list is satisfied by any of its items.
#[derive(Clone, Debug)]
pub enum Condition {
    /// Written without a predicate. It compares as `Equals` does.
    Plain(List<Text>),
    Equals(List<Text>),
    Prefix(List<Text>),
    Suffix(List<Text>),
    Regex(List<ValueRegex>),
    Present(bool),
}

/// Exactly one of these fields.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct Predicate {
    /// Whether the request has the value, even an empty one.
    present: Option<bool>,
    /// The whole value. A `*` or a comma in it is that character.
    equals: Option<List<Text>>,
    /// The start of the value.
    prefix: Option<List<Text>>,
    /// The end of the value.
    suffix: Option<List<Text>>,
    /// A regular expression that matches the whole value.
    regex: Option<List<ValueRegex>>,
}

impl Condition {
    /// Whether a list has no item, or an item that no value can satisfy because it is empty.
    pub(super) fn has_empty_operand(&self) -> bool {
        match self {
            Self::Plain(texts)
            | Self::Equals(texts)
            | Self::Prefix(texts)
            | Self::Suffix(texts) => texts.is_empty() || texts.iter().any(|text| text.0.is_empty()),
            Self::Regex(regexes) => {
                regexes.is_empty() || regexes.iter().any(|regex| regex.pattern.is_empty())
            }
            Self::Present(_) => false,
        }
    }

    /// If this is a plain value with a `*`, returns the predicate that reads each `*` as a wildcard.
    pub(super) fn translate_wildcards(&self) -> Option<(&'static str, Value)> {
        let Self::Plain(texts) = self else { return None };
        let texts = Vec::from_iter(texts.iter().map(|text| text.0.as_str()));
        texts.iter().find(|text| text.contains('*'))?;
        if texts.iter().any(|text| text.trim_matches('*').is_empty() || *text == ".*") {
            return Some(("present", json!(true)));
        }
        let strip_all = |strip: fn(&str) -> Option<&str>| {
            let is_literal = |rest: &&str| !rest.contains('*');
            let stripped = texts.iter().map(|text| {
                strip(text).filter(is_literal).filter(|_| !is_regex(text)).map(Value::from)
            });
            stripped.collect::<Option<Vec<_>>>()
        };
        let (name, operands) = if let Some(prefixes) = strip_all(|text| text.strip_suffix('*')) {
            ("prefix", prefixes)
        } else if let Some(suffixes) = strip_all(|text| text.strip_prefix('*')) {
            ("suffix", suffixes)
        } else {
            let translate = |text: &&str| match is_regex(text) {
                true => Value::from(*text),
                false => translate_glob(text).into(),
            };
            ("regex", texts.iter().map(translate).collect())
        };
        Some((name, <[_; 1]>::try_from(operands).map_or_else(Value::from, |[only]| only)))
    }

    /// Replaces a plain value that has a `*` by the predicate that was meant.
    pub(super) fn expand_wildcards(&mut self) {
        if let Some((name, operand)) = self.translate_wildcards() {
            // `present` is the superset, for a pattern that exceeds the size limit.
            *self = Self::deserialize(&json!({name: operand})).unwrap_or(Self::Present(true));
        }
    }
}

fn is_regex(text: &str) -> bool {
    text.contains(".*") && compile_regex(text).is_ok()
}

/// Returns the regular expression for `glob`, in which only `*` is special.
pub(super) fn translate_glob(glob: &str) -> String {
    let literals = glob.split('*').map(|literal| regex_lite::escape(literal).replace(r"\-", "-"));
    Vec::from_iter(literals).join(".*")
}

impl<'de> Deserialize<'de> for Condition {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ConditionVisitor)
    }
}

struct ConditionVisitor;

impl<'de> de::Visitor<'de> for ConditionVisitor {
    type Value = Condition;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value, a list of values, or a predicate such as {present: true}")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Condition, A::Error> {
        let Predicate { present, equals, prefix, suffix, regex } =
            Deserialize::deserialize(de::value::MapAccessDeserializer::new(map))?;
        let fields = [
            present.map(Condition::Present),
            equals.map(Condition::Equals),
            prefix.map(Condition::Prefix),
            suffix.map(Condition::Suffix),
            regex.map(Condition::Regex),
        ];
        let mut conditions = fields.into_iter().flatten();
        conditions.next().filter(|_| conditions.next().is_none()).ok_or_else(|| {
            de::Error::custom("expected exactly one of present, equals, prefix, suffix and regex")
        })
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Condition, A::Error> {
        List::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Condition::Plain)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Condition, E> {
        List::deserialize(text.into_deserializer()).map(Condition::Plain)
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Condition, E> {
        self.visit_str(&flag.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Condition, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Condition, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Condition, E> {
        self.visit_str(&number.to_string())
    }
}

#[cfg(feature = "schema")]
impl schemars::JsonSchema for Condition {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Condition".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"anyOf": [generator.subschema_for::<List<Text>>(), generator.subschema_for::<Predicate>()]})
    }
}

#[derive(Clone, Debug)]
pub struct ValueRegex {
    /// As written.
    pub pattern: String,
    /// Anchored at both ends. `.` also matches a line feed, which a query or a body can contain.
    pub whole: Regex,
}

schema!(ValueRegex, {"type": "string", "examples": ["(?i).*bot.*"]});

impl<'de> Deserialize<'de> for ValueRegex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Text(pattern) = Text::deserialize(deserializer)?;
        let whole = compile_anchored_regex(&pattern).map_err(de::Error::custom)?;
        Ok(Self { pattern, whole })
    }
}

pub(super) fn compile_regex(pattern: &str) -> Result<Regex, String> {
    let mut builder = RegexBuilder::new(pattern);
    builder.size_limit(MAX_COMPILED_REGEX_BYTES).dot_matches_new_line(true).build().map_err(
        |error| {
            format!("expected a regular expression without look-around or backreferences: {error}")
        },
    )
}

pub(super) fn compile_anchored_regex(pattern: &str) -> Result<Regex, String> {
    // Compiled alone first, so that an unbalanced parenthesis cannot escape the anchors.
    compile_regex(pattern)?;
    compile_regex(&format!("^(?:{pattern})$"))
}
