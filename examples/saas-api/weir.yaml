response_headers: ietf_draft_11
exempt:
  - {path: /healthz}

limits:
  - name: rate
    key: ["jwt:org"]
    rate: 60/m
    overrides:
      - {match: {where: {"jwt:plan": pro}}, rate: 6000/m}
      - {match: {where: {"jwt:plan": enterprise}}, rate: 60000/m}
    on_failure: local

  - name: monthly
    key: ["jwt:org"]
    algorithm: fixed_window
    rate: 1000/mo
    timezone: UTC
    overrides:
      - {match: {where: {"jwt:plan": pro}}, rate: 1000000/mo}
      - {match: {where: {"jwt:plan": enterprise}}, rate: unlimited}
    count: {statuses: [2xx, 3xx, 4xx]}   # customers do not pay for your errors
    on_failure: open
