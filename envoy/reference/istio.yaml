# Printed by: weirctl render istio weir.yaml \
#   --wasm oci://registry.example.com/weir:0.1.0 \
#   --redis redis+cluster://redis-1:6379,redis-2:6379,redis-3:6379
# The way to Redis, and the client's address.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: weir
  namespace: istio-system
spec:
  workloadSelector:
    labels:
      istio: ingressgateway
  configPatches:
  - applyTo: HTTP_FILTER
    match:
      context: GATEWAY
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
    patch:
      operation: INSERT_FIRST
      value:
        name: weir_peer
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.set_filter_state.v3.Config
          on_request_headers:
          - object_key: weir.peer
            factory_key: envoy.string
            format_string:
              text_format_source:
                inline_string: "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS%"
  - applyTo: HTTP_FILTER
    match:
      context: GATEWAY
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
            subFilter:
              name: extensions.istio.io/wasmplugin/istio-system.weir
    patch:
      operation: INSERT_BEFORE
      value:
        name: envoy.filters.http.cors
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors
  - applyTo: HTTP_FILTER
    match:
      context: GATEWAY
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
            subFilter:
              name: extensions.istio.io/trafficextension/istio-system.weir~istio-translated-wasmplugin
    patch:
      operation: INSERT_BEFORE
      value:
        name: envoy.filters.http.cors
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors
  - applyTo: HTTP_FILTER
    match:
      context: GATEWAY
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
            subFilter:
              name: envoy.filters.http.router
    patch:
      operation: MERGE
      value:
        name: envoy.filters.http.router
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
          upstream_http_filters:
          - name: weir_origin_headers
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.common.matching.v3.ExtensionWithMatcher
              extension_config:
                name: weir_origin_headers
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                  default_source_code:
                    inline_string: "local function serialize(headers) local fields = {} for name, value in pairs(headers) do fields[#fields + 1] = name .. ' ' .. #value .. ' ' .. value .. ';' end return table.concat(fields) end function envoy_on_request() end function envoy_on_response(handle) local headers = handle:headers() headers:replace('x-weir-origin', serialize(headers)) end"
              xds_matcher:
                matcher_list:
                  matchers:
                  - predicate:
                      not_matcher:
                        single_predicate:
                          input:
                            name: weir_origin_headers
                            typed_config:
                              "@type": type.googleapis.com/envoy.extensions.matching.common_inputs.network.v3.FilterStateInput
                              key: wasm.weir.snapshot
                          value_match:
                            exact: "on"
                    on_match:
                      action:
                        name: skip
                        typed_config:
                          "@type": type.googleapis.com/envoy.extensions.filters.common.matcher.action.v3.SkipFilter
          - name: envoy.filters.http.upstream_codec
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec
  - applyTo: EXTENSION_CONFIG
    match:
      context: GATEWAY
    patch:
      operation: ADD
      value:
        name: weir_bridge
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
          config:
            name: weir_bridge
            failure_policy: FAIL_RELOAD
            vm_config:
              vm_id: weir_bridge
              runtime: envoy.wasm.runtime.v8
              code:
                remote:
                  http_uri:
                    uri: oci://registry.example.com/weir:0.1.0
                    cluster: _
                    timeout: 30s
                  sha256: nil
            configuration:
              "@type": type.googleapis.com/google.protobuf.StringValue
              value: bridge
  - applyTo: LISTENER
    match:
      context: GATEWAY
    patch:
      operation: ADD
      value:
        name: weir_redis_bridge
        internal_listener: {}
        filter_chains:
        - filters:
          - name: weir_bridge
            config_discovery:
              config_source:
                ads: {}
                resource_api_version: V3
              type_urls:
              - type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
          - name: envoy.filters.network.redis_proxy
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy
              stat_prefix: weir_redis
              settings:
                op_timeout: 0.5s
                enable_hashtagging: true
                read_policy: MASTER
                enable_redirection: true
                dns_cache_config:
                  name: weir_redirects
                  dns_lookup_family: V4_PREFERRED
              prefix_routes:
                catch_all_route:
                  cluster: weir_redis_servers
  - applyTo: LISTENER
    match:
      context: GATEWAY
    patch:
      operation: ADD
      value:
        name: weir_cache_bridge
        internal_listener: {}
        filter_chains:
        - filters:
          - name: weir_bridge
            config_discovery:
              config_source:
                ads: {}
                resource_api_version: V3
              type_urls:
              - type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
          - name: envoy.filters.network.redis_proxy
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy
              stat_prefix: weir_cache
              settings:
                op_timeout: 0.65s
                enable_hashtagging: true
                read_policy: MASTER
                enable_redirection: true
                dns_cache_config:
                  name: weir_redirects
                  dns_lookup_family: V4_PREFERRED
              prefix_routes:
                catch_all_route:
                  cluster: weir_cache_servers
  - applyTo: CLUSTER
    match:
      context: GATEWAY
    patch:
      operation: ADD
      value:
        name: weir_redis
        connect_timeout: 1s
        circuit_breakers:
          thresholds:
          - max_connections: 1048576
            max_pending_requests: 1048576
            max_requests: 1048576
        load_assignment:
          cluster_name: weir_redis
          endpoints:
          - lb_endpoints:
            - endpoint:
                address:
                  envoy_internal_address:
                    server_listener_name: weir_redis_bridge
  - applyTo: CLUSTER
    match:
      context: GATEWAY
    patch:
      operation: ADD
      value:
        name: weir_redis_servers
        connect_timeout: 1s
        wait_for_warm_on_init: false
        lb_policy: CLUSTER_PROVIDED
        dns_lookup_family: V4_PREFERRED
        cluster_type:
          name: envoy.clusters.redis
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.clusters.redis.v3.RedisClusterConfig
            cluster_refresh_rate: 1s
            cluster_refresh_timeout: 1s
            redirect_refresh_interval: 0.2s
            redirect_refresh_threshold: 1
            failure_refresh_threshold: 1
        load_assignment:
          cluster_name: weir_redis_servers
          endpoints:
          - lb_endpoints:
            - endpoint:
                address:
                  socket_address:
                    address: redis-1
                    port_value: 6379
            - endpoint:
                address:
                  socket_address:
                    address: redis-2
                    port_value: 6379
            - endpoint:
                address:
                  socket_address:
                    address: redis-3
                    port_value: 6379
  - applyTo: CLUSTER
    match:
      context: GATEWAY
    patch:
      operation: ADD
      value:
        name: weir_cache
        connect_timeout: 1s
        circuit_breakers:
          thresholds:
          - max_connections: 1048576
            max_pending_requests: 1048576
            max_requests: 1048576
        load_assignment:
          cluster_name: weir_cache
          endpoints:
          - lb_endpoints:
            - endpoint:
                address:
                  envoy_internal_address:
                    server_listener_name: weir_cache_bridge
  - applyTo: CLUSTER
    match:
      context: GATEWAY
    patch:
      operation: ADD
      value:
        name: weir_cache_servers
        connect_timeout: 1s
        wait_for_warm_on_init: false
        lb_policy: CLUSTER_PROVIDED
        dns_lookup_family: V4_PREFERRED
        cluster_type:
          name: envoy.clusters.redis
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.clusters.redis.v3.RedisClusterConfig
            cluster_refresh_rate: 1s
            cluster_refresh_timeout: 1s
            redirect_refresh_interval: 0.2s
            redirect_refresh_threshold: 1
            failure_refresh_threshold: 1
        load_assignment:
          cluster_name: weir_cache_servers
          endpoints:
          - lb_endpoints:
            - endpoint:
                address:
                  socket_address:
                    address: redis-1
                    port_value: 6379
            - endpoint:
                address:
                  socket_address:
                    address: redis-2
                    port_value: 6379
            - endpoint:
                address:
                  socket_address:
                    address: redis-3
                    port_value: 6379
