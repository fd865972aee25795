//! Limits on gRPC calls.

use std::time::Duration;

use super::settlement::{assert_charged, format_limit, with_probe};
use super::*;
use weir_tests::Gate;

/// An empty message with its length prefix.
const MESSAGE: [u8; 5] = [0; 5];

fn build_rpc(fleet: &Fleet, path: &str) -> Call {
    build_rpc_as(fleet, path, "application/grpc+proto")
}

fn build_rpc_as(fleet: &Fleet, path: &str, content_type: &str) -> Call {
    fleet.post(path).http2().header("content-type", content_type).body(MESSAGE.to_vec())
}

fn get_grpc_status(response: &Response) -> u32 {
    let code = response.header("grpc-status").or(response.trailers.get("grpc-status"));
    code.unwrap_or_else(|| panic!("no grpc-status in {response:?}")).parse().unwrap()
}

/// Ends with the code in `x-code`, or 0, and the cost in `x-cost`. The path says where these go.
fn serve_rpc(request: &Request) -> Reply {
    let code = request.header("x-code").unwrap_or("0").to_owned();
    let cost = request.header("x-cost").unwrap_or("none").to_owned();
    let content_type = request.header("content-type").unwrap_or("text/plain");
    let reply = Reply::status(200).header("content-type", content_type);
    let build_frame = |flags: u8, payload: String| {
        [&[flags][..], &(payload.len() as u32).to_be_bytes(), payload.as_bytes()].concat()
    };
    let sends_message = request.path == "/stream";
    match request.path.as_str() {
        "/headers" => reply.header("grpc-status", code).header("x-cost", cost),
        "/web" => {
            reply.body(build_frame(0x80, format!("grpc-status: {code}\r\nx-cost: {cost}\r\n")))
        }
        "/connect" => {
            let error = (code != "0").then(|| json!({"code": code}));
            reply.body(build_frame(2, json!({"error": error}).to_string()))
        }
        _ => reply.stream(move |mut body| {
            if sends_message {
                body.send(MESSAGE.to_vec());
            }
            body.trailers(&[("grpc-status", &code), ("x-cost", &cost)]);
        }),
    }
}

#[test]
fn each_grpc_code_counts_as_its_http_status_in_headers_or_trailers() {
    let expected_statuses =
        [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401, 500];
    let statuses = std::collections::BTreeSet::from(expected_statuses);
    let format_limit = |status| {
        format!(
            "{{name: s{status}, key: 'header:x-user', rate: 9/{AGES}, count: {{statuses: {status}}}}}"
        )
    };
    let limits = statuses.iter().map(format_limit).collect::<Vec<_>>().join(", ");
    let fleet = fleet(format!("{{response_headers: ietf_draft_11, limits: [{limits}]}}"))
        .edit(|envoy| _ = envoy.upstream_http2())
        .origin(with_probe(serve_rpc))
        .start();
    let assert_counted_as = |user: &str, expected_status: u16| {
        eventually(&format!("{user} counts as {expected_status} alone"), || {
            let probe = fleet.get("/probe").user(user).send();
            statuses.iter().all(|status| {
                let remaining = 9 - u8::from(*status == expected_status);
                probe
                    .header("ratelimit")
                    .unwrap()
                    .contains(&format!("\"s{status}\";r={remaining};"))
            })
        });
    };
    for (code, expected_status) in (0..).zip(expected_statuses) {
        for path in ["/headers", "/trailers", "/stream"] {
            let user = format!("{path} {code}");
            let call = build_rpc(&fleet, path).user(&user).header("x-code", code.to_string());
            assert_eq!(get_grpc_status(&call.send()), code);
            assert_counted_as(&user, expected_status);
        }
    }
    for (path, content_type, code, expected_status) in [
        ("/headers", "application/grpc-web", "16", 401),
        ("/web", "application/grpc-web+proto", "7", 403),
        ("/web", "application/grpc-web+proto", "0", 200),
        ("/connect", "application/connect+proto", "unauthenticated", 401),
        ("/connect", "application/connect+proto", "0", 200),
    ] {
        let user = format!("{content_type} {code}");
        let call = build_rpc_as(&fleet, path, content_type).user(&user).header("x-code", code);
        assert_eq!(call.header("connect-accept-encoding", "gzip").send().status, 200);
        let accepts_gzip = fleet.origin().last().header("connect-accept-encoding") == Some("gzip");
        assert_eq!(accepts_gzip, path != "/connect");
        assert_counted_as(&user, expected_status);
    }
}

