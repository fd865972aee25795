//! examples/outbox, with its real database, origin and relay.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use weir_tests::lab::{Machine, Process};

use super::*;

const PAGES: [&str; 7] = [
    "/products",
    "/products/1",
    "/products/2",
    "/products/3",
    "/products/4",
    "/products/5",
    "/products/6",
];

fn example(name: &str) -> String {
    lab::checkout().join("examples/outbox").join(name).to_str().unwrap().to_owned()
}

/// Runs one of the example's programs on the database in `dir`.
fn python(dir: &Path, program: &str, options: &str) -> Process {
    let start =
        [lab::tool("python3").to_str().unwrap(), &example(program), "shop.db"].map(String::from);
    let words = Vec::from_iter(start.into_iter().chain(options.split(' ').map(String::from)));
    let process = Process::new(Machine::here(), dir.to_owned(), &[], &words);
    process.start();
    process
}

fn sql(dir: &Path, script: &str) -> String {
    let mut sqlite = Command::new(lab::tool("sqlite3"));
    lab::run(sqlite.args(["-cmd", ".timeout 60000", "shop.db", script]).current_dir(dir)).unwrap()
}

#[test]
fn no_stale_page_remains_after_the_relay_is_killed_mid_way() {
    let (dir, shop_address) = (lab::directory("outbox"), lab::own_address());
    sql(&dir, &fs::read_to_string(example("schema.sql")).unwrap());
    sql(&dir, "DELETE FROM outbox");
    let options = format!("--host {} --port {}", shop_address.ip(), shop_address.port());
    let _shop = python(&dir, "shop.py", &options);
    let mut token = weirctl();
    let token = token.args(["token", "outbox", "--allow", "purge", "--save", "token"]);
    let config = fs::read_to_string(example("weir.yaml")).unwrap()
        + &lab::run(token.current_dir(&dir)).unwrap();
    let fleet = Fleet::new(config).gateways(2).upstream(shop_address).start();
    eventually("the shop listens", || TcpStream::connect(shop_address).is_ok());
    for page in PAGES {
        eventually("both gateways have the page", || fleet.get(page).times(2).hits() == 2);
    }
    let stale_pages = |gateway| {
        let is_stale =
            |page: &&str| !fleet.get(page).gateway(gateway).send().text().contains("999");
        PAGES.into_iter().filter(is_stale).collect::<Vec<_>>()
    };

    // The first two purges reach Weir. The third is on its way when the relay dies.
    let (gate, gateway) = (Gate::new(), fleet.gateway(0).address());
    let held = gate.clone();
    let network = Origin::start(move |request| {
        if request.number > 2 {
            held.wait();
            return Reply::hang_up();
        }
        let purge = Call::new(gateway, "POST", &request.path).body(request.body.clone());
        let response = purge.header("weir-token", request.header("weir-token").unwrap()).send();
        Reply::status(response.status).body(response.body)
    });
    let relay = |address| {
        python(
            &dir,
            "relay.py",
            &format!("--url http://{address}/.weir/purge --token-file token --batch 3"),
        )
    };
    sql(&dir, "UPDATE product SET price = 999");
    let doomed = relay(network.address());
    gate.wait_for_arrivals(1);
    doomed.kill();
    gate.open();
    assert_eq!(stale_pages(0), PAGES[3..]);

    let _successor = relay(gateway);
    eventually("the outbox is empty", || sql(&dir, "SELECT count(*) FROM outbox") == "0");
    assert_eq!(stale_pages(0), [""; 0]);
    eventually("the other gateway's local_ttl has passed", || stale_pages(1).is_empty());
}
