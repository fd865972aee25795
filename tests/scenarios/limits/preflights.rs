//! CORS preflights are free, and forged ones gain nothing.

use super::*;

const CONFIG: &str = "limits:
  - {name: api, match: {path_prefix: /api/}, key: client_ip, rate: 4/h}
  - {name: keyed, match: {path: /keyed}, key: 'header:x-user', on_missing: deny, rate: 4/h}
  - {name: options, match: {path: /options, methods: [OPTIONS]}, rate: 1/h}";

fn build_preflight(fleet: &Fleet, path: &str) -> Call {
    (fleet.call("OPTIONS", path).header("origin", "https://app.test"))
        .header("access-control-request-method", "GET")
}

/// Answers OPTIONS as CORS middleware does, except on `/api/script` and `/api/login`, whose handlers run for every method.
fn respond(request: &Request) -> Reply {
    match (request.method.as_str(), request.path.as_str()) {
        (_, "/api/script") => Reply::ok("the whole report").header("set-cookie", "session=1"),
        (_, "/api/login") => Reply::status(401),
        ("OPTIONS", "/api/missing") => Reply::status(404).body("no such route"),
        ("OPTIONS", _) => Reply::ok("OK").header("access-control-allow-origin", "*"),
        _ => Reply::ok("data"),
    }
}

#[test]
fn preflight_is_not_counted_unless_the_limit_lists_options() {
    let fleet = fleet(CONFIG).origin(respond).start();
    let response = build_preflight(&fleet, "/api/missing").send();
    assert_eq!((response.status, response.text()), (404, "no such route"));
    assert_eq!(build_preflight(&fleet, "/api/script").times(10).admitted(), 10);
    for (path, call) in [("/api/a", fleet.get("/api/a")), ("/keyed", fleet.get("/keyed").user("a"))]
    {
        for expected in [200, 200, 200, 200, 429] {
            let response = build_preflight(&fleet, path).send();
            assert_eq!(
                (response.status, response.header("access-control-allow-origin"), response.text()),
                (200, Some("*"), "OK")
            );
            assert_eq!(call.send().status, expected, "{path}");
        }
    }
    assert_eq!(build_preflight(&fleet, "/options").times(2).statuses(), [200, 429]);
}

#[test]
fn forged_preflight_is_counted_or_gets_no_content() {
    let fleet = fleet(CONFIG).origin(respond).start();
    assert_eq!(fleet.get("/api/a").times(4).admitted(), 4);
    let preflight = build_preflight(&fleet, "/api/a");
    let forgeries = [
        fleet.call("OPTIONS", "/api/a"),
        fleet.call("OPTIONS", "/api/a").header("origin", "https://app.test"),
        preflight.clone().body("a=b"),
        preflight.clone().header("x-http-method-override", "GET"),
        preflight.clone().path("/api/a?_method=GET"),
        preflight.clone().header("authorization", "Bearer a"),
        preflight.clone().header("cookie", "session=1"),
    ];
    assert_eq!(statuses(forgeries), [429; 7]);

    let responses = build_preflight(&fleet, "/api/script").times(110);
    assert_eq!(responses.statuses(), [[200; 104].as_slice(), &[429; 6]].concat());
    assert_eq!((responses[0].text(), responses[0].header("set-cookie")), ("", None));
    let guesses = build_preflight(&fleet, "/api/login").from("192.0.2.2").times(7);
    assert_eq!(guesses.statuses(), [401, 401, 401, 401, 401, 429, 429]);
    assert_eq!(
        fleet.get("/api/a").from("192.0.2.2").times(4).admitted(),
        4,
        "its own quota is whole"
    );
    assert_eq!(preflight.from("192.0.2.1").times(6).admitted(), 6, "other clients are unaffected");
}
