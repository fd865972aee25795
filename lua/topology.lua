-- Returns the first slot and the primary of each range, or nothing if this is not a cluster.
local ranges = redis.pcall('CLUSTER', 'SLOTS')
if ranges.err then
  return ranges.err:find('cluster support disabled', 1, true) and {} or ranges
end
if #ranges == 0 then
  return redis.error_reply('CLUSTERDOWN no slots are assigned')
end

local owners = {}
for _, range in ipairs(ranges) do
  owners[#owners + 1] = range[1]
  owners[#owners + 1] = tostring(range[3][1]) .. ':' .. range[3][2]
end
return owners
