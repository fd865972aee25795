//! A six-node Redis Cluster.

use std::fmt::Write;
use std::fs;
use std::time::Duration;

use redis::Value;

use super::{Redis, RedisNode, RedisSetup};
use crate::eventually;
use crate::lab::CLUSTER_BUS_OFFSET;

const SLOTS: [&str; 3] = ["0-5460", "5461-10922", "10923-16383"];

/// Nodes that already know each other, as after a restart: far quicker than a round of `CLUSTER MEET`.
pub(super) fn nodes(setup: &RedisSetup) -> Vec<RedisNode> {
    let node = |_| {
        RedisNode::new(setup, "cluster", |address| {
            let (ip, tls) = (address.ip().to_string(), if setup.tls { "yes" } else { "no" });
            let mode =
                ["--cluster-enabled", "yes", "--cluster-announce-ip", &ip, "--tls-cluster", tls];
            let faults =
                ["--cluster-node-timeout", "60000", "--cluster-require-full-coverage", "no"];
            // A replica that has never seen a write may still stand for election.
            mode.into_iter()
                .chain(faults)
                .chain(["--cluster-replica-validity-factor", "0"])
                .map(String::from)
                .collect()
        })
    };
    let nodes: Vec<_> = (0..SLOTS.len() * 2).map(node).collect();
    for (index, node) in nodes.iter().enumerate() {
        fs::write(node.process().dir().join("nodes.conf"), node_table(&nodes, index)).unwrap();
    }
    nodes
}

fn node_table(nodes: &[RedisNode], myself: usize) -> String {
    let id = |index: usize| format!("{:040x}", nodes[index].plain_port());
    let mut table = String::new();
    for (index, node) in nodes.iter().enumerate() {
        let shard = index % SLOTS.len();
        let (role, primary, slots) = match index == shard {
            true => ("master", "-".to_owned(), format!(" {}", SLOTS[shard])),
            false => ("slave", id(shard), String::new()),
        };
        let (address, epoch) = (node.address(), shard + 1);
        let (bus, me) =
            (address.port() + CLUSTER_BUS_OFFSET, if index == myself { "myself," } else { "" });
        writeln!(
            table,
            "{} {address}@{bus} {me}{role} {primary} 0 0 {epoch} connected{slots}",
            id(index)
        )
        .unwrap();
    }
    table + &format!("vars currentEpoch {} lastVoteEpoch 0\n", SLOTS.len())
}

pub(super) fn wait_until_formed(redis: &Redis) {
    for node in redis.nodes() {
        eventually("the cluster is up", || {
            node.command::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
        });
    }
}

pub(super) fn owner_of<'a>(redis: &'a Redis, key: &[u8]) -> &'a RedisNode {
    let slot: u16 = redis.command(&[b"CLUSTER".as_slice(), b"KEYSLOT", key]);
    owner_of_slot(redis, slot)
}

fn owner_of_slot(redis: &Redis, slot: u16) -> &RedisNode {
    let ranges: Vec<Vec<Value>> = redis.reachable().next().unwrap().command(&["CLUSTER", "SLOTS"]);
    let port = ranges.iter().find_map(|range| match &range[..] {
        [Value::Int(first), Value::Int(last), Value::Array(owner), ..]
            if (*first..=*last).contains(&slot.into()) =>
        {
            redis::from_redis_value_ref::<u16>(&owner[1]).ok()
        }
        _ => None,
    });
    let owns =
        |node: &&RedisNode| [Some(node.plain_port()), Some(node.address().port())].contains(&port);
    redis.nodes().iter().find(owns).expect("a slot with an owner")
}

pub(super) fn request_failover(replica: &RedisNode) {
    // It is refused once it has succeeded, and starts over if it is asked again too soon.
    let _ = replica.try_command::<()>(&["CLUSTER", "FAILOVER"]);
    for _ in 0..200 {
        if replica.is_primary() {
            return;
        }
        std::thread::sleep(Duration::from_millis(25));
    }
}

pub(super) fn set_node_timeout(redis: &Redis, millis: u32) {
    for node in redis.reachable() {
        node.command::<()>(&["CONFIG", "SET", "cluster-node-timeout", &millis.to_string()]);
    }
}

impl Redis {
    /// Migrates a Cluster slot and its keys to another primary, as resharding does.
    pub fn move_slot(&self, slot: u16, to: &RedisNode) {
        let from = owner_of_slot(self, slot);
        if from.address() == to.address() {
            return;
        }
        let [from_id, to_id] = [from, to].map(|node| node.command::<String>(&["CLUSTER", "MYID"]));
        let slot = slot.to_string();
        let set = |node: &RedisNode, state, id| {
            node.command::<()>(&["CLUSTER", "SETSLOT", &slot, state, id])
        };
        set(to, "IMPORTING", &from_id);
        set(from, "MIGRATING", &to_id);
        let (ip, port) = (to.address().ip().to_string(), to.address().port().to_string());
        let auth = self.setup.password.iter().flat_map(|password| ["AUTH", password]);
        let migrate: Vec<_> = ["MIGRATE", &ip, &port, "", "0", "60000"]
            .into_iter()
            .chain(auth)
            .chain(["KEYS"])
            .collect();
        loop {
            let keys: Vec<Vec<u8>> = from.command(&["CLUSTER", "GETKEYSINSLOT", &slot, "100"]);
            if keys.is_empty() {
                break;
            }
            let words =
                migrate.iter().map(|word| word.as_bytes()).chain(keys.iter().map(Vec::as_slice));
            from.command::<()>(&words.collect::<Vec<_>>());
        }
        for node in [to].into_iter().chain(self.primaries()) {
            set(node, "NODE", &to_id);
        }
    }
}
