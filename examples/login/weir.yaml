response_headers: none   # tell a guesser nothing but when to come back

limits:
  - name: guesses
    match: &login {path: /login, methods: [POST]}
    key: [client_ip, "body:/username"]
    ignore_case: true
    algorithm: sliding_log
    rate: 5/10m
    count: &failures {statuses: [401, 403]}
    on_failure: closed

  - name: per-address
    match: *login
    key: [client_ip]
    algorithm: sliding_log
    rate: 30/10m
    count: *failures
    on_failure: closed

  - name: per-account
    match: *login
    key: ["body:/username"]
    ignore_case: true
    algorithm: sliding_log
    rate: 50/h
    count: *failures
    on_failure: closed
