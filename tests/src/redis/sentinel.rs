//! A primary and two replicas, watched by three sentinels.

use std::collections::HashMap;
use std::fs;

use super::{Redis, RedisNode, RedisSetup};
use crate::eventually;

const SERVICE: &str = Redis::SENTINEL_SERVICE;

pub(super) fn data_nodes(setup: &RedisSetup) -> Vec<RedisNode> {
    // The gateways' health check logs in as this user where the default one has a password.
    let probe = ["--user", "weir-probe", "on", "nopass", "+info"].map(String::from);
    let nodes: Vec<_> =
        (0..3).map(|_| RedisNode::new(setup, "redis", |_| probe.to_vec())).collect();
    let primary = nodes[0].address();
    for replica in &nodes[1..] {
        configure(replica, &format!("replicaof {} {}\n", primary.ip(), primary.port()));
    }
    nodes
}

/// Sentinels that already know every node and each other, as after a restart: discovery takes seconds.
pub(super) fn sentinels(setup: &RedisSetup, nodes: &[RedisNode]) -> Vec<RedisNode> {
    let own_setup = RedisSetup { tls: setup.tls, ..Redis::single() };
    let sentinel = |_| RedisNode::new(&own_setup, "sentinel", |_| vec!["--sentinel".to_owned()]);
    let sentinels: Vec<_> = (0..3).map(sentinel).collect();
    let at = |node: &RedisNode| format!("{} {}", node.address().ip(), node.address().port());
    let id = |node: &RedisNode| format!("{:040x}", node.address().port());
    for sentinel in &sentinels {
        let mut lines = vec![
            format!("myid {}", id(sentinel)),
            format!("announce-ip {}", sentinel.address().ip()),
            format!("monitor {SERVICE} {} 2", at(&nodes[0])),
            format!("down-after-milliseconds {SERVICE} 60000"),
            format!("failover-timeout {SERVICE} 5000"),
        ];
        let others = sentinels.iter().filter(|other| other.address() != sentinel.address());
        lines.extend(
            others.map(|other| format!("known-sentinel {SERVICE} {} {}", at(other), id(other))),
        );
        lines.extend(
            nodes[1..].iter().map(|replica| format!("known-replica {SERVICE} {}", at(replica))),
        );
        lines.extend(
            setup.password.iter().map(|password| format!("auth-pass {SERVICE} {password}")),
        );
        configure(
            sentinel,
            &lines.iter().map(|line| format!("sentinel {line}\n")).collect::<String>(),
        );
    }
    sentinels
}

fn configure(node: &RedisNode, config: &str) {
    fs::write(node.process().dir().join("redis.conf"), config).unwrap();
}

pub(super) fn wait_until_formed(redis: &Redis) {
    redis.wait_for_replication();
    for sentinel in redis.sentinels() {
        eventually("the sentinels reach every node", || {
            let peers = |kind| {
                sentinel.command::<Vec<HashMap<String, String>>>(&["SENTINEL", kind, SERVICE])
            };
            let peers = [peers("REPLICAS"), peers("SENTINELS")].concat();
            peers.len() == 4 && peers.iter().all(|peer| !peer["flags"].contains("disconnected"))
        });
    }
}

pub(super) fn request_failover(redis: &Redis) {
    // It is refused while one is under way, and until the sentinel has heard from a replica.
    let _ = redis.sentinels()[0].try_command::<()>(&["SENTINEL", "FAILOVER", SERVICE]);
}

pub(super) fn set_down_after(redis: &Redis, millis: u32) {
    for sentinel in redis.sentinels() {
        sentinel.command::<()>(&[
            "SENTINEL",
            "SET",
            SERVICE,
            "down-after-milliseconds",
            &millis.to_string(),
        ]);
    }
}
