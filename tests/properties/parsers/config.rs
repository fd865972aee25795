//! The plugin's configuration, as JSON and as protobuf.

use fastrand::Rng;
use serde_json::{Value as Json, json};
use weir_core::config::Config;

use super::input::{garble, pointers, protobuf};
use crate::seeds::{Draw, for_seeds, ms};
use crate::world::{Request, Server, World};

fn valid(rng: &mut Rng) -> Json {
    let mut config = weir_tests::yaml(include_str!("config.yaml"));
    config["limits"] = json!([rng.pick(config["limits"].as_array().unwrap())]);
    config
}

/// Puts values at the edge of what is allowed, or past it, in place of one or two.
fn edited(rng: &mut Rng) -> Json {
    let extremes = json!([
        null,
        true,
        [],
        {},
        [[]],
        "",
        "*",
        "/",
        "(",
        "none",
        "unlimited",
        -1,
        0,
        0.5,
        1,
        10_000,
        1e9,
        1e15,
        1e300,
        "0s",
        "1ns",
        "1ms",
        "60s",
        "1h",
        "100years",
        "1B",
        "64MiB",
        "9EiB",
        "100%",
        "1/ms",
        "1/12mo",
        "10000/ms",
        "1000000000/ms",
        "1000000000/12mo",
        "1000000000000000/ms",
        "1000000000000000/12mo",
        "1/4294967295w",
    ]);
    let mut config = valid(rng);
    for _ in 0..rng.pick(&[1, 1, 2]) {
        let mut places = pointers(&config);
        if rng.bool() && places.iter().any(|place| place.starts_with("/limits/0/")) {
            places.retain(|place| place.starts_with("/limits/0/"));
        }
        let value = config.pointer_mut(&rng.pick(&places)).unwrap();
        *value = match value.as_str() {
            Some(text) if rng.percent(30) => {
                json!(String::from_utf8_lossy(&garble(rng, text.as_bytes())))
            }
            _ => rng.pick(extremes.as_array().unwrap()),
        };
    }
    config
}

#[test]
fn a_configuration_is_refused_with_a_reason_or_it_works() {
    let server = Server::start();
    for_seeds(600, |mut rng| {
        let config = edited(&mut rng);
        let read = |bytes: &[u8]| {
            Config::from_plugin_bytes(bytes).map(drop).map_err(|error| error.to_string())
        };
        let verdict = read(config.to_string().as_bytes());
        assert_eq!(
            verdict.is_ok(),
            read(&protobuf(&config)).is_ok(),
            "JSON and protobuf differ on {config}"
        );
        if let Err(reason) = verdict {
            return assert!(
                reason.contains("expected") || reason.contains("missing"),
                "{reason} for {config}"
            );
        }
        let mut world = World::new(&server, rng.fork(), 1, config);
        world.add_gateway(1, 0);
        for _ in 0..3 {
            let request =
                Request::new("POST", "/v1/users/7").header("x-plan", rng.pick(&["pro", "free"]));
            let visit = world
                .visit(request.header("x-cost", rng.pick(&[0, 7, u64::MAX])).json(json!({"n": 2})));
            assert!(
                matches!(visit.status(), Some(200 | 400 | 413 | 429)),
                "{visit:?} under {}",
                world.config
            );
            assert!(!visit.outcome.contains("failed"), "{visit:?} under {}", world.config);
            let read = world.visit(Request::get("/v1/users/7?utm_source=a"));
            assert!(
                matches!(read.status(), Some(200 | 400 | 429)),
                "{read:?} under {}",
                world.config
            );
            world.run_for(rng.any_scale(ms(2000)));
        }
        world.redis.assert_every_key_expires();
    });
}

#[test]
fn a_damaged_configuration_is_refused_with_a_reason_or_read() {
    for_seeds(600, |mut rng| {
        let config = valid(&mut rng);
        let bytes = if rng.bool() { protobuf(&config) } else { config.to_string().into() };
        Config::from_plugin_bytes(&bytes).unwrap();
        if let Err(error) = Config::from_plugin_bytes(&garble(&mut rng, &bytes)) {
            let reason = error.to_string();
            assert!(reason.len() > 10 && !reason.contains(['\n', '\0']), "{reason:?}");
        }
    });
}

#[test]
fn deep_nesting_is_refused_and_takes_no_stack() {
    let json = "{\"a\":".repeat(100_000);
    // A Struct's field, its value, and the Struct in that, each with the length of all that follows.
    let mut protobuf = Vec::new();
    for tag in [0x2a, 0x12, 0x0a].repeat(10_000) {
        let mut head = vec![tag];
        prost::encode_length_delimiter(protobuf.len(), &mut head).unwrap();
        protobuf.splice(..0, head);
    }
    for bytes in [json.as_bytes(), &protobuf] {
        assert!(Config::from_plugin_bytes(bytes).is_err());
    }
}

#[test]
fn lint_of_arbitrary_pattern_returns_single_line_messages() {
    const TOKENS: [&str; 24] = [
        "/", "^", "$", ".", "*", "+", "?", "(", ")", "(?i)", "|", "[", "]", "{", "}", "\\", ":",
        "<", ">", ", ", "id", "é", "\n", "$.",
    ];
    for_seeds(600, |mut rng| {
        let token_count = rng.usize(1..8);
        let text = String::from_iter((0..token_count).map(|_| rng.pick(&TOKENS)));
        let path = format!("/{text}");
        for fields in [
            json!({"path": path}),
            json!({"path_template": path}),
            json!({"path_regex": [text, path]}),
            json!({"where": {"header:a": text}}),
            json!({"where": {format!("jwt:{text}"): {"regex": text}}}),
        ] {
            let rules = json!([{"name": "a", "mode": "off", "match": fields}, {"name": "b", "match": fields}]);
            let document = json!({"cache": {"rules": rules}});
            let Ok(config) = Config::parse(&document) else { continue };
            let faults = config.lint(&document).expect_err("the second rule is unreachable");
            for fault in faults.locate(&document) {
                assert!(!fault.to_string().contains(char::is_control), "{fault:?}");
            }
        }
    });
}
