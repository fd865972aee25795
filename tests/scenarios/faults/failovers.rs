//! Keys change hands: by Cluster, by Sentinel, and by resharding.

use std::time::Instant;

use weir_tests::*;

use super::drill::{self, Counters, Drill, lose_a_primary};

#[test]
fn a_cluster_replaces_a_killed_primary() {
    lose_a_primary(
        Redis::cluster(),
        "Cluster: a primary killed",
        RedisNode::kill,
        RedisNode::restart,
    );
}

#[test]
fn a_cluster_replaces_a_frozen_primary() {
    lose_a_primary(
        Redis::cluster(),
        "Cluster: a primary frozen",
        RedisNode::freeze,
        RedisNode::thaw,
    );
}

#[test]
fn sentinels_replace_a_killed_primary() {
    lose_a_primary(
        Redis::sentinel(),
        "Sentinel: the primary killed",
        RedisNode::kill,
        RedisNode::restart,
    );
}

#[test]
fn a_planned_failover_and_resharding_lose_no_count() {
    let fleet = drill::fleet(Redis::cluster()).start();
    let (redis, drill) = (fleet.redis(), Drill::start(&fleet));
    let began = Instant::now();
    redis.fail_over(redis.node(0));
    drill.finish("Cluster: `CLUSTER FAILOVER`", began, Counters::Kept);

    let (drill, from) = (Drill::start(&fleet), redis.node(1));
    let mut slots: Vec<u16> = from
        .keys()
        .iter()
        .map(|key| from.command(&[b"CLUSTER".as_slice(), b"KEYSLOT", key]))
        .collect();
    slots.sort_unstable();
    slots.dedup();
    let began = Instant::now();
    slots.iter().for_each(|&slot| redis.move_slot(slot, redis.node(2)));
    drill.finish("Cluster: every slot in use on a shard moved", began, Counters::Kept);
    assert!(
        fleet.stat("cluster.weir_redis_servers.upstream_internal_redirect_succeeded_total") > 0
    );
}

#[test]
fn sentinels_hand_over_a_healthy_primary() {
    let fleet = drill::fleet(Redis::sentinel()).start();
    let (drill, began) = (Drill::start(&fleet), Instant::now());
    fleet.redis().fail_over(fleet.redis().node(0));
    drill.finish("Sentinel: `SENTINEL FAILOVER`", began, Counters::MayBeSplit);
}

#[test]
fn requests_for_healthy_shards_overtake_those_that_wait_for_a_frozen_one() {
    let config =
        drill::CONFIG.replace("cache:", "redis: {timeout: 60s}\ncache:\n  redis: {timeout: 60s}");
    let fleet = Fleet::new(config).redis_cluster().start();
    let calls = [
        fleet.get("/strict").distinct_users(),
        fleet.get("/").distinct_users().each(|call, index| call.path(format!("/pages/{index}"))),
    ];
    assert!(calls.iter().all(|call| call.times(30).admitted() == 30));
    fleet.redis().node(0).freeze();
    // A third of the keys are on the frozen shard, and a page has two: its limit's and its own.
    let waiting = calls.map(|call| call.http2().start_many(300));
    let answered =
        |pending: &[Pending]| pending.iter().filter(|pending| pending.is_answered()).count();
    eventually("the healthy shards have answered", || {
        answered(&waiting[0]) > 150 && answered(&waiting[1]) > 80
    });
    assert!(waiting.iter().all(|pending| answered(pending) < 260));
    fleet.redis().thaw();
    assert_eq!(
        waiting.into_iter().flatten().map(Pending::wait).collect::<Responses>().admitted(),
        600
    );
}
