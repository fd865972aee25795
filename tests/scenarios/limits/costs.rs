//! What a request costs, before and after its response.

use super::*;
use weir_tests::{Gate, Pending, Responses};

const BUDGET: &str = "key: 'header:x-user', rate: 1000/8000h, cost: {
    reserve: {from: ['header:x-estimate', 'body:/max_tokens'], default: 400},
    settle: {from: ['response_header:x-used', 'response_body:/usage/total_tokens']}}";

fn budget() -> FleetSetup {
    fleet(format!("limits: [{{name: tokens, {BUDGET}}}]"))
}

fn usage(tokens: u64) -> Json {
    json!({"usage": {"total_tokens": tokens}})
}

/// States the cost in `x-true-cost` in the way that `x-as` names.
fn model(request: &Request) -> Reply {
    let Some(cost) = request.header("x-true-cost") else { return Reply::ok("no usage") };
    let json = format!(r#"{{"text": "\"total_tokens\": 1", "usage": {{"total_tokens": {cost}}}}}"#);
    let (content_type, body) = match request.header("x-as") {
        Some("header") => return Reply::ok("ok").header("x-used", cost),
        Some("events") => {
            let earlier =
                format!(": ping\r\n\r\ndata: {{\"usage\": null}}\r\n\r\ndata: {}\n\n", usage(1));
            ("text/event-stream", format!("{earlier}event: end\ndata: {json}\n\ndata: [DONE]\n\n"))
        }
        _ => ("application/json", json),
    };
    Reply::status(200).header("content-type", content_type).stream(move |mut writer| {
        body.as_bytes().chunks(7).for_each(|chunk| _ = writer.send(chunk.to_vec()));
    })
}

/// Spends exactly `left`, once that much is there, and finds no more.
#[track_caller]
fn assert_left(call: &Call, left: u64) {
    let estimate = |cost: u64| call.clone().header("x-estimate", cost.to_string());
    // A refusal costs nothing, and reports the balance.
    eventually(&format!("{left} are left"), || {
        let refusal = estimate(1000).send();
        assert_eq!(refusal.status, 429);
        remaining(&refusal) == left
    });
    assert_eq!(statuses([estimate(left + 1), estimate(left), estimate(1)]), [429, 200, 429]);
}

#[test]
fn a_fixed_cost_is_charged_whole_or_not_at_all() {
    for_each_counter(&format!("rate: 10/{AGES}, cost: 4"), ok, |call| {
        assert_eq!(call.times(3).statuses(), [200, 200, 429]);
    });
}

#[test]
fn ten_calls_at_once_reserve_the_estimate_and_settle_to_the_true_cost() {
    let gate = Gate::new();
    let fleet = budget().gateways(2).redis_cluster().origin(gate.hold(model)).start();
    let call = fleet.post("/").user("a");
    let pending = call.clone().header("x-true-cost", "150").start_many(10);
    eventually("eight are refused", || {
        pending.iter().filter(|call| call.is_answered()).count() == 8
    });
    gate.open();
    let responses: Responses = pending.into_iter().map(Pending::wait).collect();
    assert_eq!((responses.admitted(), responses.denied()), (2, 8));
    assert_left(&call, 700);
}

#[test]
fn each_algorithm_settles_down_and_up_from_a_header_json_or_events() {
    for_each_counter(BUDGET, model, |call| {
        for (way, cost) in
            [("header", 0), ("header", 650), ("json", 120), ("events", 30), ("events", 900)]
        {
            let call = call.clone().user(format!("{way}-{cost}"));
            assert_eq!(call.clone().header("x-estimate", "10").send().status, 200);
            let response =
                call.clone().header("x-as", way).header("x-true-cost", cost.to_string()).send();
            // A cost in a header is known in time for the response's own figures.
            let charged = if way == "header" { cost } else { 400 };
            assert_eq!((response.status, remaining(&response)), (200, 990 - charged));
            assert_left(&call, 990 - cost);
        }
    });
}

#[test]
fn a_response_that_states_no_usable_cost_keeps_the_estimate() {
    let fleet = budget().origin(model).start();
    for (index, cost) in ["-5", "\"many\"", "null", "{}", "NaN"].into_iter().enumerate() {
        let call = fleet.post("/").user(index.to_string());
        for way in ["header", "json"] {
            assert_eq!(
                call.clone().header("x-as", way).header("x-true-cost", cost).send().status,
                200
            );
        }
        assert_left(&call, 200);
    }
}

#[test]
fn the_estimate_comes_from_the_request_and_a_bad_one_is_no_free_pass() {
    let fleet = budget().start();
    let ask = |estimate: &str| {
        fleet.post("/").distinct_users().body(format!(r#"{{"max_tokens": {estimate}}}"#)).send()
    };
    for (estimate, left) in
        [("250", 750), ("\"250\"", 750), ("2.5e2", 750), ("0.5", 999), ("1000", 0)]
    {
        assert_eq!(remaining(&ask(estimate)), left, "{estimate}");
    }
    for estimate in ["0", "-250", "null", "\"NaN\"", "[1]"] {
        assert_eq!(remaining(&ask(estimate)), 600, "{estimate}");
    }
    let padded = format!("\"{:>20000}\"", 900);
    for estimate in
        ["1001", "1e300", "99999999999999999999999", "1, \"max_tokens\": 900", "1,", &padded]
    {
        let refusal = ask(estimate);
        assert_eq!((refusal.status, refusal.header("retry-after")), (400, None), "{estimate}");
    }
}

#[test]
fn streams_finish_when_the_budget_runs_out_and_the_next_request_is_refused() {
    let gate = Gate::new();
    let held = gate.clone();
    let fleet = budget()
        .origin(move |_| {
            let held = held.clone();
            Reply::status(200).header("content-type", "text/event-stream").stream(
                move |mut events| {
                    events.send("data: {\"text\": \"first\"}\n\n");
                    held.wait();
                    events.send(format!("data: {}\n\ndata: [DONE]\n\n", usage(700)));
                },
            )
        })
        .start();
    let call = fleet.post("/").user("a");
    let mut streams = [call.open(), call.open()];
    streams.iter_mut().for_each(|stream| _ = stream.read_until("first"));
    let before = call.send();
    assert_eq!(before.status, 429);

    gate.open();
    assert!(streams.into_iter().all(|stream| stream.finish().text().ends_with("[DONE]\n\n")));
    // The debt of 400 must be paid off first, so the wait grows from 200 tokens' worth to 800.
    eventually("the debt shows", || {
        call.send().number("retry-after") > 3 * before.number("retry-after")
    });
    assert_eq!(violated(&call.header("x-estimate", "1").send()), json!(["tokens"]));
}

#[test]
fn a_client_that_leaves_mid_stream_is_not_refunded_by_an_early_count() {
    let gate = Gate::new();
    let held = gate.clone();
    let fleet = budget().origin(model).start();
    fleet.origin().respond(move |_| {
        let held = held.clone();
        Reply::status(200).header("content-type", "text/event-stream").stream(move |mut events| {
            events.send(format!("data: {}\n\n", usage(1)));
            held.wait();
        })
    });
    let call = fleet.post("/").user("a");
    call.open().read_until("total_tokens");
    eventually("Envoy sees it go", || fleet.stat("http.gateway.downstream_rq_active") == 0);
    gate.open();
    fleet.origin().respond(model);
    assert_left(&call, 600);
}

#[test]
fn sum_adds_up_costs_from_separate_events() {
    let parts =
        "['response_body:/message/usage/input_tokens', 'response_body:/usage/output_tokens']";
    let cost = format!(
        "{{reserve: {{from: 'header:x-estimate', default: 400}}, settle: {{from: {parts}, sum: true}}}}"
    );
    let fleet =
        fleet(format!("limits: [{{name: tokens, rate: 1000/{AGES}, cost: {cost}}}]")).start();
    fleet.origin().respond(|request| match request.number {
        1 => Reply::ok(
            "data: {\"message\": {\"usage\": {\"input_tokens\": 25}}}\n\n\
             data: {\"usage\": {\"output_tokens\": 5}}\n\ndata: {\"usage\": {\"output_tokens\": 15}}\n\n",
        )
        .header("content-type", "text/event-stream; charset=utf-8"),
        _ => Reply::ok("ok"),
    });
    assert_eq!(fleet.post("/").send().status, 200);
    assert_left(&fleet.post("/"), 960);
}

#[test]
fn compression_cannot_hide_the_true_cost() {
    let fleet = budget().edit(|envoy| _ = envoy.compressor()).origin(model).start();
    let call = fleet.post("/").user("a");
    let response =
        call.clone().header("accept-encoding", "gzip").header("x-true-cost", "900").send();
    assert_eq!(fleet.origin().last().header("accept-encoding"), Some("identity"));
    assert_eq!(response.header("content-encoding"), Some("gzip"));
    assert_left(&call, 100);
}

#[test]
fn only_the_listed_statuses_count() {
    for_each_counter(
        &format!("rate: 2/{AGES}, count: {{statuses: [401, 5xx]}}"),
        status_as_asked,
        |call| {
            (0..5).for_each(|_| wait_until_admitted(&call));
            for status in [403, 401, 302, 502] {
                let call = call.clone().header("x-status", status.to_string());
                eventually("the origin answers", || call.send().status == status);
            }
            assert_eq!(call.times(3).denied(), 3);
        },
    );
}

#[test]
fn attempts_count_while_they_are_under_way_and_when_their_client_leaves() {
    let gate = Gate::new();
    let setup =
        fleet("limits: [{name: login, algorithm: sliding_log, rate: 3/h, count: {statuses: 401}}]");
    let fleet = setup.origin(gate.hold(ok)).start();
    let attempts = fleet.post("/").start_many(20);
    gate.wait_for_arrivals(3);
    fleet.wait_for_stat("wasmcustom.weir.limit.login.outcome.denied.decisions", 17);
    drop(attempts);
    eventually("Envoy sees them go", || fleet.stat("http.gateway.downstream_rq_active") == 0);
    gate.open();

    // A gateway that starts afresh remembers no denial.
    fleet.gateway(0).restart();
    fleet.gateway(0).wait_for_redis();
    assert_eq!((fleet.post("/").send().status, fleet.origin().requests()), (429, 3));
}
