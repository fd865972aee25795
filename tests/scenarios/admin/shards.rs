//! What `status` and the gauges say of Redis.

use super::*;

fn limits_shards(fleet: &Fleet) -> Vec<Json> {
    let shards = status(fleet)["shards"].as_array().unwrap().clone();
    shards.into_iter().filter(|shard| shard["redis"] == "limits").collect()
}

#[test]
fn status_follows_each_primary_of_a_cluster_through_a_failover() {
    let fleet = Fleet::new(with_admin(LIMITED)).redis_cluster().start();
    let (redis, shards) = (fleet.redis(), limits_shards(&fleet));
    assert_eq!(shards.len(), 3);
    for primary in redis.primaries() {
        let address = primary.address().to_string();
        let shard = shards.iter().find(|shard| shard["address"] == address).unwrap();
        assert_eq!(shard["failovers"], 0);
        assert!(shard["latency_us"].as_u64() > Some(0), "{shard}");
        assert!(shard["clock_skew_us"].as_i64().unwrap().abs() < 1_000_000, "{shard}");
    }
    eventually("each has its replica", || {
        limits_shards(&fleet).iter().all(|shard| shard["replicas"] == 1)
    });

    let promoted = redis.fail_over(redis.primaries()[0]).address().to_string();
    eventually("the failover is counted on its shard alone", || {
        let shards = limits_shards(&fleet);
        shards.iter().all(|shard| shard["failovers"] == u64::from(shard["address"] == promoted))
            && shards.iter().any(|shard| shard["address"] == promoted)
    });
    assert_eq!(fleet.stat("wasmcustom.weir.redis.limits.shard.*.shard_failovers"), 1);
}

#[test]
fn status_flags_a_policy_that_can_evict_counters_and_counts_rejected_writes() {
    let fleet = Fleet::new(with_admin(LIMITED)).start();
    let set = |name, value| fleet.redis().on_primaries(&["CONFIG", "SET", name, value]);
    assert_eq!(status(&fleet)["warnings"], json!([]));

    set("maxmemory", "100000000");
    set("maxmemory-policy", "volatile-lru");
    let warnings = status(&fleet)["warnings"].to_string();
    assert!(warnings.contains("can lose counters") && warnings.contains("volatile-lru"));
    assert_eq!(fleet.stat("wasmcustom.weir.redis.limits.shard.0.shard_can_evict_counters"), 1);
    assert_eq!(
        fleet.stat("wasmcustom.weir.redis.limits.shard.0.shard_memory_max_bytes"),
        100_000_000
    );

    set("maxmemory-policy", "noeviction");
    set("maxmemory", "1");
    assert!(fleet.redis().node(0).try_command::<()>(&["SET", "a", "b"]).is_err());
    assert_eq!(limits_shards(&fleet)[0]["rejected_writes"], 1);
    let warnings = status(&fleet)["warnings"].to_string();
    assert!(warnings.contains("will refuse writes") && !warnings.contains("can lose counters"));
}

#[test]
fn a_gateway_without_traffic_notices_that_redis_went_and_came_back() {
    let fleet = Fleet::new(with_admin(LIMITED)).start();
    let gauge = |name| fleet.stat(&format!("wasmcustom.weir.redis.limits.shard.0.shard_{name}"));
    assert_eq!(fleet.get("/").send().status, 200);
    eventually("the shard is surveyed", || gauge("memory_used_bytes") > 0);

    fleet.redis().kill();
    eventually("the breaker opens", || gauge("down") == 1 && gauge("breaker_open") == 1);
    assert!(status(&fleet)["warnings"].to_string().contains("does not answer"));

    fleet.redis().restart();
    eventually("the breaker closes", || gauge("down") == 0 && gauge("breaker_open") == 0);
}

#[test]
fn a_shard_that_leaves_the_cluster_stops_reporting() {
    let fleet = Fleet::new(with_admin(LIMITED)).redis_cluster().start();
    let memory = || fleet.stat("wasmcustom.weir.redis.limits.shard.2.shard_memory_used_bytes");
    assert!(limits_shards(&fleet).len() == 3 && memory() > 0);

    // The newest epoch wins the slots. Without a transaction, gossip could reassign some of them
    // between DELSLOTS and ADDSLOTS, and from then on both commands would fail.
    let slots = Vec::from_iter(0..16_384);
    let mut transaction = redis::pipe();
    transaction.atomic().cmd("CLUSTER").arg("BUMPEPOCH");
    for subcommand in ["DELSLOTS", "ADDSLOTS"] {
        transaction.cmd("CLUSTER").arg(subcommand).arg(&slots);
    }
    transaction.exec(&mut fleet.redis().primaries()[0].connect().unwrap()).unwrap();
    eventually("the gauges are zero", || limits_shards(&fleet).len() == 1 && memory() == 0);
}
