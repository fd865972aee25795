//! Stand-ins that do to Envoy's configuration what an operator, Istio and Envoy Gateway do with weirctl's output.
//! Each knows only the operations that weirctl uses, and fails on any other.

use std::fs;
use std::path::PathBuf;

use weir_tests::{Bootstrap, Json, json, lab, yaml};

const HTTP_WASM: &str = "type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm";
const EXTENSION: &str = "envoy.config.core.v3.TypedExtensionConfig";
/// What Istio 1.30 and later call the WasmPlugin's filter.
const ISTIO_PLUGIN: &str =
    "extensions.istio.io/trafficextension/istio-system.weir~istio-translated-wasmplugin";

/// Serves xDS resources from watched files, where a control plane uses one gRPC stream.
pub struct Discovery(PathBuf);

impl Discovery {
    pub fn new() -> Self {
        Self(lab::directory("discovery"))
    }

    fn path(&self, name: &Json) -> PathBuf {
        self.0.join(format!("{}.json", name.as_str().unwrap().replace('/', "-")))
    }

    fn source(&self, name: &Json) -> Json {
        json!({"path_config_source": {"path": self.path(name)}})
    }

    fn publish(&self, message: &str, mut resource: Json) {
        resource["@type"] = json!(format!("type.googleapis.com/{message}"));
        let next = self.0.join("next");
        fs::write(&next, json!({"resources": [resource]}).to_string()).unwrap();
        fs::rename(next, self.path(&resource["name"])).unwrap();
    }

    /// Istio sets no vm_id, and sends the configuration as JSON text.
    pub fn publish_plugin(&self, plugin: &Json) {
        let spec = &plugin["spec"];
        assert!(spec["phase"].is_null());
        let text = spec["pluginConfig"].to_string();
        let config = json!({
            "name": "istio-system.weir",
            "failure_policy": spec["failStrategy"],
            "vm_config": {"runtime": "envoy.wasm.runtime.v8", "code": downloaded()},
            "configuration": {"@type": "type.googleapis.com/google.protobuf.StringValue", "value": text},
        });
        self.publish(
            EXTENSION,
            json!({"name": ISTIO_PLUGIN, "typed_config": {"@type": HTTP_WASM, "config": config}}),
        );
    }

    /// Adds a listener, with whatever it asks of the control plane coming from here.
    fn add_listener(&self, envoy: &mut Bootstrap, mut listener: Json) {
        self.publish(
            "envoy.config.route.v3.RouteConfiguration",
            envoy.connection_manager()["route_config"].clone(),
        );
        let filter = &mut listener["filter_chains"][0]["filters"][0];
        for (name, source) in [
            ("/name", "/config_discovery/config_source"),
            ("/typed_config/rds/route_config_name", "/typed_config/rds/config_source"),
        ] {
            if filter.pointer(source).is_some_and(|source| source["ads"].is_object()) {
                *filter.pointer_mut(source).unwrap() = self.source(filter.pointer(name).unwrap());
            }
        }
        envoy.resources("listeners").push(listener);
    }
}

/// What Istio's agent puts in place of a remote module.
fn downloaded() -> Json {
    json!({"local": {"filename": lab::module()}})
}

fn items(list: &Json) -> impl Iterator<Item = Json> {
    list.as_array().unwrap().iter().cloned()
}

fn insert_before(envoy: &mut Bootstrap, name: &str, filter: Json) {
    if let Some(index) = envoy.filters().iter().position(|filter| filter["name"] == name) {
        envoy.filters().insert(index, filter);
    }
}

fn add_top_level(envoy: &mut Bootstrap, fields: &Json) {
    for key in ["bootstrap_extensions", "stats_config"] {
        envoy.0[key] = fields[key].clone();
    }
}

fn set_on_virtual_hosts(envoy: &mut Bootstrap, field: &str, value: &Json) {
    let hosts = &mut envoy.connection_manager()["route_config"]["virtual_hosts"];
    hosts.as_array_mut().unwrap().iter_mut().for_each(|host| host[field] = value.clone());
}

fn set_upstream_filters(envoy: &mut Bootstrap, filters: &Json) {
    let router = envoy.filters().last_mut().unwrap();
    assert_eq!(router["name"], "envoy.filters.http.router");
    router["typed_config"]["upstream_http_filters"] = filters.clone();
}

