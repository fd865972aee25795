cache:
  rules:
    - name: product
      match: {path_template: "/products/{id}"}
      share: anonymous
      ignore_query: &campaigns ["utm_*", gclid, fbclid]
      ignore_cookies: &analytics ["_ga*", _gid, _fbp]
      default_ttl: 5m
      negative_ttl: 5s
      stale_while_revalidate: 1m
      stale_if_error: 1h
      on_write: refill

    - name: category
      match: {path_prefix: /categories/}
      share: anonymous
      ignore_query: *campaigns
      ignore_cookies: *analytics
      default_ttl: 1m
      stale_while_revalidate: 1m
      stale_if_error: 1h

    - name: assets
      match: {path_prefix: /static/}
      share: everyone
      default_ttl: 1d
      max_body: 4MiB

limits:
  - name: catalogue-origin
    match: {path_prefix: [/products/, /categories/], methods: [GET, HEAD]}
    key: []
    rate: 200/s
    count: {cache: miss}
    on_failure: local
