//! Combines a stored response's headers with those that the route computes for the request that gets it.
//!
//! Envoy applies the route to an empty response, and then appends the headers of Weir's reply. Where both have a header,
//! Weir repeats what the route did to the origin's value when the response was fetched.

use super::origin_response::{OriginResponse, has_header, is_representation_header, list_names};
use super::provenance::{HeaderEdit, Provenance};
use super::rfc::fields::joined;
use super::rfc::stored_headers::without;
use crate::host::Side;
use crate::http::{Headers, Reply};
use crate::request::Request;

/// Returns the values of the header `name`, given those in `stored` and the route's value for this request.
fn merge_values(
    name: &str,
    stored: &Headers,
    route_value: &[u8],
    edit: HeaderEdit,
) -> Vec<Vec<u8>> {
    let mut values: Vec<_> = stored.all(name).map(<[u8]>::to_vec).collect();
    let has_route_value = || {
        let prefix = values.join(&b',').strip_suffix(route_value).map(<[u8]>::to_vec);
        prefix.is_some_and(|prefix| prefix.is_empty() || prefix.ends_with(b","))
    };
    let kept_count = match edit {
        HeaderEdit::Unchanged => return values,
        HeaderEdit::Unknown if has_route_value() || is_representation_header(name.as_bytes()) => {
            return values;
        }
        // The last stored value may have been computed for another request.
        HeaderEdit::Unknown => values.len().saturating_sub(1),
        HeaderEdit::Appended => values.len(),
        HeaderEdit::Overwritten => 0,
    };
    values.truncate(kept_count);
    values.push(route_value.to_vec());
    values
}

/// Corrects the headers of the reply that Envoy is sending, which are `seen`, and which Weir gave as `sent`.
/// Returns headers that would have needed no correction, if there are any.
pub fn merge_into_reply(
    request: &Request,
    sent: &Headers,
    seen: &Headers,
    provenance: &Provenance,
) -> Option<Headers> {
    // The route may have a value for such a header in some requests and none in others.
    let is_edited = |edit| matches!(edit, HeaderEdit::Appended | HeaderEdit::Overwritten);
    let mut needs_correction = provenance.edits.iter().any(|(_, edit)| is_edited(*edit));
    let mut redundant_names = Vec::new();
    for name in list_names(sent).into_iter().filter(|name| !sent.all(name).eq(seen.all(name))) {
        let (ours, both) =
            (joined(sent, name).unwrap_or_default(), joined(seen, name).unwrap_or_default());
        let route_value =
            both.strip_suffix(ours.as_slice()).and_then(|rest| rest.strip_suffix(b","));
        let Some(route_value) = route_value else { continue };
        let edit = provenance.get_edit(name.as_bytes());
        let values = merge_values(name, sent, route_value, edit);
        replace_values(request, name, &values);
        // The route's value may equal the origin's for this request only.
        if edit == HeaderEdit::Unknown && values.join(&b',') == route_value {
            redundant_names.push(name.as_bytes());
        } else {
            needs_correction = true;
        }
    }
    // Envoy gives a type to a body without one, and removes the type of an empty body.
    if sent.get("content-type").is_some() != seen.get("content-type").is_some()
        && seen.get("content-type").is_none_or(|added| added == b"text/plain")
    {
        let values: Vec<_> = sent.all("content-type").map(<[u8]>::to_vec).collect();
        replace_values(request, "content-type", &values);
        needs_correction = true;
    }
    (!needs_correction).then(|| without(sent, |name| redundant_names.contains(&name)))
}

/// Returns the headers of `error` that the route computed. `is_from_origin` is false for Envoy's own errors.
pub fn get_route_headers(
    error: &OriginResponse,
    is_from_origin: bool,
    stored: &Headers,
) -> Headers {
    let is_about_the_error =
        |name: &[u8]| name.starts_with(b":") || matches!(name, b"content-length" | b"content-type");
    if error.has_snapshot() {
        return without(&error.get_route_headers(), is_about_the_error);
    }
    // Of an origin's error without a snapshot, only a header that every response has can be the route's.
    without(&error.effective_headers, |name| {
        is_about_the_error(name) || is_from_origin && !has_header(stored, name)
    })
}

/// Returns `stored` without the headers that `route_headers` replace, for a reply that Weir cannot correct afterwards.
pub fn remove_replaced(
    stored: &Headers,
    route_headers: &Headers,
    provenance: &Provenance,
) -> Headers {
    without(stored, |name| {
        has_header(route_headers, name)
            && match provenance.get_edit(name) {
                HeaderEdit::Unknown => !is_representation_header(name),
                edit => edit == HeaderEdit::Overwritten,
            }
    })
}

/// Turns the `error` that is passing into `reply`, with `route_headers`.
pub fn overwrite_error(
    request: &Request,
    error: &Headers,
    route_headers: &Headers,
    reply: &Reply,
    provenance: &Provenance,
) {
    let (envoy, stream) = (request.envoy(), request.stream);
    for name in list_names(error).into_iter().filter(|name| !name.starts_with(':')) {
        envoy.remove_header(stream, Side::Response, name.as_bytes());
    }
    let mut merged = without(route_headers, |name| has_header(&reply.headers, name));
    for name in list_names(&reply.headers) {
        let (route_value, edit) = match joined(route_headers, name) {
            Some(route_value) => (route_value, provenance.get_edit(name.as_bytes())),
            None => (Vec::new(), HeaderEdit::Unchanged),
        };
        merged.extend(
            merge_values(name, &reply.headers, &route_value, edit)
                .iter()
                .map(|value| (name, value)),
        );
    }
    merged.iter().for_each(|(name, value)| envoy.add_header(stream, Side::Response, name, value));
    for (name, value) in [(":status", reply.status.into()), ("content-length", reply.body.len())] {
        envoy.set_header(
            stream,
            Side::Response,
            name.as_bytes(),
            itoa::Buffer::new().format(value).as_bytes(),
        );
    }
}

fn replace_values(request: &Request, name: &str, values: &[Vec<u8>]) {
    let (envoy, stream) = (request.envoy(), request.stream);
    envoy.remove_header(stream, Side::Response, name.as_bytes());
    for value in values {
        envoy.add_header(stream, Side::Response, name.as_bytes(), value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn merging_repeats_the_routes_edit_and_never_keeps_another_requests_value() {
        use HeaderEdit::{Appended, Overwritten, Unchanged, Unknown};
        for (name, stored, edit, route_value, expected) in [
            ("x-a", &["origin"][..], Unchanged, "route", "origin"),
            ("x-a", &["origin"], Appended, "route", "origin,route"),
            ("content-type", &["origin"], Overwritten, "route", "route"),
            ("x-a", &["origin", "route"], Unknown, "route", "origin,route"),
            ("x-a", &["origin", "alice"], Unknown, "ice", "origin,ice"),
            ("content-security-policy", &["nonce-1"], Unknown, "nonce-2", "nonce-2"),
            ("cache-control", &["max-age=60"], Unknown, "no-store", "max-age=60"),
        ] {
            let stored: Headers = stored.iter().map(|value| (name, value)).collect();
            let merged = merge_values(name, &stored, route_value.as_bytes(), edit);
            assert_eq!(merged.join(&b','), expected.as_bytes(), "{name}: {edit:?}");
        }
    }
}
