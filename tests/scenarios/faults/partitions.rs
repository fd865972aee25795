//! A Redis server is cut from the network and goes on running. `./build.sh test --docker` runs this.

#[expect(dead_code, reason = "the scenarios use the rest")]
mod drill;

use std::time::Instant;

use weir_tests::*;

use drill::{Counters, Drill, lose_a_primary};

fn cut_off(node: &RedisNode) {
    assert!(lab::in_docker(), "run this with ./build.sh test --docker");
    node.cut_off();
}

#[test]
fn a_cluster_replaces_a_primary_that_is_cut_off() {
    lose_a_primary(
        Redis::cluster(),
        "Cluster: a primary partitioned",
        cut_off,
        RedisNode::reconnect,
    );
}

#[test]
fn sentinels_replace_a_primary_that_is_cut_off() {
    // As docs/redis.md asks. Otherwise the old primary takes writes until it finds its replicas gone.
    let fenced = ["--min-replicas-to-write", "1", "--min-replicas-max-lag", "2"];
    lose_a_primary(
        Redis::sentinel().args(fenced),
        "Sentinel: the primary partitioned",
        cut_off,
        RedisNode::reconnect,
    );
}

#[test]
fn commands_that_arrive_after_a_partition_heals_admit_nobody() {
    let fleet = drill::fleet(Redis::single()).start();
    let (drill, node) = (Drill::start(&fleet), fleet.redis().node(0));
    cut_off(node);
    drill.feel_it();
    node.reconnect();
    drill.finish("Redis partitioned, then reconnected", Instant::now(), Counters::Kept);
}
