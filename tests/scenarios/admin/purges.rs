//! `purge` and `bloom`, and the cache's part in `explain` and `status`.

use super::*;

const CATALOG: &str = "
cache:
  rules:
    - name: products
      match: {path_template: '/products/{id}'}
      known_ids: {id: 'path:id', capacity: 100000}
    - {name: rest, ignore_query: 'utm_*'}";

fn tagged(request: &Request) -> Reply {
    numbered(request).header("surrogate-key", format!("all page{}", request.path))
}

fn is_hit(fleet: &Fleet, path: &str) -> bool {
    fleet.get(path).gateway(0).send().is_hit()
}

fn warm(fleet: &Fleet, paths: &[&str]) {
    for path in paths {
        let count = fleet.gateways().len();
        eventually("every gateway has it", || fleet.get(path).times(count).hits() == count);
    }
}

#[test]
fn a_purge_takes_what_it_names_and_no_more_at_once_here_and_soon_elsewhere() {
    const PAGES: [&str; 4] = ["/a/1", "/a/2?q=1", "/ab", "/b"];
    let setup = Fleet::new(with_admin(CATALOG)).gateways(2).workers(2).redis_cluster();
    let fleet = setup.origin(tagged).start();
    for (arguments, purged) in [
        (format!("https://{HOST}:8443/a/2?q=1&utm_source=x"), &PAGES[1..2]),
        (format!("--prefix http://{HOST}/a/"), &PAGES[..2]),
        ("--tag page/ab --tag page/b".to_owned(), &PAGES[2..]),
        ("--tag all --soft".to_owned(), &PAGES[..]),
    ] {
        warm(&fleet, &PAGES);
        let fetched = fleet.origin().requests();
        let is_new = |page: &str, gateway| {
            fleet.get(page).gateway(gateway).send().text().parse::<usize>().unwrap() > fetched
        };
        (0..2).for_each(|_| _ = ctl(&fleet, &format!("purge {arguments}")).text());
        for page in PAGES {
            assert_eq!(is_new(page, 0), purged.contains(&page), "{page} after {arguments}");
        }
        eventually("the other gateway follows", || purged.iter().all(|page| is_new(page, 1)));
    }
}

#[test]
fn a_list_longer_than_one_call_is_purged_in_batches() {
    let fleet = Fleet::new(with_admin(CATALOG)).origin(tagged).start();
    warm(&fleet, &["/0", "/2499", "/2500"]);
    let urls = Vec::from_iter((0..2500).map(|number| format!("http://{HOST}/{number}")));
    assert!(refusal(call(&fleet, "purge", json!({"urls": urls})), 413).contains("at most 1000"));
    assert!(is_hit(&fleet, "/0"));

    let file = lab::file("urls.txt", urls.join("\r\n"));
    let answer = ctl(&fleet, &format!("purge --json --urls-from {file}")).json();
    assert_eq!((&answer["purged"]["urls"], &answer["on"]), (&json!(2500), &json!("fleet")));
    assert_eq!(["/0", "/2499", "/2500"].map(|page| is_hit(&fleet, page)), [false, false, true]);
}

#[test]
fn a_purge_is_confirmed_only_for_what_it_reached() {
    let fleet = Fleet::new(with_admin(CATALOG)).start();
    fleet.redis().kill();
    for body in ["{urls: 'http://a/'}", "{tags: a}"] {
        refusal(call(&fleet, "purge", yaml(body)), 503);
    }

    let alone = Fleet::new(with_admin(&format!("redis: none\n{CACHED}"))).origin(tagged).start();
    warm(&alone, &["/a"]);
    assert!(ctl(&alone, "purge --tag all").text().contains("on this gateway alone"));
    assert!(!is_hit(&alone, "/a"));
}

#[test]
fn a_purge_that_is_made_while_weir_is_off_holds_when_it_is_on_again() {
    let fleet = Fleet::new(with_admin(CACHED)).reloadable().origin(tagged).start();
    warm(&fleet, &["/a"]);
    fleet.reload(with_admin(&format!("mode: 'off'\n{CACHED}")));
    answer(call(&fleet, "purge", json!({"urls": format!("http://{HOST}/a")})));
    fleet.reload(with_admin(CACHED));
    assert!(!is_hit(&fleet, "/a"));
}

