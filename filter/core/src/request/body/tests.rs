use std::io::Write;

use flate2::{Compression, GzBuilder};

use super::*;
use crate::test;
use crate::testing::FakeHost;

const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=b";
const MAX_SIZE: usize = 1 << 20;

fn receive_body(
    headers: &[(&str, &str)],
    body: &[u8],
    demand: BodyDemand,
    chunk_size: usize,
) -> Request {
    let request = FakeHost::new().request("POST", "/", headers);
    request.expect_body(demand, MAX_SIZE, [&Pointer::parse("/a")].into_iter());
    for chunk in body.chunks(chunk_size) {
        request.body_reader().unwrap().append(&request.headers, chunk);
    }
    request.finish_body();
    request
}

/// Returns the value of `body:/a` as text, or the name of its variant or of the body's error.
fn read_field(headers: &[(&str, &str)], body: &[u8]) -> String {
    let request = receive_body(headers, body, BodyDemand::Fields, 7);
    match (request.get_body_error(), request.read_body_field(&Pointer::parse("/a")).equivalent) {
        (Some(error), _) => format!("{error:?}").split('(').next().unwrap().to_owned(),
        (None, Value::One(text)) => String::from_utf8(text.into_owned()).unwrap(),
        (None, value) => format!("{value:?}"),
    }
}

