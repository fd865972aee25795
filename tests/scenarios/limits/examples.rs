//! The recipes in examples/, as they are committed.

use std::fs;

use super::*;
use weir_tests::{lab, poll};

pub fn example(name: &str) -> FleetSetup {
    let config = fs::read_to_string(lab::checkout().join("examples").join(name).join("weir.yaml"));
    Fleet::new(config.unwrap()).edit(|envoy| _ = envoy.jwt_authn("{payload_in_metadata: jwt}"))
}

#[test]
fn the_saas_api_gives_each_plan_its_rate_and_its_monthly_quota() {
    let fleet = example("saas-api").start();
    let on = |plan, path| fleet.get(path).jwt(json!({"org": format!("{plan}-org"), "plan": plan}));
    let policies = |plan| on(plan, "/v1/items").send().header("ratelimit-policy").map(String::from);
    for (plan, quotas) in [
        ("free", ["\"rate\";q=60;", "\"monthly\";q=1000"]),
        ("pro", ["\"rate\";q=6000;", "\"monthly\";q=1000000"]),
    ] {
        let field = policies(plan).unwrap();
        assert!(quotas.iter().all(|quota| field.contains(quota)), "{field}");
    }
    assert!(!policies("enterprise").unwrap().contains("monthly"));

    let free = on("free", "/v1/items");
    let refusal = poll("the free plan is refused", || {
        free.at_once(60).iter().find(|reply| reply.status == 429).cloned()
    });
    assert_eq!(violated(&refusal), json!(["rate"]));
    assert_eq!(on("pro", "/v1/items").at_once(100).admitted(), 100);
    assert!(figures(&on("free", "/healthz").send()).is_empty());
}

#[test]
fn login_protection_stops_guessing_from_one_address_or_many() {
    let fleet = example("login").origin(status_as_asked).start();
    let log_in = |name: &str, address: &str| {
        fleet.post("/login").from(address).json(&json!({"username": name}))
    };
    let guess = |name: &str, address: &str| log_in(name, address).header("x-status", "401");

    (0..8).for_each(|_| wait_until_admitted(&log_in("ann", "192.0.2.1")));
    assert_eq!(guess("bob", "192.0.2.2").times(6).statuses(), [401, 401, 401, 401, 401, 429]);
    assert_eq!(log_in("BOB", "192.0.2.2").send().status, 429);
    assert_eq!(log_in("bob", "192.0.2.3").send().status, 200, "the owner is not locked out");

    let spray = statuses((0..40).map(|n| guess(&format!("user-{n}"), "192.0.2.4")));
    assert_eq!(spray, [[401; 30].as_slice(), &[429; 10]].concat());
    let spread = statuses((0..60).map(|n| guess("cat", &format!("198.51.100.{n}"))));
    assert_eq!(spread, [[401; 50].as_slice(), &[429; 10]].concat());
}

#[test]
fn the_llm_budget_charges_each_organisation_what_the_model_used() {
    let fleet = example("llm-budget").start();
    fleet.origin().respond(|request| {
        let used = json!({"usage": {"total_tokens": request.header("x-used").unwrap_or("10").parse::<u64>().unwrap()}});
        Reply::ok(format!("data: {{}}\n\ndata: {used}\n\ndata: [DONE]\n\n")).header("content-type", "text/event-stream")
    });
    let chat = |org, max_tokens| {
        fleet
            .post("/v1/chat/completions")
            .jwt(json!({"org": org}))
            .json(&json!({"max_tokens": max_tokens}))
    };
    // Each reserves most of the budget, and gets it back.
    (0..5).for_each(|_| wait_until_admitted(&chat("frugal", 800_000)));

    assert_eq!(chat("lavish", 100).header("x-used", "1500000").send().status, 200);
    let refusal = poll("it is in debt", || {
        Some(chat("lavish", 100).send()).filter(|reply| reply.status == 429)
    });
    assert_eq!(violated(&refusal), json!(["tokens"]));
    assert_eq!(chat("frugal", 2_000_000).send().status, 400);
}
