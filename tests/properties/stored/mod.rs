//! What earlier versions left in Redis must mean the same to this one.
//!
//! Each `.jsonl` file here is a Redis that some version recorded. Never edit or replace one. When a
//! format changes, add one: `WEIR_RECORD=format-2.jsonl ./build.sh fuzz 0 stored`.

mod plan_records;
mod snapshot;

use std::rc::Rc;
use std::time::Duration;
use std::{env, fs};

use fastrand::Rng;
use serde_json::json;
use weir_core::http::Headers;

use crate::world::{Answer, Request, Server, World, admin_config, text};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/properties/stored");
const PAGES: [&str; 5] = ["plain", "varied", "purged-by-tag", "purged-by-prefix", "purged-softly"];
/// How long after it was written the state is read.
const LATER: Duration = Duration::from_secs(60);

fn fleet(server: &Rc<Server>, seed: u64, edition: &'static str) -> World {
    let mut config = weir_tests::yaml(include_str!("config.yaml"));
    config["admin"] = admin_config();
    let mut world = World::new(server, Rng::with_seed(seed), 1, config);
    world.origin = Box::new(move |_, _, request| {
        let Some(page) = text(request, ":path").strip_prefix("/pages/") else {
            return Answer::as_asked(request);
        };
        let mut headers =
            Headers::from_iter([("cache-control", "public, max-age=3600"), ("cache-tag", page)]);
        headers.extend((page == "varied").then_some(("vary", "x-org")));
        Answer {
            status: 200,
            headers,
            body: format!("{edition} {page}").into(),
            ..Answer::default()
        }
    });
    world
}

fn get(path: &str) -> Request {
    Request::get(path).header("x-org", "acme")
}

fn write_state(server: &Rc<Server>) -> String {
    let mut world = fleet(server, 1, "old");
    world.add_gateway(1, 0);
    for (path, times) in
        [("/monthly", 2), ("/bucket", 3), ("/window", 4), ("/log", 5), ("/queue", 1)]
    {
        (0..times).for_each(|_| assert_eq!(world.visit(get(path)).status(), Some(200)));
    }
    world.visit(get("/settled").header("x-cost", 6));
    world.send(0, 0, get("/slots").header("x-delay-ms", u32::MAX));
    PAGES.into_iter().for_each(|page| drop(world.visit(get(&format!("/pages/{page}")))));
    world.run_for(LATER / 2);
    for (call, body) in [
        (
            "purge",
            json!({"tags": ["purged-by-tag"], "prefixes": ["http://weir.test/pages/purged-by-p"]}),
        ),
        ("purge", json!({"urls": ["http://weir.test/pages/purged-softly"], "soft": true})),
        ("override", json!({"limit": "overridden", "to": "77/h", "for": "1h"})),
        ("bloom", json!({"rule": "items", "ids": ["known"], "finish": true})),
    ] {
        let visit = world.visit(Request::admin(call, body));
        assert_eq!(visit.status(), Some(200), "{visit:?}");
    }
    snapshot::take(server, world.now() + LATER / 2)
}

fn assert_is_read_rightly(server: &Rc<Server>, state: &str) {
    let mut world = fleet(server, 2, "new");
    snapshot::restore(server, state);
    world.run_for(LATER);
    world.add_gateway(1, 0);
    world.visit(get("/"));
    world.run_for(Duration::from_secs(2));

    let left = [
        ("monthly", 25_000),
        ("bucket", 6),
        ("settled", 3),
        ("window", 5),
        ("log", 4),
        ("slots", 9),
        ("overridden", 76),
    ];
    for (limit, remaining) in left {
        assert_eq!(
            world.visit(get(&format!("/{limit}"))).remaining(limit),
            Some(remaining),
            "{limit}"
        );
    }
    assert_eq!(world.visit(get("/queue")).status(), Some(429));
    assert_eq!(world.visit(get("/monthly")).status(), Some(200));
    // Midnight on the first of April in Berlin, which has gone over to summer time by then.
    let until_april = (16 * 24 + 12) * 3600 - 62;
    assert_eq!(world.visit(get("/monthly")).response.number("retry-after"), Some(until_april));

    for page in PAGES {
        let visit = world.visit(get(&format!("/pages/{page}")));
        let (edition, age) =
            if page.starts_with("purged") { ("new", None) } else { ("old", Some(62)) };
        assert_eq!((visit.response.number("age"), visit.body), (age, format!("{edition} {page}")));
    }
    assert_eq!(world.visit(Request::get("/pages/varied")).body, "new varied");
    let statuses = ["/items/known", "/items/unknown"].map(|path| world.visit(get(path)).status());
    assert_eq!(statuses, [Some(200), Some(404)]);
}

#[test]
fn every_recorded_state_is_read_rightly() {
    let server = Server::start();
    let files = fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path());
    let states: Vec<_> = files.filter(|path| path.extension() == Some("jsonl".as_ref())).collect();
    assert!(!states.is_empty());
    for path in states {
        println!("{}", path.display());
        assert_is_read_rightly(&server, &fs::read_to_string(path).unwrap());
    }
}

#[test]
fn this_versions_state_is_read_rightly() {
    let server = Server::start();
    let state = write_state(&server);
    assert_is_read_rightly(&server, &state);
    if let Ok(name) = env::var("WEIR_RECORD") {
        let mut file = fs::File::create_new(format!("{FOLDER}/{name}")).unwrap();
        std::io::Write::write_all(&mut file, state.as_bytes()).unwrap();
    }
}
