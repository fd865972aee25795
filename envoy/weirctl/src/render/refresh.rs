//! The cache's own way to the origin, for background refresh and revalidation: the gateway's routes without Weir.

use serde_json::{Value, json};

use super::{origin_headers, proto};
use crate::plugin::REFRESH_CLUSTER as NAME;

pub fn cluster() -> Value {
    proto::internal_cluster(NAME, NAME)
}

/// `routes` holds the connection manager's `route_config` or `rds` field.
pub fn listener(routes: Value) -> Value {
    // A refresh carries its trigger's X-Forwarded-For and scheme, which must reach the origin as they are.
    let fields = proto::merged(
        json!({"use_remote_address": false, "server_header_transformation": "PASS_THROUGH"}),
        routes,
    );
    let upstream_filters = Some(origin_headers::build_refresh_filters());
    let manager = proto::connection_manager(NAME, fields, vec![provenance()], upstream_filters);
    proto::internal_listener(NAME, &[manager])
}

/// Tells the module which way a refresh went, so that it can drop one that took another route.
fn provenance() -> Value {
    let value = "%RESPONSE_CODE_DETAILS% %ROUTE_NAME% %UPSTREAM_CLUSTER_RAW%";
    let header = json!({
        "header": {"key": "x-weir-refresh", "value": value},
        "append_action": "OVERWRITE_IF_EXISTS_OR_ADD",
    });
    proto::extension(
        "envoy.filters.http.header_mutation",
        "envoy.extensions.filters.http.header_mutation.v3.HeaderMutation",
        json!({"mutations": {"response_mutations": [{"append": header}]}}),
    )
}
