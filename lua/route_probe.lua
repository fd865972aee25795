function envoy_on_request(handle)
  local headers = handle:headers()
  if headers:get('PROBE_HEADER') then
    headers:remove('PROBE_HEADER')
    handle:respond({ [':status'] = '200', ['PROBE_HEADER'] = serialize(headers) }, '')
  end
end
