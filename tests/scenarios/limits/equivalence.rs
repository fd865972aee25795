//! Requests that origins treat as the same are the same to a limit.

use super::encodings::*;
use super::*;

/// Asserts that the first call passes, and that it spent the counter of each other one.
#[track_caller]
fn assert_one_subject(calls: impl IntoIterator<Item = Call>) {
    let actual = statuses(calls);
    assert_eq!(actual, [vec![200], vec![429; actual.len() - 1]].concat());
}

#[track_caller]
fn assert_not_counted(calls: impl IntoIterator<Item = Call>) {
    for (index, call) in calls.into_iter().enumerate() {
        let response = call.send();
        assert!(
            response.status == 200 && figures(&response).is_empty(),
            "call {index}: {response:?}"
        );
    }
}

#[test]
fn path_variants_share_a_counter_and_other_paths_are_not_counted() {
    let fleet = fleet(
        "exempt: [{path: /api/health}]
limits:
  - {name: login, match: {path: /login, methods: [POST]}, key: path, rate: 1/h}
  - {name: app, match: {path: /app}, rate: 1/h}
  - {name: slash, match: {path: /Search/}, rate: 1/h}
  - {name: script, match: {path: /wp-login.php}, key: path, rate: 1/h}
  - {name: prefix, match: {path_prefix: /api/}, except: {path: /api/free}, key: path, rate: 1/h}
  - {name: template, match: {path_template: '/users/{id}'}, key: 'path:id', rate: 1/h}
  - {name: nested, match: {path_template: '/orgs/{id}/keys'}, key: path, rate: 1/h}
  - {name: regex, match: {path_regex: '/report-[0-9]+'}, rate: 1/h}",
    )
    .start();
    let (get, post) = (|path| fleet.get(path), |path| fleet.post(path));
    let logins = [
        "/login",
        "/Login",
        "/login.json",
        "/LOGIN.JS/",
        "/login.a.b",
        "/%4cogin",
        "/index.php/login",
    ];
    assert_one_subject(logins.map(post));
    assert_one_subject(["/app", "/app.json", "/APP.xml"].map(get));
    assert_one_subject(["/Search/", "/search", "/search.json"].map(get));
    assert_one_subject(["/wp-login.php", "/wp-login.php/a", "/WP-Login.PHP/b"].map(post));
    assert_one_subject(
        ["/api/caf%C3%A9", "/API/CAF%C3%89", "/api/caf%c3%a9.json", "/api/caf%C3%A9/"].map(get),
    );
    assert_one_subject(["/users/7", "/Users/7", "/users/7.json", "/USERS/7.x1/"].map(get));
    assert_one_subject(["/orgs/A/keys", "/Orgs/A/Keys.json", "/orgs/%41/keys/"].map(get));
    assert_one_subject(["/report-1", "/Report-2", "/report-3.csv"].map(get));

    assert_not_counted([
        post("/logins"),
        post("/login/x"),
        get("/login"),
        get("/app.js"),
        get("/app.min.CSS"),
    ]);
    let distinct = [
        "/users/a.smith",
        "/users/a.jones",
        "/users/A.jones",
        "/orgs/a/keys",
        "/api/v1.1",
        "/api/v1.2",
    ];
    assert_eq!(statuses(distinct.map(get)), [200; 6]);
    assert_not_counted(["/api/health", "/api/free"].map(get));
    assert_one_subject(["/api/Health", "/api/health.json", "/api/health/"].map(get));
    assert_one_subject(["/api/Free", "/api/free.json", "/API/free"].map(get));
}