#[test]
fn a_bloom_filter_is_in_force_only_once_its_whole_list_has_come() {
    let fleet = Fleet::new(with_admin(CATALOG)).start();
    let statuses =
        || ["1", "25000", "x"].map(|id| fleet.get(&format!("/products/{id}")).send().status);
    assert_eq!(
        ctl(&fleet, "bloom products -- seq 25000").text(),
        "loaded 25000 IDs for products\n"
    );
    assert_eq!(statuses(), [200, 200, 404]);

    let empty = lab::file("ids.txt", "\n");
    ctl(&fleet, &format!("bloom products --from {empty}")).assert_fails(1, "no IDs");
    ctl(&fleet, "bloom rest -- seq 1").assert_fails(1, "known_ids");
    for (body, status) in [
        (json!({"rule": "products", "finish": true}), 400),
        (json!({"rule": "products", "ids": [1.5]}), 400),
        (json!({"rule": "products", "load": "0123", "ids": ["x"]}), 409),
        (json!({"rule": "products", "ids": vec![1; 10_001]}), 413),
    ] {
        refusal(call(&fleet, "bloom", body), status);
    }
    assert_eq!(statuses(), [200, 200, 404]);

    let broken = lab::file("list.sh", "echo 1; exit 1");
    ctl(&fleet, &format!("bloom products -- sh {broken}")).assert_fails(1, "lets every ID through");
    assert_eq!(statuses(), [200, 200, 200]);
}

#[test]
fn explain_foretells_what_cache_status_says() {
    let fleet = Fleet::new(with_admin(CATALOG)).start();
    for (page, control, printed) in [
        ("/a", "max-age=60", "(not-public)"),
        ("/b", "public,private", "(private)"),
        ("/c", "s-maxage=60,stale-if-error=30", "stale-if-error 30s"),
    ] {
        fleet.origin().respond(move |_| Reply::ok("ok").cache_control(control));
        let command =
            format!("explain http://a{page}?utm_x=1 --response-header Cache-Control:{control}");
        assert!(ctl(&fleet, &command).text().contains(printed), "{command}");
        let explanation = ctl(&fleet, &format!("{command} --json")).json();
        assert_eq!(explanation["cache_rules"][0]["reason"], "`match` does not fit: path_template");
        assert_eq!(explanation["cache"]["url"], format!("a{page}"));
        match explanation["cache"]["not_stored"]["reason"].as_str() {
            Some(reason) => assert!(fleet.get(page).send().cache_status().contains(reason)),
            None => warm(&fleet, &[page]),
        }
    }
    let file = lab::file("weir.yaml", CATALOG);
    let offline =
        ctl(&fleet, &format!("explain http://a/products/1 -X POST --config {file}")).text();
    assert!(offline.contains("an earlier rule fits") && offline.contains("(method)"), "{offline}");
}

#[test]
fn status_ranks_urls_on_their_shards_without_the_values_in_their_queries() {
    let fleet = Fleet::new(with_admin(CATALOG)).redis_cluster().origin(tagged).start();
    fleet.get("/file?sig=secret").times(9);
    fleet.get("/file?sig=other").times(3);
    let report = poll("both are ranked", || {
        Some(status(&fleet)).filter(|report| report["hot_urls"][1]["requests"] == 3)
    });
    let hottest = &report["hot_urls"][0];
    assert_eq!(hottest["url"], format!("{HOST}/file?sig=***"));
    assert_eq!(hottest["requests"], 9);

    let url = json!({"url": format!("http://{HOST}/file?sig=secret")});
    let key = answer(call(&fleet, "explain", url))["cache"]["redis_key"].take();
    let owner = fleet.redis().owner_of(key.as_str().unwrap()).address().to_string();
    let shard = &report["shards"][hottest["shard"].as_u64().unwrap() as usize];
    assert_eq!(shard["address"], owner);
    assert!(shard["hot_requests"].as_u64() >= Some(9), "{shard}");
}
