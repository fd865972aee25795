# The recorded states were written under this configuration. Add to it, but change nothing.
response_headers: ietf_draft_11
limits:
  - name: monthly
    match: {path: /monthly}
    key: ["header:x-org"]
    algorithm: fixed_window
    rate: 100000/mo
    timezone: Europe/Berlin
    cost: 25000
    on_failure: closed
  - {name: bucket, match: {path: /bucket}, key: [client_ip], rate: 10/h, on_failure: closed}
  - name: settled
    match: {path: /settled}
    key: ["header:x-org", client_ip]
    rate: 10/h
    cost: {reserve: {default: 1}, settle: {from: ["response_header:x-cost"]}}
    on_failure: closed
  - {name: window, match: {path: /window}, algorithm: sliding_window, rate: 10/h, on_failure: closed}
  - {name: log, match: {path: /log}, algorithm: sliding_log, rate: 10/h, on_failure: closed}
  - {name: queue, match: {path: /queue}, algorithm: leaky_bucket, rate: 1/h, max_wait: 1s, on_failure: closed}
  - {name: slots, match: {path: /slots}, algorithm: concurrency, max: 10, slot_ttl: 1h, on_failure: closed}
  - {name: overridden, match: {path: /overridden}, rate: 10/h, on_failure: closed}
cache:
  rules:
    - {name: pages, match: {path_prefix: /pages/}}
    - {name: items, match: {path_template: "/items/{id}"}, known_ids: {id: "path:id", capacity: 100}}
