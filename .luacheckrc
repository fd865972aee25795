std = "lua51"
max_line_length = 120
exclude_files = { "target" }

-- Scripts that run in Redis.
files["lua"] = {
  read_globals = { "ARGV", "KEYS", "bit", "cjson", "cmsgpack", "redis", "struct" },
}
-- memory.lua is put in front of the cache's other scripts.
files["lua/cache"] = { read_globals = { "is_full" } }
files["lua/cache/memory.lua"] = { ignore = { "211/is_full" } }
files["tests/properties"] = files["lua"]

-- Envoy calls these.
files["lua/origin_headers.lua"] = { globals = { "envoy_on_request", "envoy_on_response" } }
-- In the refresh listener, it follows origin_headers.lua.
files["lua/route_probe.lua"] = { globals = { "envoy_on_request" }, read_globals = { "serialize" } }

-- wrk calls these.
files["tests/src/volume/wrk.lua"] = {
  globals = { "done", "init", "request" },
}
