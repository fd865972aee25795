use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::limit::rule::Rule;
use crate::limit::ruling::Ruling;
use crate::test;
use crate::testing::FakeHost;

struct Table {
    host: Rc<FakeHost>,
    local: Local,
    rule: Rc<Rule>,
}

impl Table {
    fn new(gateways: u64, mut limit: Value) -> Self {
        let common = json!({"name": "a", "key": ["header:user"], "on_failure": "local"});
        limit.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        let config = json!({"redis": {"gateways": gateways}, "limits": [limit]});
        let (config, host) = (Config::from_value(config).unwrap(), FakeHost::new());
        let runtime = Runtime::new(host.clone());
        let rule = Rc::new(Rule::new(&runtime, &config, config.limits.first().unwrap()));
        Self { local: Local::new(&runtime, &config), host, rule }
    }

    fn take(&self, user: &str) -> Entry {
        let request = self.host.request("GET", "/", &[("user", user)]);
        let mut entry = Entry::new(Charge::of(&self.rule, &request).unwrap());
        self.local.rule_on(&mut entry, true);
        entry
    }

    fn admitted(&self, user: &str, requests: usize) -> usize {
        (0..requests).filter(|_| !self.take(user).stops_request()).count()
    }

    fn refund(&self, entry: &Entry) {
        self.local.adjust(&entry.charge, granted(entry).unwrap(), -(entry.charge.cost as i64));
    }
}

fn granted(entry: &Entry) -> Option<Grant> {
    if let Ruling::Granted(grant) = entry.ruling { Some(grant) } else { None }
}

#[test]
fn each_algorithm_admits_its_share_over_time() {
    // Pauses in seconds, each with how many of 20 requests then pass. Time starts on a full minute.
    let timelines = [
        (json!({"rate": "12/m"}), [(0, 6), (25, 2), (5, 1), (600, 6)]),
        (json!({"rate": "12/m", "algorithm": "fixed_window"}), [(0, 6), (59, 0), (1, 6), (30, 0)]),
        (
            json!({"rate": "12/m", "algorithm": "sliding_window"}),
            [(0, 6), (60, 0), (30, 3), (90, 6)],
        ),
        (json!({"rate": "12/m", "algorithm": "sliding_log"}), [(0, 6), (60, 0), (30, 3), (90, 6)]),
        (
            json!({"rate": "12/m", "algorithm": "leaky_bucket", "max_wait": "20s"}),
            [(0, 3), (5, 0), (6, 1), (99, 3)],
        ),
        (json!({"max": 12, "algorithm": "concurrency"}), [(0, 6), (29, 0), (1, 6), (1, 0)]),
    ];
    for (limit, timeline) in timelines {
        let table = Table::new(2, limit.clone());
        for (pause, admitted) in timeline {
            table.host.advance(Duration::from_secs(pause));
            assert_eq!(table.admitted("a", 20), admitted, "{limit} after {pause}s more");
        }
    }
}

#[test]
fn a_leaky_bucket_spaces_requests_by_its_share_of_the_rate() {
    let table =
        Table::new(2, json!({"rate": "10/s", "algorithm": "leaky_bucket", "max_wait": "1s"}));
    let delays = [(); 3].map(|()| granted(&table.take("a")).unwrap().delay.as_millis());
    assert_eq!(delays, [0, 200, 400]);
}

#[test]
fn a_refund_returns_only_what_has_not_come_back_by_itself() {
    for algorithm in ["token_bucket", "fixed_window", "sliding_window"] {
        let table = Table::new(1, json!({"rate": "3/m", "algorithm": algorithm}));
        let (soon, late) = (table.take("a"), table.take("a"));
        table.refund(&soon);
        assert_eq!(table.admitted("a", 9), 2, "{algorithm}");
        table.host.advance(Duration::from_secs(120));
        assert_eq!(table.admitted("a", 9), 3, "{algorithm}");
        table.refund(&late);
        assert_eq!(table.admitted("a", 9), 0, "{algorithm}");
    }
}

#[test]
fn subjects_that_find_their_set_full_share_a_counter_and_evict_nobody() {
    let table = Table::new(1, json!({"rate": "2/h"}));
    assert_eq!(table.admitted("first", 3), 2);
    let set_of = |user: &str| {
        let request = table.host.request("GET", "/", &[("user", user)]);
        table
            .local
            .set_of(Charge::of(&table.rule, &request).unwrap().counter().0 ^ table.local.namespace)
    };
    let key = set_key(set_of("first"));
    let crowd = |bytes: Vec<u8>| {
        let mut record = Record::from_bytes(bytes.first_chunk().unwrap());
        let others = (1..COUNTERS_IN_A_SET).fold(bytes, |bytes, _| {
            record.id += 1;
            record.append_to(bytes)
        });
        (Some(others), ())
    };
    table.local.runtime.update_shared(&key, crowd);

    let crowded = set_of("first");
    let mut neighbours =
        (0..u32::MAX).map(|user| user.to_string()).filter(|user| set_of(user) == crowded);
    let admitted = [(); 2].map(|()| table.admitted(&neighbours.next().unwrap(), 3));
    assert_eq!((admitted, table.admitted("first", 1)), ([2, 0], 0));
}

#[test]
fn a_leaked_slot_expires_while_other_slots_are_taken_and_renewed() {
    let table = Table::new(1, json!({"max": 3, "algorithm": "concurrency"}));
    let (leaked, renewed) = (table.take("a"), table.take("a"));
    let mut grant = granted(&renewed).unwrap();
    for _ in 0..6 {
        let passing = table.take("a");
        assert_eq!((passing.stops_request(), table.admitted("a", 1)), (false, 0));
        table.refund(&passing);
        grant = table.local.renew_slot(&renewed.charge, grant);
        table.host.advance(Duration::from_secs(5));
    }
    assert_eq!(table.admitted("a", 3), 2);
    // A late release of an expired slot frees no other.
    table.refund(&leaked);
    assert_eq!(table.admitted("a", 1), 0);
    table.local.adjust(&renewed.charge, grant, -1);
    assert_eq!(table.admitted("a", 3), 1);
}
