//! A Redis as text that does not depend on its version: for each key, the command that writes it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value as Json, json};
use weir_core::time::UnixTime;

use crate::world::Server;

/// Leaves out the keys that will have expired by `time`.
pub fn take(server: &Server, time: UnixTime) -> String {
    let (node, mut lines) = (server.node(), Vec::new());
    for key in node.keys() {
        let key = String::from_utf8(key).unwrap();
        let (command, words): (_, Vec<Vec<u8>>) =
            match node.command::<String>(&["TYPE", &key]).as_str() {
                "string" => ("SET", node.command(&["MGET", &key])),
                "hash" => ("HSET", node.command(&["HGETALL", &key])),
                "zset" => {
                    let members: Vec<_> = node.command(&["ZRANGE", &key, "0", "-1", "WITHSCORES"]);
                    ("ZADD", members.into_iter().rev().collect())
                }
                other => panic!("a snapshot cannot hold a {other}"),
            };
        let expires_ms: u64 = node.command(&["EXPIRETIME", &key]);
        if expires_ms * 1000 >= time.as_micros() {
            let words: Vec<_> = words.iter().map(|word| BASE64.encode(word)).collect();
            lines.push(format!("{}\n", json!([key, expires_ms, command, words])));
        }
    }
    lines.sort();
    lines.concat()
}

pub fn restore(server: &Server, snapshot: &str) {
    for line in snapshot.lines() {
        let (key, expires_ms, command, words): (String, Json, String, Vec<String>) =
            serde_json::from_str(line).unwrap();
        let mut write = vec![command.into_bytes(), key.clone().into_bytes()];
        write.extend(words.iter().map(|word| BASE64.decode(word).unwrap()));
        server.node().command::<()>(&write);
        server.node().command::<()>(&["EXPIREAT", &key, &expires_ms.to_string()]);
    }
}
