//! An Envoy bootstrap that a test can edit.

use std::net::SocketAddr;

use crate::{Certificate, Json, json, secrets, yaml};

const WASM_FILTER: &str = "envoy.extensions.filters.http.wasm.v3.Wasm";
const CONNECTION_MANAGER: &str = "HttpConnectionManager";

/// The whole document is `.0`; the methods cover common edits.
#[derive(Clone, Debug)]
pub struct Bootstrap(pub Json);

impl Bootstrap {
    /// The listener that clients connect to.
    pub fn listener(&mut self) -> &mut Json {
        self.resources("listeners")
            .iter_mut()
            .find(|listener| listener.get("address").is_some())
            .expect("a listener")
    }

    /// That listener's HTTP connection manager, with fields such as `use_remote_address`.
    pub fn connection_manager(&mut self) -> &mut Json {
        manager_of(self.listener()).expect("a connection manager")
    }

    /// Its HTTP filters, in order.
    pub fn filters(&mut self) -> &mut Vec<Json> {
        list(&mut self.connection_manager()["http_filters"])
    }

    /// Weir's `PluginConfig`, with its `configuration` and `vm_config`.
    pub fn plugin(&mut self) -> &mut Json {
        let weir = self.weir_position();
        &mut self.filters()[weir]["typed_config"]["config"]
    }

    pub fn cluster(&mut self, name: &str) -> &mut Json {
        self.resources("clusters")
            .iter_mut()
            .find(|cluster| cluster["name"] == name)
            .expect("a cluster of that name")
    }

    /// The static `listeners` or `clusters`.
    pub fn resources(&mut self, kind: &str) -> &mut Vec<Json> {
        list(&mut self.0["static_resources"][kind])
    }

    /// Replaces Weir's configuration with YAML that weirctl has not checked.
    pub fn set_config(&mut self, config: &str) -> &mut Self {
        self.plugin()["configuration"] =
            any("google.protobuf.Struct", json!({"value": yaml(config)}));
        self
    }

    /// Delivers Weir's configuration as JSON in a `StringValue`, as Istio does.
    pub fn config_as_string(&mut self) -> &mut Self {
        let configuration = &mut self.plugin()["configuration"];
        *configuration = any(
            "google.protobuf.StringValue",
            json!({"value": configuration["value"].to_string()}),
        );
        self
    }

    /// Adds an HTTP filter, written in YAML, just ahead of Weir.
    pub fn filter_before(&mut self, filter: &str) -> &mut Self {
        self.insert_filter(0, yaml(filter))
    }

    /// Adds an HTTP filter, written in YAML, just after Weir.
    pub fn filter_after(&mut self, filter: &str) -> &mut Self {
        self.insert_filter(1, yaml(filter))
    }

    pub fn remove_weir(&mut self) -> &mut Self {
        self.replace_weir(None)
    }

    pub fn replace_weir(&mut self, filter: Option<Json>) -> &mut Self {
        let weir = self.weir_position();
        self.filters().splice(weir..=weir, filter);
        self
    }

    /// Adds `jwt_authn`, which accepts [`crate::jwt`]'s tokens and none. `provider` is YAML for more of the
    /// provider's fields, such as `{payload_in_metadata: jwt}`; `{}` leaves Envoy's defaults.
    pub fn jwt_authn(&mut self, provider: &str) -> &mut Self {
        let mut provider = yaml(provider);
        provider["local_jwks"] = json!({"inline_string": secrets::jwks()});
        let requires = json!({"requires_any": {"requirements": [{"provider_name": "test"}, {"allow_missing": {}}]}});
        let fields = json!({"providers": {"test": provider}, "rules": [{"match": {"prefix": "/"}, "requires": requires}]});
        self.insert_filter(0, http_filter("jwt_authn", "JwtAuthentication", fields))
    }

    /// Adds the CORS filter, allowing every origin.
    pub fn cors(&mut self) -> &mut Self {
        let policy = json!({"allow_origin_string_match": [{"prefix": "http"}]});
        let policy = any("envoy.extensions.filters.http.cors.v3.CorsPolicy", policy);
        self.virtual_host(|host| {
            host["typed_per_filter_config"]["envoy.filters.http.cors"] = policy.clone()
        });
        self.insert_filter(0, http_filter("cors", "Cors", json!({})))
    }

    /// Adds the gzip compressor.
    pub fn compressor(&mut self) -> &mut Self {
        let gzip =
            extension("gzip", "envoy.extensions.compression.gzip.compressor.v3.Gzip", json!({}));
        self.insert_filter(
            0,
            http_filter("compressor", "Compressor", json!({"compressor_library": gzip})),
        )
    }

    /// Edits the first virtual host, for clients and for the cache's background refresh alike.
    pub fn virtual_host(&mut self, edit: impl Fn(&mut Json)) -> &mut Self {
        for manager in self.resources("listeners").iter_mut().filter_map(manager_of) {
            edit(&mut manager["route_config"]["virtual_hosts"][0]);
        }
        self
    }

