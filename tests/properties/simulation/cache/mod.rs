//! The cache under reads, writes and purges of a few pages.

mod site;
mod staleness;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::faults::{Faults, RECOVERED, TRAFFIC, send_after};
use crate::seeds::{Draw, for_seeds, ms};
use crate::world::{AppendAction, Request, Route, Server, Visit, World, admin_config, text};
use site::{PAGES, SLOWEST_ANSWER, Site};

const FILL_WAIT: Duration = ms(600);
/// Reads go on until invalidations that Redis missed have been made up for.
const LAST_READS: Duration = RECOVERED.saturating_add(ms(4000));

struct Run {
    world: World,
    faults: Faults,
    site: Rc<RefCell<Site>>,
    local_ttl: Duration,
}

impl Run {
    fn new(server: &Rc<Server>, mut rng: Rng) -> Self {
        let (faults, local_ttl) = (Faults::draw(&mut rng), ms(rng.pick(&[0, 200, 1000])));
        let span = |span: Duration| format!("{}ms", span.as_millis());
        let config = json!({
            "cache": {
                "redis": {"timeout": span(faults.timeout)},
                "local_ttl": span(local_ttl),
                "fill_wait": span(FILL_WAIT),
                "rules": [{
                    "name": "all",
                    "share": rng.pick(&["public", "anonymous"]),
                    "on_write": rng.pick(&["invalidate", "refill"]),
                }],
            },
            "admin": admin_config(),
        });
        let mut world = faults.world(server, rng.fork(), config);
        use AppendAction::{AddIfAbsent, Append, Overwrite, OverwriteIfExists};
        let copy_session = |name| {
            (name, "x-session", rng.pick(&[Append, AddIfAbsent, Overwrite, OverwriteIfExists]))
        };
        let copied_headers = ["x-caller", "x-edited"].map(copy_session).into();
        world.route = Route {
            name: rng.pick(&["all", "all", ""]),
            has_upstream_filter: rng.percent(70),
            copied_headers,
        };
        let site = Rc::new(RefCell::new(Site::draw(&mut rng)));
        let served = site.clone();
        world.origin =
            Box::new(move |rng, now, request| served.borrow_mut().answer(rng, now, request));

        for _ in 0..6 {
            let (page, when) = (rng.pick(&PAGES), rng.up_to(TRAFFIC));
            change(&mut world, &site, page, when);
            // Reads gather just before a change, just after it, and where `local_ttl` ends.
            let around = [when.saturating_sub(ms(60)), when, when + local_ttl, rng.up_to(TRAFFIC)];
            around.into_iter().for_each(|start| read(&mut world, page, start));
        }
        PAGES.into_iter().for_each(|page| read(&mut world, page, LAST_READS));
        world.run_for(LAST_READS + ms(4000));
        Self { world, faults, site, local_ttl }
    }

    fn reads(&self) -> impl Iterator<Item = &Visit> {
        self.world.visits.iter().filter(|visit| text(&visit.request.headers, ":method") == "GET")
    }

    /// Promises 4, 5 and 6.
    fn assert_answered_rightly(&self, visit: &Visit) {
        let decided = visit.forwarded.or(visit.answered).or(visit.ended).unwrap();
        // It may wait for another's fetch, look again, and then ask the origin by callout.
        let longest = FILL_WAIT + self.faults.timeout * 2 + SLOWEST_ANSWER;
        assert!(decided - visit.arrived <= longest, "waited too long: {visit:#?}");
        let session = text(&visit.request.headers, "x-session");
        let mut route_values =
            ["x-caller", "x-edited"].into_iter().flat_map(|name| visit.response.all(name));
        assert!(
            route_values.all(|value| value == b"origin" || value == session.as_bytes()),
            "another's header: {visit:#?}"
        );
        assert_eq!(visit.response.get("x-weir-origin"), None);
        if visit.is_complete {
            self.site.borrow().assert_is_right(visit);
        }
    }
}

fn read(world: &mut World, page: &str, start: Duration) {
    for _ in 0..world.rng.pick(&[1, 4, 10]) {
        let mut request = Request::get(page).header("x-language", world.rng.pick(&["en", "de"]));
        if world.rng.percent(30) {
            // An auth filter may have exchanged the credential for another header.
            let name = world.rng.pick(&["authorization", "x-subject"]);
            request = request.header(name, world.rng.pick(&["ann", "bob"]));
        }
        if world.rng.percent(20) {
            request = request.header("x-session", world.rng.pick(&["session-1", "session-2"]));
        }
        let (delay, worker) = (start + world.rng.any_scale(ms(400)), world.any_worker());
        send_after(world, delay, worker, request);
    }
}

/// A write to the page, or a change at the origin and then a purge.
fn change(world: &mut World, site: &Rc<RefCell<Site>>, page: &'static str, when: Duration) {
    let (worker, site) = (world.any_worker(), site.clone());
    if world.rng.percent(40) {
        let outcome = world.rng.pick(&["success", "success", "success", "error", "timeout"]);
        // The origin commits before its own response, but perhaps after Envoy's timeout or the client's disconnect.
        let request = Request::new("PUT", page)
            .header("x-by-group", world.rng.percent(30))
            .header("x-outcome", outcome)
            .header("x-commit-delay-ms", world.rng.pick(&[0, 0, 100, 700]));
        return send_after(world, when, worker, request);
    }
    world.after(when, move |world| {
        let mut purge = world.rng.pick(&[
            json!({"urls": [format!("https://weir.test{page}")]}),
            json!({"prefixes": [format!("https://weir.test{}", &page[..3])]}),
            json!({"tags": [page]}),
        ]);
        // A page that may be served stale outlives a soft purge by design.
        purge["soft"] = json!(site.borrow().stale_for.is_zero() && world.rng.percent(30));
        site.borrow_mut().change(page, world.now());
        send_after(
            world,
            Duration::ZERO,
            worker,
            Request::admin("purge", purge).header("x-page", page),
        );
    });
}

#[test]
fn the_cache_keeps_its_promises_under_any_faults() {
    let (server, mut seen) = (Server::start(), BTreeSet::new());
    let tried_all = for_seeds(200, |rng| {
        let mut run = Run::new(&server, rng);
        run.world.assert_at_rest();
        run.reads().for_each(|visit| run.assert_answered_rightly(visit));
        staleness::assert_bounded(&run);
        let statuses = run.reads().map(|visit| text(&visit.response, "cache-status"));
        seen.extend(statuses.flat_map(|status| status.split("; ")).map(str::to_owned));
    });
    let expected = [
        "hit",
        "stored",
        "fwd=uri-miss",
        "fwd=vary-miss",
        "fwd=stale",
        "fwd-status=304",
        "detail=pending-write",
    ];
    assert!(!tried_all || expected.iter().all(|status| seen.contains(*status)), "{seen:?}");
}

#[test]
fn a_seed_always_gives_the_same_history() {
    let server = Server::start();
    for_seeds(10, |rng| {
        Run::new(&server, rng.clone()).world.assert_repeated_by(|| Run::new(&server, rng).world)
    });
}
