//! The admin API's place and its tokens.

use std::str::FromStr;

use foldhash::HashSet;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::scalar::from_scalar;
use super::{Invalid, List, Name, PathText};

/// Each is compared with every caller's token.
const MAX_TOKENS: usize = 256;

#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a mapping with `tokens`")]
pub struct Admin {
    /// Weir answers every request under this path, on every host. Default: `/.weir/`.
    pub path_prefix: PathText,
    /// Who may call. With none, every call is refused, and Weir only reports its shards' figures as metrics.
    pub tokens: Vec<Token>,
}

impl Default for Admin {
    fn default() -> Self {
        Self { path_prefix: PathText("/.weir/".to_owned()), tokens: Vec::new() }
    }
}

#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a mapping such as `weirctl token` prints")]
pub struct Token {
    /// Names the caller in logs.
    pub name: Name,
    /// The token's SHA-256, in hexadecimal. `weirctl token` makes both.
    pub sha256: TokenHash,
    /// The calls that it may make.
    pub allow: List<Scope>,
}

impl Token {
    pub fn allows(&self, call: Call) -> bool {
        self.allow.iter().any(|scope| scope.0.is_none_or(|allowed| allowed == call))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TokenHash(pub [u8; 32]);

from_scalar!(TokenHash, {"type": "string", "pattern": "^[0-9A-Fa-f]{64}$"});

impl TokenHash {
    pub fn of(token: &[u8]) -> Self {
        Self(Sha256::digest(token).into())
    }
}

impl FromStr for TokenHash {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut hash = [0; 32];
        hex::decode_to_slice(text, &mut hash)
            .map_err(|_| "expected the 64 hexadecimal digits of a SHA-256, not the token itself")?;
        if [Self::of(b""), Self::of(b"\n")].contains(&Self(hash)) {
            return Err("this is the SHA-256 of an empty token; make one with `weirctl token`");
        }
        Ok(Self(hash))
    }
}

/// What the API can do. Its name is its path, its scope and its weirctl command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Purge,
    Bloom,
    Usage,
    Reset,
    Grant,
    Override,
    Explain,
    Status,
}

impl Call {
    pub const ALL: [Self; 8] = [
        Self::Purge,
        Self::Bloom,
        Self::Usage,
        Self::Reset,
        Self::Grant,
        Self::Override,
        Self::Explain,
        Self::Status,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Purge => "purge",
            Self::Bloom => "bloom",
            Self::Usage => "usage",
            Self::Reset => "reset",
            Self::Grant => "grant",
            Self::Override => "override",
            Self::Explain => "explain",
            Self::Status => "status",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|call| call.name() == name)
    }

    pub fn method(self) -> &'static str {
        if self == Self::Status { "GET" } else { "POST" }
    }
}

/// One call, or all of them.
#[derive(Clone, Copy, Debug)]
pub struct Scope(Option<Call>);

from_scalar!(Scope, {"enum": ["purge", "bloom", "usage", "reset", "grant", "override", "explain", "status", "all"]});

impl Scope {
    pub fn name(self) -> &'static str {
        self.0.map_or("all", Call::name)
    }
}

impl FromStr for Scope {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_ascii_lowercase();
        let call = Call::named(&text);
        (call.is_some() || text == "all")
            .then_some(Self(call))
            .ok_or("expected purge, bloom, usage, reset, grant, override, explain, status or all")
    }
}

impl Admin {
    /// The prefix without its final slash, however it was written.
    pub fn root(&self) -> &str {
        self.path_prefix.0.trim_end_matches('/')
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let mut hashes = HashSet::default();
        Invalid::merge([
            Invalid::unless(
                !self.root().is_empty(),
                "path_prefix",
                "expected a path such as /.weir/; this one would take every request",
            ),
            Invalid::unless(self.tokens.len() <= MAX_TOKENS, "tokens", "expected at most 256"),
            Invalid::unique_names("tokens", self.tokens.iter().map(|token| &token.name)),
            Invalid::each("tokens", &self.tokens, |token| {
                Invalid::merge([
                    Invalid::unless(!token.allow.is_empty(), "allow", "expected at least one call"),
                    Invalid::unless(
                        hashes.insert(token.sha256),
                        "sha256",
                        "expected a token that no other in this list has",
                    ),
                ])
            }),
        ])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::config::Config;
    use crate::test;

    fn token(name: &str, secret: &str, allow: Value) -> Value {
        json!({"name": name, "sha256": hex::encode(TokenHash::of(secret.as_bytes()).0), "allow": allow})
    }

    #[test]
    fn an_unsafe_or_useless_setting_is_refused_with_its_place() {
        let all = json!("all");
        for (admin, place) in [
            (json!({"path_prefix": "/"}), "path_prefix"),
            (json!({"path_prefix": "/a/../"}), "path_prefix"),
            (json!({"tokens": [token("a", "", all.clone())]}), "tokens[0].sha256"),
            (json!({"tokens": [token("a", "x", json!([]))]}), "tokens[0].allow"),
            (json!({"tokens": [token("a", "x", json!(["prge"]))]}), "tokens[0].allow[0]"),
            (
                json!({"tokens": [token("a", "x", all.clone()), token("b", "x", all.clone())]}),
                "tokens[1].sha256",
            ),
        ] {
            let error = Config::from_value(json!({"admin": admin})).unwrap_err();
            assert_eq!(error.path, format!("admin.{place}"));
        }
    }

    #[test]
    fn a_token_that_is_written_in_the_clear_is_not_repeated_in_the_error() {
        for field in ["sha256", "token"] {
            let admin = json!({"tokens": [{"name": "a", "allow": "all", field: "hunter2"}]});
            let error = Config::from_value(json!({"admin": admin})).unwrap_err().to_string();
            assert!(error.contains(field) && !error.contains("hunter2"), "{error}");
        }
    }
}
