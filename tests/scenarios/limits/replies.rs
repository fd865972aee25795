//! What clients are told.

use std::collections::BTreeSet;
use std::time::Instant;

use super::*;

const TWO_AN_HOUR: &str = "limits: [{name: api, rate: 2/h}]\n";

#[test]
fn a_refusal_is_a_problem_that_names_every_limit_that_denied() {
    let text = "limits: [{name: a, rate: 1/h}, {name: roomy, rate: 9/h}, {name: b, rate: 1/2h}]";
    let fleet = fleet(text).edit(|envoy| _ = envoy.cors()).start();
    let start = Instant::now();
    let refusal = &fleet.get("/").header("origin", "https://app.test").times(2)[1];
    assert_eq!(refusal.header("content-type"), Some("application/problem+json"));
    assert_eq!((violated(refusal), &refusal.json()["status"]), (json!(["a", "b"]), &json!(429)));
    assert!((7200 - start.elapsed().as_secs()..=7200).contains(&refusal.number("retry-after")));
    assert_eq!(refusal.header("access-control-allow-origin"), Some("https://app.test"));

    let head = fleet.head("/").send();
    assert_eq!((head.status, head.body.len()), (429, 0));
}

#[test]
fn a_limit_s_own_reply_is_sent_as_it_is() {
    let fleet = fleet(
        r#"limits:
          - {name: page, match: {path: /page}, rate: 1/h, reply: {body: "<p>Trop tôt %s</p>", content_type: text/html}}
          - {name: text, match: {path: /text}, rate: 1/h, reply: {body: slow down}}"#,
    )
    .start();
    for (path, content_type, body) in [
        ("/page", "text/html", "<p>Trop tôt %s</p>"),
        ("/text", "text/plain; charset=utf-8", "slow down"),
    ] {
        let refusal = &fleet.get(path).times(2)[1];
        assert_eq!(
            (refusal.status, refusal.header("content-type"), refusal.text()),
            (429, Some(content_type), body)
        );
        assert!(refusal.number("retry-after") > 0);
    }
}

#[test]
fn x_ratelimit_headers_replace_the_origin_s_and_count_seconds() {
    let fleet =
        fleet(TWO_AN_HOUR).origin(|_| Reply::ok("ok").header("x-ratelimit-limit", "77")).start();
    let responses = fleet.get("/").times(3);
    for response in responses.iter() {
        assert_eq!(response.headers.all("x-ratelimit-limit"), ["2"]);
        assert!((1700..=3600).contains(&response.number("x-ratelimit-reset")), "{response:?}");
    }
    assert_eq!(responses[0].header("retry-after"), None);
}

#[test]
fn each_header_style_has_its_own_fields() {
    let fleet = fleet(format!("{TWO_AN_HOUR}response_headers: none")).reloadable().start();
    let responses = fleet.get("/").times(3);
    assert!(responses.iter().all(|response| figures(response).is_empty()));
    assert!(responses[2].number("retry-after") > 0);

    for (style, left, window) in [("ietf_draft_11", "r", "t"), ("ietf_draft_12", "a", "w")] {
        fleet.reload(config(format!("{TWO_AN_HOUR}response_headers: {style}\nnamespace: {style}")));
        let responses = fleet.get("/").times(3);
        let seconds = |index: usize, count| {
            let response = &responses[index];
            assert_eq!(figures(response), ["ratelimit", "ratelimit-policy"]);
            assert_eq!(response.header("ratelimit-policy"), Some("\"api\";q=2;w=3600"));
            let field = response.header("ratelimit").unwrap();
            let seconds = field.strip_prefix(&format!("\"api\";{left}={count};{window}="));
            seconds.expect(field).parse::<u64>().unwrap()
        };
        assert!((1..=3600).contains(&seconds(0, 1)));
        // Both drafts ask that Retry-After not point inside the window.
        assert!(seconds(2, 0) <= responses[2].number("retry-after"), "{:?}", responses[2]);
    }

    fleet.reload(config(
        "response_headers: ietf_draft_12
limits:
  - {name: streams, algorithm: concurrency, max: 3}
  - {name: queue, algorithm: leaky_bucket, rate: 9/s, max_wait: 1s}
  - {name: log, algorithm: sliding_log, rate: 5/m}",
    ));
    let response = fleet.get("/").send();
    let policies = r#""streams";q=3;qu="concurrent-requests", "log";q=5;w=60"#;
    let sorted = |field: &str| field.split(", ").map(String::from).collect::<BTreeSet<_>>();
    assert_eq!(response.header("ratelimit-policy").map(sorted), Some(sorted(policies)));
    assert!(sorted(response.header("ratelimit").unwrap()).contains(r#""streams";a=2"#));
}

/// Responds with the status in `x-status`, and with the header `NAME` for each `echo-NAME`.
fn echo_headers(request: &Request) -> Reply {
    request.headers.0.iter().fold(status_as_asked(request), |reply, (name, value)| {
        match name.as_str().strip_prefix("echo-") {
            Some(name) => reply.header(name, value.as_bytes()),
            None => reply,
        }
    })
}

/// Each case has the origin's status and headers, and the headers that Weir adds. A `+` in front of
/// these means that the origin's remain. Headers are separated by `|`.
fn assert_merged_headers(fleet: &Fleet, cases: &[(u16, &str, &str)]) {
    for &(status, origin_headers, expected) in cases {
        let mut call = fleet.post("/").distinct_users().header("x-status", status.to_string());
        for (name, value) in origin_headers.split('|').filter_map(|line| line.split_once(": ")) {
            call = call.header(&format!("echo-{name}"), value);
        }
        let response = call.send();
        let fields = response.headers.0.iter();
        let lines = fields.map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()));
        let mut actual: Vec<_> =
            lines.filter(|line| line.contains("rate") || line.contains("retry")).collect();
        let expected = expected.replace('+', &format!("{origin_headers}|"));
        let mut expected: Vec<_> = expected.split('|').filter(|line| !line.is_empty()).collect();
        actual.sort_unstable();
        expected.sort_unstable();
        assert_eq!(actual, expected, "{status} {origin_headers}");
    }
}

