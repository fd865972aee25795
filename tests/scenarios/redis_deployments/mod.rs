//! Redis as it is deployed: by name, behind passwords, ACLs and TLS, and under Sentinel.

mod dns;

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use crate::admin::{TOKEN, with_admin};
use dns::Dns;
use weir_tests::{
    Certificate, Fleet, FleetSetup, Gateway, Redis, RedisNode, RedisSetup, Reply, eventually, json,
    lab,
};

const CONFIG: &str = "
limits:
  - {name: api, match: {path: /api}, key: ['header:x-user'], rate: 3/h, on_failure: closed}
cache:
  rules: [{name: pages, match: {path: /page}}]
";
const PASSWORD: &str = "correct-horse";

fn fleet(redis: RedisSetup) -> FleetSetup {
    Fleet::new(with_admin(CONFIG))
        .redis(redis)
        .origin(|_| Reply::ok("page").cache_control("public, max-age=600"))
}

/// Two gateways share a counter and a page, so both of Weir's ways to Redis work.
#[track_caller]
fn assert_weir_works(setup: FleetSetup) -> Fleet {
    let fleet = setup.gateways(2).start();
    wait_for_decisions(&fleet);
    assert_eq!(fleet.get("/api").user("a").times(4).statuses(), [200, 200, 200, 429]);
    let mut pages = (0..).map(|n| fleet.get(&format!("/page?{n}")));
    eventually("one gateway's fill is the other's hit", || {
        let page = pages.next().unwrap();
        page.clone().gateway(0).send().status == 200 && page.gateway(1).send().is_hit()
    });
    fleet
}

fn wait_for_decisions(fleet: &Fleet) {
    fleet.gateways().iter().for_each(Gateway::wait_for_redis);
    eventually("Redis decides", || fleet.get("/api").distinct_users().times(16).admitted() == 16);
}

#[track_caller]
fn assert_redis_is_not_used(fleet: &Fleet) {
    assert_eq!(fleet.get("/api").user("a").send().status, 503);
    assert_eq!(fleet.redis().keys().len(), 0);
}

/// The words of the `user NAME …` line that the manual gives for redis.conf.
fn documented_user(name: &str) -> Vec<String> {
    let manual = fs::read_to_string(lab::checkout().join("docs/redis.md")).unwrap();
    let line = manual.lines().find(|line| line.starts_with(&format!("user {name} "))).unwrap();
    format!("--{line}").replace("PASSWORD", PASSWORD).split(' ').map(String::from).collect()
}

fn scripts_in(path: &Path) -> String {
    if path.is_dir() {
        fs::read_dir(path).unwrap().map(|entry| scripts_in(&entry.unwrap().path())).collect()
    } else {
        fs::read_to_string(path).unwrap()
    }
}

#[test]
fn redis_is_found_by_host_names_on_every_topology() {
    for redis in [Redis::single(), Redis::cluster(), Redis::sentinel()] {
        let dns = Dns::start();
        let resolver = dns.resolver();
        let setup =
            fleet(redis).edit(move |envoy| envoy.0["typed_dns_resolver_config"] = resolver.clone());
        assert_weir_works(setup.redis_url(move |redis| {
            let name = |url: String, (n, address): (usize, &SocketAddr)| {
                dns.add(&format!("node-{n}.test"), address.ip());
                url.replace(&address.to_string(), &format!("node-{n}.test:{}", address.port()))
            };
            redis.addresses().iter().enumerate().fold(redis.url(), name)
        }));
    }
}

#[test]
fn a_name_that_resolves_only_after_envoy_has_started_is_found() {
    for redis in [Redis::single(), Redis::cluster()] {
        let dns = Dns::start();
        let resolver = dns.resolver();
        let fleet = fleet(redis)
            .edit(move |envoy| envoy.0["typed_dns_resolver_config"] = resolver.clone())
            .redis_url(|redis| {
                redis
                    .url()
                    .split(',')
                    .next()
                    .unwrap()
                    .replace(&redis.addresses()[0].ip().to_string(), "late.test")
            })
            .start();
        assert_redis_is_not_used(&fleet);
        dns.add("late.test", fleet.redis().addresses()[0].ip());
        wait_for_decisions(&fleet);
    }
}

#[test]
fn a_password_comes_from_a_file() {
    assert_weir_works(fleet(Redis::single().password(PASSWORD)));
}

