# Printed by: weirctl render envoy weir.yaml \
#   --wasm /etc/envoy/weir.wasm --listen 0.0.0.0:8080 --upstream origin:8080 --admin 127.0.0.1:9901 \
#   --redis redis+cluster://redis-1:6379,redis-2:6379,redis-3:6379
admin:
  address:
    socket_address:
      address: "127.0.0.1"
      port_value: 9901
static_resources:
  listeners:
  - name: gateway
    address:
      socket_address:
        address: "0.0.0.0"
        port_value: 8080
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: gateway
          generate_request_id: false
          use_remote_address: true
          route_config:
            name: routes
            virtual_hosts:
            - name: all
              domains:
              - "*"
              routes:
              - name: all
                match:
                  prefix: /
                route:
                  cluster: origin
                  timeout: 0s
          http_filters:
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
          - name: envoy.filters.http.router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              dynamic_stats: false
              suppress_envoy_headers: true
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
  - name: weir_refresh
    internal_listener: {}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: weir_refresh
          generate_request_id: false
          use_remote_address: false
          server_header_transformation: PASS_THROUGH
          route_config:
            name: routes
            virtual_hosts:
            - name: all
              domains:
              - "*"
              routes:
              - name: all
                match:
                  prefix: /
                route:
                  cluster: origin
                  timeout: 0s
          http_filters:
          - name: envoy.filters.http.header_mutation
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
              mutations:
                response_mutations:
                - append:
                    header:
                      key: x-weir-refresh
                      value: "%RESPONSE_CODE_DETAILS% %ROUTE_NAME% %UPSTREAM_CLUSTER_RAW%"
                    append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - name: envoy.filters.http.router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              dynamic_stats: false
              suppress_envoy_headers: true
              upstream_http_filters:
              - name: weir_origin_headers
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                  default_source_code:
                    inline_string: "local function serialize(headers) local fields = {} for name, value in pairs(headers) do fields[#fields + 1] = name .. ' ' .. #value .. ' ' .. value .. ';' end return table.concat(fields) end function envoy_on_request() end function envoy_on_response(handle) local headers = handle:headers() headers:replace('x-weir-origin', serialize(headers)) end function envoy_on_request(handle) local headers = handle:headers() if headers:get('x-weir-probe') then headers:remove('x-weir-probe') handle:respond({ [':status'] = '200', ['x-weir-probe'] = serialize(headers) }, '') end end"
              - name: envoy.filters.http.upstream_codec
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec
  clusters:
  - name: origin
    connect_timeout: 5s
    cluster_type:
      name: envoy.clusters.dns
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.clusters.dns.v3.DnsCluster
        all_addresses_in_single_endpoint: false
        dns_lookup_family: V4_PREFERRED
        dns_failure_refresh_rate:
          base_interval: 0.5s
          max_interval: 5s
    circuit_breakers:
      thresholds:
      - max_connections: 1048576
        max_pending_requests: 1048576
        max_requests: 1048576
    load_assignment:
      cluster_name: origin
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address:
                address: origin
                port_value: 8080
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
  - name: weir_refresh
    connect_timeout: 1s
    circuit_breakers:
      thresholds:
      - max_connections: 1048576
        max_pending_requests: 1048576
        max_requests: 1048576
    load_assignment:
      cluster_name: weir_refresh
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              envoy_internal_address:
                server_listener_name: weir_refresh
bootstrap_extensions:
- name: envoy.bootstrap.internal_listener
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener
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
