//! `Vary`: which request headers choose among a URL's responses (RFC 9111, section 4.1).

use std::rc::Rc;

use super::{
    fields::{list, split_once},
    storable::Caller,
};
use crate::{cache::reason::Reason, http::Headers};

const MAX_NAMES: usize = 16;

/// Lists in which neither case nor spaces carry meaning.
const WEIGHTED_LISTS: [&str; 3] = ["accept-charset", "accept-encoding", "accept-language"];

/// Headers that are not lists, or whose spaces may carry meaning.
const VERBATIM: [&str; 5] = ["authorization", "cookie", "origin", "referer", "user-agent"];

/// Header names in lower case, sorted and joined by commas.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Vary(Option<Rc<str>>);

impl Vary {
    /// `members` are those of a `Vary` header.
    pub fn parse<'a>(members: impl Iterator<Item = &'a [u8]>) -> Result<Self, Reason> {
        let mut names: Vec<_> =
            members.map(|name| String::from_utf8_lossy(name).to_lowercase()).collect();
        names.sort_unstable();
        names.dedup();
        // The authority is in every key already.
        names.retain(|name| name != "host");
        let is_token = |name: &String| {
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        if names.len() > MAX_NAMES || !names.iter().all(is_token) {
            return Err(Reason::Vary);
        }
        Ok(Self::from_stored(names.join(",").as_bytes()))
    }

    pub fn with_names<'a>(&'a self, added: impl Iterator<Item = &'a str>) -> Self {
        let mut names: Vec<_> = self.names().chain(added).collect();
        names.sort_unstable();
        names.dedup();
        Self::from_stored(names.join(",").as_bytes())
    }

    pub fn has_name(&self, expected: &str) -> bool {
        self.names().any(|name| name == expected)
    }

    pub fn from_stored(names: &[u8]) -> Self {
        Self((!names.is_empty()).then(|| String::from_utf8_lossy(names).into()))
    }

    pub fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn is_by_range(&self) -> bool {
        self.has_name("range")
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.as_str().split_terminator(',')
    }

    /// Appends what tells `request` from those that may get another response. `language` stands in for its
    /// `Accept-Language`.
    ///
    /// A route can fill in an absent header from who the caller is, so callers with credentials never share an
    /// absence with those who have none.
    pub fn write_values(
        &self,
        request: &Headers,
        language: Option<&[u8]>,
        caller: impl Fn() -> Caller,
        key: &mut Vec<u8>,
    ) {
        for name in self.names() {
            write_part(name.as_bytes(), key);
            let stand_in = language.filter(|_| name == "accept-language").map(<[u8]>::to_vec);
            match stand_in.or_else(|| normalised(request, name)) {
                Some(value) => {
                    key.push(b'=');
                    write_part(&value, key);
                }
                None if caller() == Caller::Anonymous => key.push(b'-'),
                None => key.push(b'?'),
            }
        }
    }

    /// Whether two forms of a request ask for the same variant.
    pub fn agree(&self, one: &Headers, other: &Headers) -> bool {
        self.names().all(|name| normalised(one, name) == normalised(other, name))
    }

    /// The language that `request` prefers to all others. A response in it suits whoever does the same.
    pub fn sole_favourite_language(&self, request: &Headers) -> Option<Vec<u8>> {
        let mut favourites = self.favourite_languages(request);
        favourites.pop().filter(|_| favourites.is_empty())
    }

    /// The response's language, if `request` likes none better.
    pub fn granted_language(&self, request: &Headers, response: &Headers) -> Option<Vec<u8>> {
        let language = response.get("content-language")?.to_ascii_lowercase();
        self.favourite_languages(request).contains(&language).then_some(language)
    }

    fn favourite_languages(&self, request: &Headers) -> Vec<Vec<u8>> {
        if !self.has_name("accept-language") {
            return Vec::new();
        }
        let languages = list(request, "accept-language").map(weighted);
        languages.filter(|language| !language.contains(&b';')).collect()
    }
}

/// Appends `part` after its length, so that no two lists of parts make the same key.
pub fn write_part(part: &[u8], key: &mut Vec<u8>) {
    key.extend_from_slice(&u32::try_from(part.len()).unwrap_or(u32::MAX).to_le_bytes());
    key.extend_from_slice(part);
}

fn normalised(request: &Headers, name: &str) -> Option<Vec<u8>> {
    request.get(name)?;
    if VERBATIM.contains(&name) {
        return Some(request.all(name).collect::<Vec<_>>().join(&b'\n'));
    }
    if WEIGHTED_LISTS.contains(&name) {
        let mut members: Vec<_> = list(request, name).map(weighted).collect();
        // Origins take the first of several languages with equal weights. Any accepted encoding suits a client.
        if name != "accept-language" {
            members.sort_unstable();
        } else if has_equal_weights(&members) {
            // Earlier versions sorted languages too. The empty member keeps their entries from this request.
            members.push(Vec::new());
        }
        return Some(members.join(&b','));
    }
    Some(list(request, name).collect::<Vec<_>>().join(&b','))
}

fn has_equal_weights(members: &[Vec<u8>]) -> bool {
    let mut weights = foldhash::HashSet::default();
    members.iter().any(|member| !weights.insert(split_once(member, b';').1))
}

/// A member such as `EN ; q=1.0` in its shortest form.
fn weighted(member: &[u8]) -> Vec<u8> {
    let mut member: Vec<_> = member
        .iter()
        .filter(|byte| !byte.is_ascii_whitespace())
        .map(u8::to_ascii_lowercase)
        .collect();
    if let (value, Some(b"q=1" | b"q=1.0" | b"q=1.00" | b"q=1.000")) = split_once(&member, b';') {
        member.truncate(value.len());
    }
    member
}
