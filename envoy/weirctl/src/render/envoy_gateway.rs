//! Envoy Gateway: an EnvoyPatchPolicy for Weir and its wiring, and an EnvoyProxy for the module and the bootstrap.
//!
//! An EnvoyExtensionPolicy would put Weir ahead of authorization, never reload a failed module, give way to
//! any policy on a route, and keep its download from the bridge.

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::kubernetes::{self, NAME, RefreshRoutes};
use super::wiring::Wiring;
use super::{Inputs, filter, origin_headers, proto};
use crate::plugin::BODY_BUFFER_FIELD;
use crate::yaml;

const API: &str = "gateway.envoyproxy.io/v1alpha1";
const LISTENER: &str = "type.googleapis.com/envoy.config.listener.v3.Listener";
const CLUSTER: &str = "type.googleapis.com/envoy.config.cluster.v3.Cluster";
const ROUTES: &str = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration";
/// What Envoy Gateway sets as `per_connection_buffer_limit_bytes`.
const DEFAULT_BUFFER_BYTES: usize = 32 << 10;
const EVERY_ROUTER: &str = "..http_filters[?(@.name=='envoy.filters.http.router')]";
const IMAGE_MOUNT: &str = "/var/lib/weir";

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    inputs: Inputs,
    /// oci://IMAGE to mount the module's image in Envoy's pods, or the PATH where you mount weir.wasm
    #[arg(long, value_name = "URL|PATH")]
    wasm: String,
    /// The Gateway's name
    #[arg(long, value_name = "NAME", value_parser = kubernetes::parse_name)]
    gateway: String,
    /// The Gateway's namespace
    #[arg(long, default_value = "default", value_parser = kubernetes::parse_name)]
    namespace: String,
    /// Each listener that gets Weir, as Envoy names it: NAMESPACE/GATEWAY/LISTENER, or tcp-PORT under XDSNameSchemeV2
    #[arg(long, value_name = "NAME", required = true, value_delimiter = ',')]
    listener: Vec<String>,
    /// Each route configuration in which a limit reads request bodies, as Envoy names it [default: that of each --listener]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    body_routes: Vec<String>,
    #[command(flatten)]
    refresh: RefreshRoutes,
}

pub fn render(options: &Options) -> Result<String> {
    let (plugin, bridges) = options.inputs.load()?;
    let (path, image) = match options.wasm.strip_prefix("oci://") {
        Some(image) => (format!("{IMAGE_MOUNT}/plugin.wasm"), Some(image)),
        None if options.wasm.starts_with('/') => (options.wasm.clone(), None),
        None => bail!(
            "--wasm: {:?}: expected oci://IMAGE or an absolute path in Envoy's pods",
            options.wasm
        ),
    };
    let code = filter::local_code(&path);
    let wiring = Wiring::new(&bridges, &filter::bridge(&code), options.refresh.routes(&plugin))?;

    let mut patches: Vec<_> =
        wiring.clusters.iter().map(|cluster| addition(CLUSTER, cluster)).collect();
    patches.extend(wiring.listeners.iter().map(|listener| addition(LISTENER, listener)));
    // A listener that is named twice would count each request twice.
    for listener in std::collections::BTreeSet::from_iter(&options.listener) {
        let filters = std::iter::once(filter::peer()).chain(filter::http_chain(&plugin, &code));
        patches.extend(filters.map(|filter| {
            json!({"type": LISTENER, "name": listener, "operation": {"op": "add", "jsonPath": EVERY_ROUTER, "value": filter}})
        }));
        patches.extend(origin_headers::build_gateway_filters(&plugin).map(|filters| {
            let path = format!("/typed_config/{}", proto::UPSTREAM_FILTERS_FIELD);
            json!({"type": LISTENER, "name": listener, "operation": {"op": "add", "jsonPath": EVERY_ROUTER, "path": path, "value": filters}})
        }));
    }
    if let Some(bytes) = plugin.get_required_buffer(DEFAULT_BUFFER_BYTES) {
        let path = format!("/{BODY_BUFFER_FIELD}");
        let operation =
            json!({"op": "add", "jsonPath": "$.virtual_hosts[*]", "path": path, "value": bytes});
        let names = list_body_routes(options)?.iter();
        patches.extend(
            names.map(|name| json!({"type": ROUTES, "name": name, "operation": operation})),
        );
    }
    let policy = json!({"spec": {
        "targetRef": {"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": options.gateway},
        "type": "JSONPatch",
        "jsonPatches": patches,
    }});
    let object = |kind, body| kubernetes::object(API, kind, NAME, &options.namespace, body);
    kubernetes::write(&[
        (
            "Name this in the Gateway's infrastructure.parametersRef, or merge it into the EnvoyProxy named there.",
            object("EnvoyProxy", envoy_proxy(&wiring, image)?),
        ),
        (
            "This needs extensionApis.enableEnvoyPatchPolicy in Envoy Gateway's configuration.",
            object("EnvoyPatchPolicy", policy),
        ),
    ])
}

/// A listener named NAMESPACE/GATEWAY/LISTENER has a route configuration of the same name.
fn list_body_routes(options: &Options) -> Result<&[String]> {
    if !options.body_routes.is_empty() {
        return Ok(&options.body_routes);
    }
    ensure!(
        options.listener.iter().all(|name| name.contains('/')),
        "--body-routes is missing; a limit reads request bodies, and Envoy Gateway buffers only 32 KiB of each. \
         Name the route configurations that `egctl config envoy-proxy route` lists, or set max_request_body: 32KiB"
    );
    Ok(&options.listener)
}

fn envoy_proxy(wiring: &Wiring, image: Option<&str>) -> Result<Value> {
    let mut spec =
        json!({"bootstrap": {"type": "Merge", "value": yaml::write(&wiring.bootstrap())?}});
    if let Some(image) = image {
        spec["provider"] = json!({"type": "Kubernetes", "kubernetes": {"envoyDeployment": {
            "pod": {"volumes": [{"name": NAME, "image": {"reference": image}}]},
            "container": {"volumeMounts": [{"name": NAME, "mountPath": IMAGE_MOUNT, "readOnly": true}]},
        }}});
    }
    Ok(json!({"spec": spec}))
}

fn addition(kind: &str, resource: &Value) -> Value {
    json!({"type": kind, "name": resource["name"], "operation": {"op": "add", "path": "", "value": resource}})
}