pub fn paste_fragments(envoy: &mut Bootstrap, fragments: &Json) {
    set_upstream_filters(envoy, &fragments["upstream_http_filters"]);
    let buffer_field = "request_body_buffer_limit";
    set_on_virtual_hosts(envoy, buffer_field, &fragments[buffer_field]);
    items(&fragments["http_filters"])
        .for_each(|filter| insert_before(envoy, "envoy.filters.http.router", filter));
    for kind in ["listeners", "clusters"] {
        envoy.resources(kind).extend(items(&fragments[kind]));
    }
    add_top_level(envoy, fragments);
}

pub fn apply_istio(envoy: &mut Bootstrap, manifests: &[Json], discovery: &Discovery) {
    let [envoy_filter, plugin, stats] = manifests else { panic!("three manifests") };
    let mut bootstrap = yaml(stats["data"]["custom_bootstrap.json"].as_str().unwrap());
    let internal =
        "type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener";
    bootstrap["bootstrap_extensions"] =
        json!([{"name": "internal", "typed_config": {"@type": internal, "buffer_size_kb": 64}}]);
    add_top_level(envoy, &bootstrap);

    // A plugin with no phase goes after authorization and ahead of CORS.
    discovery.publish_plugin(plugin);
    let source =
        json!({"config_source": discovery.source(&json!(ISTIO_PLUGIN)), "type_urls": [HTTP_WASM]});
    insert_before(
        envoy,
        "envoy.filters.http.cors",
        json!({"name": ISTIO_PLUGIN, "config_discovery": source}),
    );

    for patch in items(&envoy_filter["spec"]["configPatches"]) {
        let mut value = patch["patch"]["value"].clone();
        let anchor = &patch["match"]["listener"]["filterChain"]["filter"]["subFilter"]["name"];
        match (patch["applyTo"].as_str().unwrap(), patch["patch"]["operation"].as_str().unwrap()) {
            ("HTTP_FILTER", "INSERT_FIRST") => envoy.filters().insert(0, value),
            ("HTTP_FILTER", "INSERT_BEFORE") => {
                insert_before(envoy, anchor.as_str().unwrap(), value)
            }
            ("HTTP_FILTER", "MERGE") => {
                assert_eq!(anchor, "envoy.filters.http.router");
                set_upstream_filters(envoy, &value["typed_config"]["upstream_http_filters"]);
            }
            ("VIRTUAL_HOST", "MERGE") => {
                let fields = value.as_object().unwrap().iter();
                fields.for_each(|(field, value)| set_on_virtual_hosts(envoy, field, value));
            }
            ("LISTENER", "ADD") => discovery.add_listener(envoy, value),
            ("CLUSTER", "ADD") => envoy.resources("clusters").push(value),
            ("EXTENSION_CONFIG", "ADD") => {
                let code = &mut value["typed_config"]["config"]["vm_config"]["code"];
                assert_eq!(code["remote"]["http_uri"]["uri"], plugin["spec"]["url"]);
                *code = downloaded();
                discovery.publish(EXTENSION, value);
            }
            other => panic!("an unknown patch: {other:?}"),
        }
    }
}

pub fn apply_envoy_gateway(envoy: &mut Bootstrap, manifests: &[Json], discovery: &Discovery) {
    let [proxy, policy] = manifests else { panic!("two manifests") };
    add_top_level(envoy, &yaml(proxy["spec"]["bootstrap"]["value"].as_str().unwrap()));
    envoy.listener()["per_connection_buffer_limit_bytes"] = json!(32 << 10);
    for patch in items(&policy["spec"]["jsonPatches"]) {
        let (operation, value) = (&patch["operation"], patch["operation"]["value"].clone());
        assert_eq!(operation["op"], "add");
        match (
            patch["type"].as_str().unwrap().rsplit('.').next().unwrap(),
            operation["jsonPath"].as_str(),
        ) {
            ("Cluster", None) => envoy.resources("clusters").push(value),
            ("RouteConfiguration", Some("$.virtual_hosts[*]")) => {
                assert_eq!(patch["name"], envoy.connection_manager()["route_config"]["name"]);
                set_on_virtual_hosts(envoy, &operation["path"].as_str().unwrap()[1..], &value);
            }
            ("Listener", None) => discovery.add_listener(envoy, value),
            ("Listener", Some("..http_filters[?(@.name=='envoy.filters.http.router')]")) => {
                assert_eq!(patch["name"], envoy.listener()["name"]);
                match operation["path"].as_str() {
                    None => insert_before(envoy, "envoy.filters.http.router", value),
                    Some("/typed_config/upstream_http_filters") => {
                        set_upstream_filters(envoy, &value)
                    }
                    Some(path) => panic!("an unknown path: {path}"),
                }
            }
            other => panic!("an unknown patch: {other:?}"),
        }
    }
}