#[test]
fn read_field_of_json_or_form_returns_value_or_cause() {
    let latin1_json = "application/json; charset=ISO-8859-1";
    let cases: [(&str, &[u8], &str); 21] = [
        ("application/json", br#"{"a": 1.0e1, "A": 10, "a": null}"#, "10"),
        ("application/json", br#"{"b": {"a": 1}, "c": "\ud800"}"#, "Missing"),
        ("application/json", br#"{"a": [1]}"#, "Unreadable"),
        ("application/json", br#"{"a": 1} {"a": 2}"#, "Malformed"),
        ("application/json", b"a=1", "Malformed"),
        (latin1_json, b"{\"a\": \"\xe9\"}", "é"),
        (latin1_json, "{\"a\": \"é\"}".as_bytes(), "é"),
        ("application/json; charset=gbk", br#"{"a": "x"}"#, "x"),
        ("application/json; charset=gbk", b"{\"a\": \"\xb0\xa1\"}", "UnsupportedCharset"),
        ("application/json; charset=utf-8; charset=utf-7", b"{}", "UnsupportedCharset"),
        ("text/plain", b"a=1", "UnsupportedFormat"),
        (FORM, b"b=2&a=x+%FF", "x \u{fffd}"),
        (FORM, br#"{"a": 1, "b": "&a=2&"}"#, "Ambiguous"),
        (FORM, br#"{"a": 1, "b": "&a=2&", "c": NaN}"#, "Malformed"),
        (FORM, br#"/* &a=2& */ {"a": 1}"#, "UnsupportedFormat"),
        (FORM, b"<a>1</a>", "UnsupportedFormat"),
        (FORM, b"\x81\xa1a\x01", "UnsupportedFormat"),
        ("application/x-www-form-urlencoded; charset=ibm037", b"a=1", "UnsupportedCharset"),
        ("application/x-www-form-urlencoded; charset=shift_jis", b"a=1&b=%82%A0", "1"),
        ("text/plain, application/x-www-form-urlencoded", b"a=1", "1"),
        ("multipart/form-data; xboundary=c; boundary=b", b"--b--", "Malformed"),
    ];
    for (content_type, body, expected) in cases {
        let actual = read_field(&[("content-type", content_type)], body);
        assert_eq!(actual, expected, "{content_type}: {}", body.escape_ascii());
    }
}

#[test]
fn read_field_of_multipart_finds_every_name_or_refuses_the_syntax() {
    for (head, expected) in [
        ("Content-Disposition: form-data; name=\"a\"", "1"),
        ("content-disposition:form-data;NAME=a; filename=\"x\"", "1"),
        ("Content-Disposition: form-data; name='a'", "1"),
        ("Content-Disposition: form-data; name=\"\\a\"", "1"),
        ("Content-Disposition: form-data; name=\"b\"; name=\"a\"", "1"),
        ("Content-ID: a", "1"),
        ("Content-Disposition: name=a; name=a; name=a; name=a; name=a", "Malformed"),
        ("Content-Disposition: form-data; name=\"b\"; filename=\"a\"", "Missing"),
        ("Content-Disposition: form-data; name*=utf-8''%61", "Malformed"),
        ("Content-Disposition: form-data; name=a/b", "Malformed"),
        ("Content-Disposition: form-data;\r\n name=\"a\"", "Malformed"),
        ("X: y\n\nContent-Disposition: form-data; name=\"a\"", "Malformed"),
        ("Content-ID: a\r\nContent-Transfer-Encoding: base64", "UnsupportedEncoding"),
        ("Content-ID: a\r\nContent-Type: text/plain; charset=utf-16", "UnsupportedCharset"),
        ("X: y\r\n\r\n\r\n--b--\r\nContent-ID: a", "Malformed"),
    ] {
        let body = format!("--b\r\n{head}\r\n\r\n1\r\n--b--\r\n");
        assert_eq!(read_field(&[("content-type", MULTIPART)], body.as_bytes()), expected, "{head}");
    }
}

#[test]
fn read_field_of_gzip_refuses_hidden_values_and_excess_size() {
    let compress = |builder: GzBuilder, text: &str| {
        let mut encoder = builder.write(Vec::new(), Compression::best());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let plain = compress(GzBuilder::new(), "a=1");
    let pad = |size| compress(GzBuilder::new(), &format!("a=1&b={}", "x".repeat(size)));
    for (coding, body, expected) in [
        ("gzip", plain.clone(), "1"),
        ("gzip", pad(60_000), "1"),
        ("gzip", pad(500_000), "DecompressedTooLarge"),
        ("gzip", compress(GzBuilder::new().comment("&a=2&"), "a=1"), "Ambiguous"),
        ("gzip", plain.repeat(2), "Malformed"),
        ("gzip", plain[..plain.len() - 1].to_vec(), "Malformed"),
        ("deflate", b"a=1".to_vec(), "Malformed"),
        ("gzip, gzip", plain, "UnsupportedEncoding"),
    ] {
        let headers = [("content-type", FORM), ("content-encoding", coding)];
        assert_eq!(read_field(&headers, &body), expected, "{coding}, {} bytes", body.len());
    }
}

#[test]
fn streamed_body_yields_its_parameters_at_any_chunk_size() {
    let padding = "-x\r\n".repeat(20_000);
    let part = |name: &str, text: &str| format!("--b\r\nContent-ID: {name}\r\n\r\n{text}\r\n");
    let multipart = [part("b", &padding), part("a", "1"), part("c", &padding), "--b--".to_owned()];
    let one = || Value::One(b"1".into());
    for (content_type, body, expected) in [
        (FORM, format!("b={padding}&a=1&c={padding}"), one()),
        (FORM, format!("a={padding}"), Value::Oversized),
        (FORM, format!("{}a=1", "+".repeat(200_000)), Value::Unreadable),
        ("application/json", serde_json::json!({"0": padding, "a": 1}).to_string(), one()),
        ("application/json; charset=utf-7", r#"{"a": 1}"#.to_owned(), one()),
        ("application/json", r#"{"a": {"a": 1}}"#.to_owned(), Value::Missing),
        ("application/connect+json", r#"{"a": 1}"#.to_owned(), Value::Missing),
        (MULTIPART, multipart.concat(), one()),
        (MULTIPART, multipart[..3].concat(), Value::Unreadable),
    ] {
        for chunk_size in [3, 1000, 70_000] {
            let headers = [("content-type", content_type)];
            let request =
                receive_body(&headers, body.as_bytes(), BodyDemand::Parameters, chunk_size);
            assert_eq!(
                request.read_body_parameter(&["a".to_owned()]),
                expected,
                "chunks of {chunk_size}"
            );
        }
    }
}
