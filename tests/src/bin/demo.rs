//! A short tour of Weir on two real gateways. It fails if anything goes otherwise than it says.

use std::io::{self, IsTerminal};
use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;

use weir_tests::{Fleet, Reply, Request, Response, eventually};

const CONFIG: &str = "\
limits:
  - {name: api,    match: {path: /api},    key: [client_ip], rate: 5/10m, on_failure: local}
  - {name: search, match: {path: /search}, key: [client_ip], rate: 100/s, on_failure: open}
  - {name: login,  match: {path: /login},  key: [client_ip], rate: 10/m,  on_failure: closed}
cache:
  rules:
    - {name: products, match: {path_prefix: /products/}}
";
const HOST: &str = "shop.test";
const SHOWN_HEADERS: [&str; 3] = ["cache-status", "x-ratelimit-remaining", "retry-after"];

fn main() -> ExitCode {
    let once = match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [] => false,
        [flag] if flag == "--once" => true,
        _ => {
            eprintln!("usage: ./build.sh demo [--once]");
            return ExitCode::from(2);
        }
    };
    heading("Starting Redis, an origin and two Envoy gateways, each with this configuration");
    println!("{}", CONFIG.lines().map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n"));
    let usual = [8080, 8081].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    let setup = Fleet::new(CONFIG).gateways(2).origin(origin);
    let is_free = |address| TcpListener::bind(address).is_ok();
    let fleet =
        if !once && usual.iter().all(is_free) { setup.listen(usual.to_vec()) } else { setup }
            .start();

    for (index, gateway) in fleet.gateways().iter().enumerate() {
        println!("    # gateway {} listens on {}", index + 1, gateway.address());
    }
    show_the_cache(&fleet);
    show_the_limit(&fleet);
    show_an_outage(&fleet);
    if !once {
        stay_up(&fleet);
    }
    ExitCode::SUCCESS
}

fn origin(request: &Request) -> Reply {
    let reply =
        Reply::ok(format!("{}, the origin's response number {}\n", request.path, request.number));
    if request.path.starts_with("/products/") {
        reply.cache_control("public, max-age=600")
    } else {
        reply
    }
}

fn show_the_cache(fleet: &Fleet) {
    heading("1. One cache: what gateway 1 fetches, gateway 2 serves");
    let (miss, hit) = (get(fleet, 1, "/products/42", 200), get(fleet, 2, "/products/42", 200));
    assert!(
        !miss.is_hit() && hit.is_hit() && fleet.origin().requests() == 1,
        "expected a miss, then a hit"
    );
    println!("    The origin was asked once.");
}

fn show_the_limit(fleet: &Fleet) {
    heading("2. One limit: five requests in ten minutes, whichever gateway takes them");
    let responses: Vec<_> = (0..7)
        .map(|turn| get(fleet, turn % 2 + 1, "/api", if turn < 5 { 200 } else { 429 }))
        .collect();
    println!("    {}", responses[6].text().trim());
}

fn show_an_outage(fleet: &Fleet) {
    heading("3. Redis goes down: each limit does what its on_failure says");
    fleet.redis().kill();
    for (path, status, meaning) in [
        ("/search", 200, "open: let through"),
        ("/login", 503, "closed: refused"),
        ("/products/7", 200, "the cache steps aside, and the origin answers"),
    ] {
        get(fleet, 1, path, status);
        println!("        {meaning}");
    }
    let newcomer = fleet.get("/api").gateway(0).from("203.0.113.7").times(7);
    assert_eq!(newcomer.admitted(), 5, "expected the gateway to enforce the limit alone");
    println!("    gateway 1  GET /api, 7 times from a new client: {:?}", newcomer.statuses());
    println!("        local: each gateway keeps count by itself");

    heading("4. Redis comes back, empty: the gateways recover by themselves");
    fleet.redis().restart();
    let probe = fleet.get("/login").gateway(0).from("203.0.113.8");
    eventually("the gateway has found Redis again", || probe.send().status != 503);
    get(fleet, 1, "/login", 200);
}

fn stay_up(fleet: &Fleet) -> ! {
    let [first, second] = [0, 1].map(|index| fleet.gateway(index).address());
    heading("The gateways stay up. In another terminal, try:");
    println!("    curl -i -H 'Host: {HOST}' {first}/products/1    # a miss");
    println!("    curl -i -H 'Host: {HOST}' {second}/products/1    # a hit");
    println!("    for i in 1 2 3; do curl -i {first}/api {second}/api; done    # ends in a 429");
    println!("    curl -s {}/stats/prometheus | grep wasmcustom", fleet.gateway(0).admin_address());
    println!("\nEnter stops or starts Redis. Ctrl-C ends everything.");
    for (presses, _) in io::stdin().lines().map_while(Result::ok).enumerate() {
        if presses % 2 == 0 {
            fleet.redis().kill();
            println!("Redis is down.");
        } else {
            fleet.redis().restart();
            println!("Redis is up.");
        }
    }
    loop {
        std::thread::park();
    }
}

/// Sends a request to gateway 1 or 2, and prints what came back.
fn get(fleet: &Fleet, gateway: usize, path: &str, expected: u16) -> Response {
    let response = fleet.get(path).host(HOST).gateway(gateway - 1).send();
    let headers = SHOWN_HEADERS
        .iter()
        .filter_map(|name| Some(format!("  {name}: {}", response.header(name)?)));
    let status =
        styled(if response.status == 200 { "32" } else { "31" }, &response.status.to_string());
    println!("    gateway {gateway}  GET {path:<13} {status}{}", headers.collect::<String>());
    assert_eq!(response.status, expected, "{response:?}");
    response
}

fn heading(text: &str) {
    println!("\n{}", styled("1", text));
}

fn styled(code: &str, text: &str) -> String {
    let is_plain = !io::stdout().is_terminal() || std::env::var_os("NO_COLOR").is_some();
    if is_plain { text.to_owned() } else { format!("\x1b[{code}m{text}\x1b[0m") }
}
