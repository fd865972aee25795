//! Whether Envoy can buffer the largest request body that a limit reads.

use super::Report;
use crate::envoy_file::Node;
use crate::plugin::{BODY_BUFFER_FIELD, DEFAULT_BUFFER_BYTES, Plugin};

/// Envoy's default `initial_stream_window_size`, which is also an HTTP/2 stream's buffer limit.
const DEFAULT_HTTP2_WINDOW_BYTES: f64 = (16 << 20) as f64;

pub fn check(plugin: &Plugin, listener: &Node, manager: &Node, report: &mut Report) {
    let Some(body_bytes) = plugin.held_body_bytes else { return };
    let is_enough = |bytes: f64| bytes >= body_bytes as f64;
    let (setting, stream_bytes) = find_stream_buffer(listener, manager);
    if is_enough(stream_bytes) {
        return;
    }
    let hosts = manager.get("route_config.virtual_hosts").items();
    let routes = hosts.iter().flat_map(|host| {
        let routes = host.get("routes").items().into_iter();
        routes.filter(|route| route.get("route").exists()).map(move |route| (host, route))
    });
    let (sufficient, insufficient): (Vec<_>, Vec<_>) =
        routes.partition(|(host, route)| get_route_buffer(host, route).is_some_and(is_enough));
    let remedy = format!(
        "Envoy buffers {stream_bytes} bytes of a request and answers 413 beyond that, but max_request_body is {body_bytes}; \
         set `{BODY_BUFFER_FIELD}: {body_bytes}` on the virtual hosts or routes where a limit reads the body, or lower max_request_body"
    );
    match insufficient.first() {
        Some((host, _)) if sufficient.is_empty() => {
            report.refuse(&host.get(BODY_BUFFER_FIELD), remedy)
        }
        // No limit may read the body on these routes.
        Some((_, route)) => report.warn(&route.get(BODY_BUFFER_FIELD), remedy),
        None if sufficient.is_empty() => {
            report
                .warn(&setting, format!("discovered routes are not checked. By default, {remedy}"));
        }
        None => {}
    }
}

/// Returns the smallest buffer limit of any enabled protocol, in bytes, with the field that sets it.
fn find_stream_buffer<'a>(listener: &Node<'a>, manager: &Node<'a>) -> (Node<'a>, f64) {
    let connection = listener.get("per_connection_buffer_limit_bytes");
    let window = manager.get("http2_protocol_options.initial_stream_window_size");
    // Zero turns the connection's limit off.
    let connection_bytes = match get_bytes(&connection) {
        Some(0.0) => f64::INFINITY,
        bytes => bytes.unwrap_or(DEFAULT_BUFFER_BYTES as f64),
    };
    let window_bytes = get_bytes(&window).unwrap_or(DEFAULT_HTTP2_WINDOW_BYTES);
    let codec = manager.get("codec_type");
    if codec.is("HTTP2") || !codec.is("HTTP1") && window_bytes < connection_bytes {
        (window, window_bytes)
    } else {
        (connection, connection_bytes)
    }
}

/// The first field that is set applies, in Envoy's order of precedence.
fn get_route_buffer(host: &Node, route: &Node) -> Option<f64> {
    let fields = [BODY_BUFFER_FIELD, "per_request_buffer_limit_bytes"].into_iter();
    fields.flat_map(|field| [route.get(field), host.get(field)]).find_map(|node| get_bytes(&node))
}

/// A wrapped integer can also be written as `{value: N}`.
fn get_bytes(node: &Node) -> Option<f64> {
    node.number().or_else(|| node.get("value").number())
}