#[test]
fn rpc_settles_from_trailer_and_is_refunded_only_if_it_fails_before_any_message() {
    let fleet = fleet(format!("limits: [{}]", format_limit("'response_header:x-cost'", "")))
        .edit(|envoy| _ = envoy.upstream_http2())
        .origin(with_probe(serve_rpc))
        .start();
    for (path, content_type, code, cost, expected_cost) in [
        ("/stream", "application/grpc", "0", "30", 30),
        ("/stream", "application/grpc", "13", "900", 900),
        ("/stream", "application/grpc", "0", "none", 400),
        ("/stream", "application/grpc", "13", "none", 400),
        ("/trailers", "application/grpc", "13", "none", 0),
        ("/headers", "application/grpc", "3", "none", 0),
        ("/headers", "application/grpc", "3", "12", 12),
        ("/web", "application/grpc-web", "0", "25", 25),
        ("/stream", "text/plain", "0", "60", 60),
    ] {
        let user = format!("{path} {content_type} {code} {cost}");
        let call = build_rpc_as(&fleet, path, content_type).user(&user);
        assert_eq!(call.header("x-code", code).header("x-cost", cost).send().status, 200);
        assert_charged(&fleet, &user, expected_cost);
    }
}

#[test]
fn canceled_rpc_counts_as_failed_login_only_before_its_first_message() {
    let gate = Gate::new();
    let origin_gate = gate.clone();
    let script = move |request: &Request| {
        let (gate, sends_message) = (origin_gate.clone(), request.path == "/stream");
        Reply::status(200).header("content-type", "application/grpc").stream(move |mut body| {
            if sends_message {
                body.send(MESSAGE.to_vec());
            }
            gate.wait();
        })
    };
    let limit = format_limit("'response_header:x-cost'", "count: {statuses: [401, 403]},");
    let fleet = fleet(format!("limits: [{limit}]"))
        .edit(|envoy| _ = envoy.upstream_http2())
        .origin(with_probe(script))
        .start();
    build_rpc(&fleet, "/silent").user("silent").open().hang_up();
    assert_charged(&fleet, "silent", 400);
    assert!(build_rpc(&fleet, "/stream").user("stream").open().chunk().is_some());
    assert_charged(&fleet, "stream", 0);
    gate.open();
}

#[test]
fn grpc_denial_has_code_readable_message_and_retry_pushback() {
    let fleet = fleet(
        r#"redis: {timeout: 2s}
limits:
  - {name: api, match: {path: /api}, key: 'header:x-user', on_missing: deny, rate: 1/h}
  - {name: fast, match: {path: /fast}, rate: 2/s, burst: 1}
  - {name: text, match: {path: /text}, rate: 1/h, reply: {body: "Trop tôt: 100%\n"}}
  - {name: json, match: {path: /json}, rate: 1/h, reply: {body: "{}", content_type: application/json}}"#,
    )
    .edit(|envoy| {
        let grpc_web = "{name: envoy.filters.http.grpc_web, typed_config: {
            '@type': type.googleapis.com/envoy.extensions.filters.http.grpc_web.v3.GrpcWeb}}";
        envoy.upstream_http2().filter_before(grpc_web);
    })
    .origin(serve_rpc)
    .start();
    let get_denial = |call: Call| {
        let response = weir_tests::poll("the call is denied", || {
            Some(call.send()).filter(|response| response.header("grpc-message").is_some())
        });
        assert!(response.body.is_empty(), "{response:?}");
        let pushback_ms: i64 = response.header("grpc-retry-pushback-ms").unwrap().parse().unwrap();
        (
            get_grpc_status(&response),
            response.header("grpc-message").unwrap().to_owned(),
            pushback_ms,
        )
    };

    let up_to_an_hour = 3_500_000..=3_600_000;
    let web_call = build_rpc_as(&fleet, "/api", "application/grpc-web+proto").user("web");
    for (call, expected_message, expected_pushback_ms) in [
        (build_rpc(&fleet, "/api").user("a"), "Rate limit exceeded: api", up_to_an_hour.clone()),
        (web_call, "Rate limit exceeded: api", up_to_an_hour.clone()),
        (build_rpc(&fleet, "/text"), "Trop t%C3%B4t: 100%25", up_to_an_hour.clone()),
        (build_rpc(&fleet, "/json"), "Rate limit exceeded", up_to_an_hour),
        (build_rpc(&fleet, "/fast"), "Rate limit exceeded: fast", 1..=501),
    ] {
        let (code, message, pushback_ms) = get_denial(call);
        assert_eq!((code, message.as_str()), (8, expected_message));
        assert!(expected_pushback_ms.contains(&pushback_ms), "{message}: {pushback_ms}");
    }

    let (_, _, pushback_ms) = get_denial(build_rpc(&fleet, "/fast"));
    std::thread::sleep(Duration::from_millis(pushback_ms as u64));
    assert_eq!(get_grpc_status(&build_rpc(&fleet, "/fast").send()), 0);

    let response = build_rpc(&fleet, "/text").send();
    assert_eq!((response.status, response.header("content-type")), (200, Some("application/grpc")));

    let (code, message, pushback_ms) = get_denial(build_rpc(&fleet, "/api"));
    assert_eq!((code, pushback_ms), (3, -1));
    assert!(message.starts_with("The limit api needs header:x-user"), "{message}");

    fleet.redis().kill();
    let expected = (14, "Rate limit cannot be checked: api".to_owned(), 1000);
    assert_eq!(get_denial(build_rpc(&fleet, "/api").user("b")), expected);
}
