-- Extends the TTLs of counters after a change to a slower rate. It changes no count, and shortens no TTL.
--
-- With one key, which only selects the shard, ARGV is a cursor and a pattern, and the reply is that of SCAN, or its
-- error as a string: an ACL without SCAN is no failure of the shard.
-- Otherwise KEYS are counters, each followed by its plan record. ARGV is how long a counter must outlive its last
-- write, in microseconds: a bucket, a bucket for each unit that it lacks, a fixed window, a sliding window and a log.
-- Then comes a Bloom filter, in 31 bits, of the limits whose rates changed.
local call = redis.call
if #KEYS == 1 then
  local page = redis.pcall('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 1000)
  return page.err or page
end

local TOLERANCE = 1e5
local bucket, bucket_unit, fixed_window, sliding_window, log, limit_mask = unpack(ARGV)
local clock, stored = call('TIME'), call('MGET', unpack(KEYS))
local now = clock[1] * 1e6 + clock[2]

-- A key's name does not tell its limit, so the algorithm is taken from the value's type and length.
local function get_required_expiry(key, value)
  if not value then
    local score = redis.pcall('ZRANGE', key, -1, -1, 'WITHSCORES')[2]
    return score and math.min(tonumber(score), now) + log or 0
  elseif #value == 12 or #value == 26 then
    local written, used = struct.unpack('>I6i6', value)
    return math.min(written * 32, now) + math.min(tonumber(bucket), used / 65536 * bucket_unit)
  elseif #value == 20 or #value == 28 then
    return math.min(struct.unpack('>I6', value) * 32, now) + (#value == 20 and fixed_window or sliding_window)
  end
  return 0
end

for index = 1, #KEYS, 2 do
  local ttl = call('PTTL', KEYS[index])
  local expires, required = now + ttl * 1000, get_required_expiry(KEYS[index], stored[index])
  if ttl >= 0 and required > expires then
    local ms = math.ceil((required - now) / 1000) + 1000
    local _, record = pcall(cmsgpack.unpack, stored[index + 1] or '')
    record = type(record) == 'table' and record or {}
    call('PEXPIRE', KEYS[index], ms)
    if #record > 3 then
      call('PEXPIRE', KEYS[index + 1], ms)
    else
      -- plans.lua takes a long TTL for that of a slower plan. For another limit's counter, it needs the former expiry.
      local was_retained = type(record[2]) == 'number' and math.abs(record[2] - expires) < TOLERANCE
      local mask = bit.bor(tonumber(limit_mask), was_retained and tonumber(record[3]) or 0)
      local marker = cmsgpack.pack({ was_retained and record[1] or expires, now + ms * 1000, mask })
      call('SET', KEYS[index + 1], marker, 'PX', ms)
    end
  end
end
return 0
