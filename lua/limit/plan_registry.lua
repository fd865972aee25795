-- The plans under which counters were written: one hash, KEYS[1], from a limit's plans to "LAST_USE EXPIRY" in Unix ms.
--
-- ARGV: pairs of a field and its lifetime in ms, to record them. Without ARGV it changes nothing, and returns each
-- field that has not expired, with the ms since its last use and the ms until its expiry.
-- The field PRUNED is there until expired fields are to be removed again.
local PRUNED, PRUNE_INTERVAL = '', 60000
local key, call = KEYS[1], redis.call
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local is_hash = call('TYPE', key).ok == 'hash'

local function parse_value(value)
  local last_use, expiry = (value or ''):match('^(%d+) (%d+)$')
  return math.max(0, now - (last_use or 0)), math.min((expiry or 0) - now, 2 ^ 42)
end

local function write_entry(field, lifetime)
  return call('HSET', key, field, string.format('%.0f %.0f', now, now + lifetime))
end

local function list_entries()
  local fields, entries, expired_fields = is_hash and call('HGETALL', key) or {}, {}, {}
  for index = 1, #fields, 2 do
    local age, lifetime = parse_value(fields[index + 1])
    if lifetime > 0 then
      entries[#entries + 1] = { fields[index], age, lifetime }
    else
      expired_fields[#expired_fields + 1] = fields[index]
    end
  end
  return entries, expired_fields
end

if #ARGV == 0 then
  return (list_entries())
elseif not is_hash then
  call('UNLINK', key)
end

local ttl, added_count = call('PTTL', key), 0
for index = 1, #ARGV, 2 do
  local lifetime = tonumber(ARGV[index + 1])
  added_count = added_count + write_entry(ARGV[index], lifetime)
  ttl = math.max(ttl, lifetime)
end
call('PEXPIRE', key, ttl)
if added_count > 0 and select(2, parse_value(call('HGET', key, PRUNED))) <= 0 then
  write_entry(PRUNED, PRUNE_INTERVAL)
  for _, field in ipairs(select(2, list_entries())) do
    call('HDEL', key, field)
  end
end
return {}
