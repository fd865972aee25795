//! `Cache-Control` (RFC 9111, RFC 5861), `CDN-Cache-Control` (RFC 9213) and `Surrogate-Control` (W3C's Edge Architecture).

use std::time::Duration;

use sfv::{BareItem, Dictionary, ListEntry, Parser};

use super::fields::{self, joined, list, members, number, split_once, unquoted};
use crate::http::Headers;

/// What a response tells a shared cache.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Directives {
    /// They come from `CDN-Cache-Control` or `Surrogate-Control`, which override `Cache-Control` and `Expires`.
    pub targeted: bool,
    pub public: bool,
    pub private: bool,
    pub no_store: bool,
    pub no_cache: bool,
    pub must_revalidate: bool,
    pub must_understand: bool,
    pub max_age: Option<Duration>,
    pub s_maxage: Option<Duration>,
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    /// The headers named by `no-cache="…"`, in lower case.
    pub unshared_headers: Vec<Vec<u8>>,
}

impl Directives {
    pub fn of(response: &Headers) -> Self {
        let standard = Self::parse_standard(response);
        match Self::parse_surrogate(response) {
            Some(surrogate)
                if surrogate.max_age.is_some() && !(standard.targeted && standard.no_store) =>
            {
                Self {
                    private: surrogate.private || standard.private,
                    unshared_headers: standard.unshared_headers,
                    ..surrogate
                }
            }
            Some(surrogate) => Self {
                private: surrogate.private || standard.private,
                no_store: surrogate.no_store || standard.no_store,
                no_cache: surrogate.no_cache || standard.no_cache,
                must_understand: standard.must_understand && !surrogate.no_store,
                ..standard
            },
            None => standard,
        }
    }

    /// A directive may end in `;DEVICE`, to address one surrogate. Those for `weir` take precedence.
    fn parse_surrogate(response: &Headers) -> Option<Self> {
        response.get("surrogate-control")?;
        let mut directives = Self { targeted: true, ..Self::default() };
        for expected_device in [Some(b"weir".to_vec()), None] {
            for member in list(response, "surrogate-control") {
                let (directive, device) = split_once(member, b';');
                if device.map(|device| device.trim_ascii().to_ascii_lowercase()) != expected_device
                {
                    continue;
                }
                let (name, value) = split_once(directive, b'=');
                // In `max-age=60+30`, the second count allows a stale response.
                let (count, extension) =
                    split_once(unquoted(value.unwrap_or_default().trim_ascii()), b'+');
                match name.trim_ascii().to_ascii_lowercase().as_slice() {
                    b"no-store-remote" => directives.no_store = true,
                    name => directives.set(name, number(count).unwrap_or(0)),
                }
                extension
                    .and_then(number)
                    .inspect(|count| directives.set(b"stale-while-revalidate", *count));
            }
        }
        Some(directives)
    }

    fn parse_standard(response: &Headers) -> Self {
        Self::targeted(response).unwrap_or_else(|| {
            let mut directives = Self::default();
            for (name, value) in cache_control(response) {
                match (name.as_slice(), value) {
                    (b"no-cache", Some(names)) if !names.is_empty() => {
                        directives
                            .unshared_headers
                            .extend(members(names).map(<[u8]>::to_ascii_lowercase));
                    }
                    // A count that cannot be read makes the response stale.
                    _ => directives.set(&name, value.and_then(number).unwrap_or(0)),
                }
            }
            directives
        })
    }

    /// Whether the origin marked the response for shared caches.
    pub fn marked_shared(&self) -> bool {
        self.public || self.s_maxage.is_some() || self.targeted
    }

    /// A targeted field that is empty or malformed counts as absent.
    fn targeted(response: &Headers) -> Option<Self> {
        let field = joined(response, "cdn-cache-control")?;
        let dictionary: Dictionary = Parser::new(&field).parse().ok()?;
        let mut directives = Self { targeted: true, ..Self::default() };
        for (name, entry) in &dictionary {
            let ListEntry::Item(item) = entry else { continue };
            let name = name.as_str();
            let is_count = matches!(
                name,
                "max-age" | "s-maxage" | "stale-while-revalidate" | "stale-if-error"
            );
            match item.bare_item {
                BareItem::Integer(count) => {
                    directives.set(name.as_bytes(), i64::from(count).try_into().unwrap_or(0))
                }
                _ if is_count => return None,
                BareItem::Boolean(false) => {}
                _ => directives.set(name.as_bytes(), 0),
            }
        }
        (!dictionary.is_empty()).then_some(directives)
    }

    /// Of a count that is given twice, the first holds.
    fn set(&mut self, name: &[u8], count: u64) {
        let count = Some(fields::seconds(count));
        match name {
            b"public" => self.public = true,
            b"private" => self.private = true,
            b"no-store" => self.no_store = true,
            b"no-cache" => self.no_cache = true,
            b"must-revalidate" | b"proxy-revalidate" => self.must_revalidate = true,
            b"must-understand" => self.must_understand = true,
            b"max-age" => self.max_age = self.max_age.or(count),
            b"s-maxage" => self.s_maxage = self.s_maxage.or(count),
            b"stale-while-revalidate" => {
                self.stale_while_revalidate = self.stale_while_revalidate.or(count)
            }
            b"stale-if-error" => self.stale_if_error = self.stale_if_error.or(count),
            _ => {}
        }
    }
}

/// What a client asks of a cache.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Wishes {
    pub no_store: bool,
    pub only_if_cached: bool,
    pub no_cache: bool,
    pub max_age: Option<Duration>,
    pub min_fresh: Option<Duration>,
    pub max_stale: Option<Duration>,
}

impl Wishes {
    /// Unless `honor_freshness` is set, a client has no say in how fresh a response must be.
    pub fn of(request: &Headers, honor_freshness: bool) -> Self {
        let mut wishes = Self::default();
        for (name, value) in cache_control(request) {
            let count = value.and_then(number).map(fields::seconds);
            match name.as_slice() {
                b"no-store" => wishes.no_store = true,
                b"only-if-cached" => wishes.only_if_cached = true,
                _ if !honor_freshness => {}
                b"no-cache" => wishes.no_cache = true,
                b"max-age" => wishes.max_age = count,
                b"min-fresh" => wishes.min_fresh = count,
                b"max-stale" => {
                    wishes.max_stale = if value.is_none() { Some(Duration::MAX) } else { count }
                }
                _ => {}
            }
        }
        wishes
    }

    /// Whether the client turns down a response of this age and lifetime, fresh or not.
    pub fn reject(&self, age: Duration, lifetime: Duration) -> bool {
        self.no_cache
            || self.max_age.is_some_and(|most| age >= most)
            || self.min_fresh.is_some_and(|least| lifetime.saturating_sub(age) < least)
    }
}

fn cache_control(headers: &Headers) -> impl Iterator<Item = (Vec<u8>, Option<&[u8]>)> {
    list(headers, "cache-control").map(|directive| {
        let (name, value) = split_once(directive, b'=');
        (name.trim_ascii().to_ascii_lowercase(), value.map(unquoted))
    })
}