#[test]
fn path_key_keeps_the_count_that_is_stored_under_the_verbatim_path() {
    // The first release kept every path as it was sent. A rule that names the path still does.
    let build_config = |matches| {
        format!(
            "limits: [{{name: pages, match: {matches}, key: path, rate: 2/h, on_failure: closed}}]"
        )
    };
    let fleet = fleet(build_config("{path: [/Docs/A/, /docs/b.html]}")).reloadable().start();
    let calls = [fleet.get("/Docs/A/"), fleet.get("/docs/b.html")];
    assert_eq!(statuses(calls.clone()), [200; 2]);
    fleet.reload(build_config("{path_prefix: /}"));
    for call in calls {
        assert_eq!(call.times(2).statuses(), [200, 429]);
    }
    assert_eq!(violated(&fleet.get("/Docs/A/").send()), json!(["pages"]));
}

#[test]
fn method_override_counts_against_the_limit_of_its_method_and_earns_no_exemption() {
    let fleet = fleet(
        "exempt: [{path: /hook, methods: [POST]}]
limits:
  - {name: read, match: {path: /read, methods: [GET]}, key: method, rate: 1/h}
  - {name: delete, match: {path: [/item, /hook], methods: [DELETE]}, rate: 1/h}
  - {name: write, match: {path: /write}, except: {methods: [GET, POST]}, rate: 1/h}",
    )
    .start();
    assert_one_subject([fleet.get("/read"), fleet.head("/read")]);
    let build_overrides = |path: &str, method: &str| {
        let (post, padding) = (fleet.post(path), "x".repeat(1_500_000));
        let large_fields = [("file", padding.as_str()), ("_method", method)];
        let mut calls = vec![
            post.clone().header("x-http-method-override", method),
            post.clone().header("x-http-method", method.to_lowercase()),
            post.clone().header("x_method_override", method),
            fleet.get(&format!("{path}?%5Fmethod={method}")),
            post.clone().body(format!("_method={method}")),
            post.clone().json(&json!({"_method": method})),
            post.clone().json(&json!({"FILE": padding, "_method": method})),
            set_body(&post, FORM, format!("a=1&.method={method}")).http2(),
            set_body(&post, FORM, encode_form(&large_fields)),
            set_body(&post, MULTIPART, encode_multipart(&large_fields)),
            set_body(&post, MULTIPART, encode_multipart(&large_fields)).http2(),
        ];
        calls.extend(build_compressed_encodings(&post, &[("_method", method)]).split_off(4));
        calls
    };
    let deletes = ["/item", "/hook"].into_iter().flat_map(|path| build_overrides(path, "DELETE"));
    assert_one_subject([fleet.call("DELETE", "/item")].into_iter().chain(deletes));
    assert_one_subject(build_overrides("/write", "PUT"));
    assert_eq!(fleet.origin().requests(), 3);

    assert_not_counted(build_overrides("/item", "PATCH"));
    let upload = encode_multipart(&[("file", &"_method=DELETE\r\n".repeat(200_000))]);
    for path in ["/item", "/hook", "/write", "/read"] {
        assert_not_counted([
            fleet.post(path),
            fleet
                .post(path)
                .json(&json!({"nested": {"_method": "DELETE"}, "a": "x".repeat(99_000)})),
            set_body(&fleet.post(path), "application/json", "{not JSON"),
            set_body(&fleet.post(path), MULTIPART, upload.as_str()),
        ]);
        assert!(fleet.origin().last().body == upload, "{path}");
    }
}

