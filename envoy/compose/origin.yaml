# A stand-in for your service: it answers everything with a page that may be cached for a minute.
static_resources:
  listeners:
    - name: origin
      address: {socket_address: {address: 0.0.0.0, port_value: 8080}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: origin
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          direct_response: {status: 200, body: {inline_string: "Hello from the origin\n"}}
                          response_headers_to_add:
                            - header: {key: cache-control, value: "public, max-age=60"}
                            - header: {key: x-made-at, value: "%START_TIME%"}
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
