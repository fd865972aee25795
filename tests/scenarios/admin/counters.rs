//! `usage`, `reset` and `grant`, and finding the subject that needs them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

const PER_USER: &str = "name: api, key: 'header:x-user'";

fn three_an_hour(redis: &str, more: &str) -> FleetSetup {
    let on_failure = if redis == "none" { "" } else { "on_failure: closed," };
    Fleet::new(with_admin(&format!(
        "redis: {redis}\nlimits: [{{{PER_USER}, rate: 3/h, {on_failure} {more}}}]"
    )))
}

fn of_ann(fleet: &Fleet, name: &str, mut body: Json) -> Json {
    (body["limit"], body["key"]) = (json!("api"), json!(["ann"]));
    answer(call(fleet, name, body))
}

#[test]
fn a_subject_is_read_granted_and_reset_alone_under_each_algorithm_with_and_without_redis() {
    let algorithms = [
        ("token_bucket", "3/d"),
        ("fixed_window", "3/12mo"),
        ("sliding_window", "3/300d"),
        ("sliding_log", "3/d"),
    ];
    // A log is kept only in Redis.
    for (redis, algorithms) in [("{}", &algorithms[..]), ("none", &algorithms[..3])] {
        let limits = algorithms.iter().map(|(name, rate)| {
            let mut limit = json!({"name": name, "algorithm": name, "rate": rate});
            (limit["key"], limit["match"]) =
                (json!("header:x-user"), json!({"path": format!("/{name}")}));
            if redis != "none" {
                limit["on_failure"] = json!("closed");
            }
            limit
        });
        let config = with_admin(&format!("redis: {redis}\nlimits: {}", Json::from_iter(limits)));
        let fleet = Fleet::new(config).start();
        for (name, _) in algorithms {
            let admitted = |user| fleet.get(&format!("/{name}")).user(user).times(5).admitted();
            let ann = json!({"limit": name, "key": "ann"});
            let context = format!("{name}, redis: {redis}");
            assert_eq!((admitted("ann"), admitted("bob")), (3, 3), "{context}");

            let usage = answer(call(&fleet, "usage", ann.clone()))["usage"].clone();
            assert_eq!([&usage["capacity"], &usage["used"], &usage["remaining"]], [3, 3, 0]);
            assert!(usage["retry_after_seconds"].as_u64() > Some(0), "{context}: {usage}");

            let grant = json!({"limit": name, "key": "ann", "amount": 2});
            assert_eq!(answer(call(&fleet, "grant", grant))["usage"]["remaining"], 2, "{context}");
            assert_eq!(admitted("ann"), 2, "{context}");

            let reset = answer(call(&fleet, "reset", ann));
            assert_eq!([&reset["before"]["used"], &reset["usage"]["used"]], [3, 0], "{context}");
            assert_eq!((admitted("ann"), admitted("bob")), (3, 0), "{context}");
        }
    }
}

#[test]
fn a_reset_through_one_gateway_unblocks_the_subject_on_the_other() {
    let fleet = three_an_hour("{}", "").gateways(2).redis_cluster().start();
    let ann = || fleet.get("/").user("ann").gateway(1);
    assert_eq!(ann().times(5).admitted(), 3);
    answer(call(&fleet, "reset", json!({"limit": "api", "key": "ann"})).gateway(0));
    eventually("the other gateway forgets its denial", || ann().send().status == 200);
    assert_eq!(ann().times(5).admitted(), 2);
}

#[test]
fn a_grant_whose_reply_is_lost_counts_once() {
    let fleet = three_an_hour("{}", "").redis(Redis::single().proxied()).start();
    assert_eq!(fleet.get("/").user("ann").times(4).admitted(), 3);
    // The limiter's first run reads the usage, and its second is the grant.
    let runs = AtomicUsize::new(0);
    fleet.redis().proxy().drop_reply_to(move |words| {
        words.iter().any(|word| word.starts_with("weir:1{")) && runs.fetch_add(1, Relaxed) == 1
    });
    of_ann(&fleet, "grant", json!({"amount": 1}));
    assert_eq!(fleet.redis().proxy().dropped(), 1);
    assert_eq!(fleet.get("/").user("ann").times(4).admitted(), 1);
}

