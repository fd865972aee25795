//! Dates, conditions, ranges, `Vary` and stored headers.

use super::conditional::{is_not_modified, range_applies};
use super::directives::Directives;
use super::fields::parse_date;
use super::range::{Selection, select};
use super::stored_headers::{to_keep, updated};
use super::vary::Vary;
use crate::cache::tests::headers;
use crate::test;

const EARLY: &str = "Sun, 06 Nov 1994 08:49:37 GMT";
const LATE: &str = "Mon, 07 Nov 1994 08:49:37 GMT";

#[test]
fn dates_are_read_in_their_three_formats_and_no_other() {
    for date in [
        EARLY,
        "Sunday, 06-Nov-94 08:49:37 GMT",
        "Sun Nov  6 08:49:37 1994",
        "SUN, 06 NOV 1994 08:49:37 gmt",
    ] {
        assert_eq!(parse_date(date.as_bytes()), Some(784_111_777), "{date}");
    }
    for date in [
        "Sun, 06 Nov 1994 08:49:37 UTC",
        "Sun, 06 Nov 94 08:49:37 GMT",
        "Sun 06 Nov 1994 08:49:37 GMT",
        "Sun, 31 Nov 1994 08:49:37 GMT",
        "Sun, 06 Nov 1994 8:49:37 GMT",
        "0",
    ] {
        assert_eq!(parse_date(date.as_bytes()), None, "{date}");
    }
    assert!(parse_date(b"Fri, 31 Dec 9999 23:59:59 GMT") > Some(1 << 37));
}

#[test]
fn an_entity_tag_outranks_a_date_and_only_a_strong_one_allows_a_range() {
    let stored = headers(&format!("etag: \"a\" | last-modified: {EARLY} | date: {LATE}"));
    for (request, expected) in [
        ("if-none-match: \"b,c\", W/\"a\"", true),
        ("if-none-match: *", true),
        (&format!("if-none-match: \"b\" | if-modified-since: {LATE}"), false),
        (&format!("if-modified-since: {EARLY}"), true),
        ("if-modified-since: Sat, 05 Nov 1994 08:49:37 GMT", false),
        ("if-modified-since: soon", false),
    ] {
        assert_eq!(is_not_modified(&headers(request), &stored), expected, "{request}");
    }
    let applies = |condition| range_applies(&headers(&format!("if-range: {condition}")), &stored);
    assert_eq!(["\"a\"", "W/\"a\"", EARLY, LATE].map(applies), [true, false, true, false]);
}

#[test]
fn one_valid_range_selects_a_part() {
    for (range, expected) in [
        ("bytes=0-0", Selection::Part(0..1)),
        ("Bytes=8-", Selection::Part(8..10)),
        ("bytes=-3", Selection::Part(7..10)),
        ("bytes=-30", Selection::Part(0..10)),
        ("bytes=5-99999999999999999999", Selection::Part(5..10)),
        ("bytes=4294967296-", Selection::Unsatisfiable),
        ("bytes=-0", Selection::Unsatisfiable),
        ("bytes=5-4", Selection::Whole),
        ("bytes=0-1,3-4", Selection::Whole),
        ("pages=0-1", Selection::Whole),
    ] {
        assert_eq!(select(range.as_bytes(), 10), expected, "{range}");
    }
}

#[test]
fn vary_overlooks_only_differences_that_carry_no_meaning() {
    let vary = Vary::parse(["X-List", "Accept-Language", "cookie"].map(str::as_bytes).into_iter())
        .unwrap();
    for (one, other, expected) in [
        ("x-list: 1, 2", "x-list: 1 | x-list: 2 | x-other: 3", true),
        ("x-list: 1, 2", "x-list: 2, 1", false),
        ("x-list: a", "x-list: A", false),
        ("x-list: ", "", false),
        ("accept-language: en, de;q=0.5", "accept-language: EN;q=1.0,DE ; q=0.5", true),
        ("accept-language: en, de", "accept-language: de, en", false),
        ("cookie: a=1, 2", "cookie: a=1,2", false),
    ] {
        assert_eq!(vary.agree(&headers(one), &headers(other)), expected, "{one} and {other}");
    }
}

#[test]
fn headers_of_one_connection_or_one_caller_are_not_kept() {
    let response = headers(
        ":status: 200 | connection: X-Hop | x-hop: 1 | keep-alive: 5 | proxy-authenticate: a | age: 3 | x-ratelimit-remaining: 9 \
         | cache-control: no-cache=\"X-User\" | x-rate-limit-remaining: 9 | x-user: a | x-kept: 1 | x-kept: 2",
    );
    let kept =
        format!("cache-control: no-cache=\"X-User\" | x-kept: 1 | x-kept: 2 | date: {EARLY}");
    assert_eq!(to_keep(&response, &Directives::of(&response), 784_111_777), headers(&kept));
}

#[test]
fn a_304_replaces_the_headers_that_it_has_but_not_those_of_the_body() {
    let stored = headers("content-encoding: gzip | x-old: 1 | x-new: 1 | x-new: 2");
    let merged = updated(&stored, &headers("content-encoding: br | content-length: 0 | x-new: 3"));
    assert_eq!(merged, headers("content-encoding: gzip | x-old: 1 | x-new: 3"));
}
