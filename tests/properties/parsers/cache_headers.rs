//! The headers that the cache reads, in responses and in requests.

use fastrand::Rng;
use serde_json::json;
use weir_core::http::Headers;

use super::input::garble_field;
use crate::seeds::{Draw, for_seeds, ms};
use crate::world::{Answer, Request, Server, World, text};

const BODY: &str = "0123456789";

const RESPONSE_FIELDS: [(&str, &str); 14] = [
    ("cache-control", "s-maxage=2, no-cache=\"a, b\", stale-while-revalidate=5, stale-if-error=5"),
    ("cdn-cache-control", "max-age=3, stale-if-error=1;a=\"b\""),
    ("date", "Mon, 15 Mar 2027 10:00:00 GMT"),
    ("expires", "Monday, 15-Mar-27 11:00:00 GMT"),
    ("expires", "Fri, 31 Dec 9999 23:59:60 GMT"),
    ("last-modified", "Mon Mar  1 10:00:00 2027"),
    ("age", "1"),
    ("etag", "W/\"a,b\""),
    ("vary", "Accept-Language, accept-encoding"),
    ("content-language", "en"),
    ("cache-groups", "\"a\";b=1, \"c\""),
    ("surrogate-key", "a b"),
    ("cache-group-invalidation", "\"a\""),
    ("location", "../a/./b?c#d"),
];

const REQUEST_FIELDS: [(&str, &str); 9] = [
    ("cache-control", "max-age=1, min-fresh=1, max-stale=9"),
    ("range", "bytes=2-5"),
    ("range", "bytes=-3"),
    ("if-range", "Mon, 01 Mar 2027 10:00:00 GMT"),
    ("if-none-match", "\"x\", W/\"a,b\""),
    ("if-modified-since", "Mon, 01 Mar 2027 10:00:00 GMT"),
    ("accept-language", "en;q=1.0, de ; q=0.5"),
    ("cookie", "_ga=1; a=b"),
    ("forwarded", "for=a;host=\"b\", by=c"),
];

fn some_of(rng: &mut Rng, fields: &[(&'static str, &str)]) -> Headers {
    let field = |_| {
        let (name, value) = rng.pick(fields);
        (name, if rng.bool() { garble_field(rng, value) } else { value.into() })
    };
    (0..4).map(field).collect()
}

fn world(server: &std::rc::Rc<Server>, rng: &mut Rng) -> World {
    let rule = json!({"name": "all", "share": "everyone", "honor_client_freshness": true, "ignore_cookies": "_ga*"});
    let mut world = World::new(server, rng.fork(), 1, json!({"cache": {"rules": [rule]}}));
    world.add_gateway(2, 0);
    world
}

fn answer_with(world: &mut World, headers: Headers) {
    world.origin = Box::new(move |_, _, _| Answer {
        status: 200,
        headers: headers.clone(),
        body: BODY.into(),
        ..Answer::default()
    });
}

#[test]
fn whatever_the_headers_a_client_gets_the_page_or_the_part_that_it_is_told_of() {
    let server = Server::start();
    for_seeds(200, |mut rng| {
        let mut world = world(&server, &mut rng);
        answer_with(&mut world, some_of(&mut rng, &RESPONSE_FIELDS));
        for _ in 0..8 {
            let mut request = Request::new(rng.pick(&["GET", "GET", "GET", "GET", "PUT"]), "/a/b");
            if rng.percent(70) {
                request.headers.extend(some_of(&mut rng, &REQUEST_FIELDS).iter());
            }
            let visit = world.visit(request);
            let asked = |name| visit.request.headers.get(name).is_some();
            let is_right = match visit.status().unwrap() {
                200 => visit.body == BODY,
                206 => {
                    let first = BODY.find(&visit.body).unwrap();
                    let range = format!("bytes {first}-{}/10", first + visit.body.len() - 1);
                    asked("range") && text(&visit.response, "content-range") == range
                }
                304 => asked("if-none-match") || asked("if-modified-since"),
                416 => asked("range"),
                _ => false,
            };
            assert!(is_right, "{visit:?}");
            world.run_for(rng.any_scale(ms(8000)));
        }
        world.assert_at_rest();
    });
}

#[test]
fn no_spelling_of_private_or_no_store_is_stored() {
    let server = Server::start();
    for_seeds(300, |mut rng| {
        let mut world = world(&server, &mut rng);
        let mut directives = vec![
            "public",
            "max-age=\"60\"",
            "a=\"b, \\\"c\"",
            "x=\"private, no-store\"",
            "",
            "s-maxage=60",
        ];
        let refusal =
            rng.pick(&[None, Some("private"), Some("no-store"), Some("private=\"a, b\"")]);
        directives.extend(refusal);
        rng.shuffle(&mut directives);
        let spell = |directive: &str| {
            let directive = if rng.bool() { directive.to_uppercase() } else { directive.into() };
            directive + rng.pick(&[",", ", ", " \t, ", "\n"])
        };
        let lines: String = directives.into_iter().map(spell).collect();
        answer_with(&mut world, lines.lines().map(|line| ("cache-control", line)).collect());
        let [_, second] = [(); 2].map(|()| world.visit(Request::get("/")));
        assert_eq!(second.forwarded.is_some(), refusal.is_some(), "{lines}");
    });
}
