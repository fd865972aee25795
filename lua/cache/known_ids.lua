-- A Bloom filter of the IDs that exist: one string, KEYS[1].
--
-- Byte 0 is 'R' once a load has finished. Bytes 1 to 16 name the load, so that a filter that was evicted half way
-- through is never taken for whole. The caller's bit positions start after them. After the `size` bytes of these comes
-- the run ID of the Redis process that took the load: a restart from a snapshot, or a failover, may have lost IDs.
--
-- ARGV: the operation, then its arguments. Positions come as one string of 32-bit little-endian numbers.
local key = KEYS[1]
local operations = {}

local function set_bits(positions)
  for offset = 1, #positions, 4 do
    if type(redis.pcall('SETBIT', key, (struct.unpack('<I4', positions, offset)), 1)) == 'table' then
      -- A filter that cannot take an ID must not go on denying it.
      redis.call('UNLINK', key)
      return 0
    end
  end
  return 1
end

local function is_load(load) return redis.pcall('GETRANGE', key, 1, 16) == load end

local function get_run_id()
  local info = redis.pcall('INFO', 'server')
  return type(info) == 'string' and info:match('run_id:(%x+)') or nil
end

-- Drops a filter that another process loaded, and returns whether it is kept. One without a run ID gets this one's.
local function check_run_id(size)
  local stored, current = redis.call('GETRANGE', key, size, -1), get_run_id()
  if current and (stored == current or stored == '' and tonumber(redis.pcall('SETRANGE', key, size, current))) then
    return true
  end
  redis.call('UNLINK', key)
  return false
end

-- Returns 0 for an unknown ID, 1 for one that may exist, and 2 if the filter was out of date.
function operations.may_exist(positions, size)
  if redis.pcall('GETRANGE', key, 0, 0) ~= 'R' then return 1 end
  for offset = 1, #positions, 4 do
    if redis.call('GETBIT', key, (struct.unpack('<I4', positions, offset))) == 0 then
      return check_run_id(size) and 0 or 2
    end
  end
  return 1
end

function operations.add(positions, size)
  return redis.call('EXISTS', key) == 1 and check_run_id(size) and set_bits(positions) or 1
end

function operations.drop()
  return redis.call('UNLINK', key)
end

function operations.begin(load, ttl, size, default_cap)
  if is_load(load) then return 1 end
  if is_full(default_cap, size - (tonumber(redis.pcall('STRLEN', key)) or 0)) then return 0 end
  redis.call('UNLINK', key)
  redis.call('SETRANGE', key, size - 1, '\0' .. (get_run_id() or ''))
  redis.call('SETRANGE', key, 1, load)
  return redis.call('PEXPIRE', key, ttl)
end

function operations.load(load, positions)
  return is_load(load) and set_bits(positions) or 0
end

function operations.finish(load, ttl)
  if not is_load(load) then return 0 end
  redis.call('SETRANGE', key, 0, 'R')
  return redis.call('PEXPIRE', key, ttl)
end

return operations[ARGV[1]](unpack(ARGV, 2))
