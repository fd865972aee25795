//! envoy/compose.yaml, run as it ships. `./build.sh test --docker` runs this.

use std::process::Command;

use weir_tests::*;

#[test]
fn the_compose_file_gives_two_gateways_one_cache_and_a_limit() {
    let program = std::env::var("WEIR_COMPOSE").expect("run this with ./build.sh test --docker");
    let file = lab::checkout().join("envoy/compose.yaml");
    let compose = format!(
        "{program} -p weir-test-{} -f {}",
        std::process::id(),
        lab::quote(file.to_str().unwrap())
    );
    let down = format!("{compose} down --volumes --timeout 0");
    let gateways = [lab::own_address(), lab::own_address()];
    let run = |script: &str| {
        let ports = ["WEIR_GATEWAY_1", "WEIR_GATEWAY_2"]
            .into_iter()
            .zip(gateways.map(|address| address.to_string()));
        lab::run(Command::new("sh").args(["-c", script]).envs(ports))
            .unwrap_or_else(|complaint| panic!("{complaint}"))
    };
    lab::on_exit(&down);
    run(&format!("{compose} up --detach"));

    let get = |gateway: usize, path: &str| Call::new(gateways[gateway], "GET", path);
    for gateway in 0..2 {
        eventually("the gateway serves", || {
            get(gateway, "/").try_send().is_ok_and(|response| response.status == 200)
        });
    }
    // The file keeps Weir's default timeouts, so on a busy machine it may take more than one URL.
    let mut paths = (0..).map(|page| format!("/{page}"));
    eventually("one gateway's fill is the other's hit", || {
        let path = paths.next().unwrap();
        let (fill, hit) = (get(0, &path).send(), get(1, &path).send());
        fill.status == 200 && hit.is_hit() && hit.header("x-made-at") == fill.header("x-made-at")
    });
    eventually("a burst is limited", || get(0, "/").http2().at_once(500).denied() > 0);
    run(&down);
}
