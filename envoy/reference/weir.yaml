# yaml-language-server: $schema=../weir.schema.json
# The other files in this folder are rendered from this one.
limits:
  - name: per-client
    key: [client_ip]
    rate: 100/s
    on_failure: local
cache:
  rules:
    - name: all