#[test]
fn equivalent_request_gets_a_stricter_override_and_never_a_more_generous_one() {
    let fleet = fleet(
        "limits:
          - name: api
            rate: 100/h
            overrides:
              - {match: {path: /search}, rate: 1000/h}
              - {match: {path: /export, methods: [GET]}, rate: 50/h}
              - {match: {methods: [DELETE]}, rate: 60/h}
              - {match: {where: {'query:size': large}}, rate: 70/h}
              - {match: {where: {'query:tier': pro}}, rate: 2000/h}
              - {match: {path_prefix: /free/, methods: [POST]}, rate: unlimited}",
    )
    .start();
    let post_form = |path, form: &str| set_body(&fleet.post(path), FORM, form);
    let cases = [
        (fleet.get("/search"), 1000),
        (fleet.get("/Search"), 100),
        (fleet.get("/search.json"), 100),
        (fleet.get("/admin/../search"), 100),
        (fleet.get("/Export.csv"), 50),
        (fleet.head("/export/"), 50),
        (post_form("/", "_method=delete"), 60),
        (post_form("/search", "_method=delete"), 1000),
        (fleet.get("/?Size=large"), 70),
        (post_form("/", "size=large"), 70),
        (fleet.get("/?tier=pro"), 2000),
        (post_form("/?tier=pro", "a=b"), 2000),
        (fleet.get("/?TIER=pro"), 100),
        (post_form("/", "tier=pro"), 100),
        (post_form("/free/a", "_method=PUT"), 100),
        (fleet.post("/FREE/a"), 100),
    ];
    for (index, (call, expected)) in cases.into_iter().enumerate() {
        assert_eq!(call.send().number("x-ratelimit-limit"), expected, "case {index}");
    }
    assert_not_counted([post_form("/free/a", "a=b")]);
}

#[test]
fn parameter_is_one_subject_under_every_name_location_and_encoding() {
    let fleet = fleet(
        "limits:
          - {name: flat, match: {path: /flat}, key: 'body:/user_name', rate: 1/h, on_missing: skip}
          - {name: nested, match: {path: /nested}, key: 'body:/user/email', rate: 1/h, on_missing: skip}
          - {name: query, match: {path: /query}, key: 'query:api_key', rate: 1/h, on_missing: skip}
          - {name: anonymous, match: {path: /anonymous}, key: 'query:api_key', rate: 1/h}
          - {name: header, match: {path: /header}, key: 'header:x-key', rate: 1/h}
          - {name: action, match: {path: /action, where: {'query:do': export}}, rate: 1/h}",
    )
    .start();
    let post_form = |path, form: &str| set_body(&fleet.post(path), FORM, form);
    let (flat, fields) = (fleet.post("/flat"), [("user_name", "a"), ("password", "b")]);
    let aliases = [
        "User_Name=a",
        "user.name=a",
        "+user+name=a",
        "user[name=a",
        "user_name[]=a",
        "b=&[user_name]=a",
    ];
    assert_one_subject(
        (build_flask_encodings(&flat, "/flat", &fields).into_iter())
            .chain(build_compressed_encodings(&flat, &fields))
            .chain(aliases.map(|form| post_form("/flat", form))),
    );
    assert_one_subject([
        fleet.post("/nested").json(&json!({"user": {"email": "é"}})),
        post_form("/nested", "user[email]=%C3%A9"),
        post_form("/nested", "User.Email=é"),
        set_body(
            &fleet.post("/nested"),
            &format!("{FORM}; charset=iso-8859-1"),
            "user%5Bemail%5D=%E9",
        ),
        set_body(&fleet.post("/nested"), MULTIPART, encode_multipart(&[("user[email]", "é")])),
        fleet.get("/nested?user[email]=%C3%A9"),
        fleet.post("/nested").json(&json!({"email": "é"})),
        post_form("/nested", "Email=é"),
    ]);
    assert_one_subject([
        fleet.get("/query?api_key=a"),
        fleet.get("/query?API.key=a"),
        fleet.get("/query?x=1;api_key=a"),
        post_form("/query", "api_key=a"),
        post_form("/query?api_key=a", "api_key=a"),
        fleet.post("/query?api_key=a").json(&json!({"api_key": "unrelated"})),
        fleet.post("/query").json(&json!({"api_key": "a"})),
        fleet.post("/query?api_key=decoy1").json(&json!({"api_key": "a"})),
        post_form("/query?api_key=decoy2", "api_key=a"),
    ]);
    // An origin that ignores the alias serves these as anonymous requests.
    assert_one_subject([
        fleet.get("/anonymous"),
        fleet.get("/anonymous?API_KEY=1"),
        post_form("/anonymous", "api_key=2"),
        fleet.post("/anonymous").json(&json!({"api_key": "3"})),
    ]);
    assert_one_subject([
        fleet.get("/header").header("x-key", "a"),
        fleet.get("/header").header("x_key", "a"),
        fleet.get("/header").header("x-key", "decoy").header("x_key", "a"),
    ]);
    assert_one_subject([
        fleet.get("/action?do=export"),
        fleet.post("/action").json(&json!({"do": "export"})),
    ]);
    let conflicts = [
        fleet.post("/flat?user_name=a").json(&json!({"user_name": "b"})),
        post_form("/flat", "user_name=b&user.name=a"),
        post_form("/flat", "user_name[]=a&user_name[]=b"),
        post_form("/flat", "user_name[$ne]=a"),
        fleet.get("/query?api_key=b&API_KEY=a"),
    ];
    assert_eq!(statuses(conflicts), [400; 5]);
    assert_eq!(fleet.origin().requests(), 6);
    // The query names a spent subject, so the denial does not wait for the body.
    let (_writer, pending) = fleet.post("/query?api_key=a").header("content-type", FORM).upload();
    assert_eq!(pending.wait().status, 429);
    assert_not_counted([
        fleet.post("/action?do=list").json(&json!({"do": "unrelated"})),
        post_form("/nested", "user_email=é&other[email]=é"),
        post_form("/flat", "old_user_name=a"),
    ]);
}

