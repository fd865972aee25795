//! `./build.sh demo`, which also checks each step itself.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};

use weir_tests::*;

fn demo() -> Command {
    let mut demo = Command::new(env!("CARGO_BIN_EXE_demo"));
    demo.arg("--once");
    demo
}

#[test]
fn the_demo_shows_a_hit_a_denial_and_an_outage() {
    let tour = lab::run(&mut demo()).unwrap_or_else(|complaint| panic!("{complaint}"));
    let shows =
        |words: &[&str]| tour.lines().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(shows(&["gateway 2", "/products/42", "200", "weir; hit"]), "{tour}");
    assert!(shows(&["/api", "429", "retry-after"]), "{tour}");
    assert!(shows(&["/login", "503"]) && shows(&["/login", "200"]), "{tour}");
}

#[test]
fn servers_end_with_a_process_that_is_killed() {
    let mut demo = demo().stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let gateway: SocketAddr =
        lines.find_map(|line| line.split_once("listens on ")?.1.parse().ok()).unwrap();
    demo.kill().unwrap();
    demo.wait().unwrap();
    eventually("the gateway has gone", || {
        TcpStream::connect_timeout(&gateway, PATIENCE / 60).is_err()
    });
}
