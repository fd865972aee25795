-- The fleet's overrides: one hash, KEYS[1], from a limit's name to "EXPIRY SETTING", with the expiry in Unix ms.
--
-- ARGV: nothing, to read; or a setting ('' to clear), its life in ms, and the names of the limits that get it.
-- Returns the name, the setting and the ms left of each override in force.
local key = KEYS[1]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local is_write = #ARGV > 0

for index = 3, #ARGV do
  if ARGV[1] == '' then
    redis.call('HDEL', key, ARGV[index])
  else
    redis.call('HSET', key, ARGV[index], string.format('%.0f %s', now + ARGV[2], ARGV[1]))
  end
end

local fields, in_force, longest = redis.call('HGETALL', key), {}, 0
for index = 1, #fields, 2 do
  local expiry, setting = fields[index + 1]:match('^(%d+) (.+)$')
  local left = (expiry or 0) - now
  if left > 0 then
    in_force[#in_force + 1] = { fields[index], setting, left }
    longest = math.max(longest, left)
  elseif is_write then
    redis.call('HDEL', key, fields[index])
  end
end
if is_write then redis.call('PEXPIRE', key, longest) end
return in_force
