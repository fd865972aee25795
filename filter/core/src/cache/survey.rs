//! What a request's headers mean to the cache, found in one pass over them.

use super::reason::Reason;
use super::rfc::fields::{members, split_once, starts_with_any_case};
use super::rfc::vary::write_part;
use super::url::is_ambiguous;
use crate::config::cache::{CREDENTIAL_HEADERS, HeaderName};
use crate::http::Headers;
use crate::request::Request;

const MAX_TARGET_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct Survey {
    /// The headers that say which resource is meant, each after its length.
    pub identity: Vec<u8>,
    pub has_credential: bool,
    pub has_cache_control: bool,
    /// The client asks for part of the response, or for none if it has it already.
    pub narrows: bool,
    pub is_head: bool,
    pub bypass: Option<Reason>,
}

impl Survey {
    pub fn of(headers: &Headers, has_body: bool, credential_headers: &[HeaderName]) -> Self {
        let mut survey = Self { identity: Vec::with_capacity(192), ..Self::default() };
        survey.refuse(has_body, Reason::RequestBody);
        let mut address: [&[u8]; 4] = Default::default();
        for (name, value) in headers.iter() {
            match name {
                b":method" if value == b"GET" => {}
                b":method" if value == b"HEAD" => survey.is_head = true,
                b":method" => survey.bypass = Some(Reason::Method),
                b":scheme" => address[0] = value,
                b"x-forwarded-proto" => address[1] = value,
                b":authority" => address[2] = value,
                b":path" => address[3] = value,
                _ => survey.note(name, value),
            }
            survey.has_credential |= credential_headers.iter().any(|own| own.0.as_bytes() == name);
        }
        let [.., target] = address;
        survey.refuse(target.len() > MAX_TARGET_BYTES, Reason::LongUrl);
        survey.refuse(is_ambiguous(split_once(target, b'?').0), Reason::AmbiguousPath);
        // No header has an empty name, so this parts the overrides from the address.
        write_part(b"", &mut survey.identity);
        address.into_iter().for_each(|part| write_part(part, &mut survey.identity));
        survey
    }

    fn note(&mut self, name: &[u8], value: &[u8]) {
        match name {
            b"cache-control" => self.has_cache_control = true,
            b"if-none-match" | b"if-modified-since" | b"range" => self.narrows = true,
            b"if-match" | b"if-unmodified-since" => self.refuse(true, Reason::Precondition),
            b"accept" => {
                self.refuse(starts_with_any_case(value, "text/event-stream"), Reason::Stream)
            }
            // Envoy would turn a hit into a gRPC status.
            b"content-type" => {
                self.refuse(starts_with_any_case(value, "application/grpc"), Reason::Stream)
            }
            _ if overrides_target(name) => self.identify_by(name, value),
            b"forwarded" => {
                let pairs = members(value).flat_map(|hop| hop.split(|byte| *byte == b';'));
                let is_address = |pair: &[u8]| {
                    starts_with_any_case(pair, "for=") || starts_with_any_case(pair, "by=")
                };
                for pair in pairs.map(<[u8]>::trim_ascii).filter(|pair| !is_address(pair)) {
                    self.identify_by(name, pair);
                }
            }
            _ => {
                self.has_credential |=
                    CREDENTIAL_HEADERS.iter().any(|known| known.as_bytes() == name)
            }
        }
    }

    fn identify_by(&mut self, name: &[u8], value: &[u8]) {
        write_part(name, &mut self.identity);
        write_part(value, &mut self.identity);
    }

    fn refuse(&mut self, applies: bool, reason: Reason) {
        self.bypass = self.bypass.or(applies.then_some(reason));
    }
}

/// Frameworks let these headers override the host, the path or the method, and do not say so in `Vary`.
fn overrides_target(name: &[u8]) -> bool {
    matches!(
        name,
        b"x-forwarded-host"
            | b"x-forwarded-port"
            | b"x-forwarded-prefix"
            | b"x-forwarded-scheme"
            | b"x-forwarded-server"
            | b"x-forwarded-ssl"
            | b"x-host"
            | b"x-http-method"
            | b"x-http-method-override"
            | b"x-method-override"
            | b"x-original-host"
            | b"x-original-url"
            | b"x-rewrite-url"
    )
}

/// Whether every cache key has the header's whole value.
pub fn is_key_header(name: &[u8]) -> bool {
    name == b"x-forwarded-proto" || overrides_target(name)
}

/// WebSockets, CONNECT and gRPC, which the cache neither reads nor marks.
pub fn is_tunnel(request: &Request) -> bool {
    request.has_body
        && (request.headers.get("upgrade").is_some()
            || request.method() == b"CONNECT"
            || request.is_grpc())
}
