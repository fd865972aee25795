//! A write invalidates unless it is known to have had no effect.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use weir_tests::{Fleet, Gate, Reply, Request, eventually, json};

use super::{cached, cached_with, detail, just_expired, wait_for_stores, warm};

/// An origin whose pages are the number of writes that it has committed to their paths.
#[derive(Clone, Default)]
struct Versions(Arc<Mutex<HashMap<String, usize>>>);

impl Versions {
    fn commit(&self, path: &str) {
        *self.0.lock().unwrap().entry(path.to_owned()).or_default() += 1;
    }

    /// `write` handles each request that is not a GET.
    fn build_script<W: Fn(&Request) -> Reply>(
        &self,
        write: W,
    ) -> impl Fn(&Request) -> Reply + use<W> {
        let versions = self.clone();
        move |request| match request.method.as_str() {
            "GET" => {
                let version = versions.0.lock().unwrap().get(&request.path).copied().unwrap_or(0);
                Reply::ok(version.to_string()).cache_control("public, max-age=600")
            }
            _ => write(request),
        }
    }
}

#[test]
fn write_that_fails_times_out_or_is_reset_invalidates_and_a_refused_one_does_not() {
    let (versions, timeout_gate) = (Versions::default(), Gate::new());
    let (committed, gate) = (versions.clone(), timeout_gate.clone());
    let script = versions.build_script(move |request| {
        committed.commit(&request.path);
        match &request.path[1..] {
            "reset" => Reply::hang_up(),
            "timeout" => gate.hold(|_| Reply::status(204))(request),
            "retried" if committed.0.lock().unwrap()["/retried"] == 1 => Reply::status(500),
            "retried" => Reply::status(409),
            status => Reply::status(status.parse().unwrap()),
        }
    });
    let timeout_route = "{name: all, match: {path: /timeout, headers: [{name: ':method', string_match: {exact: PUT}}]}, route: {cluster: origin, timeout: 0.5s}}";
    let retry_route = "{name: retried, match: {path: /retried}, route: {cluster: origin, retry_policy: {retry_on: 5xx}}}";
    let fleet = cached()
        .gateways(2)
        .edit(move |envoy| _ = envoy.route(timeout_route).route(retry_route))
        .origin(script)
        .start();
    let (invalidated, kept) = (
        ["/500", "/502", "/504", "/reset", "/timeout", "/retried"],
        ["/400", "/403", "/405", "/409", "/501"],
    );
    warm(&fleet, &[invalidated.as_slice(), &kept].concat());
    for path in invalidated {
        assert_ne!(fleet.call("PUT", path).gateway(0).send().status, 204);
        assert_ne!(fleet.get(path).gateway(0).send().text(), "0", "{path}");
        eventually("the other gateway has the new page", || {
            fleet.get(path).gateway(1).send().text() != "0"
        });
    }
    timeout_gate.open();
    for path in kept {
        fleet.call("PUT", path).gateway(0).send();
        assert_eq!(fleet.get(path).times(2).hits(), 2, "{path}");
    }
    assert_eq!(fleet.get("/500").times(2).hits(), 2);
}

#[test]
fn write_that_never_reaches_the_origin_leaves_the_stale_page() {
    let fleet = cached().origin(|request| just_expired(request, "public")).start();
    warm(&fleet, &["/"]);
    fleet.origin().stop();
    assert_eq!(fleet.call("PUT", "/").body("new").send().status, 503);
    assert_eq!(fleet.get("/").send().text(), "1");
}

#[test]
fn write_that_commits_after_its_client_left_is_served_and_cached_again_within_a_minute() {
    let (versions, gate) = (Versions::default(), Gate::new());
    let script = || versions.build_script(gate.hold(|_| Reply::status(204)));
    let shared = cached_with("local_ttl: 0s", "").gateways(2).origin(script()).start();
    let alone = cached_with("redis: none", "").workers(2).origin(script()).start();
    let fleets = [(&shared, "/shared"), (&alone, "/alone")];
    for (arrival_count, (fleet, path)) in (1..).zip(fleets) {
        warm(fleet, &[path]);
        let write = fleet.call("PUT", path).gateway(0).body("new").start();
        gate.wait_for_arrivals(arrival_count);
        write.hang_up();
        fleet.wait_for_stat("*weir.outcome.done.cache_invalidations", 1);
        for response in fleet.get(path).times(4).iter() {
            assert_eq!((response.text(), detail(response)), ("0", "pending-write".into()));
        }
        versions.commit(path);
        assert_eq!(fleet.get(path).times(4).texts(), ["1"; 4]);
    }
    gate.open();
    for (fleet, path) in fleets {
        eventually("the new page is a hit", || fleet.get(path).send().is_hit());
        assert_eq!(fleet.get(path).send().text(), "1");
    }
}

#[test]
fn redirect_that_envoy_follows_invalidates_the_write_and_its_location_first() {
    let versions = Versions::default();
    let committed = versions.clone();
    let script = versions.build_script(move |request| {
        ["/form", "/result"].into_iter().for_each(|path| committed.commit(path));
        Reply::status(303).header("location", format!("http://{}/result", request.host))
    });
    let route = json!({"name": "all", "match": {"prefix": "/"}, "route": {"cluster": "origin", "internal_redirect_policy": {"redirect_response_codes": [303]}}});
    let fleet = cached_with("local_ttl: 1h", "")
        .edit(move |envoy| _ = envoy.route(&route.to_string()))
        .origin(script)
        .start();
    warm(&fleet, &["/form", "/result", "/other"]);
    let followed = fleet.post("/form").body("x").send();
    assert_eq!((followed.status, followed.text()), (200, "1"));
    assert_eq!(
        ["/form", "/result", "/other"].map(|path| fleet.get(path).send().text().to_owned()),
        ["1", "1", "0"]
    );
    assert!(fleet.get("/form").send().is_hit());
}

#[test]
fn write_through_a_gateway_that_is_off_invalidates_for_the_others() {
    let versions = Versions::default();
    let committed = versions.clone();
    let script = versions.build_script(move |request| {
        committed.commit(&request.path);
        Reply::status(204)
    });
    let config = "cache: {rules: [{name: all}]}";
    let enforcing = Fleet::new(config).origin(script).start();
    let redis_url = enforcing.redis().url();
    let off = Fleet::new(format!("mode: off\n{config}"))
        .redis_url(move |_| redis_url.clone())
        .upstream(enforcing.origin().address())
        .start();
    enforcing.get("/").send();
    wait_for_stores(&enforcing, 1);
    assert_eq!((enforcing.get("/").send().is_hit(), off.get("/").send().is_hit()), (true, false));
    off.call("PUT", "/").send();
    eventually("the other gateway has the new page", || enforcing.get("/").send().text() == "1");
}