#[test]
fn largest_estimate_is_reserved_and_an_alias_cannot_lower_the_default() {
    let fleet = fleet(
        "limits:
          - name: tokens
            key: 'header:x-user'
            rate: 1000/8000h
            cost: {reserve: {from: ['body:/max_completion_tokens', 'body:/max_tokens'], default: 400}}",
    )
    .start();
    let chat = |path, body| fleet.post(path).distinct_users().json(&body).send();
    assert_eq!(chat("/", json!({"max_completion_tokens": 1, "max_tokens": 5000})).status, 400);
    assert_eq!(chat("/", json!({"max_tokens": "5_000"})).status, 400);
    for (path, body, cost) in [
        ("/", json!({"max_completion_tokens": 300, "max_tokens": 20}), 300),
        ("/", json!({"max_completion_tokens": null, "max_tokens": 20}), 20),
        ("/", json!({"MAX_TOKENS": 1}), 400),
        ("/?max_tokens=1", json!({}), 400),
        ("/?max_tokens=900", json!({}), 900),
    ] {
        assert_eq!(remaining(&chat(path, body.clone())), 1000 - cost, "{path} {body}");
    }
}

#[test]
fn large_form_streams_to_the_origin_and_completes_only_if_admitted() {
    let fleet =
        fleet("limits: [{name: uploads, key: 'query:key', rate: 1/h, on_missing: skip}]").start();
    let send_whole = |call: &Call, body: &str| call.clone().body(body.to_owned()).send().status;
    let send_chunks = |call: &Call, body: &str| {
        let (mut writer, pending) = call.upload();
        body.as_bytes().chunks(9001).for_each(|chunk| _ = writer.send(chunk.to_vec()));
        writer.trailers(&[("x-checksum", "1")]);
        pending.wait().status
    };
    let senders = [send_whole as fn(&Call, &str) -> u16, send_chunks];
    let call = fleet.post("/").header("content-type", MULTIPART);
    let mut admitted_count = 0;
    for call in [call.clone(), call.http2()] {
        for send in senders {
            for file_size in [20_000, 3_000_000] {
                let (file, key) = ("x".repeat(file_size), admitted_count.to_string());
                let body = encode_multipart(&[("file", &file), ("key", &key)]);
                assert_eq!([send(&call, &body), send(&call, &body)], [200, 429], "upload {key}");
                admitted_count += 1;
                assert_eq!(fleet.origin().requests(), admitted_count, "upload {key}");
                assert!(fleet.origin().last().body == body, "upload {key}");
            }
        }
    }
}