#[test]
fn a_subject_is_named_by_its_plan_or_by_the_address_that_stood_in_for_its_key() {
    let pro = "overrides: [{match: {where: {'header:x-user': ann}}, rate: 10/h}]";
    let fleet = three_an_hour("{}", pro).start();
    fleet.get("/").user("ann").times(4);
    assert_eq!(of_ann(&fleet, "usage", json!({"plan": 0}))["usage"]["remaining"], 6);

    fleet.get("/").from("2001:db8::1").times(2);
    let neighbour = json!({"limit": "api", "client_ip": "2001:db8::2"});
    assert_eq!(answer(call(&fleet, "usage", neighbour))["usage"]["used"], 2);
}

#[test]
fn a_call_that_names_no_counter_is_told_why_and_changes_nothing() {
    let fleet = three_an_hour("{}", "").start();
    assert_eq!(fleet.get("/").user("ann").times(4).admitted(), 3);
    for (name, body, status, cause) in [
        ("reset", "{key: ann}", 400, "missing field `limit`"),
        ("reset", "{limit: apo, key: ann}", 404, "no limit has that name"),
        ("reset", "{limit: api}", 400, "[header:x-user]"),
        ("reset", "{limit: api, key: [ann, bob]}", 400, "[header:x-user]"),
        ("reset", "{limit: api, key: ['']}", 400, "not empty"),
        ("reset", "{limit: api, key: [1.5]}", 400, "in quotes"),
        ("reset", "{limit: api, key: ann, client_ip: 192.0.2.1}", 400, "only one of"),
        ("reset", "{limit: api, subject: ann}", 400, "32 hexadecimal digits"),
        ("reset", "{limit: api, key: ann, plan: 0}", 400, "no such override"),
        ("reset", "{limit: api, key: ann, amount: 1}", 400, "amount"),
        ("grant", "{limit: api, key: ann}", 400, "amount"),
        ("grant", "{limit: api, key: ann, amount: -1}", 400, "whole number"),
        ("grant", "{limit: api, key: ann, amount: 0.5}", 400, "whole number"),
    ] {
        let detail = refusal(call(&fleet, name, yaml(body)), status);
        assert!(detail.contains(cause), "{body}: {detail}");
    }
    assert_eq!(of_ann(&fleet, "usage", json!({}))["usage"]["used"], 3);

    fleet.redis().kill();
    refusal(call(&fleet, "reset", json!({"limit": "api", "key": "ann"})), 503);
}

#[test]
fn status_ranks_the_fleets_subjects_without_their_secrets() {
    const KEY: &str = "sk-0123456789abcdef-wxyz";
    for (redis, gateways) in [("{}", 2), ("none", 1)] {
        let fleet = three_an_hour(redis, "").gateways(gateways).start();
        fleet.get("/").distinct_users().times(10);
        fleet.get("/").user(KEY).times(20);
        let hottest = poll("every gateway has reported", || {
            Some(status(&fleet)["hot_subjects"][0].clone()).filter(|hot| hot["requests"] == 20)
        });
        assert_eq!(hottest["label"], "header:x-user=***wxyz");
        assert_eq!(hottest["denied"], 17);

        answer(call(&fleet, "reset", json!({"limit": "api", "subject": hottest["subject"]})));
        eventually("the client is let in", || fleet.get("/").user(KEY).send().status == 200);
        fleet.gateways().iter().for_each(|gateway| assert!(!gateway.log().contains(KEY)));
        if redis != "none" {
            for key in fleet.redis().keys() {
                let life: i64 = fleet.redis().command(&[b"PTTL".as_slice(), &key]);
                assert_ne!(life, -1, "{} has no TTL", key.escape_ascii());
            }
        }
    }
}
