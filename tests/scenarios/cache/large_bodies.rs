//! Bodies: large, streamed, broken off, and more than memory holds.

use weir_tests::{Gate, Redis, Reply, Request, eventually};

use super::{cached, cached_with, detail, numbered, wait_for_stores};

/// No two chunks of it are alike.
fn noise(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index ^ (index >> 8) ^ (index >> 16)) as u8).collect()
}

/// As many bytes as the path says. With a query, they come in pieces and with no stated length.
fn sized(request: &Request) -> Reply {
    let (path, query) = request
        .path
        .split_once('?')
        .map_or((request.path.as_str(), false), |(path, _)| (path, true));
    let body = noise(path[1..].parse().unwrap());
    if !query {
        return numbered(request).body(body);
    }
    numbered(request).stream(move |mut writer| {
        body.chunks(50_000).for_each(|piece| _ = writer.send(piece.to_vec()))
    })
}

#[test]
fn another_gateway_reads_the_same_bytes_at_every_size() {
    let fleet = cached().gateways(2).redis_cluster().origin(sized).start();
    for length in [0, 1, 65_535, 65_536, 65_537, 131_072, 1_000_000, 1 << 20] {
        for path in [format!("/{length}"), format!("/{length}?pieces")] {
            assert!(fleet.get(&path).gateway(0).send().body == noise(length), "{path}");
            let hit = fleet.get(&path).gateway(1).send();
            assert!(hit.is_hit() && hit.body == noise(length), "{path}: {}", hit.cache_status());
        }
    }
}

#[test]
fn a_mebibyte_goes_to_redis_in_sixteen_commands() {
    let origin = |request: &Request| numbered(request).body(vec![b'x'; 1 << 20]);
    let fleet = cached().redis(Redis::single().proxied()).origin(origin).start();
    assert_eq!(fleet.get("/").times(2).hits(), 1);
    let commands = fleet.redis().proxy().commands();
    assert_eq!(commands.iter().flatten().filter(|word| word.starts_with("xxxx")).count(), 16);
    assert!(
        commands
            .iter()
            .all(|words| words.iter().filter(|word| word.starts_with("xxxx")).count() <= 1)
    );
}

#[test]
fn a_body_over_max_body_passes_untouched() {
    let fleet = cached_with("", "max_body: 100KiB").origin(sized).start();
    for path in ["/102401", "/3000000", "/3000000?pieces"] {
        let length = path[1..].trim_end_matches("?pieces").parse().unwrap();
        assert!(
            fleet
                .get(path)
                .times(2)
                .iter()
                .all(|response| !response.is_hit() && response.body == noise(length))
        );
    }
    assert_eq!(detail(&fleet.get("/102401").send()), "large-body");
    fleet.wait_for_stat("*weir.rule.all.reason.large-body.*", 7);
}

#[test]
fn a_response_streams_to_its_client_while_it_is_stored() {
    let end = Gate::new();
    let held = end.clone();
    let fleet = cached()
        .origin(move |request| {
            let end = held.clone();
            numbered(request).stream(move |mut body| {
                body.send("first,");
                end.wait();
                body.send("last");
            })
        })
        .start();
    let mut stream = fleet.get("/").open();
    assert_eq!(stream.read_until(","), "first,");
    end.open();
    stream.finish();
    let hit = fleet.get("/").send();
    assert_eq!((hit.is_hit(), hit.text()), (true, "first,last"));
}

#[test]
fn a_body_that_breaks_off_is_an_error_for_its_client_and_is_not_stored() {
    let cut = Gate::new();
    let held = cut.clone();
    let fleet = cached()
        .origin(move |request| {
            let cut = held.clone();
            let reply = numbered(request);
            if request.path == "/stated" { reply.header("content-length", "100") } else { reply }
                .stream(move |mut body| {
                    body.send("half,");
                    cut.wait();
                    body.abort();
                })
        })
        .start();
    let mut streams = ["/stated", "/chunked"].map(|path| fleet.get(path).open());
    streams.iter_mut().for_each(|stream| _ = stream.read_until(","));
    cut.open();
    assert!(streams.into_iter().all(|stream| stream.try_finish().is_err()));
    fleet.origin().respond(numbered);
    assert_eq!(
        ["/stated", "/chunked"].map(|path| fleet.get(path).send().text().to_owned()),
        ["3", "4"]
    );
}

#[test]
fn a_client_that_hangs_up_half_way_leaves_the_next_the_whole_body() {
    let end = Gate::new();
    let held = end.clone();
    let fleet = cached_with("fill_wait: 60s", "")
        .origin(move |request| {
            let end = held.clone();
            numbered(request).stream(move |mut body| {
                body.send("half,");
                end.wait();
            })
        })
        .start();
    let mut first = fleet.get("/").open();
    first.read_until(",");
    fleet.origin().respond(|request| numbered(request).body("whole"));
    first.hang_up();
    assert_eq!(fleet.get("/").send().text(), "whole");
    end.open();
}

#[test]
fn a_response_with_trailers_keeps_them_and_is_not_stored() {
    let fleet = cached()
        .edit(|envoy| _ = envoy.upstream_http2())
        .origin(|request| {
            numbered(request).stream(|mut body| {
                body.send("text");
                body.trailers(&[("x-checksum", "1")]);
            })
        })
        .start();
    let responses = fleet.get("/").http2().times(2);
    assert_eq!((responses.hits(), responses[1].trailers.get("x-checksum")), (0, Some("1")));
}

#[test]
fn a_scan_of_ten_times_local_size_neither_flushes_a_hot_entry_nor_outgrows_memory() {
    const MIB: u64 = 1 << 20;
    let fleet = cached_with("local_size: 4MiB, local_ttl: 1h", "")
        .origin(|request| numbered(request).body(vec![b'x'; 64 << 10]))
        .start();
    let hot = fleet.get("/hot");
    hot.send();
    wait_for_stores(&fleet, 1);
    hot.times(3);
    fleet.get("/").on(&hot.connect()).each(|call, index| call.path(format!("/{index}"))).times(640);
    wait_for_stores(&fleet, 641);
    assert!((2 * MIB..=4 * MIB).contains(&fleet.stat("*weir.cache_local_bytes")));
    let memory = fleet.stat("*weir.wasm_memory_bytes");
    assert!((4 * MIB..=22 * MIB).contains(&memory), "{memory}");

    hot.send();
    eventually("it was a local hit", || fleet.stat("*weir.rule.all.outcome.local_hit.*") == 4);
}
