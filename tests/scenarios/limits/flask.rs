//! The examples in front of a real Flask origin.

use std::net::{SocketAddr, TcpStream};

use super::encodings::{FORM, build_flask_encodings, set_body};
use super::examples::example;
use super::*;
use weir_tests::lab::{self, Machine, Process};

struct FlaskOrigin {
    address: SocketAddr,
    _process: Process,
}

impl FlaskOrigin {
    fn start() -> Self {
        let (address, app) =
            (lab::own_address(), lab::checkout().join("tests/scenarios/limits/flask/app.py"));
        let command = [
            lab::tool("flask").display().to_string(),
            format!("--app={}", app.display()),
            "run".to_owned(),
            format!("--host={}", address.ip()),
            format!("--port={}", address.port()),
        ];
        let process = Process::new(Machine::here(), lab::directory("flask"), &[], &command);
        process.start();
        eventually("Flask listens", || {
            assert!(!process.has_died(), "Flask did not start:\n{}", process.log());
            TcpStream::connect(address).is_ok()
        });
        Self { address, _process: process }
    }

    fn get_call_count(&self, name: &str) -> Option<u64> {
        Call::new(self.address, "GET", "/call_counts").send().json()[name].as_u64()
    }
}

#[test]
fn login_example_limits_each_account_in_every_flask_encoding() {
    let flask = FlaskOrigin::start();
    let fleet = example("login").upstream(flask.address).start();
    let build_logins = |username: &str, password: &str| {
        let fields = [("username", username), ("password", password)];
        build_flask_encodings(&fleet.post("/login"), "/login", &fields)
    };
    for (index, login) in build_logins("ann", "secret").into_iter().enumerate() {
        let response = login.from(&format!("192.0.2.{index}")).send();
        assert_eq!(
            (response.status, response.json()),
            (200, json!({"username": "ann"})),
            "encoding {index}"
        );
    }

    let guesses = build_logins("bob", "guess").into_iter().cycle().take(80);
    let responses = statuses(
        guesses.enumerate().map(|(index, guess)| guess.from(&format!("198.51.100.{index}"))),
    );
    assert_eq!(responses, [[401; 50].as_slice(), &[429; 30]].concat());
    assert_eq!(flask.get_call_count("bob"), Some(50));

    for index in 0..20 {
        let guess = fleet.post("/login?username=bob").from(&format!("203.0.113.{index}"));
        let response =
            set_body(&guess, FORM, format!("username=decoy{index}&password=guess")).send();
        assert_eq!(response.status, 400);
    }
    assert_eq!(flask.get_call_count("bob"), Some(50));
}

#[test]
fn llm_budget_example_reserves_the_estimate_in_every_flask_encoding() {
    const PATH: &str = "/v1/chat/completions";
    let flask = FlaskOrigin::start();
    let fleet = example("llm-budget").upstream(flask.address).start();
    let build_chats = |max_tokens| {
        let fields = [("max_completion_tokens", "1"), ("max_tokens", max_tokens)];
        build_flask_encodings(&fleet.post(PATH), PATH, &fields)
    };
    for (index, (chat, oversized_chat)) in
        build_chats("600000").into_iter().zip(build_chats("2000000")).enumerate()
    {
        let claims = json!({"org": index});
        assert_eq!(oversized_chat.jwt(claims.clone()).send().status, 400, "encoding {index}");
        let responses = chat.jwt(claims).times(2);
        assert_eq!(responses.statuses(), [200, 429], "encoding {index}");
        assert_eq!(responses[0].json()["usage"]["total_tokens"], 600_000, "encoding {index}");
    }
}

#[test]
fn head_request_counts_against_a_get_limit_since_flask_runs_the_handler() {
    let flask = FlaskOrigin::start();
    let config = "limits: [{name: report, match: {path: /report, methods: [GET]}, rate: 2/h}]";
    let fleet = fleet(config).upstream(flask.address).start();
    let calls = [fleet.head("/report"), fleet.get("/report"), fleet.head("/report")];
    assert_eq!(statuses(calls), [200, 200, 429]);
    assert_eq!(flask.get_call_count("report"), Some(2));
}