---
# Keep `phase` unset: in AUTHN or AUTHZ, cache hits would be served before authorization.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: weir
  namespace: istio-system
spec:
  selector:
    matchLabels:
      istio: ingressgateway
  url: oci://registry.example.com/weir:0.1.0
  failStrategy: FAIL_RELOAD
  pluginConfig:
    limits:
    - name: per-client
      key:
      - client_ip
      rate: 100/s
      on_failure: local
    cache:
      rules:
      - name: all
---
# For Prometheus labels, annotate the gateway's pods with sidecar.istio.io/bootstrapOverride: weir-stats
apiVersion: v1
kind: ConfigMap
metadata:
  name: weir-stats
  namespace: istio-system
data:
  custom_bootstrap.json: |
    {
      "stats_config": {
        "stats_tags": [
          {
            "tag_name": "limit",
            "regex": "^wasmcustom\\.weir\\.(?:[^.]+\\.[^.]+\\.)*?(limit\\.([^.]+)\\.)"
          },
          {
            "tag_name": "rule",
            "regex": "^wasmcustom\\.weir\\.(?:[^.]+\\.[^.]+\\.)*?(rule\\.([^.]+)\\.)"
          },
          {
            "tag_name": "redis",
            "regex": "^wasmcustom\\.weir\\.(?:[^.]+\\.[^.]+\\.)*?(redis\\.([^.]+)\\.)"
          },
          {
            "tag_name": "shard",
            "regex": "^wasmcustom\\.weir\\.(?:[^.]+\\.[^.]+\\.)*?(shard\\.([^.]+)\\.)"
          },
          {
            "tag_name": "outcome",
            "regex": "^wasmcustom\\.weir\\.(?:[^.]+\\.[^.]+\\.)*?(outcome\\.([^.]+)\\.)"
          },
          {
            "tag_name": "reason",
            "regex": "^wasmcustom\\.weir\\.(?:[^.]+\\.[^.]+\\.)*?(reason\\.([^.]+)\\.)"
          }
        ],
        "histogram_bucket_settings": [
          {
            "match": {
              "safe_regex": {
                "regex": "wasmcustom\\.weir\\..*_us"
              }
            },
            "buckets": [
              50,
              100,
              250,
              500,
              1000,
              2500,
              5000,
              10000,
              25000,
              50000,
              100000,
              250000,
              500000,
              1000000,
              5000000
            ]
          }
        ]
      }
    }
