//! What a primary says of itself in `INFO`.

use foldhash::HashMap;
use serde::Serialize;

/// The errors with which Redis refuses a write.
const WRITE_ERRORS: [&str; 4] =
    ["errorstat_OOM", "errorstat_READONLY", "errorstat_NOREPLICAS", "errorstat_MISCONF"];

#[derive(Debug, PartialEq, Serialize)]
pub struct Info {
    /// New with every start of a server.
    #[serde(skip)]
    pub run_id: String,
    pub version: String,
    pub memory_used_bytes: u64,
    /// 0 where none is set.
    pub memory_max_bytes: u64,
    /// Resident memory as a share of the memory in use.
    pub fragmentation_percent: u64,
    pub eviction_policy: String,
    pub evicted_keys: u64,
    pub expired_keys: u64,
    pub rejected_writes: u64,
    pub replicas: u64,
    /// Of the replica that is furthest behind.
    pub replica_lag_bytes: u64,
    pub replica_lag_seconds: u64,
}

impl Info {
    /// A figure that the server leaves out is 0.
    pub fn parse(text: &str) -> Self {
        let fields: HashMap<_, _> = text.lines().filter_map(|line| line.split_once(':')).collect();
        let text = |name: &str| fields.get(name).copied().unwrap_or_default();
        let number = |name: &str| text(name).parse::<u64>().unwrap_or(0);
        let replicas: Vec<_> = (0..)
            .map_while(|index| fields.get(format!("slave{index}").as_str()))
            .filter(|replica| part(replica, "state") == Some("online"))
            .collect();
        let of_replicas = |name| replicas.iter().map(move |replica| part_number(replica, name));
        let written = number("master_repl_offset");
        Self {
            run_id: text("run_id").to_owned(),
            version: fields.get("valkey_version").map_or(text("redis_version"), |v| v).to_owned(),
            memory_used_bytes: number("used_memory"),
            memory_max_bytes: number("maxmemory"),
            fragmentation_percent: (text("mem_fragmentation_ratio").parse().unwrap_or(0.0) * 100f64)
                .round() as u64,
            eviction_policy: text("maxmemory_policy").to_owned(),
            evicted_keys: number("evicted_keys"),
            expired_keys: number("expired_keys"),
            rejected_writes: WRITE_ERRORS
                .iter()
                .fold(0, |sum, error| sum.saturating_add(part_number(text(error), "count"))),
            replicas: replicas.len() as u64,
            replica_lag_bytes: written
                .saturating_sub(of_replicas("offset").min().unwrap_or(written)),
            replica_lag_seconds: of_replicas("lag").max().unwrap_or(0),
        }
    }

    /// Every counter has a TTL, so the `volatile` policies take them too.
    pub fn can_evict(&self) -> bool {
        self.memory_max_bytes > 0 && self.eviction_policy != "noeviction"
    }
}

/// One value in `a=1,b=2`.
fn part<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

fn part_number(list: &str, name: &str) -> u64 {
    part(list, name).and_then(|number| number.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn lag_is_that_of_the_slowest_replica_that_is_online() {
        let info = Info::parse(
            "# Replication\r\nslave0:ip=::1,port=1,state=online,offset=900,lag=0\r\n\
             slave1:ip=::1,port=2,state=wait_bgsave,offset=0,lag=50\r\n\
             slave2:ip=::1,port=3,state=online,offset=400,lag=3\r\nmaster_repl_offset:1000\r\n\
             mem_fragmentation_ratio:1.15\r\n\
             errorstat_OOM:count=5\r\nerrorstat_READONLY:count=2\r\nerrorstat_NOSCRIPT:count=9\r\n",
        );
        assert_eq!((info.replicas, info.replica_lag_bytes, info.replica_lag_seconds), (2, 600, 3));
        assert_eq!((info.fragmentation_percent, info.rejected_writes), (115, 7));
    }
}