#[test]
fn the_documented_acl_is_enough_on_every_topology_over_tls() {
    for redis in [Redis::single(), Redis::cluster(), Redis::sentinel()] {
        let options =
            format!("?password_env=REDIS_PASSWORD&ca_file={}", Certificate::authority().cert);
        let setup =
            fleet(redis.tls().password("for-the-default-user").args(documented_user("weir")))
                .redis_url(move |redis| redis.bare_url().replace("://", "://weir@") + &options)
                .env("REDIS_PASSWORD", PASSWORD);
        let fleet = assert_weir_works(setup);
        assert_eq!(fleet.post("/page?0").gateway(0).send().status, 200);
        eventually("the write has invalidated the page", || {
            !fleet.get("/page?0").gateway(1).send().is_hit()
        });
        for call in [
            fleet.get("/.weir/status"),
            fleet.post("/.weir/purge").json(&json!({"tags": ["a"]})),
            fleet.post("/.weir/override").json(&json!({"limit": "api", "to": "off", "for": "1m"})),
        ] {
            let response = call.header("weir-token", TOKEN).send();
            assert_eq!(response.status, 200, "{response:?}");
        }
        for node in fleet.redis().nodes() {
            assert_eq!(node.command::<Vec<weir_tests::RedisValue>>(&["ACL", "LOG"]), []);
        }
    }
}

#[test]
fn the_documented_acl_has_every_command_that_a_script_calls() {
    let scripts = scripts_in(&lab::checkout().join("lua"));
    let (acl, calls) = (documented_user("weir"), scripts.split("call('").skip(1));
    let commands: BTreeSet<_> =
        calls.map(|call| call.split('\'').next().unwrap().to_lowercase()).collect();
    assert!(commands.contains("time"), "{commands:?}");
    let allows = |command: &String| {
        acl.iter().any(|rule| rule.split('|').next() == Some(&format!("+{command}")))
    };
    let missing: Vec<_> = commands.iter().filter(|command| !allows(command)).collect();
    assert!(missing.is_empty(), "add {missing:?} to the ACL in docs/redis.md");
}

#[test]
fn a_certificate_from_another_authority_or_for_another_name_is_refused() {
    let stranger = Certificate::self_signed("stranger").cert;
    let ours = &Certificate::authority().cert;
    for options in [format!("?ca_file={stranger}"), format!("?ca_file={ours}&tls_name=other.test")]
    {
        let fleet = fleet(Redis::single().tls())
            .redis_url(move |redis| redis.bare_url() + &options)
            .start();
        assert_redis_is_not_used(&fleet);
        fleet.wait_for_stat("cluster.weir_redis_servers.ssl.fail_verify_*", 1);
    }
}

#[test]
fn a_redis_that_demands_a_client_certificate_gets_one() {
    let Certificate { cert, key } = Certificate::issue("gateway", "DNS:gateway.test");
    let options = format!("tls_name=redis.test&cert_file={cert}&key_file={key}");
    let setup = fleet(Redis::single().tls().args(["--tls-auth-clients", "yes"]));
    assert_weir_works(setup.redis_url(move |redis| format!("{}&{options}", redis.url())));
}

#[test]
fn under_sentinel_counts_survive_the_primary_and_its_return() {
    let fleet = fleet(Redis::sentinel().password(PASSWORD)).start();
    let (redis, first_primary) = (fleet.redis(), fleet.redis().node(0));
    wait_for_decisions(&fleet);
    assert_eq!(fleet.get("/api").user("a").times(2).admitted(), 2);

    redis.detect_failures_quickly();
    first_primary.kill();
    eventually("a replica is promoted", || redis.primaries().len() == 1);
    wait_for_decisions(&fleet);
    assert_eq!(fleet.get("/api").user("a").times(2).statuses(), [200, 429]);

    // It comes back empty and calls itself a primary, until the sentinels demote it.
    first_primary.restart();
    eventually("the first primary is a replica", || {
        assert_eq!(fleet.get("/api").distinct_users().send().status, 200);
        assert_eq!(fleet.get("/api").user("a").send().status, 429);
        !first_primary.is_primary()
    });
    assert_eq!(first_primary.calls("eval") + first_primary.calls("evalsha"), 0);
}

#[test]
fn under_sentinel_replicas_get_no_script_even_with_no_primary() {
    let fleet = fleet(Redis::sentinel()).start();
    wait_for_decisions(&fleet);
    fleet.redis().sentinels().iter().for_each(RedisNode::kill);
    fleet.redis().wait_for_replication();
    fleet.redis().node(0).kill();
    let replicas = &fleet.redis().nodes()[1..];
    replicas.iter().for_each(|replica| replica.command::<()>(&["CONFIG", "RESETSTAT"]));

    eventually("Envoy has no primary", || {
        fleet.stat("cluster.weir_redis_servers.membership_healthy") == 0
    });
    assert_eq!(fleet.get("/api").user("a").send().status, 503);
    assert!(replicas.iter().all(|replica| replica.calls("eval") + replica.calls("evalsha") == 0));
}
