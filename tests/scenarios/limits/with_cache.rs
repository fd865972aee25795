//! Limits and the cache on one request.

use super::*;
use weir_tests::Redis;

const CACHE: &str = "cache: {rules: [{name: pages, match: {path_prefix: /page}}]}\n";
const ON_MISSES: &str =
    "limits: [{name: origin, rate: 2/h, count: {cache: miss}, on_failure: local}]\n";

fn page(_: &Request) -> Reply {
    Reply::ok("page").cache_control("public, max-age=600")
}

#[test]
fn hits_are_counted_and_carry_their_own_caller_s_figures() {
    let limit = "limits: [{name: api, key: 'header:x-user', on_missing: skip, rate: 3/8000h}]";
    let fleet = fleet(format!("{CACHE}{limit}")).origin(page).start();
    assert_eq!(remaining(&fleet.get("/page").user("a").send()), 2);
    eventually("it is cached", || {
        let unlimited = fleet.get("/page").send();
        assert!(figures(&unlimited).is_empty(), "{unlimited:?}");
        unlimited.is_hit()
    });
    let responses = fleet.get("/page").user("b").times(4);
    assert_eq!((responses.hits(), responses.denied()), (3, 1));
    assert_eq!(responses[1].headers.all("x-ratelimit-remaining"), ["1"]);
}

#[test]
fn a_limit_on_misses_guards_the_origin_and_lets_hits_through() {
    let fleet = fleet(format!("{CACHE}{ON_MISSES}")).origin(page).start();
    assert_eq!(fleet.get("/page/1").at_once(20).admitted(), 20);
    assert_eq!(
        statuses(["/uncached", "/page/2", "/uncached"].map(|path| fleet.get(path))),
        [200, 429, 429]
    );
    assert_eq!(fleet.get("/page/1").times(5).hits(), 5);
    assert_eq!(fleet.origin().requests(), 2);
}

#[test]
fn a_limit_on_misses_guards_the_origin_while_redis_is_down() {
    let cache = CACHE.replace("{rules", "{redis: {timeout: 200ms}, rules");
    let setup = fleet(format!("{cache}{ON_MISSES}redis: {{timeout: 200ms}}"));
    let fleet = setup.redis(Redis::single().down()).origin(page).start();
    let responses = fleet.get("/").each(|call, n| call.path(format!("/page/{n}"))).at_once(10);
    assert_eq!((responses.admitted(), responses.denied(), fleet.origin().requests()), (2, 8, 2));
}

#[test]
fn filling_a_small_shared_redis_with_pages_frees_nobody_and_fails_no_decision() {
    let limit = "limits: [{name: api, match: {path: /api}, key: 'header:x-user', rate: 2/h}]";
    for policy in ["noeviction", "allkeys-lru"] {
        let fleet = fleet(format!("{CACHE}{limit}"))
            .redis(Redis::single().args(["--maxmemory", "8mb", "--maxmemory-policy", policy]))
            .origin(|request| page(request).body(vec![b'x'; 20_000]))
            .start();
        assert_eq!(fleet.get("/api").user("a").times(3).statuses(), [200, 200, 429]);
        let pages = fleet.get("/").each(|call, n| call.path(format!("/page?x={n}")));
        assert_eq!(pages.flood(800).admitted(), 800);
        assert!(fleet.redis().total("used_memory") > 4 << 20, "the cache stored little");

        assert_eq!(fleet.get("/api").user("a").send().status, 429, "{policy}");
        assert_eq!(fleet.get("/api").user("b").times(3).statuses(), [200, 200, 429], "{policy}");
        assert_eq!(fleet.redis().total("evicted_keys"), 0);
    }
}

#[test]
fn a_background_refresh_is_settled_from_its_own_response() {
    let limit = format!(
        "limits: [{{name: origin, rate: 100/{AGES}, count: {{cache: miss}},
          cost: {{reserve: {{default: 5}}, settle: {{from: 'response_header:x-cost'}}}}}}]"
    );
    let fleet = fleet(format!("{CACHE}{limit}"))
        .origin(|request| {
            let (cost, max_age) = match request.number {
                1 => ("10", 1),
                2 => ("30", 600),
                _ => ("0", 0),
            };
            let directives = format!("public, max-age={max_age}, stale-while-revalidate=600");
            Reply::ok("page").header("x-cost", cost).cache_control(&directives)
        })
        .start();
    assert_eq!(fleet.get("/page").send().status, 200);
    eventually("a hit starts a refresh", || {
        fleet.head("/page").send().status == 200 && fleet.origin().requests() == 2
    });
    eventually("both responses are settled", || remaining(&fleet.get("/uncached").send()) == 60);
}
