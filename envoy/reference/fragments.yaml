# Printed by: weirctl render envoy weir.yaml \
#   --wasm /etc/envoy/weir.wasm --fragments \
#   --redis redis+cluster://redis-1:6379,redis-2:6379,redis-3:6379
# When these are in place, run `weirctl check` on the whole file.
# For background refresh and revalidation, render again with --routes-from ENVOY_FILE.

# Insert in the connection manager's http_filters, last before the router.
http_filters:
- name: weir_peer
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.set_filter_state.v3.Config
    on_request_headers:
    - object_key: weir.peer
      factory_key: envoy.string
      format_string:
        text_format_source:
          inline_string: "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS%"
- name: weir
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
    config:
      name: weir
      failure_policy: FAIL_RELOAD
      vm_config:
        vm_id: weir
        runtime: envoy.wasm.runtime.v8
        code:
          local:
            filename: /etc/envoy/weir.wasm
      configuration:
        "@type": type.googleapis.com/google.protobuf.Struct
        value:
          limits:
          - name: per-client
            key:
            - client_ip
            rate: 100/s
            on_failure: local
          cache:
            rules:
            - name: all

# Set in the router's typed_config. If it has some, add the first ahead of its codec.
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

# Append to static_resources.listeners.
listeners:
- name: weir_redis_bridge
  internal_listener: {}
  filter_chains:
  - filters:
    - name: weir_bridge
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
        config:
          name: weir_bridge
          failure_policy: FAIL_RELOAD
          vm_config:
            vm_id: weir_bridge
            runtime: envoy.wasm.runtime.v8
            code:
              local:
                filename: /etc/envoy/weir.wasm
          configuration:
            "@type": type.googleapis.com/google.protobuf.StringValue
            value: bridge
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
- name: weir_cache_bridge
  internal_listener: {}
  filter_chains:
  - filters:
    - name: weir_bridge
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
        config:
          name: weir_bridge
          failure_policy: FAIL_RELOAD
          vm_config:
            vm_id: weir_bridge
            runtime: envoy.wasm.runtime.v8
            code:
              local:
                filename: /etc/envoy/weir.wasm
          configuration:
            "@type": type.googleapis.com/google.protobuf.StringValue
            value: bridge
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

# Append to static_resources.clusters.
clusters:
- name: weir_redis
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
- name: weir_redis_servers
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
- name: weir_cache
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
- name: weir_cache_servers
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

# Add at the top level.
bootstrap_extensions:
- name: envoy.bootstrap.internal_listener
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener

# Add at the top level, for Prometheus labels.
stats_config:
  stats_tags:
  - tag_name: limit
    regex: ^wasmcustom\.weir\.(?:[^.]+\.[^.]+\.)*?(limit\.([^.]+)\.)
  - tag_name: rule
    regex: ^wasmcustom\.weir\.(?:[^.]+\.[^.]+\.)*?(rule\.([^.]+)\.)
  - tag_name: redis
    regex: ^wasmcustom\.weir\.(?:[^.]+\.[^.]+\.)*?(redis\.([^.]+)\.)
  - tag_name: shard
    regex: ^wasmcustom\.weir\.(?:[^.]+\.[^.]+\.)*?(shard\.([^.]+)\.)
  - tag_name: outcome
    regex: ^wasmcustom\.weir\.(?:[^.]+\.[^.]+\.)*?(outcome\.([^.]+)\.)
  - tag_name: reason
    regex: ^wasmcustom\.weir\.(?:[^.]+\.[^.]+\.)*?(reason\.([^.]+)\.)
  histogram_bucket_settings:
  - match:
      safe_regex:
        regex: wasmcustom\.weir\..*_us
    buckets:
    - 50
    - 100
    - 250
    - 500
    - 1000
    - 2500
    - 5000
    - 10000
    - 25000
    - 50000
    - 100000
    - 250000
    - 500000
    - 1000000
    - 5000000
