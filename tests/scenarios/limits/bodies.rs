//! Limits that read the request's body.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;

use super::encodings::compress_gzip;
use super::*;
use weir_tests::{Responses, lab};

const BY_NAME: &str = "limits: [{name: login, key: 'body:/name', rate: 2/h, on_missing: skip}]\n";

fn post(fleet: &Fleet, content_type: &str, body: impl Into<Vec<u8>>) -> Call {
    fleet.post("/").header("content-type", content_type).body(body.into())
}

/// Answers a request's headers at once. For `/open`, the response ends only after some of the body.
fn hasty_origin() -> SocketAddr {
    let answer = |mut socket: TcpStream| {
        let mut lines = BufReader::new(socket.try_clone()?).lines().map_while(Result::ok);
        let head: String = lines.by_ref().take_while(|line| !line.is_empty()).collect();
        let path = head.split(' ').nth(1).unwrap_or_default();
        let body = if path == "/empty" { "" } else { "hasty" };
        let fields = format!("connection: close\r\ncontent-length: {}", body.len());
        let (now, later) = if path == "/open" { ("", body) } else { (body, "") };
        socket.write_all(format!("HTTP/1.1 200 OK\r\n{fields}\r\n\r\n{now}").as_bytes())?;
        lines.next();
        socket.write_all(later.as_bytes())?;
        lines.for_each(drop);
        io::Result::Ok(())
    };
    let address = lab::own_address();
    let listener = TcpListener::bind(address).unwrap();
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|socket| _ = thread::spawn(move || answer(socket)));
    });
    address
}

