local function serialize(headers)
  local fields = {}
  for name, value in pairs(headers) do fields[#fields + 1] = name .. ' ' .. #value .. ' ' .. value .. ';' end
  return table.concat(fields)
end
function envoy_on_request() end
function envoy_on_response(handle)
  local headers = handle:headers()
  headers:replace('SNAPSHOT_HEADER', serialize(headers))
end
