//! Whatever a limit reads from a request: headers, query, cookies, path, body and metadata.

use serde_json::json;

use super::input::{garble, garble_field, protobuf};
use crate::seeds::{Draw, for_seeds};
use crate::world::{Request, Server, World};

const KEYS: [&str; 8] = [
    "header:authorization",
    "query:user",
    "cookie:user",
    "path:id",
    "body:/user",
    "jwt:/app/0",
    "host",
    "path",
];

#[test]
fn no_damaged_request_gets_past_a_limit_uncounted() {
    let server = Server::start();
    for_seeds(80, |mut rng| {
        let limit = json!({
            "name": "a", "match": {"path_template": "/users/{id}"}, "key": rng.pick(&KEYS), "rate": "1000/h",
            "ignore_case": rng.bool(), "cost": {"reserve": {"from": "query:cost", "default": 1}}, "on_failure": "closed",
        });
        let mut world = World::new(&server, rng.fork(), 1, json!({"limits": [limit]}));
        world.add_gateway(1, 0);
        for _ in 0..25 {
            let (kind, body) = rng.pick(&[
                ("application/json", r#"{"user": "a\u00e9", "b": [1]}"#),
                ("application/x-www-form-urlencoded", "user=a%C3%A9&b=1"),
                (
                    "multipart/form-data; boundary=x",
                    "--x\r\nContent-Disposition: form-data; name=\"user\"\r\n\r\na\r\n--x--\r\n",
                ),
                ("text/plain; charset=utf-16", "{\0\"\0u\0s\0e\0r\0\"\0:\x001\0}\0"),
            ]);
            let target =
                [&b"/users/7?"[..], &garble_field(&mut rng, "user=a+b&cost=2.5&user=a%20b")]
                    .concat();
            let fields = [
                (":authority", "Weir.test.:8080"),
                ("authorization", "Bearer abc=, Bearer abc="),
                ("cookie", "a=b; user=\"c%20d\""),
                ("content-type", kind),
            ];
            let mut request = Request::get("/");
            request.headers = [(":method", &b"POST"[..]), (":path", &target)].into_iter().collect();
            request
                .headers
                .extend(fields.map(|(name, value)| (name, garble_field(&mut rng, value))));
            request.body = Some(garble(&mut rng, body.as_bytes()).into());
            let claims = protobuf(&json!({"payload": {"app": ["pro", 1.5]}}));
            let name = b"envoy.filters.http.jwt_authn";
            let entry =
                [&[0x0a, name.len() as u8], &name[..], &[0x12, claims.len() as u8], &claims]
                    .concat();
            request.metadata =
                garble(&mut rng, &[&[0x0a, entry.len() as u8], &entry[..]].concat()).into();

            let visit = world.visit(request);
            let outcome = (visit.status().unwrap(), visit.outcome.as_str());
            assert!(
                matches!(outcome, (200, "allowed") | (429, "denied:a") | (400 | 415, "refused:a")),
                "{visit:?}"
            );
        }
    });
}
