-- Shared by the scripts that follow it.

-- Whether `extra` more bytes would take Redis past `max_share` of its memory, by default 70%. A cap of 0 turns the
-- guard off.
local function is_full(default_cap, extra, max_share)
  if default_cap == '0' then return false end
  local info = redis.call('INFO', 'memory')
  local cap = tonumber(info:match('\nmaxmemory:(%d+)')) or 0
  if cap == 0 then cap = tonumber(default_cap) end
  return tonumber(info:match('used_memory:(%d+)')) + extra > (max_share or 0.7) * cap
end
