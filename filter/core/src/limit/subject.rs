//! Whom a request is charged to. Only a hash leaves the gateway, so a key in Redis holds no secret.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use smallvec::SmallVec;

use super::key_reading::KeyReading;
use super::refusal::Refusal;
use super::rule::Rule;
use crate::config::{OnMissing, Source, SourceKind};
use crate::redis::slot_of;
use crate::request::{Request, Value};

/// The bits of a subject that a limit's identity changes. The others choose the Cluster slot.
const ID_BITS: u128 = u128::MAX >> 24;
const MAX_LABEL_CHARS: usize = 64;

/// A hash of the values of a limit's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Subject(u128);

/// One subject's count under one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CounterId(pub u128);

pub type Key = SmallVec<[u8; 64]>;

/// One value of a key. Without a source, it is the client's address in place of a missing value.
pub struct Part<'a> {
    pub source: Option<&'a Source>,
    pub value: Cow<'a, [u8]>,
}

pub type Parts<'a> = SmallVec<[Part<'a>; 2]>;

/// `None` if the limit does not apply.
pub fn parts<'a>(rule: &'a Rule, request: &'a Request) -> Result<Option<Parts<'a>>, Refusal> {
    read_parts(rule, KeyReading::Primary, request)
}

/// As [`parts`], for the subject of `reading`.
pub fn read_parts<'a>(
    rule: &'a Rule,
    reading: KeyReading,
    request: &'a Request,
) -> Result<Option<Parts<'a>>, Refusal> {
    let format_address =
        || request.client_network().map(|address| address.to_string()).unwrap_or_default();
    let mut parts = Parts::new();
    if reading == KeyReading::Preflight {
        let address = if rule.limit.key.is_empty() { String::new() } else { format_address() };
        parts
            .push(Part { source: None, value: format!("preflight {address}").into_bytes().into() });
        return Ok(Some(parts));
    }
    let mut is_skipped = false;
    for source in rule.limit.key.iter() {
        let value = match (reading.read_value(rule, request, source), rule.limit.on_missing) {
            (Value::One(value), _) => Some(value),
            (Value::List(mut members), _) if !members.is_empty() => {
                members.sort_unstable();
                Some(members.join(&0).into())
            }
            (Value::Ambiguous, _) => return Err(Refusal::Ambiguous(source.to_string())),
            (Value::Unreadable | Value::Oversized, _)
                if let Some(refusal) = Refusal::from_unreadable(request, source) =>
            {
                return Err(refusal);
            }
            (_, OnMissing::Deny) => return Err(Refusal::Missing(source.to_string())),
            // The origin answered without the body. Withholding it must not evade the limit.
            (Value::Unreadable, _) | (_, OnMissing::ClientIp) => None,
            (_, OnMissing::Skip) => {
                is_skipped |= source.kind != SourceKind::ClientIp;
                None
            }
        };
        parts.push(match value {
            Some(value) => Part { source: Some(source), value },
            None => Part { source: None, value: format_address().into_bytes().into() },
        });
    }
    Ok((!is_skipped).then_some(parts))
}

pub fn digest(bytes: &[u8]) -> u128 {
    let hash = blake3::hash(bytes);
    u128::from_be_bytes(hash.as_bytes().first_chunk().copied().unwrap_or_default())
}

impl Subject {
    pub(super) fn new(parts: &[Part], ignore_case: bool) -> Self {
        let mut text = SmallVec::<[u8; 128]>::new();
        let mut put = |bytes: &[u8]| {
            text.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
            text.extend_from_slice(bytes);
        };
        for Part { source, value } in parts {
            put(source.map_or("client_ip", Source::as_str).as_bytes());
            if ignore_case {
                put(String::from_utf8_lossy(value).trim().to_lowercase().as_bytes());
            } else {
                put(value);
            }
        }
        Self(digest(&text))
    }

    pub(super) fn counter(self, rule: &Rule) -> CounterId {
        CounterId(self.0 ^ (rule.identity & ID_BITS))
    }

    /// The Cluster hash tag, which all limits of one subject share.
    pub(super) fn tag(self) -> [u8; 4] {
        let ([first, second, third, ..], mut tag) = (self.0.to_be_bytes(), [0; 4]);
        let _ = URL_SAFE_NO_PAD.encode_slice([first, second, third], &mut tag);
        tag
    }

    pub fn slot(self) -> u16 {
        slot_of(&self.tag())
    }

    /// `<namespace>:<format version>{<tag>}<name>`. Counters' names have 18 characters, others 24.
    pub(super) fn key(self, namespace: &str, name: &[u8]) -> Key {
        let mut encoded = [0; 24];
        let length = URL_SAFE_NO_PAD.encode_slice(name, &mut encoded).unwrap_or(0);
        let name = encoded.get(..length).unwrap_or_default();
        let mut key = Key::new();
        for piece in [namespace.as_bytes(), b":1{", &self.tag(), b"}", name] {
            key.extend_from_slice(piece);
        }
        key
    }

    pub(super) fn counter_key(self, namespace: &str, rule: &Rule) -> Key {
        let [_, _, _, id @ ..] = self.counter(rule).0.to_be_bytes();
        self.key(namespace, &id)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:032x}", self.0)
    }
}

impl FromStr for Subject {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32);
        number.map(Self).ok_or("expected a subject's ID: 32 hexadecimal digits")
    }
}

/// For logs and reports. What may be a credential is left out, but for the end of a long one.
pub fn label(parts: &[Part]) -> String {
    let describe = |Part { source, value }: &Part| {
        use SourceKind::{Body, Cookie, Header, Query};
        let text = String::from_utf8_lossy(value);
        let shown: String = match (source.map(|source| &source.kind), text.chars().count()) {
            (Some(Header(_) | Query(_) | Cookie(_) | Body(_)), ..20) => "***".to_owned(),
            (Some(Header(_) | Query(_) | Cookie(_) | Body(_)), length) => {
                "***".chars().chain(text.chars().skip(length - 4)).collect()
            }
            _ => text.chars().take(MAX_LABEL_CHARS).collect(),
        };
        format!("{}={}", source.map_or("client_ip", Source::as_str), shown.escape_debug())
    };
    parts.iter().map(describe).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    fn subject(pairs: &[(&str, &str)], ignore_case: bool) -> (Subject, String) {
        let sources: Vec<Source> = pairs.iter().map(|(name, _)| name.parse().unwrap()).collect();
        let parts: Vec<_> = (sources.iter().zip(pairs))
            .map(|(source, (_, value))| Part {
                source: Some(source),
                value: value.as_bytes().into(),
            })
            .collect();
        (Subject::new(&parts, ignore_case), label(&parts))
    }

    #[test]
    fn values_cannot_be_shifted_between_parts_or_sources() {
        let one = subject(&[("header:a", "xy"), ("header:b", "z")], false).0;
        assert_ne!(one, subject(&[("header:a", "x"), ("header:b", "yz")], false).0);
        assert_ne!(one, subject(&[("query:a", "xy"), ("header:b", "z")], false).0);
        assert_eq!(one, subject(&[("header:a", " XY"), ("header:b", "Z")], true).0);
        assert_eq!(one.to_string().parse(), Ok(one));
    }

    #[test]
    fn a_label_hides_credentials_and_escapes_the_rest() {
        let pairs =
            [("header:k", "short"), ("query:k", "0123456789abcdefghij"), ("jwt:sub", "a\nb")];
        assert_eq!(subject(&pairs, false).1, r"header:k=*** query:k=***ghij jwt:/sub=a\nb");
    }
}