#[test]
fn response_has_whole_figures_of_tighter_policy_in_each_style() {
    let limits = "limits: [{name: api, key: 'header:x-user', algorithm: sliding_log, rate: 99/m}]";
    let fleet = fleet(limits).reloadable().origin(echo_headers).start();
    let tight = "x-ratelimit-limit: 5|x-ratelimit-remaining: 1|x-ratelimit-reset: 7";
    let loose = "x-ratelimit-limit: 900|x-ratelimit-remaining: 800|x-ratelimit-used: 100";
    let weir = "x-ratelimit-limit: 99|x-ratelimit-remaining: 98|x-ratelimit-reset: 60";
    let (converted, with_weir) = (format!("+{tight}"), format!("+{weir}"));
    assert_merged_headers(
        &fleet,
        &[
            (200, "", weir),
            (200, tight, "+"),
            (200, "x-ratelimit-remaining: 1", "+"),
            (200, "x-ratelimit-limit: 5", "+"),
            (200, loose, weir),
            (200, "x-ratelimit-remaining: unlimited", weir),
            (200, &tight.replace("ratelimit", "rate-limit"), &converted),
            (200, &tight.replace("x-", ""), &converted),
            (200, "ratelimit: limit=5, remaining=1, reset=7", &converted),
            (200, r#"ratelimit: "m";r=1;t=7|ratelimit-policy: "m";q=5;w=60"#, &converted),
            (200, "x-ratelimit-remaining-requests: 3", "+x-ratelimit-remaining: 3"),
            (200, "x-rate-limit-remaining: 800", &with_weir),
            (429, "x-ratelimit-limit: 500|x-ratelimit-remaining: 0|retry-after: 9", "+"),
            (429, "ratelimit-remaining: 0", "+x-ratelimit-remaining: 0"),
            (429, "", ""),
            (503, "retry-after: 9", "+"),
            (500, "", weir),
        ],
    );

    for (style, remaining_key, reset_key) in
        [("ietf_draft_11", "r", "t"), ("ietf_draft_12", "a", "w")]
    {
        fleet.reload(config(format!("{limits}\nresponse_headers: {style}")));
        let format_state = |name, remaining, reset| {
            format!(r#"ratelimit: "{name}";{remaining_key}={remaining};{reset_key}={reset}"#)
        };
        let weir = format!(r#"ratelimit-policy: "api";q=99;w=60|{}"#, format_state("api", 98, 60));
        let converted =
            format!(r#"+ratelimit-policy: "origin";q=5|{}"#, format_state("origin", 1, 7));
        assert_merged_headers(
            &fleet,
            &[
                (200, &format_state("m", 1, 7), "+"),
                (200, &format_state("m", 800, 7), &weir),
                (200, tight, &converted),
                (200, loose, &format!("+{weir}")),
                (429, "", ""),
            ],
        );
    }

    fleet.reload(config(format!("{limits}\nresponse_headers: none")));
    assert_merged_headers(&fleet, &[(200, loose, "+"), (200, "ratelimit-remaining: 1", "+")]);

    fleet.reload(config("limits: [{name: slots, algorithm: concurrency, max: 3}]"));
    let origin_headers = "x-ratelimit-remaining: 800|x-ratelimit-reset: 7";
    let expected = "x-ratelimit-limit: 3|x-ratelimit-remaining: 3";
    assert_merged_headers(&fleet, &[(200, origin_headers, expected)]);
}
