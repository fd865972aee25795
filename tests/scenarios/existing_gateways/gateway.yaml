# A gateway from before Weir. It has Envoy's default, which believes X-Forwarded-For.
node: {id: gateway, cluster: gateways}
admin: {address: {socket_address: ADMIN}}
static_resources:
  listeners:
    - name: default/eg/http
      address: {socket_address: LISTEN}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                route_config:
                  name: http.8080
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes: [{match: {prefix: /}, route: {cluster: site}}]
                      typed_per_filter_config:
                        envoy.filters.http.cors:
                          "@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.CorsPolicy
                          allow_origin_string_match: [{prefix: "https://"}]
                http_filters:
                  - name: envoy.filters.http.rbac
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC
                      rules:
                        action: DENY
                        policies:
                          banned:
                            permissions: [{any: true}]
                            principals: [{header: {name: x-user, string_match: {exact: banned}}}]
                  - name: envoy.filters.http.cors
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors}
                  - name: envoy.filters.http.router
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
  clusters:
    - name: site
      connect_timeout: 10s
      load_assignment:
        cluster_name: site
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: ORIGIN}}}]}]
