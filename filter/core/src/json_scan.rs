//! Picks values out of JSON as it streams past, in constant memory.

use std::borrow::Cow;

/// A longer key or value is reported as too long rather than kept.
pub const MAX_TOKEN: usize = 4096;

/// An RFC 6901 pointer, as its unescaped steps.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pointer(pub Vec<String>);

impl Pointer {
    /// Takes `/a/b`, or a bare name for a top-level field.
    pub fn parse(text: &str) -> Self {
        Self(match text.strip_prefix('/') {
            Some(steps) => {
                steps.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
            }
            None => vec![text.to_owned()],
        })
    }
}

/// What stands at the pointer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    /// A string's content, or a number or boolean in its shortest spelling.
    Text(String),
    /// An object, an array, or a value that is malformed or too long.
    Unreadable,
}

/// Follows one pointer through any number of JSON documents. It does not validate them.
///
/// Keys match in any case, as they do for some origins' parsers.
pub struct Scanner<'p> {
    steps: Cow<'p, [String]>,
    depth: usize,
    /// The open containers that lie along the pointer: `Some(index)` for an array.
    along: Vec<Option<usize>>,
    /// Whether the next value in the innermost of those is the pointer's next step.
    selected: bool,
    expects_key: bool,
    lexeme: Lexeme,
    token: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Lexeme {
    Between,
    Bare,
    Quoted,
    Escaped,
}

impl<'p> Scanner<'p> {
    pub fn new(steps: Cow<'p, [String]>) -> Self {
        let (along, token) = (Vec::new(), Vec::new());
        Self {
            steps,
            depth: 0,
            along,
            selected: true,
            expects_key: false,
            lexeme: Lexeme::Between,
            token,
        }
    }

    /// Forgets a document that was left unfinished.
    pub fn reset(&mut self) {
        *self = Self::new(std::mem::take(&mut self.steps));
    }

    pub fn feed(&mut self, mut bytes: &[u8], found: &mut dyn FnMut(Found)) {
        while let Some((&byte, rest)) = bytes.split_first() {
            match (self.lexeme, byte) {
                (Lexeme::Quoted, b'"') => {
                    self.keep(b"\"");
                    self.end_token(found);
                }
                (Lexeme::Quoted, b'\\') => self.keep_and_enter(byte, Lexeme::Escaped),
                (Lexeme::Quoted, _) => {
                    let plain = memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len());
                    let (text, rest) = bytes.split_at_checked(plain).unwrap_or_default();
                    self.keep(text);
                    bytes = rest;
                    continue;
                }
                (Lexeme::Escaped, _) | (_, b'"') => self.keep_and_enter(byte, Lexeme::Quoted),
                (_, b'{' | b'[' | b'}' | b']' | b',' | b':' | b' ' | b'\t' | b'\r' | b'\n') => {
                    if self.lexeme == Lexeme::Bare {
                        self.end_token(found);
                    }
                    self.punctuate(byte, found);
                }
                _ => self.keep_and_enter(byte, Lexeme::Bare),
            }
            bytes = rest;
        }
    }

    fn is_on_course(&self) -> bool {
        self.depth == self.along.len()
    }

    fn is_at_target(&self) -> bool {
        self.is_on_course() && self.selected && !self.expects_key && self.depth == self.steps.len()
    }

    fn is_step(&self, name: &str) -> bool {
        let step = self.depth.checked_sub(1).and_then(|level| self.steps.get(level));
        step.is_some_and(|step| fold_case(step).eq(fold_case(name)))
    }

    fn keep_and_enter(&mut self, byte: u8, lexeme: Lexeme) {
        self.keep(&[byte]);
        self.lexeme = lexeme;
    }

    fn keep(&mut self, text: &[u8]) {
        if self.is_on_course() {
            self.token.extend(text.iter().take((MAX_TOKEN + 1).saturating_sub(self.token.len())));
        }
    }

    fn end_token(&mut self, found: &mut dyn FnMut(Found)) {
        if self.is_at_target() {
            read_scalar(&self.token).into_iter().for_each(found);
        } else if self.is_on_course() && self.expects_key {
            self.selected =
                serde_json::from_slice::<String>(&self.token).is_ok_and(|key| self.is_step(&key));
        }
        self.token.clear();
        self.lexeme = Lexeme::Between;
    }

    fn punctuate(&mut self, byte: u8, found: &mut dyn FnMut(Found)) {
        match byte {
            b'{' | b'[' => {
                if self.is_at_target() {
                    found(Found::Unreadable);
                } else if self.is_on_course() && self.selected && self.depth < self.steps.len() {
                    self.along.push((byte == b'[').then_some(0));
                }
                self.depth = self.depth.saturating_add(1);
                self.begin_member(0);
            }
            b'}' | b']' => {
                self.depth = self.depth.saturating_sub(1);
                self.along.truncate(self.depth);
                self.selected = self.depth == 0;
                self.expects_key = false;
            }
            b',' => self.begin_member(1),
            b':' => self.expects_key = false,
            _ => {}
        }
    }

    fn begin_member(&mut self, advance: usize) {
        if !self.is_on_course() {
            return;
        }
        match self.along.last_mut() {
            Some(Some(index)) => {
                *index = index.saturating_add(advance);
                let index = *index;
                self.selected = self.is_step(itoa::Buffer::new().format(index));
            }
            Some(None) => self.expects_key = true,
            None => {}
        }
    }
}

