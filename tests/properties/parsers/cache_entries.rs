//! What the cache reads back from Redis.

use serde_json::json;
use weir_core::http::Headers;

use super::input::garble;
use crate::seeds::{Draw, for_seeds, ms};
use crate::world::{Answer, Request, Server, World, text};

#[test]
fn a_damaged_entry_is_never_served_and_is_replaced() {
    let server = Server::start();
    for_seeds(300, |mut rng| {
        let config = json!({"cache": {"local_ttl": "0s", "rules": [{"name": "all"}]}});
        let mut world = World::new(&server, rng.fork(), 1, config);
        world.origin = Box::new(|_, _, request| {
            let headers =
                Headers::from_iter([("cache-control", "public, max-age=600"), ("vary", "x-user")]);
            let body = format!("for {}", text(request, "x-user")).into();
            Answer { status: 200, headers, body, ..Answer::default() }
        });
        world.add_gateway(1, 0);
        let read_anew = |world: &mut World| {
            world.reload(0);
            ["ann", "bob"].map(|user| {
                let visit = world.visit(Request::get("/").header("x-user", user));
                let is_right = visit.body == format!("for {user}")
                    && text(&visit.response, "vary") == "x-user";
                assert!(is_right, "{visit:?}");
                world.run_for(ms(10));
                visit.forwarded.is_none()
            })
        };
        read_anew(&mut world);

        let (node, key) = (server.node(), rng.pick(&world.redis.keys()));
        let hash: Result<Vec<(Vec<u8>, Vec<u8>)>, _> = node.try_command(&[&b"HGETALL"[..], &key]);
        let mut is_bookkeeping = false;
        match hash.ok().filter(|_| rng.percent(90)) {
            Some(mut fields) => {
                fields.sort();
                let (field, value) = rng.pick(&fields);
                is_bookkeeping = !matches!(field[0], b'h' | b'b');
                node.command(&[&b"HSET"[..], &key, &field, &garble(&mut rng, &value)])
            }
            None => node.command::<()>(&[&b"SET"[..], &key, b"another type", b"KEEPTTL"]),
        }
        // Only heads and bodies have checksums. Other damage may keep a URL out of the cache until it is purged.
        world.redis.scripts_may_fail = is_bookkeeping;
        (0..2).for_each(|_| _ = read_anew(&mut world));
        if is_bookkeeping {
            world.visit(Request::new("PUT", "/"));
            world.run_for(ms(10));
            read_anew(&mut world);
        }
        assert_eq!(read_anew(&mut world), [true; 2], "it is not cached again");
    });
}
