limits:
  - name: tokens
    match: &chat {path: /v1/chat/completions, methods: [POST]}
    key: ["jwt:org"]
    rate: 1000000/h
    cost:
      reserve: {from: ["body:/max_completion_tokens", "body:/max_tokens"], default: 4000}
      settle: {from: ["response_body:/usage/total_tokens"]}
    on_failure: closed

  - name: streams
    match: *chat
    key: ["jwt:org"]
    algorithm: concurrency
    max: 20
    on_failure: local