pub fn fold_case(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

/// `None` for null.
fn read_scalar(token: &[u8]) -> Option<Found> {
    use serde_json::Value;
    match serde_json::from_slice(token).ok().filter(|_| token.len() <= MAX_TOKEN) {
        Some(Value::Null) => None,
        Some(Value::String(text)) => Some(Found::Text(text)),
        Some(Value::Number(number)) if number.is_f64() => {
            number.as_f64().map(|float| Found::Text(float.to_string()))
        }
        Some(other) => Some(Found::Text(other.to_string())),
        None => Some(Found::Unreadable),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    /// Also checks that it makes no difference where chunks end.
    fn scan(pointer: &str, json: &str) -> Vec<Found> {
        let in_chunks = |size| {
            let (mut scanner, mut all) =
                (Scanner::new(Pointer::parse(pointer).0.into()), Vec::new());
            json.as_bytes()
                .chunks(size)
                .for_each(|chunk| scanner.feed(chunk, &mut |found| all.push(found)));
            all
        };
        assert_eq!(in_chunks(1), in_chunks(json.len()));
        in_chunks(7)
    }

    fn texts(values: &[&str]) -> Vec<Found> {
        values.iter().map(|value| Found::Text(value.to_string())).collect()
    }

    #[test]
    fn only_the_value_at_the_pointer_is_found() {
        let json = r#"{"x":{"usage":{"n":1}},"s":"\"usage\":{\"n\":2}","usage":{"m":[{"n":3}],"n":4,"o":5},"n":6}"#;
        assert_eq!(scan("/usage/n", json), texts(&["4"]));
        assert_eq!(scan("/usage/m/0/n", json), texts(&["3"]));
        assert_eq!(scan("/1/a~1b", r#"[{"a/b":1}, {"a/b": true}, {"a/b":3}]"#), texts(&["true"]));
        assert_eq!(scan("/a/b", r#"{"a":{},"b":1,"c":{"b":2}}"#), []);
    }

    #[test]
    fn spellings_of_a_key_or_value_are_alike() {
        let json = r#"{"\u0075ser":"\u0061","USER":"a","uſer":1.0e1,"user":null}"#;
        assert_eq!(scan("/user", json), texts(&["a", "a", "10"]));
    }

    #[test]
    fn documents_may_follow_one_another() {
        assert_eq!(scan("/n", "{\"n\":1}\n{\"m\":2}\n{\"n\":3}\n"), texts(&["1", "3"]));
    }

    #[test]
    fn containers_and_huge_values_are_unreadable() {
        assert_eq!(scan("/a", r#"{"a":["x"],"b":1}"#), [Found::Unreadable]);
        assert_eq!(
            scan("/a", &format!(r#"{{"a":"{}"}}"#, "x".repeat(MAX_TOKEN))),
            [Found::Unreadable]
        );
    }

    #[test]
    fn deep_nesting_takes_no_stack() {
        let json = format!(r#"{{"x":{}{},"a":1}}"#, "[".repeat(100_000), "]".repeat(100_000));
        assert_eq!(scan("/a", &json), texts(&["1"]));
    }
}
