//! Weir added to a gateway that already exists: by hand, by Istio and by Envoy Gateway.

mod control_planes;

use std::net::SocketAddr;

use crate::admin::{TOKEN, with_admin};
use control_planes::{Discovery, apply_envoy_gateway, apply_istio, paste_fragments};
use weir_tests::{
    Bootstrap, Call, Gateway, GatewaySetup, Json, Origin, Redis, Reply, eventually, json, lab,
    weirctl, yaml,
};

const CONFIG: &str = "
redis: {timeout: 10s}
limits:
  - {name: api, match: {path: /api}, key: [client_ip], rate: 2/h, burst: 2, on_failure: closed}
  - {name: uploads, match: {path: /upload}, key: 'body:/user', rate: 1/h, on_failure: closed}
max_request_body: 8MiB
cache:
  redis: {timeout: 10s}
  rules: [{name: pages, match: {path: /page}}]
";

struct Site {
    origin: Origin,
    redis: Redis,
}

impl Site {
    fn start() -> Self {
        let origin = Origin::start(|_| Reply::ok("page").cache_control("public, max-age=600"));
        Self { origin, redis: Redis::single().start() }
    }

    /// The YAML documents that `weirctl render` prints.
    fn render(&self, config: &str, arguments: &[&str]) -> Vec<Json> {
        let mut command = weirctl();
        command.arg("render").args(arguments).args([
            &lab::file("weir.yaml", with_admin(config)),
            "--redis",
            &self.redis.url(),
        ]);
        lab::run(&mut command).unwrap().split("\n---\n").map(yaml).collect()
    }

    /// Starts the gateway of gateway.yaml, once `add_weir` has changed it.
    fn gateway(&self, add_weir: impl FnOnce(&mut Bootstrap)) -> Gateway {
        let socket = |address: SocketAddr| {
            json!({"address": address.ip(), "port_value": address.port()}).to_string()
        };
        let gateway = GatewaySetup::default().launch(|listen, admin| {
            let places = [("LISTEN", listen), ("ADMIN", admin), ("ORIGIN", self.origin.address())];
            let fill =
                |text: String, (name, address): (&str, _)| text.replace(name, &socket(address));
            let mut envoy = Bootstrap(yaml(
                &places.into_iter().fold(include_str!("gateway.yaml").to_owned(), fill),
            ));
            add_weir(&mut envoy);
            envoy
        });
        gateway.wait_until_ready().unwrap();
        gateway.wait_for_redis();
        gateway
    }

    fn assert_weir_guards(&self, gateway: &Gateway) {
        let get = |path| Call::new(gateway.address(), "GET", path);
        let forging =
            get("/api").each(|call, n| call.header("x-forwarded-for", format!("203.0.113.{n}")));
        assert_eq!(forging.times(3).statuses(), [200, 200, 429]);
        assert!(!self.redis.keys().is_empty());
        let metrics = gateway.admin("GET", "/stats/prometheus").send();
        assert!(metrics.text().contains("limit=\"api\""), "no label in the metrics");

        eventually("the page is cached", || {
            get("/page").header("origin", "https://a.test").send().is_hit()
        });
        let hit = get("/page").header("origin", "https://b.test").send();
        assert_eq!(
            (hit.is_hit(), hit.header("access-control-allow-origin")),
            (true, Some("https://b.test"))
        );
        let executions = gateway.admin("GET", "/stats?usedonly&filter=lua.executions").send();
        assert!(!executions.text().is_empty(), "the upstream filter has not run");
        assert_eq!(get("/page").user("banned").send().status, 403);
        assert_eq!(
            gateway.stat("listener_manager.total_listeners_active"),
            4,
            "the refresh listener is missing"
        );

        let purge =
            Call::new(gateway.address(), "POST", "/.weir/purge").header("weir-token", TOKEN);
        let purge = purge.json(&json!({"urls": ["http://weir.test/page"]}));
        assert_eq!(purge.clone().user("banned").send().status, 403);
        assert_eq!((purge.send().status, get("/page").send().is_hit()), (200, false));
        assert!(self.origin.seen().iter().all(|request| request.method == "GET"));

        let upload = Call::new(gateway.address(), "POST", "/upload");
        let upload = upload.json(&json!({"data": "x".repeat(2_000_000), "user": "ann"}));
        assert_eq!(upload.times(2).statuses(), [200, 429]);
    }
}

fn module() -> &'static str {
    lab::module().to_str().unwrap()
}

#[test]
fn fragments_pasted_into_a_hand_kept_file_pass_the_check_and_work() {
    let site = Site::start();
    let gateway = site.gateway(|envoy| {
        let before = lab::file("envoy.json", envoy.0.to_string());
        let arguments = ["envoy", "--fragments", "--wasm", module(), "--routes-from", &before];
        paste_fragments(envoy, &site.render(CONFIG, &arguments)[0]);
        lab::run(weirctl().args(["check", &lab::file("envoy.json", envoy.0.to_string())])).unwrap();
    });
    site.assert_weir_guards(&gateway);
}

#[test]
fn istio_s_manifests_work_and_update_by_extension_discovery() {
    let (site, discovery) = (Site::start(), Discovery::new());
    let arguments =
        ["istio", "--wasm", "oci://registry.test/weir:1", "--refresh-routes", "http.8080"];
    let gateway =
        site.gateway(|envoy| apply_istio(envoy, &site.render(CONFIG, &arguments), &discovery));
    site.assert_weir_guards(&gateway);

    let api = Call::new(gateway.address(), "GET", "/api");
    let mut manifests = site.render(&CONFIG.replace("name: api", "name: renamed"), &arguments);
    let good = manifests[1].clone();
    manifests[1]["spec"]["pluginConfig"]["limits"][0]["rate"] = json!("plenty");
    discovery.publish_plugin(&manifests[1]);
    gateway.wait_for_log("limits[0].rate");
    assert_eq!(api.send().status, 429);

    discovery.publish_plugin(&good);
    eventually("the new limit applies", || api.send().status == 200);
    assert_eq!(api.times(2).statuses(), [200, 429]);
}

#[test]
fn envoy_gateway_s_patches_work() {
    let site = Site::start();
    let listener =
        ["--gateway", "eg", "--listener", "default/eg/http", "--refresh-routes", "http.8080"];
    let manifests = site.render(
        CONFIG,
        &[
            &["envoy-gateway", "--wasm", module(), "--body-routes", "http.8080"],
            listener.as_slice(),
        ]
        .concat(),
    );
    site.assert_weir_guards(
        &site.gateway(|envoy| apply_envoy_gateway(envoy, &manifests, &Discovery::new())),
    );
}