    /// Removes the filter that records the origin's response headers, from every router.
    pub fn remove_upstream_filters(&mut self) -> &mut Self {
        for manager in self.resources("listeners").iter_mut().filter_map(manager_of) {
            let router = list(&mut manager["http_filters"]).last_mut().expect("a router");
            let fields = router["typed_config"].as_object_mut().expect("the router's fields");
            fields.remove("upstream_http_filters").expect("an upstream filter");
        }
        self
    }

    /// Adds a route, written in YAML, ahead of the others. The fleet's origin is the cluster `origin`.
    pub fn route(&mut self, route: &str) -> &mut Self {
        self.virtual_host(|host| list(&mut host["routes"]).insert(0, yaml(route)))
    }

    /// Adds a cluster like `origin` at another address.
    pub fn add_cluster(&mut self, name: &str, address: SocketAddr) -> &mut Self {
        let mut cluster = self.cluster("origin").clone();
        let socket = json!({"address": address.ip().to_string(), "port_value": address.port()});
        let endpoints =
            json!([{"lb_endpoints": [{"endpoint": {"address": {"socket_address": socket}}}]}]);
        cluster["name"] = json!(name);
        cluster["load_assignment"] = json!({"cluster_name": name, "endpoints": endpoints});
        self.resources("clusters").push(cluster);
        self
    }

    /// Speaks HTTP/2 to the origin, as gRPC and trailers need.
    pub fn upstream_http2(&mut self) -> &mut Self {
        self.cluster_http2("origin")
    }

    pub fn cluster_http2(&mut self, cluster: &str) -> &mut Self {
        let name = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
        let options = any(name, json!({"explicit_http_config": {"http2_protocol_options": {}}}));
        self.cluster(cluster)["typed_extension_protocol_options"][name] = options;
        self
    }

    pub fn websockets(&mut self) -> &mut Self {
        self.connection_manager()["upgrade_configs"] = json!([{"upgrade_type": "websocket"}]);
        self
    }

    /// Serves TLS beside plain HTTP on the same port, and asks for an optional client certificate.
    /// It copies the filter chain, so call it after every other edit.
    pub fn tls(&mut self) -> &mut Self {
        let Certificate { cert, key } = Certificate::gateway();
        let context = json!({"common_tls_context": {
            "tls_certificates": [{"certificate_chain": {"filename": cert}, "private_key": {"filename": key}}],
            "validation_context": {"trusted_ca": {"filename": Certificate::authority().cert}},
        }});
        let chains = list(&mut self.listener()["filter_chains"]);
        let mut chain = chains[0].clone();
        chain["filter_chain_match"] = json!({"transport_protocol": "tls"});
        chain["transport_socket"] = extension(
            "tls",
            "envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
            context,
        );
        chains.push(chain);
        self.listener_filter("tls_inspector", "TlsInspector", json!({}))
    }

    /// Lets [`crate::Call::from`] choose the client's address.
    pub(crate) fn accept_proxy_protocol(&mut self) -> &mut Self {
        self.listener_filter(
            "proxy_protocol",
            "ProxyProtocol",
            json!({"allow_requests_without_proxy_protocol": true}),
        )
    }

    fn listener_filter(&mut self, name: &str, message: &str, fields: Json) -> &mut Self {
        let filter = extension(
            name,
            &format!("envoy.extensions.filters.listener.{name}.v3.{message}"),
            fields,
        );
        list(&mut self.listener()["listener_filters"]).push(filter);
        self
    }

    fn insert_filter(&mut self, offset: usize, filter: Json) -> &mut Self {
        let weir = self.weir_position();
        self.filters().insert(weir + offset, filter);
        self
    }

    fn weir_position(&mut self) -> usize {
        self.filters()
            .iter()
            .position(|filter| has_type(filter, WASM_FILTER))
            .expect("Weir among the filters")
    }
}

fn manager_of(listener: &mut Json) -> Option<&mut Json> {
    let mut filters = list(&mut listener["filter_chains"][0]["filters"]).iter_mut();
    filters
        .find(|filter| has_type(filter, CONNECTION_MANAGER))
        .map(|filter| &mut filter["typed_config"])
}

fn has_type(extension: &Json, suffix: &str) -> bool {
    extension["typed_config"]["@type"].as_str().is_some_and(|name| name.ends_with(suffix))
}

fn list(value: &mut Json) -> &mut Vec<Json> {
    if value.is_null() {
        *value = json!([]);
    }
    value.as_array_mut().expect("a list")
}

fn http_filter(name: &str, message: &str, fields: Json) -> Json {
    extension(
        &format!("envoy.filters.http.{name}"),
        &format!("envoy.extensions.filters.http.{name}.v3.{message}"),
        fields,
    )
}

fn extension(name: &str, message: &str, fields: Json) -> Json {
    json!({"name": name, "typed_config": any(message, fields)})
}

pub(super) fn any(message: &str, mut fields: Json) -> Json {
    fields["@type"] = json!(format!("type.googleapis.com/{message}"));
    fields
}
