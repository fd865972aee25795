//! Which call a request makes, and whether its token allows it.

use subtle::ConstantTimeEq;

use super::problem::{Kind, Problem};
use crate::config::admin::{Call, Token, TokenHash};
use crate::http::Headers;

pub const TOKEN_HEADERS: [&str; 2] = ["weir-token", "authorization"];

/// The token comes first, so that a stranger learns nothing of the API.
pub fn authorize<'t>(
    tokens: &'t [Token],
    headers: &Headers,
    name: &str,
) -> Result<(&'t Token, Call), Problem> {
    let token = identify(tokens, headers)?;
    let call = Call::named(name).ok_or_else(|| {
        let calls = Call::ALL.map(Call::name).join(", ");
        Kind::NotFound.because(format_args!("there is no such call; expected one of {calls}"))
    })?;
    let (name, allowed) = (call.name(), call.method());
    if !token.allows(call) {
        return Err(Kind::Forbidden
            .because(format_args!("the token `{}` lacks `{name}` in its `allow`", token.name)));
    }
    if headers.get(":method") != Some(allowed.as_bytes()) {
        return Err(Kind::WrongMethod { allowed }.because(format_args!("{name} takes {allowed}")));
    }
    Ok((token, call))
}

fn identify<'t>(tokens: &'t [Token], headers: &Headers) -> Result<&'t Token, Problem> {
    // An authentication filter ahead of Weir may need Authorization for itself.
    let secret = headers.get("weir-token").or_else(|| bearer(headers.get("authorization")?));
    let hash = secret.map(|secret| TokenHash::of(secret.trim_ascii())).ok_or_else(|| {
        Kind::Unauthorized.because("expected a token in Weir-Token, or as a Bearer token")
    })?;
    // Every token is compared in full, whichever matches.
    let found = tokens.iter().fold(None, |found, token| {
        if token.sha256.0.ct_eq(&hash.0).into() { Some(token) } else { found }
    });
    found.ok_or_else(|| Kind::Unauthorized.because("the token is none of admin.tokens"))
}

fn bearer(authorization: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = authorization.split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then_some(token)
}
