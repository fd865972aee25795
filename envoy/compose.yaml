# Two gateways, a six-node Redis Cluster and an origin. The gateways run reference/envoy.yaml.
#
#   ./build.sh compose                 # or: ./build.sh && docker compose -f envoy/compose.yaml up
#   curl -i -H 'Host: shop.test' localhost:8080/hello    # a miss
#   curl -i -H 'Host: shop.test' localhost:8081/hello    # a hit, on the other gateway

x-gateway: &gateway
  image: &envoy ${WEIR_ENVOY_IMAGE:-envoyproxy/envoy:v1.40.2}
  command: [envoy, --config-path, /etc/envoy/envoy.yaml, --concurrency, "2"]
  volumes:
    - ./reference/envoy.yaml:/etc/envoy/envoy.yaml:ro
    - ../target/weir.wasm:/etc/envoy/weir.wasm:ro
  depends_on:
    origin: {condition: service_started}
    form-cluster: {condition: service_completed_successfully}

x-redis: &redis
  image: &redis-image ${WEIR_REDIS_IMAGE:-redis:8}
  command: [redis-server, --cluster-enabled, "yes", --cluster-node-timeout, "5000", --protected-mode, "no", --dir, /data]
  # Containers change address from one `up` to the next, so each starts a new cluster.
  tmpfs: ["/data:mode=1777"]

services:
  gateway-1:
    <<: *gateway
    ports: ["${WEIR_GATEWAY_1:-127.0.0.1:8080}:8080"]
  gateway-2:
    <<: *gateway
    ports: ["${WEIR_GATEWAY_2:-127.0.0.1:8081}:8080"]

  origin:
    image: *envoy
    command: [envoy, --config-path, /etc/envoy/envoy.yaml, --concurrency, "1"]
    volumes: ["./compose/origin.yaml:/etc/envoy/envoy.yaml:ro"]

  redis-1: *redis
  redis-2: *redis
  redis-3: *redis
  redis-4: *redis
  redis-5: *redis
  redis-6: *redis
  form-cluster:
    image: *redis-image
    command: [sh, /form-cluster.sh, redis-1, redis-2, redis-3, redis-4, redis-5, redis-6]
    volumes: ["./compose/form-cluster.sh:/form-cluster.sh:ro"]
    depends_on: [redis-1, redis-2, redis-3, redis-4, redis-5, redis-6]
