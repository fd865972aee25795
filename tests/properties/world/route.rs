//! What a simulated Envoy's route does to response headers.

use weir_core::cache::SNAPSHOT_HEADER;
use weir_core::http::Headers;

#[derive(Clone, Copy, Debug)]
pub enum AppendAction {
    Append,
    AddIfAbsent,
    Overwrite,
    OverwriteIfExists,
}

#[derive(Default)]
pub struct Route {
    pub name: &'static str,
    /// Whether the router has the upstream filter that records the origin's headers.
    pub has_upstream_filter: bool,
    /// Each response header that the route sets, with the request header whose value it gets.
    pub copied_headers: Vec<(&'static str, &'static str, AppendAction)>,
}

impl Route {
    /// Returns the origin's `response` as the HTTP filters see it.
    pub(super) fn forward_response(
        &self,
        request: &Headers,
        mut response: Headers,
        needs_snapshot: bool,
    ) -> Headers {
        if self.has_upstream_filter && needs_snapshot {
            let fields = response.iter().map(|(name, value)| {
                [name, format!(" {} ", value.len()).as_bytes(), value, b";"].concat()
            });
            let snapshot = fields.collect::<Vec<_>>().concat();
            response.push(SNAPSHOT_HEADER, snapshot);
        }
        self.edit_response(request, response)
    }

    /// Envoy applies the route to a local reply before it adds the reply's own headers.
    pub(super) fn build_local_reply(
        &self,
        request: &Headers,
        status: u16,
        headers: &Headers,
    ) -> Headers {
        let mut reply =
            self.edit_response(request, Headers::from_iter([(":status", status.to_string())]));
        reply.extend(headers.iter());
        reply
    }

    fn edit_response(&self, request: &Headers, mut response: Headers) -> Headers {
        for &(name, source, action) in &self.copied_headers {
            let Some(value) = request.get(source) else { continue };
            match (action, response.get(name).is_some()) {
                (AppendAction::AddIfAbsent, true) | (AppendAction::OverwriteIfExists, false) => {
                    continue;
                }
                (AppendAction::Overwrite | AppendAction::OverwriteIfExists, true) => {
                    response =
                        response.iter().filter(|(field, _)| *field != name.as_bytes()).collect();
                }
                _ => {}
            }
            response.push(name, value);
        }
        response
    }
}
