cache:
  rules:
    - {name: products, match: {path_prefix: /products}}

# `weirctl token` prints the `admin` section to append here.
