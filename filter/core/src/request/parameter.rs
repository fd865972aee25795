//! Parameters of queries and forms, under every name that common frameworks bind to one field.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::Value;
use crate::json_scan::fold_case;

/// The values that a request gives one field.
#[derive(Clone, Default)]
pub struct FieldValues<'a> {
    /// Those given under the field's exact name, which every origin reads.
    pub literal: Value<'a>,
    /// Those given under any equivalent name, the exact one included.
    pub equivalent: Value<'a>,
    /// How many `name[]` parameters have been seen.
    append_count: usize,
}

/// How a parameter's name refers to a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameMatch {
    Literal,
    Equivalent,
    /// It names a member of the field, so the field is an object or an array.
    Member,
}

impl<'a> FieldValues<'a> {
    pub fn record(&mut self, value: Value<'a>, is_literal: bool) {
        if is_literal {
            self.literal.repeat(value.clone());
        }
        self.equivalent.repeat(value);
    }

    /// Returns how the next parameter, `name`, refers to the field at `steps`.
    pub fn match_name(&mut self, name: &str, steps: &[String]) -> Option<NameMatch> {
        if matches!(steps, [step] if step == name) {
            return Some(NameMatch::Literal);
        }
        // PHP drops leading spaces and ends a name at NUL. Spring reads `!name` as the default of `name`.
        let mut rest = name.split('\0').next()?.trim_start_matches([' ', '!', '[', ']']);
        let mut appended_index = None;
        for (depth, step) in steps.iter().enumerate() {
            if depth > 0 {
                if let Some(after) = rest.trim_start_matches(']').strip_prefix("[]")
                    && let Ok(index) = step.parse::<usize>()
                {
                    (rest, appended_index) = (after, Some(index));
                    continue;
                }
                rest = rest.strip_prefix(['[', ']', '.'])?.trim_start_matches(['[', ']', '.']);
            }
            rest = strip_step(rest, step)?;
        }
        let name_match = match rest.trim_start_matches(']') {
            "" | "[]" | "[0]" => NameMatch::Equivalent,
            member if member.starts_with('[') => NameMatch::Member,
            // PHP ignores text after a closing bracket.
            _ if rest.starts_with(']') => NameMatch::Equivalent,
            _ => return None,
        };
        let Some(index) = appended_index else { return Some(name_match) };
        self.append_count += 1;
        (index == self.append_count - 1).then_some(name_match)
    }

    /// Returns the scalar values that `query` gives the field at `steps`.
    pub fn from_query(query: &'a [u8], steps: &[String]) -> Self {
        let mut values = Self::default();
        for pair in query.split(|byte| *byte == b'&') {
            values.record_query_pair(pair, steps, true);
            // Rack 2 and older Python also separate parameters with `;`.
            for inner_pair in pair.split(|byte| *byte == b';').skip(1) {
                values.record_query_pair(inner_pair, steps, false);
            }
        }
        values
    }

    fn record_query_pair(&mut self, pair: &'a [u8], steps: &[String], is_standard: bool) {
        let (name, value) = split_pair(pair);
        let name_match = self.match_name(&String::from_utf8_lossy(&decode_component(name)), steps);
        if let Some(name_match @ (NameMatch::Literal | NameMatch::Equivalent)) = name_match {
            let mut value = decode_component(value);
            if let Cow::Owned(text) = String::from_utf8_lossy(&value) {
                value = text.into_bytes().into();
            }
            self.record(Value::One(value), is_standard && name_match == NameMatch::Literal);
        }
    }
}

/// Strips `step` from `name`, in any case. PHP turns a space, a dot or an unclosed bracket into `_`.
fn strip_step<'n>(name: &'n str, step: &str) -> Option<&'n str> {
    let mut characters = name.chars();
    let is_prefix = step.chars().all(|expected| match characters.next() {
        Some(' ' | '.' | '[') if expected == '_' => true,
        Some(actual) => {
            eq_ignore_case(actual.encode_utf8(&mut [0; 4]), expected.encode_utf8(&mut [0; 4]))
        }
        None => false,
    });
    is_prefix.then_some(characters.as_str())
}

pub fn eq_ignore_case(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        left.eq_ignore_ascii_case(right)
    } else {
        fold_case(left).eq(fold_case(right))
    }
}

/// Splits `name=value`.
pub fn split_pair(pair: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = pair.splitn(2, |byte| *byte == b'=');
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

/// Decodes a URL-encoded name or value to bytes, whose charset the caller knows.
pub fn decode_component(component: &[u8]) -> Cow<'_, [u8]> {
    if !component.contains(&b'+') {
        return percent_decode(component).into();
    }
    let spaced =
        Vec::from_iter(component.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }));
    percent_decode(&spaced).collect()
}

#[cfg(test)]
mod tests {
    use super::NameMatch::*;
    use super::*;
    use crate::json_scan::Pointer;
    use crate::test;

    #[test]
    fn match_name_accepts_framework_aliases_and_rejects_other_fields() {
        for (pointer, name, expected) in [
            ("/user_name", "user_name", Some(Literal)),
            ("/user_name", "User_NAME", Some(Equivalent)),
            ("/user_name", "uſer_name", Some(Equivalent)),
            ("/user_name", "  user.name", Some(Equivalent)),
            ("/user_name", "user name\0x", Some(Equivalent)),
            ("/user_name", "user[name", Some(Equivalent)),
            ("/user_name", "[user_name]", Some(Equivalent)),
            ("/user_name", "!user_name", Some(Equivalent)),
            ("/user_name", "user_name[]", Some(Equivalent)),
            ("/user_name", "user_name[$ne]", Some(Member)),
            ("/user_name", "user_names", None),
            ("/user_name", "user_name.x", None),
            ("/user_name", "old_user_name", None),
            ("/user/email", "user[email]", Some(Equivalent)),
            ("/user/email", "User.Email", Some(Equivalent)),
            ("/user/email", "user[email]x", Some(Equivalent)),
            ("/user/email", "user[email][a]", Some(Member)),
            ("/user/email", "user_email", None),
            ("/user/email", "user[emails]", None),
            ("/user/email", "email", None),
            ("/items/1/id", "items[1].id", Some(Equivalent)),
            ("/items/1/id", "items[10][id]", None),
        ] {
            let actual = FieldValues::default().match_name(name, &Pointer::parse(pointer).0);
            assert_eq!(actual, expected, "{name:?} for {pointer}");
        }
    }

    #[test]
    fn from_query_indexes_appended_parameters_in_order() {
        let query = b"items[][id]=a&items[][x]=y&items[][id]=b&items[][id]=c";
        let values = FieldValues::from_query(query, &Pointer::parse("/items/1/id").0);
        assert_eq!(values.equivalent, Value::One(b"b".into()));
    }
}