#[test]
fn a_field_is_the_same_subject_however_the_body_spells_it() {
    let fleet = fleet(BY_NAME).start();
    let json = |body| post(&fleet, "application/json", body);
    let form = |body| post(&fleet, "application/x-www-form-urlencoded", body);
    assert_eq!(json(r#"{"name":"a"}"#).times(2).admitted(), 2);
    let spellings = [
        json(r#" { "x": {"name": "b"}, "n\u0061me" : "\u0061" } "#),
        json("\u{feff}{\"name\":\"a\"}"),
        json(r#"{"NAME":"a"}"#),
        post(&fleet, "text/plain", r#"{"name":"a"}"#),
        form("x=1&name=%61"),
        form(r#"{"name":"a"}"#),
    ];
    assert_eq!(statuses(spellings), [429; 6]);
    assert_eq!(statuses([json(r#"{"name":"b","name":"a"}"#), form("name=b&name=a")]), [400; 2]);
    assert_eq!(fleet.origin().requests(), 2);
}

#[test]
fn unreadable_body_is_refused_with_its_cause_and_only_logged_in_shadow_mode() {
    let fleet = fleet(
        "limits:
          - {name: key, match: {path: /}, key: 'body:/name', rate: 1/h, on_missing: skip}
          - {name: cost, match: {path: /cost}, cost: {reserve: {from: 'body:/name', default: 1}}, rate: 99/h}
          - {name: plan, match: {path: /plan}, rate: 99/h, overrides: [{match: {where: {'body:/name': a}}, rate: 1/h}]}
          - {name: excepted, match: {path: /excepted}, except: {client_ip: 127.0.0.0/8}, key: 'body:/name', rate: 1/h}
          - {name: shadow, mode: shadow, match: {path: /shadow}, key: 'body:/name', rate: 1/h}",
    )
    .start();
    assert_eq!(fleet.post("/").json(&json!({"other": 1})).times(3).admitted(), 3);
    assert_eq!(fleet.post("/").times(3).admitted(), 3);

    let json = |body: &[u8]| post(&fleet, "application/json", body);
    let bomb = compress_gzip(format!("{}{{}}", " ".repeat(50 << 20)).as_bytes());
    let cases = [
        (json(br#"{"name": "a""#), 400, "not valid JSON"),
        (json(&[b'['; 200_000]), 400, "not valid JSON"),
        (json(b"\x1f\x8b\x08\xff").header("content-encoding", "gzip"), 400, "not valid gzip"),
        (json(&bomb).header("content-encoding", "gzip"), 413, "decompresses to over"),
        (json(b"{}").header("content-encoding", "br"), 415, "unsupported encoding"),
        (post(&fleet, "application/json; charset=utf-7", "{}"), 415, "unsupported charset"),
        (post(&fleet, "application/xml", "<name>a</name>"), 415, "not JSON"),
        (post(&fleet, "multipart/form-data; boundary=x", "--x\r\n"), 400, "not valid multipart"),
        (fleet.get("/").json(&json!({"name": "a"})), 400, "GET"),
    ];
    for (call, status, cause) in &cases {
        for path in ["/", "/cost", "/plan"] {
            let response = call.clone().path(path).send();
            assert!(
                response.status == *status && response.text().contains(cause),
                "{path}: {response:?}"
            );
        }
        for path in ["/excepted", "/shadow", "/other"] {
            assert_eq!(call.clone().path(path).send().status, 200, "{path}: {cause}");
        }
    }
    let response = json(br#"{"name": {"$ne": 1}}"#).send();
    assert!(response.status == 400 && response.text().contains("single value"), "{response:?}");
    assert_eq!(fleet.origin().requests(), 6 + 3 * cases.len());
    eventually("each refusal is logged", || {
        decisions(&fleet, "shadow", "shadowed") == cases.len() as u64
    });
}

#[test]
fn a_body_in_pieces_reaches_the_origin_whole_or_not_at_all() {
    let fleet = fleet(BY_NAME).start();
    let body = json!({"a": "x".repeat(300_000), "name": "a"}).to_string();
    let upload = |call: Call| {
        let (mut writer, pending) = call.upload();
        body.as_bytes().chunks(70_001).for_each(|chunk| _ = writer.send(chunk.to_vec()));
        drop(writer);
        pending.wait().status
    };
    assert_eq!(
        [fleet.post("/"), fleet.post("/").http2(), fleet.post("/")].map(upload),
        [200, 200, 429]
    );
    let seen = fleet.origin().seen();
    assert!(seen.len() == 2 && seen.iter().all(|request| request.body == body));
}

#[test]
fn a_body_that_ends_in_trailers_is_counted() {
    let fleet = fleet(BY_NAME).start();
    let upload = |_| {
        let (mut writer, pending) = fleet.post("/").http2().upload();
        writer.send(r#"{"name":"a"}"#);
        writer.trailers(&[("x-checksum", "1")]);
        pending.wait().status
    };
    assert_eq!([0; 3].map(upload), [200, 200, 429]);
}

#[test]
fn a_response_that_comes_before_the_body_waits_for_the_decision() {
    let fleet = fleet(BY_NAME).upstream(hasty_origin()).start();
    let received = || fleet.stat("cluster.origin.upstream_cx_rx_bytes_total");
    let upload = |call: &Call, name: &str| {
        let before = received();
        let (mut writer, pending) = call.upload();
        writer.send(r#"{"name":"#);
        eventually("the origin has answered", || received() > before);
        writer.send(format!("\"{name}\"}}\n"));
        drop(writer);
        pending.wait()
    };
    let mut addresses = (1..).map(|n| format!("192.0.2.{n}"));
    for (protocol, call) in [("1", fleet.post("/")), ("2", fleet.post("/").http2())] {
        // Envoy drops the body once the response has ended, so the address stands in.
        for (path, text) in [("/empty", ""), ("/whole", "hasty")] {
            let call = call.clone().path(path).from(&addresses.next().unwrap());
            let responses: Responses =
                ["a", "b", "c"].into_iter().map(|name| upload(&call, name)).collect();
            assert_eq!(responses.statuses(), [200, 200, 429], "{path} over HTTP/{protocol}");
            assert_eq!((responses[1].text(), remaining(&responses[1])), (text, 0));
        }
        // This origin still reads the body, so sending it late must not hide the name.
        let from_anywhere = |_| {
            upload(&call.clone().path("/open").from(&addresses.next().unwrap()), protocol).status
        };
        assert_eq!([0; 3].map(from_anywhere), [200, 200, 429], "HTTP/{protocol}");
    }
}

#[test]
fn an_oversized_body_gets_413_whether_or_not_it_states_its_length() {
    let fleet = fleet(format!("{BY_NAME}max_request_body: 1KiB")).start();
    let of_size = |size: usize| format!("{:size$}", r#"{"name":"a"}"#);
    assert_eq!(fleet.post("/").body(of_size(1024)).send().status, 200);
    let refusal = fleet.post("/").body(of_size(1025)).send();
    assert_eq!((refusal.status, &refusal.json()["status"]), (413, &json!(413)));

    let (mut writer, pending) = fleet.post("/").http2().upload();
    writer.send(of_size(1000));
    writer.send(" ".repeat(1000));
    assert_eq!(pending.wait().status, 413);
    assert_eq!((fleet.origin().requests(), decisions(&fleet, "login", "refused")), (1, 2));
}

#[test]
fn the_largest_body_allowed_passes_and_one_past_envoy_s_buffer_gets_413() {
    let fleet = fleet(BY_NAME).start();
    let of_size = |size: usize| " ".repeat(size - 12) + r#"{"name":"a"}"#;
    for call in [fleet.post("/"), fleet.post("/").http2()] {
        assert_eq!(call.clone().body(of_size((1 << 20) + 1)).send().status, 413);
        assert_eq!(call.body(of_size(1 << 20)).send().status, 200);
    }
    assert_eq!(fleet.post("/").body(of_size(12)).send().status, 429);
    assert_eq!(fleet.origin().requests(), 2);
}

#[test]
fn a_condition_on_the_body_chooses_the_limit_and_a_denial_refunds_those_on_the_headers() {
    let fleet = fleet(
        "limits:
          - {name: all, key: client_ip, rate: 3/h}
          - {name: large, match: {where: {'body:/model': large}}, rate: 1/h}",
    )
    .start();
    let ask = |model| fleet.post("/").json(&json!({"model": model}));
    assert_eq!(ask("large").times(3).statuses(), [200, 429, 429]);
    (0..2).for_each(|_| wait_until_admitted(&ask("small")));
    assert_eq!(violated(&ask("small").send()), json!(["all"]));

    let unreadable = fleet.post("/").from("192.0.2.1").body("{'model': 'large'}");
    assert_eq!(unreadable.send().status, 400);
}
