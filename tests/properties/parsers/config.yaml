# Every kind of value that the configuration has. Each trial keeps one of the limits.
namespace: acme
mode: enforce
redis: {timeout: 100ms, gateways: 2}
client_ip: {trust_forwarded: false, ipv6_prefix: 64}
response_headers: ietf_draft_11
max_request_body: 1MiB
exempt:
  - {path: /healthz}
  - where: {"cookie:probe_*": {present: true}, "header:user-agent": {regex: "(?i).*probe.*"}, "jwt:app": {suffix: [.test]}}
limits:
  - name: api
    match: {host: ["*.test"], path_prefix: [/v1/, /v2/], methods: [GET, POST]}
    except: {client_ip: [203.0.113.0/24]}
    key: ["jwt:org", client_ip]
    on_missing: client_ip
    algorithm: token_bucket
    rate: 10/s
    burst: 20
    overrides: [{match: {where: {"header:x-plan": pro}}, rate: 100/s, burst: 100}]
    on_failure: closed
  - {name: monthly, algorithm: fixed_window, rate: 100000/mo, timezone: Europe/Berlin, cost: 2, on_failure: closed}
  - name: login
    match: {path_template: "/v1/users/{id}"}
    key: ["path:id", "body:/username"]
    algorithm: sliding_log
    rate: 5/10m
    count: {statuses: [401, 5xx]}
    on_failure: closed
  - name: tokens
    match: {path_regex: "/v[0-9]+/.*"}
    algorithm: sliding_window
    rate: 90000/m
    cost:
      reserve: {from: ["body:/n"], default: 4000}
      settle: {from: ["response_header:x-cost", "response_body:/usage/total"], sum: false}
    on_failure: closed
  - name: debt
    algorithm: token_bucket
    rate: 900/m
    cost: {reserve: {default: 1}, settle: {from: ["response_header:x-cost"]}}
    reply: {body: Slow down, content_type: text/plain}
    on_failure: closed
  - {name: streams, algorithm: concurrency, max: 20, slot_ttl: 30s, on_failure: closed}
  - {name: origin, algorithm: leaky_bucket, rate: 500/s, max_wait: 1s, count: {cache: miss}, on_failure: closed}
cache:
  redis: {timeout: 250ms, dedicated: false}
  local_ttl: 1s
  local_size: 32MiB
  fill_wait: 5s
  credential_headers: [x-session]
  rules:
    - name: users
      match: {path_template: "/v1/users/{id}"}
      share: anonymous
      ignore_query: ["utm_*"]
      ignore_cookies: [_ga]
      default_ttl: 60s
      negative_ttl: 5s
      max_ttl: 1h
      jitter: 5%
      stale_while_revalidate: 30s
      stale_if_error: 10m
      max_body: 1MiB
      on_write: refill
      known_ids: {id: "path:id", capacity: 1000, ttl: 1d}
admin:
  path_prefix: /.weir/
  tokens: [{name: outbox, sha256: 3c469e9d6c5875d37a43f353d4f88e61fcf812c66eee3457465a40b0da4153e0, allow: [purge]}]
